"""Detection over HTTP: `darknet serve`, and the ports of `detector demo`. It needs the `serve` extra."""

from ..errors import import_extra

for _module in ("fastapi", "uvicorn", "python_multipart"):
    import_extra(_module, "serve")
