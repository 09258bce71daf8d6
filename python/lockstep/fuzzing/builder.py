"""What a recipe builds its model with.

    @recipe("Add", "Sub")
    def arithmetic(b: Builder) -> None:
        element = b.type("T")
        b.node(*(b.tensor(element, shape) for shape in b.partners(2)))

Whatever a node gives and no other node reads is an output of the model. Its type comes from shape inference, and what
that leaves open from running the oracle.
"""

from __future__ import annotations

import copy
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import defs, helper

from lockstep._model.tensors import from_array_extended
from lockstep._util.arrays import Array
from lockstep.fuzzing import elements, oracle
from lockstep.fuzzing.choices import Choices, Discard, Domain, Shape

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Builder", "Discard", "Shape", "Value", "sequence_type", "tensor_type", "type_of"]


class Value:
    """A value of the graph. Asking for the content of a node's output runs the oracle, which a body does not allow."""

    def __init__(self, builder: Builder, name: str, content: Any = ...) -> None:
        self._builder = builder
        self.name = name
        self._content = content

    @property
    def array(self) -> Any:
        """What it holds on the model's inputs: an array, or a list for a sequence."""
        if self._content is ...:
            self._content = self._builder.evaluate(self.name)
        return self._content

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element(self) -> int:
        return elements.element_of(self.array.dtype)


def tensor_type(element: int, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    """A size of None is unknown, and so is the rank where the shape is None."""
    return helper.make_tensor_type_proto(element, shape)


def sequence_type(element: int, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    return helper.make_sequence_type_proto(tensor_type(element, shape))


def type_of(array: Array) -> onnx.TypeProto:
    return tensor_type(elements.element_of(array.dtype), array.shape)


@functools.cache
def schema_of(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        schema = defs.get_schema(op, opset, domain)
    except defs.SchemaError:
        return None
    return None if schema.deprecated else schema


@functools.cache
def _allowed(op: str, opset: int, domain: str, parameter: str, kind: str) -> tuple[int, ...]:
    schema = schema_of(op, opset, domain)
    if schema is None:
        raise Discard(f"opset {opset} has no {op}")
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    spellings = constraints[parameter or schema.inputs[0].type_str]
    pattern = re.escape(kind.replace("(", " ")).replace("\\ ", r"\(") + r"\((\w+)\)+"
    return tuple(sorted(elements.named(match[1]) for text in spellings if (match := re.fullmatch(pattern, text))))


class Builder(Choices):
    """A graph in the making, and the choices that make it."""

    def __init__(self, seed: str, op: str = "", domain: str = "", like: str = "") -> None:
        super().__init__(seed)
        self.op = op
        """The operator that the recipe is asked for."""
        self.domain = domain
        self.like = like
        """For an operator outside the standard, the one whose attributes `has` goes by."""
        self.opsets: dict[str, int] = {}
        self.feeds: dict[str, Any] = {}
        self.finite = True
        """Whether a model with an output that is not finite is discarded."""
        self.symbolic = self.chance(0.25)
        """Whether inputs may have sizes that the model does not state."""
        self.prefix = ""
        """Sets the names apart from those of another graph."""
        self.functions: list[onnx.FunctionProto] = []
        self._main = self._graph = onnx.GraphProto(name="fuzz")
        self._numbers = itertools.count()
        self._read: set[str] = set()
        self._exposed: dict[str, onnx.TypeProto | None] = {}

    # The operator.

    @property
    def opset(self) -> int:
        """The opset of the operator's domain."""
        return self.opsets[self.domain]

    @property
    def schema(self) -> defs.OpSchema:
        if self.like:
            return defs.get_schema(self.like, self.opsets[""])
        return defs.get_schema(self.op, self.opset, self.domain)

    @property
    def version(self) -> int:
        """The opset that introduced this version of the operator."""
        return int(self.schema.since_version)

    def has(self, name: str, op: str | None = None) -> bool:
        """Whether this version of the operator, or of another of the default domain, has such an attribute."""
        schema = self.schema if op is None else schema_of(op, self.opsets[""])
        return schema is not None and name in schema.attributes

    def knows(self, op: str) -> bool:
        """Whether the default domain has such an operator at this opset."""
        return schema_of(op, self.opsets[""]) is not None

    def types(self, parameter: str = "", op: str | None = None, *, kind: str = "tensor") -> tuple[int, ...]:
        """The element types that a type parameter allows: by default, that of the first input.

        `kind` is what holds them: "tensor", "seq(tensor", "optional(tensor" or "optional(seq(tensor".
        """
        domain = self.domain if op is None else ""
        return _allowed(op or self.op, self.opsets[domain], domain, parameter, kind)

    def type(self, parameter: str = "", among: Collection[int] | None = None, *, kind: str = "tensor") -> int:
        """One of `types`, the common ones more often."""
        return self.element(t for t in self.types(parameter, kind=kind) if among is None or t in among)

    def spelled(self, axis: int, rank: int) -> int:
        """The axis, now and then counted from the back, as opsets allow from 11 on."""
        return super().spelled(axis, rank) if self.opsets[""] >= 11 else axis

    # Inputs and constants.

    def tensor(self, element: int, shape: Sequence[int], constant: float = 0.15, **domain: Unpack[Domain]) -> Value:
        """Fresh `values`, as an input or, at the rate `constant`, as a constant."""
        return self.given(self.values(element, shape, **domain), constant)

    def weights(self, element: int, shape: Sequence[int], **domain: Unpack[Domain]) -> Value:
        """Fresh `values`, most often as a constant."""
        return self.tensor(element, shape, 0.8, **domain)

    def ints(self, values: Any, constant: float = 0.75, element: int = elements.INT64) -> Value:
        """Axes, sizes, pads and the like, most often as a constant."""
        return self.given(elements.array(values, element), constant)

    def scalar(self, value: Any, element: int, constant: float = 0.75) -> Value:
        return self.given(elements.array(value, element), constant)

    def given(self, array: Array, constant: float = 0.15) -> Value:
        """This array, as an input or, at the rate `constant`, as a constant."""
        return self.constant(array) if self.chance(constant) else self.input(array)

    def input(self, content: Any, declared: onnx.TypeProto | None = None) -> Value:
        """An input of the model, also from within a body. Anything but an array needs its type declared."""
        name = self.name("x")
        if declared is None:
            content = np.asarray(content)
            sizes = [self._stated(size, f"{name}_{axis}") for axis, size in enumerate(content.shape)]
            declared = tensor_type(elements.element_of(content.dtype), sizes)
        self._main.input.append(helper.make_value_info(name, declared))
        self.feeds[name] = content
        return Value(self, name, content)

    def _stated(self, size: int, own_name: str) -> int | str | None:
        if not self.symbolic or self.chance():
            return size
        return self.pick((f"n{size}", f"n{size}", own_name, None))

    def constant(self, array: Array) -> Value:
        """An initializer."""
        array = np.asarray(array)
        name = self.name("c")
        self._graph.initializer.append(from_array_extended(array, name))
        return Value(self, name, array)

    def sequence(self, arrays: Sequence[Array], element: int) -> Value:
        """A sequence of tensors, as an input."""
        shapes = {array.shape for array in arrays}
        return self.input(list(arrays), sequence_type(element, shapes.pop() if len(shapes) == 1 else None))

    def optional(self, content: Any, held: onnx.TypeProto) -> Value:
        """An optional input that holds an array, a list, or None."""
        return self.input(content, helper.make_optional_type_proto(held))

    # Nodes.

    def node(self, *inputs: Value | None, outputs: int | Sequence[bool] = 1, **attributes: Any) -> list[Value]:
        """Adds the recipe's own operator, as `add_node` does."""
        return self.add_node(self.op, inputs, outputs, attributes, self.domain)

    def add(self, op: str, /, *inputs: Value | None, **attributes: Any) -> Value:
        """Adds any operator of the default domain, with one output."""
        return self.add_node(op, inputs, 1, attributes)[0]

    def add_node(
        self,
        op: str,
        inputs: Iterable[Value | None],
        outputs: int | Sequence[bool] = 1,
        attributes: dict[str, Any] | None = None,
        domain: str = "",
    ) -> list[Value]:
        """Adds a node, and returns the outputs that it has.

        An input or an attribute that is None is left out. `outputs` is their number, or says of each whether it is
        there. An attribute may be an array, and one that is an empty list takes its type from the schema.
        """
        names = [
            self.name("v") if there else "" for there in ([True] * outputs if isinstance(outputs, int) else outputs)
        ]
        read = [value.name if value else "" for value in inputs]
        for listed in (read, names):
            while listed and not listed[-1]:
                listed.pop()
        self._read.update(read)
        node = self._graph.node.add(op_type=op, input=read, output=names, name=self.name(op.lower()))
        if domain:
            node.domain = domain
        for key, value in (attributes or {}).items():
            if value is not None:
                node.attribute.append(self._attribute(node, key, value))
        return [Value(self, name) for name in names if name]

    def _attribute(self, node: onnx.NodeProto, key: str, value: Any) -> onnx.AttributeProto:
        if isinstance(value, np.ndarray):
            return helper.make_attribute(key, from_array_extended(value))
        schema = schema_of(node.op_type, self.opsets[node.domain], node.domain)
        stated: Any = schema.attributes[key].type if schema and key in schema.attributes else None
        kind: Any = None if stated is None else int(stated)
        if kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif kind == onnx.AttributeProto.FLOATS:
            value = [float(item) for item in value]
        if isinstance(value, (list, tuple)) and not value:
            return onnx.AttributeProto(name=key, type=kind)
        return helper.make_attribute(key, value)

    def expose(self, value: Value, declared: onnx.TypeProto | None = None) -> Value:
        """Makes a value an output of the model even if nodes read it, and states its type if one is given."""
        self._exposed[value.name] = declared
        return value

    def name(self, stem: str) -> str:
        return f"{self.prefix}{stem}{next(self._numbers)}"

    # Bodies.

    def body(self) -> Builder:
        """A builder for a subgraph, whose nodes may read this one's values. `graph` finishes it."""
        inner = copy.copy(self)
        inner._graph = onnx.GraphProto(name=self.name("body"))
        return inner

    def parameter(self, declared: onnx.TypeProto) -> Value:
        """The next input of a body."""
        self._graph.input.append(helper.make_value_info(self.name("p"), declared))
        return Value(self, self._graph.input[-1].name)

    def graph(self, *outputs: Value | tuple[Value, onnx.TypeProto]) -> onnx.GraphProto:
        """The body, for an attribute. An output's type is inferred, unless it comes with one."""
        for output in outputs:
            value, declared = output if isinstance(output, tuple) else (output, None)
            self._read.add(value.name)
            self._graph.output.append(onnx.ValueInfoProto(name=value.name, type=declared))
        return self._graph

    # The model.

    def evaluate(self, name: str) -> Any:
        return oracle.run(self._model({name: None}).SerializeToString(), self.feeds)[0]

    def results(self) -> list[Value]:
        """What nodes give and no node reads."""
        return [Value(self, name) for name in self._made() if name not in self._read]

    def inner_values(self) -> list[Value]:
        """What nodes give and other nodes read."""
        return [Value(self, name) for name in self._made() if name in self._read]

    def _made(self) -> list[str]:
        return [name for node in self._main.node for name in node.output if name]

    def model(self) -> onnx.ModelProto:
        """The model so far, whose outputs have only the types that were stated."""
        return self._model({**{value.name: None for value in self.results()}, **self._exposed})

    def _model(self, outputs: dict[str, onnx.TypeProto | None]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        # From version 4 on, an initializer need not be an input; functions came with 8.
        least = max(8 if self.functions else 4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        model = onnx.ModelProto(ir_version=least, opset_import=opsets, graph=self._main, functions=self.functions)
        model.graph.output.extend(onnx.ValueInfoProto(name=name, type=stated) for name, stated in outputs.items())
        return model
