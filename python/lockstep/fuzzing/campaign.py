"""`lockstep.fuzz`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
import time as clock
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from lockstep._inputs.gathering import InputSource
from lockstep._model.case_folders import write_case
from lockstep._model.loading import ModelSource
from lockstep._model.sources import model_files, named_paths, value_files
from lockstep._process.executor import Budget, Lost, as_finished, open_executor
from lockstep._process.pool import Workers
from lockstep._report.grouping import Signature, gist
from lockstep._util.files import write_files
from lockstep._util.outputs import current_outputs
from lockstep._util.text import file_name
from lockstep.errors import LockstepError
from lockstep.fuzzing import tasks
from lockstep.fuzzing.generating import maker, require_known, selection
from lockstep.fuzzing.mutating import MUTATIONS
from lockstep.fuzzing.originals import Original
from lockstep.fuzzing.results import ITSELF, FuzzReport, Group
from lockstep.fuzzing.tasks import Hit, Outcome, Saved, Settings, Task

_Result = TypeVar("_Result")

DEFAULT_COUNT = 1000
DEFAULT_TIMEOUT = 20.0
"""Seconds for one load or one run. A generated model takes milliseconds, and a hang is tried several times over."""
DEFAULT_MODEL_TIME = 180.0

_LOG_LINES = 12
_SANITIZER = re.compile(r"SUMMARY: .*|\S+: runtime error: .*")


def fuzz(
    runtime: str | Sequence[str] = "onnxruntime",
    *,
    time: float | None = None,
    count: int | None = None,
    seed: int = 0,
    first: int = 0,
    only: Sequence[str] = (),
    models: Sequence[ModelSource] = (),
    inputs: InputSource = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    output: str | os.PathLike[str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    options: Mapping[str, str] | None = None,
    timeout: float | None = None,
    jobs: int = 0,
    scheduler: str | None = None,
    model_time: float = DEFAULT_MODEL_TIME,
    model_memory: int | None = None,
    progress: Callable[[str, FuzzReport], None] | None = None,
) -> FuzzReport:
    """Generates valid models, checks a runtime on each, and groups what it finds.

    A model depends on the seed and on its index alone, so the report does not depend on the workers. After Ctrl-C it
    holds what was found so far.

    Args:
        runtime: The name of a runtime, or several.
        time: Seconds after which no further model is started. Writing the reproducers comes on top.
        count: The most models to check: 1,000 if there is no `time` either.
        first: The index of the first model.
        only: The recipes to use, by operator, pattern or kind ("operators", "patterns"). With `models`, the mutations.
        models: The user's own, to be mutated in place of generating any. `inputs` and `shapes` are as for `check`.
        output: A folder, which gets a reduced test case for each new bug.
        baseline: An earlier JSON report. The groups that it has are known, and do not count towards the verdict.
        options: Options for the runtimes.
        timeout: Seconds for each load and each run of a runtime.
        jobs: Worker processes; 0 means one for each core.
        scheduler: The address of a Dask scheduler, whose cluster then does the work.
        model_time: Seconds after which a model is given up.
        model_memory: Bytes that a worker and its runtime may each hold.
        progress: Is told the stage, "search" or "reduce", and the report so far.

    Raises:
        LockstepError: An argument is invalid. A runtime that fails is a finding instead.
    """
    names = tuple(dict.fromkeys([runtime] if isinstance(runtime, str) else runtime)) if _are_names(runtime) else ()
    if not names:
        raise LockstepError("fuzz needs the name of a runtime, since its workers are other processes")
    if (time is not None and not time > 0) or (count is not None and count < 1) or first < 0:
        raise LockstepError("the time and the count must be positive, and the first index must not be negative")
    only = (only,) if isinstance(only, str) else tuple(only)
    originals = _load_originals(models, inputs, shapes)
    if originals:
        require_known(only, list(MUTATIONS), "mutation")
    else:
        selection(only)
    known = set() if baseline is None else _known_keys(baseline)

    token = os.urandom(8).hex() if originals else None
    settings = Settings(
        seed, only, names, tuple((options or {}).items()), DEFAULT_TIMEOUT if timeout is None else timeout, token
    )
    report = FuzzReport(seed, dict.fromkeys(names, "unknown"), list(only), [o.name for o in originals], first)
    tell = progress or (lambda stage, so_far: None)
    open_workers = functools.partial(
        open_executor, jobs=jobs, scheduler=scheduler, budget=Budget(model_time, model_memory)
    )
    if count is None and time is None:
        count = DEFAULT_COUNT

    def reproduce(dispatcher: _Dispatcher) -> None:
        for group in report.groups:
            group.known = group.key in known
        if output is not None:
            dispatcher.reproduce(report, os.fspath(output), lambda: tell("reduce", report))

    with current_outputs() as outputs:
        outputs.protect(itertools.chain(model_files(models), value_files(inputs), named_paths([baseline, scheduler])))
        if output is not None:
            outputs.claim_folder(output)
        searched = False
        try:
            with open_workers() as workers:
                dispatcher = _Dispatcher(workers, settings, originals)
                dispatcher.search(report, count, time, lambda: tell("search", report))
                searched = True
                reproduce(dispatcher)
        except KeyboardInterrupt:
            report.interrupted = True
            if not searched:  # The first Ctrl-C ends the search, and a second one the reducing.
                with contextlib.suppress(KeyboardInterrupt), open_workers() as workers:
                    reproduce(_Dispatcher(workers, settings, originals))
    return report


def _are_names(runtime: object) -> bool:
    return isinstance(runtime, Sequence) and all(isinstance(name, str) for name in runtime)


def _load_originals(
    models: Sequence[ModelSource], inputs: InputSource, shapes: Mapping[str, Sequence[int]] | None
) -> tuple[Original, ...]:
    sources: Sequence[Any] = models if isinstance(models, (list, tuple)) else [models]
    if len(sources) != 1 and (inputs is not None or shapes):
        raise LockstepError(f"inputs and shapes belong to one model that is mutated, but there are {len(sources)}")
    return tuple(Original.load(source, inputs, shapes) for source in sources)


def _known_keys(path: str | os.PathLike[str]) -> set[str]:
    try:
        with open(path, "rb") as file:
            return {group["key"] for group in json.load(file)["groups"]}
    except OSError as error:
        raise LockstepError(f"cannot read the baseline {os.fspath(path)}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise LockstepError(f"the baseline {os.fspath(path)} is no JSON report of `lockstep fuzz`") from None


class _Queue(Iterator[Task]):
    """Fresh tasks, after those that are to be done again. Unlike a generator, it may go on after it has run dry."""

    def __init__(self, fresh: Iterable[Task]) -> None:
        self._fresh = iter(fresh)
        self.again: deque[Task] = deque()

    def __next__(self) -> Task:
        return self.again.popleft() if self.again else next(self._fresh)


@dataclasses.dataclass
class _Dispatcher:
    """The workers of a run."""

    workers: Workers
    settings: Settings
    originals: tuple[Original, ...]

    def search(self, report: FuzzReport, count: int | None, seconds: float | None, tell: Callable[[], None]) -> None:
        versions = self._one(tasks.versions, Task(self.settings, 0))
        if isinstance(versions, Lost):
            raise LockstepError(f"cannot start the runtime: {versions}")
        report.runtimes = versions
        end = clock.monotonic() + (seconds or float("inf"))
        indices = itertools.islice(itertools.count(report.first), count)
        in_time = itertools.takewhile(lambda index: index == report.first or clock.monotonic() < end, indices)
        early: dict[int, Outcome] = {}
        for task, outcome in self._each(tasks.judge, (Task(self.settings, index) for index in in_time)):
            if isinstance(outcome, Lost):
                outcome = _as_outcome(
                    outcome, maker(self.settings.seed, task.index, self.settings.only, self.originals).name
                )
            early[task.index] = outcome
            while report.first + report.count in early:
                report.add(early.pop(report.first + report.count))
            tell()

    def reproduce(self, report: FuzzReport, output: str, tell: Callable[[], None]) -> None:
        new = {group.signature: group for group in report.bugs if not group.known}
        work = [Task(self.settings, group.example, found) for found, group in new.items() if found.runtime != ITSELF]
        tell()
        for task, saved in self._each(tasks.reduce, work):
            if isinstance(saved, Saved):
                _write(saved, new.pop(task.detail), output)
                tell()
        for group in new.values():
            whole = (
                None if group.signature.runtime == ITSELF else self._one(tasks.keep, Task(self.settings, group.example))
            )
            if saved := whole if isinstance(whole, Saved) else self._rescue(group.example):
                _write(saved, group, output)
                tell()

    def _rescue(self, index: int) -> Saved | None:
        """The model, or, where generating it brings a worker down, the last one that the oracle was given."""
        last = None
        for passed in itertools.count():
            saved = self._one(tasks.keep, Task(self.settings, index, passed))
            if isinstance(saved, Lost):
                break
            last = saved
            if saved.final:
                break
        return last

    def _each(self, job: Callable[[Task], _Result], fresh: Iterable[Task]) -> Iterator[tuple[Task, _Result | Lost]]:
        queue = _Queue(fresh)
        size = sum(len(original.data) for original in self.originals)
        work = functools.partial(tasks.perform, job)
        for task, result in as_finished(self.workers, work, queue, weigh=lambda task: size * bool(task.originals)):
            if isinstance(result, tasks.NeedsOriginals):
                queue.again.append(dataclasses.replace(task, originals=self.originals))
            else:
                yield task, result

    def _one(self, job: Callable[[Task], _Result], task: Task) -> _Result | Lost:
        ((_, result),) = self._each(job, [task])
        return result


def _as_outcome(lost: Lost, recipe: str) -> Outcome:
    if lost.kind == "limit":
        return Outcome(recipe, discards=[lost.summary])
    sanitized = _SANITIZER.search(lost.log)
    # A sanitizer names the place, which tells one bug from another.
    reason = re.sub(r"\S*/|(?<=runtime error):.*", "", sanitized[0]) if sanitized else gist(lost.summary)
    found = Signature(ITSELF, "failed", None, (), "hung" if lost.kind == "hung" else "crashed", (), reason)
    log = lost.log.splitlines()
    shown = log[-_LOG_LINES:] if lost.kind == "raised" else log[:_LOG_LINES]
    return Outcome(recipe, verdicts=["failed"], hits=[Hit(found, [lost.summary, *shown], lost.summary)])


def _write(saved: Saved, group: Group, output: str) -> None:
    """It takes the place of the one that an earlier run left for this group, unless that has been changed."""
    what = "_".join([group.signature.failure or group.kind, *group.signature.operators])
    folder = os.path.join(output, f"test_{file_name(what)}_{group.key}")
    with current_outputs() as outputs, outputs.attempt():
        group.reproducer = write_case(outputs, folder, lambda place: write_files(place, saved.files), or_beside=True)
        group.reduced = saved.reduced
