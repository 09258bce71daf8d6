"""Two models on one set of inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lockstep._compare.damage import TensorNoise
from lockstep._compare.divergences import Divergence, find_divergences, measure
from lockstep._compare.interfaces import Interfaces
from lockstep._compare.outputs import OutputJudge
from lockstep._compare.pairing import Pair, judge_pairs, pair_tensors
from lockstep._compare.results import DiffReport, OutputChange, Remark, TensorCounts
from lockstep._compare.tokens import compare_tokens
from lockstep._compare.traces import Trace
from lockstep._compare.weights import Weights
from lockstep._inputs.feeds import Feeds
from lockstep._report.results import GRAVITY, NodeVerdict, Tokens, Unjudged
from lockstep.errors import LimitError, LockstepError

_MOST_BLAMED = 8


@dataclass
class Models:
    """What all the runs of two models share."""

    interfaces: Interfaces
    weights: Weights
    original_label: str
    max_error: float | None
    states: dict[str, str] = field(default_factory=dict)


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
        self.differences = _Differences(self.original, copy, models) if isinstance(copy, Trace) else None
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
        return self.differences is not None and not (self.original.refusals or self.differences.copy.refusals)

    def report(self, data_set: int, trial: str | None = None) -> DiffReport:
        report = self.differences.report() if self.differences else DiffReport(findings=self._failure)
        report.data_set, report.trial = data_set, trial
        for finding in report.findings:
            finding.data_set, finding.trial = data_set, trial
        return report

    def results(self) -> dict[str, Any]:
        """The copy's outputs that both models have computed, by the original's names."""
        copy = self.differences.copy if self.differences else None
        return {
            known: copy.outputs[name]
            for name, known in self._models.interfaces.originals.items()
            if copy and name not in copy.missing and known not in self.original.missing
        }

    def tokens(self, data_set: int) -> Tokens | None:
        return self.differences.tokens(data_set) if self.differences else None


class _Differences:
    """The outputs are judged at once, and the tensors before them only for a report."""

    def __init__(self, a: Trace, b: Trace, models: Models) -> None:
        self._a, self._b, self._models = a, b, models
        self.copy, self._weights, self._max_error = b, models.weights, models.max_error
        self._originals = models.interfaces.originals
        self._report = DiffReport()
        self._judged = OutputJudge(a, b, self._originals, models.max_error)
        self._outputs, self._fine, self._coarse = self._judged.changes, self._judged.fine, self._judged.coarse
        self.lossy = self._judged.lossy
        self.pairs: dict[str, Pair] = {}

    def outputs(self) -> list[OutputChange]:
        return list(self._outputs.values())

    def tokens(self, data_set: int) -> Tokens | None:
        return compare_tokens(self._a, self._b, self._judged, self._models.states, data_set)

    def diverges_at(self, name: str, original_name: str) -> bool:
        """Whether a tensor of the copy differs from the original's by more than rounding."""
        pairs = {name: Pair(original_name, "place")}
        judge_pairs(pairs, self._a, self._b, self._coarse)
        return not pairs[name].same

    def report(self) -> DiffReport:
        a, b, report = self._a, self._b, self._report
        verdicts = {name: output.verdict for name, output in self._outputs.items()}
        overflowed = self._judged.judge_overflow()
        grave = ("wrong",) if overflowed else ("wrong", "imprecise")
        differing = [name for name, verdict in verdicts.items() if verdict in grave]
        # Where the narrower type does not explain the outputs, the place to find is where it first does not.
        unexplained = overflowed or "wrong" in verdicts.values()
        yardstick = self._coarse if unexplained and self._coarse.unit > self._fine.unit else self._fine
        pairs = self.pairs = pair_tensors(a, b, self._originals)
        judge_pairs(pairs, a, b, yardstick)
        for name in pairs.keys() & self._outputs.keys():
            pairs[name].same = name not in differing
        report.partings = find_divergences(a, b, pairs, self._weights, differing)
        self._judged.find_resolutions()
        report.outputs = self.outputs()
        report.weights = list(self._weights.changes.values())
        report.same_weights = self._weights.same
        same = sum(pair.same for pair in pairs.values())
        by_name = sum(pair.by == "name" for pair in pairs.values())
        report.tensors = TensorCounts(same, len(pairs) - same, len(b.sketches) - len(pairs), by_name)
        report.snr = list(self._noise(pairs))
        unknown = list(self._gaps_in_knowledge())
        report.findings += [*overflowed, *self._changes(differing), *unknown, *self._judged.doubts()]
        report.unjudged = [Unjudged(each.kind, each.reason, each.nodes) for each in unknown] + self._judged.unjudged()
        report.notes += self._judged.notes
        report.findings += self._models.interfaces.broken_declarations(a, b)
        if report.findings:
            measure(report.partings, a, b)
        if self._weights.narrowed:
            report.notes.append(f"The copy holds {self._weights.narrowed:,} of the weights in a narrower type.")
        if extra := [name for name in b.outputs if name not in self._originals]:
            report.notes.append(f"Only the copy has the output {', '.join(map(repr, extra))}.")
        return report

    def _noise(self, pairs: dict[str, Pair]) -> Iterator[TensorNoise]:
        """Estimated from the sketches, whose signed sums keep a tensor's energy."""
        copies = {pair.original: name for name, pair in reversed(pairs.items())}
        for name, sketch in self._a.sketches.items():
            if name in copies and sketch.sums.size:
                node = self._a.outline.producers[name]
                yield TensorNoise(name, node.name, node.op_type, sketch.decibels(self._b.sketches[copies[name]]))

    def _changes(self, differing: list[str]) -> Iterator[Remark]:
        explained: set[str] = set()
        changes = self._weights.changes
        blamed: set[str] = set()
        for divergence in self._report.partings:
            # A rewrite that keeps the function, such as a folding, changes two things or more.
            alone = len(changes) == 1 and divergence.op_types == divergence.original_op_types
            if divergence.reaches or (divergence.weights and (differing or alone)):
                reached = divergence.reaches or differing
                explained.update(reached)
                blamed.update(divergence.weights)
                yield self._blame(divergence, reached)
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

    def _blame(self, divergence: Divergence, outputs: list[str]) -> Remark:
        verdict = self._verdict_on(outputs)
        if not divergence.weights:
            reason = f"the models part at '{divergence.tensor}'"
            return Remark(verdict, divergence.nodes[-_MOST_BLAMED:], reason, kind="parting")
        readers = {node for name in divergence.weights for node in self._weights.changes[name].nodes}
        names = ", ".join(f"'{name}'" for name in divergence.weights)
        nodes = [node for node in divergence.nodes if node in readers]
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
            outputs = set(trace.outline.model.output_names)
            for node in trace.random:
                if not outputs.isdisjoint(trace.outline.after([node.index])):
                    yield Remark("unchecked", [node.name], f"in {whose}, {node} is random", kind="random")
