"""Changes to a piece of a user's model. Those that leave it invalid are discarded, as any other model is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from lockstep._model.tensors import from_array_extended, to_array_extended
from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Discard, Value, schema_of
from lockstep.fuzzing.originals import Original, Piece
from lockstep.fuzzing.patterns.algebra import neutral
from lockstep.fuzzing.validity import completed

_KIN = (
    ("Add", "Sub", "Mul", "Div", "Max", "Min"),
    ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Softplus", "Elu", "Erf", "Abs", "Neg"),
    ("Softmax", "LogSoftmax"),
    ("MaxPool", "AveragePool"),
    ("GlobalMaxPool", "GlobalAveragePool"),
    ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"),
    ("ArgMax", "ArgMin"),
    ("Less", "Greater", "Equal"),
    ("And", "Or", "Xor"),
)

# The attributes whose range is known. A checker takes any number for one, though a runtime need not.
_FLAGS = (
    *("keepdims", "transA", "transB", "ceil_mode", "count_include_pad", "select_last_index", "exclusive", "reverse"),
    *("allowzero", "largest", "upper", "linear_before_reset", "noop_with_empty_axes", "is_causal"),
)
_FACTORS = ("alpha", "beta", "gamma", "epsilon", "bias", "scale", "clip", "spatial_scale")
_WORDS = {
    ("Pad", "mode"): ("constant", "edge", "reflect"),
    ("Resize", "mode"): ("nearest", "linear"),
    ("Resize", "nearest_mode"): ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    ("Resize", "coordinate_transformation_mode"): ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("Gelu", "approximate"): ("none", "tanh"),
}
_WINDOWS = ("Conv", "MaxPool", "AveragePool", "LpPool", "ConvInteger", "QLinearConv")
# Only these read their float inputs as plain numbers. Others take scales, ratios, thresholds and coordinates.
_PLAIN_READERS = {
    *(op for kin in _KIN for op in kin),
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "PRelu", "Where", "Concat", "Gather", "Transpose", "Reshape"),
    *("BatchNormalization", "LayerNormalization", "InstanceNormalization", "LSTM", "GRU", "RNN", "Pow", "Sum"),
    *("Gelu", "Flatten", "Slice", "Split", "Squeeze", "Unsqueeze", "Identity"),
}


def mutant(original: Original, only: Sequence[str], seed: str) -> tuple[bytes, dict[str, Any]]:
    """A valid model and its inputs: a piece of the original, with up to three changes."""
    b = Builder(seed)
    piece = original.piece(b)
    b.opsets = {"": 1, **piece.opsets}
    names = sorted(only or MUTATIONS)
    wanted = b.pick((1, 1, 2, 3) if only else (0, 1, 1, 1, 2, 2, 3))
    # In the table's order, since the first ones need the values that the original's nodes gave.
    for name in sorted(b.sample(names, min(wanted, len(names))), key=list(MUTATIONS).index):
        MUTATIONS[name](b, piece)
    return completed(piece.model(), piece.inputs), piece.inputs


def _insert_no_op(b: Builder, piece: Piece) -> None:
    known = {**piece.inputs, **piece.constants, **piece.seen}
    edges = [
        (i, k) for i, node in enumerate(piece.nodes) for k, name in enumerate(node.input) if _is_tensor(known, name)
    ]
    position, slot = b.pick(edges)
    name = piece.nodes[position].input[slot]
    b.prefix, b.symbolic = f"{name}/no_op/", False
    x = Value(b, name, known[name])
    piece.nodes[position].input[slot] = (neutral(b, x) if b.opsets[""] >= 11 else b.add("Identity", x)).name
    added = b.model().graph
    piece.nodes[position:position] = added.node
    piece.inputs.update(b.feeds)
    piece.constants.update((tensor.name, to_array_extended(tensor)) for tensor in added.initializer)


def _is_tensor(values: dict[str, Any], name: str) -> bool:
    return isinstance(values.get(name), np.ndarray)


def _change_attribute(b: Builder, piece: Piece) -> None:
    known = {**piece.inputs, **piece.constants, **piece.seen}
    changes = []
    for node in piece.nodes:
        schema = None if node.domain else schema_of(node.op_type, b.opsets[""])
        if schema and node.input and _is_tensor(known, node.input[0]):
            values = {
                name: _other_value(b, node, name, known[node.input[0]].ndim) for name in sorted(schema.attributes)
            }
            changes += [(node, name, value) for name, value in values.items() if value is not None]
    node, name, value = b.pick(changes)
    others = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, helper.make_attribute(name, value)])


def _other_value(b: Builder, node: onnx.NodeProto, name: str, rank: int) -> Any:
    """A value that the attribute may take, or None if its range is not known."""
    present = {attribute.name: attribute for attribute in node.attribute}
    old = present.get(name, AttributeProto())
    if name in _FLAGS:
        return 1 - old.i if name in present else b.integer(0, 1)
    if name in _FACTORS:
        return (old.f or 1.0) * b.pick((0.1, 0.5, 2.0, 10.0))
    if (node.op_type, name) in _WORDS:
        return b.pick(_WORDS[node.op_type, name])
    if rank and name in ("axis", "axes", "perm") and node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return b.axis(rank) if name == "axis" else b.axes(rank) if name == "axes" else b.permutation(rank)
    explicit = "auto_pad" not in present or present["auto_pad"].s == b"NOTSET"
    if node.op_type not in _WINDOWS or rank < 3 or not explicit:
        return None
    if name == "pads" and "kernel_shape" in present:
        return [b.integer(0, size - 1) for size in [*present["kernel_shape"].ints] * 2]
    return b.integers(rank - 2, 1, 2) if name in ("strides", "dilations") else None


def _change_operator(b: Builder, piece: Piece) -> None:
    node, kin = b.pick((node, kin) for node in piece.nodes for kin in _KIN if node.op_type in kin and not node.domain)
    node.op_type = b.pick(op for op in kin if op != node.op_type)
    kept = [attribute for attribute in node.attribute if b.has(attribute.name, node.op_type)]
    del node.attribute[:]
    node.attribute.extend(kept)


def _swap_operands(b: Builder, piece: Piece) -> None:
    node = b.pick(node for node in piece.nodes if node.op_type in (*_KIN[0], "Where", "Concat") and node.input[1:])
    node.input[-2], node.input[-1] = node.input[-1], node.input[-2]


def _expose(b: Builder, piece: Piece) -> None:
    """Makes a value an output, or gives it a second reader."""
    name = b.pick(name for name in piece.seen if name not in piece.outputs)
    if b.chance() and _is_tensor(piece.seen, name):
        piece.nodes.append(helper.make_node("Flatten", [name], [name := f"{name}/flat"], axis=0))
    piece.outputs.append(name)


def _plain_floats(piece: Piece, values: dict[str, Any]) -> list[str]:
    special = {name for node in piece.nodes if node.op_type not in _PLAIN_READERS for name in node.input}
    arrays = {name: value for name, value in values.items() if _is_tensor(values, name) and name not in special}
    return [name for name, array in arrays.items() if elements.element_of(array.dtype) in elements.FLOATS]


def _change_values(b: Builder, piece: Piece) -> None:
    values, name = b.pick((v, name) for v in (piece.constants, piece.inputs) for name in _plain_floats(piece, v))
    old = values[name].astype(np.float64)
    changes: list[Callable[[], Array]] = [
        lambda: b.rng.permutation(old.ravel()).reshape(old.shape),
        lambda: old * b.pick((-1, 0.1, 1.01, 4)),
        lambda: old * b.rng.uniform(0.5, 1.5, old.shape),
        lambda: old + b.pick((-1, 1)) * np.abs(old).max(initial=1),
        lambda: np.full(old.shape, b.pick((0, 1))),
    ]
    with np.errstate(all="ignore"):
        values[name] = np.asarray(b.pick(changes)()).astype(values[name].dtype)


def _change_constancy(b: Builder, piece: Piece) -> None:
    """Feeds a constant, or fixes an input."""
    sides = [(piece.constants, piece.inputs), (piece.inputs, piece.constants)]
    old, new, name = b.pick((old, new, name) for old, new in sides for name in old if _is_tensor(old, name))
    new[name] = old.pop(name)


def _change_shape(b: Builder, piece: Piece) -> None:
    """Gives one size another value wherever the inputs have it, a constant another rank, or the sizes names."""
    tensors = {name: value for name, value in piece.inputs.items() if _is_tensor(piece.inputs, name) and value.size}
    broadcast = [name for node in piece.nodes if node.op_type in _KIN[0] for name in node.input]
    broadcast = [name for name in broadcast if name in piece.constants]
    if broadcast and b.chance(0.3):
        old = piece.constants[name := b.pick(broadcast)]
        piece.constants[name] = np.asarray(b.pick((old[None], old[..., None], old.squeeze(), old.ravel()[:1])))
    elif b.chance(0.25):
        piece.symbolic = True
    else:
        size, axis = b.pick((size, axis) for value in tensors.values() for axis, size in enumerate(value.shape))
        wanted = b.pick([other for other in (1, 2, 3, size - 1, size + 1, size // 2) if 0 < other != size])
        for name, value in tensors.items():
            if value.shape[axis : axis + 1] == (size,):
                piece.inputs[name] = np.take(value, np.arange(wanted) % size, axis)


def _change_type(b: Builder, piece: Piece) -> None:
    """Computes in another floating-point type."""
    tensors = [v for v in (*piece.inputs.values(), *piece.constants.values()) if isinstance(v, np.ndarray)]
    old = b.pick(element for array in tensors if (element := elements.element_of(array.dtype)) in elements.FLOATS)
    new = b.pick(element for element in elements.FLOATS[:3] if element != old)
    scales = {name for node in piece.nodes if node.op_type in ("Resize", "Upsample") for name in node.input[1:]}

    def converted(array: Array) -> Array:
        if array.dtype != elements.dtype_of(old):
            return array
        if np.abs(array.astype(np.float64)).max(initial=0) > elements.limits(new)[1]:
            raise Discard("a value does not fit the other type")
        return array.astype(elements.dtype_of(new))

    for values in (piece.inputs, piece.constants):
        values.update(
            {name: converted(values[name]) for name in values if _is_tensor(values, name) and name not in scales}
        )
    for node in piece.nodes:
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == old:
                attribute.i = new
            elif attribute.HasField("t") and scales.isdisjoint(node.output):
                attribute.t.CopyFrom(from_array_extended(converted(to_array_extended(attribute.t))))


MUTATIONS: dict[str, Callable[[Builder, Piece], None]] = {
    "no_op": _insert_no_op,
    "attribute": _change_attribute,
    "operator": _change_operator,
    "operands": _swap_operands,
    "output": _expose,
    "values": _change_values,
    "constant": _change_constancy,
    "shape": _change_shape,
    "type": _change_type,
}
