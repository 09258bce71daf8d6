"""The manual's examples that need a real framework, or the installed C++ library."""

import os
import subprocess
from pathlib import Path

import pytest

import manual


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    manual.stock(folder)
    return folder


def interpreter(need):
    variable = f"LOCKSTEP_{need.upper()}_PYTHON"
    return os.environ.get(variable) or pytest.skip(f"{variable} names no environment; use `make acceptance`")


def pages_that_need(need):
    pages = [page for page in manual.PAGES if manual.examples(page, need=need)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_that_need("torch")
def test_with_torch(page, stocked, tmp_path):
    manual.run_page(page, stocked, tmp_path, "torch", interpreter("torch"))


@pytest.mark.parametrize(
    ("page", "need"),
    [(page, need) for need in ("sklearn", "dask") for page in manual.PAGES if manual.examples(page, need=need)],
)
def test_with_what_is_slow_to_start(page, need, stocked, tmp_path):
    manual.run_page(page, stocked, tmp_path, need)


SAVE_PADDLE_MODEL = """
import paddle
spec = paddle.static.InputSpec([None, 3, 48, 192], "float32", "x")
paddle.jit.save(paddle.nn.Conv2D(3, 2, 3), "inference/inference", input_spec=[spec])
"""


@pages_that_need("paddle")
def test_with_paddle(page, stocked, tmp_path):
    python = interpreter("paddle")
    subprocess.run([python, "-c", SAVE_PADDLE_MODEL], cwd=stocked, check=True)
    manual.run_page(page, stocked, tmp_path, "paddle", python)


@pages_that_need("mxnet")
def test_with_mxnet(page, stocked, tmp_path):
    python = interpreter("mxnet")
    script = stocked / "mxnet-env" / "bin" / "python"
    script.parent.mkdir(parents=True, exist_ok=True)
    manual.write_script(script, f'exec "{python}" "$@"')
    manual.run_page(page, stocked, tmp_path, "mxnet")


def test_cpp_programs_run(stocked, tmp_path):
    build = Path(os.environ.get("LOCKSTEP_BUILD", manual.ROOT / "build" / "release"))
    if not build.exists():
        pytest.skip("there is no build; run `make setup`")
    page = manual.ROOT / "docs" / "cpp.md"
    (project,) = manual.examples(page, ["cmake"])
    (tmp_path / "CMakeLists.txt").write_text(project.code)
    subprocess.run(["cmake", "--install", build, "--component", "library", "--prefix", tmp_path / "prefix"], check=True)
    for source in manual.cpp_sources(page):
        (tmp_path / "app.cc").write_text(source)
        subprocess.run(["cmake", "-B", "app", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"], cwd=tmp_path, check=True)
        subprocess.run(["cmake", "--build", "app"], cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "app" / "app"], cwd=stocked)
