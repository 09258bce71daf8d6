"""Progress where standard error is a log."""

import io
import sys
import threading

from lockstep._cli import _progress


class Log(io.StringIO):
    def __init__(self):
        super().__init__()
        self.lines = threading.Semaphore(0)

    def flush(self):
        self.lines.release()


def test_a_stage_that_stays_silent_gets_plain_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := Log())
    monkeypatch.setattr(_progress, "_LONGEST_GAP", 0.01)
    with _progress.showing("Starting") as tell:
        tell("screen", 3, 1200)
        for _ in range(3):
            assert log.lines.acquire(timeout=60)
    assert log.getvalue().count("] Screening for bad fusions: 3 of 1,200\n") >= 2
    assert all(line.startswith("lockstep [") and line.isprintable() for line in log.getvalue().splitlines())


def test_short_work_prints_nothing(capsys):
    with _progress.showing("Starting") as tell:
        tell("nodes", 1, 2)
    assert capsys.readouterr() == ("", "")
