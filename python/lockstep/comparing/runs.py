"""Two models on one set of inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lockstep import _core
from lockstep.comparing.gaps import Gap, converted, gap_between, leaves
from lockstep.comparing.interfaces import Interfaces
from lockstep.comparing.pairing import Pair, judge_pairs, pair_tensors
from lockstep.comparing.partings import Parting, find_partings, measure
from lockstep.comparing.results import DiffReport, OutputChange, Remark, TensorCounts
from lockstep.comparing.rounding import judge_rounding
from lockstep.comparing.traces import Trace
from lockstep.comparing.weights import Weights
from lockstep.errors import LimitError, LockstepError
from lockstep.inputs import Feeds
from lockstep.report import GRAVITY, NodeVerdict, Report

_MOST_BLAMED = 8


@dataclass
class Models:
    """What all the runs of two models share."""

    interfaces: Interfaces
    weights: Weights
    original_label: str
    max_error: float | None


class Run:
    """Runs both models. Raises a LockstepError if the original cannot run."""

    def __init__(self, models: Models, feeds: Feeds) -> None:
        self._models = models
        interfaces = models.interfaces
        try:
            self.original = Trace(interfaces.original, feeds)
        except LockstepError as error:
            raise type(error)(f"{models.original_label}: {error}") from None
        for _, message, unsupported in self.original.refusals:
            if not unsupported:
                raise LockstepError(f"{models.original_label} cannot run on these inputs: {message}")
        copy = self._run_copy(interfaces.feeds_for_copy(feeds))
        self.comparison = _Comparison(self.original, copy, models) if isinstance(copy, Trace) else None
        self._failure = [] if isinstance(copy, Trace) else [copy]

    def _run_copy(self, feeds: Feeds) -> Trace | Remark:
        interfaces = self._models.interfaces
        complaint, kind = "does not take the original's inputs", "lost-input"
        try:
            interfaces.copy.model.check_feeds(feeds)
            complaint, kind = "is not valid ONNX", "invalid"
            return Trace(interfaces.copy, feeds)
        except LimitError:
            raise
        except LockstepError as error:
            return Remark("failed", [], f"{interfaces.label} {complaint}: {error}", kind=kind)

    @property
    def is_whole(self) -> bool:
        """Whether every node of both models ran."""
        return self.comparison is not None and not (self.original.refusals or self.comparison.copy.refusals)

    def report(self, data_set: int, trial: str | None = None) -> DiffReport:
        report = self.comparison.report() if self.comparison else DiffReport(findings=self._failure)
        report.data_set, report.trial = data_set, trial
        for finding in report.findings:
            finding.data_set, finding.trial = data_set, trial
        return report


def _judge(judge: Trace, values: Mapping[str, Any]) -> Report:
    """Holds values against the outputs of those names, and against what rounding can do to these."""
    alike = {}
    for name, value in values.items():
        own = judge.outputs[name]
        alike[name] = converted(value, next((part.dtype for part in leaves(own)), None))
    return judge_rounding(judge.outline.model, judge.feeds, alike) if alike else Report()


class _Comparison:
    """The outputs are judged at once, and the tensors before them only for a report."""

    def __init__(self, a: Trace, b: Trace, models: Models) -> None:
        self._a, self._b, self._models = a, b, models
        self.copy, self._weights, self._max_error = b, models.weights, models.max_error
        self._fine, self._coarse = (a, b) if a.unit <= b.unit else (b, a)
        self._originals = models.interfaces.originals
        self._report = DiffReport()
        self._outputs: dict[str, OutputChange] = {}  # By the copy's names.
        self.pairs: dict[str, Pair] = {}
        self.lossy = False
        """Whether only the user's limit lets an output pass."""
        self._judge_outputs()

    def outputs(self) -> list[OutputChange]:
        return list(self._outputs.values())

    def parts_at(self, name: str, original_name: str) -> bool:
        """Whether a tensor of the copy differs from the original's by more than rounding."""
        pairs = {name: Pair(original_name, "place")}
        judge_pairs(pairs, self._a, self._b, self._coarse)
        return not pairs[name].same

    def report(self) -> DiffReport:
        a, b, report = self._a, self._b, self._report
        verdicts = {name: output.verdict for name, output in self._outputs.items()}
        overflowed = self._judge_overflow()
        grave = ("wrong",) if overflowed else ("wrong", "imprecise")
        differing = [name for name, verdict in verdicts.items() if verdict in grave]
        # Where the narrower type does not explain the outputs, the place to find is where it first does not.
        unexplained = overflowed or "wrong" in verdicts.values()
        yardstick = self._coarse if unexplained and self._coarse.unit > self._fine.unit else self._fine
        pairs = self.pairs = pair_tensors(a, b, self._originals)
        judge_pairs(pairs, a, b, yardstick)
        for name in pairs.keys() & self._outputs.keys():
            pairs[name].same = name not in differing
        report.partings = find_partings(a, b, pairs, self._weights, differing)
        report.outputs = self.outputs()
        report.weights = list(self._weights.changes.values())
        report.same_weights = self._weights.same
        same = sum(pair.same for pair in pairs.values())
        by_name = sum(pair.by == "name" for pair in pairs.values())
        report.tensors = TensorCounts(same, len(pairs) - same, len(b.sketches) - len(pairs), by_name)
        report.findings += [*overflowed, *self._changes(differing), *self._gaps_in_knowledge()]
        report.findings += self._models.interfaces.broken_declarations(a, b)
        if report.findings:
            measure(report.partings, a, b)
        if self._weights.narrowed:
            report.notes.append(f"The copy holds {self._weights.narrowed:,} of the weights in a narrower type.")
        if extra := [name for name in b.outputs if name not in self._originals]:
            report.notes.append(f"Only the copy has the output {', '.join(map(repr, extra))}.")
        return report

    def _judge_outputs(self) -> None:
        a, b = self._a, self._b
        random_a, random_b = (trace.outline.after(node.index for node in trace.random) for trace in (a, b))
        for name, known in self._originals.items():
            if known in a.missing or name in b.missing:
                self._outputs[name] = OutputChange(known, "unchecked", Gap(), reason="it could not be computed")
                continue
            gap = gap_between(a.outputs[known], b.outputs[name])
            self._outputs[name] = OutputChange(known, "wrong" if gap.relative else "ok", gap)
            if (known in random_a or name in random_b) and not gap.mismatch:
                self._outputs[name].verdict, self._outputs[name].reason = "unchecked", "it is random"
        self._excuse(self._fine, "ok", None)
        if self._coarse.unit > self._fine.unit:
            whose = "copy" if self._coarse is b else "original"
            self._excuse(self._coarse, "imprecise", f"within the rounding of the {whose}'s narrower type")
        for output in self._outputs.values():
            if output.verdict == "wrong" and output.gap.relative <= (self._max_error or 0):
                output.verdict, output.reason = "imprecise", f"within the {self._max_error:g} that is allowed"
                self.lossy = True

    def _excuse(self, judge: Trace, verdict: NodeVerdict, reason: str | None) -> None:
        """Gives the verdict to the outputs that are within the rounding of one of the two models."""
        doubtful = {
            (output.name if judge is self._a else name): (output, name)
            for name, output in self._outputs.items()
            if output.verdict == "wrong" and not output.gap.mismatch
        }
        values = {
            own: self._b.outputs[name] if judge is self._a else self._a.outputs[output.name]
            for own, (output, name) in doubtful.items()
        }
        for result in _judge(judge, values).outputs:
            output, within, tolerance, jumped = (
                doubtful[result.name][0],
                result.verdict == "ok",
                result.tolerance,
                False,
            )
            output.tolerance = tolerance if 0 < tolerance < math.inf else None
            # The noise leaves out the rounding of narrowed weights, which can exceed one element's own bound.
            if within or (verdict == "imprecise" and 0 < output.gap.error <= (output.tolerance or 0)):
                output.verdict = verdict
                output.reason = reason or ("a decision that is within rounding of its edge" if jumped else None)

    def _judge_overflow(self) -> list[Remark]:
        """The oracle has no float16 infinity, so what an overflow does shows only in the copy's own types."""
        a, b = self._a, self._b
        if not b.overflows or a.overflows or b.refusals:
            return []
        first = b.overflows[0]
        try:
            native = dict(zip(b.outputs, _core.Engine(b.outline.model, optimize=False).run(b.feeds), strict=True))
        except LimitError:
            raise
        except LockstepError as error:
            return [Remark("wrong", [first.name], f"{first} overflows float16, and then {error}")]
        judged = _judge(b, {name: native[name] for name, out in self._outputs.items() if out.verdict != "unchecked"})
        spoilt = [result.name for result in judged.outputs if result.verdict != "ok"]
        for name in spoilt:
            known = self._originals[name]
            gap = gap_between(a.outputs[known], native[name])
            self._outputs[name] = OutputChange(known, "wrong", gap, reason="as computed in float16")
        if not spoilt:
            self._report.notes.append(f"{first} overflows float16, which does these outputs no harm.")
        return [Remark("wrong", [first.name], f"{first} overflows float16")] if spoilt else []

    def _changes(self, differing: list[str]) -> Iterator[Remark]:
        explained: set[str] = set()
        changes = self._weights.changes
        blamed: set[str] = set()
        for parting in self._report.partings:
            # A rewrite that keeps the function, such as a folding, changes two things or more.
            alone = len(changes) == 1 and parting.op_types == parting.original_op_types
            if parting.reaches or (parting.weights and (differing or alone)):
                reached = parting.reaches or differing
                explained.update(reached)
                blamed.update(parting.weights)
                yield self._blame(parting, reached)
        for change in changes.values():
            if change.edited and change.nodes and change.name not in blamed:
                verdict = self._verdict_on(differing)
                yield Remark(verdict, change.nodes, f"the weight '{change.name}' has changed", kind="weight")
        for name in differing:
            if name not in explained:
                yield Remark(self._verdict_on([name]), [], f"the output '{name}' has changed", kind="output")

    def _verdict_on(self, outputs: list[str]) -> NodeVerdict:
        if not outputs:
            return "wrong" if self._max_error is None else "imprecise"
        return max((self._outputs[name].verdict for name in outputs), key=GRAVITY.__getitem__)

    def _blame(self, parting: Parting, outputs: list[str]) -> Remark:
        verdict = self._verdict_on(outputs)
        if not parting.weights:
            reason = f"the models part at '{parting.tensor}'"
            return Remark(verdict, parting.nodes[-_MOST_BLAMED:], reason, kind="parting")
        readers = {node for name in parting.weights for node in self._weights.changes[name].nodes}
        names = ", ".join(f"'{name}'" for name in parting.weights)
        nodes = [node for node in parting.nodes if node in readers]
        return Remark(verdict, nodes, f"the weight {names} has changed", kind="weight")

    def _gaps_in_knowledge(self) -> Iterator[Remark]:
        for whose, trace in ((self._models.original_label, self._a), (self._models.interfaces.label, self._b)):
            for index, message, unsupported in trace.refusals:
                verdict: NodeVerdict = "unchecked" if unsupported else "failed"
                yield Remark(
                    verdict,
                    [trace.outline.nodes[index].name],
                    f"in {whose}, {message}",
                    kind="no-operator" if unsupported else "invalid",
                )
            if any(output.reason == "it is random" for output in self._outputs.values()):
                for node in trace.random:
                    yield Remark("unchecked", [node.name], f"in {whose}, {node} is random", kind="random")
