"""The evaluator that comes with the onnx package."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from lockstep.runtimes.adapters import narrow_types
from lockstep.runtimes.adapters.defaults import load_proto
from lockstep.runtimes.base import Runtime, Session


class _ReferenceSession(Session):
    def __init__(self, model: onnx.ModelProto) -> None:
        narrow_types.refuse_if_onnx_lacks(model.graph)
        self._evaluator = ReferenceEvaluator(model)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(self._evaluator.run(None, feeds))


class Reference(Runtime):
    """onnx.reference, which has no optimiser."""

    def version(self) -> str:
        return str(onnx.__version__)

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _ReferenceSession(load_proto(model))

    def repro_source(self, *, optimize: bool) -> str:
        return (
            "def run(model_path, feeds):\n"
            "    import onnx\n"
            "    from onnx.reference import ReferenceEvaluator\n\n"
            "    return ReferenceEvaluator(onnx.load(model_path)).run(None, feeds)\n"
        )
