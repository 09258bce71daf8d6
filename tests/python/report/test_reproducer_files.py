"""repro.py is run for real, on ONNX Runtime with a fault planted and taken out again."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import lockstep
from lockstep import _core
from lockstep._report.report import Report
from lockstep._report.reproducers import write_reproducers
from lockstep._report.results import Evidence, Finding, Reproducer, Worst
from lockstep.runtimes import Runtime, resolve


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]> {graph}')


class Planted(Runtime):
    """ONNX Runtime, whose script runs the statement in $FAULT on its outputs `y`."""

    name = "planted"

    def __init__(self):
        self.real = resolve("onnxruntime", isolate=False)

    def prepare(self, model, **options):
        return self.real.prepare(model, **options)

    def repro_source(self, *, optimize):
        return self.plant(self.real.repro_source(optimize=optimize))

    def narrow_repro_source(self, *, optimize):
        return self.plant(self.real.narrow_repro_source(optimize=optimize))

    def plant(self, source):
        wrapper = "def run(*a):\n    import os\n    y = real(*a)\n    exec(os.environ['FAULT'])\n    return y"
        return f"{source.replace('def run(', 'def real(')}\n{wrapper}"


def write(folder, graph, inputs, outputs, tolerance=1e-6, evidence=None, failure=None):
    model = _core.parse_model(parse(graph).SerializeToString())
    tolerances = [tolerance] * len(outputs)
    small = Reproducer(model, inputs, outputs, tolerances, False, True, [], None, evidence or Evidence())
    finding = Finding("failed" if failure else "wrong", "kernel", failure=failure, reproducer=small)
    write_reproducers(Report(findings=[finding]), Planted(), folder)
    return os.path.join(small.folder, "repro.py")


@pytest.fixture
def status(monkeypatch):
    """Runs a script in this process, which is quicker than in its own."""

    def run(script, fault):
        monkeypatch.setenv("FAULT", fault)
        scope = {"__file__": script, "__name__": "repro"}
        with open(script) as file:
            source = file.read()
        assert "lockstep" not in source
        exec(source, scope)
        return scope["main"]()

    return run


SPECIAL = np.float32([np.nan, np.inf, -np.inf, 1])
NARROW = np.array([1, -2, 3], ml_dtypes.bfloat16)
CASES = {
    "floats": (
        "g (float[4] x) => (float[4] y) { y = Neg(x) }",
        {"x": -SPECIAL},
        [SPECIAL],
        ["y[0][3] += 1e-5", "y[0][0] = 0", "y[0][1] *= -1", "y[0][3] = np.nan", "y[0] = y[0][None]"],
    ),
    "integers past 2^53": (
        "g (int64 x) => (int64 y) { y = Neg(x) }",
        {"x": np.array(2**60)},
        [np.array(-(2**60))],
        ["y[0] = y[0] + 1", "y[0] = y[0].astype(float)"],
    ),
    "strings": (
        "g (string[1] x) => (string[1] y) { y = Identity(x) }",
        {"x": np.array(["é"], object)},
        [np.array(["é"], object)],
        ["y[0][0] = 'e'"],
    ),
    "bfloat16": (
        "g (bfloat16[3] x) => (bfloat16[3] y) { y = Identity(x) }",
        {"x": NARROW},
        [NARROW],
        ["y[0] = -y[0]"],
    ),
    "sequences": (
        "g (seq(float[4]) s, float[4] x) => (seq(float[4]) y) { y = SequenceInsert(s, x) }",
        {"x": SPECIAL, "s": [-SPECIAL]},
        [[-SPECIAL, SPECIAL]],
        ["y[0].pop()", "y[0].reverse()"],
    ),
    "maps": (
        "g (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x) }",
        {"x": np.float32([[0.1, 0.9]])},
        [[{4: 0.1, 7: 0.9}]],
        ["y[0][0][4] = 0.2", "y[0][0][5] = y[0][0].pop(4)"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_script_fails_until_the_fault_is_gone(case, tmp_path, status):
    graph, inputs, outputs, faults = CASES[case]
    script = write(tmp_path, graph, inputs, outputs, tolerance=1e-6 if "float" in graph else 0)
    assert [status(script, fault) for fault in [*faults, "pass"]] == [1] * len(faults) + [0]


def test_a_large_element_does_not_hide_a_fault_in_a_small_one(tmp_path, status):
    x = np.float32([1e6, 1e-3])
    evidence = Evidence("y", [2], 1, Worst([1], "-2e-3", "-1e-3", 1e-3, 1e-9), 20.0)
    script = write(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(x) }", {"x": x}, [-x], 1.0, evidence)
    assert [status(script, fault) for fault in ("y[0][1] *= 2", "y[0][0] += 0.125")] == [1, 0]


@pytest.mark.parametrize(("failure", "fault"), [("crashed", "os.kill(os.getpid(), 9)"), ("hung", "while True: pass")])
def test_a_crash_or_a_hang_exits_1(failure, fault, tmp_path):
    script = write(tmp_path, *CASES["floats"][:3], failure=failure)
    result = subprocess.run([sys.executable, script, "1"], env={**os.environ, "FAULT": fault}, capture_output=True)
    assert result.returncode == 1
    assert (b"status -9" if failure == "crashed" else b"Timeout") in result.stderr


def sigmoid_too_large(model, feeds, optimize):
    for node in model.graph.node:
        if node.op_type == "Sigmoid":
            node.op_type = "Exp"
    return resolve("onnxruntime", isolate=False).prepare(model.SerializeToString(), optimize=optimize).run(feeds)


@pytest.mark.parametrize("anonymize", [False, True])
def test_the_bug_report_has_the_facts_and_only_the_names_that_it_may(anonymize, tmp_path):
    model = parse("secret (float[5] secret_x) => (float[5] secret_y) { secret_y = Sigmoid(secret_x) }")
    model.graph.node[0].name = 'secret\n```\n# heading\n"""'
    lockstep.check(model, runtime=sigmoid_too_large, reproducer=tmp_path, anonymize=anonymize)
    (folder,) = tmp_path.iterdir()
    text, script = (folder / "report.md").read_text(), (folder / "repro.py").read_text()
    assert text.startswith("# sigmoid_too_large gets Sigmoid wrong\n")
    for fact in ("Sigmoid-13", "CPU features", np.__version__, "worst at [", "saw the fault"):
        assert fact in text
    assert ("secret" in text) != anonymize and "secret" not in script
    outside_code = text.split("\n````")[::2] if "````" in text else text.split("\n```")[::2]
    assert not any("# heading" in part for part in outside_code)
    compile(script, "repro.py", "exec")
