"""All that the package asks of the operating system beyond what Python offers everywhere.

It is written for POSIX. What only Linux or glibc has does nothing elsewhere if it is a hint, and gives None if it is a
figure. A worker loads this first, so at the top it imports only from the standard library.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import mmap
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import subprocess

    import psutil

# The machine.


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> tuple[str | None, list[str]]:
    """Its name and its features, as far as the system tells them."""
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        for line in file.read().partition("\n\n")[0].splitlines():
            key, _, value = line.partition(":")
            fields[key.strip().lower()] = value.strip()
    return fields.get("model name"), (fields.get("flags") or fields.get("features") or "").split()


# Files.


def share_lock(file: IO[bytes]) -> None:
    """Holds until the file is closed. Some network file systems have no locks, and there this does nothing."""
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH)


def lock_alone(file: IO[bytes]) -> None:
    """Raises OSError at once if another has a lock, or if there are none to be had."""
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def mapped(path: str | os.PathLike[str]) -> Iterator[mmap.mmap]:
    """The contents of a file that is not empty."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        yield contents


# Processes.


def start_group(command: str | Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a process that `kill_group` can end together with whatever it starts. The options are those of Popen."""
    import subprocess

    return subprocess.Popen(command, start_new_session=True, **options)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
        os.killpg(leader, signal.SIGKILL)


def die_with_parent(lifeline: int) -> None:
    """Has this process group killed when the parent's end of the pipe closes."""
    import threading

    os.set_inheritable(lifeline, False)
    if hasattr(fcntl, "F_SETSIG"):
        # Linux sends the signal itself, so this works even while a runtime hangs with the GIL held.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        kill_group(os.getpgrp())

    threading.Thread(target=watch, daemon=True).start()


def leave_no_core_dumps() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def go_first_when_memory_runs_out() -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def in_a_fork(work: Callable[[], int], log: str, seconds: int) -> int:
    """Calls `work` in a copy of this process, which prints to the file `log` and gets SIGALRM after `seconds`.

    Returns what it returned, 1 if it raised, or minus the signal that ended it.
    """
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    status = 1
    try:
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        signal.alarm(seconds)
        status = work()
        sys.stdout.flush()
    finally:
        os._exit(status)


def after_fork(forget: Callable[[], None]) -> None:
    """Has every forked copy of this process call that first."""
    os.register_at_fork(after_in_child=forget)


def loaded_libraries(pid: int) -> set[str] | None:
    """The files whose code a process has mapped."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        if psutil.LINUX:
            return {part.path for part in psutil.Process(pid).memory_maps(grouped=False) if "x" in part.perms}
    return None


# Resident memory. A limit on address space would not do: sanitizers and GPUs reserve terabytes.

# Going through every process takes milliseconds, so all who ask share one survey.
_SURVEY_SECONDS = 0.5


@functools.lru_cache(maxsize=None)
def machine_memory() -> int:
    """The bytes that this machine or container has."""
    from lockstep import _core

    return _core.machine_memory()


def resident(pid: int) -> int | None:
    """The bytes that a process holds, without the mapped files that the system can drop. It may have ended."""
    import psutil

    try:
        return _resident(psutil.Process(pid))
    except (psutil.Error, OSError):
        return None


@functools.lru_cache(maxsize=None)
def tells_resident_memory() -> bool:
    return bool(resident(os.getpid()))


def kill_descendants_past(pid: int, limit: int) -> None:
    """Of the processes that this one had started a moment ago, directly or not, kills each that holds more bytes."""
    import psutil

    children = _children_of_all(time.monotonic() // _SURVEY_SECONDS)
    found = list(children.get(pid, ()))
    for process in found:
        found += [child for child in children.get(process.pid, ()) if child not in found]
        with contextlib.suppress(psutil.Error):
            if _resident(process) > limit:
                process.kill()


def _resident(process: psutil.Process) -> int:
    info = process.memory_info()
    return int(info.rss - getattr(info, "shared", 0))


@functools.lru_cache(maxsize=1)
def _children_of_all(moment: float) -> dict[int, list[psutil.Process]]:
    import psutil

    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process)
    return children


# Address space.


def address_limit() -> int | None:
    """The bytes that this process may map, if the system limits them, as under `ulimit -v`."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((value for value in limits if value != resource.RLIM_INFINITY), default=None)


def spare_address_space() -> None:
    """Under such a limit, keeps libraries from reserving what the model needs. It must come before numpy is loaded."""
    if address_limit() is None:
        return
    # OpenBLAS reserves a stack and a buffer of 32 MiB or more for each core as it loads, and exits if it cannot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc reserves 64 MiB for the heap of each thread. It has read the variable by now, so that is for our workers.
    if "MALLOC_ARENA_MAX" not in os.environ:
        os.environ["MALLOC_ARENA_MAX"] = "1"
        add_no_heaps()


# The C heap. The system's clearing of the memory that it takes can cost more than a model's arithmetic.

_HUGE_PAGES = "glibc.malloc.hugetlb"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Blocks under these sizes are reused, and twice as much may lie free. glibc itself goes up to the first.
_USUAL_BYTES = 32 << 20
_KEPT_BYTES = 520 << 20

_keeping = False


def ask_for_huge_pages(environment: MutableMapping[str, str]) -> None:
    """For a process that is yet to start, unless the user has chosen."""
    tunables = environment.get("GLIBC_TUNABLES", "")
    if _HUGE_PAGES not in tunables:
        environment["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")


def add_no_heaps() -> None:
    """From now on new threads share the heaps that there are, so that each reuses what another has freed."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def keep_freed_memory(keep: bool) -> None:
    """Starts keeping large blocks for reuse, or stops and gives them back."""
    global _keeping
    if keep == _keeping:
        return
    _keeping = keep
    size = _KEPT_BYTES if keep else _USUAL_BYTES
    if _call_glibc("mallopt", _M_MMAP_THRESHOLD, size):
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, 2 * size)
    if not keep:
        give_back_freed_memory()


def give_back_freed_memory() -> None:
    _call_glibc("malloc_trim", _USUAL_BYTES)


def _call_glibc(name: str, *arguments: int) -> int:
    """0 where the C library lacks the function. Each argument fills a register, so it does for an int or a size_t."""
    import ctypes

    function = getattr(ctypes.CDLL(None), name, None)
    return int(function(*map(ctypes.c_long, arguments))) if function else 0
