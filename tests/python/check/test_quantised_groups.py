"""A device that takes a dequantiser, a node and a quantiser as one integer operator is judged by the group."""

import numpy as np
import onnx
import pytest

import lockstep
from graphs import normal, parse

MODEL = parse(
    """(float[32,64] x) => (float[32,16] y) {
        xq = QuantizeLinear (x, s, z)  xd = DequantizeLinear (xq, s, z)  wd = DequantizeLinear (w, u)
        [product] p = MatMul (xd, wd)  [round] pq = QuantizeLinear (p, t, z)  pd = DequantizeLinear (pq, t, z)
        [shift] a = Add (pd, bias)  [relu] r = Relu (a)
        [again] rq = QuantizeLinear (r, fine, zero)  y = DequantizeLinear (rq, fine, zero) }""",
    s=np.float32(0.03),
    t=np.float32(0.06),
    u=np.float32(0.01),
    fine=np.float32(0.013),
    z=np.uint8(128),
    zero=np.uint8(0),
    w=(25 * normal(64, 16, seed=1)).astype(np.int8),
    bias=(16,),
)
FEEDS = {"x": normal(32, 64)}
INTEGERS = "integer arithmetic in place of quantised nodes"
UNROUNDED = "a quantised input that was used before it was rounded"


def device(compute):
    """Runs node by node. `compute(node, values, graph)` gives the result of each."""

    def run(model, feeds, _optimize):
        values = feeds | {weight.name: onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer}
        for node in model.graph.node:
            values[node.output[0]] = compute(node, values, model.graph)
        return [values[output.name] for output in model.graph.output]

    return run


def plainly(node, values):
    return lockstep.Evaluator(node, opsets={"": 17}).run(None, {name: values[name] for name in node.input})[0]


def maker(graph, name, op_type):
    return next((node for node in graph.node if node.output[0] == name and node.op_type == op_type), None)


def reader(graph, name, op_type):
    return next((node for node in graph.node if node.input[0] == name and node.op_type == op_type), None)


def in_integers(fault=lambda steps: steps):
    """A whole group has only its integers, which are a little off before they are rounded. It shows them decoded."""

    def compute(node, values, graph):
        result = plainly(node, values)
        quantiser = reader(graph, node.output[0], "QuantizeLinear")
        if node.op_type != "MatMul" or not quantiser or not maker(graph, node.input[0], "DequantizeLinear"):
            return result
        step = values[quantiser.input[1]]
        steps = fault(result / step + 0.05 * normal(*result.shape, seed=5))
        return np.clip(np.round(steps), -128, 127).astype("f") * step

    return device(compute)


def in_floats(gain=1.0, clamps=True):
    """Shows each dequantiser's result, but gives its reader what the quantiser was given."""

    def compute(node, values, graph):
        inputs = {}
        for name in node.input:
            dequantiser = maker(graph, name, "DequantizeLinear")
            if quantiser := dequantiser and maker(graph, dequantiser.input[0], "QuantizeLinear"):
                x, step, zero = (values[each] for each in quantiser.input)
                ends = ((np.float32(code) - zero) * step for code in (0, 255))
                inputs[name] = (np.clip(x, *ends) if clamps else x) * np.float32(gain)
        return plainly(node, values | inputs)

    return device(compute)


def reasons(report, name):
    return {finding.reason for finding in report.findings if finding.nodes == [name]}


def test_a_group_that_is_one_integer_operator_is_imprecise():
    report = lockstep.check(MODEL, FEEDS, in_integers())
    assert report.verdict == "imprecise" and reasons(report, "product") == {INTEGERS}


def with_one_element(steps):
    steps[3, 5] += 4
    return steps


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda steps: steps + 1, id="a wrong zero point"),
        pytest.param(np.floor, id="a truncation"),
        pytest.param(lambda steps: steps * 1.03, id="a wrong multiplier"),
        pytest.param(lambda steps: steps + np.sign(normal(32, 16, seed=7)), id="a step either way throughout"),
        pytest.param(with_one_element, id="one element"),
    ],
)
def test_a_fault_of_that_operator_is_found(fault):
    report = lockstep.check(MODEL, FEEDS, in_integers(fault))
    assert report.verdict == "wrong" and "product" in report.findings[0].nodes


def test_a_kernel_that_is_wrong_alone_is_not_excused_by_its_group():
    def compute(node, values, graph):
        return plainly(node, values) * (np.float32(1.001) if node.name == "product" else 1)

    (finding,) = [each for each in lockstep.check(MODEL, FEEDS, device(compute)).findings if each.verdict == "wrong"]
    assert (finding.cause, finding.nodes) == ("kernel", ["product"])


def test_grids_that_are_passed_over_are_imprecise():
    report = lockstep.check(MODEL, FEEDS, in_floats())
    assert report.verdict == "imprecise" and reasons(report, "product") == reasons(report, "shift") == {UNROUNDED}


@pytest.mark.parametrize(("fault", "size"), [({"gain": 1.02}, 1), ({"clamps": False}, 2)], ids=["gain", "no clamp"])
def test_a_fault_beside_a_grid_that_is_passed_over_is_found(fault, size):
    report = lockstep.check(MODEL, {"x": size * FEEDS["x"]}, in_floats(**fault))
    assert report.verdict == "wrong" and any("product" in finding.nodes for finding in report.findings)


@pytest.mark.parametrize(("in_group_too", "verdict"), [(False, "ok"), (True, "wrong")])
def test_a_fault_that_only_a_group_without_its_quantiser_has_is_not_the_models(in_group_too, verdict):
    def run(model, feeds, optimize):
        def compute(node, values, graph):
            fused = node.op_type == "MatMul" and maker(graph, node.input[0], "DequantizeLinear")
            is_whole = reader(graph, node.output[0], "QuantizeLinear")
            faulty = optimize and fused and (in_group_too or not is_whole)
            return plainly(node, values) + np.float32(0.01) if faulty else plainly(node, values)

        return device(compute)(model, feeds, optimize)

    report = lockstep.check(MODEL, FEEDS, run)
    assert report.verdict == verdict
    assert any("Cut off from its quantiser" in note for note in report.notes) != in_group_too


@pytest.mark.parametrize(("zero", "offset", "verdict"), [(70, 0, "imprecise"), (70, 1, "wrong"), (128, 0, "wrong")])
def test_only_weights_that_signed_bytes_cannot_hold_may_get_another_grid(zero, offset, verdict):
    weights = np.clip(60 * normal(256, 16, seed=1) + zero, 1, 255).astype(np.uint8)
    model = parse(
        """(uint8[16,256] x) => (uint8[16,16] y) {
            a = DequantizeLinear (x, s, z)  b = DequantizeLinear (w, u, v)  p = MatMul (a, b)
            y = QuantizeLinear (p, t, z) }""",
        **{name: np.float32(scale) for name, scale in {"s": 0.01, "u": 0.01, "t": 0.07}.items()},
        z=np.uint8(128),
        v=np.uint8(zero),
        w=weights,
    )

    def run(cut, feeds, optimize):
        def compute(node, values, graph):
            if not (optimize and node.op_type == "MatMul" and len(graph.node) == 4):
                return plainly(node, values)
            step = np.float32(0.01 * 185 / 127)
            return values["a"] @ (np.round(values["b"] / step) * step) + np.float32(0.07 * offset)

        return device(compute)(cut, feeds, optimize)

    feeds = {"x": np.random.default_rng(0).integers(0, 256, (16, 256), np.uint8)}
    assert lockstep.check(model, feeds, run).verdict == verdict


@pytest.mark.parametrize(
    ("bits", "offset", "verdict"), [(16, 0, "imprecise"), (16, 1, "wrong"), (16, 9, "wrong"), (8, 0, "wrong")]
)
def test_only_a_16_bit_grid_is_finer_than_a_fixed_point_multiplier(bits, offset, verdict):
    codes = np.dtype(f"uint{bits}").type
    model = parse(
        f"(float[512] x) => (uint{bits}[512] y) {{ r = Neg (x)  y = QuantizeLinear (r, s, z) }}",
        opset=21,
        s=np.float32(10 / 2**bits),
        z=codes(2 ** (bits - 1)),
    )

    def run(cut, feeds, optimize):
        outputs = lockstep.Evaluator(cut).run(None, feeds)
        if not (optimize and len(cut.graph.node) == 2):
            return outputs
        return [(outputs[0] + np.round(0.7 * normal(512, seed=4)) + offset).astype(codes)]

    assert lockstep.check(model, {"x": normal(512)}, run).verdict == verdict
