"""Generated sampling and detection nodes, on ONNX Runtime and on our native path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
NEAREST_MODES = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.3, 1 / 3, 0.5, 0.6, 0.7, 1, 1.1, 1.5, 2, 2.3, 3]


def numbers(rng):
    return np.random.default_rng(rng.randint(0, 999))


def image(rng, dtype=np.float32, rank=2):
    sizes = [rng.choice([4, 5, 7, 10, 12]) for _ in range(rank - 1)]
    return random_array([rng.randint(1, 2), 2, *sizes, rng.choice([4, 6, 9, 10, 300])], dtype)


def resized(rng, x, roi=None, **attributes):
    """Resizes the last two axes, by scales or to sizes."""
    if roi is None and rng.random() < 0.5:
        target = [np.float32([1, 1, rng.choice(SCALES), rng.choice(SCALES)])]
    else:
        sizes = [rng.randint(1, 2 * size) for size in x.shape[2:]]
        if roi is not None:  # ONNX Runtime does not crop an axis that keeps its size.
            sizes = [new + (new == old) for new, old in zip(sizes, x.shape[2:], strict=True)]
        target = [None, np.int64([*x.shape[:2], *sizes])]
    attributes.setdefault("coordinate_transformation_mode", rng.choice(TRANSFORMS))
    return node_model("Resize", [x, roi, *target], opset=19, **attributes)


def resize_nearest(rng):
    return resized(rng, image(rng, rng.choice([np.float32, np.int32])), nearest_mode=rng.choice(NEAREST_MODES))


def resize_linear(rng):
    return resized(rng, image(rng, rng.choice([np.float32, np.float16, np.int32])), mode="linear")


def resize_cubic(rng):
    return resized(
        rng, image(rng), mode="cubic", cubic_coeff_a=rng.choice([-0.5, -0.75]), exclude_outside=rng.randint(0, 1)
    )


def resize_antialias(rng):
    return resized(
        rng, image(rng), mode=rng.choice(["linear", "cubic"]), antialias=1, exclude_outside=rng.randint(0, 1)
    )


def resize_crop(rng):
    start, end = ([rng.choice([-0.2, 0, 0.25, 0.4, 0.9, 1, 1.3]) for _ in range(2)] for _ in range(2))
    roi = np.float32([0, 0, *start, 1, 1, *end])
    mode = rng.choice(["nearest", "linear", "cubic"])
    return resized(
        rng, image(rng), roi, mode=mode, coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0
    )


def resize_aspect(rng):
    x = image(rng)
    sizes = np.int64([rng.randint(size // 2, 2 * size) for size in x.shape[2:]])
    policy = rng.choice(["not_larger", "not_smaller"])
    mode = rng.choice(["nearest", "linear"])
    return node_model(
        "Resize", [x, None, None, sizes], opset=19, mode=mode, axes=[2, 3], keep_aspect_ratio_policy=policy
    )


def resize_early(rng):
    op, opset, choices = rng.choice([("Resize", 10, SCALES), ("Upsample", 9, SCALES[5:])])
    scales = np.float32([1, 1, rng.choice(choices), rng.choice(choices)])
    return node_model(op, [image(rng), scales], opset=opset, mode=rng.choice(["nearest", "linear"]))


def grid_sample(rng):
    mode = rng.choice(["linear", "nearest", "cubic"])
    rank = 2 if mode == "cubic" else rng.randint(2, 3)
    x = image(rng, rng.choice([np.float32, np.float64]), rank)
    grid = numbers(rng).uniform(-2.5, 2.5, [len(x), *[5] * rank, rank])
    lattice = rng.choice([4, 10, 2**30])  # A coarse one puts positions on ties and borders.
    inputs = [x, (np.round(grid * lattice) / lattice).astype(x.dtype)]
    padding = rng.choice(["zeros", "border", "reflection"])
    return node_model("GridSample", inputs, opset=20, mode=mode, padding_mode=padding, align_corners=rng.randint(0, 1))


def affine_grid(rng):
    shape = image(rng, rank=rng.randint(2, 3)).shape
    theta = random_array([shape[0], len(shape) - 2, len(shape) - 1])
    return node_model("AffineGrid", [theta, np.int64(shape)], opset=20, align_corners=rng.randint(0, 1))


def corners(rng, count, low, high):
    """Rows of two low and two high coordinates, on a lattice that may be coarse."""
    lattice = rng.choice([1, 10, 2**20])
    points = np.sort(numbers(rng).uniform(low, high, [count, 2, 2]), 1)
    return np.float32(np.round(points * lattice) / lattice).reshape(count, 4)


def roi_align(rng):
    x = image(rng)
    return node_model(
        "RoiAlign",
        [x, corners(rng, 6, -4, 20), numbers(rng).integers(0, len(x), 6)],
        opset=16,
        mode=rng.choice(["avg", "max"]),
        output_height=rng.randint(1, 3),
        output_width=rng.randint(1, 5),
        sampling_ratio=rng.randint(0, 2),
        spatial_scale=rng.choice([1.0, 0.5, 0.6]),
        coordinate_transformation_mode=rng.choice(["half_pixel", "output_half_pixel"]),
    )


def max_roi_pool(rng):
    x = image(rng)
    regions = np.column_stack([np.float32(numbers(rng).integers(0, len(x), 6)), corners(rng, 6, -4, 20)])
    shape = [rng.randint(1, 3), rng.randint(1, 7)]
    return node_model("MaxRoiPool", [x, regions], opset=21, pooled_shape=shape, spatial_scale=rng.choice([1.0, 0.6]))


def suppression(rng):
    boxes = corners(rng, 60, 0, 6).reshape(2, 30, 4)
    scores = np.float32(numbers(rng).integers(0, rng.choice([5, 1000]), [2, 2, 30]))
    limits = np.int64([rng.choice([3, 99])]), np.float32([rng.choice([0, 0.2, 1 / 3, 0.5])]), np.float32([1])
    return node_model("NonMaxSuppression", [boxes, scores, *limits], opset=11, center_point_box=rng.randint(0, 1))


GENERATORS = [resize_nearest, resize_linear, resize_cubic, resize_antialias, resize_crop, resize_aspect, resize_early]
GENERATORS += [grid_sample, affine_grid, roi_align, max_roi_pool, suppression]


@pytest.mark.parametrize("generate", GENERATORS)
@seeded(40)
@given(rng=st.randoms(use_true_random=True))
def test_agrees_with_onnxruntime(generate, rng):
    assert_agrees(*generate(rng), allow=["unspecified"])


@pytest.mark.parametrize("generate", [resize_cubic, resize_antialias, grid_sample, affine_grid, roi_align])
@seeded(10)
@given(rng=st.randoms(use_true_random=True))
def test_an_output_scaled_by_a_thousandth_is_wrong(generate, rng):
    def scaled(model, feeds, optimize):
        return [y * y.dtype.type(1.001) for y in lockstep.Evaluator(model).run(None, feeds)]

    model, feeds = generate(rng)
    if lockstep.Evaluator(model).run(None, feeds)[0].any():
        assert lockstep.check(model, feeds, scaled).verdict == "wrong"


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Resize", [None, np.float32([1, 1, 1.7, 0.6])], {"mode": "cubic"}),
        ("GridSample", [random_array([2, 40, 50, 2])], {}),
    ],
)
def test_threads_do_not_change_the_bits(op, inputs, attributes):
    model, feeds = node_model(op, [random_array([2, 5, 61, 83]), *inputs], opset=20, **attributes)
    one, three = (lockstep.Evaluator(model, threads=threads).run(None, feeds)[0] for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
