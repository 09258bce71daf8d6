"""Generated data-movement nodes, on ONNX Runtime and on our native path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

TYPES = [np.float32, np.float64, np.int32, np.int64, np.uint8, np.float16]


def ints(values):
    return np.array(values, np.int64)


def tensor(rng, ranks=(1, 4), smallest=1, types=TYPES):
    return random_array([rng.randint(smallest, 5) for _ in range(rng.randint(*ranks))], rng.choice(types))


def some_axes(rng, rank):
    """Distinct axes in any order, some of them counted from the back."""
    return [axis - rng.choice([0, rank]) for axis in rng.sample(range(rank), rng.randint(1, rank))]


def numbers(rng):
    return np.random.default_rng(rng.randint(0, 999))


def slice_(rng):
    x = tensor(rng, smallest=0)
    axes = some_axes(rng, x.ndim)
    steps = [rng.choice([1, 2, 3, -1, -2, -7]) for _ in axes]
    starts = [rng.randint(-7, 7) for _ in axes]
    ends = [rng.choice([rng.randint(-7, 7), 2**63 - 1 if step > 0 else -(2**63)]) for step in steps]
    return node_model("Slice", [x, *map(ints, (starts, ends, axes, steps))], opset=rng.choice([11, 13]))


def pad(rng):
    x = tensor(rng)
    mode = rng.choice(["constant", "reflect", "edge", "wrap"])
    axes = some_axes(rng, x.ndim)
    # ONNX Runtime refuses to reflect more than once.
    most = [x.shape[axis] - 1 if mode == "reflect" else 6 for axis in axes]
    least = [-(x.shape[axis] // 2) if mode == "constant" else 0 for axis in axes]
    pads = [rng.randint(low, high) for low, high in zip(least * 2, most * 2, strict=True)]
    return node_model("Pad", [x, ints(pads), x.dtype.type(3), ints(axes)], opset=rng.choice([19, 21]), mode=mode)


def gather(rng):
    x = tensor(rng)
    axis = some_axes(rng, x.ndim)[0]
    shape = [rng.randint(0, 3) for _ in range(rng.randint(0, 2))]
    indices = numbers(rng).integers(-x.shape[axis], x.shape[axis], shape, rng.choice([np.int32, np.int64]))
    return node_model("Gather", [x, indices], opset=13, axis=axis)


def gather_elements(rng):
    x = tensor(rng)
    axis = some_axes(rng, x.ndim)[0]
    shape = [rng.randint(1, size) for size in x.shape]
    shape[axis] = rng.randint(1, 7)
    indices = numbers(rng).integers(-x.shape[axis], x.shape[axis], shape)
    return node_model("GatherElements", [x, indices], opset=13, axis=axis)


def gather_nd(rng):
    x = tensor(rng)
    batch = rng.randint(0, x.ndim - 1)
    sizes = ints(x.shape[batch : rng.randint(batch + 1, x.ndim)])
    shape = [*x.shape[:batch], *(rng.randint(1, 3) for _ in range(rng.randint(0, 2))), len(sizes)]
    return node_model("GatherND", [x, numbers(rng).integers(-sizes, sizes, shape)], opset=13, batch_dims=batch)


def scatter_elements(rng):
    x = tensor(rng, types=TYPES[:4])
    axis = some_axes(rng, x.ndim)[0]
    reduction = rng.choice(["none", "add", "mul", "max", "min"])
    shape = [rng.randint(1, size) for size in x.shape]
    indices = numbers(rng).integers(-x.shape[axis], x.shape[axis], shape)
    if reduction == "none":
        indices = np.argsort(indices, axis, kind="stable")  # Distinct along the axis.
    inputs = [x, indices, random_array(shape, x.dtype, seed=1)]
    return node_model("ScatterElements", inputs, opset=18, axis=axis, reduction=reduction)


def scatter_nd(rng):
    x = tensor(rng, types=TYPES[:4])
    sizes = x.shape[: rng.randint(1, x.ndim)]
    reduction = rng.choice(["none", "add", "mul", "max", "min"])
    count = rng.randint(1, min(np.prod(sizes), 6))
    flat = numbers(rng).choice(np.prod(sizes), count, replace=reduction != "none")
    indices = np.stack(np.unravel_index(flat, sizes), -1) - rng.randint(0, 1) * ints(sizes)
    updates = random_array([count, *x.shape[len(sizes) :]], x.dtype, seed=1)
    return node_model("ScatterND", [x, indices, updates], opset=18, reduction=reduction)


def transpose(rng):
    x = random_array([rng.choice([1, 2, 3, 9, 18]) for _ in range(rng.randint(1, 4))], rng.choice(TYPES))
    return node_model("Transpose", [x], opset=21, perm=rng.sample(range(x.ndim), x.ndim))


def concat(rng):
    x = tensor(rng)
    axis = some_axes(rng, x.ndim)[0]
    parts = [x.repeat(rng.randint(0, 3), axis) + x.dtype.type(i) for i in range(rng.randint(1, 3))]
    return node_model("Concat", parts, opset=13, axis=axis)


def split(rng):
    x = tensor(rng)
    axis = some_axes(rng, x.ndim)[0]
    sizes = np.diff([0, *sorted(rng.randint(0, x.shape[axis]) for _ in range(2)), x.shape[axis]])
    return node_model("Split", [x, sizes], opset=18, outputs=3, axis=axis)


def expand(rng):
    x = tensor(rng, ranks=(0, 3))
    shape = [rng.randint(1, 4) if size == 1 else rng.choice([1, size]) for size in (1, *x.shape)]
    return node_model("Expand", [x, ints(shape[rng.randint(0, 2) :])], opset=13)


def tile(rng):
    x = tensor(rng, types=TYPES[:5])
    return node_model("Tile", [x, ints([rng.randint(1, 3) for _ in x.shape])], opset=13)


def trilu(rng):
    x = tensor(rng, ranks=(2, 4), types=[np.float32, np.int64])
    return node_model("Trilu", [x, ints(rng.randint(-6, 6))], opset=14, upper=rng.randint(0, 1))


def center_crop_pad(rng):
    x = tensor(rng, types=TYPES[:4])
    axes = some_axes(rng, x.ndim)
    return node_model("CenterCropPad", [x, ints([rng.randint(1, 7) for _ in axes])], opset=18, axes=axes)


def one_hot(rng):
    indices = tensor(rng, ranks=(1, 3), types=[np.int64])
    inputs = [indices, ints(rng.randint(1, 6)), np.float32([2, 7])]
    return node_model("OneHot", inputs, opset=11, axis=some_axes(rng, indices.ndim + 1)[0])


def unique(rng):
    x = tensor(rng, ranks=(1, 3), types=[np.int64]) // 4
    axis = rng.choice([None, *some_axes(rng, x.ndim)])
    x = x.astype(rng.choice([np.float32, np.int64]))
    return node_model("Unique", [x], opset=11, outputs=4, axis=axis, sorted=rng.randint(0, 1))


def non_zero(rng):
    return node_model("NonZero", [tensor(rng, smallest=0, types=[bool, np.int32])], opset=13)


def range_(rng):
    dtype = rng.choice(TYPES[:4])
    unit = rng.choice([0.1, 0.25, 1 / 3]) if np.issubdtype(dtype, np.floating) else 1
    arguments = rng.randint(-50, 50), rng.randint(-500, 500), rng.choice([-3, -1, 1, 2])
    return node_model("Range", [dtype(value * unit) for value in arguments], opset=11)


GENERATORS = [slice_, pad, gather, gather_elements, gather_nd, scatter_elements, scatter_nd, transpose, concat, split]
GENERATORS += [expand, tile, trilu, center_crop_pad, one_hot, unique, non_zero, range_]


@pytest.mark.parametrize("generate", GENERATORS)
@seeded(30)
@given(rng=st.randoms(use_true_random=True))
def test_agrees_with_onnxruntime(generate, rng):
    assert_agrees(*generate(rng))


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_wide_pads_match_numpy(mode):
    x = random_array([3, 1, 4], np.float64).astype(np.complex128) * (1 + 2j)
    model, feeds = node_model("Pad", [x, ints([7, 2, 0, 5, 1, 11])], opset=21, mode=mode)
    [y] = lockstep.Evaluator(model).run(None, feeds)
    np.testing.assert_array_equal(y, np.pad(x, [(7, 5), (2, 1), (0, 11)], mode))


def test_complex_numbers_match_numpy():
    x = np.complex64([1j, 0, 2, 1j, 1 - 1j])

    def run(op, *inputs, **attributes):
        return lockstep.Evaluator(node_model(op, inputs, opset=18, **attributes)[0]).run(
            None, {f"x{i}": value for i, value in enumerate(inputs)}
        )[0]

    np.testing.assert_array_equal(run("NonZero", x), np.nonzero(x))
    np.testing.assert_array_equal(run("Unique", x), np.unique(x))
    product = run("ScatterElements", x, ints([0, 0]), np.complex64([1j, 2]), reduction="mul")
    np.testing.assert_array_equal(product, [-2, *x[1:]])
