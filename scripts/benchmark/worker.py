"""One engine with one model, in a process of its own that measures itself when asked."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any

import numpy as np

from .clock import in_turn, with_and_without_spans
from .engines import ENGINES, Files


class Worker:
    """The parent's end. Between questions the process is stopped, so its threads cannot spin."""

    def __init__(self, engine: str, files: Files, threads: int) -> None:
        self._title = f"{ENGINES[engine].title} on {files.name}"
        line = [sys.executable, "-m", __name__, json.dumps([engine, files, threads])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(line, cwd=Path(__file__).parents[1], text=True, **pipes)
        self.start_seconds: float = self.answer()

    def ask(self, question: str, *arguments: float) -> Any:
        """`question` is a method of `_Subject`."""
        self.send(question, *arguments)
        return self.answer()

    def send(self, question: str, *arguments: float) -> None:
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps([question, *arguments]), file=self._process.stdin, flush=True)

    def answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise ChildProcessError(f"{self._title} ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


class _Subject:
    def __init__(self, engine: str, files: Files, threads: int) -> None:
        self._files, self._x = files, files.picture()
        began = perf_counter()
        self._forward = ENGINES[engine].start(files, threads)
        self._outputs = self._forward(self._x)
        self.start_seconds = perf_counter() - began

    def passes(self, seconds: float) -> list[float]:
        """The times of as many passes as fill `seconds`."""
        return in_turn([self._one_pass], seconds=seconds)[0].tolist()

    def peak_bytes(self) -> int:
        """Not getrusage's figure, which starts from the parent's."""
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def error(self) -> float:
        """The last pass's largest difference from the expected outputs, over their largest value."""
        pairs = zip(self._outputs, np.load(self._files.path("npz")).values(), strict=True)
        return float(np.max([np.abs(got - wanted).max() / np.abs(wanted).max() for got, wanted in pairs]))

    def idle_cpu(self, seconds: float) -> float:
        """The CPU time that all its threads use in the `seconds` after a pass."""
        self._one_pass()
        before = process_time()
        sleep(seconds)
        return process_time() - before

    def timing_ratio(self, seconds: float) -> float:
        """A pass with the profiler's timing on, over the pass before it."""
        return float(np.median(np.divide(*with_and_without_spans(self._one_pass, 3, seconds))))

    def _one_pass(self) -> None:
        self._outputs = self._forward(self._x)


def _serve(engine: str, files: list, threads: int) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an engine prints stays out of the answers
    subject = _Subject(engine, Files(*files), threads)
    print(subject.start_seconds, file=answers)
    for question, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(subject, question)(*arguments)), file=answers)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
