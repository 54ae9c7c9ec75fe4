"""Loading the images into the openc910 test bench.

The loader is the same for every bundle, and reads the list of images when the simulation starts,
since building the simulator takes many minutes.
"""

from .images import LANES
from .layout import IMAGES, BundleLayout

LOADER = "load_images.vh"
IMAGE_LIST = "images.txt"


def image_list(layout: BundleLayout) -> str:
    return "".join(f"{layout.regions[name].address:08x} {name}.bin\n" for name in IMAGES)


def loader() -> str:
    stores = "\n".join(
        f"        {lane:2}: `RTL_MEM.ram{lane}.mem[address / {LANES}][7:0] = value[7:0];"
        for lane in range(LANES)
    )
    return f"""\
// Written by darknet export-layer. Include it as the last statement of the initial block that loads
// inst.pat and data.pat. It serves any bundle: run the simulator in that bundle's folder.
begin : load_images
  integer list, image, value;
  reg [31:0] address;
  reg [8*32-1:0] name;
  list = $fopen("{IMAGE_LIST}", "r");
  if (list == 0) $fatal(1, "cannot open {IMAGE_LIST}; run the simulator in the bundle's folder");
  while ($fscanf(list, "%h %s", address, name) == 2) begin
    image = $fopen(name, "rb");
    if (image == 0) $fatal(1, "cannot open %0s", name);
    for (value = $fgetc(image); value >= 0; value = $fgetc(image)) begin
      if (address / {LANES} >= $size(`RTL_MEM.ram0.mem))
        $fatal(1, "%0s lies outside the memory; lower -data_address and -reference_address", name);
      case (address % {LANES})
{stores}
      endcase
      address = address + 1;
    end
    $fclose(image);
  end
  $fclose(list);
end
"""
