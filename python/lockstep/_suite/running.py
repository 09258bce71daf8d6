"""`lockstep.suite`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from lockstep import limits
from lockstep._check.checking import Progress
from lockstep._inputs.given import Prompt, prompts_in
from lockstep._inputs.sampling import Sampling
from lockstep._model.case_folders import write_case
from lockstep._model.sources import named_paths
from lockstep._process.executor import Budget, Lost, as_finished, open_executor
from lockstep._process.pool import Workers
from lockstep._process.system import cores
from lockstep._report.grouping import steady
from lockstep._suite import builds, judging, store
from lockstep._suite.baseline import Baseline
from lockstep._suite.discovery import Entry, discover
from lockstep._suite.results import Cell, Column, Group, Row, SuiteReport, gather_groups, unjudged
from lockstep._util.files import write_files
from lockstep._util.outputs import Outputs, current_outputs
from lockstep._util.text import file_name
from lockstep.errors import LockstepError
from lockstep.runtimes import DEFAULT_TIMEOUT
from lockstep.runtimes.catalog import split_interpreter
from lockstep.runtimes.resolving import option_texts

_Path: TypeAlias = "str | os.PathLike[str]"
# A name, or a name with options of its own.
RuntimeChoice: TypeAlias = "str | tuple[str, Mapping[str, object]]"

_LOSSES = {
    "crashed": "Lockstep itself crashed",
    "hung": "the check ran out of time (--model-time)",
    "memory": "Lockstep itself ran out of memory (--model-memory)",
    "limit": "the model passes a limit",
    "raised": "Lockstep itself failed",
}
# A finding need not shrink to a reproducer in every model that has it.
_MODELS_TRIED = 3


def suite(
    paths: _Path | Sequence[_Path],
    runtimes: str | Sequence[RuntimeChoice] = "onnxruntime",
    *,
    options: Mapping[str, object] | None = None,
    baseline: _Path | SuiteReport | None = None,
    reproducer: _Path | None = None,
    anonymize: bool = False,
    samples: int | None = None,
    seed: int = 0,
    quick: bool = False,
    steps: int | None = None,
    thorough: bool = False,
    budget: float | None = None,
    timeout: float | None = None,
    model_time: float = Budget.seconds,
    model_memory: int | None = None,
    jobs: int = 0,
    scheduler: str | None = None,
    store: _Path | None = None,
    fresh: bool = False,
    prompt: Prompt = None,
    progress: Progress | None = None,
) -> SuiteReport:
    """Checks every model and test case under the paths on each runtime, and groups the findings.

    Args:
        paths: Folders and files.
        runtimes: Names such as "onnxruntime", each alone or in a pair with its own options. They run in other
            processes, so a function must be installed as a plug-in.
        options: Options for every runtime.
        baseline: An earlier report, or its JSON file. Then only what is new decides the exit code.
        reproducer: A folder, which gets one small test case for each wrong or failed group.
        anonymize: Strips names and metadata from the reproducers.
        samples: The number of sets of inputs to generate, from `seed`, for a model that has none.
        quick: Generates one set, and not a few.
        steps: How often the state of a model that has one is fed back.
        thorough: Generates more sets, and gives the searches a larger budget.
        budget: Seconds for the searches on each set of inputs of each model.
        timeout: Seconds for each load and each run of a runtime; by default a quarter of `model_time`, up to 300.
        model_time: Seconds for one model on one runtime.
        model_memory: Resident bytes for the oracle and for the runtime, each; by default half of the machine's.
        jobs: The number of checks at once; 0 means every core, or every thread of the cluster.
        scheduler: The address of a Dask scheduler, whose workers then do the checks.
        store: A file that keeps the results for later runs. Without it they are kept only until this run is complete.
        fresh: Ignores the results that are stored.
        prompt: A text or several, for each model without inputs that takes a string or has a tokenizer.json.

    Raises:
        LockstepError: An argument is invalid, or a runtime does not start. A bad model is a row of the report instead.
    """
    sampling = Sampling(samples, seed, quick, thorough, steps)
    if budget is not None and not (isinstance(budget, (int, float)) and budget > 0):
        raise LockstepError(f"the budget must be a positive number of seconds, not {budget!r}")
    allowance = Budget(model_time, model_memory)
    timeout = min(DEFAULT_TIMEOUT, model_time / 4) if timeout is None else timeout
    settings = judging.Settings(float(timeout), float(model_time), sampling, budget and float(budget))
    columns = _columns([runtimes] if isinstance(runtimes, str) else runtimes, options or {})
    earlier = None if baseline is None else Baseline(baseline)
    places = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    entries = discover(places)
    for entry in entries:
        entry.prompts = prompts_in(prompt) if entry.inputs is None else ()

    with current_outputs() as outputs, contextlib.ExitStack() as stack:
        outputs.protect(os.path.join(entry.folder, name) for entry in entries for name in entry.files)
        outputs.protect(named_paths([baseline, scheduler]))
        if store is not None:
            outputs.claim_file(store)
        if reproducer is not None:
            outputs.claim_folder(reproducer)
        executor = stack.enter_context(open_executor(jobs=jobs, scheduler=scheduler, budget=allowance))
        # With few checks at once, the oracle's threads use the cores that are left. They change no result.
        at_once = min(jobs or cores(), len(entries) * len(columns))
        run = _Run(entries, columns, settings, executor, 1 if scheduler else max(1, cores() // at_once), progress)
        recipes = run.introduce_runtimes(allowance)
        kept = _open_store(store, places, recipes)
        if kept is not None:
            stack.callback(kept.close)
            if fresh:
                kept.records.clear()
        report = run.judge_all(recipes, kept, None if store is None else outputs)
        report.fixed = None if earlier is None else earlier.mark(report.models)
        report.groups = gather_groups(report.models)
        if reproducer is not None:
            run.reproduce(report.groups, os.fspath(reproducer), anonymize, outputs)
        if kept is not None and store is None:
            outputs.when_all_written.append(kept.remove)
    return report


def _columns(choices: Sequence[RuntimeChoice], shared: Mapping[str, object]) -> list[Column]:
    columns: list[Column] = []
    seen: Counter[str] = Counter()
    if not isinstance(choices, Sequence) or not choices:
        raise LockstepError("the runtimes must be a name or a list of names")
    for choice in choices:
        spelling, own = choice if isinstance(choice, tuple) else (choice, {})
        if not isinstance(spelling, str):
            raise LockstepError(
                "a suite runs in other processes, so it takes runtimes by name; install it as a plug-in"
            )
        options = option_texts(dict(sorted({**shared, **own}.items())))
        if any((column.spelling, column.options) == (spelling, options) for column in columns):
            continue
        name = split_interpreter(spelling)[0]
        seen[name] += 1
        columns.append(Column(name if seen[name] == 1 else f"{name}#{seen[name]}", spelling, options))
    return columns


def _open_store(path: _Path | None, places: Sequence[_Path], recipes: dict[str, str]) -> store.Store | None:
    if path is not None:
        return store.Store(path)
    identity = sorted(os.path.realpath(place) for place in places), recipes
    try:
        return store.Store(store.default_path(*identity))
    except LockstepError as error:
        warnings.warn(f"{error}. This run cannot be resumed; name a file with --store.", stacklevel=3)
        return None


class _Run:
    def __init__(
        self,
        entries: list[Entry],
        columns: list[Column],
        settings: judging.Settings,
        executor: Workers,
        threads: int,
        progress: Progress | None,
    ) -> None:
        self._entries = entries
        self._columns = columns
        self._settings = settings
        self._executor = executor
        self._threads = threads
        self._progress = progress or (lambda stage, done, total: None)
        self._rows = [Row(entry.name, None, {}, _check_arguments(entry), entry.inputs is None) for entry in entries]

    def introduce_runtimes(self, budget: Budget) -> dict[str, str]:
        """Fills in the versions. Returns for each runtime a fingerprint of what decides a result, but the model."""
        futures = [self._executor.submit(judging.introduce, column, self._settings) for column in self._columns]
        settings = dataclasses.asdict(self._settings), budget.memory, dataclasses.asdict(limits.current())
        shared = builds.own_build(), settings
        recipes = {}
        for column, future in zip(self._columns, futures, strict=True):
            try:
                column.version, environment, build = future.result()
            except Lost as lost:
                advice = " within --model-memory" if lost.kind == "memory" else ""
                raise LockstepError(f"cannot start the runtime '{column.spelling}'{advice}: {lost}") from None
            recipes[column.name] = store.fingerprint(shared, dataclasses.asdict(column), environment, build)
        return recipes

    def judge_all(self, recipes: dict[str, str], kept: store.Store | None, outputs: Outputs | None) -> SuiteReport:
        """A store that fills up is given up. That is a failure among `outputs` if the user asked for the store."""
        report = SuiteReport(self._columns, self._rows)
        stored = kept.records if kept else {}
        done, total = 0, len(self._rows) * len(self._columns)

        def key_of(number: int, column: Column) -> str:
            return store.fingerprint(recipes[column.name], self._rows[number].digest, self._entries[number].model)

        def note(number: int, column: Column, cell: Cell) -> None:
            nonlocal done
            self._rows[number].results[column.name] = cell
            done += 1
            self._progress("Checking", done, total)

        def jobs() -> Iterator[judging.Job]:
            for number, entry in enumerate(self._entries):
                problem, due = entry.error, []
                try:
                    if problem is None:
                        self._rows[number].digest = entry.digest()
                        due = [column for column in self._columns if key_of(number, column) not in stored]
                        yield from self._jobs(number, due)
                except OSError as error:
                    problem = f"cannot read {os.path.basename(error.filename or 'it')}: {error.strerror}"
                for column in self._columns:
                    if problem is not None:
                        note(number, column, unjudged("error", problem, problem.rpartition(": ")[2]))
                    elif column not in due:
                        note(number, column, Cell.from_record(stored[key_of(number, column)]))
                        report.resumed += 1

        for job, result in as_finished(self._executor, judging.judge, jobs(), weigh=judging.Job.weight):
            cell = _cell_of(result) if isinstance(result, Lost) else result
            try:
                if kept is not None:
                    kept.add(key_of(job.number, job.column), cell.to_record())
            except LockstepError as error:
                kept = None
                if outputs is None:
                    warnings.warn(f"{error}. The rest of this run cannot be resumed.", stacklevel=3)
                else:
                    outputs.failures.append(error)
            note(job.number, job.column, cell)
        for row in self._rows:
            row.results = {column.name: row.results[column.name] for column in self._columns}
        return report

    def reproduce(self, groups: list[Group], folder: str, anonymize: bool, outputs: Outputs) -> None:
        """Writes one reproducer for each group that blames nodes, from the smallest model that gives one."""
        wanted = {g.key: g for g in groups if g.verdict in ("wrong", "failed") and g.signature.operators}
        numbers = {row.name: number for number, row in enumerate(self._rows)}
        columns = {column.name: column for column in self._columns}

        def jobs(attempt: int) -> Iterator[judging.Job]:
            keys: dict[tuple[str, str], set[str]] = {}
            for group in wanted.values():
                runtime = group.signature.runtime
                smallest = sorted(group.models, key=lambda name: self._rows[numbers[name]].results[runtime].nodes)
                if group.reproducer is None and attempt < len(smallest):
                    keys.setdefault((smallest[attempt], runtime), set()).add(group.key)
            for (name, runtime), of_model in keys.items():
                with contextlib.suppress(OSError):  # The model has gone meanwhile.
                    (job,) = self._jobs(numbers[name], [columns[runtime]])
                    yield dataclasses.replace(job, wanted=frozenset(of_model), anonymize=anonymize)

        for attempt in range(_MODELS_TRIED):
            for _, made in as_finished(self._executor, judging.reproduce, jobs(attempt), weigh=judging.Job.weight):
                for key, (subject, files) in {} if isinstance(made, Lost) else made.items():
                    group = wanted[key]
                    # A group's operators may be the user's own functions.
                    operators = subject if anonymize else file_name("_".join(group.signature.operators))
                    place = os.path.join(folder, f"test_{group.verdict}_{operators}_{key}")
                    with outputs.attempt():
                        fill = functools.partial(write_files, contents=files)
                        group.reproducer = os.path.basename(write_case(outputs, place, fill, or_beside=True))
                self._progress("Shrinking reproducers", sum(bool(g.reproducer) for g in wanted.values()), len(wanted))

    def _jobs(self, number: int, columns: list[Column]) -> list[judging.Job]:
        entry = self._entries[number]
        contents = None if self._executor.shares_files or not columns else entry.contents()
        source = os.path.abspath(entry.folder), entry.model, entry.inputs, contents
        return [
            judging.Job(number, column, self._settings, *source, self._threads, entry.prompts) for column in columns
        ]


def _cell_of(lost: Lost) -> Cell:
    return unjudged("incomplete", f"{_LOSSES[lost.kind]}: {steady(lost.summary)}", _LOSSES[lost.kind])


def _check_arguments(entry: Entry) -> list[str]:
    path = os.path.normpath(entry.path)
    path = os.path.join(".", path) if path.startswith("-") else path
    if entry.inputs is None or os.path.isdir(path):
        return [path]
    return [path, "--inputs", os.path.normpath(os.path.join(entry.folder, entry.inputs))]
