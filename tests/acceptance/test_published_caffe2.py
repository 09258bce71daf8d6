"""Published Caffe2 nets at full size, against what real Caffe2 computed for them with drawn weights."""

import json
import math
import re

import numpy as np
import onnxruntime
import pytest

import lockstep
from convert.caffe2_nets import PUBLISHED, write_init_net
from graphs import needs_published

GAINS = {"densenet121": 2.0, "inception-v2": 2.0, "resnet50": 1.5, "tiny-yolo": 2.0}
NAMES = ["alexnet", "inception-v1", "squeezenet", "style-crayon-core", "vgg19", "zfnet512", *GAINS]


def draw(folder):
    """The inputs and the weights, by the rule that the expected outputs were made with."""
    rng = np.random.default_rng(0)

    def uniform(shape):
        return 2 * rng.random(shape) - 1

    def weight(name, shape):
        if len(shape) == 1:
            return 1 + 0.5 * uniform(shape) if re.search("_(scale|var|s|riv|w)$", name) else 0.05 * uniform(shape)
        core = list(shape)
        while len(core) > 2 and core[0] == 1:
            core.pop(0)
        return uniform(shape) * (GAINS.get(folder.name, 2.4) / math.sqrt(math.prod(core[1:])))

    def listed(name):
        return json.loads((folder / name).read_text()).items() if (folder / name).exists() else []

    feeds = {name: uniform(entry["shape"]).astype(np.float32) for name, entry in listed("inputs.json")}
    return feeds, {name: weight(name, shape).astype(np.float32) for name, shape in listed("weights.json")}


@needs_published
@pytest.mark.parametrize("name", NAMES)
def test_a_published_net_matches_on_onnx_runtime(name, tmp_path):
    folder = PUBLISHED / name
    feeds, weights = draw(folder)
    init = write_init_net(weights, tmp_path) if weights else folder / "init_net.pb"
    proto = lockstep.convert([init, max(folder.glob("predict_net.pb*"))], inputs=feeds, check=False).to_proto()
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"

    expected = dict(np.load(folder / "expected.npz"))
    for blob in expected.keys() - {output.name for output in proto.graph.output}:
        proto.graph.output.add().name = blob
    outputs = onnxruntime.InferenceSession(proto.SerializeToString()).run(list(expected), feeds)
    for got, want in zip(outputs, expected.values(), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())
