"""Digests of a run's weights, cfg and data. They depend only on content, so a folder may be moved."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..errors import DarknetError
from ..formats.cfg import Section
from ..formats.files import PathLike, wrap_os_errors
from ..formats.labels import Truths

_CHUNK_BYTES = 1 << 20

# These keys may change during a run. They set its length, its rate, and the memory that a pass takes.
_FREE_NET_KEYS = {
    *("max_batches", "subdivisions", "learning_rate", "burn_in", "power", "policy"),
    *("step", "steps", "scale", "scales", "gamma", "sgdr_cycle", "sgdr_mult", "learning_rate_min"),
}
_FREE_LAYER_KEYS = {"learning_rate"}


def file_digest(path: PathLike | None) -> str:
    if path is None:
        return ""
    digest = hashlib.sha256()
    with wrap_os_errors(path), open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def cfg_digest(sections: Sequence[Section]) -> str:
    """Digest a cfg's meaning. Comments, spaces and the order of keys do not count."""
    net, *layers = sections
    return value_digest(
        [_options(net, _FREE_NET_KEYS), *(_options(each, _FREE_LAYER_KEYS) for each in layers)]
    )


def data_digest(pictures: Sequence[str], truths: Sequence[Truths]) -> str:
    """Digest each picture with its boxes. Neither the names nor the order of the pictures counts."""
    with ThreadPoolExecutor(thread_name_prefix="darknet-read") as pool:
        return value_digest(sorted(pool.map(_example_digest, pictures, truths)))


def value_digest(value: object) -> str:
    """Digest strings and numbers, in lists and tuples."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _options(section: Section, left_out: set[str]) -> tuple[str, list[tuple[str, str]]]:
    keys = sorted(section.options.keys() - left_out)
    return section.name, [(key, "".join(section.options[key].value.split())) for key in keys]


def _example_digest(picture: str, truths: Truths) -> str:
    try:
        content = file_digest(picture) if os.path.isfile(picture) else ""
    except DarknetError:  # Training reports such a picture, and goes on without it.
        content = ""
    return value_digest((content, truths.class_id.tolist(), truths.boxes.tolist()))
