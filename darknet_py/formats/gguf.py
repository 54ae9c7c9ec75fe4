"""The GGUF container: typed metadata, then named tensors. The `gguf` package knows the layout."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, import_extra
from .files import PathLike, atomic_write, wrap_os_errors
from .weights import WeightsFile

MAX_DIMENSIONS = 4  # ggml's limit
MAX_HEADER_VALUES = 250_000  # a class name takes two

Metadata = Mapping[str, str | int | list[str] | list[int] | list[float]]

_DTYPES = {"F32": "<f4", "F16": "<f2", "I8": "i1"}


class TensorInfo(NamedTuple):
    name: str
    type: str  # ggml's name for it, such as F16
    shape: tuple[int, ...]  # in NumPy's order, the reverse of ggml's
    start: int  # bytes into the file
    size: int  # bytes
    file: WeightsFile

    def require_floats(self) -> None:
        if self.type not in ("F16", "F32"):
            raise DarknetError(
                f"{self.file.path}: tensor {self.name} has type {self.type}; only F16 and F32 can be read"
            )

    def read(self) -> NDArray[Any]:
        return read_tensors([self])[0]


def read_tensors(tensors: Sequence[TensorInfo]) -> list[NDArray[Any]]:
    """Read several tensors, which must all be in one file."""
    runs = [(tensor.start, math.prod(tensor.shape), _DTYPES[tensor.type]) for tensor in tensors]
    arrays = tensors[0].file.read_each(runs)
    return [array.reshape(tensor.shape) for array, tensor in zip(arrays, tensors, strict=True)]


class GgufFile:
    """The header is parsed at once, and tensors are read on demand. Nothing is held open."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        file = WeightsFile(path)
        if not file.start.startswith(b"GGUF"):
            raise DarknetError(f"{path} is not a GGUF file; check the path, or download it again")
        try:
            with wrap_os_errors(path), np.errstate(over="raise"):
                reader = _bounded_reader(path)
                self.metadata: dict[str, Any] = {key: item.contents() for key, item in reader.fields.items()}
        except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise DarknetError(f"{path} is damaged ({error}); download or convert it again") from error
        if reader.endianess.name != "LITTLE":
            raise DarknetError(f"{path} is big-endian; only little-endian GGUF files can be read")
        self.tensors: dict[str, TensorInfo] = {}
        for tensor in reader.tensors:
            self.tensors[tensor.name] = TensorInfo(
                name=tensor.name,
                type=tensor.tensor_type.name,
                shape=tuple(reversed(tensor.shape.tolist())),
                start=tensor.data_offset,
                size=tensor.n_bytes,
                file=file,
            )


def _bounded_reader(path: PathLike) -> Any:
    """Parse the header with the package's reader, and check every count that the reader meets.

    The reader trusts those counts, so a damaged file of 49 bytes can make it loop until memory runs out.
    Its constructor parses the whole header and offers no public hook. The check therefore overrides the
    private method `_get`, and setup.cfg allows only the versions of the package that read through it.
    """

    class BoundedReader(import_extra("gguf", "gguf").GGUFReader):  # type: ignore[misc]
        data: NDArray[np.uint8]
        values_read = 0

        def _get(self, offset: int, dtype: Any, count: int = 1, *args: Any, **options: Any) -> Any:
            self.data = np.asarray(self.data)  # slicing a memmap is several times slower
            self.values_read += 1
            if self.values_read > MAX_HEADER_VALUES:
                raise DarknetError(
                    f"{path} has more than the limit of {MAX_HEADER_VALUES} values in its header; "
                    "it is damaged, or is not a Darknet model"
                )
            if not 0 <= int(count) * np.dtype(dtype).itemsize <= len(self.data) - int(offset):
                raise ValueError(f"it has {len(self.data)} bytes, and its header asks for more")
            return super()._get(offset, dtype, count, *args, **options)

    return BoundedReader(path)


def write_gguf(
    path: PathLike,
    architecture: str,
    metadata: Metadata,
    layout: Mapping[str, tuple[tuple[int, ...], np.dtype]],
    arrays: Iterable[NDArray[Any]],
) -> None:
    """`layout` gives each tensor's shape and type. `arrays` come in the same order, one at a time."""
    gguf = import_extra("gguf", "gguf")
    kinds = gguf.GGUFValueType
    with atomic_write(path) as temporary:
        writer = gguf.GGUFWriter(temporary, architecture)
        try:
            for key, value in metadata.items():
                if isinstance(value, list):
                    writer.add_key_value(key, value, kinds.ARRAY, kinds.get_type(value[0]))
                elif isinstance(value, str):
                    writer.add_string(key, value)
                else:
                    writer.add_key_value(key, value, kinds.UINT32 if 0 <= value < 2**32 else kinds.UINT64)
            for name, (shape, dtype) in layout.items():
                writer.add_tensor_info(name, shape, dtype, math.prod(shape) * dtype.itemsize)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for array in arrays:
                writer.write_tensor_data(array)
        finally:
            writer.close()
