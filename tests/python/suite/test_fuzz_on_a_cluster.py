"""`lockstep fuzz --scheduler`, on a real Dask cluster."""

import pytest

import lockstep
from graphs import parse
from lockstep._process.inside import read_folder

OWN = "(float[3,4] x) => (float[3,4] y) { t = Neg(x)\n e = Exp(t)\n y = Add(e, x) }"


@pytest.mark.parametrize("source", [{"only": ["Exp", "Abs"]}, {"models": [parse(OWN)]}], ids=["recipes", "mutants"])
def test_a_cluster_gives_the_same_report_and_reproducers(cluster, source, tmp_path, monkeypatch):
    def run(name, **where):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        report = lockstep.fuzz("planted", options={"Exp": "double"}, count=16, output="found", **source, **where)
        assert report.verdict == "wrong"
        return report.to_json(), read_folder("found")

    local = run("local", jobs=1)
    assert any(name.endswith("model.onnx") for name in local[1])
    assert run("cluster", scheduler=cluster.address) == local
