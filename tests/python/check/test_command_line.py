"""`lockstep check`, `probe` and `reduce`, as a user runs them."""

import json
import pickle
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, honest, scaled
from graphs import lockstep_command, normal, parse, summary
from lockstep._cli.main import main

MODEL = parse(
    """(float[N,16] secret_input) => (float[N,24] y) {
        [secret_dense] d = MatMul (secret_input, secret_weight)
        [secret_tanh] t = Tanh (d)
        [secret_exp] y = Exp (t)
    }""",
    secret_weight=(16, 24),
)
FEEDS = {"secret_input": normal(5, 16)}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("inputs.npz", **FEEDS)
    return tmp_path


def test_the_verdict_comes_first_and_the_json_keeps_the_contract(files):
    result = lockstep_command("check", "model.onnx", "--shape", "secret_input=3x16", "--json", "out/report.json")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("OK  model.onnx on onnxruntime") and "\x1b" not in result.stdout
    report = json.loads(Path("out/report.json").read_text())
    assert (report["format"], report["verdict"], report["findings"]) == (1, "ok", [])
    assert report["inputs"][0]["shape"] == [3, 16]


def test_a_finding_in_json_has_its_keys_and_no_nan():
    report = json.loads(lockstep.check(MODEL, FEEDS, Planted(["secret_tanh"], scaled(np.nan))).to_json())
    (finding,) = report["findings"]
    assert [finding[key] for key in ("verdict", "cause", "nodes")] == ["wrong", "kernel", ["secret_tanh"]]
    assert (finding["evidence"]["worst"]["got"], finding["evidence"]["worst"]["error"]) == ("nan", None)


def _external(location):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def _checkpoint():
    with zipfile.ZipFile("checkpoint.zip", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return Path("checkpoint.zip").read_bytes()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "no such file"),
        (lambda: b"", "empty"),
        (lambda: MODEL.SerializeToString()[:700], "truncated"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (lambda: pickle.dumps({"weight": 1}, 2), "PyTorch checkpoint"),
        (_checkpoint, "PyTorch checkpoint"),
        (lambda: _external("weights.bin"), "external data file 'weights.bin': there is no such file"),
        (lambda: _external("../weights.bin"), "leaves the model's folder"),
        (lambda: parse("(float[2] x) => (float[2] y) { a = Neg (y)  y = Neg (a) }").SerializeToString(), "cycle"),
    ],
)
@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_model_gets_one_message(files, capsys, command, contents, message):
    if contents:
        Path("bad.onnx").write_bytes(contents())
    assert main([command, "bad.onnx"]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert "bad.onnx" in error and message in error


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": normal(5, 16)}, "no input 'other'; it takes 'secret_input' (float32[N,16])"),
        ({"secret_input": np.full((5, 16), "a")}, "is string[5,16], but the model expects float32[N,16]"),
        ({"secret_input": normal(5, 17)}, "is float32[5,17], but the model expects float32[N,16]"),
        ({"secret_input": np.array([{}], object)}, "pickle"),
        ({}, "secret_input"),
    ],
)
@pytest.mark.parametrize("command", ["check", "run"])
def test_bad_inputs_say_what_was_expected(files, capsys, command, arrays, message):
    np.savez("bad.npz", **arrays)
    assert main([command, "model.onnx", "--inputs", "bad.npz"]) == 2
    error = capsys.readouterr().err
    assert "bad.npz" in error and message in error


def test_inputs_that_both_sides_refuse_are_the_users_fault():
    model = parse("(int64[1] i) => (float[1] y) { [pick] y = Gather (table, i) }", table=(3,))
    with pytest.raises(lockstep.LockstepError, match=r"Gather 'pick'.*7"):
        lockstep.check(model, {"i": np.array([7])})


def test_names_stay_text_in_the_terminal_and_in_file_names(tmp_path):
    name = "../../up\x1b[2J\nOK  forged"
    model = parse("(float[4] x) => (float[4] y) { y = Exp (x) }")
    model.graph.node[0].name = name
    report = lockstep.check(model, None, Planted([name], scaled(2)), reproducer=tmp_path)
    assert "\x1b" not in str(report) and "\nOK" not in str(report)
    assert [path.name for path in tmp_path.iterdir()] == ["test_1_wrong_Exp"]


def test_a_reproducer_is_tiny_and_keeps_nothing_private(tmp_path):
    def runtime(model, feeds, optimize):
        products = [node.name for node in model.graph.node if node.op_type == "MatMul"]
        return Planted(products or ["none"], scaled(1.5))(model, feeds, optimize)

    (finding,) = lockstep.check(MODEL, FEEDS, runtime, reproducer=tmp_path, anonymize=True).findings
    small = finding.reproducer
    assert (small.confirmed, small.original_values, small.evidence.total) == (True, [], 1)
    for path in tmp_path.rglob("*.*"):
        assert b"secret" not in path.read_bytes(), path
    assert lockstep.check(small.folder, outputs=small.folder).verdict == "ok"
    assert lockstep.check(small.folder, runtime=runtime).verdict == "wrong"


def test_recorded_outputs_are_judged_by_noise_and_probes_by_node(files, capsys):
    def record(path, runtime):
        model = onnx.load(path)
        np.savez(
            "recorded.npz", **dict(zip([o.name for o in model.graph.output], runtime(model, FEEDS, True), strict=True))
        )
        return main(["check", "model.onnx", "--inputs", "inputs.npz", "--outputs", "recorded.npz", "--json", "r.json"])

    def blamed():
        return [(f["cause"], f["nodes"]) for f in json.loads(Path("r.json").read_text())["findings"]]

    faulty = Planted(["secret_tanh"], scaled(1.001))
    assert record("model.onnx", honest) == 0
    assert (record("model.onnx", faulty), blamed()) == (1, [(None, [])])
    assert "Next: lockstep probe model.onnx" in capsys.readouterr().out
    assert main(["probe", "model.onnx", "--output", "probe.onnx"]) == 0
    assert record("probe.onnx", honest) == 0
    assert (record("probe.onnx", faulty), blamed()) == (1, [("kernel", ["secret_tanh"])])


def test_a_float16_probe_may_hide_digits():
    model = parse("(float16[512] x) => (float16[512] y) { a = Add (x, big)  y = Sub (a, big) }", big=np.float16(500))
    x = normal(512, dtype=np.float16)
    assert summary(lockstep.check(model, {"x": x}, outputs={"a": x + np.float16(500), "y": x})) == []


def test_reduce_shrinks_while_the_users_command_holds(files, capsys):
    assert main(["reduce", "model.onnx", "--while", "grep -q Tanh", "--output", "small"]) == 0
    small = onnx.load("small/model.onnx")
    assert [node.op_type for node in small.graph.node] == ["Tanh"]
    assert [dim.dim_value for dim in small.graph.input[0].type.tensor_type.shape.dim] == [1, 1]
    assert "No original value remains" in capsys.readouterr().out
    assert main(["reduce", "model.onnx", "--while", shlex.join([sys.executable, "-c", "exit(3)"])]) == 2
    assert "exited 3" in capsys.readouterr().err
