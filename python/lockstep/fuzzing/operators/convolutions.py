"""Convolutions of floats, and Col2Im."""

from __future__ import annotations

import math

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.operators._windows import layer, spatial_rank, window
from lockstep.fuzzing.registry import recipe


@recipe("Conv", weight=4)
def conv(b: Builder) -> None:
    element, sizes = b.type("T"), layer(b)
    x = b.tensor(element, (0, *sizes.input[1:]) if b.chance(0.01) else sizes.input, 0.05)
    weights = b.weights(element, sizes.weights)
    b.node(x, weights, b.weights(element, sizes.weights[:1]) if b.chance(0.6) else None, **sizes.attributes(b))


@recipe("ConvTranspose", weight=3)
def conv_transpose(b: Builder) -> None:
    element, sizes = b.type("T"), layer(b)
    w, attributes = sizes.window, sizes.attributes(b)
    extra = [b.integer(0, stride - 1) for stride in w.strides] if b.chance(0.4) else None
    # The input is the output of the convolution that this one transposes, so that the pads leave something.
    image = [max(1, size) for size in w.positions]
    reach = [s * (i - 1) + e for s, i, e in zip(w.strides, image, w.extents, strict=True)]
    if min(size - padding for size, padding in zip(reach, w.paddings, strict=True)) < 1:
        attributes["pads"] = None
    if w.auto_pad != "VALID" and b.chance(0.25):
        attributes["pads"] = None
        # Shape inference gives up on an output that is smaller than the input.
        attributes["output_shape"] = [
            max(image[i], size + (extra[i] if extra else 0) - b.integer(0, 3)) for i, size in enumerate(reach)
        ]
    b.node(
        b.tensor(element, (*sizes.input[:2], *image), 0.05),
        b.weights(element, (sizes.groups * sizes.channels, sizes.filters, *w.kernel)),
        b.weights(element, sizes.weights[:1]) if b.chance(0.6) else None,
        output_padding=extra,
        **attributes,
    )


@recipe("DeformConv")
def deform_conv(b: Builder) -> None:
    element, w = b.type("T"), window(b, b.mostly(2, 1, 3, rate=0.15))
    batch, groups, offset_groups = b.integer(1, 2), b.mostly(1, 2, 3, rate=0.4), b.mostly(1, 2, 3, rate=0.4)
    channels, filters = math.lcm(groups, offset_groups) * b.integer(1, 2), groups * b.size(1, 3, longest=17)
    taps = offset_groups * math.prod(w.kernel)
    b.node(
        b.tensor(element, (batch, channels, *w.image)),
        b.weights(element, (filters, channels // groups, *w.kernel)),
        b.tensor(element, (batch, taps * len(w.image), *w.positions), low=-2, high=2, whole=b.chance(0.15)),
        b.weights(element, (filters,)) if b.chance() else None,
        b.tensor(element, (batch, taps, *w.positions), low=0, high=1) if b.chance() else None,
        group=groups if groups > 1 else None,
        offset_group=offset_groups if offset_groups > 1 else None,
        **w.attributes(b),
    )


@recipe("CausalConvWithState")
def causal_conv(b: Builder) -> None:
    element, batch, channels, taps = b.type("T"), b.integer(1, 3), b.size(longest=65), b.integer(1, 5)
    dilation = b.maybe(b.integer(1, 3), 0.6 * b.has("dilation"))
    b.node(
        b.tensor(element, (batch, channels, b.size(0 if b.chance(0.1) else 1, longest=65))),
        b.weights(element, (channels, 1, taps)),
        b.weights(element, (channels,)) if b.chance() else None,
        b.tensor(element, (batch, channels, (taps - 1) * (dilation or 1))) if b.chance() else None,
        outputs=2,
        dilation=dilation,
        activation=b.pick((None, "none", "silu", "swish")),
    )


@recipe("Col2Im")
def col2im(b: Builder) -> None:
    # The text asks for at least two spatial axes. Sums of booleans and strings mean nothing.
    element = b.type("T", (*elements.NUMBERS, elements.COMPLEX64, elements.COMPLEX128))
    w = window(b, max(2, spatial_rank(b)))
    shape = (b.integer(1, 2), b.integer(1, 3) * math.prod(w.kernel), math.prod(w.positions))
    b.node(b.tensor(element, shape, low=-3, high=3), b.ints(w.image), b.ints(w.kernel), **w.attributes(b))
