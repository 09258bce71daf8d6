"""`diff`, `precision`, `convert` and `replay` share the referee of `check`, and one function for fixed tolerances."""

import math

import numpy as np
import pytest

import faults
import lockstep
from graphs import normal, parse
from lockstep import cases, runtimes
from lockstep._check.judging import Tolerance, judge_within
from lockstep._check.replaying import replay_case
from lockstep._report.results import Account

NAN, INF = math.nan, math.inf


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("got", "right", "tolerance", "wrong", "error"),
    [
        (f32(1, NAN, INF), f32(1, NAN, INF), Tolerance(), 0, 0),
        (f32(1.5, 100.5), f32(1, 100), Tolerance(rtol=0.01), 1, 0.5),
        (f32(1.5, 100.5), f32(1, 100), Tolerance(atol=0.5), 0, 0.5),
        (f32(1.5, 100.5, INF), f32(1, 100, INF), Tolerance(share=0.004), 2, 0.5),
        (f32(1.5, 100.5, INF), f32(1, 100, INF), Tolerance(share=0.005), 0, 0.5),
        (f32(NAN, 1, -INF), f32(1, INF, INF), Tolerance(1e9, 1e9, 1e9), 3, INF),
        (np.float16([INF]), np.float16([65504]), Tolerance(rtol=0.1), 1, INF),
        (np.array([1, 2, 3, 5]), np.array([1, 2, 3, 4]), Tolerance(1, 1), 1, 0),
        (np.array([1, 2, 3, 5]), np.array([1, 2, 3, 4]), Tolerance(share=0.25), 0, 0),
        (np.array([2**60]), np.array([2**60 + 1]), Tolerance(), 1, 0),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), Tolerance(), 1, 0),
        (np.complex64([1 + 2.25j]), np.complex64([1 + 2j]), Tolerance(atol=0.25), 0, 0.25),
        ([f32(1), f32(2, 4)], [f32(1), f32(2, 3)], Tolerance(), 1, 1),
        ({"b": 2.0, "a": 1.5}, {"a": 1.0, "b": 2.0}, Tolerance(), 1, 0.5),
        (np.empty((0, 2), np.float32), np.empty((0, 2), np.float32), Tolerance(), 0, 0),
    ],
)
def test_a_fixed_tolerance_accounts_for_every_element(got, right, tolerance, wrong, error):
    difference = judge_within(got, right, tolerance)
    assert (difference.verdict, difference.error) == ("wrong" if wrong else "ok", error)
    assert difference.evidence.elements.wrong == wrong


def test_another_form_is_infinitely_far_off():
    for got, form in ((f32(1, 2)[None], "float32[1,2]"), (np.float16([1, 2]), "float16[2]"), (None, "nothing")):
        difference = judge_within(got, f32(1, 2), Tolerance(1, 1))
        assert (difference.verdict, difference.relative, difference.evidence.got_form) == ("wrong", INF, form)
    narrower = judge_within(np.float16([1, 2]), f32(1, 2), any_float_type=True)
    assert narrower.evidence.elements == Account(within=2)


def layers(before, after, factor=None, output="float[8,16] y"):
    """`factor` spoils the result of the middle layer."""
    middle = "b = MatMul(a, w2)" if factor is None else "right = MatMul(a, w2)  b = Mul(right, factor)"
    model = parse(f"(float[8,16] x) => ({output}) {{ m = MatMul(x, w1)  {before}  {middle}  {after} }}")
    weights = {"w1": normal(16, 16, seed=1) / 4, "w2": normal(16, 16, seed=2) / 4, "factor": np.float32(factor or 1)}
    weights |= {"step": np.float32(0.05), "zero": np.uint8(128), "huge": np.float32(1e30), "none": np.float32(0)}
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        lockstep.from_array_extended(np.asarray(value), name) for name, value in weights.items() if name in read
    )
    return model


def spoilt(row, value):
    x = normal(8, 16)
    x[row, 0] = value
    return {"x": x}


QUANTISE = "q = QuantizeLinear({0}, step, zero)  {1} = DequantizeLinear(q, step, zero)"
PLAIN = {"x": normal(8, 16)}
SURROUNDINGS = {
    "NaN": ("a = Tanh(m)", "y = Tanh(b)", spoilt(0, NAN)),
    "NaN in most rows": ("a = Tanh(m)", "y = Tanh(b)", spoilt(slice(1, None), NAN)),
    "NaN throughout": ("a = Tanh(m)", "y = Tanh(b)", spoilt(slice(None), NAN)),
    "infinity": ("a = Identity(m)", "y = Relu(b)", spoilt(0, INF)),
    "outlier": ("a = Identity(m)", "y = Relu(b)", spoilt(0, 1e4)),
    "zeros": ("a = Tanh(m)", "y = Tanh(b)", {"x": np.zeros((8, 16), np.float32)}),
    "quantiser before": (QUANTISE.format("m", "a"), "y = Tanh(b)", PLAIN),
    "quantiser after": ("a = Tanh(m)", QUANTISE.format("b", "y"), PLAIN),
    "floor": ("a = Floor(m)", "y = Floor(b)", PLAIN),
    "saturation": ("a = Tanh(m)", "e = Exp(b)  s = Mul(e, huge)  y = Tanh(s)", PLAIN),
    "cancellation": ("a = Tanh(m)", "s = Add(b, huge)  y = Sub(s, huge)", PLAIN),
}


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_diff_passes_no_gross_fault_and_fails_no_honest_copy(name):
    before, after, feeds = SURROUNDINGS[name]
    original, faulty = layers(before, after), layers(before, after, -1.5)
    assert lockstep.diff(original, faulty, feeds).exit_code() != 0
    assert lockstep.diff(original, original, feeds).verdict == "ok"
    assert lockstep.diff(original, layers(before, after, 1), feeds).verdict == "ok"
    if "Quantize" not in before + after and "huge" not in after:
        assert lockstep.diff(original, faults.in_float16(faulty), feeds).exit_code() != 0
        assert lockstep.diff(original, faults.in_float16(original), feeds).verdict not in ("wrong", "failed")


def test_labels_behind_a_quantiser_are_judged():
    def model(op):
        return layers(QUANTISE.format("m", "a"), f"y = {op}<axis=1, keepdims=0>(b)", output="int64[8] y")

    assert lockstep.diff(model("ArgMax"), model("ArgMin"), PLAIN).verdict == "wrong"


def lost_in_rounding(shift):
    """The sum rounds away all that it is made from, so that any small result is within the noise."""
    text = "(float[8,16] x) => (float[8,16] y) { m = Mul(x, k)  s = Add(m, big)  y = Sub(s, big) }"
    return parse(text, k=np.float32(shift), big=np.float32(3.3e9))


def test_diff_says_what_its_ok_is_worth():
    report = lockstep.diff(layers("a = Tanh(m)", "y = Tanh(b)"), layers("a = Tanh(m)", "y = Tanh(b)", 1), PLAIN)
    (output,) = report.to_dict()["outputs"]
    assert 0 < output["resolution"] < 1e-4
    assert (output["elements"]["within"], report.unjudged) == (128, [])
    assert f"{output['resolution']:.1e} in 'y'" in str(report)

    report = lockstep.diff(lost_in_rounding(1), lost_in_rounding(2), PLAIN)
    assert (report.exit_code() != 0, report.outputs[0].verdict != "ok") == (True, True)


def test_only_graphs_that_agree_settle_an_output_that_noise_would_drown():
    def model(rest):
        text = f"(float[8,16] x) => (float[8,1] y) {{ m = MatMul(x, w)  {rest}  s = Add(r, up)  y = Sub(s, down) }}"
        return parse(text, w=(16, 1), up=np.float32(8001.05), down=np.float32(8001), k=np.float32(1.1))

    original = model("r = Tanh(m)")
    report = lockstep.diff(original, faults.in_float16(original), PLAIN)
    assert (report.verdict, report.outputs[0].resolution) == ("imprecise", 1)
    assert lockstep.diff(original, faults.in_float16(model("t = Tanh(m)  r = Mul(t, k)")), PLAIN).exit_code() != 0


def test_an_output_that_follows_another_answers_for_its_whole_error():
    def model(factor):
        text = "(float[8,16] x) => (float[8,16] y, float[8,16] z) { y = Mul(x, k)  z = Sub(y, x) }"
        return parse(text, k=np.float32(factor))

    report = lockstep.diff(model(1.01), model(1.02), PLAIN, max_error=0.05)
    assert [output.verdict for output in report.outputs] == ["imprecise", "wrong"]


def test_a_length_may_differ_only_by_what_lies_at_an_edge():
    def model(rest):
        text = f"(float[64] x) => (int64[1,N] y) {{ {rest}  g = Greater(m, limit)  y = NonZero(g) }}"
        return parse(text, k=np.float32(3), third=np.float32(1 / 3), limit=np.float32(0.25))

    x = normal(64)
    x[0] = 0.75  # A third of it is the limit, and the rounded third of it a little more.
    report = lockstep.diff(model("m = Div(x, k)"), model("m = Mul(x, third)"), {"x": x})
    assert (report.verdict, bool(report.outputs[0].gap.mismatch)) == ("ok", True), str(report)
    assert lockstep.diff(model("m = Div(x, k)"), model("m = Mul(x, k)"), {"x": x}).verdict == "wrong"


def test_diff_feeds_an_input_that_has_a_default():
    original, copy = (
        parse(f"(float[8,16] x, float s) => (float[8,16] y) {{ y = {op}(x, s) }}", s=np.float32(1))
        for op in ("Mul", "Div")
    )
    report = lockstep.diff(original, copy, PLAIN | {"s": np.float32(5)})
    assert (report.verdict, report.trial) == ("wrong", None)
    assert lockstep.diff(original, copy, PLAIN).verdict == "wrong"


def test_precision_cannot_measure_an_output_of_nan():
    model = layers("a = Tanh(m)", "y = Tanh(b)")
    report = lockstep.precision(model, spoilt(slice(None), NAN))
    assert (report.verdict, [entry.kind for entry in report.unjudged]) == ("incomplete", ["low-resolution"])
    assert lockstep.precision(model, spoilt(0, NAN)).verdict == "ok"


def test_convert_names_a_tie():
    text = "(float[1,6] x, float[6] box) => (float[1,2] b) { p = Sigmoid(x)  s, i = TopK(p, k)  b = Gather(box, i) }"
    feeds = {"x": np.arange(20, 26, dtype=np.float32)[None], "box": np.arange(6, dtype=np.float32) * 100}
    conversion = lockstep.convert(
        parse(text, k=np.array([2])), opset=18, inputs=feeds, expected={"b": f32(0, 100)[None]}
    )
    assert conversion.verdict != "wrong"
    assert "TopK" in str(conversion)


def test_an_ok_comparison_hides_no_incomplete_one():
    model = parse(
        "(float[8,16] x) => (float[8,16] y, float[8,16] z) { y = Relu(x)  z = RandomNormalLike(x) }",
    )
    conversion = lockstep.convert(model, opset=18, inputs=PLAIN, expected={"y": np.maximum(PLAIN["x"], 0)})
    assert [each.report.verdict for each in conversion.checks.comparisons] == ["ok", "incomplete"]
    assert str(conversion).startswith("INCOMPLETE")


def test_replay_does_not_pass_what_rounding_would_hide(tmp_path):
    folder = cases.export_as_test_case(lost_in_rounding(1), PLAIN["x"], PLAIN["x"], "a", tmp_path)
    runtime = runtimes.resolve(lambda model, feeds, optimize: [feeds["x"] * np.float32(-1.5)])
    assert replay_case(folder, runtime).outcome == "unjudged"
