from typing import Any

import click

from .options import PATH, dialect_option, size_option


@click.command(epilog="\b\nExample:\n  darknet ops cfg/yolov3.cfg -size 320x320")
@click.argument("cfg", type=PATH)
@size_option
@dialect_option
def command(cfg: str, **options: Any) -> None:
    """Count floating-point operations as the C programs do. `darknet layers` counts every layer."""
    from ..analysis.costs import operations
    from ..importers.loading import describe_model

    model, _ = describe_model(cfg, **options)
    click.echo("\n".join(model.table()), err=True)
    count = operations(model)
    print(f"Floating Point Operations: {count}\nFloating Point Operations: {count / 1e9:.2f} Bn")
