"""The folder that `darknet init` writes: all that `detector train` needs, and that the C programs would."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from ..errors import DarknetError
from ..export.weights import new_header, save_weights
from ..formats.cfg import parse_cfg
from ..formats.files import make_folder, refuse_to_replace, wrap_os_errors, write_bytes
from ..formats.labels import labels_text
from ..layers.model import Model, build_model
from ..vision.boxes import corners
from .datasets import Dataset, Labelled
from .start import fresh_reader


class Project:
    def __init__(self, folder: str, overwrite: bool) -> None:
        self.folder = Path(folder)
        names = "obj.data", "obj.cfg", "obj.names", "start.weights", "test.data", "pictures"
        lists = "train.txt", "valid.txt", "test.txt"
        self._outputs = [self.folder / name for name in (*names, *lists)]
        self.data, self.cfg, self._names, self.weights, self._test_data, self._pictures = self._outputs[:6]
        if not overwrite and (taken := next(filter(os.path.lexists, self._outputs), None)):
            raise DarknetError(f"{taken} is there already; choose another -outdir, or give -overwrite")

    def write(self, dataset: Dataset, cfg_text: str, start: Model) -> None:
        everything = {each.picture: each for each in chain(*dataset.splits.values())}
        if any(
            self._pictures.resolve() in picture.parent.resolve().joinpath("_").parents
            for picture in everything
        ):
            raise DarknetError(f"{self._pictures} holds the data set itself; choose another -outdir")
        for output in self._outputs:
            refuse_to_replace(output)
        make_folder(self._pictures)
        make_folder(self.folder / "backup")  # which the C programs do not make
        save_weights(self.weights, start, {self.cfg: cfg_text.encode()})
        _write_lines(self._names, dataset.names)
        links = dict(zip(everything, self._link(everything.values()), strict=True))
        for name, part in dataset.splits.items():
            _write_lines(self.folder / f"{name}.txt", (links[each.picture] for each in part))
        if "test" in dataset.splits:
            self._write_data(self._test_data, len(dataset.names), "test")
        self._write_data(self.data, len(dataset.names), "valid")

    def _link(self, pictures: Iterable[Labelled]) -> Iterable[Path]:
        """Darknet looks for labels beside a picture, and nothing may be written beside the user's."""
        taken = set()
        for picture, _, (class_id, boxes) in pictures:
            stems = chain([picture.stem], (f"{picture.stem}-{number}" for number in count(2)))
            taken.add((stem := next(each for each in stems if each.casefold() not in taken)).casefold())
            link = self._pictures.absolute() / f"{stem}{picture.suffix}"
            write_bytes(link.with_suffix(".txt"), labels_text(class_id.tolist(), corners(boxes)).encode())
            with wrap_os_errors(link, "write"):
                link.unlink(missing_ok=True)
                with suppress(OSError):
                    link.symlink_to(picture.resolve())
                if not os.path.lexists(link):  # Windows and cloud drives refuse links, and wine ignores them
                    shutil.copyfile(picture, link)
            yield link

    def _write_data(self, path: Path, classes: int, valid: str) -> None:
        files = {"train": "train.txt", "valid": f"{valid}.txt", "names": self._names.name, "backup": "backup"}
        lines = (f"{key} = {self.folder.absolute() / name}" for key, name in files.items())
        _write_lines(path, [f"classes = {classes}", *lines])


def transplanted(model: Model, loaded: set[int], cfg_text: str, seed: int) -> tuple[Model, set[int]]:
    """The network in `cfg_text`, with those of the loaded layers that still fit it, and which they are."""
    new = build_model(parse_cfg(cfg_text, str(model.cfg_path)), model.dialect)
    kept = {index for index in loaded if new.layers[index].specs == model.layers[index].specs}
    fresh = fresh_reader(new, seed)
    new.bind(
        lambda layer: model.layers[layer.index].read_parameters() if layer.index in kept else fresh(layer)
    )
    return replace(new, header=new_header(new)), kept


def _write_lines(path: Path, lines: Iterable[object]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
