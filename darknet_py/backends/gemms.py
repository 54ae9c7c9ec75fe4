"""Finding the gemm that a user names, for the reference backend."""

import sys
from importlib import import_module

import numpy as np

from ..errors import DarknetError, suggestion
from ..ops import Tensor
from ..ops.gemm import Gemm, blas

ENTRY_POINT_GROUP = "darknet_py.gemm"


def resolve_gemm(gemm: str | Gemm | None, threads: int | None = None) -> Gemm:
    """A built-in name, a registered name, `module:function`, or the function itself."""
    if callable(gemm):
        return _checked(gemm, getattr(gemm, "__name__", repr(gemm)))
    if not isinstance(gemm, str | None):
        raise DarknetError(f"gemm must be a name or a function, not {gemm!r}")
    if gemm is None or gemm == "blas":
        return blas
    if gemm == "naive":
        from ..kernels.naive_gemm import NaiveGemm

        return NaiveGemm()
    if gemm == "native":
        from .native.gemm import NativeGemm

        return NativeGemm(threads)
    return _checked(_imported(gemm) if ":" in gemm else _registered(gemm), gemm)


def _imported(name: str) -> Gemm:
    module, _, function = name.partition(":")
    sys.path.append("")  # a console script, unlike `python`, does not search the working directory
    try:
        return getattr(import_module(module), function)
    except Exception as error:
        raise DarknetError(f"cannot load gemm '{name}': {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop()


def _registered(name: str) -> Gemm:
    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        known = ["blas", "naive", "native", *plugins.names]
        raise DarknetError(f"unknown gemm '{name}'; {suggestion(name, known)}")
    try:
        return plugins[name].load()
    except Exception as error:
        raise DarknetError(f"cannot load gemm '{name}': {type(error).__name__}: {error}") from error


def _checked(gemm: Gemm, name: str) -> Gemm:
    """Name a plug-in in its own failures, and catch one that leaves `out` unset or adds to it."""

    def checked(a: Tensor, b: Tensor, out: Tensor) -> None:
        out[0, 0] = np.nan
        try:
            gemm(a, b, out)
        except Exception as error:
            raise DarknetError(f"gemm '{name}' failed: {type(error).__name__}: {error}") from error
        if np.isnan(out[0, 0]) and not np.isnan(a[0] @ b[:, 0]):
            raise DarknetError(f"gemm '{name}' must overwrite its third argument: out[:] = a @ b")

    return checked
