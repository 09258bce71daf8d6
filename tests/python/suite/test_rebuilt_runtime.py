"""A store trusts a result only while the runtime's files are the same."""

import os
import shutil

import onnx
import pytest

import lockstep
from graphs import parse

ADAPTER = """
import pathlib
import lockstep

def run(model, feeds, optimize):
    import rebuilt_kernels
    offset = float(pathlib.Path(__file__).with_name("offset.txt").read_text())
    return [y * rebuilt_kernels.SCALE + offset for y in lockstep.Evaluator(model).run(None, feeds)]
"""


@pytest.mark.parametrize(("name", "change"), [("rebuilt_kernels.py", "SCALE = 1.5"), ("offset.txt", "0.5")])
def test_a_runtime_that_is_rebuilt_under_its_version_is_checked_again(name, change, tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "rebuilt-1.0.dist-info").mkdir(parents=True)
    (site / "rebuilt-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: rebuilt\nVersion: 1.0\n")
    (site / "rebuilt-1.0.dist-info/entry_points.txt").write_text("[lockstep.runtimes]\nrebuilt = rebuilt:run\n")
    for file, text in {"rebuilt.py": ADAPTER, "rebuilt_kernels.py": "SCALE = 1", "offset.txt": "0"}.items():
        (site / file).write_text(text)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    onnx.save(parse("(float[4] x) => (float[4] y) { y = Exp(x) }"), tmp_path / "model.onnx")

    def outcome():
        report = lockstep.suite(tmp_path / "model.onnx", "rebuilt", store=tmp_path / "store", jobs=1)
        return report.verdict, report.resumed

    assert outcome() == ("ok", 0)
    shutil.copy(site / name, tmp_path / "copy")  # As when CI installs the same build anew.
    os.replace(tmp_path / "copy", site / name)
    assert outcome() == ("ok", 1)
    (site / name).write_text(change)
    assert outcome() == ("wrong", 0)
