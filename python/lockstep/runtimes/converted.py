"""MXNet as a runtime. It reads no ONNX and its interpreter need not have Lockstep, so the caller's process converts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep import _core
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session
from lockstep.runtimes.front import Front, load


class _ConvertedSession(Session):
    """Converts for the feeds in hand, since MXNet takes as attributes much that ONNX computes or is fed."""

    def __init__(self, model: _core.Model, runtime: Runtime, optimize: bool) -> None:
        self._model = model
        self._runtime = runtime
        self._optimize = optimize
        self._session: Session | None = None
        self._variables: set[str] = set()
        self._converted_for: object = None

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        return self._session_for(feeds).run(self._variables_in(feeds))

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        return self._session_for(feeds).seconds(self._variables_in(feeds), repeats)

    def load_seconds(self) -> float | None:
        return self._session.load_seconds() if self._session else None

    def _session_for(self, feeds: dict[str, Any]) -> Session:
        if self._session is None or self._converted_for != self._fingerprint(feeds):
            self.close()
            self._session = self._convert(feeds)
            self._converted_for = self._fingerprint(feeds)
        return self._session

    def _variables_in(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return {name: np.asarray(feeds[name]) for name in self._variables}

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _fingerprint(self, feeds: dict[str, Any]) -> object:
        arrays = {name: np.asarray(value) for name, value in feeds.items() if not isinstance(value, (list, dict))}
        return {name: (x.dtype, x.shape, name in self._variables or x.tobytes()) for name, x in arrays.items()}

    def _convert(self, feeds: dict[str, Any]) -> Session:
        try:
            if missing := [name for name in self._model.required_input_names if name not in feeds]:
                raise LockstepError(f"there is no value for the input '{missing[0]}'")
            symbol, parameters = _core.mxnet_checkpoint(self._model, feeds)
        except LimitError:
            raise
        except LockstepError as error:
            raise RuntimeFailure("refused", f"Lockstep cannot convert the model for MXNet: {error}") from error
        nodes = json.loads(symbol)["nodes"]
        self._variables = {n["name"] for n in nodes if n["op"] == "null" and "__wd_mult__" not in n["attrs"]}
        return self._runtime.prepare(symbol + b"\0" + parameters, optimize=self._optimize)


class ConvertedRuntime(Front):
    """Puts the converter in front of the adapter for MXNet, which takes checkpoints."""

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _ConvertedSession(load(model), self.adapter, optimize and level != "off")

    def repro_source(self, *, optimize: bool) -> str:
        return (
            "def run(model_path, feeds):\n"
            "    from lockstep.runtimes import resolve\n\n"
            f"    with resolve({self.name!r}) as runtime:\n"
            f"        return runtime.prepare(model_path, optimize={optimize}).run(feeds)\n"
        )
