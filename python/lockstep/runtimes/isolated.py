"""A runtime in a worker process, where it can crash or hang without harm."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from lockstep.errors import LockstepError
from lockstep.runtimes import process
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session

# A short timeout is meant for models. Importing a large runtime from a cold disk may take longer.
_STARTUP_SECONDS = 120.0


class _RemoteSession(Session):
    def __init__(self, runtime: IsolatedRuntime, worker: process.Worker, number: int) -> None:
        self._runtime = runtime
        self._worker = worker
        self._number = number
        # A finaliser may run in the middle of another request, so it only leaves a note for the next one.
        self._finalizer = weakref.finalize(self, runtime.abandoned.append, (worker, number))

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        return list(self._runtime.ask_session(self._worker, "run", self._number, dict(feeds)))

    def close(self) -> None:
        if self._finalizer.detach() is not None:
            with contextlib.suppress(RuntimeFailure):
                self._runtime.ask_session(self._worker, "drop", self._number)


class IsolatedRuntime(Runtime):
    """Passes each call to a worker. After a crash, a hang or `close`, the next call gets another worker."""

    def __init__(
        self, name: str, spelling: str, interpreter: str | None, options: Mapping[str, str], timeout: float
    ) -> None:
        self.name = name
        self.abandoned: list[tuple[process.Worker, int]] = []
        self._spelling = spelling
        self._interpreter = interpreter
        self._options = dict(options)
        self._timeout = timeout
        self._lock = threading.RLock()
        self._facts: dict[str, Any] | None = None
        self._worker: process.Worker | None = None
        self._start()

    @functools.cached_property
    def can_disable_optimization(self) -> bool:  # type: ignore[override]
        return bool(self._fact("can_disable_optimization"))

    def version(self) -> str:
        return str(self._fact("version"))

    def levels(self) -> list[str]:
        return list(self._fact("levels"))

    def rewrites(self) -> list[str]:
        return list(self._fact("rewrites"))

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        with self._lock:
            return str(self._ask(self._ready_worker(), "workaround", level, list(disabled)))

    def repro_source(self, *, optimize: bool) -> str:
        return str(self._fact("repro_sources")[optimize])

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        if isinstance(model, str):
            model = os.path.abspath(model)
        with self._lock:
            worker = self._ready_worker()
            return _RemoteSession(self, worker, self._ask(worker, "prepare", model, optimize, level, list(disabled)))

    def ask_session(self, worker: process.Worker, *request: Any) -> Any:
        """Passes on a request for a session, which lives and dies with the worker that prepared it."""
        with self._lock:
            if worker is not self._worker or not worker.alive:
                raise RuntimeFailure("crashed", "the process that held this session has ended")
            return self._ask(worker, *request)

    def close(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
            if worker is None:
                return
            self._finalizer.detach()
            if self._opening or not worker.alive:
                worker.end()
                return
            try:
                self._ask(worker, "close")
            except (RuntimeFailure, LockstepError):
                worker.end()
            else:
                process.release(worker)

    def _start(self) -> process.Worker:
        """Asks a worker to load the runtime, and does not wait for it."""
        worker = self._worker = process.acquire(self._interpreter, self._spelling.partition(":")[0])
        self._finalizer = weakref.finalize(self, worker.end)
        self._opening = True
        search_path = None if self._interpreter else [os.path.abspath(entry) for entry in sys.path]
        worker.send(("open", self._spelling, self._options, os.getcwd(), search_path), self._startup_timeout())
        return worker

    def _startup_timeout(self) -> float:
        return max(self._timeout, _STARTUP_SECONDS)

    def _ready_worker(self) -> process.Worker:
        worker = self._worker
        # One that died while opening is still heard out, for its last words say why.
        if worker is None or not (worker.alive or self._opening):
            self.close()
            worker = self._start()
        if self._opening:
            try:
                self._facts = worker.receive(self._startup_timeout())
            except RuntimeFailure as failure:
                self.close()
                python = self._interpreter or sys.executable
                raise LockstepError(f"cannot start the runtime '{self._spelling}' with {python}: {failure}") from None
            except BaseException:
                self.close()
                raise
            self._opening = False
        return worker

    def _fact(self, key: str) -> Any:
        with self._lock:
            if self._facts is None:
                self._ready_worker()
            assert self._facts is not None
            return self._facts[key]

    def _ask(self, worker: process.Worker, *request: Any) -> Any:
        while self.abandoned:
            holder, number = self.abandoned.pop()
            if holder is worker:
                worker.send(("drop", number), self._timeout)
                worker.receive(self._timeout)
        worker.send(request, self._timeout)
        return worker.receive(self._timeout)
