from typing import Any

import click

from . import declare


@declare.command()
@click.argument("cfg", type=declare.PATH)
@declare.size_option
@declare.dialect_option
def command(cfg: str, **options: Any) -> None:
    """Count floating-point operations as the C programs do. `darknet layers` counts every layer.

    Examples:
      darknet ops cfg/yolov3.cfg -size 320x320
    """
    from ..analysis.costs import count_operations
    from ..importers.loading import describe_model

    model, _ = describe_model(cfg, **options)
    click.echo("\n".join(model.table()), err=True)
    count = count_operations(model.layers)
    print(f"Floating Point Operations: {count}")
    print(f"Floating Point Operations: {count / 1e9:.2f} Bn")
