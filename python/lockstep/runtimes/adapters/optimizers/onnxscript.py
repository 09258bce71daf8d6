"""The optimiser of ONNX Script, which PyTorch's exporter runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnxscript
import onnxscript.optimizer
from onnxscript import rewriter

from lockstep.runtimes.adapters.optimizers.base import Optimizer

# Each with the module of its class. Those that only mend the names and the outputs after others are never skipped.
_PASSES = {
    "CommonSubexpressionEliminationPass": "onnx_ir.passes.common",
    "DeduplicateInitializersPass": "onnx_ir.passes.common",
    "LiftSubgraphInitializersToMainGraphPass": "onnx_ir.passes.common",
    "LiftConstantsToInitializersPass": "onnx_ir.passes.common",
    "RemoveUnusedOpsetsPass": "onnx_ir.passes.common",
    "RewritePass": "onnxscript.rewriter",
    "RemoveUnusedNodesPass": "onnx_ir.passes.common",
    "FoldConstantsPass": "onnxscript.optimizer._constant_folding",
    "InlinePass": "onnx_ir.passes.common",
}
_RULES = "onnxscript.rewriter._DEFAULT_REWRITE_RULES"
_EVALUATORS = "onnxscript.optimizer._constant_folding.registry.op_evaluators"


def _rule_name(rule: Any) -> str:
    """A rule that has no name goes by its module, as `no_op` does."""
    return str(rule.name or rule._replacement_pattern._function.__module__.rpartition(".")[2].lstrip("_"))


def _evaluators() -> dict[str, tuple[str, str]]:
    """The operators that constant folding simplifies even where their inputs are no constants."""
    return {f"fold_{key[1]}": key for key in onnxscript.optimizer._constant_folding.registry.op_evaluators}


class OnnxScript(Optimizer):
    """Its rules and its partial evaluators count as passes too. No argument skips one, so a patch does."""

    def version(self) -> str:
        return str(onnxscript.__version__)

    def passes(self) -> list[str]:
        return [*dict.fromkeys(map(_rule_name, rewriter._DEFAULT_REWRITE_RULES)), *_evaluators(), *_PASSES]

    def call(self, skipped: Sequence[str]) -> str:
        plain = "copy = onnxscript.optimizer.optimize(model)"
        if not skipped:
            return f"import onnxscript.optimizer\n\n{plain}"
        lines, patches = ["from unittest import mock", "", "import onnxscript.optimizer", ""], []
        names = list(map(_rule_name, rewriter._DEFAULT_REWRITE_RULES))
        places = [place for place, name in enumerate(names) if name in skipped]
        if len(places) == len(names):  # It takes no empty list of rules.
            skipped = [*skipped, "RewritePass"]
        elif places:
            dropped = ", ".join(name for name in skipped if name in names)
            lines.append(f"skipped = {places}  # {dropped}, in onnxscript {self.version()}")
            lines.append(f"rules = [rule for i, rule in enumerate({_RULES}) if i not in skipped]")
            patches.append(f'mock.patch("{_RULES}", rules)')
        if emptied := {key: [] for name, key in _evaluators().items() if name in skipped}:  # type: ignore[var-annotated]
            patches.append(f"mock.patch.dict({_EVALUATORS}, {emptied})")
        if passes := [f"{module}.{name}" for name, module in _PASSES.items() if name in skipped]:
            lines.append("skip = lambda self, model: onnxscript.ir.passes.PassResult(model, modified=False)")
            patches += [f'mock.patch("{path}.call", skip)' for path in passes]
        return "\n".join([*lines, "with (", *(f"    {patch}," for patch in patches), "):", f"    {plain}"])
