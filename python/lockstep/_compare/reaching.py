"""Looks for inputs that show what the given ones do not: a frozen size, or a difference that they did not reach."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator

import numpy as np

from lockstep import _core
from lockstep._compare.branches import Body, Path, never_entered
from lockstep._compare.gaps import leaves
from lockstep._compare.interfaces import Interfaces
from lockstep._compare.numbering import Numbering
from lockstep._compare.regions import contents_of, scalars_behind
from lockstep._compare.results import DiffReport, Remark
from lockstep._compare.rewrites import MOST_NUMBERS, Rewrites, Side, Suspect
from lockstep._compare.runs import Models, Run
from lockstep._compare.variations import Resizer, Variation, Varier
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Outline
from lockstep._report.results import GRAVITY, Unjudged
from lockstep._util.arrays import is_float
from lockstep.errors import LockstepError

_LONGEST_AXIS = 4096  # Up to which a constant is tried as a size. Attention takes the square of it.


class Search:
    """Starts from a run in which both models ran whole, and that has been reported."""

    def __init__(self, models: Models, run: Run, data_set: int, seed: int) -> None:
        assert run.differences is not None
        self._models, self._first, self._data_set, self._seed = models, run.original, data_set, seed
        self._pairs, self._lossy = run.differences.pairs, run.differences.lossy
        self._rewrites = Rewrites(
            models.interfaces, run.original, run.differences.copy, self._pairs, lossy=self._lossy, seed=seed
        )
        self._sides = self._rewrites.original, self._rewrites.copy
        self._resizer = Resizer(run.original.feeds, self._open_inputs(), seed)
        self._summary = DiffReport()
        self._found: list[DiffReport] = []
        self._accepted: set[str] = set()  # The suspects that some inputs reached, with outputs within the user's limit.
        self._moved: set[str] = set()  # The original's tensors that had other values in some run.
        self._deadline = 0.0

    def _open_inputs(self) -> dict[str, list[int | str]]:
        """An input that has a default keeps its shape, which is that of a weight."""
        outline = self._first.outline
        fixed = {name: list(np.shape(self._first.feeds.get(name, ()))) for name in outline.initializers}
        return outline.graph.input_sizes() | fixed

    def note_bodies(self, run: Run) -> None:
        """Counts the branches and loop bodies that this run entered."""
        assert run.differences is not None
        for side, trace in zip(self._sides, (run.original, run.differences.copy), strict=True):
            if any(map(trace.outline.bodies, trace.outline.nodes)):
                side.entered |= _core.bodies_entered(trace.outline.model, trace.feeds)

    def run(self, budget: float, extremes: list[Variation]) -> list[DiffReport]:
        """A report of what was tried and what is left, and one of any inputs that showed a fault."""
        self._deadline = time.monotonic() + budget
        for extreme in extremes:
            self._try(extreme)
        rewrites = self._rewrites
        rewrites.examine(self._in_time)
        self._summary.rewrites = rewrites.count - len(rewrites.untried)
        if rewrites.untried:
            self._out_of_time(f"try {len(rewrites.untried):,} of the places where the graphs differ")
        if rewrites.count or self._models.interfaces.fixes_output_sizes():
            self._try_sizes()
        if not self._found:
            self._force_branches()
        for variation in self._variations():
            if self._found or not self._in_time() or not (self._suspects() or any(map(self._unentered, self._sides))):
                break
            self._try(variation)
        if not self._found:
            self._tell_what_is_left()
        return [self._summary, *self._found]

    @property
    def has_cleared_the_graphs(self) -> bool:
        """After `run`: whether the graphs agree at every place."""
        return not (self._lossy or self._found or self._summary.findings)

    def _in_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _suspects(self) -> list[Suspect]:
        return [suspect for suspect in self._rewrites.suspects if suspect.tensor not in self._accepted]

    @staticmethod
    def _unentered(side: Side) -> list[Body]:
        return never_entered(side.changed_bodies, side.entered)

    def _try_sizes(self) -> None:
        resizer = self._resizer
        left = set(resizer.sizes)
        for lengths in resizer.candidates():
            if self._found or left.isdisjoint(lengths):
                continue
            if not self._in_time():
                return self._out_of_time("try other sizes")
            variation = resizer.resized(lengths)
            if self._try(variation):
                left -= lengths.keys()
                self._summary.sizes.append(variation.title)
        for size in resizer.sizes:
            if size in left and not self._found:
                reason = f"the original ran with no other value for {resizer.describe(size)}"
                self._summary.unjudged.append(Unjudged("refused", reason))
        return None

    def _variations(self) -> Iterator[Variation]:
        """Aimed with the constants of the places that differ, and of the nodes that lead to them."""
        numbers = [number for suspect in self._suspects() for number in suspect.numbers][:MOST_NUMBERS]
        places = [(self._sides[1], suspect.tensor) for suspect in self._suspects()]
        for side in self._sides:
            owners = (side.trace.outline.nodes[body.path[0][0]] for body in self._unentered(side))
            places += [(side, name) for owner in owners for name in owner.outputs[:1]]
        behind = (number for side, name in places for number in scalars_behind(side.trace.outline, name))
        numbers += itertools.islice(behind, MOST_NUMBERS)
        varier = Varier(self._first.feeds, numbers, self._seed)
        yield from varier.few(aimed=True)
        yield from varier.more()
        for size, number in itertools.product(self._resizer.sizes, dict.fromkeys(numbers)):
            if 0 < number <= _LONGEST_AXIS and number == int(number):
                yield from (self._resizer.resized({size: int(number) + step}) for step in (0, 1))
        if any(suspect.guards_against_nan for suspect in self._suspects()):
            yield from varier.not_finite()

    def _force_branches(self) -> None:
        """Clears the branches that agree once their conditions are flipped. Another branch may need other sizes."""
        tried: set[Path] = set()
        while bodies := [
            body for body in self._unentered(self._sides[1]) if body.counterpart and body.path not in tried
        ]:
            body, interfaces = bodies[0], self._models.interfaces
            tried.add(body.path)
            original = Outline(_core.with_branch_forced(interfaces.original.model, body.counterpart or ()))
            copy = Outline(_core.with_branch_forced(interfaces.copy.model, body.path))
            models = dataclasses.replace(self._models, interfaces=Interfaces(original, copy, interfaces.label))
            resized = (self._resizer.resized(lengths).feeds for lengths in self._resizer.candidates())
            runs = (self._run(models, feeds) for feeds in itertools.chain([self._first.feeds], resized))
            if (first := next(filter(None, runs), None)) is None or not _agrees(first):
                continue
            numbers = contents_of(interfaces.copy, [interfaces.copy.nodes[body.path[0][0]]], Numbering(None)).scalars()
            varied = () if self._lossy else Varier(first.original.feeds, numbers[:MOST_NUMBERS], self._seed).few()
            others = (self._run(models, each.feeds) for each in varied if not each.doubtful)
            if all(map(_agrees, filter(None, others))) and self._in_time():
                self.note_bodies(first)

    def _run(self, models: Models, feeds: Feeds) -> Run | None:
        """None if the time is up, or if the inputs leave the original's domain or overflow a narrow type."""
        if not self._in_time():
            return None
        try:
            run = Run(models, feeds)
        except LockstepError:
            return None
        if run.differences is None or not run.is_whole:
            return run
        original, copy = run.original, run.differences.copy
        spoilt = not _is_finite(original.outputs) and _is_finite(self._first.outputs)
        # The oracle has an infinity only where a model casts.
        narrowed = copy.unit > original.unit and _is_finite(feeds) and not _is_finite(copy.outputs)
        return None if spoilt or narrowed or original.overflows or copy.overflows else run

    def _try(self, variation: Variation) -> bool:
        """Returns whether the inputs were fit to try."""
        if (run := self._run(self._models, variation.feeds)) is None:
            return False
        if (differences := run.differences) is None or not run.is_whole:
            broken = not variation.doubtful
        else:
            # A quantised copy is calibrated for real values, so on ours only another shape tells against it.
            wrong = [output for output in differences.outputs() if output.verdict == "wrong"]
            broken = any(output.gap.mismatch or not self._lossy for output in wrong)
            broken |= any(self._models.interfaces.broken_declarations(run.original, differences.copy))
            if _agrees(run):
                self.note_bodies(run)
                self._note_accepted(run)
        if broken:
            own = variation.data_set
            self._found.append(run.report(self._data_set, variation.title) if own is None else run.report(own))
        sketches = self._first.sketches.items()
        self._moved |= {name for name, old in sketches if old.distance(run.original.sketches.get(name, old))}
        return True

    def _note_accepted(self, run: Run) -> None:
        assert run.differences is not None
        for suspect in self._suspects() if run.differences.lossy and not self._lossy else ():
            if (pair := self._pairs.get(suspect.tensor)) and run.differences.diverges_at(suspect.tensor, pair.original):
                self._accepted.add(suspect.tensor)
                reason = f"{suspect.what}, which stays within the limit on the inputs that reached it"
                self._summary.findings.append(Remark("imprecise", suspect.nodes, reason, kind="reached"))

    def _tell_what_is_left(self) -> None:
        tried = "no input that was tried" if self._in_time() else "no input that there was time to try"
        for suspect in self._suspects():
            reason = f"at '{suspect.tensor}', {suspect.what}, and {tried} shows that in an output"
            self._leave("unreached", reason, suspect.nodes, suspect.tensor)
        labels = self._models.original_label, self._models.interfaces.label
        for side, label in zip(self._sides, labels, strict=True):
            for body in self._unentered(side):
                if side is self._sides[0] and self._is_ruled_out(body):
                    reason = f"{body} in {label}, which its shapes never chose, has no twin in the copy"
                    self._summary.unjudged.append(Unjudged("unreached", reason, [body.owner.name]))
                else:
                    reason = f"{body} in {label} has no twin in the other model, and {tried} enters it"
                    self._leave("unreached", reason, [body.owner.name])

    def _is_ruled_out(self, body: Body) -> bool:
        """Whether the weights and the fixed sizes decide against a body of the original, which folding then drops."""
        if not body.fixed or body.path[1:]:
            return body.fixed
        outline = self._first.outline
        tests = outline.behind(body.owner.inputs[:1], lambda name: self._first.type_of(name) != "bool")
        return self._moved.isdisjoint(name for node in [*tests, body.owner] for name in node.inputs[:2])

    def _out_of_time(self, task: str) -> None:
        self._leave("budget", f"there was no time to {task}; raise --budget", [])

    def _leave(self, kind: str, reason: str, nodes: list[str], tensor: str | None = None) -> None:
        self._summary.findings.append(Remark("unchecked", nodes, reason, kind=kind))
        self._summary.unjudged.append(Unjudged(kind, reason, nodes, tensor))


def _agrees(run: Run) -> bool:
    outputs = run.differences.outputs() if run.differences and run.is_whole else None
    return outputs is not None and all(GRAVITY[output.verdict] <= GRAVITY["imprecise"] for output in outputs)


def _is_finite(values: Feeds) -> bool:
    return all(np.isfinite(part).all() for part in leaves(list(values.values())) if is_float(part.dtype))
