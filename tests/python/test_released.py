"""What a release has stored still opens, whole. The files are as that release wrote them: never regenerate them."""

import importlib.resources
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest

import lockstep
from lockstep import cases

RELEASED = Path(__file__).parents[1] / "data" / "released" / "af35989"
REPRODUCER = "repro/test_1_wrong_Add_LayerNormalization"
SKIP_LAYER_NORM, DIV_MUL, DIV_MUL_SHAPE = "e8efa0373fea", "95051d20ae63", "d139ae53b4f5"

needs_the_faults = pytest.mark.skipif(
    onnxruntime.__version__ != "1.32.0", reason="the files record the faults of onnxruntime 1.32.0"
)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def python(*arguments, code=0):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def command(line, code=0):
    return python("-m", "lockstep", *line.split(), code=code)


def read(path):
    return json.loads(Path(path).read_text())


def as_lists(values):
    assert all(array.dtype == np.float32 for array in values.values())
    return {name: array.tolist() for name, array in values.items()}


def keys_of(value, path=""):
    """The path of every key in a report, at any depth."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in {f"{path}.{name}", *keys_of(item, f"{path}.{name}")}}
    return set()


def test_the_test_case_has_its_model_and_both_data_sets():
    model, inputs, outputs = cases.load_test_case("test_mul", 1)
    assert onnx.load_from_string(model) == onnx.load("test_mul/model.onnx")
    assert (as_lists(inputs), as_lists(outputs)) == ({"x": [-1, -2]}, {"y": [-2, -6]})
    assert [(as_lists(x), as_lists(y)) for x, y in cases.load_data_sets("test_mul")] == [
        ({"x": [1, 2]}, {"y": [2, 6]}),
        ({"x": [-1, -2]}, {"y": [-2, -6]}),
    ]


def test_replay_reads_the_last_data_set_too():
    command("replay test_mul --runtime lockstep")
    shutil.copy("test_mul/test_data_set_0/output_0.pb", "test_mul/test_data_set_1")
    assert "test_mul" in command("replay test_mul --runtime lockstep", code=1)


@pytest.mark.parametrize("archive", ["model.zip", "compressed.zip", "archive"])
def test_an_archive_has_its_graph_and_its_weight(archive):
    model = cases.load_model(archive)
    assert onnx.printer.to_text(model) == onnx.printer.to_text(onnx.load("test_mul/model.onnx"))
    x = np.float32([5, -7])
    assert lockstep.Evaluator(archive).run(None, {"x": x})[0].tolist() == [10, -21]
    np.savez("x.npz", x=x)
    command(f"run {archive} --inputs x.npz --output y.npz")
    assert as_lists(dict(np.load("y.npz"))) == {"y": [10, -21]}


def test_the_reproducer_holds_the_right_values():
    _, inputs, outputs = cases.load_test_case(REPRODUCER)
    assert as_lists(inputs) == {"t1": [[[-2], [1]]], "t2": [[[1], [2]]]}
    assert outputs["t4"].tolist() == np.float32([[[-2.9999976], [0.7499977]]]).tolist()
    command(f"replay {REPRODUCER} --runtime lockstep")


@needs_the_faults
def test_the_reproducer_shows_its_fault():
    assert "'t4': 2 of 2 elements are wrong" in python(f"{REPRODUCER}/repro.py", code=1)
    assert "t4" in command(f"replay {REPRODUCER} --runtime onnxruntime", code=1)
    (finding,) = lockstep.check(REPRODUCER, runtime="onnxruntime").findings
    assert (finding.verdict, finding.cause, list(finding.nodes)) == ("wrong", "optimizer", ["n3", "n4"])


@pytest.mark.parametrize(("report", "schema"), [("check.json", "report"), ("suite.json", "suite")])
def test_a_report_fits_its_schema(report, schema):
    text = (importlib.resources.files("lockstep") / "schemas" / f"{schema}.schema.json").read_text("utf-8")
    jsonschema.validate(read(report), json.loads(text))


@needs_the_faults
def test_check_still_writes_every_key_and_the_same_finding():
    command("check zoo/residual-layernorm --json new.json --reproducer again", code=1)
    old, new = read("check.json"), read("new.json")
    assert keys_of(old) - keys_of(new) == set()
    assert (new["format"], new["verdict"]) == (1, "wrong")
    (was,), (now,) = old["findings"], new["findings"]
    for key in ("verdict", "cause", "nodes", "level", "rewrites"):
        assert now[key] == was[key]
    assert [{key: node[key] for key in was["details"][0]} for node in now["details"]] == was["details"]


@needs_the_faults
def test_the_suite_s_report_is_a_baseline_that_knows_every_finding():
    command("suite zoo --runtime onnxruntime --jobs 1 --baseline suite.json --json new.json")
    old, new = read("suite.json"), read("new.json")
    assert keys_of(old) - keys_of(new) == set()
    assert [group["key"] for group in new["groups"]] == [SKIP_LAYER_NORM, DIV_MUL]
    # A baseline finds its models by these, wherever they have moved.
    assert [model["digest"] for model in new["models"]] == [model["digest"] for model in old["models"]]
    results = [model["results"]["onnxruntime"] for model in new["models"]]
    assert [finding["new"] for result in results for finding in result["findings"]] == [False, False]


def test_the_suite_s_report_tells_what_has_been_fixed():
    report = lockstep.suite("zoo", [("onnxruntime", {"level": "off"})], jobs=1, baseline="suite.json")
    assert report.exit_code() == 0
    assert {group["key"] for group in report.to_dict()["baseline"]["fixed"]} == {SKIP_LAYER_NORM, DIV_MUL}


@needs_the_faults
def test_the_fuzzer_s_report_is_a_baseline_that_knows_both_groups():
    command("fuzz --seed 1 --only div_mul --count 40 --jobs 1 --no-output --baseline fuzz.json --json new.json")
    new = read("new.json")
    assert keys_of(read("fuzz.json")) - keys_of(new) == set()
    assert {group["key"]: group["known"] for group in new["groups"]} == {DIV_MUL: True, DIV_MUL_SHAPE: True}


@needs_the_faults
def test_the_store_is_added_to_and_gives_the_same_results():
    command("suite zoo --runtime onnxruntime --jobs 1 --store suite.store --json new.json", code=1)
    assert read("new.json")["models"] == read("suite.json")["models"]
    # Another build's results are kept but not trusted, since its verdicts may have been corrected since.
    old, new = (RELEASED / "suite.store").read_bytes(), Path("suite.store").read_bytes()
    assert new.startswith(old)
    assert len(new[len(old) :].split(b"\n")[1:]) == 3
