"""What `lockstep diff` finds that the given inputs do not show, and the honest copies that it leaves alone."""

import json

import numpy as np
import onnx
import pytest

import faults
import lockstep
from graphs import lockstep_command, normal, optimized, parse
from lockstep.fuzzing.generating import generate

X = {"x": normal(4, 16)}
ZERO, SIX = np.float32(0), np.float32(6)


def of(body, inputs="float[4,16] x", outputs="float[4,16] y", **weights):
    return parse(f"({inputs}) => ({outputs}) {{ {body} }}", **weights)


def kinds(report):
    return [(finding.verdict, finding.kind) for finding in report.findings]


def scaled_by_default(ir_version=10):
    model = of("y = Mul(x, s)", "float[4,16] x, float s", s=np.float32(1))
    model.ir_version = ir_version
    return model


@pytest.mark.parametrize(
    ("original", "copy", "words"),
    [
        (scaled_by_default(), of("y = Identity(x)"), "lacks the input 's'"),
        (scaled_by_default(), of("y = Mul(x, s)", s=np.float32(1)), "lacks the input 's'"),
        (scaled_by_default(), of("y = Identity(x)", "float[4,16] x, float s", s=np.float32(1)), "no longer reads"),
        (scaled_by_default(), of("y = Mul(x, s)", "float[4,16] x, float s"), "the input 's' is missing"),
        (of("y = Relu(x)", "float[4,16] x, float unused"), of("y = Relu(x)"), "lacks the input 'unused'"),
        (
            of("y = Relu(x)", "float[N,16] x", "float[N,16] y"),
            of("y = Relu(x)", "float[16,16] x"),
            "fixes the size 'N'",
        ),
        (of("y = Relu(x)"), of("y = Relu(ghost)"), "not valid ONNX"),
        (of("y = Relu(x)"), of("z = Relu(x)"), "not valid ONNX"),
        (of("y = Relu(x)"), of("y = Relu(z) z = Relu(y)"), "cycle"),
        (of("y = Relu(x)"), of("y = Neg(x) y = Relu(x)"), "not valid ONNX"),
        (of("y = Relu(x)"), of("y = Relu(x)", outputs="double[4,16] y"), "not valid ONNX"),
        (of("y = Relu(x)"), of("y = Relu<slope=1>(x)"), "slope"),
    ],
)
def test_a_copy_that_cannot_take_the_originals_place_has_failed(original, copy, words, tmp_path):
    onnx.save(copy, tmp_path / "b.onnx")
    report = lockstep.diff(original, tmp_path / "b.onnx")
    assert (report.verdict, report.exit_code()) == ("failed", 1)
    assert any(words in finding.reason and "b.onnx" in finding.reason for finding in report.findings), str(report)


def test_the_weights_that_an_old_model_lists_are_inputs_only_if_they_are_fed():
    assert lockstep.diff(scaled_by_default(3), of("y = Identity(x)"), X).verdict == "ok"
    report = lockstep.diff(scaled_by_default(3), of("y = Identity(x)"), X | {"s": np.float32(5)})
    assert (report.exit_code(), ("failed", "lost-input") in kinds(report)) == (1, True)


def test_so_are_those_of_a_network_that_lists_them_all():
    weights = {"w": normal(16, 16), "b": normal(16)}
    body = "m = MatMul(x, w)  y = Add(m, b)"
    listing = of(body, "float[4,16] x, float[16,16] w, float[16] b", **weights)
    assert lockstep.diff(listing, of(body, **weights), X).verdict == "ok"
    assert lockstep.diff(listing, of(body, **weights), X | {"b": weights["b"]}).verdict == "failed"


def test_an_invalid_original_is_a_usage_error_that_names_it(tmp_path):
    onnx.save(of("y = Relu(ghost)"), tmp_path / "a.onnx")
    with pytest.raises(lockstep.LockstepError, match=r"a\.onnx.*ghost"):
        lockstep.diff(tmp_path / "a.onnx", of("y = Relu(x)"), X)


@pytest.mark.parametrize(
    ("body", "output", "verdict"),
    [
        ("r = Reshape(x, open)  y = Softmax(r)", "float[N,16] y", "ok"),
        ("r = Reshape(x, frozen)  y = Softmax(r)", "float[N,16] y", "failed"),
        ("r = Reshape(x, rows)  y = Softmax(r)", "float[N,M] y", "wrong"),
        ("r = Slice(x, start, end)  y = Softmax(r)", "float[N,16] y", "wrong"),
        ("y = Softmax(x)", "float[4,16] y", "failed"),
    ],
)
def test_a_size_that_is_frozen_inside_shows_at_another(body, output, verdict):
    original = of("s = Shape(x)  r = Reshape(x, s)  y = Softmax(r)", "float[N,16] x", "float[N,16] y")
    sizes = {"open": [-1, 16], "frozen": [4, 16], "rows": [4, -1], "start": [0], "end": [4]}
    report = lockstep.diff(original, of(body, "float[N,16] x", output, **{k: np.array(v) for k, v in sizes.items()}), X)
    assert report.verdict == verdict
    assert "the size 'N' at 5" in str(report)


def test_the_same_values_in_another_shape_are_another_tensor():
    def model(shape):
        body = "[turn] r = Reshape(x, shape)  s = Softmax(r)  y = Reshape(s, back)"
        return of(body, shape=np.array(shape), back=np.array([4, 16]))

    report = lockstep.diff(model([8, 8]), model([2, 32]), X)
    assert (report.verdict, report.partings[0].nodes) == ("wrong", ["turn"])
    assert "float32[8,8] became float32[2,32]" in str(report)


def branch(op, condition="s = ReduceMax<keepdims=0>(x)  c = Less(s, t)", inputs="float[4,16] x"):
    then, otherwise = "a () => (float[4,16] p) { p = Tanh(x) }", f"b () => (float[4,16] q) {{ q = {op}(x) }}"
    return of(f"{condition}  y = If(c) <then_branch = {then}, else_branch = {otherwise}>", inputs, t=np.float32(10))


def loop(op):
    body = f"b (int64 i, bool go, float[4,16] v) => (bool on, float[4,16] w) {{ on = Identity(go)  w = {op}(v) }}"
    return of(f'y = Loop(n, "", x) <body = {body}>', "float[4,16] x, int64 n")


def clipped(high, before="h = Identity(x)", after="y = Identity(c)"):
    return of(
        f"{before}  c = Clip(h, lo, hi)  {after}",
        lo=ZERO,
        hi=np.float32(high),
        w=normal(16, 16) / 8,
        tiny=np.float32(1e-3),
    )


def where(other, condition="c = Less(x, t)"):
    return of(f"{condition}  a = Tanh(x)  y = Where(c, a, k)", t=np.float32(500), k=np.float32(other))


def masked(op):
    body = f"m = Cast<to=1>(mask)  off = Sub(one, m)  y = {op}(x, off)"
    return of(body, "float[4,16] x, int64[4,16] mask", one=np.float32(1))


def table(factor):
    rows = normal(50, 8)
    rows[10:] *= factor
    return of("y = Gather(rows, ids)", "int64[3] ids", "float[3,8] y", rows=rows)


def in_function(high):
    model = of("y = custom.Act(x)")
    body = f"lo = Constant<value_float=0.0>()  hi = Constant<value_float={high:f}>()  b = Clip(a, lo, hi)"
    model.functions.append(
        onnx.parser.parse_function(f'<domain: "custom", opset_import: ["": 17]> Act (a) => (b) {{ {body} }}')
    )
    return model


def long_rows(op, most=512):
    test = "n = Shape<end=1>(x)  m = Squeeze(n)  c = Greater(m, most)"
    then, otherwise = f"a () => (float[N,16] p) {{ p = {op}(x) }}", "b () => (float[N,16] q) { q = Tanh(x) }"
    body = f"{test}  y = If(c) <then_branch = {then}, else_branch = {otherwise}>"
    return of(body, "float[N,16] x", "float[N,16] y", most=np.array(most))


DEEP = {"before": "m = MatMul(x, w)  h = Mul(m, tiny)", "after": "y = MatMul(c, w)"}
FLAG = {"condition": "", "inputs": "float[4,16] x, bool c"}
GUARDED = of("bad = IsNaN(x)  y = Where(bad, zero, x)", zero=ZERO)
REACHABLE = {
    "branch": (branch("Sigmoid"), branch("Neg"), X),
    "branch on an input": (branch("Sigmoid", **FLAG), branch("Neg", **FLAG), X | {"c": np.array(True)}),
    "branch on a size": (long_rows("Sigmoid"), long_rows("Neg"), X),
    "loop of no trips": (loop("Tanh"), loop("Neg"), X | {"n": np.array(0)}),
    "bound": (clipped(6), clipped(60), X),
    "bound behind layers": (clipped(6, **DEEP), clipped(60, **DEEP), X),
    "bound in a function": (in_function(6), in_function(60), X),
    "Relu for ReLU6": (clipped(6), of("y = Relu(x)"), X),
    "Min that is dropped": (of("m = Min(x, k)  y = Neg(m)", k=np.float32(1e3)), of("y = Neg(x)"), X),
    "Max": (of("y = Max(x, k)", k=np.float32(-50)), of("y = Max(x, k)", k=np.float32(-80)), X),
    "other side": (where(1), where(2), X),
    "other side at one value": (
        where(3, "e = Equal(x, t)  c = Not(e)"),
        of("y = Tanh(x)"),
        X,
    ),
    "mask of ones": (masked("Add"), masked("Sub"), X | {"mask": np.ones((4, 16), np.int64)}),
    "inputs of zeros": (of("y = Tanh(x)"), of("y = Sin(x)"), {"x": np.zeros((4, 16), np.float32)}),
    "most rows of a table": (table(1), table(2), {"ids": np.array([0, 3, 4])}),
    "guard against NaN": (GUARDED, of("y = Identity(x)"), X),
}


@pytest.mark.parametrize("name", REACHABLE)
def test_a_difference_that_the_inputs_miss_is_reached(name):
    original, copy, feeds = REACHABLE[name]
    report = lockstep.diff(original, copy, feeds)
    assert (report.verdict, bool(report.trial)) == ("wrong", True), str(report)
    assert f"only with {report.trial}" in str(report)
    assert lockstep.diff(original, original, feeds).verdict == "ok"


@pytest.mark.parametrize("name", [name for name in REACHABLE if "branch" not in name and "loop" not in name])
def test_new_names_hide_no_such_difference(name):
    original, copy, feeds = REACHABLE[name]
    assert (
        lockstep.diff(original, onnx.compose.add_prefix(copy, "new_", rename_functions=False), feeds).verdict == "wrong"
    )


def test_functions_that_the_optimiser_inlined_are_no_alarm(tmp_path):
    for index in range(30):
        case = generate(1, index, ["local_functions"])
        model = onnx.load_from_string(case.model)
        report = lockstep.diff(model, optimized(model, tmp_path), case.feeds)
        assert report.verdict == "ok", f"{case}\n{report}"


@pytest.mark.parametrize("name", ["bound", "bound behind layers", "Relu for ReLU6", "other side"])
def test_halving_hides_no_such_difference(name):
    original, copy, feeds = REACHABLE[name]
    assert lockstep.diff(original, faults.in_float16(original), feeds).exit_code() == 0
    assert lockstep.diff(original, faults.in_float16(copy), feeds).verdict in ("wrong", "incomplete")


BOUNDED = {"before": "t = Tanh(x)  h = MatMul(t, w)"}


def shielded_in_a_branch(last):
    then = f"a () => (float[4,16] p) {{ t = Tanh(x)  h = MatMul(t, w)  p = {last} }}"
    body = f"y = If(c) <then_branch = {then}, else_branch = b () => (float[4,16] q) {{ q = Neg(x) }}>"
    return of(body, w=normal(16, 16) / 8, lo=ZERO, hi=SIX, c=np.array(True))


NEVER = "e = Tanh(x)  s = ReduceMax<keepdims=0>(e)  c = Less(s, t)"


@pytest.mark.parametrize(
    ("original", "copy", "words"),
    [
        (clipped(6, **BOUNDED), clipped(60, **BOUNDED), "'hi' has changed from 6.0 to 60.0"),
        (clipped(6, **BOUNDED), of("t = Tanh(x)  h = MatMul(t, w)  y = Relu(h)", w=normal(16, 16) / 8), "became Relu"),
        (branch("Sigmoid", NEVER), branch("Neg", NEVER), "If"),
        (shielded_in_a_branch("Clip(h, lo, hi)"), shielded_in_a_branch("Relu(h)"), "If"),
        (long_rows("Sigmoid", 10**6), long_rows("Neg", 10**6), "then_branch"),
        (long_rows("Sigmoid", 10**6), of("y = Tanh(x)", "float[N,16] x", "float[N,16] y"), "then_branch"),
    ],
)
def test_a_difference_that_no_input_reaches_is_incomplete(original, copy, words):
    report = lockstep.diff(original, copy, X)
    assert (report.verdict, report.exit_code(), kinds(report)[0]) == ("incomplete", 3, ("unchecked", "unreached"))
    assert words in str(report)
    assert words in json.loads(report.to_json())["unjudged"][0]["reason"]


def test_what_the_budget_leaves_untried_is_incomplete():
    report = lockstep.diff(clipped(6), clipped(60), X, budget=1e-9)
    assert (report.verdict, [entry.kind for entry in report.unjudged]) == ("incomplete", ["budget"])
    assert lockstep.diff(clipped(6), clipped(6), X, budget=1e-9).verdict == "ok"


def test_a_quantised_copy_hides_no_bound(tmp_path):
    from onnxruntime import quantization

    layers = {"before": "h = MatMul(x, w)", "after": "y = MatMul(c, w)"}
    for high, verdict in ((6, "imprecise"), (60, "incomplete")):
        quantization.quantize_dynamic(clipped(high, **layers), tmp_path / "int8.onnx")
        assert lockstep.diff(clipped(6, **layers), tmp_path / "int8.onnx", X, max_error=0.1).verdict == verdict


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        ("r = Relu(x)  y = Clip(r, low, six)", "y = Clip(x, zero, six)"),
        ("r = Relu(x)  c = Clip(r, low, six)  y = MatMul(c, w)", "k = Clip(x, zero, six)  y = MatMul(k, w)"),
        ("r = Relu(x)  s = Relu(r)  y = MatMul(s, w)", "r = Relu(x)  y = MatMul(r, w)"),
        ("m = Max(x, zero)  y = Min(m, six)", "y = Clip(x, zero, six)"),
        ("s = Sigmoid(x)  y = Clip(s, zero, six)", "y = Sigmoid(x)"),
        ("g = Greater(x, zero)  y = Where(g, x, zero)", "y = Relu(x)"),
        ("g = Less(x, six)  n = Not(g)  y = Where(n, one, x)", "g = Less(x, six)  y = Where(g, x, one)"),
        ("s = Softmax(x)  y = Log(s)", "y = LogSoftmax(x)"),
        ("e = Exp(x)  p = Add(e, one)  y = Log(p)", "y = Softplus(x)"),
        ("y = Softmax<axis=-1>(x)", "y = Softmax<axis=1>(x)"),
        ("y = Div(x, six)", "r = Reciprocal(six)  y = Mul(x, r)"),
        ("a = Tanh(x)  b = Tanh(x)  y = Mul(a, b)", "a = Tanh(x)  y = Mul(a, a)"),
        ("a = Neg(x)  b = Abs(a)  y = Add(a, b)", "a = Neg(x)  b = Abs(x)  y = Add(a, b)"),
        ("c = Clip(x, low, six)  y = Sub(c, x)", "i = Max(x, low)  j = Min(i, six)  y = Sub(j, x)"),
        ("y = LeakyRelu(x)", "y = LeakyRelu<alpha=0.01>(x)"),
    ],
)
def test_an_honest_simplification_is_no_alarm(original, copy):
    constants = {"zero": ZERO, "one": np.float32(1), "six": SIX, "low": -SIX, "w": normal(16, 16)}
    report = lockstep.diff(of(original, **constants), of(copy, **constants), X)
    assert (report.verdict, report.unjudged) == ("ok", []), str(report)


def test_nor_are_its_casts_around_float16_or_a_quantiser_that_it_finds_idle(tmp_path):
    halves = of("y = Sin(x)", "float16[4,16] x", "float16[4,16] y")
    steps = "q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  r = QuantizeLinear(d, s)  e = DequantizeLinear(r, s)"
    for model in (halves, of(f"{steps}  y = Neg(e)", s=np.float32(0.02))):
        copy = optimized(model, tmp_path)
        assert len(copy.graph.node) != len(model.graph.node)
        assert lockstep.diff(model, copy).verdict == "ok"


def test_a_place_gets_its_inputs_in_their_own_types():
    def halves(product):
        body = f"f = Cast<to=10>(n)  y = Mul({product})"
        return of(body, "float16[4,16] x, int32[16] n", "float16[4,16] y")

    def doubles(order):
        body = f"s = SequenceConstruct(x, x)  i = SequenceAt(s, at)  y = Add({order})"
        return of(body, "double[4,16] x", "double[4,16] y", at=np.array(0))

    assert lockstep.diff(halves("f, x"), halves("x, f")).verdict == "ok"
    assert lockstep.diff(doubles("i, x"), doubles("x, i")).verdict == "ok"


def test_a_branch_that_the_optimiser_rewrote_is_entered_and_cleared(tmp_path):
    then = "a () => (float[4,16] p) { p = Tanh(x) }"
    otherwise = "b () => (float[4,16] q) { r = Relu(x)  i = Identity(r)  q = Clip(i, lo, t) }"
    model = of(f"{NEVER}  y = If(c) <then_branch = {then}, else_branch = {otherwise}>", lo=-SIX, t=SIX)
    report = lockstep.diff(model, optimized(model, tmp_path), X)
    assert (report.verdict, report.rewrites, report.unjudged) == ("ok", 1, [])


def test_a_branch_that_a_fixed_size_rules_out_may_be_folded_away():
    original = long_rows("Sigmoid")
    for info in (*original.graph.input, *original.graph.output):
        info.type.tensor_type.shape.dim[0].dim_value = 4
    report = lockstep.diff(original, of("y = Tanh(x)"), X)
    assert (report.verdict, [entry.kind for entry in report.unjudged]) == ("ok", ["unreached"])
    assert "Not judged: the node 'y' (the then_branch of If 'y'" in str(report)


def test_a_fusion_may_refuse_an_index_that_the_original_refuses_elsewhere():
    inputs, outputs = "float[4,16] x, int64[4] ids", "float[4,16] e, float[4,16] y"
    rows = {"rows": normal(9, 16), "zero": ZERO}
    original = of("e = Gather(rows, ids)  y = Tanh(x)", inputs, outputs, **rows)
    body = "e = Gather(rows, ids)  none = Mul(rows, zero)  n = Gather(none, ids)  s = Add(x, n)  y = Tanh(s)"
    report = lockstep.diff(original, of(body, inputs, outputs, **rows), X | {"ids": np.array([0, 8, 3, 2])})
    assert report.verdict == "ok", str(report)


def test_every_data_set_keeps_its_findings():
    def model(first, second):
        body = f"[first] y = {first}(a)  [second] z = {second}(b)"
        return of(body, "float[1] a, float[1] b", "float[1] y, float[1] z")

    sets = [{"a": np.float32([a]), "b": np.float32([b])} for a, b in ((1, 1), (-1, 1), (1, -2))]
    report = lockstep.diff(model("Relu", "Relu"), model("Abs", "Abs"), sets)
    assert sorted((finding.nodes, finding.data_set) for finding in report.findings) == [(["first"], 1), (["second"], 2)]
    assert [output.verdict for output in report.outputs] == ["wrong", "wrong"]
    assert {divergence.tensor for divergence in report.partings} == {"y", "z"}


def test_the_command_exits_1_for_a_broken_copy_and_2_for_an_unreadable_one(tmp_path):
    onnx.save(of("y = Relu(x)"), tmp_path / "a.onnx")
    onnx.save(of("z = Relu(x)"), tmp_path / "b.onnx")
    (tmp_path / "c.onnx").write_bytes(b"\x08\x07\x3a\xff")
    broken, unreadable = (lockstep_command("diff", "a.onnx", name, cwd=tmp_path) for name in ("b.onnx", "c.onnx"))
    assert (broken.returncode, "b.onnx is not valid ONNX" in broken.stdout) == (1, True)
    assert (unreadable.returncode, "c.onnx" in unreadable.stderr) == (2, True)
