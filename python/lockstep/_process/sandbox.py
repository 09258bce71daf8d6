"""A process that runs calls for its parent, which holds it to a budget of time and memory.

The calls and the answers are pickles, made by Lockstep at both ends of a private connection.
"""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal

from lockstep import limits
from lockstep._process import system
from lockstep._process.child import Child
from lockstep.errors import LockstepError

LostKind = Literal["crashed", "hung", "memory", "limit", "raised"]

_STARTUP_SECONDS = 120.0
# A worker sends these around what is not the task's own work, which has _STARTUP_SECONDS of its own.
PAUSE, RESUME = b"pause", b"resume"
# A core fills about 2 GB of new memory a second, so a process overshoots its limit by some 100 MB.
_LOOK_SECONDS = 0.05
# Room for a sanitizer's report, whose first lines matter most.
_LOG_BYTES = 8000


@dataclass(frozen=True)
class Budget:
    """What one task may use."""

    seconds: float = 600.0
    memory: int | None = None
    """Resident bytes, for the worker and for each process that it starts. None is half of the machine's."""

    def __post_init__(self) -> None:
        if not self.seconds > 0:
            raise LockstepError(f"the time for a model must be a positive number of seconds, not {self.seconds}")
        if self.memory is not None and not self.memory > 0:
            raise LockstepError(f"the memory for a model must be a positive number of bytes, not {self.memory}")


class Lost(Exception):
    """A task gave no result. That is about the worker, which is Lockstep, and never about a runtime that it started."""

    def __init__(self, kind: LostKind, message: str, log: str = "") -> None:
        super().__init__(kind, message, log)
        self.kind = kind
        self.summary = message
        """One line, which is the same each time."""
        self.log = log
        """The end of what the worker printed during the task, or the traceback of what it raised."""
        self.message = f"{message}, after printing:\n{log}" if log and kind != "raised" else message

    def __str__(self) -> str:
        return self.message


class _RemoteTraceback(Exception):
    """Shows where in the worker an exception came from."""


def pack_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
    """The call carries this process's limits, wherever it runs."""
    return pickle.dumps((limits.current(), function, args, kwargs), pickle.HIGHEST_PROTOCOL)


def unpack_answer(answer: bytes) -> Any:
    """Returns what the call returned, or raises what it raised."""
    value, trace = pickle.loads(answer)
    if trace is None:
        return value
    raise value from _RemoteTraceback(trace)


def _say_if_unenforced(budget: Budget) -> None:
    """Refuses a limit on memory that was asked for and cannot be had, and warns that the default one is off."""
    if system.tells_resident_memory():
        return
    cause = "the system does not tell how much memory a process has; is /proc mounted?"
    if budget.memory is not None:
        raise LockstepError(f"--model-memory cannot be enforced, since {cause}")
    warnings.warn(f"The workers' memory has no limit, since {cause}", stacklevel=1)


class Sandbox:
    """One process, which runs one call at a time."""

    def __init__(self, folder: str | None) -> None:
        self.calls = 0
        self._ready = False
        self._next_look = 0.0
        self._scratch = os.path.join(folder or tempfile.gettempdir(), f"lockstep-{os.urandom(8).hex()}")
        self._child = Child("lockstep._process.inside", self._scratch)
        self._connection = Connection(self._child.socket.detach())

    @property
    def status(self) -> int | None:
        """The exit status, once it has ended."""
        return self._child.process.poll()

    def run(self, call: bytes, budget: Budget) -> bytes:
        """Returns the answer, or raises `Lost`, after which this is of no more use."""
        _say_if_unenforced(budget)
        self.calls += 1
        try:
            if not self._ready:
                self._receive(Budget(_STARTUP_SECONDS))
                self._ready = True
            self._child.clear_log()
            self._connection.send_bytes(call)
            return self._receive(budget)
        except (EOFError, OSError):
            lost = Lost("crashed", self._child.how_it_ended(), self._child.last_words(_LOG_BYTES))
        if not self._ready and not self.killed_from_outside:
            raise LockstepError(f"cannot start a worker with {sys.executable}: {lost}")
        raise lost

    @property
    def killed_from_outside(self) -> bool:
        return self.status in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)

    def kill(self) -> None:
        """Safe from any thread."""
        if self.status is None:
            self._child.kill()

    def close(self) -> None:
        self.kill()
        self._child.process.wait()
        self._connection.close()
        self._child.close_files()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _receive(self, budget: Budget) -> bytes:
        left, before = budget.seconds, time.monotonic()
        set_aside = 0.0
        while True:
            if before >= self._next_look:  # By the clock, so that a slow leak over short calls is seen too.
                self._next_look = before + _LOOK_SECONDS
                self._look_at_memory(budget)
            if self._connection.poll(_LOOK_SECONDS):
                message = self._connection.recv_bytes()
                if message not in (PAUSE, RESUME):
                    return message
                left, set_aside = (_STARTUP_SECONDS, left) if message == PAUSE else (set_aside, 0.0)
            elif self.status is not None:  # Something that it forked holds the connection open.
                raise EOFError
            now = time.monotonic()
            left -= min(now - before, 1.0)  # A longer gap means that the whole run was suspended.
            before = now
            if left < 0:
                raise Lost("hung", f"it took more than {budget.seconds:g} s", self._child.last_words(_LOG_BYTES))

    def _look_at_memory(self, budget: Budget) -> None:
        if not system.tells_resident_memory():
            return
        pid, limit = self._child.process.pid, budget.memory or system.machine_memory() // 2
        if (system.resident(pid) or 0) > limit:
            amount = f"{budget.memory / 2**20:,.0f} MiB of" if budget.memory else "half of the machine's"
            raise Lost("memory", f"it took more than {amount} memory")
        system.kill_descendants_past(pid, limit)  # To the task that is a runtime that crashed, so it finds the node.
