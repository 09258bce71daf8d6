"""A pool of sandboxes, and the executor that stands in front of one."""

from __future__ import annotations

import pickle
import threading
from concurrent.futures import Executor

from lockstep._process.sandbox import Budget, Lost, Sandbox
from lockstep.errors import LockstepError


class Workers(Executor):
    """An executor whose futures raise `Lost` for a task that crashed its worker or went past its budget."""

    shares_files: bool
    """Whether the workers see this process's files."""

    def window(self) -> int:
        """How many tasks in flight keep every worker busy."""
        raise NotImplementedError

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.shutdown(cancel_futures=kind is not None)


class Pool:
    """As many sandboxes as there are threads that call `run`. Their scratch folders go under `folder`."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._idle: list[Sandbox] = []
        self._busy: set[Sandbox] = set()
        self._closed = False

    def run(self, call: bytes, budget: Budget) -> bytes:
        """The answer to a call, for `unpack_answer`."""
        kills = 0
        sandbox = self._take(reuse=True)
        while True:
            keep = False
            try:
                answer = sandbox.run(call, budget)
                keep = True
                return answer
            except Lost as lost:
                # An earlier task may have corrupted or filled that process's memory, or somebody may have killed it.
                # Only a new one can tell.
                inherited = sandbox.calls > 1
                kills += sandbox.killed_from_outside and not inherited
                if lost.kind == "hung" or not (inherited or (sandbox.killed_from_outside and kills < 2)):
                    return pickle.dumps((lost, ""))
            finally:
                self._give_back(sandbox, keep=keep)
            sandbox = self._take(reuse=False)

    @property
    def spent(self) -> bool:
        """Whether it had sandboxes, and all have ended for lack of work."""
        with self._lock:
            return not self._busy and bool(self._idle) and all(idle.status is not None for idle in self._idle)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for sandbox in (*self._busy, *idle):
                sandbox.kill()
        for sandbox in idle:
            sandbox.close()

    def _take(self, *, reuse: bool) -> Sandbox:
        with self._lock:
            if self._closed:
                raise LockstepError("the workers have been shut down")
            sandbox = self._idle.pop() if reuse and self._idle else Sandbox(self._folder)
            self._busy.add(sandbox)
            return sandbox

    def _give_back(self, sandbox: Sandbox, *, keep: bool) -> None:
        with self._lock:
            self._busy.discard(sandbox)
            if keep and not self._closed:
                self._idle.append(sandbox)
                return
        sandbox.close()
