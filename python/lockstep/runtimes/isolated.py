"""A runtime in a worker process, where it can crash or hang without harm."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from lockstep.errors import LockstepError
from lockstep.runtimes import process
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session, overridden

_Result = TypeVar("_Result")

# A short timeout is meant for models. Importing a large runtime from a cold disk may take longer.
_STARTUP_SECONDS = 120.0


class _Lease:
    """A worker, from the request to load a runtime until it is given back."""

    def __init__(
        self, worker: process.Worker, interpreter: str | None, spelling: str, options: dict[str, str], timeout: float
    ) -> None:
        self.worker = worker
        self.closed_sessions: list[int] = []
        self.started: set[int] = set()  # Runs that go on beside other requests, so that a crash may be theirs.
        self.early: tuple[Any, ...] | None = None  # A request that has been sent before its answer is wanted.
        self.facts: dict[str, Any] | None = None  # Known once the worker has answered.
        self._timeout = timeout
        self._finalizer = weakref.finalize(self, worker.end)
        search_path = None if interpreter else [os.path.abspath(entry) for entry in sys.path]
        from lockstep import _core  # A worker imports this module too, and may lack the extension.

        request = ("open", spelling, options, os.getcwd(), search_path, _core.get_limits())
        worker.send(request, max(timeout, _STARTUP_SECONDS))

    def wait_until_open(self) -> None:
        if self.facts is None:
            self.facts = self.worker.receive(max(self._timeout, _STARTUP_SECONDS))

    def ask(self, *request: Any) -> Any:
        if self.early is not None and request != self.early:  # Another thread has come first.
            try:
                self.closed_sessions.append(self.ask(*self.early))
            except RuntimeFailure as failure:
                if failure.kind != "refused":
                    raise
        if self.early is None:
            self.drop_closed_sessions()
            self.worker.send(request, self._timeout)
        self.early = None
        return self.worker.receive(self._timeout)

    def ask_early(self, request: tuple[Any, ...]) -> None:
        """For a request to prepare a session, which is expected to be asked next."""
        self.drop_closed_sessions()
        self.worker.send(request, self._timeout)
        self.early = request

    def drop_closed_sessions(self) -> None:
        while self.closed_sessions and self.early is None:
            number = self.closed_sessions.pop()
            self.worker.send(("drop", number), self._timeout)
            self.worker.receive(self._timeout)
            self.started.discard(number)

    def give_back(self) -> None:
        if self.facts is not None and self.worker.alive:
            with contextlib.suppress(RuntimeFailure, LockstepError):
                self.ask("close")
                self._finalizer.detach()
                process.release(self.worker)
        self._finalizer()


class _RemoteSession(Session):
    """Keeps what it was prepared from, so that it outlives a worker that another session brings down."""

    def __init__(self, runtime: IsolatedRuntime, recipe: tuple[Any, ...]) -> None:
        self._runtime = runtime
        self._recipe: tuple[Any, ...] | None = recipe
        self._lease: _Lease | None = None
        self._timed_feeds: dict[str, Any] | None = None  # Those that the worker holds.
        runtime.with_worker(self._load)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        return list(self._runtime.with_worker(lambda lease: lease.ask("run", self._load(lease), dict(feeds))))

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        def ask(lease: _Lease) -> float:
            number = self._load(lease)
            result = lease.ask("seconds", number, None if feeds is self._timed_feeds else dict(feeds), repeats)
            self._timed_feeds = feeds
            return float(result)

        return self._runtime.with_worker(ask)

    def load_seconds(self) -> float:
        return float(self._runtime.with_worker(lambda lease: lease.ask("load_seconds", self._load(lease))))

    def providers(self) -> dict[str, str]:
        return dict(self._runtime.with_worker(lambda lease: lease.ask("providers", self._load(lease))))

    def close(self) -> None:
        self._recipe = self._lease = self._timed_feeds = None
        self._finalizer()
        self._runtime.drop_closed_sessions()

    def _load(self, lease: _Lease) -> int:
        if self._recipe is None:
            raise RuntimeFailure("refused", "the session is closed")
        if lease is not self._lease:
            self._number: int = lease.ask("prepare", *self._recipe)
            self._lease, self._timed_feeds = lease, None
            # A finaliser may run in the middle of another request, so it only leaves a note for the next one.
            self._finalizer = weakref.finalize(self, lease.closed_sessions.append, self._number)
        return self._number


class _StartedSession(Session):
    """A load and one run that go on in the worker. If that is lost meanwhile, they are made again in the next."""

    def __init__(self, runtime: IsolatedRuntime, model: bytes | str, feeds: dict[str, Any], optimize: bool) -> None:
        self._runtime = runtime
        self._prepare = functools.partial(runtime.prepare, model, optimize=optimize)
        self._lease, self._number = runtime.with_worker(
            lambda lease: (lease, lease.ask("start", model, dict(feeds), optimize))
        )
        self._lease.started.add(self._number)
        self._finalizer = weakref.finalize(self, self._lease.closed_sessions.append, self._number)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        outputs = self._runtime.with_worker(self._finish)
        if outputs is not None:
            return outputs
        with self._prepare() as session:
            return session.run(feeds)

    def close(self) -> None:
        if self._finalizer.alive:
            self._finalizer()
            self._runtime.drop_closed_sessions()

    def _finish(self, lease: _Lease) -> list[Any] | None:
        if self._finalizer.detach() is None or lease is not self._lease:
            return None
        try:
            return list(lease.ask("finish", self._number))
        finally:
            if lease.worker.alive:
                lease.started.discard(self._number)


class IsolatedRuntime(Runtime):
    """Passes each call to a worker. After a crash, a hang or `close`, the next call gets another worker."""

    def __init__(
        self, name: str, spelling: str, interpreter: str | None, options: Mapping[str, str], timeout: float
    ) -> None:
        self.name = name
        self._spelling = spelling
        self._interpreter = interpreter
        self._options = dict(options)
        self._timeout = timeout
        self._lock = threading.RLock()
        self._facts: dict[str, Any] = {}
        self._on_failure: Callable[[RuntimeFailure], None] | None = None
        self._lease: _Lease | None = self._start(reuse=True)

    @functools.cached_property
    def can_disable_optimization(self) -> bool:  # type: ignore[override]
        return bool(self._fact("can_disable_optimization"))

    @functools.cached_property
    def loads_slowly(self) -> bool:  # type: ignore[override]
        return bool(self._fact("loads_slowly"))

    @functools.cached_property
    def maps_weights(self) -> bool:  # type: ignore[override]
        return bool(self._fact("maps_weights"))

    @functools.cached_property
    def runs_ahead(self) -> bool:  # type: ignore[override]
        return bool(self._fact("runs_ahead"))

    def version(self) -> str:
        return str(self._fact("version"))

    def levels(self) -> list[str]:
        return list(self._fact("levels"))

    def rewrites(self) -> list[str]:
        return list(self._fact("rewrites"))

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        source = os.path.abspath(model) if isinstance(model, str) else model
        return dict(self.with_worker(lambda lease: lease.ask("placement", source, dict(feeds))))

    def has_placement(self) -> bool:
        return bool(self._fact("has_placement"))

    def with_options(self, options: Mapping[str, str]) -> Runtime:
        merged = overridden(self._options, options)
        other = IsolatedRuntime(self.name, self._spelling, self._interpreter, merged, self._timeout)
        other._on_failure = self._on_failure
        return other

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return str(self.with_worker(lambda lease: lease.ask("workaround", level, list(disabled))))

    def repro_source(self, *, optimize: bool) -> str:
        return str(self._fact("repro_sources")[optimize])

    def narrow_repro_source(self, *, optimize: bool) -> str:
        return str(self._fact("narrow_sources")[optimize])

    def session_repro_source(self) -> str:
        return str(self._fact("session_source"))

    def environment(self) -> dict[str, str]:
        return dict(self._fact("environment"))

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        source = os.path.abspath(model) if isinstance(model, str) else model
        return _RemoteSession(self, (source, optimize, level, list(disabled)))

    def start(self, model: bytes | str, feeds: dict[str, Any], *, optimize: bool = True) -> Session:
        """Starts a load and a run, for a runtime that `runs_ahead`. The session's `run` on the same feeds ends them."""
        return _StartedSession(self, os.path.abspath(model) if isinstance(model, str) else model, feeds, optimize)

    @contextlib.contextmanager
    def loading(self, path: str) -> Iterator[None]:
        """Has the worker begin on `prepare(path)`, which is expected to be the next call that needs it."""
        request: tuple[Any, ...] = ("prepare", os.path.abspath(path), True, None, [])
        with self._lock:
            lease = self._lease
            if lease is not None and lease.worker.alive and lease.early is None:
                with contextlib.suppress(RuntimeFailure):
                    lease.ask_early(request)
        try:
            yield
        finally:
            if lease is not None and lease.early is request:  # Nobody wants that load now, and it may hang.
                lease.worker.end()
                self.close()

    def close(self) -> None:
        with self._lock:
            lease, self._lease = self._lease, None
            if lease is not None:
                lease.give_back()

    def start_next_model(self, on_failure: Callable[[RuntimeFailure], None] | None = None) -> None:
        """For one runtime that checks many models: from now on a crash counts only if a new worker repeats it.

        `on_failure` is shown each failure with this model before it is raised.
        """
        with self._lock:
            self._on_failure = on_failure
            if self._lease is not None and self._lease.facts is not None:
                self._lease.worker.second_hand = True

    def restart(self) -> None:
        """Goes on with a worker that has served no model."""
        with self._lock:
            if self._lease is not None:
                self._lease.worker.end()
            self.close()
            self._lease = self._start(reuse=False)

    def with_worker(self, job: Callable[[_Lease], _Result]) -> _Result:
        """Runs a job on a worker that is ready for it."""
        with self._lock:
            try:
                return self._attempt(job)
            except RuntimeFailure as failure:
                if self._on_failure is not None:
                    self._on_failure(failure)
                raise

    def _attempt(self, job: Callable[[_Lease], _Result]) -> _Result:
        lease = self._open_lease(reuse=True)
        try:
            return job(lease)
        except RuntimeFailure as failure:
            if failure.kind != "crashed" or not (lease.worker.second_hand or lease.started):
                raise
        # It may be the doing of an earlier check's model, or of one that ran beside it. Only a new one can tell.
        return job(self._open_lease(reuse=False))

    def drop_closed_sessions(self) -> None:
        """Frees their memory now. A crash in cleaning up says nothing about the outputs that are in hand."""
        with self._lock, contextlib.suppress(RuntimeFailure):
            if self._lease is not None and self._lease.worker.alive:
                self._lease.drop_closed_sessions()

    def _start(self, *, reuse: bool) -> _Lease:
        """Asks a worker to load the runtime, and does not wait for it."""
        key = (self._interpreter, self._spelling.partition(":")[0])
        worker = (process.take_idle(*key) if reuse else None) or process.Worker(*key)
        return _Lease(worker, self._interpreter, self._spelling, self._options, self._timeout)

    def _open_lease(self, *, reuse: bool) -> _Lease:
        lease = self._lease
        # One that died while it owed an answer is still heard out, for its last words say why.
        if lease is None or (lease.facts is not None and lease.early is None and not lease.worker.alive):
            self.close()
            lease = self._lease = self._start(reuse=reuse)
        try:
            lease.wait_until_open()
        except BaseException as error:
            self.close()
            if not isinstance(error, RuntimeFailure):
                raise
            if lease.worker.second_hand:
                return self._open_lease(reuse=False)
            python = self._interpreter or sys.executable
            raise LockstepError(f"cannot start the runtime '{self._spelling}' with {python}: {error}") from None
        self._facts = lease.facts or {}
        return lease

    def _fact(self, key: str) -> Any:
        with self._lock:
            if not self._facts:
                self._open_lease(reuse=True)
            return self._facts[key]
