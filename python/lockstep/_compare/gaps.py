"""How far one value is from another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from lockstep._check.judging import Difference, Tolerance, judge_within
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError


def unit_roundoff(type_name: str) -> float:
    """0 for a type that does not round."""
    return float(ml_dtypes.finfo(type_name).eps) / 2 if "float" in type_name else 0.0


def leaves(value: Any) -> Iterator[Array]:
    """The tensors in a value, in order. A map gives its sorted keys, and then their values."""
    if isinstance(value, dict):
        yield np.array(sorted(value), dtype=object)
        yield np.array([value[key] for key in sorted(value)])
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        array = np.asarray(value)
        yield np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def largest_magnitude(array: Array) -> float:
    """Among the finite elements."""
    largest = max(abs(float(array.max())), abs(float(array.min()))) if array.size else 0.0
    return largest if math.isfinite(largest) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def check_max_error(max_error: float) -> None:
    if not 0 < max_error < math.inf:
        raise LockstepError(f"the largest error must be a positive number, such as 0.01, not {max_error}")


def check_budget(budget: float | None) -> None:
    if budget is not None and not 0 < budget <= math.inf:
        raise LockstepError(f"the budget must be a positive number of seconds, not {budget}")


@dataclass
class Gap:
    """The difference between a value and its copy."""

    relative: float = 0.0
    """The largest error over the original's largest magnitude. Outside the float types, the share that differs."""
    error: float = 0.0
    changed: int = 0
    total: int = 0
    index: list[int] | None = None
    """That of the element that differs most, whose values follow as text."""
    original: str | None = None
    copy: str | None = None
    mismatch: str | None = None
    """How the two differ in shape or type, if they do."""

    def __str__(self) -> str:
        if self.mismatch or self.index is None:
            return self.mismatch or "equal"
        extent = f"{self.changed:,} of {counted(self.total, 'element')} differ{'s' * (self.changed == 1)}"
        size = f", by up to {self.error:.1e}" if 0 < self.error < math.inf else ""
        share = f" ({self.relative:.1e} of the largest value)" if size and self.relative < math.inf else ""
        return f"{extent}{size}{share}; at [{','.join(map(str, self.index))}] {self.original} became {self.copy}"

    @classmethod
    def of(cls, difference: Difference) -> Gap:
        """The count is of the elements beyond the tolerance or, if there are none, of those that differ."""
        evidence = difference.evidence
        if (worst := evidence.worst) is None:
            forms = evidence.right_form, evidence.got_form
            mismatch = "the keys differ" if forms[0] == forms[1] else " became ".join(map(str, forms))
            total = evidence.elements.total
            return cls(math.inf, math.inf, total=total, mismatch=mismatch) if difference.relative else cls(total=total)
        return cls(
            difference.relative, difference.error, evidence.out, evidence.total, worst.index, worst.right, worst.got
        )


def compare(original: Any, copy: Any, share: float = 0.0) -> Difference:
    """Float types may differ, and an error may be this share of the original's largest value."""
    return judge_within(copy, original, Tolerance(share=share), any_float_type=True)
