"""Runs models."""

from __future__ import annotations

import os
from typing import Any

from lockstep import _core


class Evaluator:
    """Runs a model, natively or exactly."""

    def __init__(self, proto: Any, *, threads: int = 0, exact: bool = False) -> None:
        if isinstance(proto, (str, os.PathLike)):
            model = _core.load_model(os.fspath(proto))
        else:
            model = _core.parse_model(proto if isinstance(proto, bytes) else proto.SerializeToString())
        self._engine = _core.Engine(model, exact=exact, threads=threads)

    def run(self, output_names: list[str] | None, feed_inputs: dict[str, Any]) -> list[Any]:
        """Returns the named values, or all the outputs."""
        return self._engine.run(feed_inputs, output_names or [])
