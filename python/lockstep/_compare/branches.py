"""The branches and loop bodies that differ between two models, and that no run has entered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lockstep._compare.numbering import Numbering, Scope
from lockstep._model.outline import Node, Outline

Path: TypeAlias = tuple[tuple[int, str], ...]


@dataclass
class Body:
    path: Path
    """As `_core.bodies_entered` gives it."""
    owner: Node
    numbers: set[int]
    """One by the numbers of what it reads from outside, and one by the names, which outlast a rewrite around it."""
    fixed: bool
    """Whether weights and shapes alone decide that it runs."""
    counterpart: Path | None = None
    """The body in its place in the other model."""

    def __str__(self) -> str:
        return f"the {self.path[-1][1] or 'function'} of {self.owner}"


def bodies_in(outline: Outline, nodes: Sequence[Node], numbering: Numbering, scope: Scope) -> list[Body]:
    """At any depth. `scope` numbers the tensors of the main graph."""

    def walk(graph: Outline, members: Sequence[Node], path: Path, by_value: Scope, by_name: Scope) -> Iterator[Body]:
        for node in members:
            for attribute, body in graph.bodies(node).items():
                place = (*path, (node.index, attribute))
                numbers = {numbering.body(body, each, len(place)) for each in (by_value, by_name)}
                yield Body(place, node, numbers, bool(node.inputs) and outline.graph.is_constant(node.inputs[0]))
                inner = numbering.scope_in(body, by_value, len(place))
                yield from walk(body, body.nodes, place, inner, _names_in(body, numbering, by_name))

    return list(walk(outline, nodes, (), scope, scope))


def _names_in(body: Outline, numbering: Numbering, outer: Scope) -> Scope:
    def scope(name: str) -> int:
        if name in body.weights:
            return numbering.constant(body.weight(name))
        return numbering.number(name) if name in body.producers or name in body.model.input_names else outer(name)

    return scope


def changed(bodies: Sequence[Body], others: Sequence[Body]) -> list[Body]:
    """Those that have no twin on the same side of the other model's conditions, and lie in none that has."""
    known = {(body.path[-1][1], number) for body in others for number in body.numbers}
    twinned = {body.path for body in bodies if any((body.path[-1][1], number) in known for number in body.numbers)}
    for body in bodies:
        ours, theirs = ([each for each in side if _route(each) == _route(body)] for side in (bodies, others))
        named = [other for other in theirs if other.owner.name == body.owner.name]
        if named or len(ours) == len(theirs):
            body.counterpart = (named[0] if named else theirs[ours.index(body)]).path
    return [body for body in bodies if not any(body.path[:end] in twinned for end in range(1, len(body.path) + 1))]


def _route(body: Body) -> list[str]:
    return [attribute for _, attribute in body.path]


def never_entered(bodies: Sequence[Body], entered: set[Path]) -> list[Body]:
    """Only the outermost."""
    return [body for body in bodies if body.path not in entered and (not body.path[1:] or body.path[:-1] in entered)]
