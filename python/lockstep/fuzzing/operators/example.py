"""Softmax and its kin."""

from __future__ import annotations

from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.registry import recipe


@recipe("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder) -> None:
    shape = b.shape((1, 4))
    x = b.tensor(b.type("T"), shape, distinct=b.op == "Hardmax")
    has_default = b.version >= 13 or len(shape) > 1
    b.node(x, axis=None if has_default and b.chance(0.3) else b.axis(len(shape)))
