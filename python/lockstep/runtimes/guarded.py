"""Holds an adapter to the interface: whatever it raises is a refusal, and whatever it returns is plain values."""

from __future__ import annotations

import contextlib
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lockstep._process.values import plain_value
from lockstep.errors import LimitError
from lockstep.runtimes.base import AdapterError, Runtime, RuntimeFailure, Session, one_paragraph

# Python raises these at a slip in the code. An adapter that passes a refusal on raises others.
_SLIPS = (AssertionError, AttributeError, ImportError, KeyError, NameError, StopIteration, ZeroDivisionError)


def describe(error: BaseException) -> str:
    """An exception in words, with the cause at its root where it wraps one."""
    root = error
    while root.__cause__ is not None and root.__cause__ is not error:
        root = root.__cause__
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return text if str(root) in text else f"{text} ({type(root).__name__}: {root})"


def _without_folder(message: str, path: str | None) -> str:
    """Calls a model's files by their names. A message gets cut, and what is left must not depend on where they lie."""
    if path is None:
        return message
    for place in sorted({os.path.abspath(path), os.path.realpath(path)}, key=len, reverse=True):
        folder, name = os.path.split(place)
        # A node's name may look like a path too.
        file = re.compile(rf"(?<![\w./-]){re.escape(os.path.join(folder, ''))}({re.escape(name)}|[\w.+@~-]*\w)")
        message = file.sub(lambda match: match[1 if os.path.lexists(match[0]) else 0], message)
    return message


def _is_our_slip(error: Exception) -> bool:
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    module = str(innermost.f_globals.get("__name__"))
    return isinstance(error, _SLIPS) and module.startswith("lockstep.runtimes.adapters.")


@contextlib.contextmanager
def _as_refusal(path: str | None) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except RuntimeFailure as failure:
        failure.message = one_paragraph(_without_folder(failure.args[1], path))
        raise
    except Exception as error:
        message = _without_folder(describe(error), path)
        raise (AdapterError(message) if _is_our_slip(error) else RuntimeFailure("refused", message)) from error


class _GuardedSession(Session):
    def __init__(self, session: Session, load_seconds: float, path: str | None) -> None:
        self._session: Session | None = session
        self._load_seconds = load_seconds
        self._path = path

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        with _as_refusal(self._path):
            if self._session is None:
                raise ValueError("the session is closed")
            outputs: object = self._session.run(feeds)
            if not isinstance(outputs, (list, tuple)):
                raise TypeError(f"expected a list of the model's outputs, but got {type(outputs).__name__}")
            return [plain_value(output) for output in outputs]

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        with _as_refusal(self._path):
            if self._session is None:
                raise ValueError("the session is closed")
            return self._session.seconds(feeds, repeats)

    def load_seconds(self) -> float:
        return self._load_seconds

    def providers(self) -> dict[str, str]:
        with _as_refusal(self._path):
            # A plug-in's session need not derive from ours.
            told = self._session.providers() if isinstance(self._session, Session) else {}
            return {str(node): str(provider) for node, provider in told.items()}

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            # The outputs are in hand by now, so a failure to clean up says nothing about them.
            with contextlib.suppress(Exception):
                session.close()


class GuardedRuntime(Runtime):
    """An adapter in this process.

    `options` are those that it was loaded with, if it was loaded by name. `remake` is its `with_options`.
    """

    def __init__(
        self,
        adapter: Runtime,
        name: str,
        options: Mapping[str, str] | None = None,
        remake: Callable[[Mapping[str, str]], Runtime] | None = None,
    ) -> None:
        self._remake = remake or adapter.with_options
        self._options = options
        self._adapter = adapter
        self.name = name
        self.can_disable_optimization = adapter.can_disable_optimization
        self.loads_slowly, self.maps_weights = adapter.loads_slowly, adapter.maps_weights
        self.runs_ahead = adapter.runs_ahead

    def version(self) -> str:
        return str(self._adapter.version())

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        if level == "off" or not optimize:
            optimize, level = False, None
        path = model if isinstance(model, str) else None
        with _as_refusal(path):
            start = time.perf_counter()
            session = self._adapter.prepare(model, optimize=optimize, level=level, disabled=disabled)
            return _GuardedSession(session, time.perf_counter() - start, path)

    def levels(self) -> list[str]:
        return list(self._adapter.levels())

    def rewrites(self) -> list[str]:
        return list(self._adapter.rewrites())

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        with _as_refusal(model if isinstance(model, str) else None):
            return {str(name): int(count) for name, count in self._adapter.placement(model, feeds).items()}

    def has_placement(self) -> bool:
        return bool(self._adapter.has_placement())

    def with_options(self, options: Mapping[str, str]) -> Runtime | None:
        return self._remake(options)

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return self._adapter.workaround(level, disabled)

    def repro_source(self, *, optimize: bool) -> str:
        source = self._adapter.repro_source(optimize=optimize)
        if source or self._options is None:
            return source
        return (
            "def run(model_path, feeds):\n"
            "    from lockstep.runtimes import resolve\n\n"
            f"    runtime = resolve({self.name!r}, options={dict(self._options)!r}, isolate=False)\n"
            f"    return runtime.prepare(model_path, optimize={optimize}).run(feeds)\n"
        )

    def narrow_repro_source(self, *, optimize: bool) -> str:
        return self._adapter.narrow_repro_source(optimize=optimize) or self.repro_source(optimize=optimize)

    def session_repro_source(self) -> str:
        source = self._adapter.session_repro_source()
        if source or self._options is None:
            return source
        return (
            "def run_in_turn(model_path, sets):\n"
            "    from lockstep.runtimes import resolve\n\n"
            f"    runtime = resolve({self.name!r}, options={dict(self._options)!r}, isolate=False)\n"
            "    session = runtime.prepare(model_path)\n"
            "    return [session.run(feeds) for feeds in sets]\n"
        )

    def environment(self) -> dict[str, str]:
        return dict(self._adapter.environment())

    def close(self) -> None:
        self._adapter.close()
