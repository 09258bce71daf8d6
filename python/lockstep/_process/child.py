"""A child process that talks over a private socket, prints to a log, and dies with its parent."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile

from lockstep._process import system
from lockstep.errors import LockstepError

_BOOTSTRAP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap.py")
# How long a process that has closed its connection gets to finish dying, so that its status is known.
_DYING_SECONDS = 2.0


class Child:
    """Calls `module.serve(connection, *arguments)` in a new Python, which is this process's own unless one is named."""

    def __init__(self, module: str, *arguments: str, interpreter: str | None = None) -> None:
        python = interpreter or sys.executable
        search_path = None if interpreter else [os.path.abspath(entry) for entry in sys.path]
        # What it prints goes here, to explain a crash. A pipe would fill up and block it.
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.socket, theirs = socket.socketpair()
        # It dies when the writing end closes, which the system sees to however this process ends.
        lifeline, self._lifeline = os.pipe()
        inherited = (theirs.fileno(), lifeline)
        try:
            self.process = system.start_group(
                [python, _BOOTSTRAP, *map(str, inherited), json.dumps(search_path), module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=inherited,
                env=_environment(python),
            )
        except OSError as error:
            self.close_files()
            raise LockstepError(f"cannot start the Python interpreter '{python}': {error.strerror}") from None
        finally:
            theirs.close()
            os.close(lifeline)

    def clear_log(self) -> None:
        self._log.seek(0)  # The process shares this position.
        self._log.truncate()

    def last_words(self, most_bytes: int) -> str:
        """The end of the log, from the start of a line if it has several."""
        log = self._log.fileno()
        start = max(0, os.fstat(log).st_size - most_bytes)
        lines = os.pread(log, most_bytes, start).decode(errors="replace").strip().splitlines(keepends=True)
        return "".join(lines[1:] if start and len(lines) > 1 else lines)

    def how_it_ended(self) -> str:
        """For a process that has closed its connection."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_DYING_SECONDS)
        return _describe_exit(self.process.returncode)

    def kill(self) -> None:
        """Kills it and all that it started."""
        system.kill_group(self.process.pid)

    def close_files(self) -> None:
        self.socket.close()
        self._log.close()
        os.close(self._lifeline)


def _environment(python: str) -> dict[str, str]:
    environment = dict(os.environ)
    if python != sys.executable:
        environment.pop("PYTHONHOME", None)
    environment["PYTHONUNBUFFERED"] = "1"
    # numpy's idle BLAS threads spin for 2^26 cycles by default, while the oracle wants the cores.
    environment.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # So do OpenMP's.
    environment.setdefault("ORT_DISABLE_TELEMETRY", "1")
    environment["RUST_BACKTRACE"] = "0"  # It would bury the cause.
    system.ask_for_huge_pages(environment)
    return environment


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "the process closed its connection"
    if status >= 0:
        return f"the process exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    hint = "perhaps for lack of memory" if -status == signal.SIGKILL else signal.strsignal(-status)
    return f"the process was killed by {names.get(-status, f'signal {-status}')} ({hint})"
