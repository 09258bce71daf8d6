"""Resizing, sampling, regions of interest and NonMaxSuppression."""

from __future__ import annotations

from typing import Any

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.elements import FLOAT, INT64
from lockstep.fuzzing.registry import recipe

_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")


def _pixels(b: Builder, parameter: str, shape: Shape, interpolated: bool) -> Value:
    element = b.type(parameter, elements.NUMBERS if interpolated else None)
    return b.tensor(element, shape, 0.05, full_range=element in (elements.INT8, elements.UINT8))


def _resized(b: Builder) -> tuple[Shape, list[int]]:
    """A shape, and the axes to resize: mostly the spatial ones, in either layout."""
    rank = b.weighted({1: 0.5, 2: 2, 3: 1, 4: 8, 5: 1.5})
    spatial = list(range(2, rank)) if rank > 2 else list(range(rank))
    axes = b.mostly(spatial, list(range(1, rank - 1)) or spatial, sorted(b.sample(range(rank), b.integer(1, rank))))
    sizes = [b.size(1, 8 if len(axes) < 3 else 4, long=0.04, longest=33 if len(axes) < 3 else 9) for _ in range(rank)]
    return tuple(size if axis in axes else b.integer(1, 3) for axis, size in enumerate(sizes)), axes


def _scale(b: Builder, size: int, shrinks: bool = True) -> float:
    scale = b.pick((1.0, 2.0, 2.0, 3.0, 4.0, 1.5, 0.5, 0.75, 0.6, 1 / 3, b.real(0.3, 1), b.real(1, 3)))
    return scale if scale >= 1 or (shrinks and size * scale > 1.01) else 2.0


@recipe("Upsample", "Resize", weight=0.5)
def upsample(b: Builder) -> None:
    """The versions that have scales and a mode, and no more."""
    if b.op == "Resize":
        b.opsets[""] = 10
    linear = b.chance()
    shape, axes = (b.shape(4, empty=0, most=200), [2, 3]) if b.version == 1 else _resized(b)
    scales = [_scale(b, size, b.op == "Resize") if axis in axes else 1.0 for axis, size in enumerate(shape)]
    x = _pixels(b, "T", shape, linear)
    mode = b.maybe("nearest") if not linear else "bilinear" if b.version == 1 else "linear"
    if b.version == 1:
        b.node(x, mode=mode, height_scale=scales[2], width_scale=scales[3])
    elif b.has("scales"):
        b.node(x, mode=mode, scales=scales)
    else:
        b.node(x, b.scalar(scales, FLOAT), mode=mode)


def _resize_settings(b: Builder) -> dict[str, Any]:
    mode = b.pick(("nearest", "linear", "cubic"))
    transforms = [None, *_TRANSFORMS] + ["half_pixel_symmetric"] * (b.version >= 19)
    transform = b.pick(transforms + ["tf_half_pixel_for_nn"] * (b.version == 11 and mode == "nearest"))
    settings: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
    if transform == "tf_crop_and_resize":
        settings["extrapolation_value"] = b.maybe(float(b.integer(1, 9)))
    if mode == "nearest":
        settings["nearest_mode"] = b.pick((None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
        return settings
    settings["antialias"] = b.maybe(1, 0.3 * b.has("antialias"))
    settings["exclude_outside"] = b.maybe(1, 0.4 if mode == "cubic" or settings["antialias"] else 0.05)
    settings["cubic_coeff_a"] = b.pick((None, -0.5, -0.75, -1.0)) if mode == "cubic" else None
    return settings


@recipe("Resize", since=11, weight=5)
def resize(b: Builder) -> None:
    settings, (shape, resized) = _resize_settings(b), _resized(b)
    listed = list(range(len(shape)))
    if b.has("axes") and b.chance(0.35):
        listed = b.shuffled(resized) if b.chance(0.3) else resized
        settings["axes"] = [axis - len(shape) for axis in listed] if b.chance(0.3) else listed

    def unused() -> Value | None:
        return b.constant(np.zeros(0, np.float32)) if b.version < 13 else None

    x = _pixels(b, "T1", shape, settings["mode"] != "nearest")
    if settings["coordinate_transformation_mode"] == "tf_crop_and_resize":
        starts = [b.pick((0, b.real(-0.3, 0.4))) if axis in resized else 0 for axis in listed]
        ends = [b.pick((1, b.real(0.6, 1.3))) if axis in resized else 1 for axis in listed]
        region: Value | None = b.scalar(starts + ends, b.mostly(FLOAT, b.type("T2")))
    else:
        region = unused()
    if b.chance():
        scales = [_scale(b, shape[axis]) if axis in resized else 1.0 for axis in listed]
        b.node(x, region, b.scalar(scales, FLOAT), **settings)
        return
    sizes = [b.integer(1, 2 * shape[axis] + 2) if axis in resized else shape[axis] for axis in listed]
    if "axes" in settings:
        settings["keep_aspect_ratio_policy"] = b.pick((None, "stretch", "not_larger", "not_smaller"))
    # Beside empty scales, shape inference needs to see the sizes.
    b.node(x, region, unused(), b.ints(sizes, 0.75 if b.version >= 13 else 1), **settings)


@recipe("GridSample", weight=2)
def grid_sample(b: Builder) -> None:
    rank = b.weighted({1: 0.3, 2: 6, 3: 3}) if b.version >= 20 else 2
    mode = b.pick((None, "nearest", *(("linear", "cubic") if b.version >= 20 else ("bilinear", "bicubic"))))
    batch, reach = b.integer(1, 2), b.pick((1, 1.3, 4))
    x = _pixels(b, "T1", (batch, b.integer(1, 3), *b.integers(rank, 1, 6)), mode != "nearest")
    element = x.element if x.element in b.types("T2") and b.chance(0.9) else b.type("T2")
    grid = b.rng.uniform(-reach, reach, (batch, *b.shape(rank, empty=0, most=100), rank))
    b.node(
        x,
        b.given(elements.array(np.round(grid * 4) / 4 if b.chance(0.2) else grid, element)),
        mode=mode,
        padding_mode=b.pick((None, "zeros", "border", "reflection", "reflection")),
        align_corners=b.flag(),
    )


@recipe("AffineGrid")
def affine_grid(b: Builder) -> None:
    rank, batch = b.integer(2, 3), b.integer(1, 3)
    size = [batch, b.integer(1, 3), *b.shape(rank, low=b.mostly(2, 1), empty=0, most=300)]
    b.node(b.tensor(b.type("T1"), (batch, rank, rank + 1)), b.ints(size), align_corners=b.flag())


def _regions(b: Builder, count: int, height: int, width: int, margin: float) -> Array:
    """Rows of x1, y1, x2, y2, which reach this far out of the image."""
    corners = np.sort(b.rng.uniform(-margin, np.array([width, height]) - 1 + margin, (count, 2, 2)), axis=1)
    return np.asarray(np.round(corners) if b.chance(0.25) else corners).reshape(count, 4)


@recipe("RoiAlign", "MaxRoiPool")
def region_pool(b: Builder) -> None:
    element, batch, count = b.type(), b.integer(1, 3), b.mostly(b.integer(1, 4), 0, rate=0.03)
    height, width, scale = b.size(2, 9, longest=17), b.size(2, 9, longest=17), b.pick((None, 0.5, 0.25, 0.7, 2.0))
    x = b.tensor(element, (batch, b.size(1, 3, longest=17), height, width), 0.05)
    regions = _regions(b, count, height, width, b.mostly(0, 2)) / (scale or 1)
    images = b.rng.integers(0, batch, count)
    if b.op == "MaxRoiPool":
        rows = elements.array(np.column_stack([images, regions]), element)
        b.node(x, b.given(rows), pooled_shape=b.integers(2, 1, 4), spatial_scale=scale)
        return
    shift = b.pick((None, "half_pixel", "output_half_pixel")) if b.version >= 16 else None
    b.node(
        x,
        b.given(elements.array(regions, element)),
        b.ints(images, 0.15),
        mode=b.pick((None, "avg", "max")),
        output_height=b.maybe(b.integer(1, 4), 0.8),
        output_width=b.maybe(b.integer(1, 4), 0.8),
        sampling_ratio=b.maybe(b.integer(0, 3)),
        spatial_scale=scale,
        coordinate_transformation_mode=shift,
    )


@recipe("NonMaxSuppression")
def non_max_suppression(b: Builder) -> None:
    batch, classes, count, centred = b.integer(1, 2), b.integer(1, 3), b.size(1, 10, longest=129), b.flag()
    centres, sides = b.rng.uniform(0, 3, (batch, count, 2)), b.rng.uniform(0.5, 3, (batch, count, 2))
    if not centred and b.chance(0.3):  # Any diagonal pair of corners will do.
        sides *= b.rng.choice((-1, 1), sides.shape)
    boxes = np.concatenate((centres, sides) if centred else (centres - sides / 2, centres + sides / 2), axis=-1)

    def setting(value: float, element: int, rate: float) -> Value | None:
        return b.scalar(b.pick((value, [value])), element) if b.chance(rate) else None

    b.node(
        b.given(elements.array(boxes, FLOAT)),
        b.tensor(FLOAT, (batch, classes, count), low=b.mostly(0, -1), high=1, distinct=True),
        setting(b.mostly(b.integer(1, count + 2), 0, 2**40, rate=0.1), INT64, 0.95),
        setting(b.mostly(b.real(0.05, 0.8), 0.0, 1.0), FLOAT, 0.8),
        setting(b.real(-0.2, 0.7), FLOAT, 0.5),
        center_point_box=centred,
    )
