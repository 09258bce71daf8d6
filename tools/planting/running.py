"""Runs trials, and holds their verdicts against what is asked of the referee."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import lockstep
from planting.trials import Factors, faulty_trial, honest_trial

_LEAST_SHARE = 0.95


@dataclass
class Outcome:
    seed: int
    factors: Factors
    description: str
    verdict: str  # "error" if Lockstep raised one.
    exit_code: int

    @property
    def honest(self) -> bool:
        return self.factors.fault == "none"

    @property
    def is_right(self) -> bool:
        return self.exit_code == 0 if self.honest else self.verdict == "wrong"

    @property
    def is_false(self) -> bool:
        """A false alarm or a false OK. The other verdicts that are not right only leave the question open."""
        return self.verdict == "wrong" if self.honest else self.exit_code == 0

    def __str__(self) -> str:
        return f"{'honest' if self.honest else 'fault'} {self.seed}: {self.verdict}: {self.description}"


def outcome(seed: int, *, honest: bool) -> Outcome:
    trial = honest_trial(seed) if honest else faulty_trial(seed)
    try:
        report = trial.judge()
    except lockstep.LockstepError as error:
        return Outcome(seed, trial.factors, f"{trial}: {error}", "error", 2)
    return Outcome(seed, trial.factors, str(trial), report.verdict, report.exit_code())


def outcomes(seeds: Iterable[int], *, honest: bool, jobs: int = 1) -> Iterator[Outcome]:
    """In the order of the seeds."""
    run = partial(outcome, honest=honest)
    if jobs == 1:
        yield from map(run, seeds)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(run, seeds, chunksize=10)


def shortfalls(results: Sequence[Outcome]) -> list[str]:
    """Nothing if no verdict is false and 95% are right. Otherwise a line for each trial that is to blame."""
    misses = [result for result in results if not result.is_right]
    too_many = len(results) - len(misses) < _LEAST_SHARE * len(results)
    return [str(miss) for miss in misses if miss.is_false or too_many]
