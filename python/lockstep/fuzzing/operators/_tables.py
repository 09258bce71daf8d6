"""What the operators of ai.onnx.ml share."""

from __future__ import annotations

from typing import Any

from lockstep.fuzzing.builder import Builder

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order in which TreeEnsemble numbers them."""


def reals(b: Builder, count: int, low: float = -1, high: float = 1) -> list[float]:
    return [b.real(low, high) for _ in range(count)]


def row_count(b: Builder) -> int:
    """Runtimes split the work in another way from some tens of rows on."""
    return b.size(long=0.12, longest=257)


def class_labels(b: Builder, count: int, integers: str) -> dict[str, Any]:
    """The attribute with the labels: strings, or integers under this name."""
    if b.chance(0.3):
        return {"classlabels_strings": [f"class {i}" for i in b.permutation(count)]}
    return {integers: list(range(count)) if b.chance() else b.sample(range(-3, 10 + count), count)}
