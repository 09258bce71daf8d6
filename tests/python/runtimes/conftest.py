import pathlib
import shutil

import pytest

ENTRY_POINTS = """
[lockstep.runtimes]
moody = faulty_runtimes:Moody
echo = faulty_runtimes:Echo
wordy = faulty_runtimes:Wordy
sharing = faulty_runtimes:Sharing
racy = faulty_runtimes:Racy
by-evaluator = faulty_runtimes:by_evaluator
broken = faulty_runtimes:absent
"""


@pytest.fixture(scope="session")
def plug_in_folder(tmp_path_factory):
    """A folder that holds an installed distribution of plug-ins."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(pathlib.Path(__file__).with_name("faulty_runtimes.py"), folder)
    metadata = folder / "faulty_runtimes-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty-runtimes\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return folder


@pytest.fixture
def faults(plug_in_folder, monkeypatch):
    """Installs the plug-ins, and returns their module."""
    monkeypatch.syspath_prepend(plug_in_folder)
    import faulty_runtimes

    return faulty_runtimes
