"""Bugs in ONNX Runtime's plug-in providers. Each shows without Lockstep, in a model that the CPU provider runs."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import ON_INTEL, normal

PYTHON = os.environ.get("LOCKSTEP_PROVIDERS_PYTHON", "")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_PROVIDERS_PYTHON names no interpreter")

# The provider, the opset, the graph and its feeds.
BUGS = {
    "conv_of_six_channels": (
        "webgpu",
        17,
        "(float[1,6,1,8] x, float[4,6,1,3] w) => (float[1,4,1,6] y) { y = Conv (x, w) }",
        {"x": normal(1, 6, 1, 8), "w": normal(4, 6, 1, 3, seed=1)},
    ),
    "second_run_of_an_if": (
        "webgpu",
        21,
        """(int64[3] a, int64[3] b, bool c) => (int64[3] z, int64[3] y) { y, z = If (c) <
            then_branch = t () => (int64[3] p, int64[3] q) { p = Sub (b, b)  q = Neg (b) },
            else_branch = e () => (int64[3] r, int64[3] s) { r = Sub (a, b)  s = Add (a, a) }> }""",
        {"a": np.int64([8, -2, 7]), "b": np.int64([-6, -4, -4]), "c": np.array(False)},
    ),
    "cast_through_integers": (
        "qnn",
        13,
        "(float[2] x) => (int32[2] i, float16[2] y) { i = Cast <to = 6> (x)  y = Cast <to = 10> (i) }",
        {"x": np.float32([63.8, -2.6])},
    ),
    "quantised_pool": (
        "qnn",
        13,
        """(float[1,1,1,256] x) => (float[1,1,1,256] y) <float s = {0.03125}, uint8 z = {0}> {
            a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)  p = MaxPool <kernel_shape = [1, 1]> (b)
            c = QuantizeLinear (p, s, z)  d = DequantizeLinear (c, s, z)  y = Neg (d) }""",
        {"x": np.arange(256, dtype=np.float32).reshape(1, 1, 1, 256) / 32},
    ),
    "blocked_pool": (
        "qnn",
        21,
        "(float[2,32,3,2] x) => (float[?,?,?,?] y) { y = com.microsoft.nchwc.GlobalAveragePool (x) }",
        {"x": normal(2, 32, 3, 2)},
    ),
    "unsqueeze_to_rank_five": (
        "qnn",
        21,
        "(int64[3,3,3,1] x) => (int64[3,3,3,1,1] y) <int64[1] a = {4}> { y = Unsqueeze (x, a) }",
        {"x": np.ones((3, 3, 3, 1), np.int64)},
    ),
    "upsampling": (
        "qnn",
        13,
        """(float[1,64,10,10] x, float[1,64,20,20] b) => (float[1,64,20,20] y)
            <float[4] s = {1, 1, 2, 2}, int64[4] sizes = {64, 64, 1, 1}> {
            r = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric",
                        nearest_mode = "floor"> (x, , s)
            a = Add (r, b)  w = ConstantOfShape <value = float[1] {1}> (sizes)  y = Conv (a, w) }""",
        {"x": normal(1, 64, 10, 10), "b": normal(1, 64, 20, 20, seed=1)},
    ),
    "dft_of_the_first_axis": (
        "openvino",
        21,
        "(float[2,1,2] x) => (float[2,1,2] y) <int64 a = {0}> { y = DFT (x, , a) }",
        {"x": normal(2, 1, 2)},
    ),
    "slice_to_a_fed_end": (
        "openvino",
        13,
        """(float[6] x, int64[1] e) => (float[?] y) <int64[1] s = {1}, int64[1] a = {0}, int64[1] t = {2}> {
            y = Slice (x, s, e, a, t) }""",
        {"x": np.arange(6, dtype=np.float32), "e": np.int64([2**63 - 1])},
    ),
    "empty_slice": (
        "openvino",
        12,
        "(int16[4,4,4,2] x, int64[1] a) => (int16[?,?,?,?] y) <int64[1] s = {4}> { y = Slice (x, s, s, a) }",
        {"x": np.ones((4, 4, 4, 2), np.int16), "a": np.int64([3])},
    ),
    "wide_updates": (
        "openvino",
        13,
        "(int64[2] x, int64[1] u) => (int64[2] y) <int64[1,1] i = {0}> { y = ScatterND (x, i, u) }",
        {"x": np.int64([1, 2]), "u": np.int64([2**40])},
    ),
    "coupled_gates": (
        "openvino",
        14,
        """(float[1,1,1] x, float[1,4,1] w, float[1,1,1] c) => (float[1,1,1] y) {
            a, b, y = LSTM <hidden_size = 1, input_forget = 1> (x, w, w, , , , c) }""",
        {"x": np.float32([[[1]]]), "w": np.float32([[[1], [2], [3], [4]]]), "c": np.float32([[[2]]])},
    ),
    "default_value": (
        "openvino",
        13,
        "(float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add (x, w) }",
        {"x": np.float32([1, 1])},
    ),
}


def result_on(provider, folder):
    """None if it refuses the model or crashes."""
    prefix = Path(PYTHON).parent.parent
    variables = {
        "ORT_DISABLE_TELEMETRY": "1",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "VK_DRIVER_FILES": str(next(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))),
    }
    command = [PYTHON, Path(__file__).with_name("run_provider.py"), provider]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    return np.load(folder / "y.npy") if done.returncode == 0 else None


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_shows_without_lockstep(name, tmp_path):
    provider, opset, graph, feeds = BUGS[name]
    if provider == "openvino" and not ON_INTEL:
        pytest.skip("OpenVINO's plug-in takes only Intel's processors")
    head = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft.nchwc": 1]> g '
    onnx.save(onnx.parser.parse_model(head + graph), tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    right = result_on("cpu", tmp_path)
    assert right is not None
    got = result_on(provider, tmp_path)
    assert (got is None) == (name in ("unsqueeze_to_rank_five", "upsampling", "empty_slice", "default_value"))
    assert got is None or got.shape != right.shape or not np.allclose(got, right, rtol=2e-3, atol=1e-2)
