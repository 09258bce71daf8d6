import pathlib
import shutil

import pytest


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Installs the runtimes `buggy` and `eager`, and moves to an empty folder."""
    site = tmp_path / "site"
    metadata = site / "planted_runtimes-1.0.dist-info"
    metadata.mkdir(parents=True)
    shutil.copy(pathlib.Path(__file__).with_name("planted_runtimes.py"), site)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: planted-runtimes\nVersion: 1.0\n")
    points = "".join(f"{name} = planted_runtimes:{name}\n" for name in ("buggy", "eager"))
    (metadata / "entry_points.txt").write_text(f"[lockstep.runtimes]\n{points}")
    monkeypatch.syspath_prepend(site)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return site
