"""The sliding windows of convolutions and pools."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lockstep.fuzzing.builder import Builder, Shape

_LARGEST_IMAGE = {1: 14, 2: 9, 3: 5, 4: 3}


@dataclass(frozen=True)
class Window:
    image: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Shape
    """Those at the start of each axis, then those at the end. They are zeros where `auto_pad` is set."""
    auto_pad: str | None

    @property
    def extents(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    @property
    def paddings(self) -> Shape:
        """Of each axis, both ends together."""
        rank = len(self.image)
        return tuple(self.pads[i] + self.pads[rank + i] for i in range(rank))

    @property
    def positions(self) -> Shape:
        """How many there are along each axis, with explicit pads and no `ceil_mode`."""
        axes = zip(self.image, self.paddings, self.extents, self.strides, strict=True)
        return tuple((size + padding - extent) // stride + 1 for size, padding, extent, stride in axes)

    def attributes(self, b: Builder) -> dict[str, Any]:
        """Those that the operator has. One with its default value is most often left out."""
        stated = {
            "kernel_shape": self.kernel if "Pool" in b.op or b.op == "MaxUnpool" else b.maybe(self.kernel),
            "strides": b.maybe(self.strides, 1 if max(self.strides) > 1 else 0.3),
            "dilations": b.maybe(self.dilations, 1 if max(self.dilations) > 1 else 0.3),
            "pads": None if self.auto_pad else b.maybe(self.pads, 1 if any(self.pads) else 0.3),
            "auto_pad": self.auto_pad or b.maybe("NOTSET", 0.1),
        }
        return {name: value for name, value in stated.items() if b.has(name)}


def spatial_rank(b: Builder) -> int:
    return b.weighted({1: 3, 2: 6, 3: 2, 4: 0.1})


def window(b: Builder, rank: int, *, kernel: Shape | None = None, plain: bool = False, least: int = 1) -> Window:
    """A window that fits its image, whose sides are at least `least`. A plain one has no stride and no dilation."""

    def per_axis(rate: float, most: int) -> Shape:
        if plain or not b.chance(rate):
            return (1,) * rank
        return (b.integer(2, most),) * rank if b.chance(0.4) else tuple(b.integers(rank, 1, most))

    kernel = kernel or tuple(b.integers(rank, 1, 5 if rank == 1 else 4 if rank == 2 else 5 - rank + 1))
    strides, dilations = per_axis(0.55, 3), per_axis(0.35 * b.has("dilations"), 3 if rank < 3 else 2)
    auto_pad = b.maybe(b.pick(("SAME_UPPER", "SAME_LOWER", "VALID")), 0.3 * b.has("auto_pad"))
    # A pool's window of nothing but padding has no value, while a convolution's has.
    beyond = "Conv" in b.op and b.chance(0.15)
    pads = [0] * (2 * rank)
    if not auto_pad and b.chance(0.65):
        pads = [b.integer(0, size + 1 if beyond else size - 1) for size in kernel * 2]
        pads = pads[:rank] * 2 if b.chance(0.3) else pads
    image = []
    for i in range(rank):
        extent = (kernel[i] - 1) * dilations[i] + 1
        fits = 1 if auto_pad in ("SAME_UPPER", "SAME_LOWER") else extent - pads[i] - pads[rank + i]
        smallest = max(least, fits, dilations[i])
        long = 0.1 if i == rank - 1 and rank < 3 else 0
        image.append(b.size(smallest, max(smallest + 2, _LARGEST_IMAGE[rank]), long=long, longest=65))
    return Window(tuple(image), kernel, strides, dilations, tuple(pads), auto_pad)


@dataclass(frozen=True)
class Layer:
    """The sizes of a convolution. `channels` and `filters` are those of one group."""

    batch: int
    groups: int
    channels: int
    filters: int
    window: Window

    @property
    def input(self) -> Shape:
        return (self.batch, self.groups * self.channels, *self.window.image)

    @property
    def weights(self) -> Shape:
        return (self.groups * self.filters, self.channels, *self.window.kernel)

    def attributes(self, b: Builder) -> dict[str, Any]:
        return {**self.window.attributes(b), "group": b.maybe(self.groups, 1 if self.groups > 1 else 0.3)}


def layer(b: Builder) -> Layer:
    """Most are tiny. The others have the sizes for which runtimes keep kernels of their own."""
    batch = b.mostly(1, 2, 3, rate=0.35)

    def wide() -> int:
        return b.pick((8, 16, 16, 17, 24, 32, 32, 40, 64))

    match b.weighted({"tiny": 80, "depthwise": 8, "pointwise": 4, "winograd": 3, "blocked": 5}):
        case "depthwise":
            kernel = b.pick(((3, 3), (3, 3), (5, 5), (3,), None))
            return Layer(batch, wide(), 1, b.mostly(1, 2), window(b, len(kernel) if kernel else 2, kernel=kernel))
        case "pointwise":
            return Layer(batch, b.mostly(1, 2), wide(), wide(), window(b, 2, kernel=(1, 1), plain=b.chance(0.7)))
        case "winograd":
            return Layer(
                1, 1, b.pick((16, 19, 32)), b.pick((32, 35)), window(b, 2, kernel=(3, 3), plain=True, least=12)
            )
        case "blocked":
            return Layer(1, b.mostly(1, 2), b.pick((3, 8, 16, 20)), wide(), window(b, 2))
    return Layer(batch, b.mostly(1, 2, 3, 4, rate=0.35), b.integer(1, 4), b.integer(1, 4), window(b, spatial_rank(b)))
