"""Where everything lies in the target's memory."""

from itertools import combinations
from typing import NamedTuple

from ...errors import DarknetError
from ...kernels.views import round_up

DATA_ADDRESS = 0x0200_0000  # just past the openc910 test bench's own SRAM
REFERENCE_ADDRESS = 0x0700_0000
ALIGNMENT = 64  # a cache line, and whole rows of a 16-lane memory
ADDRESS_LIMIT = 1 << 32


class MemoryRegion(NamedTuple):
    name: str
    address: int
    size: int  # bytes

    @property
    def end(self) -> int:
        return self.address + self.size

    def overlaps(self, other: "MemoryRegion") -> bool:
        return max(self.address, other.address) < min(self.end, other.end)

    def __str__(self) -> str:
        return f"the {self.name} ({self.address:#010x} to {self.end:#010x})"


_FIXED_REGIONS = (
    MemoryRegion("program", 0, 0x10_0000),  # link.ld's code, variables and stack
    MemoryRegion("console", 0x01FF_FFF0, 16),
)


def lay_out_regions(
    data_sizes: dict[str, int], reference_size: int, data_address: int, reference_address: int | None
) -> dict[str, MemoryRegion]:
    """Pack the data regions from `data_address`, and place the reference. Return all in address order.

    With no `reference_address`, the reference goes to REFERENCE_ADDRESS, or after the data if that is taken.
    """
    for what, address in (("data", data_address), ("reference", reference_address or 0)):
        if address < 0 or address % ALIGNMENT:
            raise DarknetError(f"the {what} address {address:#x} must be a multiple of {ALIGNMENT:#x}")

    regions = list(_FIXED_REGIONS)
    data_end = data_address
    for name, size in data_sizes.items():
        regions.append(MemoryRegion(name, data_end, size))
        data_end = round_up(data_end + size, ALIGNMENT)
    reference = MemoryRegion("reference", REFERENCE_ADDRESS, reference_size)
    if reference_address is not None:
        reference = reference._replace(address=reference_address)
    elif any(map(reference.overlaps, regions)):
        reference = reference._replace(address=data_end)
    regions.append(reference)

    _check_regions(regions)
    return {region.name: region for region in sorted(regions, key=lambda region: region.address)}


def _check_regions(regions: list[MemoryRegion]) -> None:
    for first, second in combinations(regions, 2):
        if first.overlaps(second):
            raise DarknetError(
                f"{second} overlaps {first}; choose another -data_address or -reference_address"
            )
    for region in regions:
        if region.end > ADDRESS_LIMIT:
            raise DarknetError(
                f"{region} passes the limit of 4 GiB; use lower addresses, fewer layers or a smaller -size"
            )
