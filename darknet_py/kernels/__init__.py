"""The C extension, behind a wrapper that checks every shape and buffer before C sees it.

This package knows what each kernel can do. Which kernel a layer should get is decided in backends/native.
"""

from .extension import MAX_THREADS, WHY_MISSING, available, host_isas
from .instruction_sets import Isa
from .target import Target, default_threads, host_target

__all__ = [
    "MAX_THREADS",
    "WHY_MISSING",
    "Isa",
    "Target",
    "available",
    "default_threads",
    "host_isas",
    "host_target",
]
