"""The checks that follow every conversion, and what they found."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lockstep import _core
from lockstep._check.judging import decide, doubt_what_is_random, judge_rounding
from lockstep._check.sets import combine
from lockstep._inputs.feeds import Feeds, SetInfo
from lockstep._inputs.gathering import InputSource, gather, gather_recordings, read_values
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.outline import Outline
from lockstep._process import interpreters
from lockstep._process.remote import RemoteFunction
from lockstep._report import coverage
from lockstep._report.report import Report
from lockstep._report.results import Verdict
from lockstep._util.text import counted, printable
from lockstep.errors import LimitError, LockstepError, UnsupportedError

ConversionVerdict = Literal["ok", "wrong", "incomplete", "unchecked"]
_Shapes = Mapping[str, Sequence[int]]

_VERDICTS: dict[Verdict, ConversionVerdict] = {
    "ok": "ok",
    "imprecise": "ok",
    "incomplete": "incomplete",
    "failed": "wrong",
    "wrong": "wrong",
}
_MILDEST_FIRST: tuple[ConversionVerdict, ...] = ("ok", "unchecked", "incomplete", "wrong")
_FLOAT32 = 1
_FRAMEWORK_SECONDS = 600


@dataclass
class Comparison:
    """Outputs from somewhere else, judged against the oracle's for the ONNX model."""

    what: str
    report: Report

    def __str__(self) -> str:
        report = self.report
        if report.verdict != "ok":
            return f"Compared with {self.what}:\n" + "\n".join(f"  {line}" for line in str(report).splitlines())
        judged = [output for output in report.outputs if output.judged]
        worst = max((output.error for output in judged), default=0.0)
        how = "the same exactly"
        if any(output.error > output.tolerance for output in judged):
            how = f"none wrong, though they differ by up to {worst:.2g}"
        elif worst:
            how = f"the same within rounding (the largest difference is {worst:.2g})"
        details = (f"  {printable(line)}" for line in (*report.notes, *coverage.lines(report)))
        return "\n".join([f"Compared with {self.what}: {counted(len(judged), 'output')}, {how}.", *details])


@dataclass
class Checks:
    """What was compared, and what was not."""

    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shortfalls: list[tuple[ConversionVerdict, str]] = field(default_factory=list)
    """What keeps a conversion from being `ok` whatever the comparisons say, each with the best verdict it allows."""

    @property
    def verdict(self) -> ConversionVerdict:
        """That of the gravest comparison or shortfall, or `unchecked` if there was nothing to compare with."""
        found = decide(finding.verdict for each in self.comparisons for finding in each.report.findings)
        compared = _VERDICTS[found] if self.comparisons else "unchecked"
        return max([compared, *(verdict for verdict, _ in self.shortfalls)], key=_MILDEST_FIRST.index)

    def lines(self) -> list[str]:
        shortfalls = (printable(text) for _, text in self.shortfalls)
        return [*shortfalls, *map(str, self.comparisons), *map(printable, self.notes)]


class Checker:
    """Compares other outputs with those of the ONNX side of a conversion."""

    def __init__(
        self, model: _core.Model, inputs: InputSource, shapes: _Shapes, pinned: _Shapes, sampling: Sampling
    ) -> None:
        """`shapes` are those of the first set, which must run. Those that are `pinned` hold for the others too."""
        self.checks = Checks()
        self._model, self._inputs, self._pinned, self._sampling = model, inputs, pinned, sampling
        self._feeds: Feeds | None = None
        self._generated = inputs is None
        self._on = "generated inputs" if self._generated else "the given inputs"
        try:
            self._model, self._feeds = _runnable(model, inputs, None if inputs is not None else shapes, sampling.seed)
        except LimitError:
            raise
        except LockstepError as error:
            # Generated indices, lengths or boxes may make no sense together, which is no fault of the model's.
            sensible = inputs is not None or [number for _, number in _core.input_types(model)] in ([], [_FLOAT32])
            if sensible and not isinstance(error, UnsupportedError):
                raise LockstepError(f"the model does not run on {self._on}: {error}") from None
            self.checks.notes.append(f"Not compared, since the ONNX model did not run on {self._on}: {error}")

    @functools.cached_property
    def _sets(self) -> list[tuple[SetInfo, Feeds]]:
        """Made only once there is something to compare with."""
        assert self._feeds is not None
        first = SetInfo(0, None if self._inputs is not None else "plain values", {}), self._feeds
        if self._inputs is None and self._sampling.quick:
            return [first]
        data = sample(self._model, self._inputs, self._sampling, shapes=self._pinned if self._inputs is None else None)
        sets = list(zip(data.sets, data.feeds, strict=True))
        if self._inputs is not None:
            return sets
        return [first, *((dataclasses.replace(info, number=info.number + 1), feeds) for info, feeds in sets)]

    def _compare(self, what: str, results: Iterable[tuple[SetInfo, Feeds, Any]], *, foreign: bool = True) -> None:
        # A framework runs quantised nodes in fixed point, as a device does, and so is a step off now and then.
        fixed_point = foreign and any(node.op_type == "QuantizeLinear" for node in Outline(self._model).nodes)
        reports, sets = [], []
        for info, feeds, outputs in results:
            (recorded,), notes = gather_recordings(self._model, outputs)
            reports.append(judge_rounding(self._model, feeds, recorded, devices=fixed_point))
            doubt_what_is_random(reports[-1], self._model, feeds)
            reports[-1].notes[:0] = notes
            sets.append(info)
        report = combine(reports, sets)
        report.model, report.runtime = "the ONNX model", what
        on = f"{len(sets):,} sets of {self._on}" if sets[1:] else self._on
        self.checks.comparisons.append(Comparison(f"{what}, on {on}", report))

    def with_expected(self, expected: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Compares with recorded outputs, by name or in order."""
        if self._feeds is None:
            return
        names = self._model.output_names
        arrays = (
            dict(expected) if isinstance(expected, Mapping) else read_values(expected, self._model, outputs=True)[0]
        )
        # An output that overwrote an input had to get a name of its own.
        arrays = {f"{key}_1" if key in self._feeds and f"{key}_1" in names else key: v for key, v in arrays.items()}
        outputs = {name: arrays[name] for name in names if name in arrays}
        if not outputs:
            raise LockstepError(f"the expected values have none of the outputs' names: {', '.join(names)}")
        missing = [name for name in names if name not in outputs]
        what = "the expected outputs" if isinstance(expected, Mapping) else os.fspath(expected)
        self._compare(what, [(SetInfo(0, None, {}), self._feeds, outputs)])
        if missing:
            self.checks.notes.append(f"Not compared, for lack of an expected value: {', '.join(missing)}.")
        if extra := [key for key in arrays if key not in outputs and key not in self._feeds]:
            self.checks.notes.append(f"Not compared, since the model has no such output: {', '.join(extra)}.")

    def with_model(self, what: str, other: _core.Model) -> None:
        """Compares with another ONNX model, on the oracle too."""
        if self._feeds is not None:
            self._compare(
                what, ((info, feeds, _run_exactly(other, feeds)) for info, feeds in self._sets), foreign=False
            )

    def with_round_trip(self, format_name: str, files: list[str]) -> None:
        """Converts the files back to ONNX, and compares with that."""

        def run_back(feeds: Feeds) -> list[Any]:
            inputs = [(name, number, list(np.shape(feeds[name]))) for name, number in _core.input_types(self._model)]
            return _run_exactly(_core.import_model(format_name, files, inputs=inputs, dynamic_batch=False), feeds)

        if self._feeds is None:
            return
        try:
            what = f"the {format_name} model converted back to ONNX"
            self._compare(what, ((info, feeds, run_back(feeds)) for info, feeds in self._sets), foreign=False)
        except UnsupportedError as error:
            self.checks.notes.append(f"Not converted back: {error}")

    def with_framework(self, format_name: str, files: list[str], *, written: bool = False) -> None:
        """Compares with the framework itself, if it is there. It must run the files if we have `written` them."""
        python, variable = interpreters.of_framework(format_name), interpreters.variable(format_name)
        if python is None:
            self.checks.notes.append(f"Not compared with real {format_name}: set {variable} to a Python that has it.")
            return
        if self._feeds is None:
            return
        package = "_model.paddle" if format_name == "paddle" else "_convert.frameworks"
        started, results = False, []
        try:
            with RemoteFunction(f"lockstep.{package}.run_{format_name}", python) as run:
                if written:
                    run({}, timeout=_FRAMEWORK_SECONDS)  # With no files it only answers.
                    started = True
                for info, feeds in self._sets:
                    outputs = run(feeds, *files, timeout=_FRAMEWORK_SECONDS)
                    # A formula of the framework's own may overflow on our extremes, which is no fault of ours.
                    if not info.extreme or all(map(_is_finite, outputs)):
                        results.append((info, feeds, outputs))
        except LockstepError as failure:
            error = f"{failure} (data set {info.number}, {info.purpose or 'given'})" if results else failure
            if started:
                self.checks.shortfalls.append(("wrong", f"Real {format_name} fails on what was written: {error}"))
            elif written:
                problem = f"Not compared with real {format_name}, which does not start in {python}: {error}"
                self.checks.shortfalls.append(("incomplete", problem))
            else:
                rest = " any further" * bool(results)
                problem = f"Not compared{rest} with real {format_name}, which failed on the source: {error}"
                self.checks.notes.append(problem)
        if results:
            self._compare(f"real {format_name}", results)
            if self._generated and not written and all(any(np.size(y) == 0 for y in each[2]) for each in results):
                advice = (
                    "An output is empty on generated inputs, as a detector's is when it finds nothing: pass --inputs."
                )
                self.checks.shortfalls.append(("unchecked", advice))

    def require_comparison(self, step: str) -> None:
        """The comparisons so far are all that cover this step of a conversion, so there must be one."""
        if self._feeds is not None and not self.checks.comparisons:
            advice = f"Nothing checks {step}: pass --inputs and --expected to do so."
            self.checks.shortfalls.append(("unchecked", advice))

    def finish(self) -> Checks:
        if self._feeds is not None and not self.checks.comparisons:
            self.checks.notes.insert(
                0,
                f"The ONNX model runs on {self._on}, but its outputs were compared with nothing: "
                "pass --inputs and --expected to do so.",
            )
        return self.checks


def _run_exactly(model: _core.Model, feeds: Feeds) -> list[Any]:
    return _core.Engine(model, exact=True).run({name: feeds[name] for name in model.required_input_names}, narrow=True)


def _is_finite(value: Any) -> bool:
    return np.asarray(value).dtype.kind != "f" or bool(np.isfinite(value).all())


def _runnable(model: _core.Model, inputs: InputSource, shapes: _Shapes | None, seed: int) -> tuple[_core.Model, Feeds]:
    """The model itself if it runs, and otherwise without the liberties that early exporters took; and its inputs."""

    def run(candidate: _core.Model) -> tuple[_core.Model, Feeds]:
        feeds = gather(candidate, inputs, shapes=shapes, seed=seed).feeds[0]
        _core.Engine(candidate).run(feeds)
        return candidate, feeds

    try:
        return run(model)
    except LimitError:
        raise
    except LockstepError:
        return run(_core.tidy(model))
