"""The same workers on a Dask cluster.

A Dask worker only passes each task to a sandbox of its own. So a task never brings a Dask worker down, and one that
dies was killed from outside: its tasks are run again elsewhere.
"""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import contextlib
import itertools
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from lockstep._process.pool import Pool, Workers
from lockstep._process.sandbox import Budget, pack_call, unpack_answer
from lockstep._util import VERSION
from lockstep.errors import LockstepError

_Result = TypeVar("_Result")

_FIRST_WORKER_SECONDS = 120
_RECOUNT_SECONDS = 5.0
_WATCH_SECONDS = 0.2
# Dask itself tries a task on four workers before it gives up.
_MOST_SUBMISSIONS = 5

# On a Dask worker, by run: no run inherits the sandboxes of another, which may hold an older release of a runtime.
_pools: dict[str, Pool] = {}
_ended: collections.deque[str] = collections.deque(maxlen=100)  # A task may arrive after its run has ended.
_pools_lock = threading.Lock()


def _run_on_worker(run: str, version: str, call: bytes, budget: Budget) -> bytes:
    import distributed

    if version != VERSION:
        raise LockstepError(f"a Dask worker has Lockstep {VERSION}, but this is {version}")
    with _pools_lock:
        if run in _ended:
            return b""  # Nobody waits for it.
        if run not in _pools:
            for other in [other for other, pool in _pools.items() if pool.spent]:
                _pools.pop(other).close()
            _pools[run] = Pool(distributed.get_worker().local_directory)
        pool = _pools[run]
    return pool.run(call, budget)


def _end_on_worker(run: str) -> None:
    with _pools_lock:
        _ended.append(run)
        pool = _pools.pop(run, None)
    if pool is not None:
        pool.close()


@contextlib.contextmanager
def _muted_connection_errors() -> Iterator[None]:
    """Whichever parts of a client meet a lost connection each log it, with a traceback, on top of our one error.

    A logger that is set to DEBUG keeps them.
    """

    def keep(record: logging.LogRecord) -> bool:
        noise = record.exc_info or record.name == "distributed.client"
        return not noise or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)

    # A logger's filters do not apply to its children.
    names = list(logging.root.manager.loggerDict)
    logs = [logging.getLogger(name) for name in names if name.partition(".")[0] in ("distributed", "tornado")]
    for log in logs:
        log.addFilter(keep)
    try:
        yield
    finally:
        for log in logs:
            log.removeFilter(keep)


class ClusterWorkers(Workers):
    """The threads of a Dask cluster's workers. `address` is the scheduler's, or the path of its scheduler file."""

    shares_files = False

    def __init__(self, address: str, jobs: int, budget: Budget) -> None:
        try:
            import distributed
        except ImportError:
            raise LockstepError("a scheduler needs Dask. To install it: pip install 'onnx-lockstep[dask]'") from None
        self._address = address
        self._jobs = jobs
        self._budget = budget
        self._run = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._flying: dict[Future[Any], Any] = {}
        self._threads, self._counted = 0, -_RECOUNT_SECONDS
        self._closed = self._cut_off = False
        if not address.strip():  # Dask would start a cluster of its own.
            raise LockstepError("the scheduler's address is empty")
        where = {"scheduler_file" if os.path.isfile(address) else "address": address}
        connect: Any = distributed.Client  # It has no types, and may not be installed where they are checked.
        with contextlib.ExitStack() as stack:
            stack.enter_context(_muted_connection_errors())
            try:
                self._client = connect(**where, set_as_default=False)
            except Exception as error:  # Each of Dask's transports has errors of its own.
                raise LockstepError(f"cannot reach a Dask scheduler at '{address}': {error}") from None
            stack.callback(self._client.close)
            try:
                self._client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
            except asyncio.TimeoutError:
                raise LockstepError(f"the Dask scheduler at '{address}' has no workers") from None
            except Exception as error:
                raise self._lost(error) from None
            self._connection = stack.pop_all()
        self._client.loop.add_callback(self._watch)

    def window(self) -> int:
        if not self._jobs and time.monotonic() - self._counted >= _RECOUNT_SECONDS:  # Workers come and go.
            with contextlib.suppress(Exception):  # If the scheduler is gone, the tasks in flight will say so.
                self._threads = sum(self._client.nthreads().values())
            self._counted = time.monotonic()
        return self._jobs or 4 * self._threads + 4

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._send(future, pack_call(fn, args, kwargs), 1)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures` or without `wait`, the tasks that are running end too."""
        if self._closed:
            return
        if wait and not cancel_futures:
            concurrent.futures.wait([future for future in list(self._flying) if not future.cancelled()])
        self._closed = True
        for future in list(self._flying):
            future.cancel()
        # Sandboxes that are not told end by themselves.
        with self._connection, contextlib.suppress(Exception):
            if self._client.status == "running" and not self._cut_off:
                self._client.cancel(list(self._flying.values()))
                self._client.run(_end_on_worker, self._run, on_error="ignore", callback_timeout=10)

    def _lost(self, cause: object) -> LockstepError:
        return LockstepError(f"lost the Dask scheduler at '{self._address}': {cause}")

    def _send(self, future: Future[Any], call: bytes, attempt: int) -> None:
        key = f"lockstep-{self._run}{next(self._numbers):08x}"
        try:
            with warnings.catch_warnings():
                # Data that is scattered instead would be lost with the worker that holds it.
                warnings.filterwarnings("ignore", "Sending large graph")
                remote = self._client.submit(_run_on_worker, self._run, VERSION, call, self._budget, key=key)
        except Exception as error:
            raise self._lost(error) from None
        self._flying[future] = remote
        self._client.loop.add_callback(self._collect, future, remote, call, attempt)

    async def _watch(self) -> None:
        """A task that is sent as the connection goes would wait for Dask to reconnect, or be overlooked for good."""
        while not self._closed:
            if self._client.status != "running":
                for future in list(self._flying):
                    with contextlib.suppress(concurrent.futures.InvalidStateError):
                        future.set_exception(self._lost("the connection closed"))
            await asyncio.sleep(_WATCH_SECONDS)

    async def _collect(self, future: Future[Any], remote: Any, call: bytes, attempt: int) -> None:
        """Runs in the client's event loop, so that waiting for one result holds up no other."""
        import distributed

        with contextlib.suppress(concurrent.futures.InvalidStateError):  # The future was cancelled.
            try:
                try:
                    answer = await self._client.gather(remote, asynchronous=True)
                except LockstepError:
                    raise
                except BaseException as error:  # Cancellation is not an Exception.
                    killed = isinstance(error, distributed.KilledWorker)
                    if killed and attempt < _MOST_SUBMISSIONS and not self._closed:
                        return self._send(future, call, attempt + 1)
                    if isinstance(error, OSError) or self._client.status != "running":
                        self._cut_off = True
                        raise self._lost("the connection closed") from None
                    raise LockstepError(
                        f"the Dask cluster at '{self._address}' failed: {type(error).__name__}: {error}"
                    ) from None
                future.set_result(unpack_answer(answer))
            except Exception as error:
                future.set_exception(error)
        self._flying.pop(future, None)
