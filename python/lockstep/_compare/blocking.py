"""`lockstep.precision` for float16 and bfloat16: the search for a block list."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from lockstep import _core
from lockstep._compare import converter
from lockstep._compare.accuracy import METRICS, Accuracy, Scoring, worst_error
from lockstep._compare.damage import Damage, TensorNoise, Tradeoff
from lockstep._compare.gaps import Gap, compare, largest_magnitude
from lockstep._compare.results import NodeLoss, OutputChange, PrecisionReport, Remark
from lockstep._compare.rewriter import Rewriter, UnusableError, Values
from lockstep._compare.search import smallest_passing
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Node, Outline
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LimitError, LockstepError, UnsupportedError

# A runtime rounds at other places than we do, and a search stops just short of its limit. So it aims lower.
_AIM = 0.7
_INHERITED = 0.7  # How suspect a node is, against the reader that its rounding feeds.
# The share of the limit that each search is held to, after the file of the one before has missed it.
_STRICTNESS = (1, 0.5, 0.25)


@dataclass
class _Outcome:
    outputs: list[OutputChange]
    accuracy: list[Accuracy]
    error: float


class _TooFarError(UnusableError):
    """The written model runs, and misses the limit."""


class BlockListSearch:
    """Tries block lists, as ONNX Runtime's converter would apply them. `rights` are the outputs in float32."""

    def __init__(
        self, outline: Outline, feeds: list[Feeds], rights: Values, scoring: Scoring, report: PrecisionReport
    ) -> None:
        self._outline, self._feeds, self._rights, self._scoring, self._report = outline, feeds, rights, scoring, report
        self._simulator = _core.NarrowSimulator(outline.model, report.to)
        self._lacking: set[str] = set()
        self._counting: set[str] = set()
        self._range = ml_dtypes.finfo(report.to)
        self._losses: dict[Node, NodeLoss] = {}
        self._floats = {name for name, dtype in outline.input_types.items() if dtype == np.float32}
        self._integers = {name for name, dtype in outline.input_types.items() if dtype.kind in "iu"}
        self._tried: dict[tuple[frozenset[str], bool], _Outcome] = {}

    @property
    def _forced(self) -> set[str]:
        return self._lacking | self._counting

    def fill(self, output: str | None) -> None:
        report = self._report
        self._look_at_weights()
        for feeds in self._feeds:
            self._simulator.watch_each(feeds, self._note_loss)
        if not self._floats:
            raise LockstepError(f"{report.model} has no float32 tensor, so there is nothing to make narrower")
        lossy = [loss for loss in self._losses.values() if loss.loss]
        report.losses = sorted(lossy, key=lambda loss: (not loss.trouble, 0 if loss.trouble else -loss.loss))
        report.snr = [
            TensorNoise(
                node.outputs[0], node.name, node.op_type, -20 * math.log10(loss.loss) if loss.loss else math.inf
            )
            for node, loss in self._losses.items()
            if node.outputs[0] in self._floats
        ]
        if report.to == "float16":
            self._lacking = {node.name for node in converter.without_float16(self._outline, self._floats)}
        unblocked = self._outcome([], casts=True)
        report.unblocked, report.unblocked_accuracy = unblocked.outputs, unblocked.accuracy
        self._counting = {node.name for node in converter.counting(self._outline, self._floats, self._integers)}
        if self._counting:
            self._tried.clear()
        report.findings += self._settle(output)
        report.trials, report.damage = len(self._tried), Damage(tradeoffs=self._tradeoffs(), data_sets=len(self._feeds))
        for names, why in (
            (self._lacking, "for want of a float16 form"),
            (self._counting, "since they turn sizes into whole numbers, which other sizes would get wrong"),
        ):
            if names and report.node_block_list:
                report.notes.append(f"Listed whatever the error, {why}: {counted(len(names), 'node')}.")

    def _settle(self, output: str | None) -> list[Remark]:
        """Finds the list, and writes the model if that is asked for."""
        report, reason, kind = self._report, "no block list meets the limit", "limit"
        for strictness in _STRICTNESS:
            if not (found := self._search(strictness * report.max_error)):
                break
            self._adopt(*found)
            try:
                if output is not None:
                    self._write(output, *found)
            except _TooFarError as error:
                reason, kind = f"no block list meets the limit once it is written: {error}", "file"
                continue
            except UnusableError as error:
                return [Remark("failed", [], f"the converted model is of no use: {error}", kind="invalid")]
            listed = report.node_block_list
            return [Remark("imprecise", listed, "these nodes must stay in float32")] if listed else []
        best = self._outcome(self._ranked(), casts=False)
        report.outputs, report.accuracy, report.node_block_list = best.outputs, best.accuracy, []
        return [Remark("wrong", [loss.name for loss in report.losses[:1]], reason, kind=kind)]

    def _search(self, limit: float) -> tuple[Collection[str], bool] | None:
        """The nodes to keep, and whether the casts between them may stay."""
        ranked, choices = self._ranked(), (False,) if self._counting else (True, False)
        if self._passes([], casts=choices[0], limit=limit):
            return [], choices[0]
        for casts in choices:
            for aim in (_AIM * limit, limit):
                found = smallest_passing(ranked, functools.partial(self._passes, casts=casts, limit=aim))
                # Some users remove the casts in any case, and the list should hold for them too.
                if found is not None and self._passes(found, casts=False, limit=limit):
                    return found, casts
        return None

    def _adopt(self, names: Collection[str], casts: bool) -> None:
        report, listed = self._report, self._listed(names)
        report.node_block_list = list(dict.fromkeys(node.name for node in listed))
        report.needs_cast_removal, report.needs_names = not casts, not all(node.named for node in listed)
        report.needs_types = converter.untyped(self._outline, self._kept(names), self._floats)
        outcome = self._outcome(names, casts=casts)
        report.outputs, report.accuracy = outcome.outputs, outcome.accuracy

    def _write(self, path: str, names: Collection[str], casts: bool) -> None:
        report = self._report
        named, _ = _core.with_nodes_named_apart(self._outline.model)
        nodes = Outline(named).nodes
        options = {
            "node_block_list": [nodes[node.index].name for node in self._listed(names)],
            "floats": report.needs_types,
        }

        def judge(ours: Values, theirs: Values) -> None:
            # ONNX Runtime's CPU provider computes much in float32, so it alone would hide an overflow.
            outcomes = {"our engine": self._judged(ours), "ONNX Runtime": self._judged(theirs)}
            for engine, outcome in outcomes.items():
                if not outcome.error <= report.max_error:
                    raise _TooFarError(f"its {METRICS[report.metric]} is {outcome.error:.2g} on {engine}")
            report.accuracy = outcomes["ONNX Runtime"].accuracy

        with Rewriter(named, report.model) as rewriter:
            halved = rewriter.rewritten("float16", options)
            rewriter.write(halved if casts else _core.without_round_trips(halved, named), path, self._feeds, judge)
        report.written = path

    def _listed(self, names: Collection[str]) -> list[Node]:
        listed = {*names, *self._forced}
        return [node for node in self._outline.nodes if node.name in listed]

    def _kept(self, names: Collection[str]) -> list[bool]:
        listed = {*names, *self._forced}
        return [node.name in listed or converter.always_kept(node) for node in self._outline.nodes]

    def _passes(self, names: Collection[str], *, casts: bool, limit: float) -> bool:
        return self._outcome(names, casts=casts).error <= limit

    def _outcome(self, names: Collection[str], *, casts: bool) -> _Outcome:
        """With `casts`, a tensor between two kept nodes is rounded all the same."""
        key = frozenset(names), casts
        if key not in self._tried:
            kept, outputs = self._kept(names), self._outline.model.output_names
            weights = converter.kept_weights(self._outline, kept)
            try:
                runs = [self._simulator.run(feeds, kept, weights, casts) for feeds in self._feeds]
                self._tried[key] = self._judged([dict(zip(outputs, run, strict=True)) for run in runs])
            except (UnsupportedError, LimitError):
                raise
            except LockstepError as error:  # Such as a size that was computed in floats.
                gap = Gap(math.inf, math.inf, mismatch=str(error))
                self._tried[key] = _Outcome([OutputChange(name, "wrong", gap) for name in outputs], [], math.inf)
        return self._tried[key]

    def _judged(self, results: Values) -> _Outcome:
        metric, limit = self._report.metric, self._report.max_error
        accuracy = [tally.accuracy() for tally in self._scoring.tally(self._rights, results)]
        if metric != "max":
            outputs = [OutputChange.by_metric(each, metric, limit, self._rights, results) for each in accuracy]
            return _Outcome(outputs, accuracy, worst_error(accuracy, metric) or 0.0)
        outputs = [
            OutputChange.at_worst(name, limit, self._rights, results) for name in self._outline.model.output_names
        ]
        return _Outcome(outputs, accuracy, max((output.gap.relative for output in outputs), default=0.0))

    def _tradeoffs(self) -> list[Tradeoff]:
        """For each length, the best of the lists that were tried."""
        best: dict[int, _Outcome] = {}
        for (names, _), outcome in sorted(self._tried.items(), key=lambda item: -item[1].error):
            best[len(self._listed(names))] = outcome
        return [
            Tradeoff(
                count,
                1 - count / len(self._outline.nodes),
                *(worst_error(best[count].accuracy, each) for each in METRICS),
            )
            for count in sorted(best)
            if self._outline.nodes
        ]

    def _look_at_weights(self) -> None:
        for name in self._outline.weights:
            weight = self._outline.weight(name)
            if weight.dtype == np.float32:
                self._floats.add(name)
                largest = largest_magnitude(weight)
                if largest > float(self._range.max) or 0 < largest < float(self._range.smallest_subnormal):
                    self._report.clamped.append(name)

    def _note_loss(self, index: int, wides: list[Any], narrows: list[Any]) -> None:
        node = self._outline.nodes[index]
        for name, wide, narrow in zip(node.outputs, wides, narrows, strict=True):
            if not isinstance(wide, np.ndarray):
                continue
            if wide.dtype == np.float32:
                self._floats.add(name)
            elif wide.dtype.kind in "iu":
                self._integers.add(name)
            if name not in self._outline.weights:
                loss = self._loss(node, wide, narrow)
                if node not in self._losses or loss.loss > self._losses[node].loss:
                    self._losses[node] = loss

    def _loss(self, node: Node, wide: Array, narrow: Array | None) -> NodeLoss:
        largest = largest_magnitude(wide) if wide.dtype == np.float32 else 0.0
        if narrow is None or narrow.shape != wide.shape:
            return NodeLoss(node.name, node.op_type, math.inf, largest, "fails")
        loss = compare(wide, narrow).relative_rms
        if loss == math.inf:
            overflows = largest > float(self._range.max)
            return NodeLoss(node.name, node.op_type, loss, largest, "overflow" if overflows else "nan")
        underflows = 0 < largest < float(self._range.smallest_normal) and loss > float(self._range.eps)
        return NodeLoss(node.name, node.op_type, loss, largest, "underflow" if underflows else None)

    def _ranked(self) -> list[str]:
        """The names that a block list may hold, the most suspect first."""
        outline = self._outline
        clamped = set(self._report.clamped)
        scores: dict[Node, float] = {}
        for node in reversed(outline.nodes):
            own = min(self._losses[node].loss, 1.0) if node in self._losses else 0.0
            readers = [scores.get(reader, 0.0) for name in node.outputs for reader in outline.readers[name]]
            stored = 0.0 if clamped.isdisjoint(node.reads + node.outputs) else 0.5
            scores[node] = max(own, stored, _INHERITED * max(readers, default=0.0))
        barred = self._forced | {node.name for node in outline.nodes if converter.breaks_if_kept(node, self._floats)}
        candidates = [
            node
            for node in outline.nodes
            if not converter.always_kept(node)
            and node.name not in barred
            and not self._floats.isdisjoint(node.reads + node.outputs)
        ]
        return list(dict.fromkeys(node.name for node in sorted(candidates, key=lambda node: -scores[node])))
