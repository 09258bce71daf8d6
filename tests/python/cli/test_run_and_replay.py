"""`lockstep run` and `lockstep replay`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.parser import parse_model

import backend_cases
from lockstep import cases, runtimes
from lockstep._check.replaying import replay_case
from lockstep._cli.main import main

HEAD = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 1]>'
TEXT = f"{HEAD} g (float[N] x) => (float[N] file) <float w = {{2}}> {{m = Mul(x, w)  file = Exp(m)}}"
MODEL = parse_model(TEXT)
X = np.linspace(-1, 1, 20, dtype=np.float32)
Y = np.exp(2 * X.astype(np.float64)).astype(np.float32)


@pytest.fixture
def lockstep(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=X)

    def run(line):
        code = main(line.split())
        return code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("form", ["protobuf", "zip", "compressed_zip", "folder", "text"])
def test_run_takes_a_model_in_any_form(form, lockstep, tmp_path):
    (tmp_path / "model").write_text(TEXT) if form == "text" else cases.save_model(MODEL, "model", form)
    code, text = lockstep("run model --inputs x.npz --output y.npz --threads 1")
    assert (code, text[:28]) == (0, "file: float32[20] from 0.135")
    assert_allclose(np.load("y.npz")["file"], Y, rtol=1e-6, strict=True)


def test_run_uses_a_test_cases_inputs_and_saves_what_replay_passes(lockstep):
    cases.export_as_test_case(MODEL, [{"x": X}, {"x": X[:3]}], [Y, Y[:3]], "a", ".")
    assert lockstep("run test_a --exact --output y.npz --save-intermediate nodes")[0] == 0
    assert_allclose(np.load("y.npz")["file"], np.exp(2 * X.astype(np.float64)), rtol=1e-14, strict=True)
    assert len(cases.load_data_sets("nodes/test_node_1_Exp")) == 2
    assert lockstep("replay nodes") == (0, "OK  nodes on onnxruntime: 2 of 2 cases passed\n")


def test_run_generates_inputs_and_writes_every_kind_of_output_without_pickles(lockstep):
    model = parse_model(f"""{HEAD} g (float[N,2] x) => (text, narrow, list, scores) {{
        text = Cast <to = 8> (x)  narrow = Cast <to = 16> (x)  list = SequenceConstruct(x, x)
        scores = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (x)}}""")
    onnx.save(model, "model.onnx")
    code, text = lockstep("run model.onnx --shape x=3x2 --output y.npz")
    assert (code, text[:28]) == (0, "Generated 'x': float32[3,2],")
    saved = np.load("y.npz")
    assert_array_equal(saved["scores"], saved["list/1"])
    assert saved["scores/keys"].tolist() == ["a", "b"]
    assert_allclose([saved["narrow"], saved["text"].astype(float)], [saved["list/0"]] * 2, rtol=2**-8)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx: there is no such file"),
        ("run empty --inputs x.npz", "holds neither model.onnx nor __MODEL_PROTO"),
        ("run m.onnx --inputs wide.npz", "the input 'x': at [0], 1e+40 does not fit float32"),
        ("run m.onnx --save-intermediate m.onnx", "cannot write the folder m.onnx"),
        ("replay absent", "no such folder"),
        ("replay .", "holds no test case"),
    ],
)
def test_bad_input_gets_one_message(line, message, lockstep):
    onnx.save(MODEL, "m.onnx")
    np.savez("wide.npz", x=np.full(20, 1e40))
    Path("empty").mkdir()
    code, text = lockstep(line)
    assert code == 2
    assert message in text


def test_replay_reports_each_case_and_goes_on(lockstep, tmp_path):
    for name, outputs in {"good": Y, "tampered": Y + (X == 1), "short": Y[:3], "bare": [], "damaged": Y}.items():
        cases.export_as_test_case(MODEL, X, outputs, name, "suite/deep")
    (tmp_path / "suite/deep/test_damaged/test_data_set_0/input_0.pb").write_bytes(b"\xff")
    cases.export_as_test_case(parse_model(f"{HEAD} g (float[N] x) => (y) {{y = Nope(x)}}"), X, X, "unknown", "suite")
    code, text = lockstep("replay suite --runtime lockstep")
    assert code == 1
    assert text.startswith("WRONG  suite on lockstep: 1 of 6 cases passed")
    for part in ("1 of 20 elements, worst at [19]", "suspect the stored", "but float32[3] is stored", "input_0.pb"):
        assert part in text
    assert "1 passed, 2 wrong, 1 failed, 1 unreadable, 1 unjudged" in text
    assert lockstep("replay suite/deep/test_tampered --runtime lockstep --atol 1.5")[0] == 0


@pytest.mark.parametrize(
    ("stored_scale", "runtime_scale", "stated", "outcome"),
    [
        (1, 1 + 2e-7, None, "passed"),
        (1, 1.0005, None, "wrong"),  # The suite's tolerance would let this through.
        (1.0005, 1, None, "passed"),  # Stored to a few digits.
        (1.01, 1, None, "wrong"),
        (1, 1.01, '{"rtol": 0.02}', "passed"),
        (1, 1, '{"rtol": "much"}', "unreadable"),
    ],
)
def test_replay_lets_the_oracle_tell_rounding_from_a_fault(stored_scale, runtime_scale, stated, outcome, tmp_path):
    folder = cases.export_as_test_case(MODEL, X, Y * np.float32(stored_scale), "a", tmp_path)
    if stated:
        (tmp_path / "test_a/data.json").write_text(stated)
    runtime = runtimes.resolve(lambda model, feeds, optimize: [Y * np.float32(runtime_scale)])
    assert replay_case(folder, runtime).outcome == outcome


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("test_dft_inverse", "passed"), ("test_gru_defaults", "passed"), ("test_bernoulli_seed", "unjudged")],
)
def test_replay_of_backend_cases_on_a_correct_runtime(name, outcome, tmp_path):
    model, [(feeds, outputs)] = next(case for case in backend_cases.cases("node") if case.name == name).load()
    folder = cases.export_as_test_case(model, feeds, outputs, "a", tmp_path)
    assert replay_case(folder, runtimes.resolve("lockstep", isolate=False)).outcome == outcome
