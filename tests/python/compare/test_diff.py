"""`lockstep diff`, on small models and their copies by ONNX Runtime's own tools."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import faults
import lockstep
from graphs import PUBLISHED, lockstep_command, needs_published, normal, optimized, parse, summary

X = {"x": normal(4, 16)}


def network(activation="Relu", epsilon=1e-5):
    return parse(
        f"""(float[4,16] x) => (float[4,8] y) {{
            [fc1] a = MatMul(x, w1)  [bias] b = Add(a, b1)  [act] c = {activation}(b)
            [norm] d = LayerNormalization<epsilon={epsilon:f}>(c, gamma)
            [fc2] e = MatMul(d, w2)  [squash] f = Tanh(e)  [fc3] y = MatMul(f, w3) }}""",
        w1=(16, 32),
        b1=(32,),
        gamma=(32,),
        w2=normal(32, 32, seed=7) / 6,
        w3=(32, 8),
    )


def altered(model, name, change):
    weight = next(each for each in model.graph.initializer if each.name == name)
    array = numpy_helper.to_array(weight).copy()
    change(array)
    weight.CopyFrom(numpy_helper.from_array(array, name))
    return model


def nudge(array):
    array.flat[37 % array.size] += 0.05


def renamed(model):
    graph = model.graph
    for node in graph.node:
        node.name = f"new_{node.name}"
        for names in (node.input, node.output):
            names[:] = [f"new_{name}" for name in names]
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = f"new_{value.name}"
    return model


def convolutions():
    return parse(
        """(float[1,3,12,12] x) => (float[1,4,8,8] y) {
            [conv1] a = Conv(x, k1)  b = BatchNormalization(a, scale, shift, mean, variance)  c = Relu(b)
            [conv2] d = Conv(c, k2)  y = Sigmoid(d) }""",
        k1=(8, 3, 3, 3),
        scale=(8,),
        shift=(8,),
        mean=(8,),
        variance=np.linspace(1, 3, 8, dtype=np.float32),
        k2=normal(4, 8, 3, 3) / 20,
    )


def test_a_model_is_the_same_as_itself_under_any_names():
    for copy, by_name in ((network(), 7), (renamed(network()), 0)):
        report = lockstep.diff(network(), copy, X)
        assert (report.verdict, report.findings, report.partings) == ("ok", [], [])
        assert (report.tensors.same, report.tensors.paired_by_name, report.same_weights) == (7, by_name, 5)


def test_folded_weights_are_rounding(tmp_path):
    copy = optimized(convolutions(), tmp_path)
    assert len(copy.graph.node) < 5
    report = lockstep.diff(convolutions(), copy)
    assert (report.verdict, report.partings, report.tensors.different) == ("ok", [], 0)
    assert 0 < report.outputs[0].gap.error <= report.outputs[0].tolerance


def test_an_altered_weight_is_found_behind_a_folded_one(tmp_path):
    report = lockstep.diff(convolutions(), altered(optimized(convolutions(), tmp_path), "k2", nudge))
    assert (report.verdict, report.partings[0].weights, len(report.findings)) == ("wrong", ["k2"], 1)


@pytest.mark.parametrize(("weight", "node"), [("w1", "fc1"), ("b1", "bias"), ("gamma", "norm"), ("w3", "fc3")])
@pytest.mark.parametrize("change", [nudge, lambda w: np.multiply(w, 1.001, out=w), lambda w: w.fill(0)])
@pytest.mark.parametrize("prefix", ["", "new_"])
def test_an_altered_weight_is_named_with_its_node(weight, node, change, prefix):
    copy = altered(network(), weight, change)
    report = lockstep.diff(network(), renamed(copy) if prefix else copy, X)
    assert summary(report) == [("wrong", None, [prefix + node])]
    assert [(each.original_name, each.name) for each in report.weights] == [(weight, prefix + weight)]
    assert f"the weight '{prefix}{weight}'" in str(report)


def test_two_altered_weights_in_a_row_are_both_listed():
    report = lockstep.diff(network(), altered(altered(network(), "w1", nudge), "w3", nudge), X)
    assert summary(report) == [("wrong", None, ["fc1"]), ("wrong", None, ["fc3"])]
    assert (report.weights[0].gap.index, report.weights[0].gap.changed) == ([1, 5], 1)


def test_a_row_that_the_inputs_never_read_is_still_a_change():
    def table():
        return parse("(int64[2] ids) => (float[2,8] y) { [lookup] y = Gather(table, ids) }", table=(50, 8))

    report = lockstep.diff(table(), altered(table(), "table", nudge), {"ids": np.array([0, 1])})
    assert summary(report) == [("wrong", None, ["lookup"])]
    assert report.outputs[0].verdict == "ok"
    assert "hide it" in str(report)


def test_one_element_of_a_large_tensor_is_seen():
    def model():
        return parse(
            "(float[300,300] x) => (float[300] y) { [add] a = Add(x, w) y = ReduceMax<axes=[1], keepdims=0>(a) }",
            w=(300, 300),
        )

    copy = altered(model(), "w", lambda w: w.__setitem__((123, 45), 50))
    (divergence,) = lockstep.diff(model(), copy).partings
    assert (divergence.nodes, divergence.gap.changed, divergence.gap.index, divergence.reaches) == (
        ["add"],
        1,
        [123, 45],
        ["y"],
    )


def test_a_rescaling_that_cancels_is_no_change():
    def model(factor):
        text = "(float[4,16] x) => (float[4,8] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }"
        return parse(text, u=normal(16, 8) * factor, v=normal(8, 8, seed=1) / factor)

    report = lockstep.diff(model(1), model(3), X)
    assert (report.verdict, [divergence.reaches for divergence in report.partings]) == ("ok", [[]])
    assert "meet again at 'a'" in str(report)


def test_a_changed_attribute_or_operator_is_named():
    report = lockstep.diff(network(), network(epsilon=1e-2), X)
    assert summary(report) == [("wrong", None, ["norm"])]
    assert report.partings[0].attributes == ["epsilon: 1e-05 became 0.01"]
    report = lockstep.diff(network(), network("Identity"), X)
    assert summary(report) == [("wrong", None, ["act"])]
    assert "Relu became Identity" in str(report)


def test_halving_is_imprecise_and_hides_no_altered_weight():
    halved = faults.in_float16(network())
    report = lockstep.diff(network(), halved, X)
    assert (report.verdict, report.weights, report.exit_code(), report.exit_code("imprecise")) == (
        "imprecise",
        [],
        0,
        1,
    )
    report = lockstep.diff(network(), altered(halved, "w2", lambda w: np.multiply(w, 1.5, out=w)), X)
    assert summary(report) == [("wrong", None, ["fc2"])]


def test_a_copy_with_float16_inputs_and_outputs():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    halved = convert_float_to_float16(network())
    assert lockstep.diff(network(), halved, X).verdict == "imprecise"
    assert lockstep.diff(halved, network()).verdict == "imprecise"


def test_an_overflow_in_the_halved_copy_is_wrong():
    model = parse("(float[4,16] x) => (float[4,16] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }")
    report = lockstep.diff(model, faults.in_float16(model), {"x": X["x"] * 1000})
    assert summary(report) == [("wrong", None, ["square"])]
    assert report.outputs[0].gap.copy == "inf"


def test_quantising_is_a_change_that_max_error_can_accept(tmp_path):
    from onnxruntime import quantization

    quantization.quantize_dynamic(network(), tmp_path / "int8.onnx")
    report = lockstep.diff(network(), tmp_path / "int8.onnx", X)
    assert (report.verdict, report.partings[0].original_nodes) == ("wrong", ["fc1"])
    assert lockstep.diff(network(), tmp_path / "int8.onnx", X, max_error=0.2).verdict == "imprecise"
    assert lockstep.diff(network(), tmp_path / "int8.onnx", X, max_error=1e-4).verdict == "wrong"


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        ("(float[4,16] y, float[4,16] z) { y = Relu(x) z = Neg(x) }", "ok", "the same"),
        ("(float[4,16] z, float[4,16] y, float[4,16] w) { z = Neg(x) y = Relu(x) w = Abs(x) }", "ok", "Only the copy"),
        ("(float[4,16] y) { y = Relu(x) }", "wrong", "lacks the output 'z'"),
        ("(float[4,16] y, float[16,4] z) { y = Relu(x) z = Transpose(x) }", "wrong", "became float32[16,4]"),
        ("(float[4,16] y, bool[4,16] z) { y = Relu(x) z = IsNaN(x) }", "wrong", "became bool[4,16]"),
        ("(float[4,16] y, float[4,16] z) { y = Relu(x) z = Log(x) }", "wrong", "became nan"),
        ("(float[4,16] y, float[4,16] z) { y = Relu(x) z = custom.Mystery(x) }", "incomplete", "Mystery"),
        ("(float[4,16] y, float[4,16] z) { y = Relu(x) z = RandomNormalLike(x) }", "incomplete", "random"),
        ("(float[4,16] y, float[4,16] z) { y = Relu(x) z = MatMul(x, x) }", "failed", "MatMul"),
    ],
)
def test_outputs_of_every_fate(text, verdict, words):
    original = parse("(float[4,16] x) => (float[4,16] y, float[4,16] z) { y = Relu(x) z = Neg(x) }")
    report = lockstep.diff(original, parse(f"(float[4,16] x) => {text}"), X)
    assert (report.verdict, json.loads(report.to_json())["verdict"]) == (verdict, verdict)
    assert words in str(report)


def test_sequences_strings_and_empty_tensors():
    def model(op):
        return parse(
            f"""(float[4,16] x, float[0] e) => (seq(float[4,16]) s, string[4,16] t, float[0] n) {{
                [op] a = {op}(x)  s = SequenceConstruct(x, a)  t = Cast<to=8>(a)  n = Relu(e) }}"""
        )

    feeds = {**X, "e": np.empty(0, np.float32)}
    assert lockstep.diff(model("Abs"), model("Abs"), feeds).verdict == "ok"
    report = lockstep.diff(model("Abs"), model("Neg"), feeds)
    assert (summary(report), report.partings[0].reaches) == ([("wrong", None, ["op"])], ["s", "t"])


def test_the_data_set_that_shows_the_change_is_reported():
    original, copy = (parse(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Relu", "Abs"))
    report = lockstep.diff(original, copy, [{"x": np.float32([1, 2])}, {"x": np.float32([1, -2])}])
    assert (report.verdict, report.data_set) == ("wrong", 1)


@needs_published
@pytest.mark.parametrize("name", [name for name in PUBLISHED if name in ("mnist-cntk", "silero-vad", "sklearn-trees")])
def test_published_models_survive_the_optimiser(name, tmp_path):
    model = onnx.load(faults.PUBLISHED / name / "model.onnx")
    assert lockstep.diff(model, optimized(model, tmp_path), faults.published_inputs(name)).verdict == "ok"


def test_the_command(tmp_path):
    copy = altered(network(), "w2", nudge)
    copy.graph.node[4].name = "fc2\x1b[2J"
    other = parse("(float[3] x) => (float[3] y) { y = Relu(x) }")
    for name, model in {"a": network(), "b": copy, "other": other}.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
    same = lockstep_command("diff", "a.onnx", "a.onnx", cwd=tmp_path)
    assert (same.returncode, same.stdout.split()[0]) == (0, "OK")
    changed = lockstep_command("diff", "a.onnx", "b.onnx", "--json", "r.json", "--samples", 2, cwd=tmp_path)
    assert (changed.returncode, changed.stdout.split()[0]) == (1, "WRONG")
    assert "MatMul 'fc2\\x1b[2J'" in changed.stdout
    assert json.loads((tmp_path / "r.json").read_text())["findings"][0]["nodes"] == ["fc2\x1b[2J"]
    unfit = lockstep_command("diff", "a.onnx", "other.onnx", cwd=tmp_path)
    assert (unfit.returncode, "other.onnx does not take the original's inputs" in unfit.stdout) == (1, True)
    for arguments, words in [
        (["absent.onnx"], "absent.onnx"),
        (["b.onnx", "--max-error", "nan"], "positive number"),
    ]:
        refused = lockstep_command("diff", "a.onnx", *arguments, cwd=tmp_path)
        assert (refused.returncode, words in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)


def test_a_folded_factor_that_is_mostly_one_is_no_edit(tmp_path):
    factors = np.float32([1, 1, 50, 1]).reshape(4, 1, 1)
    model = parse(
        "(float[1,3,5,5] x) => (float[1,4,3,3] y) { [conv] c = Conv(x, w)  [scale] y = Mul(c, factors) }",
        w=(4, 3, 3, 3),
        factors=factors,
    )
    copy, feeds = optimized(model, tmp_path), {"x": normal(1, 3, 5, 5)}
    assert lockstep.diff(model, copy, feeds).verdict == "ok"
    (folded,) = copy.graph.initializer
    nudged = altered(copy, folded.name, lambda weight: np.multiply(weight[0, 0], 1.01, out=weight[0, 0]))
    assert lockstep.diff(model, nudged, feeds).verdict == "wrong"
