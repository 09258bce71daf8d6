"""What an optimiser's copy of a model has lost of its inputs. The values do not show that."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._check.judging import judge_within
from lockstep._inputs.feeds import Feeds
from lockstep._model.interface import Loss, fits, input_losses, is_read
from lockstep._model.outline import Outline
from lockstep._process.inside import scratch_folder
from lockstep._report.report import Report
from lockstep._report.results import GRAVITY, Evidence, Finding, Reproducer, Workaround
from lockstep.errors import LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure
from lockstep.runtimes.rewriting import RewritingRuntime

_USUAL_BUDGET = 60.0  # Seconds, as for the engine's searches.
_MOST_LISTED = 5
_MOST_TRIES = 200  # Of sets of passes. No tool has half as many passes.


def add_losses(
    report: Report,
    runtime: Runtime,
    model: _core.Model,
    source: str | bytes | None,
    sets: Sequence[Feeds],
    *,
    judge: Callable[[Runtime], Report] | None = None,
    budget: float | None = None,
    reduce: bool = False,
    anonymize: bool = False,
) -> None:
    """Adds a finding for each kind of loss, if the runtime is an optimiser. `judge` is for trying a workaround."""
    if not isinstance(runtime, RewritingRuntime):
        return
    feeds = max(sets, key=len)
    with contextlib.ExitStack() as stack:
        if source is None:  # A file has room for weights of any size.
            source = os.path.join(stack.enter_context(scratch_folder()), "model.onnx")
            model.save(source)
        subject = _Subject(runtime, model, source, feeds)
        try:
            losses = subject.losses()
        except RuntimeFailure as failure:
            # The check has met this too, unless it could mend the model for the tool.
            if not any(finding.failure or finding.kind == "made-up-inputs" for finding in report.findings):
                report.findings.append(Finding("failed", reason=failure.message, failure=failure.kind))
            losses = []
        deadline = time.monotonic() + (budget or _USUAL_BUDGET)
        findings = []
        for sort in dict.fromkeys(map(subject.sort_of, losses)):
            first, *others = (loss for loss in losses if subject.sort_of(loss) == sort)
            finding = Finding("failed", "optimizer", subject.reason_for(first), kind=first.kind)
            finding.rewrites = subject.fewest_passes(first, deadline)
            if others:
                listed = "; ".join(loss.predicate for loss in others[:_MOST_LISTED])
                more = f"; and {len(others) - _MOST_LISTED:,} more" if others[_MOST_LISTED:] else ""
                report.notes.append(f"The copy also {listed}{more}.")
            if reduce:
                finding.reproducer = _Reducer(subject, first, None if anonymize else deadline).reproducer(anonymize)
            findings.append(finding)
    if findings and judge is not None:
        report.workaround = _workaround(report.workaround, findings, runtime, judge)
    report.findings = sorted([*report.findings, *findings], key=lambda finding: -GRAVITY[finding.verdict])


def _workaround(
    known: Workaround | None, findings: list[Finding], runtime: RewritingRuntime, judge: Callable[[Runtime], Report]
) -> Workaround:
    """One that avoids the losses as well as any fault in the values."""
    if all(finding.rewrites for finding in findings) and not (known and known.level):
        named = {*(known.disabled if known else ()), *(name for finding in findings for name in finding.rewrites)}
        skipped = [name for name in runtime.rewrites() if name in named]
        if judge(runtime.without(skipped)).verdict not in ("wrong", "failed"):
            return Workaround(None, skipped, runtime.workaround(None, skipped))
    return Workaround("off", [], runtime.workaround("off", []))


class _Subject:
    """A model, as the tool is given it."""

    def __init__(self, runtime: RewritingRuntime, model: _core.Model, source: str | bytes, feeds: Feeds) -> None:
        self.runtime, self.outline, self.feeds = runtime, Outline(model), feeds
        self._source = source
        self._rulings: dict[Loss, bool] = {}

    def losses(self, disabled: Sequence[str] = (), also_fed: str = "") -> list[Loss]:
        with contextlib.closing(self.runtime.rewrite(self._source, disabled)) as copy:
            kept = {name: name for name in copy.model.input_names}
            found = list(input_losses(self.outline, copy.outline, kept, {*self.feeds, also_fed}))
        return [loss for loss in found if loss.input not in kept or self._matters(loss)]

    def sort_of(self, loss: Loss) -> tuple[str, bool]:
        """Freezing a default and dropping an unread input are the work of different passes."""
        return loss.kind, loss.input in self.outline.weights

    def reason_for(self, loss: Loss) -> str:
        return f"its copy {loss.predicate}{', which has a default' * self.sort_of(loss)[1]}"

    def _matters(self, loss: Loss) -> bool:
        if loss not in self._rulings:
            self._rulings[loss] = self._has_effect(loss.input) if loss.axis is None else self._can_vary(loss)
        return self._rulings[loss]

    def _run(self, feeds: Feeds) -> list[Any]:
        return _core.Engine(self.outline.model, threads=self.runtime.threads, optimize=False).run(feeds)

    def _can_vary(self, loss: Loss) -> bool:
        """A size that is declared open may have one possible value, as a convolution's channels do."""
        for attempt in self._other_sizes(loss):
            with contextlib.suppress(LockstepError):
                if self._is_valid_for(attempt()):
                    return True
        with contextlib.suppress(LockstepError):
            return not self._is_valid_for(self.feeds)  # If not even these pass, the attempts have shown nothing.
        return True

    def _is_valid_for(self, feeds: Feeds) -> bool:
        """Whether the model runs on these sizes and keeps to the shapes that it declares, which a tool may trust."""
        import onnx

        model = self.outline.model
        declared = _core.declared_types(model, True)
        if not all(fits(x, declared[name]) for name, x in zip(model.output_names, self._run(feeds), strict=True)):
            return False
        try:
            proto = onnx.load_from_string(model.serialize())
        except LockstepError:  # It is too large for one message.
            return True
        for each in proto.graph.input:
            if isinstance(value := feeds.get(each.name), np.ndarray) and each.type.HasField("tensor_type"):
                each.type.CopyFrom(onnx.helper.make_tensor_type_proto(each.type.tensor_type.elem_type, value.shape))
        pinned = _core.parse_model(proto.SerializeToString())
        return not _core.breach_of_standard(pinned) or bool(_core.breach_of_standard(model))

    def _other_sizes(self, loss: Loss) -> Iterator[Callable[[], Feeds]]:
        """Ways to feed the model with another size there. Other open sizes may have to follow it."""
        assert loss.axis is not None
        declared, shape = self.outline.graph.input_sizes(), self.feeds[loss.input].shape
        own, now = (loss.input, loss.axis), shape[loss.axis]
        if now != loss.size:
            yield lambda: self.feeds
        alike = {
            (name, axis): symbol
            for name in declared.keys() & self.feeds.keys()
            for axis, (symbol, size) in enumerate(zip(declared[name], np.shape(self.feeds[name]), strict=False))
            if isinstance(symbol, str) and size == now
        }
        namesakes = {own, *(place for place, symbol in alike.items() if symbol and symbol == alike.get(own))}

        def resized(places: set[tuple[str, int]], size: int) -> Feeds:
            feeds = dict(self.feeds)
            for name, axis in places:
                feeds[name] = np.resize(feeds[name], (*feeds[name].shape[:axis], size, *feeds[name].shape[axis + 1 :]))
            return feeds

        def generated(size: int) -> Feeds:
            pinned = {loss.input: [size if (loss.input, axis) == own else old for axis, old in enumerate(shape)]}
            return _core.generate_inputs(self.outline.model, {}, pinned, 0)[0]

        for size in sorted({1, now - 1, now + 1, 2 * now} - {loss.size, 0, -1}):
            yield functools.partial(resized, namesakes, size)
            yield functools.partial(resized, {own, *alike}, size)
            yield functools.partial(generated, size)

    def _has_effect(self, name: str) -> bool:
        """The copy need not read a default that changes nothing, such as one of which only the shape is asked."""
        default = self.outline.weight(name)
        if default.dtype.kind not in "biuf":
            return True
        with np.errstate(all="ignore"):
            others = [~default] if default.dtype == bool else [default + 1, -1 - default, np.zeros_like(default)]
        try:
            usual = self._run({**self.feeds, name: default})
            values = [self.feeds.get(name, default), *(np.asarray(other, default.dtype) for other in others)]
            return any(judge_within(self._run({**self.feeds, name: value}), usual).differing for value in values)
        except (LockstepError, OverflowError):
            return True

    def fewest_passes(self, seen: Loss, deadline: float) -> list[str]:
        """Without which the copy has no loss of that sort."""
        passes = self.runtime.rewrites()

        def cures(chosen: Sequence[int]) -> bool:
            with contextlib.suppress(RuntimeFailure):
                disabled = [passes[i] for i in chosen]
                return time.monotonic() < deadline and self.sort_of(seen) not in map(
                    self.sort_of, self.losses(disabled)
                )
            return False

        every = list(range(len(passes)))
        return [passes[i] for i in _core.minimize(every, cures, _MOST_TRIES)] if every and cures(every) else []


class _Reducer:
    """The engine's reducer fixes every size and drops unread inputs, so each of its models gets those back."""

    def __init__(self, subject: _Subject, loss: Loss, deadline: float | None) -> None:
        self._subject, self._loss, self._deadline = subject, loss, deadline
        self._names: list[str] | None = None  # Of the smallest model so far, before any renaming.

    def reproducer(self, anonymize: bool) -> Reproducer:
        whole = self._subject.outline.model
        model, feeds, original_values = _core.reduce(whole, self._subject.feeds, self._fails, anonymize=anonymize)
        if self._names is None:  # Nothing smaller has the loss, so the model is as it was, but for its names.
            name = model.input_names[whole.input_names.index(self._loss.input)]
        else:
            model, feeds, name = self._restored(model, feeds, self._names)
        shown = self._shown(model, feeds, name)
        outputs = _core.Engine(model, exact=True, threads=self._subject.runtime.threads).run(feeds, narrow=True)
        reason = f"its copy {shown.predicate}" if shown else None
        return Reproducer(model, feeds, list(outputs), [], True, bool(shown), original_values, reason, Evidence(name))

    def _fails(self, model: _core.Model, feeds: Feeds) -> bool:
        if self._deadline is not None and time.monotonic() > self._deadline:
            return False
        if self._loss.input not in model.input_names and is_read(self._subject.outline, self._loss.input):
            return False
        if self._shown(*self._restored(model, feeds, model.input_names)) is None:
            return False
        self._names = model.input_names
        return True

    def _shown(self, model: _core.Model, feeds: Feeds, name: str) -> Loss | None:
        try:
            losses = _Subject(self._subject.runtime, model, model.serialize(), feeds).losses(also_fed=name)
        except RuntimeFailure:
            return None
        return next((loss for loss in losses if (loss.kind, loss.input) == (self._loss.kind, name)), None)

    def _restored(self, model: _core.Model, feeds: Feeds, names: list[str]) -> tuple[_core.Model, Feeds, str]:
        """Also returns the lost input's name there. `names` are those that the inputs had in the original."""
        import onnx

        proto = onnx.load_from_string(model.serialize())
        graph = proto.graph
        if self._loss.input not in names:
            name = "unread"
            while name in {*model.input_names, *itertools.chain(*_core.value_names(model))}:
                name += "_"
            graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]))
            return _core.parse_model(proto.SerializeToString()), {**feeds, name: np.zeros(1, np.float32)}, name
        lost = graph.input[names.index(self._loss.input)]
        sizes = self._subject.outline.graph.input_sizes().get(self._loss.input)
        if self._loss.kind == "lost-size":
            for axis, size in enumerate(lost.type.tensor_type.shape.dim):
                if sizes is None or isinstance(sizes[axis], str):
                    size.dim_param = f"n{axis}"
            for output in graph.output:
                for size in output.type.tensor_type.shape.dim:
                    size.Clear()
        return _core.parse_model(proto.SerializeToString()), feeds, lost.name
