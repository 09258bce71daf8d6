"""`lockstep.diff`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lockstep import _core
from lockstep._loading import ModelSource, to_model
from lockstep.comparing.gaps import Gap, check_max_error, converted, gap_between, leaves
from lockstep.comparing.outline import Outline
from lockstep.comparing.pairing import judge_pairs, pair_tensors
from lockstep.comparing.partings import Parting, find_partings, measure
from lockstep.comparing.results import DiffReport, OutputChange, Remark, TensorCounts
from lockstep.comparing.traces import Trace
from lockstep.comparing.weights import Weights
from lockstep.errors import LimitError, LockstepError
from lockstep.inputs import Feeds, InputSource, gather
from lockstep.report import GRAVITY, NodeVerdict

_MOST_BLAMED = 8


def diff(
    original: ModelSource,
    copy: ModelSource,
    inputs: InputSource = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int = 1,
    seed: int = 0,
    max_error: float | None = None,
) -> DiffReport:
    """Tells whether two models compute the same but for rounding and, if not, where they first part.

    Both run on the oracle, so no runtime's error comes into it.

    Args:
        original: A ModelProto, its bytes, or the path of a model, an archive or a test case.
        copy: The same, after simplifying, quantising, halving or any other change.
        inputs: The original's, as for `check`. The copy gets them in its own types.
        max_error: Accepts, as `imprecise`, outputs that are off by up to this share of their largest value.

    Raises:
        LockstepError: A model, the inputs or an argument is invalid.
    """
    if max_error is not None:
        check_max_error(max_error)
    names = label(original, "the original"), label(copy, "the copy")
    first = Outline(to_model(original, inputs=inputs, shapes=shapes))
    data = gather(first.model, inputs, source=original, shapes=shapes, samples=samples, seed=seed)
    second = Outline(to_model(copy, inputs=data.feeds))
    weights = Weights(first, second)
    reports = []
    for index, feeds in enumerate(data.feeds):
        a, b = Trace(first, feeds), Trace(second, _feeds_for(second, first, feeds, names[1]))
        for _, message, unsupported in a.refusals:
            if not unsupported:
                raise LockstepError(f"{names[0]} cannot run on these inputs: {message}")
        report = DiffReport(original=names[0], copy=names[1], inputs=data.infos, notes=[*data.notes], data_set=index)
        _Comparison(a, b, weights, max_error, report).fill()
        reports.append(report)
    return max(reports, key=_gravity)


def label(source: ModelSource, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, (str, os.PathLike)) else otherwise


def _gravity(report: DiffReport) -> tuple[int, float]:
    return (
        max((GRAVITY[finding.verdict] for finding in report.findings), default=0),
        max((output.gap.relative for output in report.outputs), default=0.0),
    )


def _match(originals: Sequence[str], copies: Sequence[str]) -> dict[str, str]:
    """The original's name for each of the copy's: its own, or else the next that is left."""
    spare = iter([name for name in originals if name not in copies])
    matched = {name: name if name in originals else next(spare, None) for name in copies}
    return {name: known for name, known in matched.items() if known is not None}


def _feeds_for(copy: Outline, original: Outline, feeds: Feeds, copy_name: str) -> Feeds:
    matched = _match(original.model.required_input_names, copy.model.required_input_names)
    renamed = {known: name for name, known in matched.items()}
    result = {
        name: converted(value, copy.input_types.get(name))
        for known, value in feeds.items()
        if (name := renamed.get(known, known)) in copy.model.input_names
    }
    try:
        copy.model.check_feeds(result)
    except LockstepError as error:
        raise LockstepError(f"{copy_name} does not take the original's inputs: {error}") from None
    return result


def _judge(judge: Trace, values: Mapping[str, Any]) -> dict[str, tuple[bool, float, bool]]:
    """Holds values against the outputs of those names, and against what rounding can do to these."""
    alike = {}
    for name, value in values.items():
        own = judge.outputs[name]
        alike[name] = converted(value, next((part.dtype for part in leaves(own)), None))
    results = _core.judge_outputs(judge.outline.model, judge.feeds, list(alike), alike) if alike else []
    return dict(zip(alike, results, strict=True))


class _Comparison:
    """Two models on one set of inputs."""

    def __init__(self, a: Trace, b: Trace, weights: Weights, max_error: float | None, report: DiffReport) -> None:
        self._a, self._b, self._weights, self._max_error, self._report = a, b, weights, max_error, report
        self._fine, self._coarse = (a, b) if a.unit <= b.unit else (b, a)
        self._originals = _match(list(a.outputs), list(b.outputs))
        self._outputs: dict[str, OutputChange] = {}  # By the copy's names.

    def fill(self) -> None:
        a, b, report = self._a, self._b, self._report
        self._judge_outputs()
        verdicts = {name: output.verdict for name, output in self._outputs.items()}
        overflowed = self._judge_overflow()
        grave = ("wrong",) if overflowed else ("wrong", "imprecise")
        differing = [name for name, verdict in verdicts.items() if verdict in grave]
        # Where the narrower type does not explain the outputs, the place to find is where it first does not.
        unexplained = overflowed or "wrong" in verdicts.values()
        yardstick = self._coarse if unexplained and self._coarse.unit > self._fine.unit else self._fine
        pairs = pair_tensors(a, b, self._originals)
        judge_pairs(pairs, a, b, yardstick)
        for name in pairs.keys() & self._outputs.keys():
            pairs[name].same = name not in differing
        report.partings = find_partings(a, b, pairs, self._weights, differing)
        report.outputs = list(self._outputs.values())
        report.weights = list(self._weights.changes.values())
        report.same_weights = self._weights.same
        same = sum(pair.same for pair in pairs.values())
        by_name = sum(pair.by == "name" for pair in pairs.values())
        report.tensors = TensorCounts(same, len(pairs) - same, len(b.sketches) - len(pairs), by_name)
        report.findings += [*overflowed, *self._changes(differing), *self._gaps_in_knowledge()]
        report.findings.sort(key=lambda finding: -GRAVITY[finding.verdict])
        if report.findings:
            measure(report.partings, a, b)
        if self._weights.narrowed:
            report.notes.append(f"The copy holds {self._weights.narrowed:,} of the weights in a narrower type.")
        if extra := [name for name in b.outputs if name not in self._originals]:
            report.notes.append(f"Only the copy has the output {', '.join(map(repr, extra))}.")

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
        for own, (within, tolerance, jumped) in _judge(judge, values).items():
            output = doubtful[own][0]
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
        spoilt = [name for name, (within, *_) in judged.items() if not within]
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
                yield Remark(verdict, change.nodes, f"the weight '{change.name}' has changed")
        for name in differing:
            if name not in explained:
                yield Remark(self._verdict_on([name]), [], f"the output '{name}' has changed")
        for name in self._a.outputs:
            if name not in self._originals.values():
                yield Remark("wrong", [], f"the copy lacks the output '{name}'")

    def _verdict_on(self, outputs: list[str]) -> NodeVerdict:
        if not outputs:
            return "wrong" if self._max_error is None else "imprecise"
        return max((self._outputs[name].verdict for name in outputs), key=GRAVITY.__getitem__)

    def _blame(self, parting: Parting, outputs: list[str]) -> Remark:
        verdict = self._verdict_on(outputs)
        if not parting.weights:
            return Remark(verdict, parting.nodes[-_MOST_BLAMED:], f"the models part at '{parting.tensor}'")
        readers = {node for name in parting.weights for node in self._weights.changes[name].nodes}
        names = ", ".join(f"'{name}'" for name in parting.weights)
        return Remark(verdict, [node for node in parting.nodes if node in readers], f"the weight {names} has changed")

    def _gaps_in_knowledge(self) -> Iterator[Remark]:
        for whose, trace in (("original", self._a), ("copy", self._b)):
            for index, message, unsupported in trace.refusals:
                verdict: NodeVerdict = "unchecked" if unsupported else "failed"
                yield Remark(verdict, [trace.outline.nodes[index].name], f"in the {whose}, {message}")
            if any(output.reason == "it is random" for output in self._outputs.values()):
                for node in trace.random:
                    yield Remark("unchecked", [node.name], f"in the {whose}, {node} is random")
