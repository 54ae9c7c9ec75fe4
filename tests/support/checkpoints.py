"""Write PyTorch checkpoints without torch."""

import pickle
import struct
import zipfile

import numpy as np

from support import DATA

FIXTURES = DATA / "solov2"
SHAPES = FIXTURES / "shapes.pth"  # trained by scripts/train_solov2_shapes.py

_STORAGES = {"float32": "Float", "float16": "Half", "float64": "Double", "int64": "Long"}


class Raw(bytes):
    """Instructions that go into the pickle as they are."""


def named(module, name):
    return Raw(f"c{module}\n{name}\n".encode())


def call(module, name, *arguments):
    return Raw(named(module, name) + pickled(arguments, []) + pickle.REDUCE)


def tensor(key, kind, count, offset, shape, strides):
    identity = "storage", named("torch", f"{kind}Storage"), key, "cpu", count
    storage = Raw(pickled(identity, []) + pickle.BINPERSID)
    hooks = call("collections", "OrderedDict")
    return call("torch._utils", "_rebuild_tensor_v2", storage, offset, shape, strides, False, hooks)


def pickled(value, storages):
    """The instructions that build a value. Arrays become tensors, and are appended to `storages`."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, np.ndarray):
        storages.append(value := value.copy())
        strides = tuple(step // value.itemsize for step in value.strides)
        return tensor(
            str(len(storages) - 1), _STORAGES[value.dtype.name], value.size, 0, value.shape, strides
        )
    if isinstance(value, dict):
        return b"}(" + b"".join(pickled(part, storages) for pair in value.items() for part in pair) + b"u"
    if isinstance(value, tuple | list):
        items = b"".join(pickled(item, storages) for item in value)
        return b"(" + items + b"t" if isinstance(value, tuple) else b"](" + items + b"e"
    return pickle.dumps(value, 2)[2:-1]


def save(path, value, storages=(), legacy=False):
    storages = list(storages)
    body = b"\x80\x02" + pickled(value, storages) + pickle.STOP
    if legacy:
        opening = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
        keys = pickle.dumps([str(key) for key in range(len(storages))], 2)
        values = b"".join(struct.pack("<q", array.size) + array.tobytes() for array in storages)
        path.write_bytes(opening + body + keys + values)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", body)
            for key, array in enumerate(storages):
                archive.writestr(f"archive/data/{key}", array.tobytes())
    return path
