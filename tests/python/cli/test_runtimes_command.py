import sys

import onnxruntime

from lockstep._cli.main import main
from lockstep.runtimes import catalog


def test_the_list_has_versions_install_commands_and_broken_plug_ins(faults, monkeypatch, capsys):
    monkeypatch.setattr(catalog, "BUILT_IN", {name: catalog.BUILT_IN[name] for name in ("onnxruntime", "tract")})
    monkeypatch.setitem(sys.modules, "tract", None)
    assert main(["runtimes"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert onnxruntime.__version__ in rows["onnxruntime"] and "cpu" in rows["onnxruntime"]
    assert "not installed" in rows["tract"] and rows["tract"].endswith("-m pip install tract")
    assert rows["moody"].split()[1] == "1.2.3"
    assert "fails to load" in rows["broken"]


def test_a_name_that_does_not_work_is_bad_usage(capsys):
    assert main(["runtimes", "onnxruntime:nonesuch"]) == 2
    assert "no provider 'nonesuch'" in capsys.readouterr().err
