"""PyTorch's .pth checkpoints, read without torch and without running anything in them.

A pickle describes each tensor as a strided view of a storage, whose values lie outside it:

zip     NAME/data.pkl is the pickle, and NAME/data/KEY a storage
legacy  five pickles (a magic number, a version, facts about the system, the object, the storages'
        keys), then for each key a 64-bit count of values, and the values
"""

import io
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .files import PathLike, wrap_os_errors
from .pickles import Placeholder, read_pickle

MAX_BYTES = 4 << 30  # of the model's tensors, and of the pickle

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_BFLOAT16 = "<u2"  # the upper half of a float32
_DTYPES = {
    f"torch.{name}Storage": np.dtype(dtype)
    for name, dtype in {
        "Float": "<f4",
        "Double": "<f8",
        "Half": "<f2",
        "BFloat16": _BFLOAT16,
        "Long": "<i8",
        "Int": "<i4",
        "Short": "<i2",
        "Char": "i1",
        "Byte": "u1",
        "Bool": "?",
    }.items()
}


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, NDArray[Any]]  # the model's, by name; read-only
    meta: dict[str, Any]  # plain data, with a Placeholder for each other object


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype[Any]
    count: int

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class _TensorView:
    storage: _Storage
    offset: int  # in values, as the strides are
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_StorageReader = Callable[[_Storage], bytes]


def read_checkpoint(path: PathLike) -> Checkpoint:
    """Read a state dict, saved alone or under "state_dict" or "model". An optimizer's tensors are skipped."""
    with wrap_os_errors(path), open(path, "rb") as file:
        start = file.read(32)
        file.seek(0)
        if not (start.startswith(b"PK\3\4") or _LEGACY_MAGIC in start):
            raise DarknetError(f"{path} is not a PyTorch checkpoint; if it was downloaded, fetch it again")
        try:
            saved, read_storage = _open_zip(file) if start.startswith(b"PK") else _open_legacy(file)
            views = _state_dict(saved)
            storages = {view.storage for view in views.values()}
            _check_size(sum(storage.nbytes for storage in storages))
            values = {storage: _decode_storage(storage, read_storage(storage)) for storage in storages}
            tensors = {name: _apply_view(values[view.storage], view) for name, view in views.items()}
        # zipfile reports an encrypted member, or an unknown kind of compression, as a RuntimeError.
        except (ValueError, OverflowError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            reason = str(error)[:200] or "it ends early"
            raise DarknetError(f"cannot read {path} ({reason}); download or save it again") from error
    if not tensors:
        raise DarknetError(f"{path} holds no state dict; save the model's state_dict(), not the model itself")
    meta = saved.get("meta")
    return Checkpoint(tensors=tensors, meta=meta if isinstance(meta, dict) else {})


def _open_zip(file: IO[bytes]) -> tuple[Any, _StorageReader]:
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut short")
    archive = zipfile.ZipFile(file)
    members = {info.filename.partition("/")[2]: info for info in archive.infolist()}

    def read(name: str, size: int | None = None) -> bytes:
        if name not in members or size not in (None, members[name].file_size):
            raise ValueError(f"its {name} is missing, or of the wrong size")
        _check_size(members[name].file_size)
        return archive.read(members[name])

    if "byteorder" in members and read("byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    saved = read_pickle(io.BytesIO(read("data.pkl")), _ALLOWED, _parse_storage)
    return saved, lambda storage: read(f"data/{storage.key}", storage.nbytes)


def _open_legacy(file: IO[bytes]) -> tuple[Any, _StorageReader]:
    sizes: dict[str, int] = {}

    def record_storage(identity: Any) -> _Storage:
        storage = _parse_storage(identity)
        sizes[storage.key] = storage.nbytes
        return storage

    *_, saved, keys = (read_pickle(file, _ALLOWED, record_storage) for _ in range(5))
    is_list_of_keys = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    if not is_list_of_keys or sorted(keys) != sorted(sizes):
        raise ValueError("its list of storages is damaged")
    starts = {}
    end = file.tell()
    for key in keys:
        starts[key] = end
        end += 8 + sizes[key]  # the count of values, and the values
    if end > os.fstat(file.fileno()).st_size:
        raise ValueError("it is cut short")

    def read_storage(storage: _Storage) -> bytes:
        file.seek(starts[storage.key])
        if file.read(8) != struct.pack("<q", storage.count):
            raise ValueError("a storage has the wrong size")
        return file.read(storage.nbytes)

    return saved, read_storage


def _parse_storage(identity: Any) -> _Storage:
    match identity:
        case ("storage", Placeholder(kind), str(key), _, int(count), *_) if count >= 0:
            if kind not in _DTYPES:
                raise ValueError(f"it has tensors of the unsupported type {kind}")
            return _Storage(key=key, dtype=_DTYPES[kind], count=count)
    raise ValueError("it refers to something other than a tensor's storage")


def _parse_view(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> _TensorView:
    numbers = [offset, *shape, *strides]
    are_valid = all(isinstance(number, int) and 0 <= number < 1 << 62 for number in numbers)
    if not (isinstance(storage, _Storage) and are_valid and len(shape) == len(strides) <= 32):
        raise ValueError("a tensor's description is damaged")
    return _TensorView(storage=storage, offset=offset, shape=tuple(shape), strides=tuple(strides))


_ALLOWED: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": lambda *_: {},
    "torch._utils._rebuild_tensor_v2": _parse_view,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


def _state_dict(saved: Any) -> dict[str, _TensorView]:
    if not isinstance(saved, dict):
        return {}
    state = next((saved[key] for key in ("state_dict", "model") if isinstance(saved.get(key), dict)), saved)
    # Training on several GPUs wraps the model in a "module".
    return {
        name.removeprefix("module."): view for name, view in state.items() if isinstance(view, _TensorView)
    }


def _decode_storage(storage: _Storage, data: bytes) -> NDArray[Any]:
    values = np.frombuffer(data, storage.dtype)
    return (values.astype(np.uint32) << 16).view(np.float32) if storage.dtype == _BFLOAT16 else values


def _apply_view(values: NDArray[Any], view: _TensorView) -> NDArray[Any]:
    count = math.prod(view.shape)
    if count == 0:
        return values[:0].reshape(view.shape)
    last = view.offset + sum(
        (length - 1) * step for length, step in zip(view.shape, view.strides, strict=True)
    )
    if last >= len(values):
        raise ValueError("a tensor reaches outside its storage")
    _check_size(count * values.itemsize)
    strides = [step * values.itemsize for step in view.strides]
    return np.lib.stride_tricks.as_strided(values[view.offset :], view.shape, strides, writeable=False)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"its contents are past the limit of {MAX_BYTES >> 30} GiB")
