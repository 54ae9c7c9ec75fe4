"""Progress bars for the library functions that report their stages through `on_progress`."""

from contextlib import ExitStack

from .console import progress
from .runner import CommandRun

_STAGES_THAT_CAN_FAIL = "reading", "predicting"  # Each goes once through all the pictures.
_BARS = {  # the unit and the title of each stage that has a bar
    "predicting": ("picture", None),
    "calibrating": ("picture", "calibrating"),
    "trying each layer": ("layer", "trying each layer"),
    "trying each for ONNX": ("layer", "trying each for ONNX"),
    "comparing": ("picture", "comparing"),
}


class StageBars(ExitStack):
    """Shows a bar for each stage in turn, and tells the run how many pictures there have been."""

    def __init__(self, run: CommandRun) -> None:
        super().__init__()
        self._run = run

    def update(self, stage: str, done: int, total: int) -> None:
        if stage in _STAGES_THAT_CAN_FAIL:
            self._run.count = done
        if stage not in _BARS:
            return
        if done == 0:
            unit, title = _BARS[stage]
            self._advance = self.enter_context(progress(total, unit, desc=title))
        else:
            self._advance()
        if done == total:
            self.close()
