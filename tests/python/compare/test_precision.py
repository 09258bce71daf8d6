"""`lockstep precision`. Each list goes through ONNX Runtime's real converter, by the code that the report prints."""

import copy
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import lockstep
from graphs import lockstep_command, normal, parse
from lockstep._compare.search import smallest_passing

X = {"x": normal(4, 16)}


def halved(model, report, *, blocked=True):
    text = str(report)
    code = text[text.index("node_block_list = ") :]
    scope = {"model": copy.deepcopy(model)}
    exec(code if blocked else "node_block_list = []\n" + code.partition("\n")[2], scope)
    return scope["model"]


def errors(model, narrow, feeds):
    """On our native path, which rounds every float16 tensor, and on ONNX Runtime, which often does not."""
    (right,) = lockstep.Evaluator(model, exact=True).run(None, feeds)
    runners = lockstep.Evaluator(narrow), onnxruntime.InferenceSession(narrow.SerializeToString())
    return [float(np.abs(runner.run(None, feeds)[0] - right).max() / np.abs(right).max()) for runner in runners]


def assert_repairs(model, report, feeds):
    assert report.verdict == "imprecise"
    assert not errors(model, halved(model, report, blocked=False), feeds)[0] <= report.max_error
    native, peer = errors(model, halved(model, report), feeds)
    assert native <= report.max_error
    assert peer <= report.max_error


def rms_norm(named=True):
    model = parse(
        """(float[4,16] x) => (float[4,8] y) {
            [fc1] h = MatMul(x, w1)  [square] s = Mul(h, h)  [mean] m = ReduceMean<axes=[1]>(s)  [root] r = Sqrt(m)
            [scale] t = Div(s, m)  [mix] n = Div(h, r)  [sum] u = Add(t, n)  [fc2] y = MatMul(u, w2) }""",
        w1=normal(16, 16, seed=1) * 200,
        w2=(16, 8),
    )
    for node in model.graph.node if not named else []:
        node.name = ""
    return model


def test_a_sound_model_needs_no_list():
    model = parse("(float[4,16] x) => (float[4,8] y) { a = MatMul(x, w) y = Softmax(a) }", w=(16, 8))
    report = lockstep.precision(model, X)
    assert (report.verdict, report.node_block_list) == ("ok", [])
    assert report.outputs[0].gap.relative == pytest.approx(errors(model, halved(model, report), X)[0], rel=0.05)


@pytest.mark.parametrize(
    ("named", "expected"), [(True, ["square", "mean", "root", "scale"]), (False, ["s", "m", "r", "t"])]
)
def test_the_list_repairs_a_model_that_gives_nan(named, expected):
    model = rms_norm(named)
    report = lockstep.precision(model, X)
    assert (report.node_block_list, report.needs_names, report.needs_cast_removal) == (expected, not named, True)
    assert (report.losses[0].name, report.losses[0].trouble) == (expected[0], "overflow")
    assert np.isnan(errors(model, halved(model, report, blocked=False), X)[0])
    assert_repairs(model, report, X)


def test_a_list_that_the_bare_converter_can_use_is_preferred():
    model = parse(
        "(float[4,16] x) => (float[4,8] y) { [shrink] a = Mul(x, small) [fc] b = MatMul(a, large) y = Softmax(b) }",
        small=np.float32(1e-3),
        large=np.where(np.eye(16, 8), 1e5, 0).astype(np.float32),
    )
    feeds = {"x": X["x"] / 50}
    report = lockstep.precision(model, feeds)
    assert (report.needs_cast_removal, report.clamped) == (False, ["large"])
    assert "fc" in report.node_block_list
    assert_repairs(model, report, feeds)


def test_a_shared_weight_needs_all_its_readers():
    model = parse(
        """(float[4,16] x) => (float[4,16] y) {
            [one] a = Mul(x, big)  [third] c = Div(x, big)  [sum] y = Add(a, c) }""",
        big=np.float32(1e6),
    )
    feeds = {"x": X["x"] / 100}
    report = lockstep.precision(model, feeds)
    assert report.node_block_list == ["one", "third"]
    assert_repairs(model, report, feeds)


def test_a_constant_node_that_would_be_clamped_is_listed():
    model = parse(
        """(float[4,16] x) => (float[4,16] y) {
            [big] k = Constant<value=float {1e6}>()  [times] a = Mul(x, k)  [wave] y = Neg(a) }"""
    )
    feeds = {"x": X["x"] / 100}
    report = lockstep.precision(model, feeds)
    assert (report.node_block_list, report.clamped) == (["big", "times"], ["k"])
    assert_repairs(model, report, feeds)


def test_cancellation_keeps_the_nodes_that_feed_it():
    model = parse(
        """(float[4,16] x) => (float[4,8] y) {
            [act] a = Tanh(x)  [up] b = Add(a, offset)  [turn] t = Transpose(b)  [back] u = Transpose(t)
            [down] c = Sub(u, offset)  [fc] y = MatMul(c, w) }""",
        offset=np.float32(1000),
        w=(16, 8),
    )
    report = lockstep.precision(model, X)
    assert (report.node_block_list, report.losses[0].name) == (["up", "turn", "back", "down"], "down")
    assert_repairs(model, report, X)


def test_bfloat16_has_the_range_but_not_the_digits():
    report = lockstep.precision(rms_norm(), X, to="bfloat16")
    assert (report.verdict, [loss for loss in report.losses if loss.trouble]) == ("ok", [])
    assert 1e-3 < report.outputs[0].gap.relative < 0.08
    strict = lockstep.precision(rms_norm(), X, to="bfloat16", max_error=1e-3)
    assert strict.node_block_list
    assert strict.outputs[0].gap.relative <= 1e-3


def test_an_overflow_in_a_loop_keeps_the_loop():
    model = parse(
        """(float[4,16] x) => (float[4,16] y) {
            [loop] z = Loop(count, "", x) <body = body(int64 i, bool go, float[4,16] v) => (bool on, float[4,16] w) {
                on = Identity(go)  s = Mul(v, v)  w = Sqrt(s) }>
            y = Neg(z) }""",
        count=np.int64(2),
    )
    feeds = {"x": X["x"] * 1000}
    report = lockstep.precision(model, feeds)
    assert report.node_block_list == ["loop"]
    assert_repairs(model, report, feeds)


def test_operators_with_no_float16_form_are_listed():
    model = parse(
        """(float[4,16] x) => (float[4,16] y) {
            a = Abs(x)  [pack] q, scale, zero = DynamicQuantizeLinear(a)
            [unpack] b = DequantizeLinear(q, scale, zero)  y = Neg(b) }"""
    )
    report = lockstep.precision(model, X)
    assert report.node_block_list == ["pack", "unpack"]
    assert max(errors(model, halved(model, report), X)) <= report.max_error


def test_tensors_that_onnx_cannot_type_are_declared():
    model = parse(
        "(float[4,16] x) => (float[4,16] y) { a = com.microsoft.Gelu(x) [times] b = Mul(a, big) y = Neg(b) }",
        big=np.float32(1e6),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = {"x": X["x"] / 100}
    report = lockstep.precision(model, feeds)
    assert (report.node_block_list, report.needs_types) == (["times"], ["a", "b"])
    assert_repairs(model, report, feeds)


def test_what_cannot_be_met_or_measured():
    assert lockstep.precision(rms_norm(), X, max_error=1e-12).verdict == "wrong"
    for op in ("custom.Mystery", "RandomNormalLike"):
        report = lockstep.precision(parse(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}"))
        assert (report.exit_code(), report.findings[0].nodes) == (3, ["y"])
    with pytest.raises(lockstep.LockstepError, match="no float32 tensor"):
        lockstep.precision(parse("(int64[2] x) => (int64[2] y) { y = Neg(x) }"))
    with pytest.raises(lockstep.LockstepError, match="float16, bfloat16, int8 or int4"):
        lockstep.precision(rms_norm(), to="int2")


def test_the_written_model_needs_no_more_work(tmp_path):
    model = rms_norm()
    for node in model.graph.node:
        node.name = "same" if node.op_type != "MatMul" else ""
    report = lockstep.precision(model, X, output=tmp_path / "half.onnx")
    written = onnx.load(report.written)
    onnx.checker.check_model(written, full_check=True)
    assert {weight.data_type for weight in written.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert max(errors(model, written, X)) <= report.max_error


def test_a_model_that_misses_the_limit_is_not_written(tmp_path):
    report = lockstep.precision(rms_norm(), X, metric="cosine", max_error=1e-30, output=tmp_path / "half.onnx")
    assert (report.verdict, report.written, list(tmp_path.iterdir())) == ("wrong", None, [])


def test_whole_numbers_from_sizes_are_right_at_sizes_that_were_not_tried(tmp_path):
    """As in T5's buckets of positions. In float16 some logarithms round across a whole number."""
    model = parse(
        """(float[N,16] x) => (float[N,16] y) {
            shape = Shape(x)  count = Gather(shape, zero)  end = Add(count, one)  places = Range(one, end, one)
            [real] p = Cast<to=1>(places)  [log] l = Log(p)  [spread] s = Mul(l, gain)  [whole] bucket = Cast<to=7>(s)
            bias = Gather(table, bucket)  y = Add(x, bias) }""",
        zero=np.int64(0),
        one=np.int64(1),
        gain=np.float32(30),
        table=(256, 16),
    )
    long = {"x": normal(500, 16)}
    report = lockstep.precision(model, X, output=tmp_path / "half.onnx")
    assert (report.node_block_list, report.unblocked[0].verdict) == (["real", "log", "spread", "whole"], "ok")
    assert errors(model, halved(model, report, blocked=False), long)[0] > 0.1
    for narrow in (onnx.load(report.written), halved(model, report)):
        assert max(errors(model, narrow, long)) <= report.max_error


def test_the_search_drops_all_that_it_can():
    names = [str(i) for i in range(200)]
    assert smallest_passing(names, lambda kept: {"3", "77", "150"} <= set(kept)) == {"3", "77", "150"}
    assert smallest_passing(names, lambda kept: "5" in kept and "100" not in kept) == {"5"}
    assert smallest_passing(names, lambda kept: False) is None


def test_the_command(tmp_path):
    onnx.save(rms_norm(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **X)
    done = lockstep_command(
        "precision", "m.onnx", "--to", "float16", "--inputs", "x.npz", "--json", "r.json", cwd=tmp_path
    )
    assert (done.returncode, "Mul 'square' overflows" in done.stdout) == (0, True)
    listed = json.loads((tmp_path / "r.json").read_text())["node_block_list"]
    assert f"node_block_list = {json.dumps(listed)}" in done.stdout
    assert lockstep_command("precision", "m.onnx", "--max-error", "1e-12", cwd=tmp_path).returncode == 1
    assert lockstep_command("precision", "m.onnx", "--max-error", "-1", cwd=tmp_path).returncode == 2
