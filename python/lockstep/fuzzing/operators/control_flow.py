"""If, Loop, Scan and a model's own functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value, sequence_type, tensor_type
from lockstep.fuzzing.registry import pattern, recipe

_TRUTH, _COUNTER = tensor_type(elements.BOOL, ()), tensor_type(elements.INT64, ())


def _element(b: Builder) -> int:
    return b.element((elements.FLOAT, elements.DOUBLE, elements.INT32, elements.INT64))


def _step(b: Builder, values: Sequence[Value], element: int, shape: Shape, depth: int = 0) -> Value:
    """A node or two, over values of one type and shape. No result is more than twice as large as what it read."""
    kind = b.weighted({"binary": 4, "constant": 2, "unary": 2, "branch": 1 if depth < 2 else 0})
    if kind == "branch":
        return _branch(b, values, element, shape, 1, depth + 1)[0]
    if kind == "unary":
        return b.add(b.pick(("Neg", "Abs", "Identity")), b.pick(values))
    other = b.pick(values) if kind == "binary" else b.constant(b.values(element, b.narrower(shape)))
    return b.add(b.pick(("Add", "Sub")), *b.shuffled([b.pick(values), other]))


def _branch(b: Builder, values: Sequence[Value], element: int, shape: Shape, count: int, depth: int = 0) -> list[Value]:
    branches = {}
    for name in ("then_branch", "else_branch"):
        body = b.body()
        results = [_step(body, values, element, shape, depth) for _ in range(count)]
        branches[name] = body.graph(*((result, tensor_type(element, shape)) for result in results))
    return b.add_node("If", [b.tensor(elements.BOOL, b.mostly((), (1,)), 0.3)], count, branches)


@recipe("If", since=7, weight=2)
def if_(b: Builder) -> None:
    element, shape = _element(b), b.shape(most=64)
    _branch(b, [b.tensor(element, shape) for _ in range(2)], element, shape, b.integer(1, 3))


@recipe("Loop", since=9, weight=3)
def loop(b: Builder) -> None:
    element, shape = _element(b), b.shape(most=64)
    held = tensor_type(element, shape)
    initial = [b.tensor(element, shape) for _ in range(b.integer(int(b.version < 11), 3))]
    outer = b.tensor(element, shape)
    has_count, has_condition = b.pick(((True, True), (True, False), (False, True)))

    body = b.body()
    counter, going = body.parameter(_COUNTER), body.parameter(_TRUTH)
    values = [outer, *(body.parameter(held) for _ in initial)]
    if has_count and b.chance():
        going = body.add("Identity", going)
    else:
        going = body.add("Less", counter, body.scalar(b.integer(0, 4), elements.INT64))
    if b.chance():
        values.append(body.add("Add", b.pick(values), body.add("Cast", counter, to=element)))
    carried = [(_step(body, values, element, shape), held) for _ in initial]
    if b.version >= 13 and b.chance(0.3):
        collected = sequence_type(element)
        initial.append(b.add("SequenceEmpty", dtype=element))
        carried.append((body.add("SequenceInsert", body.parameter(collected), b.pick(values)), collected))
    scanned = [(_step(body, values, element, shape), held) for _ in range(b.integer(int(not carried), 2))]

    count = b.ints(b.mostly(b.integer(1, 6), 0, rate=0.1), 0.5) if has_count else None
    condition = b.scalar(b.chance(0.9), elements.BOOL, 0.5) if has_condition else None
    graph = body.graph((going, _TRUTH), *carried, *scanned)
    if condition is None and not initial:  # The schema counts an input that is left out only if it is named.
        condition = b.scalar(True, elements.BOOL)
    b.node(count, condition, *initial, outputs=len(carried) + len(scanned), body=graph)


@recipe("Scan", weight=3)
def scan(b: Builder) -> None:
    element, shape, length = _element(b), b.shape((0, 3), most=32, empty=0), b.integer(1, 5)
    held, batch = tensor_type(element, shape), (b.integer(1, 3),) if b.version < 9 else ()
    states, inputs = b.integer(0, 2), b.integer(1, 3)
    outputs = b.integer(int(not states), 2)

    def axes(count: int) -> list[int] | None:
        return [b.axis(len(shape) + 1) for _ in range(count)] if count and not batch and b.chance(0.6) else None

    def directions(count: int) -> list[int] | None:
        return b.maybe(b.integers(count, 0, 1), 0.6) or None

    input_axes = axes(inputs)
    given = [b.tensor(element, (*batch, *shape)) for _ in range(states)]
    for axis in input_axes or [0] * inputs:
        at = axis % (len(shape) + 1)
        given.append(b.tensor(element, (*batch, *shape[:at], length, *shape[at:])))
    body = b.body()
    values = [b.tensor(element, shape), *(body.parameter(held) for _ in given)]
    graph = body.graph(*((_step(body, values, element, shape), held) for _ in range(states + outputs)))
    attributes: dict[str, Any] = {"body": graph, "num_scan_inputs": inputs, "outputs": states + outputs}
    if batch:  # What lies past the end of a shorter sequence is undefined, so those have states alone.
        lengths = b.ints(b.integers(batch[0], length if outputs else 1, length), 0.3) if b.chance() else None
        b.node(lengths, *given, directions=directions(inputs), **attributes)
        return
    attributes |= {"scan_input_axes": input_axes, "scan_input_directions": directions(inputs)}
    b.node(*given, scan_output_axes=axes(outputs), scan_output_directions=directions(outputs), **attributes)


def _referring(node: onnx.NodeProto, name: str, outer: str) -> onnx.NodeProto:
    """The node, with a float attribute that it takes from the function that it is in."""
    node.attribute.add(name=name, ref_attr_name=outer, type=onnx.AttributeProto.FLOAT)
    return node


@pattern(since=13)
def local_functions(b: Builder) -> None:
    """Calls that leave out inputs and attributes, from the graph and from another function."""
    b.opsets["local"] = 1
    imports = [helper.make_opsetid(domain, version) for domain, version in b.opsets.items()]
    leaf = [
        _referring(helper.make_node(b.pick(("LeakyRelu", "Elu", "HardSigmoid")), ["x"], ["t"]), "alpha", "slope"),
        helper.make_node("Clip", ["t", "low", "high"], ["y"]),
        helper.make_node("Sub", ["t", "x"], ["z"]),
    ]
    # The same names stand for other values here, which an inliner must keep apart.
    nested = [
        _referring(helper.make_node("Leaf", ["x", "high"], ["t", "u"], domain="local"), "slope", "slope"),
        helper.make_node("Leaf", ["u", "", "low"], ["z", "v"], domain="local"),
        helper.make_node("Add", ["t", "v"], ["y"]),
    ]
    for name, nodes in (("Leaf", leaf), ("Nested", nested)):
        function = helper.make_function("local", name, ["x", "low", "high"], ["y", "z"], nodes, imports)
        if b.opsets[""] >= 19 and b.chance():  # Defaults came with the IR version of that opset.
            function.attribute_proto.append(helper.make_attribute("slope", b.real(0.1, 2)))
        else:
            function.attribute.append("slope")
        b.functions.append(function)
    x = b.tensor(elements.FLOAT, b.shape(most=64))
    for _ in range(b.integer(1, 3)):
        limits = [b.scalar(b.real(low, low + 1), elements.FLOAT) if b.chance(0.7) else None for low in (-1.5, 0.5)]
        slope = b.maybe(b.real(0.1, 2))
        x = b.pick(b.add_node(b.pick(("Leaf", "Nested")), [x, *limits], 2, {"slope": slope}, "local"))
