"""The places where two graphs differ though their values agree, each cut out of both models and tried alone.

A Clip whose bound no value reached, or a branch that was not taken, leaves no trace in a run. But between the tensors
that both models share, the few nodes of each can be fed anything, and an honest rewrite agrees on all of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._check.judging import Tolerance, judge_rounding, judge_within
from lockstep._compare import branches
from lockstep._compare.branches import Body, Path
from lockstep._compare.gaps import Gap, compare, leaves, unit_roundoff
from lockstep._compare.interfaces import Interfaces
from lockstep._compare.numbering import Numbering
from lockstep._compare.pairing import ALIKE, Pair, nearness
from lockstep._compare.regions import Contents, contents_of
from lockstep._compare.traces import Sketch, Trace
from lockstep._compare.variations import Variation, Varier
from lockstep._compare.weights import rounds_to
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Node
from lockstep._util.arrays import Array, converted, is_float
from lockstep.errors import LockstepError

# Fusions take 1.41421 for the root of 2, and the like. This is as much as the referee allows a library's approximation.
SLIGHT = 2.0**-17
_DRIFT = 8  # How much further than `nearness` a narrower model's tensors drift, some dozens of nodes on.
_CHEAP = 1 << 14  # Elements of inputs and constants, up to which a run costs less than starting it.
_MOST_NAMED = 8
MOST_NUMBERS = 8  # Each costs a few runs.
_MOST_TWINS = 3  # A tensor equals those that a Relu, a Clip and a Cast make of it, and seldom more.
_MOST_OPENED = 8  # Tensors that one model has computed again inside a fusion.


@dataclass
class Suspect:
    """A difference between the graphs that the inputs do not show, and that nothing has cleared."""

    tensor: str
    """The copy's, which the place makes."""
    nodes: list[str]
    what: str
    numbers: list[float]
    """Values that may reach it."""
    guards_against_nan: bool


@dataclass
class Side:
    """One model, with the numbers of its tensors."""

    trace: Trace
    numbers: dict[str, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    """The first tensor of each number that depends on the inputs' values."""
    entered: set[Path] = field(default_factory=set)
    changed_bodies: list[Body] = field(default_factory=list)

    def assign(self, numbers: Mapping[str, int]) -> None:
        self.numbers.update(numbers)
        for name, number in numbers.items():
            if self.varies(name):
                self.names.setdefault(number, name)

    def varies(self, name: str) -> bool:
        return name in self.trace.feeds or (
            name in self.trace.sketches and not self.trace.outline.graph.is_constant(name)
        )


class _Region:
    """The nodes that make one tensor from those that the models share."""

    def __init__(self, side: Side, output: str, is_shared: Callable[[int], bool]) -> None:
        def is_input(name: str) -> bool:
            return side.varies(name) and (name in side.trace.feeds or is_shared(side.numbers[name]))

        self.side, self.output, self.outline = side, output, side.trace.outline
        self.nodes = self.outline.behind([output], is_input)
        made = {name for node in self.nodes for name in node.outputs}
        reads = [(node, name) for node in self.nodes for name in node.reads if name not in made and is_input(name)]
        self.inputs = {name: side.numbers[name] for _, name in reads}
        self.read = {side.numbers[name] for node, name in reads if any(map(side.varies, node.outputs))}
        """The inputs whose values matter, and not only their shapes."""
        self._model: _core.Model | None = None
        self._engine: _core.Engine | None = None

    def feeds(self, values: Mapping[int, Any]) -> Feeds:
        return {name: self.side.trace.as_declared(name, values[number]) for name, number in self.inputs.items()}

    def model(self, feeds: Feeds) -> _core.Model:
        if self._model is None:
            self._model = self.outline.graph.cut([node.index for node in self.nodes], feeds, self.output)
        return self._model

    def run(self, feeds: Feeds) -> Any:
        if self._engine is None:
            self._engine = _core.Engine(self.model(feeds), exact=True, optimize=False)
        return self._engine.run(feeds, narrow=True)[0]

    def note_bodies(self, feeds: Feeds) -> None:
        if any(map(self.outline.bodies, self.nodes)):
            for (index, attribute), *rest in _core.bodies_entered(self.model(feeds), feeds):
                self.side.entered.add(((self.nodes[index].index, attribute), *rest))


class Rewrites:
    """Walks the copy's graph. With `lossy`, a place that already differs on these inputs is left to the outputs."""

    def __init__(
        self, interfaces: Interfaces, a: Trace, b: Trace, pairs: Mapping[str, Pair], *, lossy: bool, seed: int
    ) -> None:
        self._interfaces, self._pairs, self._lossy, self._seed = interfaces, pairs, lossy, seed
        self.original, self.copy = Side(a), Side(b)
        narrower = a.unit != b.unit and min(a.unit, b.unit) > 0
        coarsest = max(a.coarsest_type, b.coarsest_type, key=unit_roundoff)
        # An optimiser wraps the float16 nodes that it has no kernel for in casts.
        self._numbering = Numbering(coarsest if narrower or coarsest in ("float16", "bfloat16") else None)
        self._near = ALIKE if lossy else min(ALIKE, nearness(a, b) * (_DRIFT if narrower else 1))
        self._passed_over: set[str] = set()
        self.count = 0
        self.suspects: list[Suspect] = []
        self.untried: list[str] = []
        """The copy's tensors at the places for which no time was left."""

    def examine(self, in_time: Callable[[], bool]) -> None:
        original, copy, numbering = self.original, self.copy, self._numbering
        fed = {name: numbering.number(("input", name)) for name in original.trace.feeds}
        for side, inputs in ((original, fed), (copy, {self._interfaces.inputs[name]: n for name, n in fed.items()})):
            trace, outline = side.trace, side.trace.outline
            names = (*trace.feeds, *trace.sketches)
            numbering.integers |= {(outline, name) for name in names if not unit_roundoff(trace.type_of(name))}
            side.assign({name: numbering.number(("unfed", name)) for name in outline.model.input_names})
            side.assign({name: numbering.constant(outline.weight(name)) for name in outline.initializers} | inputs)
        for node in original.trace.outline.nodes:
            original.assign(numbering.outputs(original.trace.outline, node, original.numbers.__getitem__))
        for node in copy.trace.outline.nodes:
            numbers = numbering.outputs(copy.trace.outline, node, copy.numbers.__getitem__)
            for name, number in numbers.items():
                if (partners := self._partners(name, number)) and (partner := self._settle(name, partners, in_time)):
                    numbers[name] = original.numbers[partner]
            copy.assign(numbers)
        for name in self._interfaces.originals.keys() & copy.trace.feeds.keys():
            if partners := self._partners(name, copy.numbers[name]):
                self._settle(name, partners, in_time)

    def _partners(self, name: str, number: int) -> list[str]:
        """The original's tensors that this one may stand for, unless its number already says so or none does."""
        if (known := self._interfaces.originals.get(name)) is not None:
            return [known] if self.original.numbers[known] != number else []
        a, pair = self.original.trace, self._pairs.get(name)
        if pair is None or number in self.original.names or not self._can_end_a_place(name, pair):
            return []
        partners = [pair.original]
        for partner in partners:
            following = (output for reader in a.outline.readers[partner] for output in reader.outputs)
            twins = (output for output in following if output in a.sketches and output not in partners)
            partners += [twin for twin in twins if a.sketches[twin].distance(a.sketches[partner]) == 0]
        return partners[: 1 + _MOST_TWINS]

    def _can_end_a_place(self, name: str, pair: Pair) -> bool:
        """Whether the two are near, depend on the inputs, and no other tensor of the copy has a better claim."""
        ours, theirs = self.copy.trace.sketches[name], self.original.trace.sketches[pair.original]
        alike = ours.kind == theirs.kind and (ours.type == "bool") == (theirs.type == "bool")
        near = alike and (pair.same or ours.distance(theirs) <= self._near)
        namesake = None if pair.by == "name" else self._pairs.get(pair.original)
        reserved = namesake is not None and namesake.by == "name" and namesake.same
        taken = reserved or self.original.numbers[pair.original] in self.copy.names
        return near and not taken and self.copy.varies(name) and self.original.varies(pair.original)

    def _settle(self, name: str, partners: list[str], in_time: Callable[[], bool]) -> str | None:
        """Clears the place or notes a suspect. Returns the partner that fits, or None to end the place further on."""
        self.count += 1
        if not in_time():
            self.untried.append(name)
            return partners[0]
        differences = []
        for partner in partners:
            for theirs, ours in self._cuts(partner, name):
                place = _Place(theirs, ours, self._numbering, self._seed)
                inner = [output for each in ours.nodes[:-1] for output in each.outputs if self.copy.varies(output)]
                new = any(output not in self._pairs or not self._pairs[output].same for output in inner)
                parted = new and self.copy.varies(name)
                difference = place.difference(lossy=self._lossy, parted=parted)
                if difference is None:
                    self._note_bodies(theirs, ours)
                    return partner
                differences.append((place, difference))
        place, difference = differences[0]
        # Two tensors of other names may be equal by chance, as a Clip's input and output are.
        is_guess = name not in self._interfaces.originals and self._pairs[name].by != "name" and not place.is_edit
        passed = sum(output in self._passed_over for node in place.ours.nodes for output in node.outputs)
        if is_guess and passed < _MOST_TWINS:
            self._passed_over.add(name)
            self.count -= 1
            return None
        self._note_bodies(place.theirs, place.ours)
        nodes = [each.name for each in place.ours.nodes if each.op_type != "Constant"]
        self.suspects.append(Suspect(name, nodes, difference, place.numbers(), place.guards_against_nan))
        return partners[0]

    def _cuts(self, partner: str, name: str) -> Iterator[tuple[_Region, _Region]]:
        """The smallest first. Its inputs vary freely, though the nodes before may tie them together or limit them."""
        original, copy = self.original, self.copy
        opened: set[int] = set()

        def cut() -> tuple[_Region, _Region]:
            def is_shared(number: int) -> bool:
                return number in original.names and number in copy.names and number not in opened

            return _Region(original, partner, is_shared), _Region(copy, name, is_shared)

        def producers(numbers: Collection[int]) -> dict[int, Node]:
            made = {number: original.trace.outline.producers.get(original.names[number]) for number in numbers}
            return {number: node for number, node in made.items() if node is not None}

        theirs, ours = cut()
        smallest = theirs.nodes
        yield theirs, ours
        while (one_sided := producers(theirs.read ^ ours.read)) and len(opened) < _MOST_OPENED:
            opened.add(max(one_sided, key=lambda number: one_sided[number].index))
            theirs, ours = cut()
        # One node with several outputs may read more than this one needs.
        if theirs.read != ours.read and theirs.nodes != smallest:
            return
        if opened:
            yield theirs, ours
        for _ in range(_MOST_TWINS):
            unary = {number for number, node in producers(theirs.read).items() if self._is_swept(node)}
            if not unary:
                return
            opened |= unary
            theirs, ours = cut()
            yield theirs, ours

    def _is_swept(self, node: Node) -> bool:
        """Whether the varied values draw from this node of the original all that it can give.

        They do if it has one operand, or bytes and constants. A constant could shrink a float out of their reach.
        """
        types = [self.original.trace.type_of(name) for name in node.reads if self.original.varies(name)]
        return len(node.reads) == 1 or types in (["int8"], ["uint8"])

    def _note_bodies(self, *regions: _Region) -> None:
        theirs, ours = (
            branches.bodies_in(region.outline, region.nodes, self._numbering, region.side.numbers.__getitem__)
            for region in regions
        )
        self.original.changed_bodies += branches.changed(theirs, ours)
        self.copy.changed_bodies += branches.changed(ours, theirs)


class _Place:
    """The same place in both models."""

    def __init__(self, theirs: _Region, ours: _Region, numbering: Numbering, seed: int) -> None:
        self.theirs, self.ours, self._seed = theirs, ours, seed
        self._before, self._after = (contents_of(each.outline, each.nodes, numbering) for each in (theirs, ours))
        self.guards_against_nan = not {"IsNaN", "IsInf"}.isdisjoint(self._before.op_types | self._after.op_types)
        self._edit = _lone_edit(self._before, self._after)
        self.is_edit = self._edit is not None
        self._doubts = 0  # How often the two differed, by no more than a noise that would hide any fault.
        self._floor: float | None = None
        self._results: list[int] = []  # A hash of each on which the two agreed.

    def numbers(self) -> list[float]:
        """Where an edit lies, then the constants that only one model has, and then the others."""
        before, after = self._before.scalars(), self._after.scalars()
        edited = (Gap.of(compare(self._edit[1], self._edit[2])).index or []) if self._edit else []
        ranked = sorted([*before, *after], key=lambda number: number in before and number in after)
        return list(dict.fromkeys([*map(float, edited[:1]), *ranked]))[:MOST_NUMBERS]

    def difference(self, *, lossy: bool, parted: bool) -> str | None:
        """What differs, unless the two agree on every value that is tried. With `parted`, a tensor inside is new."""
        if not (self.theirs.nodes and self.ours.nodes):
            # An output that is a weight has been compared in full, but not one that is an input.
            fed = any(each.output in each.side.trace.feeds for each in (self.theirs, self.ours))
            return self._describe() if fed else None
        original = self.theirs.side
        numbers = [*self.theirs.inputs.values(), *self.ours.inputs.values()]
        names = {original.names[number]: number for number in numbers}
        given = original.trace.nearby_values(list(names))

        def agree(variation: Variation) -> bool:
            values = {names[name]: value for name, value in variation.feeds.items()}
            # The original may refuse elsewhere what it does not read here, such as an index past its table.
            changed = {names[name] for name, value in variation.feeds.items() if value is not given[name]}
            return self._agree(values, variation.doubtful or bool(changed and changed.isdisjoint(self.theirs.read)))

        if not agree(Variation("", given)):
            return None if lossy else self._describe()
        if self._edit or not all(map(agree, self._variations(given))):
            return self._describe()
        if self._doubts > len(self._results) or not self._results:
            return self._describe()
        # A bound in a body may lie behind nodes that keep every value from it.
        if self._has_bodies() and _lone_bound(self._before, self._after):
            return self._describe()
        # A result that never moves, or is always NaN, would hide any fault.
        # Bodies that were inlined are new throughout, which tells nothing.
        return (
            self._describe()
            if parted and not (lossy or self._has_bodies()) and len(self._results) > len(set(self._results)) == 1
            else None
        )

    def _has_bodies(self) -> bool:
        return any(region.outline.bodies(node) for region in (self.theirs, self.ours) for node in region.nodes)

    def _variations(self, given: Feeds) -> Iterator[Variation]:
        varier = Varier(given, self.numbers(), self._seed)
        data = [array for contents in (self._before, self._after) for _, array in contents.data.values()]
        cheap = sum(part.size for part in [*leaves(list(given.values())), *data]) <= _CHEAP
        yield from varier.few()
        if cheap or self._has_bodies():
            yield from varier.more()
        if self.guards_against_nan:
            yield from varier.not_finite()

    def _agree(self, values: Mapping[int, Any], doubtful: bool) -> bool:
        """Values that the original refuses, or for which it has no finite result, are outside its domain."""
        # Both get what the narrower of their types can hold.
        our_feeds = self.ours.feeds(values)
        their_feeds = self.theirs.feeds({**values, **{self.ours.inputs[name]: x for name, x in our_feeds.items()}})
        try:
            right = self.theirs.run(their_feeds)
        except LockstepError:
            return True
        try:
            got = self.ours.run(our_feeds)
        except LockstepError:
            return doubtful
        self.theirs.note_bodies(their_feeds)
        self.ours.note_bodies(our_feeds)
        judge, feeds = self.theirs, their_feeds
        if self.ours.side.trace.unit > self.theirs.side.trace.unit:
            judge, feeds = self.ours, our_feeds
        own, other = (right, got) if judge is self.theirs else (got, right)
        other = converted(other, next((part.dtype for part in leaves(own)), None))
        if isinstance(right, np.ndarray) and is_float(right.dtype) and np.shape(got) == right.shape:
            counts = np.isfinite(right)
            if judge is self.ours and all(np.isfinite(part).all() for part in _floats_in(values)):
                counts &= np.isfinite(got)  # Values of our making may overflow the narrower type.
            other = np.where(counts, other, own)
        # What the rounding of the first, real result would swallow is no difference, though another result is smaller.
        self._floor = _typical(right) * unit_roundoff("float32") if self._floor is None else self._floor
        verdict: str = judge_within(other, own, Tolerance(SLIGHT, max(self._floor, SLIGHT * _typical(own)))).verdict
        if verdict != "ok":
            verdict = judge_rounding(judge.model(feeds), feeds, {judge.output: other}).verdict
        if verdict in ("ok", "imprecise"):
            sketch = Sketch.of(right)
            self._results.append(hash((sketch.sums.tobytes(), sketch.checksum)))
        self._doubts += verdict == "incomplete"
        return verdict != "wrong"

    def _describe(self) -> str:
        if self._edit:
            label, old, new = self._edit
            return f"{label} has changed" + (f" from {old.flat[0]} to {new.flat[0]}" if old.size == 1 else "")
        before, after = (
            ", ".join([node.op_type for node in region.nodes if node.op_type != "Constant"][-_MOST_NAMED:]) or "nothing"
            for region in (self.theirs, self.ours)
        )
        return f"{before} became {after}" if before != after else f"the {after} has changed"


def _floats_in(values: Mapping[Any, Any]) -> Iterator[Array]:
    return (part for part in leaves(list(values.values())) if is_float(part.dtype))


def _typical(value: Any) -> float:
    """The median magnitude of the finite floats, which neither an outlier nor a mask moves."""
    sizes = [np.abs(part[np.isfinite(part)].astype(np.float64)) for part in leaves(value) if is_float(part.dtype)]
    return max((float(np.median(part[:: part.size // 1024 | 1])) for part in sizes if part.size), default=0.0)


def _lone_edit(before: Contents, after: Contents) -> tuple[str, Array, Array] | None:
    """The one constant in which two like sets of nodes differ. A rewrite that keeps the function changes more."""
    lost, new = before.data.keys() - after.data.keys(), after.data.keys() - before.data.keys()
    if before.operators != after.operators or len(lost) != 1 or len(new) != 1:
        return None
    (_, old), (label, changed) = before.data[lost.pop()], after.data[new.pop()]
    # An index from the end may be the same as one from the start.
    from_end = old.dtype.kind == "i" and old.size == 1 and min(old.flat[0], changed.flat[0]) < 0
    # A zero point moves by 128 when its bytes change sign.
    retyped = old.dtype != changed.dtype and old.itemsize == 1
    return (
        None if old.shape != changed.shape or from_end or retyped or rounds_to(old, changed) else (label, old, changed)
    )


def _lone_bound(before: Contents, after: Contents) -> bool:
    """Whether one operator alone was dropped, added or replaced, and it is a bound that took its constant with it."""
    lost, new = before.operators - after.operators, after.operators - before.operators
    op_types = {key[0] for key in (*lost, *new) if isinstance(key, tuple)}
    constants = (set(before.scalars()) ^ set(after.scalars())) - {0.0}
    return max(lost.total(), new.total()) == 1 and bool(constants) and not op_types.isdisjoint({"Clip", "Min", "Max"})
