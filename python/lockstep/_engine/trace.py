"""What a verbose evaluator prints. The lines have the form that onnx.reference gives them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lockstep._util.text import printable

_VALUES, _ELEMENTS, _CALLS = 2, 4, 11  # The level from which each is shown.


def _print(depth: int, line: str) -> None:
    print("  " * depth + printable(line))


class TracePrinter:
    def __init__(self, level: int) -> None:
        self._level = level
        self.wants_values = level >= _VALUES

    def before(self, depth: int, op_type: str, inputs: list[str], outputs: list[str]) -> None:
        _print(depth, f"{op_type}({', '.join(inputs)}) -> {', '.join(outputs)}")
        if self._level >= _CALLS:
            _print(depth, f"-- begin {op_type}.run({len(inputs)} inputs)")

    def after(self, depth: int, op_type: str, outputs: dict[str, Any]) -> None:
        if self._level >= _CALLS:
            _print(depth, f"-- done {op_type}.run -> {len(outputs)} outputs")
        self.show("+", outputs, depth)

    def show(self, mark: str, values: Mapping[str, Any], depth: int = 0) -> None:
        for name, value in values.items():
            _print(depth, f" {mark} {name}: {self._describe(value)}")

    def _describe(self, value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(self._describe, value))
        if not isinstance(value, np.ndarray):
            return str(value)
        head = f"{value.dtype}:{value.shape}"
        if self._level >= _ELEMENTS or value.dtype.kind in "OSU":
            first = value.ravel()[:5].tolist()
            return f"{head}:{','.join(map(str, first))}..." if value.size > len(first) else f"{head}:{first}"
        with np.errstate(invalid="ignore"):
            return f"{head} in [{value.min()}, {value.max()}]" if value.size else f"{head} (empty)"
