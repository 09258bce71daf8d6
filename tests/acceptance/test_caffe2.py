"""Both directions against real Caffe2, whose interpreter LOCKSTEP_CAFFE2_PYTHON names.

With LOCKSTEP_RECORD=1 the outputs for the nets in caffe2_nets.py and caffe2_vision_nets.py are recorded anew.
"""

import os

import numpy as np
import pytest

import lockstep
from convert import caffe2_nets
from convert.caffe2_nets import CASES, RECORDED, assert_same, recorded
from convert.caffe2_vision_nets import DETECTION, QUANTIZED, STYLE
from convert.onnx_models import LOOSE, MODELS, feeds_for
from lockstep._process.remote import RemoteFunction

NETS = {**caffe2_nets.NETS, **DETECTION, **STYLE, **QUANTIZED}
PYTHON = os.environ.get("LOCKSTEP_CAFFE2_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_CAFFE2_PYTHON does not name a Python that has Caffe2")


class Batch:
    """Caffe2 takes seconds to start, so it runs all the nets of a test at once."""

    def __init__(self, root):
        self.root, self.folders = root, {}
        self.feeds, self.results, self.errors = {}, {}, {}

    def add(self, name, feeds):
        folder = self.folders[name] = self.root / str(len(self.folders))
        folder.mkdir()
        self.feeds[name] = feeds
        return folder

    def run(self):
        with RemoteFunction("lockstep._convert.frameworks.run_caffe2", PYTHON) as run:
            for name, folder in self.folders.items():
                try:
                    self.results[name] = run(self.feeds[name], *map(str, folder.glob("*_net.pb*")), timeout=600)
                except lockstep.LockstepError as error:
                    self.errors[name] = error
        return self

    def outputs(self, name):
        assert name in self.results, f"{name}: {self.errors[name]}"
        return self.results[name]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("originals"))
    for name, case in NETS.items():
        case.write(batch.add(name, case.feeds(name)))
    batch.run()
    if os.environ.get("LOCKSTEP_RECORD"):
        ran = [name for name in NETS if name in batch.results]
        np.savez_compressed(RECORDED, **{f"{n}/{i}": value for n in ran for i, value in enumerate(batch.outputs(n))})
    return batch


@pytest.mark.parametrize("name", NETS)
def test_the_recorded_outputs_are_those_of_caffe2(originals, name):
    assert_same(originals.outputs(name), recorded(name))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("exported"))
    for name, model in MODELS.items():
        lockstep.convert(model, batch.add(name, feeds_for(model)), to="caffe2", check=False)
    for name, (model, _) in LOOSE.items():
        lockstep.convert(model, batch.add(name, {"X": feeds_for(model)["X"]}), to="caffe2", check=False)
    return batch.run()


@pytest.mark.parametrize("name", MODELS)
def test_what_we_write_runs_on_caffe2(exported, name):
    report = lockstep.check(MODELS[name], feeds_for(MODELS[name]), outputs=exported.outputs(name))
    assert report.verdict == "ok", str(report)


@pytest.mark.parametrize("name", LOOSE)
def test_a_loose_model_runs_on_caffe2(exported, name):
    model, function = LOOSE[name]
    assert_same(exported.outputs(name), [function(feeds_for(model)["X"])])


def test_a_conversion_compares_with_caffe2_in_both_directions(tmp_path):
    there = lockstep.convert(next(case for case in CASES if case.name == "in-place-chain"))
    back = lockstep.convert(there.model, tmp_path, to="caffe2")
    for conversion in (there, back):
        assert conversion.verdict == "ok"
        assert "Compared with real caffe2" in str(conversion)


@pytest.mark.parametrize(("threshold", "verdict"), [(-1e30, "ok"), (1e30, "unchecked")])
def test_finding_nothing_on_generated_inputs_is_no_check(threshold, verdict, tmp_path):
    path = caffe2_nets.one("BoxWithNMSLimit", "A B2 C", S=(1, 2), B=(1, 8), score_thresh=threshold).write(tmp_path)
    assert lockstep.convert(path, shapes={"S": [1, 2], "B": [1, 8]}).verdict == verdict
