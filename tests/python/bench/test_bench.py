"""`lockstep bench`. Only the structure of its results is tested, never a speed."""

import json
import sys

import numpy as np
import onnx
import pytest

import lockstep
from graphs import normal, parse
from lockstep._bench.results import duration
from lockstep._cli.main import main
from lockstep.runtimes import Runtime, Session, timing

NETWORK = parse(
    """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        weights = Neg (w)
        [conv] c = Conv <pads = [1,1,1,1]> (x, weights)
        [norm] n = BatchNormalization (c, scale, bias, mean, variance)
        [relu] r = Relu (n)
        unused = Exp (r)
        y = Softmax (r)
    }""",
    w=(16, 16, 3, 3),
    scale=(16,),
    bias=(16,),
    mean=(16,),
    variance=np.ones(16, np.float32),
)


def profile(model, inputs=None, runtimes=()):
    return lockstep.bench(model, inputs, runtimes, threads=1, time=0, profile=True).profile


def test_the_command_times_each_runtime(tmp_path, capsys):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    flags = ["--exact", "--threads", "1", "--time", "0.01s", "--profile", "--top", "1", "--json", f"{tmp_path}/r.json"]
    assert main(["bench", f"{tmp_path}/model.onnx", *flags]) == 0
    report, text = json.loads((tmp_path / "r.json").read_text()), capsys.readouterr().out
    rows = report["runtimes"]
    assert [row["runtime"] for row in rows] == ["lockstep", "onnxruntime", "lockstep:exact"]
    for row in rows:
        assert 0 < row["fastest"] <= row["quartiles"][0] <= row["median"] <= row["quartiles"][1]
        assert row["load"] > 0 and row["first_run"] > 0 and row["threads"] == 1
        assert row["rounds"] == rows[0]["rounds"] >= 3 and row["ratio"] == row["median"] / rows[0]["median"]
        assert f"{row['runtime']} {row['version']}" in text and duration(row["median"]) in text
    assert report["profile"]["exact"] and "in 3 other steps" in text and "--shape x=1x16x8x8" in text


def test_a_runtime_that_fails_is_a_row(faults):
    model = parse("(int64 x) => (int64 y) { y = Identity (x) }")
    choices = ["moody", "broken", "echo", (f"onnxruntime@{sys.executable}", {"level": "off"})]
    report = lockstep.bench(model, {"x": np.array(faults.SEGFAULT)}, choices, threads=1, time=0)
    assert [row.failure for row in report.runtimes] == ["crashed", "unavailable", None, None]
    assert [row.threads for row in report.runtimes[2:]] == [None, 1] and report.runtimes[2].ratio == 1
    assert report.exit_code() == 1 and "SIGSEGV" in str(report) and "echo chooses its own threads" in str(report)


def test_the_figures_are_those_that_the_session_gives_in_turns():
    turns = []

    class Scripted(Runtime, Session):
        def __init__(self, name, times):
            self.name, self.times = name, iter(times)

        def prepare(self, model, **_):
            return self

        def run(self, feeds):
            raise AssertionError

        def seconds(self, feeds, repeats):
            turns.append(self.name)
            return next(self.times)

    runtimes = [Scripted("a", [9, 8, 3, 1, 2]), Scripted("b", [9, 8, 4, 4, 4]), Scripted("c", [9, 8, 4])]
    a, b, c = lockstep.bench(NETWORK, None, runtimes, time=0).runtimes
    assert (a.first_run, a.median, a.quartiles, b.ratio) == (9, 2, [1.5, 2.5], 2)
    assert "".join(turns) == "abc" * 4 + "ab" and (c.failure, c.median) == ("refused", None)


def test_quick_calls_are_timed_in_bursts():
    asked = []
    timing.interleaved({"quick": lambda repeats: asked.append(repeats) or 1e-5}, 0, shortest=1e-3)
    assert asked == [1, 1, 100, 100, 100]


@pytest.mark.parametrize("flags", [["--runtime", "onnxruntme"], ["--option", "threads=2"], ["--threads", "1000"]])
def test_bad_usage_is_no_row(tmp_path, flags):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    assert main(["bench", f"{tmp_path}/model.onnx", *flags]) == 2


def test_fused_steps_go_by_the_models_own_nodes():
    steps = profile(NETWORK).steps
    own = {step.op_type: step.nodes for step in steps if not step.added}
    assert own == {"Conv+BatchNormalization+Relu": ["conv", "norm", "relu"], "Softmax": ["y"]}
    assert all(step.calls == 1 and set(step.nodes) <= {"conv", "norm", "relu", "y"} for step in steps)


def test_bodies_are_counted_once():
    model = parse(
        """(float[4096] x) => (float[4096] y) {
            [loop] y = Loop (trips, "", x) <body = g (int64 i, bool go, float[4096] v) => (bool more, float[4096] w) {
                more = Identity (go)
                [call] w = custom.Wave (v)
            }>
        }
        <domain: "custom", opset_import: ["": 17]> Wave (a) => (b) { [sine] b = Sin (a) }""",
        trips=np.array(50),
    )
    found = profile(model, {"x": normal(4096)})
    calls = {step.nodes[-1]: step.calls for step in found.steps if step.op_type != "Identity"}
    assert calls == {"loop": 1, "loop/body/call": 50, "loop/body/call/sine": 50}
    assert all(step.seconds >= 0 for step in found.steps)
    assert sum(step.seconds for step in found.steps) <= found.seconds
    assert sum(one.seconds for one in found.operators) == pytest.approx(sum(step.seconds for step in found.steps))


def test_a_model_that_lockstep_lacks_has_no_profile():
    model = parse("(float[2] x) => (float[2] y) { y = custom.Odd (x) }")
    report = lockstep.bench(model, {"x": normal(2)}, lambda model, feeds, optimize: [feeds["x"]], time=0, profile=True)
    assert report.runtimes[0].median > 0 and report.profile is None and "custom.Odd" in report.notes[0]


@pytest.mark.parametrize(
    ("seconds", "text"), [(2.5e-7, "0.25 us"), (9.996e-4, "1.00 ms"), (0.01234, "12.3 ms"), (1234, "1234 s")]
)
def test_durations_have_three_digits(seconds, text):
    assert duration(seconds) == text
