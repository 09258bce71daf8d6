"""Each node alone."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import faults
import lockstep
from faults import Planted, honest, scaled, then, with_attribute
from graphs import PUBLISHED, needs_published, normal, parse, summary
from lockstep.runtimes import Runtime, Session

NETWORK = parse(
    """(float[2,4,8,8] x) => (float[2,8,10] y) {
        [conv] c = Conv <pads = [1,1,1,1]> (x, w)
        [relu] r = Relu (c)
        [pool] p = AveragePool <kernel_shape = [2,2], strides = [2,2]> (r)
        [shape] s = Reshape (p, sizes)
        [norm] n = LayerNormalization (s, gain)
        [dense] d = MatMul (n, v)
        y = Softmax (d)
    }""",
    w=(8, 4, 3, 3),
    sizes=np.array([2, 8, 16]),
    gain=(16,),
    v=(16, 10),
)
FEEDS = {"x": normal(2, 4, 8, 8)}


@pytest.mark.parametrize(
    ("node", "edit"),
    [
        ("conv", with_attribute("pads", [1, 2, 1, 0])),
        ("norm", with_attribute("epsilon", 1e-3)),
        ("y", with_attribute("axis", 1)),
        ("shape", then("Add", np.float32(np.nan))),
        ("pool", then("Mul", np.ones((3, 1, 1, 1, 1), np.float32))),
        *((node, scaled(1.001)) for node in ("conv", "relu", "pool", "shape", "norm", "dense", "y")),
    ],
)
def test_a_fault_is_blamed_on_its_node_alone(node, edit):
    assert summary(lockstep.check(NETWORK, FEEDS, Planted([node], edit))) == [("wrong", "kernel", [node])]


def test_every_faulty_node_is_found():
    first, second = Planted(["conv"], scaled(1.01)), Planted(["dense"], scaled(0.99))
    report = lockstep.check(NETWORK, FEEDS, lambda model, *rest: first(second.planted(model, True), *rest))
    assert summary(report) == [("wrong", "kernel", ["conv"]), ("wrong", "kernel", ["dense"])]


def test_a_wrong_node_is_wrong_where_the_outputs_hide_it():
    model = parse("(float[4,9] x) => (int64[4,1] y) { [exp] e = Exp (x)  y = ArgMax <axis = 1> (e) }")
    assert summary(lockstep.check(model, None, Planted(["exp"], scaled(2)))) == [("wrong", "kernel", ["exp"])]


def test_a_finding_gives_the_node_and_its_worst_element():
    spike = np.zeros((2, 8, 10), np.float32)
    spike[1, 2, 3] = 0.5
    (finding,) = lockstep.check(NETWORK, FEEDS, Planted(["dense"], then("Add", spike))).findings
    node, evidence = finding.details[0], finding.evidence
    assert (node.op_type, node.version, node.inputs) == (
        "MatMul",
        13,
        [("n", "float32[2,8,16]"), ("v", "float32[16,10]")],
    )
    assert (evidence.out, evidence.total, evidence.worst.index) == (1, 160, [1, 2, 3])
    assert float(evidence.worst.got) - float(evidence.worst.right) == pytest.approx(0.5, abs=1e-5)
    assert 0 < evidence.worst.bound < 1e-4


@needs_published
@pytest.mark.parametrize("name", [name for name in PUBLISHED if name != "sklearn-trees"])
def test_a_scaled_node_is_found_in_a_published_model(name):
    model, feeds = onnx.load(faults.PUBLISHED / name / "model.onnx"), faults.published_inputs(name)
    before = lockstep.check(model, feeds, honest)
    kinds = ("Conv", "MatMul", "LSTM", "Relu", "Sigmoid")
    node = next(result.name for result in before.nodes if result.op_type in kinds)
    report = lockstep.check(model, feeds, Planted([node], scaled(1.001)))
    assert [found for found in summary(report) if found not in summary(before)] == [("wrong", "kernel", [node])]


def test_an_unknown_operator_is_named_and_the_rest_is_judged():
    model = parse("(float[8] x) => (float[8] y) { [exp] a = Exp (x)  [odd] b = custom.Twice (a)  [tanh] y = Tanh (b) }")

    def runtime(model, feeds, optimize):
        for node in model.graph.node:
            if node.op_type == "Twice":
                node.op_type, node.domain = "Add", ""
                node.input.append(node.input[0])
        return fault(model, feeds, optimize)

    fault = honest
    report = lockstep.check(model, None, runtime)
    assert (report.verdict, report.exit_code(), summary(report)) == ("incomplete", 3, [("unchecked", None, ["odd"])])
    assert "custom.Twice" in str(report)
    fault = Planted(["tanh"], scaled(1.01))
    assert summary(lockstep.check(model, None, runtime)) == [
        ("wrong", "kernel", ["tanh"]),
        ("unchecked", None, ["odd"]),
    ]


def test_a_refusal_is_narrowed_to_its_node():
    def runtime(model, feeds, optimize):
        if any(node.op_type == "AveragePool" for node in model.graph.node):
            raise NotImplementedError("no pooling here")
        return honest(model, feeds, optimize)

    report = lockstep.check(NETWORK, FEEDS, runtime)
    assert (report.verdict, summary(report)) == ("failed", [("failed", "kernel", ["pool"])])
    assert "no pooling here" in report.findings[0].reason


def test_refusing_an_invalid_node_is_not_blamed_on_the_kernel():
    report = lockstep.check(parse("(int32[4] x) => (int32[4] y) { y = Relu (x) }", opset=13), None, honest)
    assert summary(report) == [("failed", None, ["y"])]


def test_a_runtime_that_refuses_everything_fails_once():
    assert summary(lockstep.check(NETWORK, FEEDS, lambda *_: 1 / 0)) == [("failed", None, [])]


def narrowed(values, dropped_bits):
    return (values.view(np.uint32) >> dropped_bits << dropped_bits).view(np.float32)


def in_bfloat16(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def accumulated(a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


@pytest.mark.parametrize(
    ("dtype", "product", "verdict", "reason"),
    [
        ("float", accumulated, "ok", None),
        ("float", lambda a, b: (a.astype(float) @ b).astype(a.dtype), "ok", None),
        ("float", lambda a, b: narrowed(a, 13) @ narrowed(b, 13), "imprecise", "TF32 inside a float32 node"),
        (
            "float",
            lambda a, b: in_bfloat16(in_bfloat16(a) @ in_bfloat16(b)),
            "imprecise",
            "bfloat16 inside a float32 node",
        ),
        ("float", lambda a, b: a[:, 1:] @ b[1:], "wrong", None),
        ("float16", lambda a, b: (a.astype("f") @ b.astype("f")).astype(a.dtype), "ok", None),
        ("float16", accumulated, "imprecise", "float16 accumulation"),
        ("float16", lambda a, b: accumulated(a[:, 8:], b[8:]), "wrong", None),
        ("double", accumulated, "ok", None),
        (
            "double",
            lambda a, b: (a.astype("f") @ b.astype("f")).astype(a.dtype),
            "imprecise",
            "float32 inside a float64 node",
        ),
    ],
)
def test_a_named_cause_tells_a_coarse_product_from_a_wrong_one(dtype, product, verdict, reason):
    model = parse(f"({dtype}[16,1024] a, {dtype}[1024,24] b) => ({dtype}[16,24] y) {{ y = MatMul (a, b) }}")
    report = lockstep.check(model, None, lambda _, feeds, __: [product(feeds["a"], feeds["b"])])
    assert (report.verdict, next((f.reason for f in report.findings), None)) == (verdict, reason)
    assert report.exit_code("imprecise") == (verdict != "ok")


@pytest.mark.parametrize(
    ("rounded_to", "scale", "apart", "verdict", "reason"),
    [
        pytest.param(np.float16, 1, 0, "imprecise", "float16 inside a float32 node", id="float16"),
        pytest.param(ml_dtypes.bfloat16, 1, 0, "imprecise", "bfloat16 inside a float32 node", id="bfloat16"),
        pytest.param(np.float16, 1, 0.05, "wrong", None, id="one difference that every format keeps"),
        pytest.param(np.float16, 2.0**-40, 0.05, "wrong", None, id="the same below the range of float16"),
    ],
)
def test_zeros_are_excused_only_where_narrowed_operands_cancel(rounded_to, scale, apart, verdict, reason):
    a = normal(64)
    b = a.astype(rounded_to).astype(np.float32)
    b[7] *= 1 + apart
    model = parse("(float[64] a, float[64] b) => (float[64] y) { y = Sub (a, b) }")
    report = lockstep.check(model, {"a": a * scale, "b": b * scale}, lambda *_: [np.zeros(64, np.float32)])
    assert (report.verdict, report.findings[0].reason) == (verdict, reason)


@pytest.mark.parametrize(
    ("dropped_bits", "factor", "verdict"),
    [(0, 1, "ok"), (13, 1, "imprecise"), (0, 1.001, "wrong"), (0, 1.0002, "wrong"), (13, 1.01, "wrong")],
)
def test_tf32_in_each_step_of_an_rnn_is_imprecise(dropped_bits, factor, verdict):
    w, r = normal(1, 32, 8) / 4, normal(1, 32, 32) / 6
    model = parse("(float[20,2,8] x) => (float[20,1,2,32] y) { y = RNN <hidden_size = 32> (x, w, r) }", w=w, r=r)

    def product(a, b):
        return narrowed(a, dropped_bits) @ narrowed(b, dropped_bits).T if dropped_bits else a @ b.T

    def runtime(_, feeds, __):
        states = [np.zeros((2, 32), np.float32)]
        for x in feeds["x"]:
            states.append(np.tanh(product(x, w[0]) + product(states[-1], r[0])))
        return [np.stack(states[1:])[:, None] * np.float32(factor)]

    assert lockstep.check(model, None, runtime).verdict == verdict


@pytest.mark.parametrize(("offset", "verdict"), [(0, "ok"), (25, "imprecise"), (1500, "wrong")])
def test_a_one_pass_variance_is_imprecise_while_it_keeps_ten_bits(offset, verdict):
    def runtime(_, feeds, __):
        x = feeds["x"]
        mean = np.cumsum(x, 1)[:, -1:] / 8
        variance = np.cumsum(x * x, 1)[:, -1:] / 8 - mean * mean
        return [(x - mean) / np.sqrt(variance + np.float32(1e-5))]

    model = parse("(float[64,8] x) => (float[64,8] y) { y = LayerNormalization (x, gain) }", gain=np.ones(8, "f"))
    assert lockstep.check(model, {"x": normal(64, 8) + offset}, runtime).verdict == verdict


def test_flushed_subnormals_are_imprecise():
    model = parse("(float[2] x) => (float[2] y) { y = Mul (x, x) }")
    report = lockstep.check(model, {"x": np.array([1e-20, 2], "f")}, lambda *_: [np.array([0, 4], "f")])
    assert (report.verdict, report.findings[0].reason) == ("imprecise", "flushed subnormals")


def test_one_constant_row_does_not_blind_the_others():
    model = parse("(float[32,48] x) => (float[32,48] y) { y = LayerNormalization (x, gain) }", gain=np.ones(48, "f"))
    x = normal(32, 48)
    x[5] = 1000.1
    assert lockstep.check(model, {"x": x}, "lockstep").verdict == "ok"
    assert lockstep.check(model, {"x": x}, Planted(["y"], scaled(1.001))).verdict == "wrong"


def test_a_runtime_in_this_process_may_write_to_its_inputs():
    class Overwriting(Session):
        def __init__(self, model):
            self.evaluator = lockstep.Evaluator(model)

        def run(self, feeds):
            outputs = [np.array(output) for output in self.evaluator.run(None, feeds)]
            for value in feeds.values():
                value[...] = 0
            return outputs

    class InPlace(Runtime):
        def version(self):
            return "1"

        def prepare(self, model, **options):
            return Overwriting(model)

    feeds = {"x": FEEDS["x"].copy()}
    assert lockstep.check(NETWORK, feeds, InPlace()).verdict == "ok"
    np.testing.assert_array_equal(feeds["x"], FEEDS["x"])
