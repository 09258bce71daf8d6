"""Worker processes: starting, asking, ending, and keeping idle ones for the next check."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from typing import Any

from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.base import RuntimeFailure, one_paragraph
from lockstep.runtimes.wire import Channel

_BOOTSTRAP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap.py")
_MOST_IDLE = 4
_LAST_WORDS_BYTES = 300
# Sockets count their timeouts in 32 bits of milliseconds.
_LONGEST_TIMEOUT = 2e6
# How long a worker that has closed its connection gets to finish dying, so that its status is known.
_DYING_SECONDS = 2.0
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
        # What the runtime prints goes here, to explain a crash. A pipe would fill up and block it.
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        # The worker dies when the writing end closes, which the system sees to however this process ends.
        lifeline, self._lifeline = os.pipe()
        self._channel = Channel(ours, _reused_memory)
        inherited = (theirs.fileno(), lifeline)
        python = interpreter or sys.executable
        try:
            self._process = subprocess.Popen(
                [python, _BOOTSTRAP, *map(str, inherited), "foreign" if interpreter else "same"],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=inherited,
                env=worker_environment(interpreter),
                start_new_session=True,  # So that whatever the runtime starts can be ended with it.
            )
        except OSError as error:
            self._close_files()
            raise LockstepError(f"cannot start the Python interpreter '{python}': {error.strerror}") from error
        finally:
            theirs.close()
            os.close(lifeline)
        _running.add(self)

    @property
    def alive(self) -> bool:
        return not self._ended and self._process.poll() is None

    def send(self, request: tuple[Any, ...], timeout: float) -> None:
        """Starts a request. If the worker is gone, `receive` says so."""
        self._channel.set_timeout(timeout if timeout < _LONGEST_TIMEOUT else None)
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
        try:
            status, answer = self._channel.receive()
        except socket.timeout:
            raise self._failure(timeout) from None
        except (EOFError, OSError):
            raise self._failure(None) from None
        except BaseException:
            self.end()
            raise
        self._log.seek(0)  # The worker shares this position.
        self._log.truncate()
        if status == "limit":
            raise LimitError(answer)
        if status != "ok":
            _refuse_if_starved(answer)
        if status == "usage":
            raise LockstepError(answer)
        if status != "ok":
            raise RuntimeFailure(status, answer)
        return answer

    def end(self) -> None:
        """Kills the worker and all that it started."""
        if self._ended:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.disown()
        self._process.wait()

    def disown(self) -> None:
        """Lets go of the worker without touching it."""
        self._ended = True
        _running.discard(self)
        self._close_files()

    def _close_files(self) -> None:
        self._channel.close()
        self._log.close()
        os.close(self._lifeline)

    def _failure(self, waited: float | None) -> RuntimeFailure:
        try:
            if waited is not None and self.alive:
                return RuntimeFailure("hung", f"no answer within {waited:g} s")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_DYING_SECONDS)
            message = describe_exit(self._process.returncode)
            last_words = self._last_words()
            _refuse_if_starved(last_words)
            return RuntimeFailure("crashed", f"{message}, after printing: {last_words}" if last_words else message)
        finally:
            self.end()

    def _last_words(self) -> str:
        start = max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES)
        self._log.seek(start)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return " ".join(lines[1:] if start and len(lines) > 1 else lines)


def _refuse_if_starved(words: str) -> None:
    """Under `ulimit -v`, a runtime that runs out of memory has met the user's limit, and is not at fault."""
    from lockstep import _address_space, _core

    if _address_space.limit() is not None and re.search(_STARVED, words, re.IGNORECASE):
        raise LimitError(_core.out_of_memory(f"the runtime ran out of memory ({one_paragraph(words)})"))


def worker_environment(interpreter: str | None) -> dict[str, str]:
    environment = dict(os.environ)
    if interpreter is not None:
        environment.pop("PYTHONHOME", None)
    environment["PYTHONUNBUFFERED"] = "1"
    # numpy's idle BLAS threads spin for 2^26 cycles by default, while the oracle wants the cores.
    environment.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # So do OpenMP's.
    environment.setdefault("ORT_DISABLE_TELEMETRY", "1")
    environment["RUST_BACKTRACE"] = "0"  # It would bury the cause.
    return environment


def describe_exit(status: int | None) -> str:
    if status is None:
        return "the process closed its connection"
    if status >= 0:
        return f"the process exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    hint = "perhaps for lack of memory" if -status == signal.SIGKILL else signal.strsignal(-status)
    return f"the process was killed by {names.get(-status, f'signal {-status}')} ({hint})"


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


os.register_at_fork(after_in_child=_forget_all)
