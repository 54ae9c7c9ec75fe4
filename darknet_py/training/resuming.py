"""Whether a command goes on with the run in the backup folder, and what is kept either way."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..datasets.digests import cfg_digest, file_digest
from ..datasets.inventory import have_same_contents
from ..errors import DarknetError
from ..formats.cfg import parse_cfg
from ..formats.files import wrap_os_errors
from ..formats.weights import WeightsFile
from ..layers.model import Model
from .backup import Backup
from .history import RunHistory, read_history
from .pretrained import fits_exactly

log = logging.getLogger(__name__)


def run_to_resume(backup: Backup, new: RunHistory, model: Model, seed: int | None) -> RunHistory | None:
    """Return the history to go on with, or None if the command begins the run that `new` describes.

    `seed` is the one that the command gives, if any.
    """
    if not (backup.last.is_file() and backup.history.is_file()):
        return None
    old = read_history(backup.history, backup.last)
    if seed not in (None, old.seed) or not fits_exactly(model, WeightsFile(backup.last)):
        return None
    if old.cfg is None and backup.cfg.is_file():  # `init` keeps the cfg of a run that did not record one.
        with wrap_os_errors(backup.cfg):
            old.cfg = cfg_digest(parse_cfg(backup.cfg.read_text("utf-8-sig", "replace"), str(backup.cfg)))
    starts_from_last = new.start == file_digest(backup.last)
    if new.clear:  # -clear starts again, unless this very command was stopped.
        is_same_start = old.clear and not old.is_finished and new.start == (old.given or old.start)
    else:
        is_same_start = starts_from_last or new.start in (old.start, old.given)
    if not is_same_start:
        return None
    changes = _describe_changes(old, new, backup)
    if changes:
        if old.is_finished or new.clear or starts_from_last:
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
        if old.benchmark not in (None, new.benchmark):  # The old scores do not compare with the new ones.
            resumed.maps = []
        resumed.benchmark = new.benchmark
    return resumed


def keep_files_of_earlier_run(backup: Backup, given: list[Path]) -> None:
    """`given` are the weights in the folder that the command names."""
    inherited = None
    with suppress(DarknetError):  # Without a history, every file is kept.
        inherited = read_history(backup.history, backup.last).start
    folder = backup.move_run_aside(given, inherited)
    if folder:
        log.info("this is a new run; the files of the one before are now in %s", folder)
        for path in given:
            log.info(
                "%s stays too, until this run replaces it; its cfg and names are those in %s", path, folder
            )


def keep_weights_before_resuming(
    backup: Backup, given: list[Path], history: RunHistory, iteration: int, max_batches: int
) -> None:
    """A run may replace only its own latest and best weights, and those only while it is unfinished."""
    # A history that does not record its data may belong to another run.
    is_same_data = read_history(backup.history, backup.last).data is not None
    later_checkpoints = [path for number, path in backup.checkpoints().items() if number > iteration]
    at_risk = [*given, *later_checkpoints]
    # A run that was stopped at its very end writes the same final weights again.
    is_final_repeated = iteration == max_batches and have_same_contents(backup.final, backup.last)
    if not is_final_repeated:
        at_risk.append(backup.final)
    if history.is_finished:
        at_risk.append(backup.best)
        if not backup.final.exists():
            at_risk.append(backup.last)
    elif not is_same_data:
        at_risk += [backup.best, backup.last]
    elif not history.maps:
        at_risk.append(backup.best)
    log.info("resuming from %s, at iteration %d", backup.last, iteration)
    folder = backup.keep_copies(at_risk)
    if folder:
        log.info("copies of the weights that this may replace are in %s", folder)


def _describe_changes(old: RunHistory, new: RunHistory, backup: Backup) -> list[str]:
    parts = [
        (old.cfg, new.cfg, f"another cfg ({backup.cfg})"),
        (old.dialect, new.dialect, f"-dialect {old.dialect}"),
        (old.data, new.data, "other pictures or labels"),
    ]
    return [words for before, now, words in parts if before not in (None, now)]
