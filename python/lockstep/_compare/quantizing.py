"""`lockstep.precision` for int8 and int4: searches on our engine, and holds each list against the real quantiser."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence

from lockstep import _core
from lockstep._compare.accuracy import METRICS, Accuracy, Metric, Scoring, percent, worst_error
from lockstep._compare.excluding import ExclusionSearch
from lockstep._compare.holding_back import divide
from lockstep._compare.recipes import Renaming
from lockstep._compare.results import HeldBack, OutputChange, PrecisionReport, Remark
from lockstep._compare.rewriter import Rewriter, UnusableError, Values
from lockstep._compare.schemes import Scheme
from lockstep._compare.sensitivity import Sensitivity
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Outline
from lockstep._util.text import counted
from lockstep.errors import LockstepError

_MOST_PARTS = 12
# The share of the limit that each search aims at, after the lists before it have failed with the real quantiser.
_AIMS = (1, 1, 1, 0.85, 0.7, 0.5, 0.25, 0.1)
_AIMS_FOR_LABELS = (1, 1, 1, 1, 1, *_AIMS)  # A near tie may go either way, so a miss says little of the next list.
# Two honest runs of a quantised model round apart, and their errors are alike in size only.
_MOST_BETWEEN_ENGINES = 6  # Decibels.
_TAKES = {
    "static": "the weights of Conv, Gemm and MatMul, and none in a subgraph or a function",
    "dynamic": "the initializers of Conv, Gemm, MatMul, LSTM, Attention and Gather",
    "weights": "only the initializers of MatMul",
}


class Quantizing:
    """Fills in the report. `rights` are the original's outputs on the sets."""

    def __init__(
        self,
        model: _core.Model,
        sets: list[Feeds],
        rights: Values,
        scoring: Scoring,
        scheme: Scheme,
        report: PrecisionReport,
    ) -> None:
        named, self._renamed = _core.with_nodes_named_apart(model)
        self._outline, self._sets, self._exact, self._scoring = Outline(named), sets, rights, scoring
        self._scheme, self._report = scheme, report
        self._rights: Values = []
        self._held_rights: Values = []
        self._metric: Metric = report.metric
        # A dynamic quantiser has one range for the whole batch, so smaller batches would flatter it.
        self._division = divide(self._outline, sets, 1 if scheme.tool == "dynamic" else _MOST_PARTS)
        self._seen = self._division.searched
        """What the calibration and the search may use."""
        self._rewriter = Rewriter(named, report.model)
        report.method, report.quantizer_options = scheme.tool, scheme.options(self._outline)

    def fill(self, output: str | None, seconds: float, progress: Callable[[str], None]) -> None:
        report = self._report
        with self._rewriter:
            try:
                progress("Quantising every node")
                whole = self._first_quantized()
                results = self._rewriter.run(whole, self._sets)
                # ONNX Runtime is held to its own float run, which may differ from ours where values are left open.
                rights = self._rewriter.run(self._outline.model, self._sets + self._division.held_back)
                self._rights, self._held_rights = rights[: len(self._sets)], rights[len(self._sets) :]
                report.unblocked_accuracy, report.unblocked = self._scored(results)
                progress("Ranking the nodes")
                self._sensitivity = self._analysed(whole)
                report.damage = self._sensitivity.rank(range(len(self._seen)), self._metric, seconds / 2)
                report.snr = self._sensitivity.tensors
                report.notes += self._sensitivity.notes
                if (model := self._search(whole, time.monotonic() + seconds / 2, progress)) is None:
                    worst = [node.name for node in report.damage.nodes[:1]]
                    report.findings.append(Remark("wrong", worst, "no list meets the limit", kind="limit"))
                elif output is not None:
                    progress("Checking the written model")
                    self._rewriter.write(model, output, self._sets, self._judge_file)
                    report.written = output
            except UnusableError as error:
                reason = f"the quantised model is of no use: {error}"
                report.findings.insert(0, Remark("failed", [], reason, kind="invalid"))
        report.notes += self._notes()

    def _first_quantized(self) -> _core.Model:
        """The dynamic quantiser's way into subgraphs is an option, and fails on many models that it otherwise takes."""
        try:
            return self._quantized([])
        except LockstepError as error:
            if not self._report.quantizer_options.pop("extra_options", None):
                raise
            whole = self._quantized([])
            if not _core.is_quantized(whole):
                raise
            self._report.notes.append(f"The subgraphs stay in float. With them, {error}")
            return whole

    def _quantized(self, names: Sequence[str]) -> _core.Model:
        options = {**self._report.quantizer_options, "nodes_to_exclude": list(names)}
        return self._rewriter.rewritten(self._scheme.tool, options, self._seen if self._scheme.tool == "static" else [])

    def _analysed(self, copy: _core.Model) -> Sensitivity:
        model, division, tool = self._outline.model, self._division, self._scheme.tool
        op_types = self._report.quantizer_options.get("op_types_to_quantize", self._rewriter.default_op_types)
        if tool == "dynamic" and "MatMul" in op_types:
            op_types = [*op_types, "Gemm"]
        same_names = {name: name for name in model.input_names + model.output_names}
        sets = division.searched + division.held_back
        try:
            sensitivity = Sensitivity(self._outline, copy, same_names, sets, self._scoring, op_types)
        except LockstepError as error:
            raise type(error)(f"the quantised form of {self._report.model} cannot be analysed: {error}") from None
        if not sensitivity.with_weights:
            raise LockstepError(
                f"{self._report.model} has nothing to quantise: the method '{tool}' takes {_TAKES[tool]}"
            )
        return sensitivity

    def _search(self, whole: _core.Model, deadline: float, progress: Callable[[str], None]) -> _core.Model | None:
        """The first list is found without the inputs that are kept back. If it fails, they are used too."""
        report, division = self._report, self._division
        search = ExclusionSearch(self._sensitivity, self._metric, deadline)
        for aim in _AIMS_FOR_LABELS if self._metric == "top1" else _AIMS:
            progress("Searching for the nodes to leave in float")
            nodes = search.find(range(len(self._seen)), aim * report.max_error)
            report.trials += search.take_trials()
            if nodes is None:
                break
            progress("Trying the list on ONNX Runtime")
            names = self._names(nodes)
            model = self._quantized(names) if names else whole
            results = self._rewriter.run(model, self._sets + division.held_back)
            results, held_back = results[: len(self._sets)], results[len(self._sets) :]
            self._note_held_back(held_back)
            accuracy, outputs = self._scored(results)
            if self._is_within_limit(accuracy):
                report.accuracy, report.outputs = accuracy, outputs
                self._adopt(nodes, names, results)
                report.notes += ["The budget ran out, so a shorter list may do."] * search.ran_out
                return model
            search.refute(nodes)
            if division.held_back and self._seen is division.searched:
                self._seen = division.searched + division.held_back
                if self._scheme.tool == "static":  # Those inputs may have been clipped.
                    self._sensitivity = self._analysed(whole := self._quantized([])).ranked_as(self._sensitivity)
                    search = ExclusionSearch(self._sensitivity, self._metric, deadline)
        return None

    def _names(self, nodes: Collection[int]) -> list[str]:
        listed = sorted((self._sensitivity.nodes[place] for place in nodes), key=lambda node: node.index)
        return list(dict.fromkeys(self._scheme.names_to_exclude(self._outline, listed)))

    def _scored(self, results: Values) -> tuple[list[Accuracy], list[OutputChange]]:
        accuracy = [tally.accuracy() for tally in self._scoring.tally(self._rights, results)]
        limit = self._report.max_error
        return accuracy, [OutputChange.by_metric(each, self._metric, limit, self._rights, results) for each in accuracy]

    def _note_held_back(self, results: Values) -> None:
        report = self._report
        accuracy = [tally.accuracy() for tally in self._scoring.tally(self._held_rights, results)]
        if report.held_back:
            report.held_back.accuracy, report.held_back.independent = accuracy, False
        elif results:
            report.held_back = HeldBack(self._division.which, accuracy, accuracy)

    def _is_within_limit(self, accuracy: list[Accuracy]) -> bool:
        return (worst_error(accuracy, self._metric) or 0) <= self._report.max_error

    def _adopt(self, nodes: set[int], names: list[str], results: Values) -> None:
        report, weights = self._report, self._sensitivity.with_weights
        report.nodes_to_exclude = names
        report.nodes_with_weights, report.quantized_with_weights = len(weights), len(weights - nodes)
        # ONNX Runtime loads no model with two nodes of one name, but takes any number that have none.
        listed = {*names, *(name.removesuffix("_MatMul") for name in names)}
        report.renamed = [Renaming(old, output, new) for old, output, new in self._renamed if old or new in listed]
        report.needs_names = bool(report.renamed)
        if names:
            report.findings.append(Remark("imprecise", names, "these nodes must stay in float", kind="excluded"))
        tallies = self._scoring.tally(self._rights, results, largest=False)
        expected = max(tally.expected_changes() for tally in tallies)
        if self._metric == "top1" and expected > report.max_error:
            report.notes.append(
                f"Errors of this size would change about {percent(expected)} of these labels on average, since some are"
                " near ties. Expect that on other inputs, or limit the divergence with --metric kl."
            )

    def _judge_file(self, ours: Values, theirs: Values) -> None:
        own = [tally.accuracy() for tally in self._scoring.tally(self._exact, ours)]
        accuracy, _ = self._scored(theirs)
        if not self._is_within_limit(accuracy):
            raise UnusableError(f"its file has a {METRICS[self._metric]} of {worst_error(accuracy, self._metric):.2g}")
        for one, other in zip(own, accuracy, strict=True):
            if abs((one.snr or 0) - (other.snr or 0)) > _MOST_BETWEEN_ENGINES:
                self._report.notes.append(
                    f"On our engine the written model gives {one}. `lockstep check` tells why ONNX Runtime differs."
                )

    def _notes(self) -> list[str]:
        notes = []
        if not self._division.held_back:
            notes.append("With one input, none could be kept back: the list may fit only this one. Give several.")
        if self._scheme.lacks_channels(self._outline):
            notes.append(
                "Each weight has one scale. One for each channel needs opset 13: see `lockstep convert --opset`."
            )
        with_bodies = sum(bool(self._outline.bodies(node)) for node in self._outline.nodes)
        if self._scheme.tool == "static" and with_bodies:
            notes.append(f"The static quantiser leaves in float the subgraphs of {counted(with_bodies, 'node')}.")
        return notes
