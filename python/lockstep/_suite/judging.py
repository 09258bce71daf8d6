"""The suite's tasks, which run in a worker: one model on one runtime."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lockstep import _core
from lockstep._check.checking import check
from lockstep._inputs.gathering import InputSource
from lockstep._inputs.given import Given
from lockstep._inputs.preprocessing import Preprocessing
from lockstep._inputs.sampling import Sampling
from lockstep._model.loading import to_model
from lockstep._process.inside import off_the_clock, read_folder, scratch_folder
from lockstep._report import grouping, text
from lockstep._report.report import Report
from lockstep._report.results import Finding
from lockstep._suite import builds
from lockstep._suite.prompts import sent_tokenizer, takes_prompts
from lockstep._suite.results import Cell, Column, SuiteFinding, unjudged
from lockstep._util.files import write_files
from lockstep.errors import LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure
from lockstep.runtimes.base import one_paragraph
from lockstep.runtimes.cached import cached_runtime
from lockstep.runtimes.front import isolated_part
from lockstep.runtimes.isolated import IsolatedRuntime

_CANARY = b'<ir_version: 7, opset_import: ["": 13]> canary (float[2] x) => (float[2] y) { y = Relu(x) }'
_KILLED = re.compile(r"killed by SIG(KILL|TERM|INT|HUP)\b")
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# Less than `one_paragraph` keeps, since where it cuts may depend on the length of an address or a process number.
_HEAD, _TAIL = 110, 270
_MOST_DETAILS = 12


@dataclass(frozen=True)
class Settings:
    """What every check of a suite shares."""

    timeout: float
    seconds: float
    sampling: Sampling
    budget: float | None = None


@dataclass
class Job:
    """`model` and `inputs` lie in `folder`, or, for a worker with another disk, are among `contents`."""

    number: int
    column: Column
    settings: Settings
    folder: str
    model: str
    inputs: str | None
    contents: dict[str, bytes | None] | None = field(repr=False)
    threads: int = 1
    prompts: tuple[str, ...] = ()
    wanted: frozenset[str] = frozenset()
    """The groups to make reproducers for."""
    anonymize: bool = False
    deadline: float = 0.0
    """By the worker's clock, once the job has begun."""

    def weight(self) -> int:
        return sum(len(data) for data in (self.contents or {}).values() if data)


class _OutOfTime(BaseException):
    """Ends a check from within the runtime's call, as an interrupt would."""


def introduce(column: Column, settings: Settings) -> tuple[str, dict[str, str], str]:
    """A runtime's version, what it runs on, and a fingerprint of its build. Raises if it does not start."""
    runtime = cached_runtime(column.spelling, column.options, settings.timeout)
    with off_the_clock():
        build = builds.runtime_build(column.spelling, column.options, _canary(), settings.timeout)
    return runtime.version(), runtime.environment(), build


def judge(job: Job) -> Cell:
    with _begun(job) as folder:
        try:
            report = _check_soundly(job, folder)
        except LockstepError as error:
            _runtime(job)  # If that is what is wrong, no model is to blame.
            reason = _portable(str(error), job, folder)
            kind = re.sub(r"^(?:_ )+", "", grouping.gist(reason, [job.model]))
            return unjudged("error", reason, kind[:_HEAD])
        findings = [_suite_finding(finding, job, folder) for finding in grouping.apart(report.findings)]
    return Cell(report.verdict, len(report.nodes), findings)


def reproduce(job: Job) -> dict[str, tuple[str, dict[str, bytes]]]:
    """The operators and the files of one reproducer for each wanted group that gives one, a confirmed one if it can."""
    from lockstep._report.reproducers import subject  # It imports onnx.

    made: dict[str, tuple[str, dict[str, bytes]]] = {}
    with _begun(job) as folder, scratch_folder() as output:
        try:
            report = _check(job, folder, output)
        except LockstepError:
            return {}
        findings = grouping.apart(report.findings)
        for finding in sorted(findings, key=lambda f: not (f.reproducer and f.reproducer.confirmed)):
            key = _suite_finding(finding, job, folder).signature.key
            if key in job.wanted and key not in made and finding.reproducer and finding.reproducer.folder:
                made[key] = subject(finding, finding.reproducer), read_folder(finding.reproducer.folder)
    return made


@contextlib.contextmanager
def _begun(job: Job) -> Iterator[str]:
    """Starts the runtime and then the clock, and yields the folder with the job's files."""
    _runtime(job)
    job.deadline = time.monotonic() + job.settings.seconds
    if job.contents is None:
        yield job.folder
        return
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder())
            for name, data in job.contents.items():
                path = os.path.join(folder, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if data is None:
                    os.symlink(os.path.dirname(folder), path)  # To be refused as the original is.
                elif os.path.basename(path):
                    write_files(folder, {name: data})
        except OSError as error:
            raise LockstepError(f"a worker cannot store a model's files: {error}") from None
        job.contents.clear()
        yield folder


def _runtime(job: Job) -> Runtime:
    column = job.column
    runtime = cached_runtime(column.spelling, column.options, job.settings.timeout)
    if runtime.version() != column.version:
        raise LockstepError(f"one worker has {column.name} {column.version}, but another has {runtime.version()}")
    return runtime


def _check_soundly(job: Job, folder: str) -> Report:
    """Checks again in a new worker if a failure may be the doing of an earlier model, or of somebody's signal."""
    runtime = isolated_part(_runtime(job))
    if runtime is None:
        return _check(job, folder)
    has_canary = _passed_canary_at_first(runtime)
    report = _check(job, folder)

    def is_spoilt() -> bool:  # As a GPU's context is, for good, after one bad access.
        survived = any(finding.verdict == "wrong" or finding.failure == "refused" for finding in report.findings)
        return has_canary and survived and not _passes_canary(runtime)

    killed = any(finding.failure == "crashed" and _KILLED.search(finding.reason or "") for finding in report.findings)
    has_time = job.deadline - time.monotonic() > job.settings.seconds / 2
    if (killed and has_time) or is_spoilt():
        runtime.restart()
        report = _check(job, folder)
        if is_spoilt():
            runtime.restart()
    return report


@functools.cache
def _canary() -> bytes:
    return _core.parse_model(_CANARY).serialize()


def _passes_canary(runtime: IsolatedRuntime) -> bool:
    """Whether the runtime gets a trivial model right."""
    try:
        with runtime.prepare(_canary(), optimize=False) as session:
            return np.array_equal(session.run({"x": np.array([-1, 2], np.float32)}), [[0, 2]])
    except (RuntimeFailure, LockstepError):
        return False


_passed_canary_at_first: Callable[[IsolatedRuntime], bool] = functools.cache(_passes_canary)


def _check(job: Job, folder: str, reproducer: str | None = None) -> Report:
    runtime, settings, sampling = _runtime(job), job.settings, job.settings.sampling
    last = time.monotonic()

    def on_failure(failure: RuntimeFailure) -> None:
        # Finding the node repeats a hang many times. Better to blame the runtime for the model than to lose the model.
        nonlocal last
        if failure.kind != "refused":
            now = time.monotonic()
            if now + 1.5 * max(settings.timeout if failure.kind == "hung" else 0, now - last, 1) > job.deadline:
                raise _OutOfTime(failure)
            last = now

    if isolated := isolated_part(runtime):
        isolated.start_next_model(on_failure)
    model, tokenizer = os.path.normpath(os.path.join(folder, job.model)), sent_tokenizer(folder)
    inputs: InputSource = None if job.inputs is None else os.path.normpath(os.path.join(folder, job.inputs))
    if job.prompts and takes_prompts(model, tokenizer):
        inputs = Given(None, job.prompts, Preprocessing.of(model, {"tokenizer": tokenizer}))
    try:
        return check(
            model,
            inputs,
            runtime,
            samples=sampling.samples if inputs is None else None,
            seed=sampling.seed,
            quick=sampling.quick,
            thorough=sampling.thorough,
            steps=sampling.steps if sampling.steps is None or has_state(model) else None,
            budget=settings.budget,
            reproducer=reproducer,
            anonymize=job.anonymize,
            threads=job.threads,
        )
    except _OutOfTime as stop:
        (failure,) = stop.args
        return Report(findings=[Finding("failed", reason=failure.message, failure=failure.kind)])
    finally:
        if isolated:
            isolated.start_next_model()


def has_state(model: str) -> bool:
    """Steps are asked of a whole suite, and are for those of its models that can take them."""
    try:
        return bool(_core.states_of(to_model(model), {})[0])
    except LockstepError:
        return False  # Its check says why.


def _portable(message: str, job: Job, folder: str) -> str:
    """The message as it would be on any machine, and in any run."""
    places = {folder, os.path.realpath(folder), one_paragraph(folder)}
    for place in sorted(places - {os.sep}, key=len, reverse=True):
        message = message.replace(f"{place}: ", "").replace(place + os.sep, "").replace(place, ".")
    message = grouping.steady(message.removeprefix(f"{job.model}: ").partition(", after printing")[0])
    return message if len(message) <= _HEAD + _TAIL + 5 else f"{message[:_HEAD]} ... {message[-_TAIL:]}"


def _suite_finding(finding: Finding, job: Job, folder: str) -> SuiteFinding:
    if finding.reason:
        finding.reason = _portable(finding.reason, job, folder)
        if finding.verdict == "wrong" and any(node.op_type.startswith(_RANDOM) for node in finding.details):
            finding.reason = grouping.gist(finding.reason)
    nameless = replace(finding, reason=finding.reason and finding.reason.replace(f" {job.model or '_'} ", " _ "))
    return SuiteFinding(
        grouping.signature(nameless, job.column.name),
        finding.nodes,
        finding.reason,
        [text.node_line(node) for node in finding.details[:_MOST_DETAILS]],
        finding.level,
    )
