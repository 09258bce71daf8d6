"""ONNX Simplifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx.parser
import onnxsim
from onnxsim import onnxsim_cpp2py_export

from lockstep.runtimes.adapters.optimizers.base import Optimizer, arguments, specific_first

_TRIAL_MODEL = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
# The steps around its optimiser, each with the argument that skips it.
_STAGES = {
    "freeze_initializers": ("mutable_initializer", True),
    "optimization": ("perform_optimization", False),
    "constant_folding": ("skip_constant_folding", True),
    "shape_inference": ("skip_shape_inference", True),
}


class OnnxSim(Optimizer):
    """Its passes are those of `onnxsim --list-default-optimizers`, and its stages."""

    needs_ranks = True

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        onnxsim.simplify(onnx.parser.parse_model(_TRIAL_MODEL))  # It registers its own passes at its first call.
        super().configure(variant, options)

    def version(self) -> str:
        return str(onnxsim.__version__).lstrip("v")

    def passes(self) -> list[str]:
        return [*specific_first(onnxsim_cpp2py_export._list_optimizers()), *_STAGES]

    def call(self, skipped: Sequence[str]) -> str:
        more = arguments(
            skipped_optimizers=[name for name in skipped if name not in _STAGES],
            **dict(_STAGES[name] for name in skipped if name in _STAGES),
        )
        return f"import onnxsim\n\ncopy, _ = onnxsim.simplify(model{more})"
