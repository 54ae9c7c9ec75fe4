"""The folder that `darknet init` writes: all that `detector train` needs, and that the C programs would."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

from ..datasets import Dataset, Example
from ..datasets.digests import file_digest
from ..datasets.layout import folded
from ..datasets.manifest import MANIFEST, NOTES, OUTPUTS, PICTURES, WEIGHTS, Manifest, Placed, read_manifest
from ..errors import DarknetError
from ..export.weights import save_weights
from ..formats.data import read_data
from ..formats.files import (
    copy_file,
    is_protected,
    make_folder,
    refuse_to_replace,
    remove_temporaries,
    wrap_os_errors,
    write_bytes,
)
from ..formats.labels import labels_text
from ..layers.model import Model
from ..vision.boxes import corners
from .backup import LOCK, Backup, backup_folder

log = logging.getLogger(__name__)


class Project:
    def __init__(self, folder: Path, overwrite: bool) -> None:
        """Refuses a folder in which anything that `init` did not write would be replaced."""
        self.folder = folder
        self.data, self.cfg, self.weights = folder / "obj.data", folder / "obj.cfg", folder / WEIGHTS
        self.notes, self._names, self._pictures = folder / NOTES, folder / "obj.names", folder / PICTURES
        earlier = read_manifest(folder)
        self.earlier = earlier or Manifest()
        foreign = [
            name for name in OUTPUTS if os.path.lexists(folder / name) and not self.earlier.owns(folder, name)
        ]
        if self._pictures.is_symlink() or (earlier is None and self._pictures.exists()):
            foreign.append(PICTURES)
        if foreign:
            raise DarknetError(
                f"{folder / foreign[0]} is there already, and is not as `init` wrote it; "
                "choose another -outdir, or move that away"
            )
        if earlier and not overwrite:
            raise DarknetError(
                f"{folder} has the files of an earlier `init`; choose another -outdir, or give -overwrite"
            )

    def write(self, dataset: Dataset, cfg_text: str, start: Model, seed: int) -> None:
        """obj.data goes first and comes last, so that a folder that is half written cannot be trained on."""
        examples = list({each.picture: each for each in chain(*dataset.splits.values())}.values())
        self._refuse_to_replace_inputs(examples)
        make_folder(self.folder / "backup")  # which the C programs do not make
        with self._without_training():
            self.earlier.save(self.folder)
            make_folder(self._pictures)
            remove_temporaries(self._pictures)
            self._remove_earlier(examples)
            links = dict(self._link_names(examples))
            manifest = self._manifest(dataset, links, seed)
            manifest.save(self.folder)

            save_weights(self.weights, start, {self.cfg: cfg_text.encode()})
            manifest.files[WEIGHTS] = file_digest(self.weights)
            manifest.save(self.folder)
            _write_lines(self._names, dataset.names)
            write_bytes(self.notes, dataset.account.text().encode(errors="surrogateescape"))
            for example in examples:
                _write_example(example, links[example.picture])
            for name, part in dataset.splits.items():
                _write_lines(self.folder / f"{name}.txt", (links[each.picture] for each in part))
            if "test" in dataset.splits:
                self._write_data(self.folder / "test.data", len(dataset.names), "test")
            self._write_data(self.data, len(dataset.names), "valid")

    def _refuse_to_replace_inputs(self, examples: Iterable[Example]) -> None:
        pictures = self._pictures.resolve()
        for example in examples:
            if pictures in (example.picture.parent.resolve(), example.picture.resolve().parent):
                raise DarknetError(f"{self._pictures} holds the data set itself; choose another -outdir")
        for name in (*OUTPUTS, MANIFEST):
            if is_protected(self.folder / name):
                raise DarknetError(f"{self.folder / name} is also an input; choose another -outdir")
            refuse_to_replace(self.folder / name)

    @contextmanager
    def _without_training(self) -> Iterator[None]:
        """No run may be going on, and an earlier run's weights keep the cfg and names that they need."""
        with ExitStack() as locks:
            for backup in self._backups():
                if backup.lock.exists():
                    locks.enter_context(backup.locked("choose another -outdir"))
                if backup.all_weights() and not backup.cfg.exists():
                    for own, kept in ((self._names, backup.names), (self.cfg, backup.cfg)):
                        if own.exists():
                            copy_file(own, kept)
            yield

    def _backups(self) -> list[Backup]:
        """Runs side by side each have a .data file, and a backup folder, of their own."""
        folders = [self.folder / "backup", *(path.parent for path in self.folder.glob("*/obj_last.weights"))]
        folders += [lock.parent for lock in self.folder.glob(f"*/{LOCK}")]
        for file in self.folder.glob("*.data"):
            if file.name not in OUTPUTS:
                with suppress(DarknetError):  # a file that cannot be read has trained nothing
                    folders.append(backup_folder(read_data(file)))
        return [
            Backup(folder, self.cfg) for folder in {each.resolve() for each in folders} if folder.is_dir()
        ]

    def _remove_earlier(self, examples: Iterable[Example]) -> None:
        """All but the cfg, the names and the weights, which are replaced whole."""
        last_copies = self._last_copies({each.digest for each in examples})
        if last_copies:
            log.warning(
                "%d pictures that have left the set stay in %s, since they may be the only copies; one is %s",
                len(last_copies),
                self._pictures,
                last_copies[0].name,
            )
        kept = {self.cfg, self._names, self.weights, *last_copies}
        kept.update(picture.with_suffix(".txt") for picture in last_copies)
        for name in sorted(self.earlier.files, key=lambda name: name != self.data.name):
            if (path := self.folder / name) not in kept and self.earlier.owns(self.folder, name):
                with wrap_os_errors(path, "remove"):
                    path.unlink()

    def _last_copies(self, digests: set[str]) -> list[Path]:
        """The pictures here that are no links, and whose originals have gone."""
        originals = {each.digest: each.path for each in self.earlier.placed}
        found = []
        for name, digest in self.earlier.files.items():
            path = self.folder / name
            if digest is None or digest in digests or name == WEIGHTS or path.is_symlink():
                continue
            original = originals.get(digest, "")
            has_original = os.path.isfile(original) and file_digest(original) == digest
            if not has_original and self.earlier.owns(self.folder, name):
                found.append(path)
        return found

    def _link_names(self, examples: Iterable[Example]) -> Iterator[tuple[Path, Path]]:
        """Darknet looks for labels beside a picture, and nothing may be written beside the user's."""
        with wrap_os_errors(self._pictures):
            taken = {folded(path.stem) for path in self._pictures.iterdir()}
        repeats: Counter[str] = Counter()
        for picture, *_ in examples:
            stem = wanted = re.sub(r"[\r\n\\]", "_", picture.stem)  # which no list could hold
            while folded(stem) in taken:
                repeats[folded(wanted)] += 1
                stem = f"{wanted}-{repeats[folded(wanted)] + 1}"
            taken.add(folded(stem))
            yield picture, self._pictures.absolute() / f"{stem}{picture.suffix}"

    def _manifest(self, dataset: Dataset, links: dict[Path, Path], seed: int) -> Manifest:
        files: dict[str, str | None] = dict.fromkeys(name for name in OUTPUTS if not name.startswith("test."))
        if "test" in dataset.splits:
            files |= dict.fromkeys(["test.data", "test.txt"])
        placed = {each.path: each for each in self.earlier.placed}
        # Train comes last, so that a picture in two splits is noted as trained on.
        for split, part in reversed(dataset.splits.items()):
            for picture, _, digest, _ in part:
                files[f"{PICTURES}/{links[picture].name}"] = digest
                files[f"{PICTURES}/{links[picture].stem}.txt"] = None
                placed[os.path.realpath(picture)] = Placed(os.path.realpath(picture), digest, split)
        return Manifest(files, list(placed.values()), seed)

    def _write_data(self, path: Path, classes: int, valid: str) -> None:
        files = {"train": "train.txt", "valid": f"{valid}.txt", "names": self._names.name, "backup": "backup"}
        lines = (f"{key} = {self.folder.absolute() / name}" for key, name in files.items())
        _write_lines(path, [f"classes = {classes}", *lines])


def _write_example(example: Example, link: Path) -> None:
    class_id, boxes = example.truths
    write_bytes(link.with_suffix(".txt"), labels_text(class_id.tolist(), corners(boxes)).encode())
    with suppress(OSError):
        link.symlink_to(example.picture.resolve())
    if not os.path.lexists(link):  # Windows and cloud drives refuse links, and wine ignores them
        copy_file(example.picture, link)


def _write_lines(path: Path, lines: Iterable[object]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
