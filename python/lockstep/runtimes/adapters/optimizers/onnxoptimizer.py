"""ONNX Optimizer."""

from __future__ import annotations

from collections.abc import Sequence

import onnxoptimizer

from lockstep.runtimes.adapters.optimizers.base import Optimizer, specific_first


class OnnxOptimizer(Optimizer):
    """Its passes are those that fuse or eliminate, which it runs by default."""

    def version(self) -> str:
        return str(onnxoptimizer.__version__)

    def passes(self) -> list[str]:
        return specific_first(onnxoptimizer.get_fuse_and_elimination_passes())

    def call(self, skipped: Sequence[str]) -> str:
        if not skipped:
            return "import onnxoptimizer\n\ncopy = onnxoptimizer.optimize(model)"
        return (
            "import onnxoptimizer\n\n"
            f"skipped = {list(skipped)!r}\n"
            "passes = [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name not in skipped]\n"
            "copy = onnxoptimizer.optimize(model, passes)"
        )
