"""`lockstep.check_export`."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import itertools
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx

from lockstep import runtimes
from lockstep._check.checking import check
from lockstep._check.judging import Tolerance
from lockstep._inputs.nesting import Inputs, Path, spell
from lockstep._model import protos
from lockstep._report.report import Report, merge
from lockstep._report.results import GRAVITY, Finding, OutputResult, Unjudged
from lockstep._util.text import listed
from lockstep.errors import LockstepError
from lockstep.export import arguments, existing, graphs, registry
from lockstep.export.framework import DynamicAxes, Framework
from lockstep.export.judging import Judgement
from lockstep.export.localising import localise, name_of
from lockstep.export.report import ExportFinding, ExportReport, OpsetResult
from lockstep.export.subject import (
    Attempt,
    Subject,
    Trial,
    describe,
    is_output,
    keeping_random_state,
    quietly,
    seed_all,
)
from lockstep.export.trials import Trials


class TrainingModeWarning(UserWarning):
    """A model was checked with layers in training mode."""


def check_export(
    subject: Any,
    inputs: Any = None,
    opsets: int | Iterable[int] | None = None,
    *,
    exported: str | os.PathLike[str] | onnx.ModelProto | None = None,
    dynamic_shapes: Any = None,
    ops: str | Iterable[str] = (),
    runtime: str | runtimes.Runtime | Callable[..., Any] = "onnxruntime",
    exporter: str | Iterable[str] | None = None,
    options: Mapping[str, Any] | None = None,
    functions: Iterable[Any] = (),
    framework: str | type[Framework] | None = None,
    gpu: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    vary: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    **params: Any,
) -> ExportReport:
    """Exports a model, and says whether a mismatch is the exporter's fault or the runtime's.

    Args:
        subject: A function, a layer class, or an instance.
        inputs: One argument, a tuple or list of them, a dict of them by name, or None. They may nest. Tensors, arrays
            and numpy scalars become the graph's inputs, and other values are constants.
        opsets: Each is exported and judged. Without any, the exporter picks one.
        exported: A graph that exists already, to be judged in place of a new export. The sizes that it leaves open
            are dynamic, unless `dynamic_shapes` is given.
        dynamic_shapes: Such as `{"x": {0: "batch"}}`: by name or in order, and nested like the inputs.
        ops: Operators that must be in the framework's saved program or in the graph.
        runtime: As for `lockstep.check`.
        exporter: One of the framework's exporters, several, or "all".
        options: Passed through to the exporter.
        functions: FunctionProtos or onnxscript functions, to be attached to the graph that calls them.
        framework: Its name or its adapter, where that cannot be told from the subject.
        gpu: Runs the framework on a GPU if there is one.
        rtol: With `atol`, replaces the derived bound between the model and the graph. Neither is ever needed.
        atol: See `rtol`.
        seed: For the weights of a class, for every run, and for the inputs that are made up.
        vary: Also tries other values, and other sizes of each dynamic dimension.
        kwargs: Keyword arguments for a class or a function. Those whose names are free can be given directly.

    Raises:
        LockstepError: An argument is invalid, or the framework cannot run the model on these inputs.
    """
    wanted = _opsets(opsets)
    if exported is not None and (opsets, exporter, options) != (None, None, None):
        raise LockstepError("opsets, exporter and options are for making an export, but exported= gives one")
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
        raise LockstepError(f"the seed must be a whole number from 0 to 2**32 - 1, not {seed!r}")
    tolerance = _tolerance(rtol, atol)
    kind = _framework(framework, subject, inputs)
    on_gpu = gpu and kind.has_gpu()
    adapters = [kind(name, dict(options or {}), on_gpu) for name in _exporters(kind, exporter)]

    with contextlib.ExitStack() as stack:
        # The worker starts first, so that its imports overlap the export.
        judged = runtimes.resolve(runtime)
        if isinstance(runtime, str):
            stack.enter_context(judged)
        stack.enter_context(keeping_random_state(adapters[0]))
        whole = None if exported is None else existing.load(exported, list(functions))
        model = _build(adapters[0], subject, {**(kwargs or {}), **params}, seed)
        first = Subject(adapters[0], model, seed, list(functions), tolerance)
        given = arguments.arrange(first.framework, model, inputs)
        dynamic = arguments.dynamic_axes(given, kind.dynamic_shapes if dynamic_shapes is None else dynamic_shapes)

        report = ExportReport(model=name_of(model), runtime=judged.name, framework=kind.name)
        if gpu and not on_gpu:
            report.notes.append(f"There is no GPU, so {kind.name} ran on the CPU.")
        _warn_of_training(first, report)
        trial, paths, left_out = _first_trial(first, given, report)
        trials = Trials(first, trial)
        if vary and kind.traces:
            trials.vary_values()
        paired = None if whole is None else existing.pair(first, whole, trials.all, paths, report)
        if paired is not None and dynamic_shapes is None:
            dynamic = paired.dynamic
        if vary:
            trials.vary_sizes(dynamic)
        checker = _ExportChecker(trials, dynamic, [ops] if isinstance(ops, str) else list(ops), judged)
        if paired is not None:
            name = os.fsdecode(exported) if isinstance(exported, (str, os.PathLike)) else "the given graph"
            report.results.append(checker.check_existing(paired, name))
            left_out += paired.unjudged
        for adapter in adapters if paired is None else ():
            report.results += [checker.check(dataclasses.replace(first, framework=adapter), opset) for opset in wanted]

    findings = [finding for result in report.results for finding in result.findings]
    report.findings = sorted(findings, key=lambda finding: -GRAVITY[finding.verdict])
    report.notes += dict.fromkeys([*trials.notes, *(note for result in report.results for note in result.notes)])
    _tell_what_it_is_worth(report)
    report.unjudged += left_out
    tried = dict.fromkeys([*trials.all[:1], *checker.judged] if checker.judged else trials.all)
    report.trials, report.data_sets = [trial.title for trial in tried if trial.title], len(tried)
    report.runtime_version = next((r.runtime_report.runtime_version for r in report.results if r.runtime_report), "")
    return report


def _tell_what_it_is_worth(report: ExportReport) -> None:
    """Each output at its coarsest over the exports, for the exporter or the runtime, and all that either left out."""
    parts = [part for result in report.results for part in (result.exporter_report, result.runtime_report) if part]
    outputs: dict[str, OutputResult] = {}
    for output in (output for part in parts for output in part.outputs):
        kept = outputs.setdefault(output.name, dataclasses.replace(output))
        kept.resolution = max(kept.resolution, output.resolution)
        kept.verdict = max(kept.verdict, output.verdict, key=GRAVITY.__getitem__)
    report.outputs = list(outputs.values())
    report.unjudged = list({repr(entry): entry for part in parts for entry in part.unjudged}.values())
    report.edges = list(dict.fromkeys(edge for part in parts for edge in part.edges))


def _opsets(opsets: Any) -> list[int | None]:
    if opsets is None:
        return [None]
    listed = list(opsets) if isinstance(opsets, Iterable) else [opsets]
    if not listed or not all(isinstance(opset, numbers.Integral) and int(opset) > 0 for opset in listed):
        raise LockstepError(f"opsets must be one or more positive whole numbers, not {opsets!r}")
    return list(dict.fromkeys(map(int, listed)))


def _tolerance(rtol: float | None, atol: float | None) -> Tolerance | None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise LockstepError(f"{name} must be a finite number that is not negative, not {value!r}")
    return None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)


def _framework(framework: str | type[Framework] | None, subject: Any, inputs: Any) -> type[Framework]:
    if framework is None:
        return registry.recognise(subject, inputs)
    if isinstance(framework, type) and issubclass(framework, Framework):
        return framework
    return registry.named(str(framework))


def _exporters(kind: type[Framework], exporter: str | Iterable[str] | None) -> list[str]:
    available = list(kind.available_exporters()) or [""]
    if exporter is None or exporter == "all":
        return available if exporter else available[:1]
    names = [exporter] if isinstance(exporter, str) else list(exporter)
    if not names or not set(names) <= set(available):
        raise LockstepError(f"the exporter is {exporter!r}, but {kind.name} has {', '.join(available) or 'no choice'}")
    return names


def _build(framework: Framework, subject: Any, params: Mapping[str, Any], seed: int) -> Any:
    seed_all(framework, seed)
    try:
        return framework.build(subject, params)
    except LockstepError:
        raise
    except Exception as error:
        raise LockstepError(f"cannot build {getattr(subject, '__name__', 'the model')}: {describe(error)}") from error


def _warn_of_training(subject: Subject, report: ExportReport) -> None:
    if not (paths := subject.framework.in_training(subject.model)):
        return
    part = report.model if "" in paths else f"'{paths[0]}' of {report.model}"
    report.warnings.append(f"{part} is in training mode, which changes dropout and batch norm: call eval() first.")
    warnings.warn(report.warnings[-1], TrainingModeWarning, stacklevel=3)


def _first_trial(subject: Subject, given: Inputs, report: ExportReport) -> tuple[Trial, list[Path], list[Unjudged]]:
    """The given call, the paths of its outputs, and what the model returns that a graph cannot."""
    try:
        named = subject.run_named(given)
    except Exception as error:
        raise LockstepError(f"{report.framework} cannot run {report.model} on the inputs: {describe(error)}") from error
    if not (outputs := [value for _, value in named if is_output(value)]):
        raise LockstepError(f"{report.model} returns no tensor, so there is nothing to check")
    others = {f"output{spell(path)}": type(x).__name__ for path, x in named if x is not None and not is_output(x)}
    if others:
        shown = listed([f"{name} ({kind})" for name, kind in others.items()])
        report.notes.append(f"Left out of the graph, as neither tensors nor numbers: {shown}.")
    reason = "it is neither a tensor nor a number, so the graph lacks it"
    paths = [path for path, value in named if is_output(value)]
    return Trial(None, given, outputs), paths, [Unjudged("left-out", reason, tensor=name) for name in others]


@dataclass
class _ExportChecker:
    """What is done with each export."""

    trials: Trials
    dynamic: DynamicAxes
    ops: list[str]
    runtime: runtimes.Runtime
    judged: list[Trial] = field(default_factory=list)

    def check(self, subject: Subject, opset: int | None) -> OpsetResult:
        attempt = subject.export(self.trials.all[0].inputs, opset, self.dynamic)
        result = OpsetResult(subject.framework.exporter, opset, model=attempt.model)
        if attempt.model is None:
            layer = localise(subject, attempt, opset, self._calls(self.trials.all[0]))
            _add(result, Finding("failed", "exporter", attempt.failure), layer=layer)
            return result
        got = protos.opsets_of(attempt.model).get("")
        result.opset = opset or got
        if got and opset and got < opset and subject.framework.opset_is_a_ceiling:
            result.notes.append(f"The exporter takes opset {opset} as a ceiling, and the graph needs only {got}.")
        elif got not in (result.opset, None):
            _add(result, Finding("failed", "exporter", f"opset {opset} was asked for, but the graph has opset {got}"))
            return result
        if missing := self._missing_ops(subject, attempt):
            _add(result, Finding("failed", "exporter", missing))
        self._judge_runtime(result, attempt, self._judge_exporter(result, subject, attempt, opset))
        return result

    def check_existing(self, paired: existing.Paired, name: str) -> OpsetResult:
        subject, attempt = paired.subject, paired.attempt
        assert attempt.model is not None
        result = OpsetResult(name, protos.opsets_of(attempt.model).get(""), model=attempt.model)
        for finding in paired.findings:
            result.findings.append(ExportFinding.of(finding, exporter=name, opset=result.opset))
        if missing := self._missing_ops(subject, attempt):
            _add(result, Finding("failed", "exporter", missing))
        self._judge_runtime(result, paired.whole, self._judge_exporter(result, subject, attempt, None))
        return result

    def _calls(self, failing: Trial) -> list[Inputs]:
        trials = [trial for trial in self.trials.all if trial.title is None or trial.sizes or trial is failing]
        return [trial.inputs for trial in dict.fromkeys([*trials, failing])]

    def _missing_ops(self, subject: Subject, attempt: Attempt) -> str | None:
        assert attempt.model is not None
        present = set(attempt.operators)
        for node in graphs.all_nodes(attempt.model) if self.ops else ():
            present |= {node.op_type, f"{node.domain or 'ai.onnx'}::{node.op_type}"}
        if not present.issuperset(self.ops):
            with contextlib.suppress(Exception), quietly():
                present.update(subject.framework.operators(subject.model, subject.own(self.trials.all[0].inputs)))
        if not (missing := [op for op in self.ops if op not in present]):
            return None
        near = [name for op in missing for name in difflib.get_close_matches(op, present, 1)]
        hint = f" (the nearest: {', '.join(near)})" if near else ""
        return f"neither the saved program nor the graph has {', '.join(missing)}{hint}"

    def _judge_exporter(
        self, result: OpsetResult, subject: Subject, attempt: Attempt, opset: int | None
    ) -> dict[int, Trial]:
        """Stops at the first fault. Returns, by data set, the trials on which the runtime can be judged."""
        assert attempt.model is not None
        runnable, reports = {}, []
        for index, (trial, judgement) in enumerate(self._judgements(result, subject, attempt)):
            self.judged.append(trial)
            with contextlib.suppress(LockstepError):
                result.data_sets.append(subject.data_set(attempt.model, trial))
            if judgement.ran and trial.in_range and not self._breaks_a_tie(attempt.model, trial, result):
                runnable[index] = trial
            reports.append(judgement.report if trial.in_range or judgement.wrong else _skipped(trial, judgement.report))
            result.notes += reports[-1].notes
            for finding in reports[-1].findings:
                blamed = finding.verdict == "wrong" and finding.cause == "exporter"
                layer = None
                if blamed and subject.pairing is None:
                    layer = localise(subject, attempt, opset, self._calls(trial))
                elif blamed:
                    layer = existing.explain(subject, attempt, trial, finding, result.notes)
                _add(result, finding, trial=trial.title, data_set=index, layer=layer)
            if judgement.wrong:
                break
        result.exporter_report = merge(reports)
        return runnable

    def _breaks_a_tie(self, model: onnx.ModelProto, trial: Trial, result: OpsetResult) -> bool:
        """An exporter may declare unnamed dimensions to be one, and a runtime may then rely on that."""
        is_unnamed = any(dim.name in trial.sizes and not dim.named for axes in self.dynamic for dim in axes.values())
        return is_unnamed and not graphs.sizes_agree(model.graph, result.data_sets[-1][0])

    def _judgements(self, result: OpsetResult, subject: Subject, attempt: Attempt) -> Iterator[tuple[Trial, Judgement]]:
        """Where the graph turns out to tie a dimension to others, the trials that keep the tie replace the rest."""
        judge = functools.cache(functools.partial(subject.judge, attempt))
        done: set[Trial] = set()
        for dim, group in itertools.groupby(self.trials.all, lambda trial: trial.dim):
            trials = list(group)
            if (
                dim
                and any(judge(t).wrong for t in trials)
                and (tied := self.trials.tied(dim, lambda t: judge(t).wrong))
            ):
                tie, trials = tied
                result.notes.append(
                    f"The graph is right only while these sizes change together: {listed(sorted(tie))}."
                )
            yield from ((trial, judge(trial)) for trial in trials if trial not in done)
            done.update(trials)

    def _judge_runtime(self, result: OpsetResult, attempt: Attempt, trials: dict[int, Trial]) -> None:
        if not trials:
            return
        assert attempt.saved is not None
        places = list(trials)
        feeds = [result.data_sets[i][0] for i in places]
        report = result.runtime_report = check(attempt.saved.source, feeds, self.runtime)
        result.notes += report.notes
        for finding in report.findings:
            # A runtime may refuse what is not ONNX.
            if finding.failure == "refused" and (why := attempt.saved.invalidity()):
                finding = dataclasses.replace(finding, cause="exporter", reason=f"the graph is invalid: {why}")
            index = places[finding.data_set]
            _add(result, finding, trial=trials[index].title, data_set=index)


def _skipped(trial: Trial, report: Report) -> Report:
    """Values beyond the range of the given ones count only if they show a fault. What they leave open is told."""
    gaps = [finding for finding in report.findings if finding.verdict == "unchecked"]
    return Report(unjudged=[Unjudged(gap.kind, f"with {trial.title}, {gap.reason}", gap.nodes) for gap in gaps])


def _add(result: OpsetResult, finding: Finding, **more: Any) -> None:
    """A finding against the same nodes, or a lesser one, counts once though several trials show it."""
    kind = (finding.verdict, finding.cause, finding.nodes)
    is_new = all((f.verdict, f.cause, f.nodes) != kind for f in result.findings)
    if is_new or (finding.verdict in ("wrong", "failed") and not finding.nodes):
        result.findings.append(ExportFinding.of(finding, exporter=result.exporter, opset=result.opset, **more))
