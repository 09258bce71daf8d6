"""The wheel, an install from git, and the C++ package, each used from outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASE = ROOT / "tests" / "data" / "bugs" / "long-dot"


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def check_after_installing(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/python", "-m", "pip", "install", requirement, cwd=folder)
    return run(folder / "env/bin/lockstep", "check", CASE, "--html", "report.html", cwd=folder)


def test_the_wheel_is_self_contained(tmp_path):
    wheels = list((ROOT / "dist").glob("*.whl"))
    if not wheels:
        pytest.skip("there is no wheel; run `make wheel`")
    names = " ".join(zipfile.ZipFile(wheels[0]).namelist())
    assert all(part in names for part in ("libhwy", "libprotobuf", "_core.pyi", "py.typed", "NOTICE"))
    assert "lockstep/schemas/report.schema.json" in names
    assert check_after_installing(wheels[0], tmp_path).startswith("OK")


def test_pip_installs_from_git(tmp_path):
    assert check_after_installing(f"git+{ROOT.as_uri()}", tmp_path).startswith("OK")


def test_a_cpp_program_finds_the_installed_library(tmp_path):
    build = ROOT / "build" / "release"
    if not build.exists():
        pytest.skip("there is no build; run `make setup`")
    run("cmake", "--install", build, "--component", "library", "--prefix", tmp_path / "prefix", cwd=tmp_path)
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "app", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", cwd=tmp_path)
    run("cmake", "--build", "app", cwd=tmp_path)
    assert run(tmp_path / "app/run_model", CASE / "model.onnx", cwd=tmp_path).startswith("float32[")
