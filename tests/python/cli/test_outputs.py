"""No command loses a file: not its inputs, not its other outputs, and not what it finds in a folder."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lockstep
from graphs import lockstep_command, normal, parse
from lockstep import cases
from lockstep._cli import old_converters
from lockstep._cli.main import main

X = normal(2, 32)


def model():
    return parse("(float[2,32] x) => (float[2,32] y) { t = Add(x, w)  y = Neg(t) }", w=np.ones(32, np.float32))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def run(line):
    return main(shlex.split(line))


def off_by_one(model, feeds, optimize):
    outputs = lockstep.Evaluator(model).run(None, feeds)
    negated = {node.output[0] for node in model.graph.node if node.op_type == "Neg"}
    return [y + (info.name in negated) for info, y in zip(model.graph.output, outputs, strict=True)]


@pytest.fixture(autouse=True)
def files(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    onnx.save(model(), "m.onnx")
    onnx.save(model(), "external.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    cases.save_model(model(), "archive", "folder")
    cases.export_as_test_case(model(), [{"x": X}, {"x": -X}], [-(X + 1), X - 1], "a", ".")
    np.savez("x.npz", x=X)
    Path("x.json").write_text(json.dumps({"x": X.tolist()}))
    Path("y.json").write_text(json.dumps({"y": (-(X + 1)).tolist()}))
    Path("old.json").write_text('{"format": 1, "kind": "suite", "groups": [], "models": []}')
    os.symlink("m.onnx", "soft")
    os.link("m.onnx", "hard")
    os.symlink(".", "here")


@pytest.mark.parametrize(
    "line",
    [
        *(f"check m.onnx --json {name}" for name in ("m.onnx", "soft", "hard", "here/test_a/../m.onnx")),
        "check soft --html m.onnx",
        "check external.onnx --junit weights",
        "check archive --json archive/w",
        "check test_a --json test_a/test_data_set_1/input_0.pb",
        "check m.onnx --inputs x=x.json --json x.json",
        "check m.onnx --inputs x.npz --outputs y.json --json y.json",
        "run m.onnx --inputs x.npz -o x.npz",
        "diff m.onnx external.onnx --json weights",
        "precision m.onnx --inputs x.json --json x.json",
        "bench m.onnx --json hard",
        "probe m.onnx -o soft",
        "probe test_a -o test_a/model.onnx",
        "reduce test_a --while true -o test_a",
        "reduce m.onnx --inputs test_a --while true -o test_a",
        "convert m.onnx --opset 18 -o m.onnx",
        "convert external.onnx --opset 18 -o weights",
        "convert m.onnx --to mxnet --inputs x.json -o x.json",
        "suite . --json weights",
        "suite m.onnx --store hard",
        "suite m.onnx --baseline old.json --json old.json",
        "fuzz --baseline old.json --json old.json",
        "fuzz external.onnx --junit weights",
    ],
)
def test_an_input_is_no_output(line, capsys):
    before = contents()
    assert run(line) == 2
    assert "would be lost" in capsys.readouterr().err
    assert contents() == before


def test_nor_is_it_for_the_old_converters_and_the_functions(capsys):
    assert old_converters.onnx_to_caffe2(["m.onnx", "-o", "net.pb", "--init-net-output", "init.pb"]) == 0
    lockstep.Evaluator("m.onnx", save_intermediate="nodes").run(None, {"x": X})
    before = contents()
    assert old_converters.onnx_to_caffe2(["m.onnx", "-o", "new.pb", "--init-net-output", "hard"]) == 2
    assert old_converters.caffe2_to_onnx(["net.pb", "--caffe2-init-net", "init.pb", "-o", "init.pb"]) == 2
    assert run("check net.pb --json net.pb") == run("run nodes/test_node_1_Neg --save-intermediate nodes") == 2
    assert capsys.readouterr().err.count("which would be lost") == 4
    for call in (
        lambda: lockstep.convert("m.onnx", "soft", opset=18),
        lambda: cases.save_model("external.onnx", "weights"),
        lambda: cases.save_model("archive", "archive", "folder"),
        lambda: lockstep.suite("m.onnx", store="m.onnx"),
        lambda: lockstep.Evaluator("nodes/test_node_0_Add", save_intermediate="nodes"),
    ):
        with pytest.raises(lockstep.LockstepError, match="which would be lost"):
            call()
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check m.onnx --json out --html here/out", "cannot write both"),
        ("check m.onnx --json out --junit out/report.xml", "cannot write both"),
        ("check m.onnx --json out --reproducer out/small", "cannot write both"),
        ("suite m.onnx --json out --store out", "cannot write both"),
        ("fuzz --json out --output out", "cannot write both"),
        ("check m.onnx --json test_a", "it is a folder"),
        ("check m.onnx --json new/", "it is a folder"),
        ("check m.onnx --html x.npz/report.html", "Not a directory"),
        (f"diff m.onnx m.onnx --json new/{'n' * 300}", "too long"),
        ("check m.onnx --reproducer x.npz", "it is a file"),
        ("reduce m.onnx --while 'touch ran' -o x.npz/small", "Not a directory"),
        ("check m.onnx --json report.html", "suffix .json"),
        ("suite m.onnx --junit report.json", "suffix .xml"),
        ("run m.onnx -o y.npy", "suffix .npz"),
        ("probe m.onnx -o probe.onnxtxt", "suffix .onnx"),
        ("convert m.onnx --opset 18 -o new.zip", "suffix .onnx"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(line, message, capsys):
    before = sorted(os.listdir())
    assert run(line) == 2
    out, error = capsys.readouterr()
    assert out == "" and message in error
    assert sorted(os.listdir()) == before


def test_a_report_may_lie_beside_the_inputs_and_replace_an_earlier_one():
    os.symlink("archive/report.json", "link.json")
    for _ in range(2):
        assert run("check archive --runtime lockstep --json link.json --junit /dev/null --html /dev/null") == 0
        mode = Path("link.json").stat().st_mode & 0o777
        os.chmod("link.json", 0o600)
    assert mode == 0o600 and os.path.islink("link.json")
    assert json.loads(Path("archive/report.json").read_text())["verdict"] == "ok"


needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it stands for a disk that fills up")


@needs_full_device
@pytest.mark.parametrize("command", ["check m.onnx", "suite m.onnx -j1", "fuzz --count 1 --only Relu -j1"])
def test_a_failed_write_costs_only_that_file(command, capsys):
    assert run(f"{command} --runtime lockstep --json /dev/full --junit report.xml") == 2
    out, error = capsys.readouterr()
    assert out.startswith("OK  ") and "cannot write /dev/full" in error
    assert "<testsuite" in Path("report.xml").read_text()
    if command.startswith("suite"):
        assert run(f"{command} --runtime lockstep") == 0
        assert "1 result came from an earlier run" in capsys.readouterr().err
        assert not contents(os.environ["XDG_CACHE_HOME"])


def test_a_reproducer_that_cannot_be_written_costs_no_report():
    def runtime(*arguments):
        Path("small").write_text("It was free when the check began.")
        return off_by_one(*arguments)

    with pytest.warns(UserWarning, match="cannot write small"):
        report = lockstep.check("m.onnx", runtime=runtime, reproducer="small")
    assert (report.verdict, report.findings[0].reproducer.folder) == ("wrong", None)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("fuzz --index 0 --only Relu --runtime lockstep -j1 --json out", 0),
        ("check m.onnx --runtime lockstep --junit /dev/stdout --json out", 0),
        ("check m.onnx --inputs x.npz --outputs wrong.npz --json out", 1),
        ("run m.onnx -o out", 0),
    ],
)
def test_a_closed_pipe_changes_nothing(line, code):
    np.savez("wrong.npz", y=X)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "lockstep", *line.split()]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert result.returncode == code and b"rror" not in result.stderr
    assert os.path.getsize("out") > 100


def test_a_report_on_standard_output_does_not_replace_the_file_that_it_goes_to():
    subprocess.run(f"{sys.executable} -m lockstep diff m.onnx m.onnx --json /dev/stdout > log", shell=True, check=True)
    report, end = json.JSONDecoder().raw_decode(text := Path("log").read_text())
    assert report["verdict"] == "ok" and text[end:].startswith("\nOK  ")


def test_run_keeps_every_data_set():
    assert run("run test_a -o y.npz") == 0
    saved = np.load("y.npz")
    assert list(saved) == ["y", "test_data_set_1/y"]
    assert_array_equal(list(saved.values()), [-(X + 1), X - 1])


def test_reduce_replaces_only_what_it_wrote(capsys):
    before = contents("test_a")
    assert run("reduce m.onnx --while true -o test_a") == 2
    assert contents("test_a") == before

    Path("small").mkdir()
    Path("small/notes.txt").write_text("mine")
    for operator in ("Add", "Neg"):
        assert run(f"reduce m.onnx --while 'grep -q {operator}' -o small") == 0
        assert [node.op_type for node in onnx.load("small/model.onnx").graph.node] == [operator]
    assert Path("small/notes.txt").read_text() == "mine"

    Path("small/test_data_set_0/input_0.pb").write_bytes(b"mine")
    before = contents("small")
    assert run("reduce m.onnx --while true -o small") == 2
    assert "small/test_data_set_0/input_0.pb would be lost" in capsys.readouterr().err
    assert contents("small") == before


def test_a_reproducer_gives_way_to_one_that_is_edited_or_being_checked():
    def folder(source):
        return lockstep.check(source, runtime=off_by_one, reproducer="small").findings[0].reproducer.folder

    first = "small/test_1_wrong_Neg"
    assert [folder("m.onnx"), folder("m.onnx"), folder(first)] == [first, first, f"{first}_2"]
    Path(first, "repro.py").write_text("# filled in")
    assert folder("m.onnx") == f"{first}_2"
    assert Path(first, "repro.py").read_text() == "# filled in"


def test_saving_each_node_leaves_the_users_own_case_alone():
    before = contents(Path("test_a").rename("test_node_0_Add"))
    assert run("run m.onnx --save-intermediate .") == 2
    assert contents("test_node_0_Add") == before


def test_exporting_again_keeps_the_users_files_in_a_data_set():
    Path("test_a/test_data_set_1/notes.txt").write_text("mine")
    cases.export_as_test_case(model(), X, X, "a", ".", append=True)
    before = contents("test_a")
    assert before[Path("test_a/test_data_set_1/notes.txt")] == b"mine" and len(cases.load_data_sets("test_a")) == 3
    with pytest.raises(lockstep.LockstepError, match=r"also holds notes\.txt"):
        cases.export_as_test_case(model(), X, X, "a", ".")
    assert contents("test_a") == before


def test_a_saved_model_is_what_its_suffix_says():
    cases.save_model("m.onnx", "m.zip")
    assert Path("m.zip").read_bytes().startswith(b"PK") and cases.load_model("m.zip") == model()
    with pytest.raises(lockstep.LockstepError, match=r"suffix \.onnx"):
        cases.save_model("m.onnx", "m.json")


def test_the_reproducer_of_an_unknown_operator_runs_until_the_runtime_has_it():
    onnx.save(parse("(float[3] x) => (float[3] y) { y = custom.Mystery(x) }"), "unknown.onnx")
    result = lockstep_command("check", "unknown.onnx", "--reproducer", "small")
    assert result.returncode == 1 and result.stdout.startswith("FAILED")
    (folder,) = Path("small").iterdir()
    assert "no right outputs" in (folder / "report.md").read_text()
    script = [sys.executable, folder / "repro.py"]
    assert subprocess.run(script, capture_output=True, check=False).returncode == 1
    known = onnx.load(folder / "model.onnx")
    known.graph.node[0].domain, known.graph.node[0].op_type = "", "Identity"
    onnx.save(known, folder / "model.onnx")
    assert subprocess.run(script, capture_output=True, check=False).returncode == 0
