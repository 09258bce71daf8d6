"""Times runtimes against each other, each inside its own worker."""

from __future__ import annotations

import contextlib
import math
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lockstep._bench.profiling import profile_engine
from lockstep._bench.results import BenchReport, Latency
from lockstep._check.checking import load_for_runtime
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.gathering import InputSource, gather
from lockstep._inputs.given import Prompt, given
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._model.loading import ModelSource
from lockstep._process.system import cores
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure, Session, resolve, timing

if TYPE_CHECKING:
    from typing_extensions import Unpack

# What `check` takes as a runtime, alone or with options of its own.
Choice: TypeAlias = "str | Runtime | Callable[..., Any] | tuple[str, Mapping[str, str]]"

DEFAULT_RUNTIMES = ("lockstep", "onnxruntime")
EXACT = "lockstep:exact"

# A worker that wakes for its turn finds cold caches and sleeping threads, which a longer burst makes up for.
_SHORTEST_SAMPLE = 0.01
# A check stops ONNX Runtime's threads from spinning. Here they spin within a run, as they do for its users, and then
# leave the cores to the next runtime.
_AT_FULL_SPEED = {
    "onnxruntime": {
        "session.intra_op.allow_spinning": "1",
        "session.inter_op.allow_spinning": "1",
        "session.force_spinning_stop": "1",
    }
}
_WITHOUT_THREADS = ("reference", "tract", "mxnet")


def bench(
    model: ModelSource,
    inputs: InputSource = None,
    runtimes: Choice | Sequence[Choice] = DEFAULT_RUNTIMES,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    options: Mapping[str, str] | None = None,
    threads: int = 0,
    time: float = 2.0,
    timeout: float | None = None,
    profile: bool = False,
    prompt: Prompt = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> BenchReport:
    """Times a model on each runtime, in interleaved rounds after a warm-up. It does not judge the outputs.

    Args:
        model: A ModelProto, its bytes, or the path of a model, an archive or a test case.
        inputs: As for `check`. The first set is timed.
        runtimes: Each as for `check`, or a name with its own options. "lockstep:exact" is the exact path.
        options: Options for every runtime.
        threads: For each runtime that can be told; 0 means every core.
        time: Seconds for all the rounds together, of which there are at least three.
        timeout: Seconds for each load and each round of a named runtime.
        profile: Also times each step of Lockstep's engine: of the exact path, if that is among the runtimes.
        prompt, preprocessing: As for `check`.

    Raises:
        LockstepError: The model, the inputs or an argument is invalid. A runtime that fails is a row instead.
    """
    inputs = given(inputs, model, prompt, preprocessing)
    if not (0 <= time < math.inf and 0 <= threads < 1000):
        raise LockstepError("the time must be a number of seconds, and the threads from 0 to 999")
    is_pair = isinstance(runtimes, tuple) and len(runtimes) == 2 and isinstance(runtimes[1], Mapping)
    choices: list[Any] = list(runtimes) if isinstance(runtimes, (list, tuple)) and not is_pair else [runtimes]
    threads = threads or cores()
    with contextlib.ExitStack() as stack:
        entrants = [_Entrant(choice, options or {}, threads, timeout, stack) for choice in choices]
        source, loaded = load_for_runtime(model, inputs, shapes)
        data = gather(loaded, inputs, source=model, shapes=shapes, seed=seed)
        for entrant in entrants:  # None is timed while another is still starting.
            entrant.start()
        for entrant in entrants:
            entrant.load(source or loaded.serialize(), data.feeds[0])
        samples = timing.interleaved({entrant: entrant.time for entrant in entrants}, time, _SHORTEST_SAMPLE)

    for entrant, values in samples.items():
        row, (low, median, high) = entrant.row, statistics.quantiles(values, method="inclusive")
        row.median, row.quartiles, row.fastest, row.rounds = median, [low, high], min(values), len(values)
        row.ratio = median / (next(iter(samples)).row.median or median)
    label = os.fspath(model) if isinstance(model, (str, os.PathLike)) else "the model"
    report = BenchReport(label, threads, data.infos, [entrant.row for entrant in entrants], notes=data.notes)
    if len(data.feeds) > 1:
        report.notes.append(f"Only the first of the {len(data.feeds):,} data sets was timed.")
    if profile:
        exact = any(row.runtime == EXACT for row in report.runtimes)
        try:
            report.profile = profile_engine(loaded, data.feeds[0], exact=exact, threads=threads, seconds=time / 2)
        except LimitError:
            raise
        except LockstepError as error:
            report.notes.append(f"There is no profile, since Lockstep cannot run the model: {error}")
    return report


class _Entrant:
    """A runtime and its row. After a failure it does nothing more."""

    def __init__(
        self, choice: Any, shared: Mapping[str, str], threads: int, timeout: float | None, stack: contextlib.ExitStack
    ) -> None:
        self._choice, own = choice if isinstance(choice, tuple) else (choice, {})
        self._timeout, self._stack = timeout, stack
        self._session: Session | None = None
        self._feeds: Feeds = {}
        self.row = Latency("", {str(key): str(value) for key, value in {**shared, **own}.items()})
        self._family = self._choice.partition("@")[0].partition(":")[0] if isinstance(self._choice, str) else None
        if "threads" in self.row.options:
            raise LockstepError("set the threads with --threads, which holds for every runtime")
        self._resolve(None if self._family in (None, *_WITHOUT_THREADS) else threads)

    def _resolve(self, threads: int | None) -> None:
        options = {**_AT_FULL_SPEED.get(self._family or "", {}), **({"threads": str(threads)} if threads else {})}
        self._runtime = resolve(self._choice, options=options | self.row.options, timeout=self._timeout)
        if self._family is not None:
            self._stack.enter_context(self._runtime)
        self.row.runtime, self.row.threads = self._runtime.name, threads

    @contextlib.contextmanager
    def _failure_as_row(self) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except (RuntimeFailure, LockstepError) as error:
            self._session = None
            self.row.failure = error.kind if isinstance(error, RuntimeFailure) else "unavailable"
            self.row.reason = str(error)

    def start(self) -> None:
        with self._failure_as_row():
            try:
                self.row.version = self._runtime.version()
            except LockstepError as error:
                if self.row.threads is None or "no option 'threads'" not in str(error):
                    raise
                self._resolve(None)  # A plug-in need not take that option.
                self.row.version = self._runtime.version()

    def load(self, model: bytes | str, feeds: Feeds) -> None:
        if self.row.failure is None:
            with self._failure_as_row():
                self._session, self._feeds = self._stack.enter_context(self._runtime.prepare(model)), feeds
                self.row.first_run = self._session.seconds(feeds, 1)
                self.row.load = self._session.load_seconds()

    def time(self, repeats: int) -> float | None:
        with self._failure_as_row():
            return self._session.seconds(self._feeds, repeats) if self._session else None
        return None
