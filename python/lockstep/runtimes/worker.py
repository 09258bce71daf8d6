"""The inside of a worker process: it holds one runtime and its sessions, and answers requests."""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from lockstep._process import system
from lockstep._process.wire import answer_all
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes import catalog
from lockstep.runtimes.base import AdapterError, Runtime, RuntimeFailure, Session, one_paragraph
from lockstep.runtimes.guarded import describe

_HUGE_INPUT = 64 << 20  # The oracle needs several times as much to judge the result, so none is kept here.


def _run_once(runtime: Runtime, model: bytes | str, feeds: dict[str, Any], optimize: bool) -> list[Any]:
    with runtime.prepare(model, optimize=optimize) as session:
        return session.run(feeds)


class _Host:
    """Each public method is a request."""

    _runtime: Runtime

    def __init__(self) -> None:
        self._sessions: dict[int, Session] = {}
        self._timed_feeds: dict[int, dict[str, Any]] = {}
        self._numbers = itertools.count()
        self._started: dict[int, Future[list[Any]]] = {}
        self._is_huge = False  # Whether a run of this check has had a huge input.
        self._runners = ThreadPoolExecutor(2)

    def open(
        self, name: str, options: dict[str, str], folder: str, search_path: list[str] | None, limits: dict[str, Any]
    ) -> dict[str, Any]:
        os.chdir(folder)
        if search_path is not None and search_path != sys.path:
            sys.path[:] = search_path
            importlib.invalidate_caches()
        runtime = self._runtime = catalog.load(name, options)
        if runtime.runs_ahead:
            system.add_no_heaps()
        if engine := sys.modules.get("lockstep._core"):  # Only a runtime that uses our engine has loaded it.
            engine.set_limits(limits)
        return {
            "version": runtime.version(),
            "can_disable_optimization": bool(runtime.can_disable_optimization),
            "loads_slowly": bool(runtime.loads_slowly),
            "maps_weights": bool(runtime.maps_weights),
            "runs_ahead": bool(runtime.runs_ahead),
            "has_placement": runtime.has_placement(),
            "levels": runtime.levels(),
            "rewrites": runtime.rewrites(),
            "repro_sources": {optimize: runtime.repro_source(optimize=optimize) for optimize in (False, True)},
            "session_source": runtime.session_repro_source(),
            "narrow_sources": {optimize: runtime.narrow_repro_source(optimize=optimize) for optimize in (False, True)},
            "environment": runtime.environment(),
        }

    def prepare(self, model: bytes | str, optimize: bool, level: str | None, disabled: list[str]) -> int:
        # A check opens many sessions in a row, with no optimisation or ahead, and each fills much memory once.
        system.keep_freed_memory(not optimize and not self._is_huge)
        number = next(self._numbers)
        self._sessions[number] = self._runtime.prepare(model, optimize=optimize, level=level, disabled=disabled)
        return number

    def start(self, model: bytes | str, feeds: dict[str, Any], optimize: bool) -> int:
        system.keep_freed_memory(not self._is_huge)
        number = next(self._numbers)
        self._started[number] = self._runners.submit(_run_once, self._runtime, model, feeds, optimize)
        return number

    def finish(self, number: int) -> list[Any]:
        return self._started.pop(number).result()

    def run(self, number: int, feeds: dict[str, Any]) -> list[Any]:
        if any(getattr(value, "nbytes", 0) >= _HUGE_INPUT for value in feeds.values()):
            self._is_huge = True
            system.keep_freed_memory(False)
        return self._sessions[number].run(feeds)

    def seconds(self, number: int, feeds: dict[str, Any] | None, repeats: int) -> float:
        """With no feeds, those of the last time are used."""
        if feeds is not None:
            self._timed_feeds[number] = feeds
        return self._sessions[number].seconds(self._timed_feeds[number], repeats)

    def load_seconds(self, number: int) -> float | None:
        return self._sessions[number].load_seconds()

    def providers(self, number: int) -> dict[str, str]:
        return self._sessions[number].providers()

    def drop(self, number: int) -> None:
        if number in self._started:
            wait([self._started.pop(number)])
            return
        self._timed_feeds.pop(number, None)
        self._sessions.pop(number).close()
        if self._is_huge:
            system.give_back_freed_memory()

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        return self._runtime.placement(model, feeds)

    def workaround(self, level: str | None, disabled: list[str]) -> str:
        return self._runtime.workaround(level, disabled)

    def close(self) -> None:
        for number in [*self._started, *self._sessions]:
            self.drop(number)
        self._runtime.close()
        del self._runtime
        self._is_huge = False
        system.keep_freed_memory(False)


def _answer(host: _Host, method: str, *arguments: Any) -> tuple[str, Any]:
    try:
        return "ok", getattr(host, method)(*arguments)
    except AdapterError as error:
        return "adapter", error.message
    except RuntimeFailure as failure:
        return failure.kind, failure.message
    except LimitError as error:
        return "limit", str(error)
    except LockstepError as error:
        return "usage", str(error)
    except Exception as error:
        return "usage", f"the runtime's adapter failed in '{method}': {one_paragraph(describe(error))}"


def serve(descriptor: int) -> None:
    """Answers requests until the other end closes."""
    answer_all(descriptor, functools.partial(_answer, _Host()))
