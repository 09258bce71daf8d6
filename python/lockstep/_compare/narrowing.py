"""`lockstep.precision`."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from lockstep import _core
from lockstep._compare import converter
from lockstep._compare.diffing import label
from lockstep._compare.gaps import Gap, check_max_error, compare, largest_magnitude, leaves
from lockstep._compare.results import NodeLoss, OutputChange, PrecisionReport, Remark
from lockstep._compare.search import smallest_passing
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.gathering import InputSource
from lockstep._inputs.given import Prompt, given
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.loading import ModelSource, to_model
from lockstep._model.outline import Node, Outline
from lockstep._report.results import Unjudged
from lockstep._util.arrays import Array, is_float
from lockstep._util.text import counted
from lockstep.errors import LimitError, LockstepError, UnsupportedError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Some 20 roundings of each type: what a sound network of ordinary depth stays within.
DEFAULT_MAX_ERROR = {"float16": 0.01, "bfloat16": 0.08}
# A runtime rounds at other places than we do, and a search stops just short of its limit. So it aims lower.
_AIM = 0.7
_INHERITED = 0.7  # How suspect a node is, against the reader that its rounding feeds.


def precision(
    model: ModelSource,
    inputs: InputSource = None,
    *,
    to: str = "float16",
    max_error: float | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int | None = None,
    seed: int = 0,
    quick: bool = False,
    thorough: bool = False,
    steps: int | None = None,
    state: Mapping[str, str] | None = None,
    data_set: int | None = None,
    prompt: Prompt = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> PrecisionReport:
    """Finds the nodes that overflow or lose the most in a narrower type, and a few to keep in float32.

    Args:
        model: A float32 model: a ModelProto, its bytes, or the path of a model, an archive or a test case.
        inputs: As for `check`. The list holds for these inputs, so give real ones.
        to: "float16" or "bfloat16".
        max_error: The error allowed in each output, as a share of its largest value.
        prompt, preprocessing: As for `check`.

    Raises:
        LockstepError: The model, the inputs or an argument is invalid.
    """
    inputs = given(inputs, model, prompt, preprocessing)
    if to not in DEFAULT_MAX_ERROR:
        raise LockstepError(f"the type must be float16 or bfloat16, not '{to}'")
    limit = DEFAULT_MAX_ERROR[to] if max_error is None else max_error
    check_max_error(limit)
    outline = Outline(to_model(model))
    sampling = Sampling(samples, seed, quick, thorough, steps, state, data_set)
    data = sample(outline.model, inputs, sampling, source=model, shapes=shapes)
    # A node is not kept in float32 for the sake of values that the model will never see.
    if data_set is None:
        data.feeds = [feeds for feeds, info in zip(data.feeds, data.sets, strict=True) if not info.extreme]
        data.sets = [info for info in data.sets if not info.extreme]
    report = PrecisionReport(model=label(model, "the model"), to=to, max_error=limit, node_count=len(outline.nodes))
    report.inputs, report.sets, report.notes = data.infos, data.sets, data.notes

    rights = []
    for feeds in data.feeds:
        outputs, refusals, unrepeatable = _core.watch_exact(outline.model, feeds, None)
        for index, message, unsupported in refusals:
            if not unsupported:
                raise LockstepError(f"{report.model} cannot run on these inputs: {message}")
            report.findings.append(Remark("unchecked", [outline.nodes[index].name], message, kind="no-operator"))
        for node in (outline.nodes[index] for index, kind in unrepeatable if kind == "random"):
            report.findings.append(Remark("unchecked", [node.name], f"{node} is random", kind="random"))
        for name, output in zip(outline.model.output_names, outputs, strict=True):
            if _is_mostly_nan(output):
                reason = f"the output '{name}' is mostly NaN in float32, which would hide any error"
                report.findings.append(Remark("unchecked", [], reason, kind="low-resolution"))
        if report.findings:
            report.unjudged = [Unjudged(finding.kind, finding.reason, finding.nodes) for finding in report.findings]
            return report
        rights.append(outputs)
    _BlockListSearch(outline, data.feeds, rights, report).fill()
    return report


def _is_mostly_nan(value: Any) -> bool:
    floats = [part for part in leaves(value) if is_float(part.dtype)]
    return 2 * sum(int(np.isnan(part).sum()) for part in floats) > sum(part.size for part in floats)


class _BlockListSearch:
    """Tries block lists, as ONNX Runtime's converter would apply them."""

    def __init__(self, outline: Outline, feeds: list[Feeds], rights: list[list[Any]], report: PrecisionReport) -> None:
        self._outline, self._feeds, self._rights, self._report = outline, feeds, rights, report
        self._simulator = _core.NarrowSimulator(outline.model, report.to)
        self._forced: set[str] = set()
        self._range = ml_dtypes.finfo(report.to)
        self._losses: dict[Node, NodeLoss] = {}
        self._floats = {name for name, dtype in outline.input_types.items() if dtype == np.float32}
        self._tried: dict[tuple[frozenset[str], bool], list[OutputChange]] = {}

    def fill(self) -> None:
        report = self._report
        self._look_at_weights()
        for feeds in self._feeds:
            self._simulator.watch_each(feeds, self._note_loss)
        if not self._floats:
            raise LockstepError(f"{report.model} has no float32 tensor, so there is nothing to make narrower")
        lossy = [loss for loss in self._losses.values() if loss.loss]
        report.losses = sorted(lossy, key=lambda loss: (not loss.trouble, 0 if loss.trouble else -loss.loss))
        if report.to == "float16":
            self._forced = {node.name for node in converter.without_float16(self._outline, self._floats)}
        report.unblocked = self._changes([], casts=True)
        if found := self._search():
            self._adopt(*found)
        else:
            report.outputs = self._changes(self._ranked(), casts=False)
            worst = [loss.name for loss in report.losses[:1]]
            report.findings.append(Remark("wrong", worst, "no block list meets the limit"))
        report.trials = len(self._tried)

    def _search(self) -> tuple[Collection[str], bool] | None:
        """The nodes to keep, and whether the casts between them may stay."""
        limit, ranked = self._report.max_error, self._ranked()
        if self._passes([], casts=True, limit=limit):
            return [], True
        for casts in (True, False):
            for aim in (_AIM * limit, limit):
                found = smallest_passing(ranked, functools.partial(self._passes, casts=casts, limit=aim))
                # Some users remove the casts in any case, and the list should hold for them too.
                if found is not None and self._passes(found, casts=False, limit=limit):
                    return found, casts
        return None

    def _adopt(self, names: Collection[str], casts: bool) -> None:
        report = self._report
        listed = [node for node in self._outline.nodes if node.name in names or node.name in self._forced]
        report.node_block_list = list(dict.fromkeys(node.name for node in listed))
        report.needs_cast_removal, report.needs_names = not casts, not all(node.named for node in listed)
        report.needs_types = converter.untyped(self._outline, self._kept(names), self._floats)
        report.outputs = self._changes(names, casts=casts)
        if listed:
            report.findings.append(Remark("imprecise", report.node_block_list, "these nodes must stay in float32"))
        if self._forced:
            report.notes.append(
                f"Listed whatever the error, for want of a float16 form: {counted(len(self._forced), 'node')}."
            )

    def _kept(self, names: Collection[str]) -> list[bool]:
        listed = {*names, *self._forced}
        return [node.name in listed or converter.always_kept(node) for node in self._outline.nodes]

    def _passes(self, names: Collection[str], *, casts: bool, limit: float) -> bool:
        return all(change.gap.relative <= limit for change in self._changes(names, casts=casts))

    def _changes(self, names: Collection[str], *, casts: bool) -> list[OutputChange]:
        """For each output, at its worst. With `casts`, a tensor between two kept nodes is rounded all the same."""
        key = frozenset(names), casts
        if key not in self._tried:
            kept = self._kept(names)
            weights = converter.kept_weights(self._outline, kept)
            sets = [self._try(*case, kept, weights, casts) for case in zip(self._feeds, self._rights, strict=True)]
            self._tried[key] = [max(each, key=lambda change: change.gap.relative) for each in zip(*sets, strict=True)]
        return self._tried[key]

    def _try(
        self, feeds: Feeds, rights: list[Any], kept: list[bool], weights: set[str], casts: bool
    ) -> list[OutputChange]:
        names = self._outline.model.output_names
        try:
            outputs = self._simulator.run(feeds, kept, weights, casts)
        except (UnsupportedError, LimitError):
            raise
        except LockstepError as error:  # Such as a size that was computed in floats.
            return [OutputChange(name, "wrong", Gap(math.inf, math.inf, mismatch=str(error))) for name in names]
        return [
            OutputChange.of(name, compare(right, output, self._report.max_error))
            for name, right, output in zip(names, rights, outputs, strict=True)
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
