"""The wheel, an install from git, and the C++ package, each used from outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASE = ROOT / "tests" / "data" / "bugs" / "long-dot"


def run(*command, cwd, **variables):
    result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def check_after_installing(requirement, folder, python=sys.executable, **variables):
    run(python, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/python", "-m", "pip", "install", "--no-compile", requirement, cwd=folder, **variables)
    return run(folder / "env/bin/lockstep", "check", CASE, "--html", "report.html", cwd=folder)


@pytest.fixture
def wheel():
    wheels = list((ROOT / "dist").glob("*.whl"))
    if not wheels:
        pytest.skip("there is no wheel; run `make wheel`")
    return wheels[0]


def test_the_wheel_is_self_contained_and_portable(wheel, tmp_path):
    names = " ".join(zipfile.ZipFile(wheel).namelist())
    assert all(part in names for part in ("libhwy", "libprotobuf", "_core.abi3.so", "_core.pyi", "py.typed", "NOTICE"))
    assert "lockstep/schemas/report.schema.json" in names
    assert "-cp310-abi3-" in wheel.name and "manylinux_2_28_x86_64" in wheel.name
    shown = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=tmp_path).split())
    assert int(re.search(r'following platform tag: "manylinux_2_(\d+)_', shown)[1]) <= 28


# ONNX Runtime has no wheel for a later one.
@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_the_wheel_checks_a_model_on_the_oldest_and_newest_python(wheel, version, tmp_path):
    run("micromamba", "create", "-y", "-c", "conda-forge", "-p", tmp_path / "conda", f"python={version}", cwd=tmp_path)
    assert check_after_installing(wheel, tmp_path, tmp_path / "conda/bin/python").startswith("OK")


def test_pip_installs_from_git(tmp_path):
    assert check_after_installing(f"git+{ROOT.as_uri()}", tmp_path).startswith("OK")


def test_pip_installs_from_git_with_the_newest_libraries(tmp_path):
    programs = ROOT / "build/envs/newest/bin"
    if not programs.exists():
        pytest.skip("there is no such environment; run `make test-newest`")
    variables = {"PATH": f"{programs}:{os.environ['PATH']}", "CC": "clang", "CXX": "clang++"}
    assert check_after_installing(f"git+{ROOT.as_uri()}", tmp_path, programs / "python", **variables).startswith("OK")


def test_a_cpp_program_finds_the_installed_library(tmp_path):
    build = ROOT / "build" / "release"
    if not build.exists():
        pytest.skip("there is no build; run `make setup`")
    run("cmake", "--install", build, "--component", "library", "--prefix", tmp_path / "prefix", cwd=tmp_path)
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "app", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", cwd=tmp_path)
    run("cmake", "--build", "app", cwd=tmp_path)
    assert run(tmp_path / "app/run_model", CASE / "model.onnx", cwd=tmp_path).startswith("float32[")
