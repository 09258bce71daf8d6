"""OnnxSlim."""

from __future__ import annotations

from collections.abc import Sequence

import onnxslim
from onnxslim.core.optimization import OptimizationSettings
from onnxslim.core.pattern.registry import get_fusion_patterns

from lockstep.runtimes.adapters.optimizers.base import Optimizer, arguments

_SHAPE_INFERENCE = "shape_inference"


class OnnxSlim(Optimizer):
    """Its passes are its fusion patterns, its stages and its shape inference."""

    def version(self) -> str:
        return str(onnxslim.__version__)

    def passes(self) -> list[str]:
        # Its own order of the stages begins with the two that all others build on.
        return [*get_fusion_patterns(), *reversed(OptimizationSettings.keys()), _SHAPE_INFERENCE]

    def call(self, skipped: Sequence[str]) -> str:
        stages = OptimizationSettings.keys()
        more = arguments(
            skip_fusion_patterns=[name for name in skipped if name in get_fusion_patterns()],
            skip_optimizations=[name for name in skipped if name in stages],
            no_shape_infer=_SHAPE_INFERENCE in skipped or None,
        )
        return f"import onnxslim\n\ncopy = onnxslim.slim(model{more})"
