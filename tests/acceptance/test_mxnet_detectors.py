"""Whole detectors with seeded weights, against real MXNet."""

import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lockstep

PYTHON = os.environ.get("LOCKSTEP_MXNET_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_MXNET_PYTHON names no interpreter; see docs/mxnet.md")

GLUONCV = [
    "ssd_300_mobilenet0.25_voc",
    "yolo3_mobilenet0.25_voc",
    "faster_rcnn_resnet50_v1b_voc",
    "mask_rcnn_resnet18_v1b_coco",
    "mask_rcnn_fpn_resnet18_v1b_coco",
]


def export(name, folder):
    # With -I, GluonCV does not take the folder "torch" beside the script for PyTorch.
    subprocess.run([PYTHON, "-I", Path(__file__).with_name("mxnet_detectors.py"), name, folder], check=True)
    return dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))


def detections(outputs):
    """A row for each detection in each image, with all that the outputs say of it."""
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in outputs], axis=2)


def assert_same_detections(got, want):
    """Two whose scores are within rounding may change places, so each need only have its like near its own place."""
    assert got.shape == want.shape
    # Fifty layers in float32 move an output by about 2e-6 of its range.
    close = abs(got[:, :, None] - want[:, None]) <= 2e-5 * abs(want).max(axis=(0, 1))
    places = np.arange(want.shape[1])
    alike = close.all(axis=3) & (abs(places[:, None] - places) <= 2)
    assert alike.any(axis=1).all()
    assert alike.any(axis=2).all()


def outputs_of_both_runtimes(conversion, feeds):
    assert conversion.verdict == "ok", str(conversion)
    assert "Compared with real mxnet" in str(conversion)
    proto = conversion.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert [opset.domain for opset in proto.opset_import] == [""]
    yield lockstep.Evaluator(conversion.model).run(None, feeds)
    yield onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("name", [*GLUONCV, "multibox_ssd"])
def test_a_detector_finds_what_mxnet_finds(name, tmp_path):
    feeds, expected = export(name, tmp_path)
    want = detections(expected.values())
    for image in want:
        found = image[image[:, 0] >= 0]
        assert len(set(found[:, 0])) > 1, "several classes"
        assert len(set(found[:, 1])) >= 10, "and many scores"
    conversion = lockstep.convert(tmp_path)
    assert conversion.model.output_names == list(expected)
    for got in outputs_of_both_runtimes(conversion, feeds):
        assert_same_detections(detections(got), want)


def test_an_rcnn_on_proposal_matches(tmp_path):
    feeds, expected = export("proposal_rcnn", tmp_path)
    want = detections(x[None] for x in expected.values())
    for got in outputs_of_both_runtimes(lockstep.convert(tmp_path), feeds):
        assert_same_detections(detections(x[None] for x in got), want)


def test_sagemaker_s_ssd_converts_from_its_archive_without_its_losses(tmp_path):
    feeds, expected = export("multibox_training", tmp_path)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        for name in ("symbol.json", "0000.params"):
            archive.add(tmp_path / f"model-{name}", f"model_algo_1-{name}")
    conversion = lockstep.convert(tmp_path / "model.tar.gz", inputs=feeds)
    assert conversion.model.output_names == ["cls_prob_output", "det_out_output"]
    for _, found in outputs_of_both_runtimes(conversion, feeds):
        assert_same_detections(found, expected["det_out_output"])
