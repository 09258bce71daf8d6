"""The wheel works with the oldest Python, and the oldest release of each package, that it says it does."""

import email
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from lockstep._cli.main import COMMANDS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

LIBRARY_EXTRAS = ["audio", "caffe2", "dask", "images", "safetensors", "text"]
# Each is also the name of a runtime. They need a newer Python, numpy or onnx than Lockstep does.
RUNTIME_EXTRAS = ["graphsurgeon", "mnn", "opencv", "onnxoptimizer", "onnxscript", "onnxsim", "onnxslim", "tract"]

# In order, since some read what others wrote.
LINES = [
    "runtimes",
    "run model.onnxtxt --inputs inputs.npz --output outputs.npz --save-intermediate nodes",
    "check model.onnxtxt --json report.json --html report.html --junit report.xml",
    "check model.onnxtxt --inputs inputs.npz --outputs outputs.npz",
    "check model.onnxtxt --runtime reference --quick",
    "replay nodes",
    "probe model.onnxtxt --output probe.onnx",
    "diff model.onnxtxt model.onnxtxt --quick",
    "precision model.onnxtxt --quick",
    "bench model.onnxtxt",
    "convert model.onnxtxt --opset 18 --output converted.onnx",
    "reduce model.onnxtxt --while true --output reduced",
    "suite nodes --jobs 1 --store suite.store --html suite.html",
    "fuzz --runtime lockstep --count 100 --jobs 1 --no-output",
]
TESTS = [
    "backend/test_backend.py",
    "cli/test_habits.py",
    "engine/test_evaluator.py",
    "fuzzing/test_generating.py",
    "inputs",
    "model/test_tarballs.py",
    "model/test_text_forms.py",
    "process/test_executor.py",
    "report/test_junit.py",
    "suite/test_fuzz_on_a_cluster.py",
]
# These write their models in a syntax that the oldest onnx cannot parse, or need a converter.
LEFT_OUT = ["float4e2m1", "test_open_sizes_are_pinned_or_made_to_run", "test_a_pipeline_predicts_from_its_own_table"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
    return result.stdout


@pytest.fixture(scope="module")
def wheel():
    return next((ROOT / "dist").glob("*.whl"), None) or pytest.skip("there is no wheel; run `make wheel`")


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        return email.message_from_bytes(archive.read(name))


def floors(wheel, extra):
    """The requirements of that extra, or with "" those of all, each held to the oldest release that it allows."""
    for requirement in map(Requirement, metadata(wheel).get_all("Requires-Dist")):
        if requirement.marker.evaluate({"extra": extra}) if requirement.marker else not extra:
            oldest = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
            yield requirement.name + "".join(f"=={v.major}.{v.minor}.{v.micro}.*" for v in oldest)


def install(prefix, *requirements):
    options = ["--quiet", "--no-compile", "--only-binary", ":all:"]
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", *options, *requirements)


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    """The folder of an environment with the wheel."""
    prefix = tmp_path_factory.mktemp("oldest") / "env"
    python = metadata(wheel)["Requires-Python"].removeprefix(">=")
    run("micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", prefix, f"python={python}")
    pins = [pin for extra in ("", *LIBRARY_EXTRAS) for pin in floors(wheel, extra)]
    install(prefix, wheel, *pins, "hypothesis", "pandas", "pytest", "scipy")
    return prefix


@pytest.fixture
def folder(tmp_path):
    shutil.copy(ROOT / "examples/device/layers.onnxtxt", tmp_path / "model.onnxtxt")
    return tmp_path


def test_every_command(oldest, folder):
    assert {line.split()[0] for line in LINES} == set(COMMANDS)
    run(oldest / "bin/python", "-c", "import numpy; numpy.savez('inputs', x=numpy.eye(3, dtype='f'))", cwd=folder)
    for line in LINES:
        run(oldest / "bin/lockstep", *shlex.split(line), cwd=folder)


@pytest.mark.parametrize("runtime", ["onnxruntime", "reference"])
def test_no_runtime_is_blamed_for_a_type_that_cannot_be_handed_to_it(runtime, oldest, tmp_path):
    (tmp_path / "model.onnxtxt").write_text("""<ir_version: 8, opset_import: ["": 17]>
        g (bfloat16[4] x) => (bfloat16[4] y) { f = Cast <to = 1> (x)  r = Relu(f)  y = Cast <to = 16> (r) }""")
    command = [oldest / "bin/lockstep", "check", "model.onnxtxt", "--quick", "--runtime", runtime]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert printed.startswith("INCOMPLETE") and "the adapter failed, not the runtime" in printed


def test_a_part_of_the_tests(oldest):
    options = ["-q", "-p", "oldest_numpy", "-p", "no:cacheprovider", "-k", f"not ({' or '.join(LEFT_OUT)})"]
    paths = [f"tests/python/{name}" for name in TESTS]
    run(oldest / "bin/pytest", *options, *paths, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(HERE)})


def test_the_oldest_of_each_runtime(wheel, folder):
    prefix = folder / "env"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pins = {extra: list(floors(wheel, extra)) for extra in RUNTIME_EXTRAS}
    install(prefix, wheel, *(pin for each in pins.values() for pin in each))
    for runtime in filter(pins.get, pins):
        run(prefix / "bin/lockstep", "check", "model.onnxtxt", "--quick", "--runtime", runtime, cwd=folder)
