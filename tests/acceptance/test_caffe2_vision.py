"""The published detectors and the style-transfer net, on ONNX Runtime and on real Caffe2."""

import itertools
import math
import os
import re
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_sample_image

import lockstep
from convert.caffe2_nets import PUBLISHED, write_init_net
from graphs import needs_published
from lockstep._process.remote import RemoteFunction

PYTHON = os.environ.get("LOCKSTEP_CAFFE2_PYTHON")
pytestmark = [
    needs_published,
    pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_CAFFE2_PYTHON does not name a Python that has Caffe2"),
]

CLASSES, ANCHORS = 81, 15
# The published nets do not say how wide most layers are, and narrow ones keep the test quick.
FREE_WIDTH = 32
HEADS = {
    "rpn_cls_logits": ANCHORS,
    "rpn_bbox_pred": 4 * ANCHORS,
    "cls_score": CLASSES,
    "bbox_pred": 4 * CLASSES,
    "mask_fcn_logits": CLASSES,
}


@pytest.fixture(scope="module")
def caffe2():
    with RemoteFunction("lockstep._convert.frameworks.run_caffe2", PYTHON) as run:
        yield lambda feeds, *files: run(feeds, *map(str, files), timeout=600)


def convert(files, feeds):
    model = lockstep.convert(files, inputs=feeds, check=False).to_proto()
    assert [opset.domain for opset in model.opset_import] == [""]
    onnx.checker.check_model(model, full_check=True)
    return model


def on_runtime(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def photo():
    """A flower of 320 by 320, as BGR."""
    return load_sample_image("flower.jpg")[50:370, 160:480, ::-1]


def detector_inputs():
    return {"data": photo().transpose(2, 0, 1)[None].astype(np.float32), "im_info": np.float32([[320, 320, 1]])}


class Layer(NamedTuple):
    kind: str
    inputs: list
    output: str
    kernel: int
    groups: int


def layers_of(text):
    for body in re.split(r"\bop \{", text)[1:]:
        numbers = {name: int(value) for name, value in re.findall(r'name: "(\w+)"\s+i: (\d+)', body)}
        kind, inputs, outputs = (re.findall(rf'\b{field}: "(.+)"', body) for field in ("type", "input", "output"))
        if outputs:
            yield Layer(kind[0], inputs, outputs[0], numbers.get("kernel", 1), numbers.get("group", 1))


def widths_of(layers):
    """The channels of each blob. Heads and depthwise convolutions fix some, and other layers pass them on."""
    widths = {"data": 3, **HEADS} | {layer.output: layer.groups for layer in layers if layer.groups > 1}
    alike = [
        [layer.output, *layer.inputs[: None if layer.kind == "Sum" else 1]]
        for layer in layers
        if layer.kind not in ("Conv", "FC") or layer.groups > 1
    ]
    for blobs in alike * len(alike):
        known = [widths[blob] for blob in blobs if blob in widths]
        widths = dict.fromkeys(blobs, known[0]) | widths if known else widths
    return widths


def draw_weights(path, gain):
    rng, layers = np.random.default_rng(0), list(layers_of(path.read_text()))
    widths, weights = widths_of(layers), {}
    for layer in (layer for layer in layers if layer.kind in ("Conv", "FC")):
        shape = [widths.get(layer.output, FREE_WIDTH), widths.get(layer.inputs[0], FREE_WIDTH) // layer.groups]
        shape += [layer.kernel] * 2 * (layer.kind == "Conv")
        # The first layer takes pixels of up to 255, and the classes need scores that stand out.
        scale = gain * {"data": 1 / 128}.get(layer.inputs[0], 1) * {"cls_score": 4}.get(layer.output, 1)
        weights[layer.inputs[1]] = rng.normal(0, scale / math.sqrt(math.prod(shape[1:])), shape)
        weights |= {bias: rng.normal(0, 0.05, shape[0]) for bias in layer.inputs[2:]}
    sizes = itertools.product([0.5**0.5, 1, 2**0.5], [16, 32, 64, 128, 256])
    weights["anchor"] = 7.5 + np.array([[-size * k, -size / k, size * k, size / k] for k, size in sizes])
    return {name: value.astype(np.float32) for name, value in weights.items()}


@pytest.mark.parametrize(("name", "gain"), [("faster-rcnn-r50-c4", 0.9), ("mask-rcnn-2go-fp32", 1.0)])
@pytest.mark.parametrize("finds", [True, False])
def test_a_detector_matches_with_seeded_weights(caffe2, name, gain, finds, tmp_path):
    predict, feeds = PUBLISHED / name / "predict_net.pbtxt", detector_inputs()
    weights = draw_weights(predict, gain)
    weights["cls_score_b"][0] += 0 if finds else 100  # The background.
    files = [predict, write_init_net(weights, tmp_path)]
    wanted = caffe2(feeds, *files)
    assert len(wanted[0]) >= 20 if finds else len(wanted[0]) == 0
    for got, want in zip(on_runtime(convert(files, feeds), feeds), wanted, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=0))


def test_style_transfer_matches_with_its_noise(caffe2):
    files = sorted((PUBLISHED / "style-crayon").glob("*.pb"))
    feeds = {"data_int8_bgra": np.pad(photo()[None, ::2, ::2], [(0, 0)] * 3 + [(0, 1)])}
    ((got,), (want,)) = on_runtime(convert(files, feeds), feeds), caffe2(feeds, *files)
    # Colours are truncated, so one that is within rounding of a whole number may fall either way.
    np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=1)
    assert np.mean(got != want) < 1e-3


INT8 = [PUBLISHED / "mask-rcnn-2go-int8" / name for name in ("predict_net.pb", "init_net.pb")]


def int8_net_with(outputs, folder):
    """Its files, with those blobs after its own outputs."""
    fields = (b"\x42" + bytes([len(blob)]) + blob.encode() for blob in outputs)  # Field 8 of the net.
    (folder / "net.pb").write_bytes(INT8[0].read_bytes() + b"".join(fields))
    return [folder / "net.pb", INT8[1]]


def test_the_int8_detector_is_as_near_to_caffe2_as_its_quantisers_allow(caffe2, tmp_path):
    """One step spreads through the quantisers after it, so the measure is what a faint change does to Caffe2 itself."""
    files, feeds = int8_net_with(["xif3_6", "rpn_cls_logits", "rpn_bbox_pred"], tmp_path), detector_inputs()
    dimmed = feeds["data"] - (np.random.default_rng(0).random(feeds["data"].shape) < 0.01).astype(np.float32)
    got, want = on_runtime(convert(files, feeds), feeds), caffe2(feeds, *files)
    nearby = caffe2(feeds | {"data": dimmed}, *files)
    for ours, theirs, other in zip(got[4:], want[4:], nearby[4:], strict=True):
        assert np.linalg.norm(ours - theirs) < 1.5 * np.linalg.norm(other - theirs)
    scores, _, classes, masks = got[:4]
    assert classes[scores.argmax()] in want[2]
    assert masks.shape == (len(scores), CLASSES, 24, 24)


def test_each_layer_of_the_int8_detector_is_within_a_step(caffe2, tmp_path):
    """Every layer is given Caffe2's own inputs, so that no difference is passed on."""
    feeds = detector_inputs()
    model = convert(INT8, feeds)
    cuts = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"] + ["rois", "bbox_nms"]
    values = caffe2(feeds, *int8_net_with([cut.removesuffix("/QuantizeLinear") for cut in cuts], tmp_path))[4:]
    real = {
        cut: np.ascontiguousarray(value.transpose(0, 3, 1, 2)) if cut.endswith("/QuantizeLinear") else value
        for cut, value in zip(cuts, values, strict=True)
    }
    for node in model.graph.node:
        node.input[:] = [f"real {name}" if name in real else name for name in node.input]
    del model.graph.output[:]
    for cut, value in real.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"real {cut}", kind, value.shape))
        model.graph.output.add().name = cut
    got = on_runtime(model, feeds | {f"real {cut}": value for cut, value in real.items()})
    assert len(cuts) > 100
    for cut, value in zip(cuts[:-2], got, strict=False):
        difference = value.astype(int) - real[cut]
        assert np.abs(difference).max() <= 1, cut
        assert np.abs(difference).mean() < 0.1, cut  # A wrong zero point would give 1, and truncation 0.5.
