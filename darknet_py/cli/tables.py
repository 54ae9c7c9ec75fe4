"""Reports as an aligned table for people, or as JSON for scripts."""

import json
from collections.abc import Iterable, Sequence

import click

json_option = click.option("-json", "as_json", is_flag=True, help="Print the report as JSON.")


def print_json(report: object) -> None:
    print(json.dumps(report, indent=1, allow_nan=False))


def aligned(rows: Iterable[Sequence[object]], sides: str) -> str:
    """`sides` has a < or > for each column. A row may stop short."""
    cells = [[*map(str, row), *[""] * (len(sides) - len(row))] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def in_bytes(count: int) -> str:
    """The exact count, which can be compared with a file's, and a rounded one to read."""
    if count < 1 << 20:
        return f"{count} bytes"
    return f"{count} bytes ({count / 2**20:.1f} MiB)"
