"""What a worker does for one model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lockstep import _core, runtimes
from lockstep._check.checking import check
from lockstep._check.losses import add_losses
from lockstep._check.watching import check_sets
from lockstep._process.inside import read_folder, scratch_folder
from lockstep._report.grouping import Signature, apart, signature
from lockstep._report.report import Report
from lockstep._report.results import Finding
from lockstep._report.text import finding_lines
from lockstep.fuzzing import oracle
from lockstep.fuzzing.generating import GeneratedModel, generate
from lockstep.fuzzing.originals import Original
from lockstep.runtimes.cached import cached_runtime
from lockstep.runtimes.catalog import split_interpreter

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Settings:
    """What all the models of a run share."""

    seed: int
    only: tuple[str, ...]
    runtimes: tuple[str, ...]
    options: tuple[tuple[str, str], ...]
    timeout: float
    token: str | None
    """Names the run's originals, if it has any."""


@dataclass(frozen=True)
class Task:
    settings: Settings
    index: int
    detail: Any = None
    originals: tuple[Original, ...] = ()
    """They are large, so a task goes without them first."""


class NeedsOriginals:
    """The answer of a worker that has not met the originals yet."""


@dataclass
class Hit:
    """One finding in one model."""

    signature: Signature
    lines: list[str]
    reason: str | None = None


@dataclass
class Outcome:
    """How one model fared."""

    recipe: str
    size: int = 0
    verdicts: list[str] = field(default_factory=list)
    """For each runtime. There are none if every attempt at the model was discarded."""
    hits: list[Hit] = field(default_factory=list)
    discards: list[str] = field(default_factory=list)


@dataclass
class Saved:
    """A test case, as the content of its files."""

    files: dict[str, bytes]
    reduced: bool = False
    final: bool = True
    """Whether it is the model that the generator gave, rather than one of those that it tried on the way."""


_originals: dict[str, tuple[Original, ...]] = {}


def perform(job: Callable[[Task], _Result], task: Task) -> _Result | NeedsOriginals:
    """Runs any of the jobs below."""
    token = task.settings.token
    if token is not None and token not in _originals:
        if not task.originals:
            return NeedsOriginals()
        _originals.clear()
        _originals[token] = task.originals
    return job(task)


def versions(task: Task) -> dict[str, str]:
    """Starts the runtimes, and so finds any mistake in their names and options."""
    return {name: _runtime(task.settings, name).version() for name in task.settings.runtimes}


def judge(task: Task) -> Outcome:
    """Generates the model, and checks it on each runtime."""
    case = _generated(task)
    size = len(case.model) + sum(value.nbytes for value in case.feeds.values() if isinstance(value, np.ndarray))
    outcome = Outcome(case.recipe, size, discards=case.discards)
    for name in task.settings.runtimes if case.model else ():
        model, runtime = _core.parse_model(case.model), _runtime(task.settings, name)
        (report,) = check_sets(model, [case.feeds], runtime, source=case.model, threads=1)
        add_losses(report, runtime, model, case.model, [case.feeds])
        hits = {signature(finding, name): finding for finding in reversed(report.findings)}
        outcome.hits += [Hit(found, list(finding_lines(finding)), finding.reason) for found, finding in hits.items()]
        outcome.verdicts.append(_verdict(report))
    return outcome


def _verdict(report: Report) -> str:
    failed = [finding for finding in report.findings if finding.verdict == "failed"]
    return "refused" if report.verdict == "failed" and all(map(is_refusal, failed)) else report.verdict


def is_refusal(finding: Finding | Signature) -> bool:
    return finding.failure == "refused" and finding.cause != "optimizer"


def reduce(task: Task) -> Saved | None:
    """The reproducer of the finding whose signature is the task's detail, if that shows again and can be reduced."""
    case = _generated(task)
    for name in task.settings.runtimes:
        if split_interpreter(name)[0] != task.detail.runtime:
            continue
        with scratch_folder() as folder:
            report = check(case.model, case.feeds, _runtime(task.settings, name), reproducer=folder, threads=1)
            for finding in apart(report.findings):
                small = finding.reproducer
                if signature(finding, name) == task.detail and small and small.confirmed and small.folder:
                    return Saved(read_folder(small.folder), reduced=True)
    return None


def keep(task: Task) -> Saved:
    """The model with its inputs and the right outputs.

    If the task's detail is a number, it is what the generator hands the oracle after that many others, with no outputs.
    """
    if task.detail is None:
        case = _generated(task)
        return _as_test_case(case.model, case.feeds, oracle.run(case.model, case.feeds))
    try:
        with oracle.intercepting(task.detail):
            case = _generated(task)
        return _as_test_case(case.model, case.feeds, [])
    except oracle.Intercepted as stop:
        return Saved(_as_test_case(stop.model, stop.feeds, []).files, final=False)


def _generated(task: Task) -> GeneratedModel:
    settings = task.settings
    return generate(settings.seed, task.index, settings.only, _originals[settings.token] if settings.token else ())


def _runtime(settings: Settings, name: str) -> runtimes.Runtime:
    if name == "lockstep":
        return _own_engine(settings.options)
    return cached_runtime(name, dict(settings.options), settings.timeout)


@functools.cache
def _own_engine(options: tuple[tuple[str, str], ...]) -> runtimes.Runtime:
    """It needs no process of its own: whether it or the oracle brings this worker down, the fault is Lockstep's."""
    return runtimes.resolve("lockstep", options=dict(options), isolate=False)


def _as_test_case(model: bytes, feeds: dict[str, Any], outputs: list[Any]) -> Saved:
    loaded = _core.parse_model(model)
    with scratch_folder() as folder:
        case = str(Path(folder, "case"))
        _core.save_test_case(loaded, [(feeds, dict(zip(loaded.output_names, outputs, strict=False)))], case, model)
        return Saved(read_folder(case))
