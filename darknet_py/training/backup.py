"""The backup folder: the C program's weights files, and numbered folders for those that must be kept."""

import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from ..datasets.digests import file_digest
from ..errors import DarknetError, import_extra
from ..formats.data import DataFile
from ..formats.files import PathLike, copy_file, make_folder, remove_temporaries, wrap_os_errors
from ..formats.lists import resolve
from ..importers.trained import kept_copy

LOCK = ".lock"


def backup_folder(data: DataFile) -> Path:
    """A copy of a run's folder still has the original's paths, and must not train in the original."""
    folder = Path(resolve(data.get("backup") or "backup", data.path))
    own, twin = data.path.parent / folder.name, folder.parent / data.path.name
    if (
        own.is_dir()
        and twin.is_file()
        and not twin.samefile(data.path)
        and filecmp.cmp(twin, data.path, shallow=False)
    ):
        raise DarknetError(
            f"{data.path} is a copy of {twin}, and its paths still lead there; "
            f"correct them, or run `darknet init` with -outdir {data.path.parent} and -overwrite"
        )
    return folder


class Backup:
    def __init__(self, folder: Path, cfg: PathLike) -> None:
        self.folder = folder
        self.stem = stem = Path(cfg).stem
        self.last, self.best, self.final = map(self.weights, ("last", "best", "final"))
        self.history, self.chart = self.folder / f"{stem}_history.json", self.folder / f"chart_{stem}.png"
        # Weights are of no use without these two, and the originals get edited for the next run.
        self.cfg, self.names = self.folder / f"{stem}_trained.cfg", self.folder / f"{stem}_trained.names"
        self.lock = self.folder / LOCK

    def weights(self, label: str | int) -> Path:
        return self.folder / f"{self.stem}_{label}.weights"

    def checkpoints(self) -> dict[int, Path]:
        """The numbered weights that are here, by iteration."""
        with wrap_os_errors(self.folder):
            matches = [re.search(r"_([0-9]+)\.weights\Z", name, re.I) for name in os.listdir(self.folder)]
        numbers = sorted(int(match[1]) for match in matches if match)
        return {number: self.weights(number) for number in numbers if self.weights(number).exists()}

    def all_weights(self) -> list[Path]:
        return _existing([self.last, self.best, self.final, *self.checkpoints().values()])

    def aliases(self, path: PathLike | None) -> list[Path]:
        """The weights here that are that file, by whatever link or spelling it is reached."""
        if path is None:
            return []
        return [each for each in self.all_weights() if each.samefile(path)]

    @contextmanager
    def locked(self, remedy: str) -> Iterator[None]:
        """The operating system holds the lock, so a run that is killed leaves none behind."""
        filelock = import_extra("filelock", "train")
        make_folder(self.folder)
        with ExitStack() as held:
            with wrap_os_errors(self.lock, "lock"):
                try:
                    held.enter_context(filelock.FileLock(self.lock, timeout=0))
                except filelock.Timeout:
                    raise DarknetError(
                        f"another run is writing to {self.folder}; wait for it, or {remedy}"
                    ) from None
            remove_temporaries(self.folder, ".weights")
            yield

    def set_aside(self, given: Iterable[Path], inherited: str | None) -> Path | None:
        """Move the files of the run that is here to a new folder, and return that.

        A copy of the `given` weights stays, so that the command that names them can be repeated. `inherited`
        is the digest of such a copy from the run before, which is kept already, with the cfg that suits it.
        """
        companions = _existing([self.cfg, self.names])
        if not (files := self.all_weights() + _existing([self.history]) + companions):
            return None
        folder = self._new_folder()
        for path in companions:  # first, so that no stop parts the weights from them
            copy_file(path, folder / path.name)
        for path in files + _existing([self.chart]):
            with wrap_os_errors(path, "move"):
                if path in given:
                    copy_file(path, folder / path.name)
                    if path.is_symlink():  # the new run would write through it
                        path.unlink()
                        copy_file(folder / path.name, path)
                elif path.suffix == ".weights" and file_digest(path) == inherited and kept_copy(path):
                    path.unlink()
                else:
                    path.replace(folder / path.name)
        return folder

    def keep(self, weights: Iterable[Path]) -> Path | None:
        """Copy those that have no copy yet to a new folder, and return that."""
        if not (files := [path for path in _existing(weights) if not kept_copy(path)]):
            return None
        folder = self._new_folder()
        for path in files + _existing([self.cfg, self.names]):
            copy_file(path, folder / path.name)
        return folder

    def _new_folder(self) -> Path:
        folders = (self.folder / f"kept_{number}" for number in count(1))
        make_folder(folder := next(each for each in folders if not os.path.lexists(each)))
        return folder


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if path.is_file()]
