"""What `diff` says beyond its verdict: the copy's accuracy, and which of its quantised nodes cost it."""

from __future__ import annotations

import math

from lockstep import _core
from lockstep._compare.accuracy import Accuracy, Scoring, Tally, percent, pooled
from lockstep._compare.results import DiffReport, Remark
from lockstep._compare.runs import Models, Run
from lockstep._compare.sensitivity import Sensitivity
from lockstep._inputs.feeds import Feeds
from lockstep.errors import LockstepError

# Near ties change a few labels under any error. No limit on the scores accepts that more than this share is lost.
_MOST_LOST_LABELS = 0.25


class Assessment:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._scoring: Scoring | None = None
        self._sets: list[Feeds] = []
        self._tallies: list[list[Tally]] = []

    def note(self, run: Run) -> None:
        """Counts a run in, if both models got through it."""
        if run.is_whole and (results := run.results()):
            rights = {name: run.original.outputs[name] for name in results}
            self._scoring = self._scoring or Scoring(run.original.outline, rights, self._models.states)
            self._sets.append(run.original.feeds)
            self._tallies.append(self._scoring.tally([rights], [results]))

    def add_to(self, report: DiffReport, seconds: float, *, made_up: bool) -> None:
        if self._scoring is None:
            return
        unjudged = {output.name for output in report.outputs if output.reason == "it is random"}
        report.accuracy = [tally.accuracy() for tally in pooled(self._tallies) if tally.name not in unjudged]
        if not made_up:
            self._judge_labels(report)
        interfaces = self._models.interfaces
        if _core.is_quantized(interfaces.copy.model) and not _core.is_quantized(interfaces.original.model):
            try:
                self._rank(report, self._scoring, seconds)
            except LockstepError as error:
                report.notes.append(f"The quantised nodes could not be ranked: {error}")

    def _judge_labels(self, report: DiffReport) -> None:
        """An error that is allowed as a share of the largest score may still exceed the leads of the scores."""
        limit = self._models.max_error
        accepted = {output.name: output for output in report.outputs if output.verdict == "imprecise"}
        for accuracy in report.accuracy if limit is not None else ():
            if accuracy.name in accepted and _surely_lost(accuracy) > max(_MOST_LOST_LABELS, limit or 0):
                reason = f"keeps only {percent(accuracy.top1 or 0)} of its {accuracy.labels:,} labels"
                accepted[accuracy.name].verdict, accepted[accuracy.name].reason = "wrong", f"it {reason}"
                report.findings.insert(0, Remark("wrong", [], f"the output '{accuracy.name}' {reason}", kind="labels"))

    def _rank(self, report: DiffReport, scoring: Scoring, seconds: float) -> None:
        interfaces = self._models.interfaces
        names = {name: known for known, name in interfaces.inputs.items()} | interfaces.originals
        sensitivity = Sensitivity(interfaces.original, interfaces.copy.model, names, self._sets, scoring)
        report.damage = sensitivity.rank(range(len(self._sets)), None, seconds)
        report.snr = sensitivity.tensors
        report.notes += sensitivity.notes


def _surely_lost(accuracy: Accuracy) -> float:
    """The share of changed labels less what chance explains: the lower end of Wilson's interval, at two deviations."""
    if accuracy.top1 is None:
        return 0
    share, count = 1 - accuracy.top1, accuracy.labels
    return (count * share + 2 - 2 * math.sqrt(count * share * (1 - share) + 1)) / (count + 4)
