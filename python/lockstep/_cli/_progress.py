"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from lockstep._check.checking import Progress
from lockstep._cli._streams import is_terminal
from lockstep._util.text import printable

_STAGES = {
    "model": "Running the whole model",
    "nodes": "Judging each node",
    "outputs": "Estimating the noise",
    "screen": "Screening for bad fusions",
    "optimizer": "Searching the optimiser's rewrites",
    "history": "Searching the session's history",
    "workaround": "Trying a workaround",
    "reproducer": "Shrinking a reproducer",
}
# Seconds. A command that ends before the first bar does not pay for importing rich.
_FIRST_BAR, _REDRAW = 0.3, 0.1
# Most commands end before the first line. The gaps then grow, but stay far below the minutes of silence after which CI
# services end a job.
_FIRST_LINE, _LONGEST_GAP = 10.0, 30.0


class _Display(threading.Thread):
    """Has a clock of its own, since one stage may be silent for long."""

    def __init__(self, stage: str) -> None:
        super().__init__(daemon=True)
        self.ended = threading.Event()
        self._start = time.monotonic()
        self._set = ""
        self.tell(stage, 0, 0)

    def tell(self, stage: str, done: int, total: int) -> None:
        if stage == "set":
            self._set, stage, done, total = f"Set {done + 1:,} of {total:,}. ", "Running the oracle", 0, 0
        self._state = self._set + printable(_STAGES.get(stage, stage)), done, total

    def run(self) -> None:
        self._draw_bar() if is_terminal(sys.stderr) else self._print_lines()

    def _elapsed(self) -> str:
        return "{}:{:02}".format(*divmod(int(time.monotonic() - self._start), 60))

    def _print_lines(self) -> None:
        while not self.ended.wait(min(max(time.monotonic() - self._start, _FIRST_LINE), _LONGEST_GAP)):
            stage, done, total = self._state
            count = f": {done:,} of {total:,}" if total else f": {done:,}" if done else ""
            print(f"lockstep [{self._elapsed()}] {stage}{count}", file=sys.stderr, flush=True)

    def _draw_bar(self) -> None:
        if self.ended.wait(_FIRST_BAR):
            return
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[elapsed]}"),
            console=console.Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("", total=None, elapsed="")
            while not self.ended.wait(_REDRAW):
                stage, done, total = self._state
                bar.tasks[task].total = total or None
                bar.update(task, description=stage, completed=done, elapsed=self._elapsed(), refresh=True)


@contextlib.contextmanager
def showing(stage: str) -> Iterator[Progress]:
    """Shows that the block is at work, at first in this stage. Print the results after it, when the bar has gone."""
    display = _Display(stage)
    with contextlib.suppress(RuntimeError):  # Under `ulimit -v` there may be no room for a thread.
        display.start()
    try:
        yield display.tell
    finally:
        display.ended.set()
        if display.is_alive():
            display.join()
