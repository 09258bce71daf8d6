"""Honest devices are imprecise, live and from their outputs alone. With a fault as well, they are wrong."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, exposing, honest, scaled
from graphs import normal, parse, summary

NETWORK = parse(
    """(float[8,64] x) => (float[8,16] y) {
        [first] a = MatMul (x, w)  [shift] b = Add (a, bias)  [norm] c = LayerNormalization <epsilon = 1e-12> (b, gain)
        [squash] d = Tanh (c)  [second] e = MatMul (d, v)  [mask] f = Add (e, mask)  [last] y = Softmax (f) }""",
    w=normal(64, 64, seed=1) / 8,
    bias=(64,),
    gain=1 + normal(64, seed=2) / 8,
    v=normal(64, 16, seed=3) / 4,
    mask=np.where(np.arange(16) < 12, 0, np.finfo("f").min).astype("f"),
)
FEEDS = {"x": normal(8, 64)}


def device(dtype, *, tensors=True, sums=False, fault=None):
    """Computes node by node, and holds the weights, and perhaps the tensors and the sums, in `dtype`."""

    def narrow(value, clamp=False):
        top = float(ml_dtypes.finfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(value, -top, top) if clamp else value).astype(dtype).astype("f")

    def product(a, b):
        total = np.zeros((len(a), b.shape[1]), "f")
        for k in range(len(b)):
            total = narrow(total + a[:, k, None] * b[k])
        return total

    def run(model, feeds, _optimize):
        values = {name: narrow(value) if tensors else value for name, value in feeds.items()}
        values |= {w.name: narrow(onnx.numpy_helper.to_array(w), clamp=True) for w in model.graph.initializer}
        for node in model.graph.node:
            inputs = {name: values[name] for name in node.input}
            if sums and node.op_type == "MatMul":
                result = product(*inputs.values())
            else:
                (result,) = lockstep.Evaluator(node, opsets={"": 17}).run(None, inputs)
            result = result * np.float32(1.05 if node.name == fault else 1)
            values[node.output[0]] = narrow(result) if tensors else result
        return [values[output.name] for output in model.graph.output]

    return run


DEVICES = {
    "float16 weights": {"dtype": np.float16, "tensors": False},
    "float16": {"dtype": np.float16},
    "float16 sums": {"dtype": np.float16, "sums": True},
    "bfloat16 weights": {"dtype": ml_dtypes.bfloat16, "tensors": False},
    "bfloat16": {"dtype": ml_dtypes.bfloat16},
    "bfloat16 sums": {"dtype": ml_dtypes.bfloat16, "sums": True},
}
TENSORS = {"outputs": ["y"], "some": ["c", "y"], "all": list("abcdefy")}


def recorded(runtime, names):
    values = runtime(exposing(NETWORK, names), FEEDS, True)
    return lockstep.check(NETWORK, FEEDS, outputs=dict(zip(names, values, strict=True)))


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("mode", ["live", *TENSORS])
def test_a_narrow_device_is_imprecise(name, mode):
    runtime = device(**DEVICES[name])
    report = lockstep.check(NETWORK, FEEDS, runtime) if mode == "live" else recorded(runtime, TENSORS[mode])
    assert report.verdict == "imprecise", str(report)
    assert all(finding.reason.startswith(name.split()[0]) for finding in report.findings), str(report)


@pytest.mark.parametrize("name", [name for name in DEVICES if name.startswith("float16")])
@pytest.mark.parametrize("node", ["first", "norm", "squash", "second", "last"])
def test_a_node_that_is_five_percent_off_on_such_a_device_is_wrong(name, node):
    runtime = device(**DEVICES[name], fault=node)
    assert recorded(runtime, ["y"]).verdict == "wrong"
    report = lockstep.check(NETWORK, FEEDS, runtime)
    assert [found for found in summary(report) if found[0] == "wrong"] == [("wrong", "kernel", [node])]


@pytest.mark.parametrize("node", ["first", "squash", "last"])
def test_a_small_fault_in_float32_is_not_taken_for_a_narrow_device(node):
    assert recorded(Planted([node], scaled(1.001)), ["y"]).verdict == "wrong"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "imprecise"), (1.002, "wrong")])
def test_a_librarys_approximation_is_imprecise_from_the_outputs_alone(factor, verdict):
    model = parse("(float[16,64] x) => (float[16,64] y) { e = Erf (x)  y = Mul (e, x) }")
    x = normal(16, 64)
    (erf,) = honest(exposing(model, ["e"]), {"x": x}, False)
    y = (erf + np.float32(4e-6) * np.sin(9 * x)) * x * np.float32(factor)
    assert lockstep.check(model, {"x": x}, outputs={"y": y}).verdict == verdict


def npu(rounding):
    """Two quantised layers in integers, with a multiplier of 10 bits."""
    rng = np.random.default_rng(0)
    weights = [rng.integers(-127, 128, (64, 64)).astype("i1") for _ in range(2)]
    step, weight_step = np.float32(0.04), np.float32(0.0017)
    layers = "".join(
        f"d{i} = DequantizeLinear (q{i}, s, z)  v{i} = DequantizeLinear (w{i}, u)  m{i} = MatMul (d{i}, v{i})"
        f"  q{i + 1} = QuantizeLinear (m{i}, s, z)  "
        for i in range(2)
    )
    text = f"(int8[32,64] q0) => (float[32,64] y) {{ {layers} y = DequantizeLinear (q2, s, z) }}"
    model = parse(text, w0=weights[0], w1=weights[1], s=step, u=weight_step, z=np.int8(0))
    feeds = {"q0": (25 * normal(32, 64)).astype("i1")}
    steps = feeds["q0"].astype(int)
    for w in weights:
        steps = np.clip(rounding(steps @ w * np.round(weight_step * 2**19) / 2**19), -128, 127)
    return lockstep.check(model, feeds, outputs={"y": steps.astype("f") * step})


def test_integer_arithmetic_is_imprecise_if_its_errors_are_those_of_rounding():
    report = npu(lambda sums: np.floor(sums + 0.5))
    assert (report.verdict, report.findings[0].kind) == ("imprecise", "requantising")
    assert [npu(rounding).verdict for rounding in (np.floor, lambda sums: np.round(sums) + 1)] == ["wrong", "wrong"]


@pytest.mark.parametrize(("total", "verdict"), [("summed", "imprecise"), (0, "wrong"), (9000, "wrong")])
def test_a_sum_that_keeps_no_bits_must_be_the_witnesss_own(total, verdict):
    model = parse("(float16[2,40000] x) => (float16[2,1] y) { y = ReduceSum (x, axis) }", axis=np.int64([1]))
    x = np.random.default_rng(0).random((2, 40000)).astype("e")
    y = np.cumsum(x, 1, dtype="e")[:, -1:] if total == "summed" else np.full((2, 1), total, "e")
    assert lockstep.check(model, {"x": x}, lambda *_: [y]).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "imprecise"), (0.9995, "wrong")])
def test_a_rounded_scalar_explains_only_its_own_factor(factor, verdict):
    scale = np.float32(1.0025)  # It is 1 in bfloat16.
    model = parse("(float[64] x) => (float[64] y) { n = Neg (x)  y = Mul (n, scale) }", scale=scale)
    x = normal(64)
    assert lockstep.check(model, {"x": x}, outputs={"y": -x * np.float32(factor)}).verdict == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1, "imprecise"), (1.02, "wrong")])
def test_a_device_may_set_the_last_bit_as_it_widens_float16(gain, verdict):
    def run(model, feeds, _optimize):
        halves = {name: value.astype("e").astype("f") for name, value in feeds.items()}
        (y,) = lockstep.Evaluator(model).run(None, halves)
        return [((y * gain).astype("e").astype("f").view("u4") | 1).view("f")]

    model = parse("(float[8,64] x) => (float[8,64] y) { y = LayerNormalization (x, gain) }", gain=np.ones(64, "f"))
    assert lockstep.check(model, FEEDS, run).verdict == verdict
