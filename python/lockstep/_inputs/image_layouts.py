"""Which axes of an input are an image's batch, channels, height and width."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lockstep._inputs.uses import Uses
from lockstep._inputs.wanted import Wanted
from lockstep._util.arrays import Array

_CHANNELS = (3, 1, 4)  # The likeliest first.
# A smaller matrix is more likely a table, as is a shorter row than that of MNIST's 28 by 28 pixels.
_LEAST_SIDE, _LEAST_FLAT_SIDE = 8, 28


@dataclass(frozen=True)
class ImageLayout:
    axes: str
    """Such as "NCHW", "HWC" or "NHW". "NF" is a gray square in one row."""
    channels: int
    height: int | None
    width: int | None
    leading: tuple[int, ...] = ()
    """The sizes of the axes before the image's own: the batch and, in a video, the frames."""

    @property
    def count(self) -> int:
        """How many images fill the input."""
        return math.prod(self.leading)

    def arrange(self, images: list[Array]) -> Array:
        """From `count` images of [height, width, channels]."""
        stack = np.stack(images)
        if self.axes.endswith("CHW"):
            stack = stack.transpose(0, 3, 1, 2)
        elif not self.axes.endswith("C"):
            stack = stack.reshape(len(images), -1) if self.axes.endswith("F") else stack[..., 0]
        return np.ascontiguousarray(stack).reshape(*self.leading, *stack.shape[1:])


def image_layout(name: str, wanted: Wanted) -> ImageLayout | None:
    """None if no image has the input's shape."""
    declared, shape = wanted.type_of(name), wanted.shape_of(name)
    shape = [None] * 4 if shape is None else shape
    if declared.kind != "tensor" or declared.dtype in ("string", "bool") or len(shape) < 2 or 0 in shape:
        return None
    if len(shape) == 2:
        height, width = shape
        if height in (None, 1) and width and (side := math.isqrt(width)) ** 2 == width:
            return ImageLayout("NF", 1, side, side, (1,)) if side >= _LEAST_FLAT_SIDE else None
        is_picture = min(height or 0, width or 0) >= _LEAST_SIDE or (declared.dtype == "uint8" and height == width)
        return ImageLayout("HW", 1, height, width) if is_picture else None
    first, middle, last = shape[-3:]
    leading = tuple(size or 1 for size in shape[:-3])
    batch = "N" * len(leading)
    if first in _CHANNELS and last in _CHANNELS:
        is_last = middle != last and (middle == first or _CHANNELS.index(last) < _CHANNELS.index(first))
    elif first in _CHANNELS or last in _CHANNELS:
        is_last = last in _CHANNELS
    elif not leading:
        return ImageLayout("NHW", 1, middle, last, (first or 1,))
    else:
        uses = Uses(wanted.known_model)
        is_last = last is None and (first is not None or uses.is_transposed(name))
        channels = (last if is_last else first) or uses.channels(name) or 3
        first, last = (first, channels) if is_last else (channels, last)
    count, height, width = (last, first, middle) if is_last else (first, middle, last)
    if count is None or count not in _CHANNELS:
        return None
    return ImageLayout(batch + ("HWC" if is_last else "CHW"), count, height, width, leading)
