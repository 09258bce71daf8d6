"""Lockstep's own native path."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lockstep import _core
from lockstep.errors import LockstepError
from lockstep.runtimes.base import Runtime, Session, count_option, reject_unknown_options


class _NativeSession(Session):
    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        return list(self._engine.run(feeds, narrow=True))


class Native(Runtime):
    """The engine in the model's own types or, as `lockstep:exact`, in float64. It optimises by fusion and folding."""

    _threads = 0
    _exact = False

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        if variant not in ("", "exact"):
            raise LockstepError(f"the runtime '{self.name}' has no variants but ':exact': drop ':{variant}'")
        self._exact = bool(variant)
        reject_unknown_options(self.name, options, known=["threads"])
        self._threads = count_option("threads", options.get("threads", "0"))

    def version(self) -> str:
        return str(sys.modules["lockstep"].__version__)  # In another environment, its own release.

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        loaded = _core.load_model(model) if isinstance(model, str) else _core.parse_model(model)
        return _NativeSession(_core.Engine(loaded, exact=self._exact, threads=self._threads, optimize=optimize))
