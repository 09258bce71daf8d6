import pathlib
import shutil

import pytest


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """While this file exists, the planted runtime's `wait` fault waits, and writes its pid into it."""
    return tmp_path_factory.mktemp("gate") / "gate"


@pytest.fixture(scope="module", autouse=True)
def planted(tmp_path_factory, gate):
    """Installs the runtime `planted`, for other processes too, and keeps the default store out of the user's cache."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(pathlib.Path(__file__).with_name("planted_runtime.py"), folder)
    metadata = folder / "planted_runtime-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: planted-runtime\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[lockstep.runtimes]\nplanted = planted_runtime:Planted\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        patch.setenv("PLANTED_GATE", str(gate))
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        yield
