"""Worker processes: starting, asking, ending, and keeping idle ones for the next check."""

from __future__ import annotations

import atexit
import re
import socket
import threading
from typing import Any

from lockstep._process import system
from lockstep._process.child import Child
from lockstep._process.wire import Channel
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.base import AdapterError, RuntimeFailure, one_paragraph

_MOST_IDLE = 4
_LAST_WORDS_BYTES = 300
# Sockets count their timeouts in 32 bits of milliseconds.
_LONGEST_TIMEOUT = 2e6
# How C++, Python, Rust, the dynamic loader and the runtimes themselves say that memory or a thread was denied.
_STARVED = (
    r"bad.alloc|MemoryError|out of memory|(failed to|cannot|can't|unable to) allocate|memory allocation"
    r"|failed to map segment|pthread_create|start new thread|Resource temporarily unavailable"
)


def _reused_memory(size: int) -> Any:
    """numpy's would be fresh from the system, whose clearing of it is a tenth of a large check."""
    from lockstep import _core  # A worker imports this module too, and may lack the extension.

    return _core.allocate(size)


class Worker:
    """One process, which answers one request at a time."""

    def __init__(self, interpreter: str | None, runtime: str) -> None:
        self.key = (interpreter, runtime)
        self.second_hand = False  # Whether it has served an earlier check.
        self._ended = False
        self._unanswered = 0
        self._child = Child("lockstep.runtimes.worker", interpreter=interpreter)
        self._channel = Channel(self._child.socket, _reused_memory)
        _running.add(self)

    @property
    def alive(self) -> bool:
        return not self._ended and self._child.process.poll() is None

    def send(self, request: tuple[Any, ...], timeout: float) -> None:
        """Starts a request. If the worker is gone, `receive` says so."""
        self._set_timeout(timeout)
        self._unanswered += 1
        try:
            self._channel.send(request)
        except socket.timeout:
            raise self._failure(timeout) from None
        except OSError:
            pass
        except BaseException:
            self.end()
            raise

    def receive(self, timeout: float) -> Any:
        """Waits for the answer. A crash, a hang or an interrupt ends the worker."""
        self._set_timeout(timeout)
        try:
            status, answer = self._channel.receive()
        except socket.timeout:
            raise self._failure(timeout) from None
        except (EOFError, OSError):
            raise self._failure(None) from None
        except BaseException:
            self.end()
            raise
        self._unanswered -= 1
        if not self._unanswered:
            self._child.clear_log()
        if status == "limit":
            raise LimitError(answer)
        if status != "ok":
            _refuse_if_starved(answer)
        if status == "usage":
            raise LockstepError(answer)
        if status == "adapter":
            raise AdapterError.worded(answer)
        if status != "ok":
            raise RuntimeFailure(status, answer)
        return answer

    def end(self) -> None:
        """Kills the worker and all that it started."""
        if self._ended:
            return
        self._child.kill()
        self.disown()
        self._child.process.wait()

    def disown(self) -> None:
        """Lets go of the worker without touching it."""
        self._ended = True
        _running.discard(self)
        self._channel.close()
        self._child.close_files()

    def _set_timeout(self, seconds: float) -> None:
        self._channel.set_timeout(seconds if seconds < _LONGEST_TIMEOUT else None)

    def _failure(self, waited: float | None) -> RuntimeFailure:
        try:
            if waited is not None and self.alive:
                return RuntimeFailure("hung", f"no answer within {waited:g} s")
            message = self._child.how_it_ended()
            last_words = " ".join(self._child.last_words(_LAST_WORDS_BYTES).splitlines())
            _refuse_if_starved(last_words)
            return RuntimeFailure("crashed", f"{message}, after printing: {last_words}" if last_words else message)
        finally:
            self.end()


def _refuse_if_starved(words: str) -> None:
    """Under `ulimit -v`, a runtime that runs out of memory has met the user's limit, and is not at fault."""
    from lockstep import _core

    if system.address_limit() is not None and re.search(_STARVED, words, re.IGNORECASE):
        raise LimitError(_core.out_of_memory(f"the runtime ran out of memory ({one_paragraph(words)})"))


_running: set[Worker] = set()
_idle: list[Worker] = []
_idle_lock = threading.Lock()


def take_idle(interpreter: str | None, runtime: str) -> Worker | None:
    """A worker that has this runtime imported already, if there is one."""
    with _idle_lock:
        worker = next((idle for idle in reversed(_idle) if idle.key == (interpreter, runtime)), None)
        if worker is not None:
            _idle.remove(worker)
        return worker


def release(worker: Worker) -> None:
    """Keeps a worker that holds no session and owes no answer."""
    worker.second_hand = True
    with _idle_lock:
        _idle.append(worker)
        surplus = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
    if surplus is not None:
        surplus.end()


@atexit.register
def _end_all() -> None:
    for worker in list(_running):
        worker.end()


def _forget_all() -> None:
    """A forked child must neither talk to its parent's workers nor keep their lifelines open."""
    global _idle_lock
    _idle_lock = threading.Lock()
    _idle.clear()
    for worker in list(_running):
        worker.disown()


system.after_fork(_forget_all)
