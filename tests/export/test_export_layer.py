"""`darknet export-layer`: the folders that it writes are built and run."""

import json
import re
import subprocess
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from support.command_line import darknet
from support.int8_models import quantized
from support.small_yolo import LAYERS, write_model

from darknet_py.export.baremetal import images
from darknet_py.vision.pictures import as_picture
from darknet_py.vision.resize import fit_picture

STRICT = "CFLAGS=-O2 -Wall -Wextra -Wpedantic -Werror"
PASS, FAIL = "444333222", "2382348720"  # the openc910 bench's codes
FIRST = "convolutional filters=6 size=1 activation=linear"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my bundle"


@pytest.fixture
def export(tmp_path, folder):
    def run(*flags, layers=LAYERS, status=0):
        run = darknet("export-layer", *write_model(tmp_path, layers), "-outdir", folder, *flags)
        assert run.status == status, run.err
        return run

    return run


@pytest.fixture
def make(tool, folder):
    needs = {"host": ["cc"], "all": ["riscv64-unknown-elf-gcc"]}
    needs["run"] = [*needs["all"], "qemu-system-riscv64"]

    def run(target, *settings, passes=True):
        for name in needs[target]:
            tool(name)
        command = [tool("make"), "-s", "-C", folder, target, STRICT, *settings]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (done.returncode == 0) == passes, done.stdout + done.stderr
        if target != "all":
            assert ("Test Pass!" in done.stdout, "Test Fail!" in done.stdout) == (passes, not passes)
        return done.stdout

    return run


def regions(folder):
    return {row["name"]: row for row in json.loads((folder / "memory_map.json").read_text())["regions"]}


def floats(path):
    return np.memmap(path, "<f4", "r+")


@pytest.mark.parametrize("index", [0, 1, 3, 4, 5, 7], ids=lambda index: LAYERS[index].split()[0])
def test_each_kind_of_layer_passes_under_qemu(export, make, index):
    export("-layer", index)
    work = r"[1-9]\d* instructions retired in [1-9]\d* cycles"
    assert re.search(rf"layer {index} \[{LAYERS[index].split()[0]}\]: largest error \S+, {work}", make("run"))


def test_all_of_yolov3_tiny_passes_as_a_chain(shared, folder, make):
    model = "cfg/yolov3-tiny.cfg", shared / "models/yolov3-tiny.weights", "data/dog.jpg"
    assert darknet("export-layer", *model, "-layer", "all", "-size", "64x32", "-outdir", folder).status == 0
    on_target = re.findall(r"layer (\d+) .* error ([^,\s]+)", make("run"))
    assert [int(index) for index, _ in on_target] == list(range(24))
    assert re.findall(r"layer (\d+) .* error (\S+)", make("host")) == on_target


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1"])
def test_other_trained_models_pass_as_chains(shared, folder, make, name):
    model = shared / f"models/{name}.cfg", shared / f"models/{name}.weights", "data/dog.jpg"
    assert darknet("export-layer", *model, "-layer", "all", "-size", "64x96", "-outdir", folder).status == 0
    make("host")


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_every_option_that_the_c_has_passes_with_sanitizers(export, make, dialect):
    activations = ["relu", "relu6", "logistic", "tanh", "swish", "mish"]
    layers = [
        FIRST,
        "upsample stride=3 scale=30",  # takes the activations far from zero
        *[f"route layers=1\n[shortcut] from=1 activation={name}" for name in activations],
        "convolutional filters=6 size=3 groups=3 stride_x=2 stride_y=3 pad=1 batch_normalize=1",
        "convolutional filters=4 size=3 dilation=2 pad=1 activation=linear",
        "convolutional filters=4 size=2 padding=2 activation=linear",
        "convolutional filters=4 size=2 padding=2 activation=linear share_index=-1",
        "maxpool size=5 stride=1",
        "maxpool size=2 stride=1",
        "maxpool size=3 stride_x=1 stride_y=2 padding=0",
        "convolutional filters=6 size=1 activation=linear",
        "shortcut from=-2 alpha=0.5 beta=2",
        "shortcut from=-2,-3 activation=leaky",
        "route layers=-1,-4 groups=2 group_id=1",
        "dropout",
        "shortcut from=-3",
        "convolutional filters=6 size=1 stride=2 activation=linear",
        "yolo classes=1 scale_x_y=1.2",
        "yolo classes=1 scale_x_y=2 new_coords=1",
    ]
    export("-layer", "all", "-dialect", dialect, layers=layers)
    make("host", "CFLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all")


def test_any_layer_whose_operations_the_c_has_can_be_exported(export, make):
    export("-layer", "all", layers=[FIRST, "convolutional filters=4 size=3 binary=1", "activation"])
    make("host")


def test_a_chain_takes_what_it_reads_of_earlier_layers_as_input(export, folder, make):
    export("-layer", "3-7")
    assert [tensor["layer"] for tensor in regions(folder)["input"]["tensors"]] == [2, 1, 0]
    make("host")


def test_the_images_hold_the_real_values_where_the_map_says(export, folder, tmp_path):
    """Worked out here from the files alone: the 1x1 convolution, then the sum with its input."""
    export("-layer", "2-3")
    loaded = {}
    for region in filter(lambda region: region["file"], regions(folder).values()):
        assert (folder / region["file"]).stat().st_size == region["bytes"]
        for tensor in region["tensors"]:
            values = floats(folder / region["file"])[(tensor["address"] - region["address"]) // 4 :]
            loaded[tensor["layer"], tensor["name"]] = np.resize(values, tensor["shape"])
    x = loaded[1, "output"]
    y = np.einsum("oc,chw->ohw", loaded[2, "weights"][..., 0, 0], x) + loaded[2, "biases"][:, None, None]
    np.testing.assert_allclose([loaded[2, "output"], loaded[3, "output"]], [y, x + y], atol=1e-5)
    assert x.std() > 0.01
    assert (folder / "parameters.bin").read_bytes() in (tmp_path / "small.weights").read_bytes()


@pytest.mark.parametrize("target", ["run", "host"])
@pytest.mark.parametrize("change", [0.01, np.nan, np.inf])
def test_a_corrupted_reference_fails_at_its_index(export, folder, make, target, change):
    export("-layer", 0)
    reference, index = floats(folder / "reference.bin"), 3 * 140 + 2 * 14 + 5
    right = float(reference[index])
    reference[[index, -1]] += change
    reference.flush()
    text = make(target, passes=False)
    assert f"first wrong index {index} (channel 3, row 2, column 5)" in text
    assert f"expected {float(reference[index]):.5e}\n" in text
    assert float(re.search(r"got (\S+),", text)[1]) == pytest.approx(right, abs=1e-4)
    largest = float(re.search(r"largest error ([^,\s]+)", text)[1])
    assert largest == pytest.approx(change, rel=1e-3, nan_ok=True)


def test_the_last_value_of_a_chain_is_checked_with_the_tolerance_asked_for(export, folder, make):
    for flags, passes in (((), False), (("-tolerance", 0.1), True)):
        export("-layer", "all", *flags)
        floats(folder / "reference.bin")[-1] += 0.01
        assert "layer 7 [yolo]" in make("host", passes=passes)


def test_memory_that_was_never_loaded_fails(export, folder, make):
    export("-layer", 1)
    floats(folder / "input.bin")[:] = floats(folder / "reference.bin")[:] = 0
    assert "all zeros" in make("run", passes=False)


def test_a_driver_replaces_the_gemm_and_outlives_another_export(export, folder, make):
    export("-layer", 0, "-format", "pat")
    gemm = folder / "gemm.c"
    (folder / "trap.c").write_text("void gemm(void) { __builtin_trap(); }\n")
    assert "trap with mcause 3" in make("run", "GEMM=trap.c", passes=False)

    gemm.write_text(driver := gemm.read_text().replace("step = 0", "step = 1"))
    assert "kept" in export("-layer", 2).err
    assert gemm.read_text() == driver
    assert not [*folder.glob("*.pat"), *folder.glob("*.elf")]
    assert "layer 2" in make("run", passes=False)


@pytest.fixture
def run_as_on_rtl(folder, make, tool):
    """From the images and with no semihosting. Gives the bench's code, and each trap taken before it."""

    def run(*settings, cpu="rv64"):
        make("all", *settings)
        symbols = subprocess.check_output(
            [tool("riscv64-unknown-elf-nm"), "-S", folder / "test.elf"], text=True
        )
        finish = "0x{}+0x{}".format(*re.search(r"(\w+) (\w+) T finish", symbols).groups())
        command = [tool("timeout"), "60", tool("qemu-system-riscv64"), "-M", "none", "-cpu", cpu]
        command += ["-m", "128M", "-display", "none", "-singlestep", "-d", "cpu,int", "-dfilter", finish]
        command += ["-device", "loader,force-raw=on,file=inst.bin,addr=0,cpu-num=0"]
        for name, address in {"data": 0x40000, "input": 0x02000000, "reference": 0x07000000}.items():
            command += ["-device", f"loader,force-raw=on,file={name}.bin,addr={address}"]
        traps, ending = [], None
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as qemu:
            for line in qemu.stderr:
                traps += re.findall(r"tval:0x0*(\w+), desc=(\w+)", line)
                if ending := re.search(rf" 0+({PASS}|{FAIL})\b", line):
                    break
            qemu.terminate()
        return ending and ending[1], traps

    return run


@pytest.mark.parametrize(("change", "code"), [(0, PASS), (1, FAIL)])
def test_with_no_debugger_it_traps_once_and_ends_with_the_benchs_code(
    export, folder, run_as_on_rtl, change, code
):
    export("-layer", 1)
    floats(folder / "reference.bin")[0] += change
    ending, traps = run_as_on_rtl()
    assert (ending, [cause for _, cause in traps]) == (code, ["breakpoint"])


def test_a_t_head_core_has_its_caches_turned_on_unless_asked(export, run_as_on_rtl):
    """QEMU can claim to be one but lacks the registers, so the first write shows as a trap."""
    export("-layer", 1)
    _, [(instruction, cause), *_] = run_as_on_rtl(cpu="rv64,mvendorid=0x5b7")
    assert (cause, int(instruction, 16) >> 20) == ("illegal_instruction", 0x7C2)
    assert run_as_on_rtl("CACHES=off", cpu="rv64,mvendorid=0x5b7")[0] == PASS


SRAM_BENCH = """
`define RTL_MEM bench.sram
module ram; reg [7:0] mem [131071:0]; endmodule
module sram; {rams} endmodule
module bench;
  sram sram ();
  initial begin
    `include "load_images.vh"
    {dumps}
  end
endmodule
"""


def test_one_build_of_the_loader_puts_any_bundles_images_in_the_benchs_memory(export, folder, tool):
    export("-layer", 0)
    rams = "".join(f"ram ram{lane} ();" for lane in range(16))
    dumps = "".join(f'$writememh("{lane}.dump", sram.ram{lane}.mem, 65536, 73727);' for lane in range(16))
    (folder / "bench.v").write_text(SRAM_BENCH.format(rams=rams, dumps=dumps))
    subprocess.run([tool("iverilog"), "-g2012", "-o", "bench", "bench.v"], cwd=folder, check=True)
    simulate = partial(subprocess.run, [tool("vvp"), "bench"], cwd=folder, capture_output=True, text=True)
    assert "input.bin lies outside the memory" in simulate().stdout

    for layers in ("1", "5-6"):  # the first has no parameters
        export("-layer", layers, "-data_address", "0x100000", "-reference_address", "0x110040")
        simulate(check=True)
        lanes = [re.findall(r"(?m)^\w\w$", (folder / f"{lane}.dump").read_text()) for lane in range(16)]
        expected = np.full(8192 * 16, "xx")
        for region in filter(lambda region: region["file"], regions(folder).values()):
            image = (folder / region["file"]).read_bytes()
            expected[region["address"] - 0x100000 :][: len(image)] = image.hex(" ").split()
        np.testing.assert_array_equal(np.ravel(lanes, "F"), expected)


def test_only_the_layers_up_to_the_last_exported_must_take_the_size(export, folder, make):
    assert "cannot take" in export("-layer", "0-6", "-size", "5x3", status=1).err
    export("-layer", "0-1", "-size", "5x3", "-dialect", "alexeyab")
    make("host")
    stretched = fit_picture(as_picture("data/dog.jpg", 3), 5, 3, "stretch")  # a classifier would crop
    np.testing.assert_array_equal(floats(folder / "input.bin"), stretched.ravel())


def test_text_has_unix_line_ends_on_every_system(export, folder):
    export("-layer", 0)
    assert not [path for path in folder.iterdir() if path.suffix != ".bin" and b"\r" in path.read_bytes()]


BENCH = """
module bench;
  reg [31:0] words [0:65535];
  reg [7:0] lane [0:16383];
  integer file, i;
  initial begin
    %s
  end
endmodule
"""
READ_PAT = """$readmemh("{0}", words); file = $fopen("{0}.back", "wb");
    for (i = 0; ^words[i] !== 1'bx; i = i + 1)
      $fwrite(file, "%02x%02x%02x%02x", words[i][31:24], words[i][23:16], words[i][15:8], words[i][7:0]);
    $fclose(file); for (i = 0; i < 65536; i = i + 1) words[i] = 32'bx;"""
READ_LANE = """$readmemh("{0}", lane); file = $fopen("{0}.back", "wb");
    for (i = 0; ^lane[i] !== 1'bx; i = i + 1) $fwrite(file, "%02x", lane[i]);
    $fclose(file); for (i = 0; i < 16384; i = i + 1) lane[i] = 8'bx;"""


def test_readmemh_reads_every_image_back_byte_for_byte(export, folder, make, tool):
    export("-layer", "5-6", "-format", "pat,lanes")
    make("all")
    reads = [READ_PAT.format(path.name) for path in folder.glob("*.pat")]
    reads += [READ_LANE.format(path.name) for path in folder.glob("*.hex")]
    (folder / "bench.v").write_text(BENCH % "\n".join(reads))
    subprocess.run([tool("iverilog"), "-o", "bench", "bench.v"], cwd=folder, check=True)
    subprocess.run([tool("vvp"), "bench"], cwd=folder, check=True, capture_output=True)

    def read_back(name):
        return bytes.fromhex((folder / f"{name}.back").read_text())

    for name in ("inst", "data", "input", "parameters", "reference"):
        image = (folder / f"{name}.bin").read_bytes()
        padded = image + bytes(-len(image) % 16)
        assert image
        assert read_back(f"{name}.pat") == padded
        for lane in range(16 if name not in ("inst", "data") else 0):
            assert read_back(f"{name}.lane{lane}.hex") == padded[lane::16]


def test_both_pat_writers_match_openc910s_converter(export, folder, make, monkeypatch):
    expected = (
        "@00000000  00010203  04050607  08090a0b  0c0d0e0f  \n"
        "@00000004  10111213  14151617  18191a1b  1c1d1e1f  \n"
        "@00000008  20212223  24250000  00000000  00000000  \n"
    )
    export("-layer", 1)
    (folder / "inst.bin").write_bytes(bytes(range(0x26)))
    make("all", "--assume-old=inst.bin")
    assert (folder / "inst.pat").read_text() == expected
    (folder / "inst.pat").unlink()
    monkeypatch.setattr(images, "_BLOCK_ROWS", 2)
    images.write_pat(folder / "inst.bin")
    assert (folder / "inst.pat").read_text() == expected


def test_the_reference_moves_when_the_data_would_overrun_it(tmp_path, folder):
    """YOLOv3's first layer at 608x608."""
    first = "convolutional filters=32 size=3 pad=1 batch_normalize=1 activation=leaky"
    model = write_model(tmp_path, [first], "width=608 height=608 channels=3")
    assert darknet("export-layer", *model, "-layer", 0, "-outdir", folder).status == 0
    found = regions(folder)
    assert (found["input"]["address"], found["input"]["bytes"]) == (0x02000000, 4 * 1108992)
    assert found["output"]["bytes"] == found["reference"]["bytes"] == 4 * 11829248
    assert found["reference"]["address"] > 0x07000000
    assert all(a["address"] + a["bytes"] <= b["address"] for a, b in pairwise(found.values()))


@pytest.mark.parametrize(("data", "reference"), [(0x100000, 0x200000), (0x90000000, 0x3000000)])
def test_addresses_can_be_set(export, folder, make, data, reference):
    export("-layer", "all", "-data_address", hex(data), "-reference_address", reference)
    assert [regions(folder)[name]["address"] for name in ("input", "reference")] == [data, reference]
    make("run")


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("-layer 8", 2, "layers 0 to 7"),
        ("-layer 3-1", 2, "rising range"),
        ("-layer 1,3", 2, "consecutive"),
        ("-layer 0 -format hex", 2, "'hex' is not"),
        ("-layer 0 -format raw", 2, "'raw' is not"),
        ("-layer 0 -data_address 2f", 2, "not an address"),
        ("-layer 0 -data_address 0x2000004", 1, "multiple of 0x40"),
        ("-layer 0 -data_address 0x40000", 1, "overlaps the program"),
        ("-layer 0 -data_address 0x1ffffc0", 1, "overlaps the console"),
        ("-layer 0 -reference_address 0x2000040", 1, "overlaps the input"),
        ("-layer 0 -size 9000x9000", 1, "4 GiB"),
    ],
)
def test_a_wrong_request_names_its_cause_and_writes_nothing(export, folder, flags, status, cause):
    assert cause in export(*flags.split(), status=status).err
    assert not folder.exists()


@pytest.mark.parametrize(
    "layer",
    [
        "avgpool",
        "convolutional activation=elu",
        "convolutional xnor=1",
        "maxpool maxpool_depth=1",
        "upsample stride=-2",
        "shortcut from=0 weights_type=per_channel",
        "shortcut from=0 weights_type=per_feature",
        "shortcut from=0,0 alpha=2",
        "convolutional antialiasing=1",
        "convolutional filters=6 coordconv=1",
        "maxpool antialiasing=1",
        "activation activation=leaky",
        "batchnorm",
        "crop crop_height=2 crop_width=2 noadjust=1",
    ],
)
def test_a_layer_with_no_c_is_refused_but_its_neighbours_are_not(export, layer):
    layers = [FIRST, layer, FIRST]
    assert re.search(r"layer 1 .* cannot be exported", export("-layer", "all", layers=layers, status=1).err)
    export("-layer", 2, layers=layers)


def test_a_folder_of_other_files_is_left_alone(export, folder):
    folder.mkdir()
    (folder / "Makefile").write_text("mine")
    assert "other files" in export("-layer", 0, status=1).err
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


@pytest.fixture
def export_int8(tmp_path, folder):
    pytest.importorskip("gguf")

    def run(*flags, layers=LAYERS, float_layers="none"):
        cfg, weights, picture = write_model(tmp_path, layers)
        out, _ = quantized(cfg, weights, float_layers=float_layers)
        run = darknet("export-layer", out, picture, "-outdir", folder, *flags)
        assert run.status == 0, run.err

    return run


def exact_layers(report):
    return [
        int(index) for index in re.findall(r"layer (\d+) \S+, exact: largest error 0\b(?!\.0*[1-9])", report)
    ]


@pytest.mark.parametrize("target", ["host", "run"])
def test_an_int8_model_matches_bit_for_bit_up_to_its_head(export_int8, make, target):
    export_int8("-layer", "all")
    assert exact_layers(make(target)) == list(range(7))


def test_int8_layers_stay_exact_after_a_float_one(export_int8, make):
    export_int8("-layer", "all", float_layers="0")
    assert exact_layers(make("host")) == list(range(1, 7))


def test_every_option_of_the_int8_convolution_is_exact_with_sanitizers(export_int8, make):
    activations = ["relu", "relu6", "logistic", "tanh", "swish", "mish"]
    layers = [
        "upsample stride=3 scale=9",  # takes the activations far from zero
        *[f"convolutional filters=6 size=3 pad=1 activation={name}" for name in activations],
        "convolutional filters=6 size=3 groups=3 stride_x=2 stride_y=3 pad=1 batch_normalize=1",
        "convolutional filters=3 size=3 dilation=2 pad=1 activation=linear",
        "convolutional filters=3 size=2 padding=2 activation=linear",
        "avgpool",
    ]
    export_int8("-layer", "0-9", layers=layers)
    report = make("host", "CFLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    assert exact_layers(report) == list(range(10))


@pytest.mark.parametrize("index", [0, 6], ids=["bytes", "floats"])
def test_one_wrong_bit_fails_an_int8_layer(export_int8, make, folder, index):
    export_int8("-layer", index)
    np.memmap(folder / "reference.bin", np.uint8, "r+")[40] ^= 1
    assert f"first wrong index {40 if index == 0 else 10} " in make("host", passes=False)


def test_an_int8_layer_can_be_worked_out_from_its_images_alone(export_int8, folder):
    export_int8("-layer", 2)
    loaded = {}
    for region in filter(lambda region: region["file"], regions(folder).values()):
        for tensor in region["tensors"]:
            start, shape = tensor["address"] - region["address"], tuple(tensor["shape"])
            name = region["name"] if tensor["name"] == "output" else tensor["name"]
            loaded[name] = np.memmap(folder / region["file"], tensor["dtype"], "r", start, shape)
    sums = (
        np.einsum("oc,chw->hwo", loaded["weights"][..., 0, 0].astype(int), loaded["input"])
        + loaded["offsets"]
    )
    y = sums.astype(np.float32) * loaded["multipliers"] + loaded["biases"]
    np.testing.assert_array_equal(y.transpose(2, 0, 1), loaded["reference"])
    assert (loaded["input"].dtype, loaded["weights"].dtype) == (np.uint8, np.int8)
