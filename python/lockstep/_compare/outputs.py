"""The verdict on each output of two models that ran on one set of inputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._check.judging import judge_rounding
from lockstep._compare.gaps import Gap, compare, leaves
from lockstep._compare.results import DiffReport, OutputChange, Remark
from lockstep._compare.rewrites import SLIGHT
from lockstep._compare.traces import Trace
from lockstep._report.report import Report
from lockstep._report.results import Account, NodeVerdict, Unjudged
from lockstep._util.arrays import converted, is_float
from lockstep.errors import LimitError, LockstepError

# Some 20 roundings of float16, which a sound network stays within. An overflow that moves an output further did harm.
_HARMLESS = 0.01
_FEW_BITS = 2.0**-3  # No cause explains a result that keeps fewer bits than the narrowest floats hold.


def clear_by_the_graphs(report: DiffReport, *, rewritten: bool) -> None:
    """For graphs that agree at every place. That settles outputs whose noise is too large to judge them by."""
    doubtful = [output for output in report.outputs if output.verdict == "unchecked"]
    kinds = {finding.kind for finding in report.findings if finding.verdict == "unchecked"}
    # The same rounding may hide a fault at a place that was rewritten, so then the outputs must be all but equal.
    ceiling = SLIGHT if rewritten else _FEW_BITS
    if kinds != {"low-resolution"} or any(output.gap.relative > ceiling for output in doubtful):
        return
    reason = "rounding could hide a fault in it, but the graphs agree at every place"
    report.findings = [finding for finding in report.findings if finding.verdict != "unchecked"]
    for output in doubtful:
        output.verdict, output.reason = "imprecise", reason
        output.elements = Account(explained=output.elements.total)
        report.findings.append(
            Remark("imprecise", [], f"the output '{output.name}' differs; {reason}", kind="ill-conditioned")
        )


def _differ_in_length(first: Any, second: Any) -> bool:
    """Whether only the sizes differ, as they may where a step at its edge decides how many results there are."""
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    alike = first.dtype == second.dtype or (is_float(first.dtype) and is_float(second.dtype))
    return alike and first.ndim == second.ndim


def _may_have_jumped(change: OutputChange) -> bool:
    """A step moves few elements, and those by more than a thousandth. Other differences are not worth more runs."""
    few = change.elements.wrong < change.elements.within
    return bool(change.gap.mismatch) or (few and (change.gap.relative > 2.0**-10 or not change.gap.error))


class OutputJudge:
    """`originals` gives the original's name for each of the copy's outputs, by which they are kept here."""

    def __init__(self, a: Trace, b: Trace, originals: Mapping[str, str], max_error: float | None) -> None:
        self._a, self._b, self._originals, self._max_error = a, b, originals, max_error
        self.fine, self.coarse = (a, b) if a.unit <= b.unit else (b, a)
        self.changes: dict[str, OutputChange] = {}
        self.notes: list[str] = []
        self.lossy = False
        """Whether only the user's limit lets an output pass."""
        self._gaps: dict[str, list[Unjudged]] = {}  # What the referee left out of each.
        self._equal: list[str] = []

        doubtful = self._compare()
        self._excuse(self.fine, doubtful)
        if self.coarse.unit > self.fine.unit:
            self._excuse(self.coarse, [name for name in doubtful if self.changes[name].verdict == "wrong"])
        else:
            self._allow_the_copys_edges([name for name in doubtful if self.changes[name].verdict == "wrong"])
        if max_error is not None:
            self._accept([name for name in doubtful if self.changes[name].verdict in ("wrong", "unchecked")], max_error)

    def _compare(self) -> list[str]:
        """Returns the outputs that differ in their values, and so may differ by rounding."""
        a, b = self._a, self._b
        random_a, random_b = (trace.outline.after(node.index for node in trace.random) for trace in (a, b))
        doubtful: list[str] = []
        for name, known in self._originals.items():
            if known in a.missing or name in b.missing:
                self.changes[name] = OutputChange(known, "unchecked", Gap(), reason="it could not be computed")
                continue
            change = self.changes[name] = OutputChange.of(known, compare(a.outputs[known], b.outputs[name]))
            if change.gap.mismatch and not _differ_in_length(a.outputs[known], b.outputs[name]):
                continue
            if (known in random_a or name in random_b) and not change.gap.mismatch:
                change.verdict, change.reason, change.resolution = "unchecked", "it is random", 1.0
                change.elements = Account(unjudged=change.elements.total)
            else:
                (doubtful if change.verdict == "wrong" else self._equal).append(name)
        return doubtful

    def _judge(self, judge: Trace, values: Mapping[str, Any]) -> Report:
        """Holds values, by the copy's names, against the judge's outputs and what its rounding can do to them."""
        alike = {}
        for name, value in values.items():
            own = self._name_in(judge, name)
            alike[own] = converted(value, next((part.dtype for part in leaves(judge.outputs[own])), None))
        if not alike:
            return Report()
        report = judge_rounding(judge.outline.model, judge.feeds, alike, stretches=False)
        report.outputs = [result for result in report.outputs if result.name in alike]
        report.unjudged = [entry for entry in report.unjudged if entry.tensor in alike]
        return report

    def _name_in(self, trace: Trace, name: str) -> str:
        return self._originals[name] if trace is self._a else name

    def _excuse(self, judge: Trace, names: list[str]) -> None:
        """Takes the referee's verdict, by the rounding of one of the two models."""
        other = self._b if judge is self._a else self._a
        report = self._judge(judge, {name: other.outputs[self._name_in(other, name)] for name in names})
        results = {result.name: result for result in report.outputs}
        for name in names:
            change, result = self.changes[name], results[self._name_in(judge, name)]
            change.verdict, change.resolution, change.elements = result.verdict, result.resolution, result.elements
            change.tolerance = result.tolerance if 0 < result.tolerance < math.inf else None
            self._gaps[name] = [entry for entry in report.unjudged if entry.tensor == result.name]
            change.reason = next((entry.reason for entry in self._gaps[name] if result.verdict != "wrong"), None)
            if judge is not self.fine and result.verdict in ("ok", "unspecified"):
                whose = "copy" if judge is self._b else "original"
                change.verdict, change.reason = "imprecise", f"within the rounding of the {whose}'s narrower type"
        self.notes += report.notes

    def _allow_the_copys_edges(self, names: list[str]) -> None:
        """A step may be at its edge in the copy alone, where that rounds what the original computes exactly."""
        few = [name for name in names if _may_have_jumped(self.changes[name])]
        report = self._judge(self._b, {name: self._a.outputs[self._originals[name]] for name in few})
        for result in report.outputs if report.edges else ():
            if result.verdict in ("ok", "unspecified"):
                change = self.changes[result.name]
                change.verdict, change.resolution, change.elements = "ok", result.resolution, result.elements
                change.reason = "a decision of the copy that is within rounding of its edge"
                self.notes += report.notes

    def _accept(self, names: list[str], max_error: float) -> None:
        for name in names:
            known = self._originals[name]
            change = OutputChange.of(known, compare(self._a.outputs[known], self._b.outputs[name], max_error))
            if change.verdict == "ok":
                reason = f"within the {max_error:g} that is allowed"
                self.changes[name] = dataclasses.replace(change, verdict="imprecise", reason=reason)
                self._gaps[name], self.lossy = [], True

    def find_resolutions(self) -> None:
        """Of the outputs that are equal. Nothing in them needs an excuse, and the graphs are compared besides."""
        report = self._judge(self._a, {name: self._a.outputs[self._originals[name]] for name in self._equal})
        resolutions = {result.name: result.resolution for result in report.outputs}
        for name in self._equal:
            self.changes[name].resolution = resolutions[self._originals[name]]

    def unjudged(self) -> list[Unjudged]:
        return [entry for entries in self._gaps.values() for entry in entries]

    def doubts(self) -> Iterator[Remark]:
        """A finding for each output that the referee could not judge."""
        for name, entries in self._gaps.items():
            if self.changes[name].verdict == "unchecked":
                kind, why = (entries[-1].kind, entries[-1].reason) if entries else (None, "it could not be judged")
                yield Remark("unchecked", [], f"the output '{name}' differs, but {why}", kind=kind)

    def judge_overflow(self) -> list[Remark]:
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
            return [Remark("wrong", [first.name], f"{first} overflows float16, and then {error}", kind="overflow")]
        names = [name for name in self.changes if name in self._gaps or name in self._equal]
        verdicts: dict[str, NodeVerdict] = {
            result.name: result.verdict for result in self._judge(b, {name: native[name] for name in names}).outputs
        }
        spoilt = []
        for name in names:
            moved = compare(b.outputs[name], native[name], max(_HARMLESS, self._max_error or 0)).verdict == "wrong"
            if verdicts[name] == "wrong" or (verdicts[name] != "ok" and moved):
                spoilt.append(name)
                known = self._originals[name]
                change = OutputChange.of(known, compare(a.outputs[known], native[name]))
                self.changes[name] = dataclasses.replace(change, verdict="wrong", reason="as computed in float16")
        if not spoilt:
            self.notes.append(f"{first} overflows float16, which does these outputs no harm.")
        return [Remark("wrong", [first.name], f"{first} overflows float16", kind="overflow")] if spoilt else []
