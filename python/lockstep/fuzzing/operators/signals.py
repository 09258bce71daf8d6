"""Fourier transforms, their windows, and the mel matrix."""

from __future__ import annotations

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.registry import recipe


@recipe("DFT", weight=2)
def dft(b: Builder) -> None:
    shape = list(b.shape((2 if b.version < 20 else 1, 3), empty=0, most=24))
    axis = b.integer(0, len(shape) - 1)
    inverse, onesided = b.flag(), b.flag() if b.chance(0.6) else None
    shape[axis] = b.size(2 if inverse and onesided else 1, 9, long=0.15, longest=129)
    # A one-sided transform takes real values, and its inverse complex ones.
    parts = (2 if inverse else 1) if onesided else b.integer(1, 2)
    x = b.tensor(b.type("T1"), (*shape, parts))
    length = b.scalar(b.integer(1, 2 * shape[axis] + 1), b.type("T2")) if b.chance(0.4) else None
    is_default = axis == (1 if b.version < 20 else len(shape) - 1)
    spelled = None if is_default and b.chance() else b.spelled(axis, len(shape) + 1)
    if b.has("axis"):
        b.node(x, length, axis=spelled, inverse=inverse, onesided=onesided)
    else:
        b.node(x, length, None if spelled is None else b.ints(spelled), inverse=inverse, onesided=onesided)


@recipe("STFT")
def stft(b: Builder) -> None:
    element, count, parts = b.type("T1"), b.type("T2"), b.mostly(1, 2, rate=0.3)
    frame, step = b.size(1, 9, long=0.15, longest=65), b.integer(1, 6)
    windowed = b.chance(0.6)
    b.node(
        b.tensor(element, (b.integer(1, 3), frame + b.integer(0, 4 * step), parts)),
        b.scalar(step, count),
        b.weights(element, (frame,), low=0, high=1) if windowed else None,
        b.scalar(frame, count) if b.chance(0.5 if windowed else 0.9) else None,
        onesided=b.flag() if parts == 1 else 0,
    )


@recipe("HannWindow", "HammingWindow", "BlackmanWindow", weight=0.5)
def window_function(b: Builder) -> None:
    size = b.scalar(b.size(2, 12, long=0.3), b.type("T1"))
    b.node(size, periodic=b.flag(), output_datatype=b.maybe(b.type("T2", elements.FLOATS)))


@recipe("MelWeightMatrix", weight=0.5)
def mel_weight_matrix(b: Builder) -> None:
    count, real, rate = b.type("T1"), b.type("T2"), b.pick((8000, 8192, 16000, 22050, 44100))
    b.node(
        b.scalar(b.size(1, 10, longest=65), count),
        b.scalar(b.size(8, 40, long=0.4), count),
        b.scalar(rate, count),
        b.scalar(b.pick((0, 20, b.real(0, 500))), real),
        b.scalar(rate * b.real(0.2, 0.45), real),
        output_datatype=b.maybe(b.type("T3", elements.FLOATS)),
    )
