"""Whether a command goes on with the run in the backup folder, and what is kept either way."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..datasets.digests import cfg_digest, file_digest
from ..errors import DarknetError
from ..formats.cfg import parse_cfg
from ..formats.files import wrap_os_errors
from ..formats.weights import WeightsFile
from ..layers.model import Model
from .backup import Backup
from .history import History, read_history

log = logging.getLogger(__name__)


def run_to_resume(backup: Backup, new: History, model: Model, seed: int | None) -> History | None:
    """The history to go on with, or None if the command begins the run that `new` describes.

    `seed` is the one that the command gives, if any.
    """
    if not (backup.last.is_file() and backup.history.is_file()):
        return None
    old = read_history(backup.history, backup.last)
    if seed not in (None, old.seed) or not _fits(backup.last, model):
        return None
    if old.cfg is None and backup.cfg.is_file():  # `init` has kept it for a run that did not record it
        with wrap_os_errors(backup.cfg):
            old.cfg = cfg_digest(parse_cfg(backup.cfg.read_text("utf-8-sig", "replace"), str(backup.cfg)))
    gives_last = new.start == file_digest(backup.last)
    if new.clear:  # that starts again, unless it is the very command that was stopped
        is_same_start = old.clear and not old.is_finished and new.start == (old.given or old.start)
    else:
        is_same_start = gives_last or new.start in (old.start, old.given)
    if not is_same_start:
        return None
    if changes := _changes(old, new, backup):
        if old.is_finished or new.clear or gives_last:
            return None
        raise DarknetError(
            f"{backup.folder} holds an unfinished run, which had {' and '.join(changes)}\n"
            f"To go on from there, give {backup.last} as WEIGHTS. To start again, give -clear. "
            "Either way, its files are kept."
        )
    if old.data is None:
        log.info("%s does not say which data its run had; if not these, give -clear", backup.history)
    resumed = replace(old, clear=new.clear, given=new.given, cfg=new.cfg, dialect=new.dialect, data=new.data)
    if new.benchmark:
        if old.benchmark not in (None, new.benchmark):  # those scores do not compare with the ones to come
            resumed.maps = []
        resumed.benchmark = new.benchmark
    return resumed


def make_way_for_new_run(backup: Backup, given: list[Path]) -> None:
    """`given` are the weights in the folder that the command names."""
    inherited = None
    with suppress(DarknetError):  # with no history to say otherwise, everything is kept
        inherited = read_history(backup.history, backup.last).start
    if folder := backup.set_aside(given, inherited):
        log.info("this is a new run; the files of the one before are now in %s", folder)
        for path in given:
            log.info(
                "%s stays too, until this run replaces it; its cfg and names are those in %s", path, folder
            )


def make_way_for_resuming(backup: Backup, given: list[Path], history: History, iteration: int) -> None:
    """A run may replace only its own latest and best weights, and those only while it is unfinished."""
    is_recorded = read_history(backup.history, backup.last).data is not None  # or it may be another's
    at_risk = [*given, backup.final, *(path for at, path in backup.checkpoints().items() if at > iteration)]
    if history.is_finished or not (history.maps and is_recorded):
        at_risk.append(backup.best)
    if not (is_recorded or history.is_finished) or (history.is_finished and not backup.final.exists()):
        at_risk.append(backup.last)
    log.info("resuming from %s, at iteration %d", backup.last, iteration)
    if folder := backup.keep(at_risk):
        log.info("copies of the weights that this may replace are in %s", folder)


def _fits(weights: Path, model: Model) -> bool:
    file = WeightsFile(weights)
    return file.size == file.header(model.stored_bytes).size + model.stored_bytes


def _changes(old: History, new: History, backup: Backup) -> list[str]:
    parts = [
        (old.cfg, new.cfg, f"another cfg ({backup.cfg})"),
        (old.dialect, new.dialect, f"-dialect {old.dialect}"),
        (old.data, new.data, "other pictures or labels"),
    ]
    return [words for before, now, words in parts if before not in (None, now)]
