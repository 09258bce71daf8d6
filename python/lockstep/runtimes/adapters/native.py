"""Lockstep's own native path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import lockstep
from lockstep import _core
from lockstep.runtimes.base import Runtime, Session, count_option, reject_unknown_options, reject_variant


class _NativeSession(Session):
    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        return list(self._engine.run(feeds))


class Native(Runtime):
    """The engine in the model's own types. Its optimisation is fusion and folding."""

    _threads = 0

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        reject_variant(self.name, variant)
        reject_unknown_options(self.name, options, known=["threads"])
        self._threads = count_option("threads", options.get("threads", "0"))

    def version(self) -> str:
        return lockstep.__version__

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        loaded = _core.load_model(model) if isinstance(model, str) else _core.parse_model(model)
        return _NativeSession(_core.Engine(loaded, threads=self._threads, optimize=optimize))
