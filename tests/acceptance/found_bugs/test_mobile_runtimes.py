"""Bugs in the mobile runtimes and their converters. Each shows without Lockstep, and has a right result from numpy."""

import importlib.util
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from graphs import parse
from lockstep.runtimes import resolve

RELEASES = {"opencv": "5.1.0", "mnn": "3.6.1", "ncnn": "1.0.20261020", "litert": "2.1.2"}
MODULES = {"opencv": "cv2", "mnn": "MNN", "ncnn": "pnnx"}
CASES = []


def f(values):
    return np.array(values, np.float32)


def i(*values):
    return np.array(values, np.int64)


def ramp(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def bug(runtime, name, nodes, x, right, *, opset=19, crashes=False, **weights):
    """The nodes compute `y`, and with a list as `right` also `z`, from `x`, or a dict of inputs, and the weights."""
    feeds = x if isinstance(x, dict) else {"x": x}
    rights = [np.asarray(each) for each in (right if isinstance(right, list) else [right])]
    model = parse(f"() => () {{ {nodes} }}", opset, **weights)
    del model.opset_import[1:]
    for infos, names, arrays in [(model.graph.input, feeds, feeds.values()), (model.graph.output, "yz", rights)]:
        for each, array in zip(names, arrays, strict=False):
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            infos.append(onnx.helper.make_tensor_value_info(each, element, array.shape))
    CASES.append(pytest.param(runtime, model, feeds, rights, crashes, id=f"{runtime}-{name}"))


def are_right(outputs, rights):
    pairs = zip(outputs, rights, strict=True)
    return all(got.shape == right.shape and np.allclose(got, right, 1e-3, 1e-5) for got, right in pairs)


X = f([[-1, 2, -3], [4, -5, 6]])
IMAGE = ramp(1, 1, 3, 3)
GELU = f([x / 2 * (1 + math.erf(x / math.sqrt(2))) for x in X.flat]).reshape(X.shape)

bug("opencv", "l1_without_axes", "y = ReduceL1 <noop_with_empty_axes = 1> (x)", X, np.abs(X))
bug("opencv", "trilu_past_the_corner", "y = Trilu (x, k)", ramp(3, 2), f(np.zeros((3, 2))), k=np.int64(3))
bug("opencv", "split_axis", "y, z = Split <num_outputs = 2> (x)", ramp(4, 2), np.split(ramp(4, 2), 2))
bug("opencv", "gather_nd_from_the_end", "y = GatherND (x, k)", ramp(3, 2), f([[5, 6]]), k=i([-1]))
bug("opencv", "old_hardmax", "y = Hardmax <axis = 1> (x)", ramp(1, 2, 2), f([[[0, 0], [0, 1]]]), opset=11)
bug(
    "opencv",
    "resize_channels",
    'y = Resize <mode = "nearest"> (x, roi, s)',
    f(np.ones((2, 1, 2, 3))),
    f(np.ones((1, 2, 4, 9))),
    opset=12,
    roi=f([]),
    s=f([0.75, 2, 2, 3]),
)
bug("opencv", "pow_of_higher_rank", "y = Pow (x, two)", X, X[None] ** 2, two=f([[[2]]]))
bug(
    "opencv",
    "float64_broadcast",
    "y = Sub (x, c)",
    ramp(4, 4).astype("d"),
    ramp(4, 4) - ramp(4, 1).astype("d"),
    c=ramp(4, 1).astype("d"),
)
bug(
    "opencv",
    "slice_with_huge_step",
    "y = Slice (x, a, b, zero, s)",
    ramp(5),
    f([5]),
    a=i(4),
    b=i(1),
    zero=i(0),
    s=i(1 - 2**31),
)
bug(
    "opencv",
    "prelu_after_transpose",
    "t = Transpose <perm = [0, 1]> (x)  y = PRelu (t, s)",
    -ramp(5, 1),
    -(ramp(5, 1) ** 2),
    s=ramp(5, 1),
)
bug(
    "opencv",
    "nms_without_limit",
    "y = NonMaxSuppression (x, scores)",
    f([[[0, 0, 1, 1]]]),
    np.zeros((0, 3), np.int64),
    scores=f([[[1]]]),
)
bug(
    "opencv",
    "inverse_dft_of_reals",
    'y = DFT <inverse = 1> (x, "", zero)',
    f([[1], [2], [3]]),
    f([[z.real, z.imag] for z in np.fft.ifft([1, 2, 3])]),
    opset=20,
    zero=np.int64(0),
)
bug(
    "opencv",
    "gelu_in_another_order",
    "a = Div (x, r)  b = Erf (a)  c = Add (b, one)  d = Mul (c, half)  y = Mul (x, d)",
    X.ravel()[:4],
    GELU.ravel()[:4],
    opset=25,
    crashes=True,
    r=f(2**0.5),
    one=f(1),
    half=f(0.5),
)

bug("mnn", "pool_without_strides", "y = MaxPool <kernel_shape = [2, 2]> (x)", IMAGE, IMAGE[..., 1:, 1:], crashes=True)
bug("mnn", "dot_product", "y = MatMul (x, w)", ramp(3), f(14), crashes=True, w=ramp(3))
bug("mnn", "select_last_index", "y = ArgMin <select_last_index = 1> (x)", f([1, 1, 2]), i(1))
bug(
    "mnn",
    "integer_matmul",
    "y = MatMul (x, w)",
    np.int32([[1, -2]]),
    np.int32([[-5, -6]]),
    w=np.int32([[1, 2], [3, 4]]),
)
bug(
    "mnn",
    "dilated_pool",
    "y = AveragePool <kernel_shape = [2, 2], strides = [1, 1], dilations = [2, 2]> (x)",
    IMAGE,
    f([[[[5]]]]),
)
bug(
    "mnn",
    "default_epsilon",
    "y = BatchNormalization (x, one, zero, zero, tiny)",
    f([[1]]),
    f([[1 / math.sqrt(2e-5)]]),
    one=f([1]),
    zero=f([0]),
    tiny=f([1e-5]),
)
bug(
    "mnn",
    "default_epsilon_of_an_instance",
    "y = InstanceNormalization (x, one, zero)",
    f([[[1e-3, -1e-3]]]),
    f([[[1e-3, -1e-3]]]) / f(math.sqrt(1.1e-5)),
    one=f([1]),
    zero=f([0]),
)
bug(
    "mnn",
    "gemm_with_both_transposed",
    "y = Gemm <transA = 1, transB = 1> (x, w)",
    ramp(3, 3),
    ramp(3, 3).T @ ramp(3, 3).T,
    w=ramp(3, 3),
)
bug(
    "mnn",
    "bias_by_rows",
    "p = MatMul (x, w)  y = Add (p, b)",
    ramp(4, 4, 4),
    ramp(4, 4, 4) @ ramp(4, 4) + 100 * ramp(1, 4, 1),
    w=ramp(4, 4),
    b=100 * ramp(1, 4, 1),
)
bug("mnn", "unary_across_an_output", "y = Reshape (x, s)  z = Neg (y)", X, [X.reshape(6), -X.reshape(6)], s=i(6))
bug("mnn", "empty_reversed_slice", "y = Slice (x, a, b, one, b)", X, X[:, :0], a=i(2**31 - 1), b=i(-1), one=i(1))
bug(
    "mnn",
    "pad_with_axes",
    'y = Pad (x, pads, "", axes)',
    X,
    np.pad(X, [(0, 0), (1, 0)]),
    crashes=True,
    pads=i(1, 0, 0, 0),
    axes=i(1, 0),
)
bug(
    "mnn",
    "relu_across_an_output_beside_an_if",
    """y = Conv <kernel_shape = [1], strides = [1]> (x, w)  r = Relu (y)
       t = ReduceSum <keepdims = 0> (x)  c = Less (t, zero)
       z = If (c) <then_branch = g () => (float[1,1,3] a) { a = Neg (r) },
                   else_branch = h () => (float[1,1,3] b) { b = Abs (r) }>""",
    X[None, :1],
    [X[None, :1], f([[[0, -2, 0]]])],
    w=f([[[1]]]),
    zero=f(0),
)

bug(
    "mnn",
    "constant_after_a_squeezed_conv",
    "c = Conv <kernel_shape = [1,1], strides = [1,1]> (x, w)  q = Squeeze (c, last)  a = Add (q, b)  y = Add (one, a)",
    ramp(1, 1, 4, 1),
    ramp(1, 6, 1) * ramp(4) + ramp(1, 6, 1) + 1,
    w=ramp(6, 1, 1, 1),
    b=ramp(1, 6, 1),
    last=i(3),
    one=ramp(1, 1, 1),
)

bug(
    "ncnn",
    "pad_of_the_first_axis",
    'y = Pad <mode = "edge"> (x, pads)',
    IMAGE,
    IMAGE.repeat(2, 0),
    pads=i(1, 0, 0, 0, 0, 0, 0, 0),
)
bug("ncnn", "reduce_with_empty_axes", "y = ReduceMean (x, axes)", X, f([[0.5]]), axes=i())
bug(
    "ncnn",
    "sum_over_a_batch",
    "p = MaxPool <kernel_shape = [3, 3]> (x)  y = ReduceSum (p)",
    ramp(2, 1, 3, 3),
    f([[[[27]]]]),
)
bug(
    "ncnn",
    "transpose_across_an_output",
    "y = Gather (table, x)  z = Transpose <perm = [1, 0, 2]> (y)",
    np.zeros((2, 3), np.int32),
    [f(np.ones((2, 3, 4))), f(np.ones((3, 2, 4)))],
    table=f(np.ones((256, 4))),
)
bug(
    "ncnn",
    "reduce_that_may_do_nothing",
    "y = ReduceSum <keepdims = 0, noop_with_empty_axes = 1> (x, axes)",
    X,
    X.sum(1),
    axes=i(1),
)
bug("ncnn", "unsqueeze_to_five_axes", "y = Unsqueeze (x, k)", ramp(1, 8, 1, 3), ramp(1, 1, 8, 1, 3), k=i(1))
bug("ncnn", "gather_by_a_matrix", "y = Gather <axis = 2> (x, k)", ramp(1, 3, 1, 4), ramp(1, 3, 1, 1, 4), k=i([0]))

VOLUMES = {"x": ramp(3, 6, 2, 2, 3), "s": ramp(6), "b": -ramp(6), "v": ramp(6) ** 2}
bug(
    "litert",
    "batch_norm_without_xnnpack",
    "y = BatchNormalization (x, s, b, mean, v)",
    VOLUMES,
    (VOLUMES["x"] - 3 * ramp(6, 1, 1, 1)) * ramp(6, 1, 1, 1) / np.sqrt(ramp(6, 1, 1, 1) ** 2 + f(1e-5))
    - ramp(6, 1, 1, 1),
    mean=3 * ramp(6),
)
bug(
    "litert",
    "quantised_tie",
    "y = QuantizeLinear (x, scale, zero)",
    f([[-66.5, 0.5, 2.5]]),
    np.int8([[-66, 0, 2]]),
    scale=f(1),
    zero=np.int8(0),
)
bug(
    "litert",
    "branches_of_two_ranks",
    """y = If <then_branch = a () => (float[] t) { axes = Constant <value = int64[1] {0}> ()  t = Squeeze (x, axes) },
               else_branch = b () => (float[] e) { e = Identity (x) }> (c)""",
    {"x": ramp(1, 3, 4), "c": np.array(True)},
    ramp(3, 4),
)


@pytest.mark.parametrize(("runtime", "model", "feeds", "rights", "crashes"), CASES)
def test_bug(runtime, model, feeds, rights, crashes, tmp_path):
    python = os.environ.get("LOCKSTEP_LITERT_PYTHON") if runtime == "litert" else sys.executable
    if not (importlib.util.find_spec(MODULES[runtime]) if runtime in MODULES else python):
        pytest.skip(f"{runtime} is not installed")
    with resolve(runtime) as adapter:
        if adapter.version() != RELEASES[runtime]:
            pytest.skip(f"the bug was confirmed on {runtime} {RELEASES[runtime]}, and this is {adapter.version()}")
    onnx.checker.check_model(model, full_check=True)
    assert are_right(lockstep.Evaluator(model, exact=True).run(None, feeds), rights)

    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    command = [python, Path(__file__).with_name("run_mobile.py"), runtime]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    if crashes:
        assert -done.returncode in {signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE}, done.stderr
    else:
        assert done.returncode == 0, done.stderr
        outputs = list(np.load(tmp_path / "outputs.npz").values())
        assert not are_right(outputs, rights)
    assert lockstep.check(model, feeds, runtime, threads=1).verdict == ("failed" if crashes else "wrong")
