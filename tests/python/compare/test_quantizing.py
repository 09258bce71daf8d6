"""`lockstep precision --to int8` and `int4`. The written file and the printed code both go through ONNX Runtime."""

import contextlib
import copy
import json
import logging
import os

import numpy as np
import onnx
import pytest

import lockstep
from compare.quantised import convnet, cosine, images, mlp, quantised, reader, rows, run, standard
from graphs import lockstep_command, normal, parse

COSINE = {"to": "int8", "metric": "cosine", "max_error": 0.01}


def as_printed(model, report, sets, folder):
    """The model that the report's last lines make."""
    text = str(report)
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        exec(text[text.index("nodes_to_exclude = ") :], {"model": copy.deepcopy(model), "reader": reader(sets)})
    return onnx.load(folder / "quantized.onnx")


def assert_meets_the_limit(model, report, feeds, folder):
    (right, *_) = run(model, feeds)
    for made in (report.written, as_printed(model, report, [feeds], folder)):
        assert 0 < 1 - cosine(right, run(made, feeds)[0]) <= report.max_error
    onnx.checker.check_model(report.written, full_check=True)


@pytest.mark.parametrize("method", ["static", "dynamic"])
def test_the_one_weak_node_is_left_alone(method, tmp_path):
    model, feeds = mlp(), rows(64)
    report = lockstep.precision(model, feeds, **COSINE, method=method, output=tmp_path / "out.onnx")
    assert (report.verdict, report.nodes_to_exclude, report.quantized_with_weights) == ("imprecise", ["fc3"], 3)
    assert report.unblocked_accuracy[0].cosine < 0.9
    assert_meets_the_limit(model, report, feeds, tmp_path)
    held = {"x": feeds["x"][3::4]}
    assert (report.held_back.which, report.held_back.independent) == ("16 of 64 rows", True)
    assert report.held_back.accuracy[0].cosine == pytest.approx(
        cosine(run(model, held)[0], run(report.written, held)[0]), abs=1e-6
    )


def test_inputs_that_are_kept_back_do_not_calibrate_unless_they_must(tmp_path):
    model, sets = mlp(), [rows(32, seed) for seed in range(4)]
    sets[3]["x"] *= 10
    report = lockstep.precision(model, sets, **COSINE | {"max_error": 0.02}, output=tmp_path / "out.onnx")
    held = report.held_back
    assert (held.which, held.independent) == ("1 of 4 data sets", False)
    assert held.first_accuracy[0].cosine < 0.98 <= held.accuracy[0].cosine
    assert "fitted to them too" in str(report)


def test_int4_in_a_branch_with_external_data(tmp_path):
    """The first row of `w2` meets only zeros, and sets the scales of its block."""
    w2 = normal(32, 32, seed=2) / 6
    w2[0] = 30
    model = parse(
        """(float[N,32] x, bool deep) => (float[N,10] y) {
            [fc1] a = MatMul(x, w1)  b = Mul(a, mask)
            c = If(deep) <then_branch = t () => (float[N,32] u) { u = MatMul(b, w2) },
                          else_branch = e () => (float[N,32] v) { v = Neg(b) }>
            [fc3] y = MatMul(c, w3) }""",
        w1=normal(32, 32, seed=1) / 6,
        mask=np.float32(np.arange(32) > 0),
        w2=w2,
        w3=(32, 10),
    )
    (tmp_path / "in").mkdir()
    onnx.save(copy.deepcopy(standard(model)), tmp_path / "in/m.onnx", save_as_external_data=True, size_threshold=512)
    before, feeds = sorted(os.listdir(tmp_path / "in")), rows(16) | {"deep": np.array(True)}
    options = COSINE | {"to": "int4", "max_error": 0.03}
    report = lockstep.precision(tmp_path / "in/m.onnx", feeds, **options, output=tmp_path / "out.onnx")
    assert (report.method, report.nodes_to_exclude, report.held_back) == ("weights", ["u"], None)
    assert "none could be kept back" in str(report)
    assert [node.op_type for node in onnx.load(report.written).graph.node].count("MatMulNBits") == 2
    assert sorted(os.listdir(tmp_path / "in")) == before
    assert_meets_the_limit(model, report, feeds, tmp_path)


@pytest.mark.parametrize(("method", "name", "expected"), [("static", "same", "e"), ("dynamic", "", "e_MatMul")])
def test_nodes_that_share_a_name_or_have_none(method, name, expected, tmp_path):
    model, feeds = mlp(), rows(64)
    for node in model.graph.node:
        node.name, node.op_type = name, node.op_type.replace("MatMul", "Gemm")
    report = lockstep.precision(model, feeds, **COSINE, method=method, output=tmp_path / "out.onnx")
    assert (report.nodes_to_exclude, report.needs_names) == ([expected], True)
    (right,) = run(mlp(), feeds)
    for made in (report.written, as_printed(model, report, [feeds], tmp_path)):
        assert 0 < 1 - cosine(right, run(made, feeds)[0]) <= 0.01


def test_labels_alone_can_be_the_metric(tmp_path):
    model, feeds = convnet(), images(200)
    centring = onnx.numpy_helper.to_array(model.graph.initializer[-1]) - run(model, feeds)[0].mean(axis=0)
    model.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(centring, "b3"))  # So that every label occurs.
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["y"], ["label"], "best", axis=1, keepdims=0))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["N"]))
    with pytest.raises(lockstep.LockstepError, match="'cosine' needs an output of floats"):
        lockstep.precision(model, feeds, **COSINE)
    options = {"to": "int8", "metric": "top1", "max_error": 0.05, "per_tensor": True}
    report = lockstep.precision(model, feeds, **options, output=tmp_path / "out.onnx")
    assert ("conv2" in report.nodes_to_exclude, report.quantized_with_weights) == (True, 2)
    assert report.unblocked_accuracy[0].top1 < 0.95
    assert report.accuracy[0].top1 == pytest.approx(np.mean(run(model, feeds)[0] == run(report.written, feeds)[0]))
    assert report.accuracy[0].top1 >= 0.95


def test_what_cannot_be_quantised(tmp_path):
    feeds = rows(8)
    with pytest.raises(lockstep.LockstepError, match="is quantised already"):
        lockstep.precision(quantised(mlp(), "weights", [], tmp_path), feeds, to="int8")
    with pytest.raises(lockstep.LockstepError, match="nothing to quantise: the method 'weights' takes only"):
        lockstep.precision(convnet(), images(2), to="int4")
    # ONNX Runtime has no Tan for doubles, so it cannot calibrate.
    text = "(float[N,32] x) => (float[N,8] y) { a = Cast<to=11>(x) b = Tan(a) c = Cast<to=1>(b) y = MatMul(c, w) }"
    with pytest.raises(lockstep.LockstepError, match=r"quantize_static fails on the model: .*Tan"):
        lockstep.precision(standard(parse(text, w=(32, 8))), feeds, to="int8", output=tmp_path / "out.onnx")
    report = lockstep.precision(standard(parse(text, w=(32, 8))), feeds, to="int4", output=tmp_path / "out.onnx")
    assert (report.verdict, "ONNX Runtime cannot run it" in str(report)) == ("failed", True)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "int4", "method": "static"}, "int4 is for the weights alone"),
        ({"to": "int8", "method": "magic"}, "must be static, dynamic or weights"),
        ({"to": "int8", "block_size": 32}, "--block-size does not go with the method 'static'"),
        ({"to": "int4", "block_size": 33}, "a power of two"),
        ({"to": "int8", "op_types": "MatMul"}, "must be a list of operators"),
        ({"to": "int8", "metric": "mse"}, "must be max, cosine, top1 or kl"),
        ({"per_tensor": True}, "--per-tensor is for int8 and int4"),
        ({"to": "bfloat16", "output": "out.onnx"}, "makes no bfloat16 models"),
        ({"output": "out.json"}, "give it the suffix .onnx"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        lockstep.precision(mlp(), rows(2), **options)


def test_the_command_writes_no_model_that_misses_its_limit(tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **rows(8))
    (tmp_path / "out.onnx").write_text("old")
    command = ["precision", "m.onnx", "--inputs", "x.npz", "--to", "int8", "--metric", "kl", "--output"]
    reports = ["--json", "r.json", "--html", "r.html", "--node-data", "nodes"]
    done = lockstep_command(*command, "out.onnx", "--max-error", "1e-12", *reports, cwd=tmp_path)
    assert (done.returncode, done.stderr, (tmp_path / "out.onnx").read_text()) == (1, "", "old")
    assert done.stdout.startswith("WRONG  m.onnx in int8, static: no list that leaves any weights quantised")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["format"], report["written"], report["damage"]["nodes"][0]["name"]) == (1, None, "fc3")
    costs = json.loads((tmp_path / "nodes/cost.json").read_text())["results"]
    assert costs == {node["name"]: {"value": node["cost"]} for node in report["damage"]["nodes"]}
    assert "<h1>WRONG</h1>" in (tmp_path / "r.html").read_text()
    done = lockstep_command(*command, "m.onnx", cwd=tmp_path)
    assert (done.returncode, "it is an input" in done.stderr) == (2, True)
