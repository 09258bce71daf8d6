"""`lockstep fuzz`, on our own engine and on planted faults."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import lockstep
from lockstep._cli.main import main

FAULTY = ["--runtime", "buggy", "--only", "Tanh", "Ceil", "Abs", "--count", "30", "--jobs", "1"]


def test_our_own_engine_passes():
    report = lockstep.fuzz("lockstep", count=500, seed=1, jobs=1)
    assert report.exit_code("refused") == 0, str(report)
    assert report.verdicts["ok"] > 480


def test_a_wrong_kernel_is_one_group_with_a_reproducer(planted, capsys):
    assert main(["fuzz", *FAULTY, "--json", "report.json", "--junit", "report.xml"]) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("WRONG  30 models of seed 0 on buggy: 1 group of findings")
    wrong, refused = json.loads(Path("report.json").read_text())["groups"]
    assert (wrong["kind"], wrong["operators"], wrong["cause"], wrong["reduced"]) == ("wrong", ["Tanh"], "kernel", True)
    assert (refused["kind"], refused["operators"], refused["reproducer"]) == ("refused", ["Ceil"], None)
    assert wrong["count"] > 3 and f"Next: python {wrong['reproducer']}/repro.py" in printed

    (folder,) = Path("fuzz-findings").iterdir()
    assert lockstep.check(folder, runtime="buggy").verdict == "wrong"
    assert lockstep.check(folder, runtime="lockstep").verdict == "ok"
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped"), suite.get("tests")) == ("1", "1", str(len(suite)))

    assert main(["fuzz", *FAULTY[:6], "--index", str(wrong["example"]), "--no-output"]) == 1
    assert "= Tanh (" in capsys.readouterr().out
    assert main(["fuzz", *FAULTY, "--baseline", "report.json", "--output", "none"]) == 0
    assert "no new bug found, and 1 known" in capsys.readouterr().out
    assert not os.path.exists("none")


def test_a_bad_rewrite_is_found_alike_on_any_number_of_workers(planted):
    one, two = (lockstep.fuzz(["eager", "lockstep"], only=["not_where"], count=25, jobs=jobs) for jobs in (1, 2))
    assert one.to_json() == two.to_json()
    (group,) = one.groups
    assert group.title == "Not + Where is wrong on eager (cause: optimizer)"
    assert one.verdicts.total() == 50


def test_a_crash_costs_one_model_and_a_refusal_is_no_pass(planted):
    report = lockstep.fuzz("buggy", only=["Floor"], count=1)
    assert (report.verdict, [group.title for group in report.groups]) == (
        "failed",
        ["Floor crashes buggy (cause: kernel)"],
    )
    refused = lockstep.fuzz("buggy", only=["Ceil"], count=2, jobs=1)
    assert (refused.verdict, refused.exit_code(), refused.exit_code("refused")) == ("incomplete", 3, 1)


def test_a_model_that_crashes_the_oracle_is_saved(planted, monkeypatch):
    # Every process that starts from now on has an oracle that dies on Floor.
    (planted / "sitecustomize.py").write_text(
        "import os\n"
        "from lockstep import _core\n"
        "engine = _core.Engine\n"
        "_core.Engine = lambda model, **k: os.abort() if b'Floor' in model.serialize() else engine(model, **k)\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(planted), os.environ.get("PYTHONPATH", "")]))
    report = lockstep.fuzz("lockstep", only=["Floor"], count=1, output="found")
    (group,) = report.bugs
    assert (group.signature.runtime, group.signature.failure, group.recipes) == (
        "Lockstep itself",
        "crashed",
        ["Floor"],
    )
    assert "Floor" in [node.op_type for node in onnx.load(Path(group.reproducer, "model.onnx")).graph.node]


def test_a_timed_run_and_an_interrupted_one_are_repeated_by_their_count():
    def interrupt(stage, report):
        if stage == "search" and report.count >= 20:
            raise KeyboardInterrupt

    for report in (lockstep.fuzz("lockstep", time=0.2, jobs=2), lockstep.fuzz("lockstep", time=60, progress=interrupt)):
        again = lockstep.fuzz("lockstep", count=report.count, jobs=1)
        assert again.to_dict() == {**report.to_dict(), "interrupted": False}
    assert report.interrupted and f"--count {report.count}" in str(report)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--only", "relu"], "there is no recipe 'relu': did you mean Relu?"),
        (["--runtime", "onnxruntim"], "Did you mean 'onnxruntime'?"),
        (["--count", "0"], "must be positive"),
        (["--index", "1", "--count", "2"], "--index checks one model"),
        (["--baseline", __file__], "is no JSON report"),
        (["--output", f"{__file__}/found"], "cannot write under"),
        (["--shape", "x=1x2"], "belong to one model"),
        (["absent.onnx"], "absent.onnx"),
    ],
)
def test_a_mistake_is_named(flags, words, capsys):
    assert main(["fuzz", *flags]) == 2
    assert words in capsys.readouterr().err
