"""NVIDIA's ONNX GraphSurgeon."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence

import onnx_graphsurgeon

from lockstep.runtimes.adapters.optimizers.base import Optimizer

_PARTS_OF_FOLDING = ["fold_shapes", "flatten_subgraphs"]


class GraphSurgeon(Optimizer):
    """It folds constants and removes what is then unused, which is how models are prepared for TensorRT."""

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        super().configure(variant, options)
        importlib.import_module("onnxruntime")  # Without it the tool would fold nothing, and pass for right.

    def version(self) -> str:
        return str(onnx_graphsurgeon.__version__)

    def passes(self) -> list[str]:
        return [*_PARTS_OF_FOLDING, "cleanup", "fold_constants"]

    def call(self, skipped: Sequence[str]) -> str:
        switches = ", ".join(f"{name}=False" for name in _PARTS_OF_FOLDING if name in skipped)
        steps = {"toposort": "", "fold_constants": switches, "cleanup": ""}
        chain = "".join(f".{step}({given})" for step, given in steps.items() if step not in skipped)
        return f"import onnx_graphsurgeon as gs\n\ncopy = gs.export_onnx(gs.import_onnx(model){chain})"
