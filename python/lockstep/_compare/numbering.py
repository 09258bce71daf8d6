"""Value numbering over two graphs: tensors get one number if one operator makes them from the same operands."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from typing import TypeAlias

import numpy as np

from lockstep._model.outline import Node, Outline
from lockstep._util.arrays import Array, is_float

Scope: TypeAlias = Callable[[str], int]

_FLOAT_TYPE_CODES = {1, 10, 11, 16}  # ONNX's float, float16, double and bfloat16.
# Converters to float16 clamp a constant to that type's range, or else to these.
_CLAMPED_HIGH, _CLAMPED_LOW = 1e4, 1.2e-7


class Numbering:
    """`narrow` is the narrower model's type, if one is. Constants then count as rounded to it, and casts as nil."""

    def __init__(self, narrow: str | None) -> None:
        self._narrow = narrow
        self.integers: set[tuple[Outline, str]] = set()
        """The tensors that are known to hold no floats. A cast of one is a real conversion."""
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def constant(self, array: Array) -> int:
        canonical = self._canonical(array)
        data = ascii(canonical.tolist()).encode() if canonical.dtype == object else canonical.tobytes()
        return self.number((array.shape, canonical.dtype.name, hashlib.sha256(data).digest()))

    def _canonical(self, array: Array) -> Array:
        if array.dtype == np.int32:
            return array.astype(np.int64)
        if self._narrow is None or not is_float(array.dtype):
            return array
        with np.errstate(over="ignore"):
            rounded = array.astype(self._narrow)
        if self._narrow == "float16":
            highest, sizes = np.finfo(np.float16).max, np.abs(rounded.astype(np.float32))
            clamped = (sizes > highest) | (sizes == _CLAMPED_HIGH)
            rounded[clamped] = np.copysign(highest, rounded[clamped])
            rounded[sizes <= _CLAMPED_LOW] = 0
        return rounded

    def passes_on(self, outline: Outline, node: Node) -> bool:
        """Whether the node's output counts as its input."""
        if node.domain or len(node.inputs) != 1:
            return False
        if node.op_type == "Cast" and self._narrow:
            return int(outline.graph.settings(node.index)[1].get("to", 0)) in _FLOAT_TYPE_CODES
        return node.op_type == "Identity"

    def outputs(self, outline: Outline, node: Node, scope: Scope, depth: int = 0) -> dict[str, int]:
        """The numbers of the node's outputs, given those of what it reads."""
        if node.op_type == "Constant":
            return {name: self.constant(outline.weight(name)) for name in node.outputs}
        if self.passes_on(outline, node):
            source = scope(node.inputs[0])
            converts = node.op_type == "Cast" and (outline, node.inputs[0]) in self.integers
            return dict.fromkeys(node.outputs, self.number(("as floats", source)) if converts else source)
        version, attributes = outline.graph.settings(node.index)
        inputs = [scope(name) if name else None for name in node.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        settings = sorted((name, self.constant(value)) for name, value in attributes.items())
        bodies = sorted((name, self.body(body, scope, depth + 1)) for name, body in outline.bodies(node).items())
        call = self.number((node.domain, node.op_type, version, len(node.outputs), tuple(inputs), *settings, *bodies))
        return {name: self.number((call, position)) for position, name in enumerate(node.outputs) if name}

    def body(self, body: Outline, outer: Scope, depth: int) -> int:
        scope = self.scope_in(body, outer, depth)
        return self.number(("body", *map(scope, body.model.output_names)))

    def scope_in(self, body: Outline, outer: Scope, depth: int) -> Scope:
        """The numbers of all that a body defines or reads."""
        own = {name: self.number(("argument", depth, i)) for i, name in enumerate(body.model.required_input_names)}
        own |= {name: self.constant(body.weight(name)) for name in body.initializers}

        def scope(name: str) -> int:
            return own[name] if name in own else outer(name)

        for node in body.nodes:
            own.update(self.outputs(body, node, scope, depth))
        return scope
