"""The plug-in, in a pytest of its own."""

import os
import subprocess
import sys
from pathlib import Path

from lockstep import cases

TESTS = """
import numpy as np, onnx.parser
from export.tape import apply, peek, runtime_with_wrong_tanh
from lockstep.testing import assert_export

X = np.linspace(0, 1, 6, dtype=np.float32)
MODEL = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]> g (float[6] x) => (float[6] y) {y = Tanh(x)}')

def test_sound(lockstep):
    assert lockstep.assert_export(lambda x: apply("Tanh", x), X).runtime == "reference"
    assert lockstep.check(MODEL).runtime == lockstep.runtime == "reference"

def test_frozen():
    assert_export(lambda x: apply("Mul", x, peek(x).max()), X, [17, 18])

def test_kernel(lockstep):
    lockstep.assert_model(MODEL, runtime=runtime_with_wrong_tanh)

def test_other():
    assert False
"""


def test_failures_are_kept_under_xdist(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    plugins = ["-p", "pytest_lockstep", "-p", "xdist.plugin"]
    flags = ["-n2", "--lockstep-runtime=reference", "--lockstep-artifacts=kept"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, *flags],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "3 failed, 1 passed" in result.stdout, result.stdout + result.stderr
    kept = [Path(folder) for folder in cases.find_test_cases(tmp_path / "kept")]
    assert [folder.parent.name.partition("-")[0] for folder in kept] == ["test_frozen", "test_frozen", "test_kernel"]
    for folder in kept:
        assert folder.name in result.stdout
        assert "wrong" in (folder / "report.html").read_text()
        assert all(data.inputs and data.outputs for data in cases.load_data_sets(folder))


def test_loading_the_plug_in_imports_nothing_heavy():
    code = "import sys, pytest_lockstep; sys.exit(bool({'lockstep', 'numpy', 'onnx'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
