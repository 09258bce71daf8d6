"""What the converters and kernels of mobile runtimes honestly do is named, and a fault beside it is still wrong."""

import numpy as np
import onnx
import pytest

import lockstep
from check.test_approximations import assert_named, by_winograd, exact, judged
from faults import Planted, honest, scaled
from graphs import normal, parse, summary

WHOLE_POINTS = (0, 1, -1, 2, -2, 3, -3)


def test_winograd_at_whole_points():
    inputs = [normal(1, 16, 26, 26), normal(8, 16, 3, 3)]
    assert_named("whole numbers", "Conv", inputs, lambda x, w: by_winograd(x, w, WHOLE_POINTS))


@pytest.mark.parametrize("where", [np.s_[0, 0, 5, 5], np.s_[..., 5::6, 5::6], np.s_[..., -1]])
def test_it_explains_no_fault_in_the_corners_of_tiles(where):
    def compute(*given):
        y = exact("Conv", given).copy()
        y[where] += 0.02
        return y

    assert judged("Conv", [normal(1, 16, 26, 26), normal(8, 16, 3, 3)], compute)[0] == "wrong"


def test_float16_weights_with_ties_away_from_zero_and_no_subnormals():
    weights = normal(8, 4, 1, 1)
    weights[0, :2, 0, 0] = 1 + 2**-11, 3e-5

    def compute(x, w):
        cut = ((w.view(np.uint32) + 2**12) >> 13 << 13).view(np.float32)
        return exact("Conv", [x, np.where(np.abs(w) < 2**-14, 0, cut)])

    assert_named("float16", "Conv", [normal(1, 4, 5, 5), weights], compute, fault=1.003)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "imprecise"), (1.002, "wrong")])
def test_tanh_for_a_gelu_that_is_spelled_out(factor, verdict):
    def runtime(model, feeds, optimize):
        if not optimize or len(model.graph.node) < 5 or len(model.graph.output) > 1:
            return honest(model, feeds, False)
        (x,) = feeds.values()
        return [np.float32(factor * x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))]

    model = parse(
        """(float[500] x) => (float[500] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            a = Div (x, root)  b = Erf (a)  c = Add (b, one)  d = Mul (x, c)  y = Mul (d, half) }"""
    )
    assert lockstep.check(model, {"x": normal(500)}, runtime, threads=1).verdict == verdict


@pytest.mark.parametrize(("size", "verdict"), [(1, "ok"), (2, "wrong")])
def test_sizes_that_a_runtime_does_not_show_are_judged_by_the_outputs(size, verdict):
    def runtime(model, feeds, optimize):
        if any(info.type.tensor_type.elem_type == onnx.TensorProto.INT64 for info in model.graph.output):
            raise ValueError("it has no integers")
        return Planted(["sizes"], scaled([1, size], np.int64))(model, feeds, optimize)

    model = parse("(float[3,1] x) => (float[3,?] y) { [sizes] s = Shape (x)  y = Expand (x, s) }")
    report = lockstep.check(model, {"x": normal(3, 1)}, runtime, threads=1)
    assert report.verdict == verdict, summary(report)
    assert any("does not show these constants" in entry.reason for entry in report.unjudged)
