"""Sound but less accurate algorithms are named, and a fault beside each is still wrong."""

import numpy as np
import pytest

import lockstep
from faults import honest
from graphs import normal, parse
from helpers import ONNXRUNTIME, node_model

LIBRARY = "a library's approximation"


def judged(op, inputs, compute, **options):
    """The verdict and the reasons for a runtime that gives `compute` of the inputs, all but the first being weights."""
    model, feeds = node_model(op, inputs, constants=range(1, len(inputs)), **{"opset": 20} | options)
    result = compute(*inputs).astype(inputs[0].dtype)
    report = lockstep.check(model, feeds, lambda *_: [result], threads=1)
    return report.verdict, " ".join(finding.reason or "" for finding in report.findings)


def assert_named(name, op, inputs, compute, *, fault=1.001, **options):
    verdict, reason = judged(op, inputs, compute, **options)
    assert (verdict, name in reason) == ("imprecise", True), reason
    assert judged(op, inputs, lambda *given: compute(*given) * fault, **options)[0] == "wrong"


def exact(op, inputs, **options):
    return lockstep.Evaluator(model := node_model(op, inputs, **{"opset": 20} | options)[0]).run(
        None, dict(zip((given.name for given in model.graph.input), inputs, strict=True))
    )[0]


def off_by(share, y):
    return y + share * np.maximum(1, np.abs(y)) * np.sign(normal(*y.shape, seed=9))


@pytest.mark.parametrize(
    "op", ["Exp", "Log", "Erf", "Tanh", "Sigmoid", "Sin", "Cos", "Gelu", "Softplus", "Elu", "Mish", "Pow"]
)
def test_a_transcendental_function_may_come_from_a_library(op):
    x = normal(500)
    inputs = {"Log": [np.abs(x)], "Pow": [np.abs(x), np.float32([1.7])]}.get(op, [x])
    assert_named(LIBRARY, op, inputs, lambda *given: off_by(2**-18, exact(op, given)))
    assert judged(op, inputs, lambda *given: off_by(2**-15, exact(op, given)))[0] == "wrong"


@pytest.mark.parametrize("op", ["Sqrt", "Reciprocal", "HardSwish", "Relu"])
def test_plain_arithmetic_has_no_such_excuse(op):
    assert judged(op, [np.abs(normal(500))], lambda *given: off_by(2**-18, exact(op, given)))[0] == "wrong"


def test_a_library_does_not_explain_a_fault_in_tiny_results():
    assert judged("Exp", [normal(500) - 20], lambda x: np.exp(x) * 1.05)[0] == "wrong"


def test_exp_by_way_of_exp2():
    assert_named("exp2", "Exp", [normal(4000) * 10], lambda x: np.exp2(x * np.float32(np.log2(np.e))))


def test_tanh_for_gelu():
    assert_named("tanh", "Gelu", [normal(500)], lambda x: exact("Gelu", [x], approximate="tanh"))


@pytest.mark.parametrize(("op", "finish"), [("Softmax", np.exp), ("LogSoftmax", np.asarray)])
def test_softmax_by_log_sum_exp(op, finish):
    def compute(x):
        top = x.max(-1, keepdims=True)
        return finish(x - (top + np.log(np.exp(x - top).sum(-1, keepdims=True))))

    assert_named("log-sum-exp", op, [normal(16, 20) + 3000], compute, fault=1.002)


def test_softmax_with_an_approximate_exp():
    def compute(x):
        powers = np.exp(x - x.max(-1, keepdims=True)) * off_by(2**-18, np.ones(x.shape))
        return powers / powers.sum(-1, keepdims=True)

    assert_named(LIBRARY, "Softmax", [normal(16, 20)], compute)


def by_fft(x, w):
    spectra = np.fft.rfft2(x)[:, None] * np.fft.rfft2(w[..., ::-1, ::-1], x.shape[2:])[None]
    return np.fft.irfft2(spectra.sum(2))[..., w.shape[2] - 1 :, w.shape[3] - 1 :]


def by_winograd(x, w, points=(0, 1, -1, 2, -2)):
    """F(m x m, 3 x 3) in float32, by Toom and Cook's interpolation at these points and infinity."""
    size = len(points) + 1
    m = size - 2

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    a, g, b = (matrix.astype(np.float32) for matrix in (powers(m), powers(3), np.linalg.inv(powers(size))))
    tiles = np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))[:, :, ::m, ::m]
    y = a.T @ np.einsum("nchwij,fcij->nfhwij", b.T @ tiles @ b, g @ w @ g.T) @ a
    return y.transpose(0, 1, 2, 4, 3, 5).reshape(*y.shape[:2], x.shape[2] - 2, x.shape[3] - 2)


def test_an_fft_convolution():
    sparse = normal(1, 4, 32, 32) * (normal(1, 4, 32, 32, seed=1) > 2.5)
    assert_named("FFT", "Conv", [sparse, normal(8, 4, 9, 9)], by_fft)


@pytest.mark.parametrize("points", [(0, 1, -1, 2, -2), (0, 1, -1, 2, -2, 0.5, -0.5)])
@pytest.mark.parametrize("spike", [1, 1e4])
def test_a_winograd_convolution(points, spike):
    x = normal(1, 16, 26, 26)
    x[0, :, 3, 4] *= spike
    assert_named("Winograd", "Conv", [x, normal(8, 16, 3, 3)], lambda x, w: by_winograd(x, w, points))


@pytest.mark.parametrize("options", [{"strides": [2, 2]}, {"dilations": [2, 2]}])
def test_winograd_needs_its_geometry(options):
    def compute(*given):
        y = exact("Conv", given, **options)
        return y + 1e-4 * np.sign(normal(*y.shape))

    assert judged("Conv", [normal(1, 2, 16, 16), normal(4, 2, 3, 3)], compute, **options)[0] == "wrong"


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("bright", [np.s_[..., :3, :3], np.s_[...]])
def test_no_fast_convolution_explains_a_lost_bias(bright, stride):
    x, options = normal(1, 8, 16, 16), {"group": 8, "strides": [stride, stride]}
    x[bright] *= 1e4
    inputs = [x, normal(8, 1, 3, 3, seed=1), np.full(8, 0.25, np.float32)]
    assert judged("Conv", inputs, lambda x, w, _: exact("Conv", [x, w], **options), **options)[0] == "wrong"


@pytest.mark.parametrize("k", [64, 4096])
def test_an_accuracy_level_is_named_and_hides_no_fault(k):
    rng = np.random.default_rng(0)
    inputs = [normal(4, k), rng.integers(0, 256, (16, k // 32, 16), np.uint8), np.full((16, k // 32), 0.1, np.float32)]
    options = {"domain": "com.microsoft", "opset": 1, "K": k, "N": 16, "block_size": 32, "accuracy_level": 4}

    def compute(a, *weights):
        blocks = a.reshape(4, -1, 32)
        steps = np.abs(blocks).max(-1, keepdims=True) / 127
        return exact("MatMulNBits", [(np.round(blocks / steps) * steps).reshape(a.shape), *weights], **options)

    assert_named("accuracy_level=4", "MatMulNBits", inputs, compute, fault=1.05, **options)
    assert lockstep.check(*node_model("MatMulNBits", inputs, constants=[1, 2], **options), ONNXRUNTIME).exit_code() == 0


@pytest.mark.parametrize(("inset", "verdict"), [(1e-6, "imprecise"), (1e-4, "wrong")])
def test_sample_positions_may_stay_a_millionth_inside_the_image(inset, verdict):
    def resize(x, *_):
        x = x.astype(np.float64)
        x[..., -1] += inset * (x[..., -2] - x[..., -1])
        return np.apply_along_axis(lambda column: np.interp(np.linspace(0, 2, 9), range(3), column), 2, x)

    inputs = [normal(1, 20, 3, 2), np.float32([]), np.float32([1, 1, 3, 1])]
    found, reason = judged("Resize", inputs, resize, mode="linear", coordinate_transformation_mode="align_corners")
    assert (found, "a millionth of a pixel" in reason) == (verdict, verdict == "imprecise")


@pytest.mark.parametrize(("epsilon", "verdict"), [(1e-5, "imprecise"), (1.0000001e-5, "wrong"), (0, "wrong")])
def test_a_float64_rewrite_may_read_an_attribute_as_a_decimal(epsilon, verdict):
    def runtime(model, feeds, optimize):
        if optimize and len(model.graph.node) == 2:
            return [-feeds["x"] / np.sqrt(variance + epsilon)]
        return honest(model, feeds, False)

    variance = np.linspace(0.5, 2, 5)
    text = "(double[9,5] x) => (double[9,5] y) { a = Neg (x)  y = BatchNormalization (a, one, zero, zero, variance) }"
    model = parse(text, one=np.ones(5), zero=np.zeros(5), variance=variance)
    assert lockstep.check(model, {"x": normal(9, 5, dtype=np.float64)}, runtime).verdict == verdict
