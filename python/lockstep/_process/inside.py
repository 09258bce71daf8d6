"""The inside of a worker: its loop, and what a task may ask of it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import tempfile
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from lockstep._process import system
from lockstep._process.sandbox import PAUSE, RESUME, Lost

# On a cluster the parent outlives the run, and is not told if that run is killed.
_IDLE_SECONDS = 300

_scratch: str | None = None
_connection: Connection | None = None


@contextlib.contextmanager
def off_the_clock(wanted: bool = True) -> Iterator[None]:
    """For imports, which would count against whichever task happens to be a worker's first."""
    if _connection is None or not wanted:
        yield
        return
    _connection.send_bytes(PAUSE)
    try:
        yield
    finally:
        _connection.send_bytes(RESUME)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder, which is removed even if the task crashes."""
    if _scratch is not None:
        os.makedirs(_scratch, 0o700, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="lockstep-", dir=_scratch)


def read_folder(folder: str) -> dict[str, bytes]:
    """The files under a folder by relative path, for a task to hand back."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _answer(call: bytes, is_first: bool) -> bytes:
    try:
        with off_the_clock(is_first):
            callers_limits, function, args, kwargs = pickle.loads(call)
        callers_limits.apply()
        return pickle.dumps((function(*args, **kwargs), None), pickle.HIGHEST_PROTOCOL)
    except MemoryError:
        return pickle.dumps((Lost("memory", "it ran out of memory"), ""))
    except Exception as error:
        trace = traceback.format_exc()
        try:
            answer = pickle.dumps((error, trace))
            pickle.loads(answer)  # Not every exception can be rebuilt from its arguments.
        except Exception:
            return pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), trace))
        return answer


def serve(descriptor: int, scratch: str) -> None:
    """Answers calls until the other end closes."""
    global _scratch, _connection
    _scratch = scratch
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):  # A sanitizer has more to say about a crash.
        faulthandler.enable(all_threads=False)
    # If the machine runs out of memory all the same, a worker is to go rather than the run or the Dask worker.
    system.go_first_when_memory_runs_out()
    connection = _connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send_bytes(b"")
        is_first = True
        while connection.poll(_IDLE_SECONDS):
            connection.send_bytes(_answer(connection.recv_bytes(), is_first))
            is_first = False
