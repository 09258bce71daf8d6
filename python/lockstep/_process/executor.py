"""Runs tasks in worker processes, here or on a Dask cluster, so that a task that goes wrong costs only itself.

    with open_executor(jobs=4, budget=Budget(seconds=60)) as executor:
        for task, result in as_finished(executor, function, tasks):
            if isinstance(result, Lost):
                ...

The function must be importable by its module's name, and tasks and results must be picklable.
"""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from lockstep._process.pool import Pool, Workers
from lockstep._process.sandbox import Budget, Lost, pack_call, unpack_answer
from lockstep._process.system import cores
from lockstep.errors import LimitError, LockstepError

__all__ = ["Budget", "Lost", "as_finished", "open_executor"]

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

# Tasks that wait for a worker are held in memory, on a cluster by its scheduler too.
_MOST_BYTES_IN_FLIGHT = 1 << 29
_END: Any = object()


class LocalWorkers(Workers):
    """Processes on this machine. A thread waits on each, and processes start only as they are needed."""

    shares_files = True

    def __init__(self, jobs: int, budget: Budget) -> None:
        self._jobs = jobs
        self._budget = budget
        self._pool = Pool()
        self._threads = ThreadPoolExecutor(jobs, "lockstep")

    def window(self) -> int:
        return 2 * self._jobs + 2

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        call = pack_call(fn, args, kwargs)
        return self._threads.submit(lambda: unpack_answer(self._pool.run(call, self._budget)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures` or without `wait`, the tasks that are running end too."""
        self._threads.shutdown(wait and not cancel_futures, cancel_futures=cancel_futures or not wait)
        self._pool.close()
        self._threads.shutdown()


def open_executor(*, jobs: int = 0, scheduler: str | None = None, budget: Budget | None = None) -> Workers:
    """`jobs` local processes, or at most that many tasks at once on the Dask cluster at `scheduler`.

    With no `jobs`, every core or every thread of the cluster is used.
    """
    if jobs < 0:
        raise LockstepError(f"the number of jobs must not be negative, but is {jobs}")
    if scheduler is None:
        return LocalWorkers(jobs or cores(), budget or Budget())
    from lockstep._process.cluster import ClusterWorkers

    return ClusterWorkers(scheduler, jobs, budget or Budget())


def as_finished(
    executor: Workers,
    function: Callable[[_Task], _Result],
    tasks: Iterable[_Task],
    *,
    weigh: Callable[[_Task], int] | None = None,
) -> Iterator[tuple[_Task, _Result | Lost]]:
    """Yields each task with `function(task)`, in the order in which they finish.

    `tasks` may be endless: one is drawn only when there is room for it. `weigh` gives a task's size in bytes, and then
    fewer large ones are in flight. A `LockstepError` from the function ends the run. A `LimitError` or any other
    exception is `Lost`.
    """
    waiting = iter(tasks)
    flying: dict[Future[_Result], tuple[_Task, int]] = {}
    finished: queue.SimpleQueue[Future[_Result]] = queue.SimpleQueue()
    weight = 0
    try:
        while True:
            window = executor.window()
            # However heavy the tasks are, each worker gets one: a window holds two for each, and two to spare.
            while len(flying) < window and (weight < _MOST_BYTES_IN_FLIGHT or len(flying) < max(1, window // 2 - 1)):
                task = next(waiting, _END)
                if task is _END:
                    break
                size = weigh(task) if weigh else 0
                future = executor.submit(function, task)
                flying[future] = task, size
                weight += size
                future.add_done_callback(finished.put)
            if not flying:
                return
            future = finished.get()
            task, size = flying.pop(future)
            weight -= size
            yield task, _outcome(future)
    finally:
        for future in flying:
            future.cancel()


def _outcome(future: Future[_Result]) -> _Result | Lost:
    try:
        return future.result()
    except LimitError as error:  # It is about one model, and the others may fit.
        return Lost("limit", str(error))
    except LockstepError:
        raise
    except Lost as lost:
        return lost
    except Exception as error:
        return Lost("raised", f"{type(error).__name__}: {error}", str(error.__cause__ or ""))
