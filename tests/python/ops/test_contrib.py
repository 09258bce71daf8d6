"""Every operator outside the standard that has a fuzz recipe: against ONNX Runtime, and with a fault planted."""

import numpy as np
import onnx
import pytest

import lockstep
from helpers import NATIVE, ONNXRUNTIME
from lockstep import _core
from lockstep.fuzzing.generating import generate
from lockstep.fuzzing.registry import recipes

RECIPES = [recipe for recipe in recipes() if recipe.opset]
every_recipe = pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES])
# test_contrib_layers.py compares these with what they stand for.
NOT_ON_THE_CPU = {
    *("BiasAdd", "BiasSoftmax", "BiasSplitGelu", "GemmFastGelu", "GroupNorm", "NhwcConv", "NhwcFusedConv"),
    *("QLinearReduceMean", "SkipGroupNorm"),
}
SATURATING = {
    "DynamicQuantizeLSTM",
    "DynamicQuantizeMatMul",
    "MatMulIntegerToFloat",
    "QAttention",
    "QGemm",
    "QLinearConv",
}


def meets_a_known_bug(case):
    """Whether the model has the condition of a bug in docs/found-bugs.md."""
    graph = onnx.load_from_string(case.model).graph
    node = graph.node[-1]
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights |= {n.output[0]: onnx.numpy_helper.to_array(n.attribute[0].t) for n in graph.node[:-1]}
    inputs = [(weights | case.feeds).get(name) for name in node.input]
    if node.op_type in SATURATING:
        return any(x is not None and x.dtype == np.int8 and x.ndim > 1 and (abs(x + 0.5) > 64).any() for x in inputs)
    if given.get("auto_pad", b"").startswith(b"SAME") and max(given.get("dilations", [1])) > 1:
        return True
    match node.op_type:
        case "AveragePool" | "QLinearAveragePool":
            return given.get("ceil_mode") and given.get("count_include_pad")
        case "FusedMatMul":
            return given.get("transA") and inputs[1].ndim == 1
        case "MatMulBnb4":
            return given.get("transB") == 0
        case "MatMulNBits":
            return given.get("accuracy_level") == 4 and any(name in case.feeds for name in node.input[2:4])
        case "QLinearWhere":
            return not all(name in weights for name in node.input[2:4] + node.input[5:])
        case "SparseAttention":
            return len(set(inputs[8])) > 1
    return False


def test_every_operator_of_onnx_runtimes_has_a_recipe():
    ours = {(domain, name) for domain, name, *_ in _core.operators() if domain.startswith("com.microsoft")}
    assert ours == {(recipe.domain, recipe.op) for recipe in RECIPES if recipe.domain}


@every_recipe
def test_onnxruntime_and_the_native_path_are_within_the_rule(name):
    compared = 0
    for index in range(4):
        case = generate(0, index, [name])
        assert not lockstep.check(case.model, case.feeds, NATIVE, threads=1).findings
        if name in NOT_ON_THE_CPU or meets_a_known_bug(case):
            continue
        report = lockstep.check(case.model, case.feeds, ONNXRUNTIME)
        assert all(finding.verdict not in ("wrong", "unchecked") for finding in report.findings), str(report)
        compared += report.verdict != "failed"
    assert compared > 0 or name in NOT_ON_THE_CPU


@every_recipe
def test_a_fault_in_any_output_is_found(name):
    def spoil(y):
        """Floats grow by a tenth, which is more than any named approximation explains."""
        if y.dtype.kind == "f":
            return y * y.dtype.type(1.1)
        return y + "?" if y.dtype == object else y ^ y.dtype.type(4)

    cases = (generate(0, index, [name]) for index in range(1, 9))
    case = next(case for case in cases if all(y.size for y in lockstep.Evaluator(case.model).run(None, case.feeds)))
    for output in onnx.load_from_string(case.model).graph.output:

        def runtime(model, feeds, _optimize, spoilt=output.name):
            results = zip(model.graph.output, lockstep.Evaluator(model).run(None, feeds), strict=True)
            return [spoil(y) if info.name == spoilt else y for info, y in results]

        assert lockstep.check(case.model, case.feeds, runtime, threads=1).verdict == "wrong", output.name
