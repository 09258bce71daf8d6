"""Outputs that are judged by noise alone: each excuse is granted, and a fault beside it is still found."""

import numpy as np
import pytest

import lockstep
from faults import exposing, honest
from graphs import normal, parse, summary


def judged(model, feeds, **outputs):
    return lockstep.check(model, feeds, outputs=outputs, threads=1)


def changed(array, index, value):
    copy = np.array(array)
    copy[index] = value
    return copy


def test_a_nan_excuses_the_row_that_it_reaches_and_no_other():
    model = parse("(float[6,8] x) => (float[6,8] y) { [relu] r = Relu (x)  y = MatMul (r, w) }", w=(8, 8))
    x = changed(normal(6, 8), (2, 3), np.nan)
    (dropped,) = honest(model, {"x": np.nan_to_num(x)}, False)
    report = judged(model, {"x": x}, y=dropped)
    assert (report.verdict, summary(report)) == ("ok", [("unspecified", None, ["relu"])])
    assert (report.outputs[0].elements.open, report.outputs[0].elements.within) == (8, 40)
    assert judged(model, {"x": x}, y=changed(dropped, (3, 0), 5)).verdict == "wrong"

    other = judged(model, {"x": x}, y=changed(dropped, 2, 5))
    assert (other.verdict, [(entry.kind, entry.elements) for entry in other.unjudged]) == ("ok", [("unspecified", 8)])


def test_an_output_that_is_open_throughout_gets_no_verdict():
    model = parse("(float[6,8] x) => (float[6,8] y) { r = Relu (x)  m = ReduceMean (r)  y = Sub (r, m) }")
    x = changed(normal(6, 8), (2, 3), np.nan)
    (dropped,) = honest(model, {"x": np.nan_to_num(x)}, False)
    assert judged(model, {"x": x}, y=dropped).verdict == "ok"
    for y in (changed(dropped, 4, 7), np.full((6, 8), np.nan, "f")):
        report = judged(model, {"x": x}, y=y)
        assert (report.verdict, report.outputs[0].resolution) == ("incomplete", 1)


def test_a_random_output_is_not_judged_and_its_neighbour_is():
    nodes = "[draw] r = RandomUniformLike (x)  n = Neg (x)  y = Exp (n)"
    model = parse(f"(float[64] x) => (float[64] r, float[64] y) {{ {nodes} }}")
    x = normal(64)
    report = judged(model, {"x": x}, r=np.abs(x) % 1, y=np.exp(-x))
    assert (report.verdict, summary(report)) == ("incomplete", [("unchecked", None, ["draw"])])
    assert [output.resolution < 1e-5 for output in report.outputs] == [False, True]
    assert judged(model, {"x": x}, r=np.abs(x) % 1, y=-np.exp(x)).verdict == "wrong"


def test_an_overflow_excuses_what_it_reaches():
    model = parse("(float16[4,8] x) => (float16[4,8] y) { s = Mul (x, x)  y = Sqrt (s) }")
    x = changed(normal(4, 8, dtype=np.float16), (1, 1), 300)
    overflowed = changed(np.abs(x), (1, 1), np.inf)
    assert [judged(model, {"x": x}, y=y).verdict for y in (np.abs(x), overflowed)] == ["ok", "ok"]
    assert judged(model, {"x": x}, y=changed(overflowed, (1, 2), np.inf)).verdict == "wrong"


@pytest.mark.parametrize(("value", "verdict"), [(0, "ok"), (1e-4, "ok"), (np.nan, "ok"), (1, "wrong")])
def test_the_root_of_a_zero_sum_stays_near_zero(value, verdict):
    model = parse("(float[2,2] x) => (float[2,1] y) { s = MatMul (x, w)  y = Sqrt (s) }", w=np.float32([[0.3], [0.3]]))
    x = np.float32([[0.7, -0.7], [1, 2]])
    y = np.float32([[value], [np.sqrt(0.9)]])
    assert judged(model, {"x": x}, y=y).verdict == verdict
    assert judged(model, {"x": x}, y=changed(y, 1, np.nan)).verdict == "wrong"


FLOOR = parse("(float[8] x) => (float[8] y) { a = Div (x, k)  b = Mul (a, k)  y = Floor (b) }", k=np.float32(0.7))
ONE_AT_AN_EDGE = np.float32([3, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5])


@pytest.mark.parametrize(
    ("index", "value", "verdict"), [(0, 2, "ok"), (0, 3, "ok"), (0, 2.5, "wrong"), (0, 4, "wrong"), (1, 0, "wrong")]
)
def test_an_edge_excuses_its_own_element_by_its_own_jump(index, value, verdict):
    y = changed(np.floor(ONE_AT_AN_EDGE), index, value)
    report = judged(FLOOR, {"x": ONE_AT_AN_EDGE}, y=y)
    assert (report.verdict, report.edges) == (verdict, ["Floor 'y'"])


@pytest.mark.parametrize(
    ("row", "label", "verdict"), [(0, 0, "ok"), (0, 1, "ok"), (0, 2, "wrong"), (1, 0, "wrong"), (2, 0, "wrong")]
)
def test_a_label_may_differ_only_at_a_tie(row, label, verdict):
    model = parse("(float[3,3] x) => (int64[3] y) { e = Exp (x)  y = ArgMax <axis = 1, keepdims = 0> (e) }")
    x = np.float32([[1, np.nextafter(np.float32(1), 2), 0], [0, 2, 1], [0, 1, 2]])
    assert judged(model, {"x": x}, y=changed([1, 1, 2], row, label)).verdict == verdict


def test_a_cast_to_an_integer_after_a_narrowing_cast_is_a_step():
    model = parse("(float[3] x) => (int32[3] y) { h = Cast <to = 10> (x)  y = Cast <to = 6> (h) }")
    x = np.float32([2.9999, 1.5, 7.25])
    verdicts = [judged(model, {"x": x}, y=np.int32(y)).verdict for y in ([3, 1, 7], [2, 1, 7], [3, 2, 7])]
    assert verdicts == ["ok", "ok", "wrong"]


def test_a_cast_between_types_of_one_size_may_not_be_skipped():
    model = parse("(float16[3] x) => (int32[3] y) { h = Cast <to = 16> (x)  y = Cast <to = 6> (h) }")
    x = np.float16([64.875, 1.5, 7.25])
    assert [judged(model, {"x": x}, y=np.int32(y)).verdict for y in ([65, 1, 7], [64, 1, 7])] == ["ok", "wrong"]


def test_a_saturated_sigmoid_is_cleared_only_where_every_element_is_close():
    model = parse("(float[64] x) => (float[64] y) { n = Neg (x)  y = Sigmoid (n) }")
    x = np.linspace(18, 50, 64, dtype=np.float32)
    y = 1 / (1 + np.exp(x.astype(np.float64)))
    verdicts = [judged(model, {"x": x}, y=np.float32(y * factor)).verdict for factor in (1 + 1e-5, 1.5)]
    assert verdicts == ["ok", "incomplete"]


def quantised_layers(count, head):
    rng = np.random.default_rng(0)
    weights = {f"w{i}": rng.integers(-63, 64, (64, 64)).astype("i1") for i in range(count)}
    body = "".join(
        f"q{i} = QuantizeLinear (t{i}, s, z)  d{i} = DequantizeLinear (q{i}, s, z)"
        f"  v{i} = DequantizeLinear (w{i}, u)  t{i + 1} = MatMul (d{i}, v{i})  "
        for i in range(count)
    )
    scales = {"s": np.float32(0.04), "z": np.uint8(128), "u": np.float32(0.0034)}
    return parse(f"(float[64,64] t0) => (y) {{ {body} y = {head} }}", **weights, **scales)


@pytest.mark.parametrize(
    "spoil", [lambda y: y / 2, lambda y: 0 * y, lambda y: y + 0.5, lambda y: np.roll(y, 1, 1), lambda y: y * 1.1]
)
def test_steps_that_jump_do_not_excuse_the_whole_tensor(spoil):
    model, feeds = quantised_layers(6, "Identity (t6)"), {"t0": normal(64, 64)}
    (y,) = honest(model, feeds, True)
    report = judged(model, feeds, y=y)
    assert report.verdict == "ok" and report.edges and 1e-5 < report.outputs[0].resolution < 0.1
    assert judged(model, feeds, y=spoil(y)).verdict == "wrong"


def test_jumps_change_few_labels():
    model, feeds = quantised_layers(6, "ArgMax <axis = 1, keepdims = 0> (t6)"), {"t0": normal(64, 64)}
    scores, labels = honest(exposing(model, ["t6", "y"]), feeds, False)
    assert judged(model, feeds, y=labels).verdict == "ok"
    clearest = np.argmax(np.diff(np.sort(scores)[:, -2:])[:, 0])
    assert judged(model, feeds, y=changed(labels, clearest, np.argsort(scores[clearest])[-2])).verdict == "wrong"
    assert judged(model, feeds, y=np.argsort(scores)[:, -2]).verdict == "wrong"


@pytest.mark.parametrize(
    ("kept", "verdict"),
    [
        ([3, 4, 5, 6, 7, 8], "ok"),
        ([4, 5, 6, 7, 8], "ok"),
        ([6, 7, 8], "wrong"),
        ([4, 5, 60, 7, 8], "wrong"),
        ([8, 7, 6, 5, 4], "wrong"),
    ],
)
def test_a_result_whose_length_may_change_keeps_its_other_values(kept, verdict):
    nodes = "a = Div (x, k)  b = Mul (a, k)  c = Greater (b, three)  y = Compress (x, c)"
    model = parse(f"(float[8] x) => (float[?] y) {{ {nodes} }}", k=np.float32(0.7), three=np.float32(3))
    assert judged(model, {"x": np.arange(1, 9, dtype="f")}, y=np.float32(kept)).verdict == verdict


@pytest.mark.parametrize(("bucket", "verdict"), [(2, "ok"), (1, "ok"), (3, "wrong"), (1.5, "wrong")])
def test_a_step_on_constants_has_two_readings_and_no_noise(bucket, verdict):
    nodes = """size = Shape (x)  n = Cast <to = 1> (size)  r = Div (n, eight)  l = Log (r)  f = Div (l, log16)
        g = Mul (f, eight)  bucket = Floor (g)  y = Mul (x, bucket)"""
    model = parse(f"(float[16] x) => (float[16] y) {{ {nodes} }}", eight=np.float32(8), log16=np.float32(np.log(16)))
    x = normal(16)
    report = judged(model, {"x": x}, y=x * np.float32(bucket))
    assert (report.verdict, report.edges) == (verdict, [])
    assert report.outputs[0].resolution < 1e-5


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
def test_a_fault_past_the_resolution_shows_and_one_well_under_it_does_not(dtype):
    kind = {"float16": "e", "float": "f", "double": "d"}[dtype]
    text = f"({dtype}[16,32] x) => ({dtype}[16,32] y) {{ p = MatMul (x, w)  y = Relu (p) }}"
    model, feeds = parse(text, w=normal(32, 32, seed=1, dtype=kind)), {"x": normal(16, 32, dtype=kind)}
    (y,) = honest(model, feeds, False)
    resolution = judged(model, feeds, y=y).outputs[0].resolution
    assert np.finfo(kind).eps / 2 < resolution < 100 * np.finfo(kind).eps
    verdicts = [judged(model, feeds, y=(y * (1 + factor * resolution)).astype(kind)).verdict for factor in (0.1, 2)]
    assert verdicts == ["ok", "wrong"]


def test_a_bound_as_large_as_the_signal_is_no_verdict_until_the_nodes_are_recorded():
    model = parse("(float[64] x) => (float[64] y) { a = Add (x, big)  y = Sub (a, big) }", big=np.float32(3e7))
    feeds = {"x": normal(64)}
    a, y = honest(exposing(model, ["a", "y"]), feeds, False)
    report = judged(model, feeds, y=y)
    assert (report.verdict, report.findings[0].kind, report.outputs[0].resolution) == (
        "incomplete",
        "low-resolution",
        1,
    )
    assert judged(model, feeds, a=a, y=y).verdict == "ok"
    assert lockstep.check(model, feeds, honest).verdict == "ok"


def test_a_row_of_equal_values_blinds_no_other_row():
    text = "(float[32,48] x) => (float[32,48] y) { n = LayerNormalization (x, gain)  y = Neg (n) }"
    model, feeds = parse(text, gain=np.ones(48, "f")), {"x": changed(normal(32, 48), 5, 1000.1)}
    (y,) = lockstep.Evaluator(model).run(None, feeds)
    assert judged(model, feeds, y=y).verdict == "ok"
    assert judged(model, feeds, y=changed(y, 9, y[9] * 1.001)).verdict == "wrong"


CHAIN = parse(
    """(float[4,16] x) => (float[4,16] y) {
        [n0] a = MatMul (x, w)  [n1] b = Relu (a)  [n2] c = MatMul (b, w)  [n3] d = Neg (c)  [n4] e = MatMul (d, w)
        [n5] y = Abs (e) }""",
    w=(16, 16),
)


def test_a_partial_recording_names_the_stretch_in_which_a_fault_lies():
    x, w = normal(4, 16), normal(16, 16, seed=1)
    b = np.maximum(x @ w, 0)
    d = -1.01 * (b @ w)
    assert summary(judged(CHAIN, {"x": x}, b=b, d=d, y=np.abs(d @ w))) == [("wrong", None, ["n2", "n3"])]
    report = judged(CHAIN, {"x": x}, b=b)
    assert (report.verdict, [(entry.kind, entry.tensor) for entry in report.unjudged]) == (
        "ok",
        [("not-recorded", "y")],
    )


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("size", [1, 3])
def test_convolutions_of_every_type_have_noise(name, dtype, size):
    weights = (normal(16, 16, size, size) / 4 / size).astype(dtype)
    model = parse(f"({name}[1,16,9,9] x) => ({name}[1,16,H,W] y) {{ a = Conv (x, w)  y = Conv (a, w) }}", w=weights)
    feeds = {"x": normal(1, 16, 9, 9).astype(dtype)}
    (y,) = lockstep.Evaluator(model).run(None, feeds)
    assert lockstep.check(model, feeds, outputs={"y": y}).verdict == "ok"
    assert lockstep.check(model, feeds, outputs={"y": y * dtype(1.25)}).verdict == "wrong"
