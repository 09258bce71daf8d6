"""Resident memory, as Linux tells it. A limit on address space would not do: sanitizers and GPUs reserve terabytes."""

from __future__ import annotations

import functools
import os
import time

_PAGE = os.sysconf("SC_PAGE_SIZE")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Going through every process takes milliseconds, so all the workers share one survey.
_SURVEY_SECONDS = 0.5
_survey: tuple[float, dict[int, list[int]]] = (-_SURVEY_SECONDS, {})


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # The process may have ended.
        return b""


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


@functools.cache
def of_machine() -> int:
    """The bytes that this machine or container has."""
    limits = [int(word) for path in _CONTAINER_LIMITS for word in _read(path).split() if word.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * _PAGE, *limits])


def resident(pid: int) -> int:
    """The bytes that a process holds, without the mapped files that the system can drop."""
    pages = _read(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * _PAGE if pages else 0


def descendants(pid: int, *, fresh: bool = False) -> list[int]:
    """The processes that this one started, directly or not. Unless `fresh`, as they were a moment ago."""
    global _survey
    if fresh or time.monotonic() - _survey[0] > _SURVEY_SECONDS:
        _survey = time.monotonic(), _children_of_all()
    children = _survey[1]
    found = list(children.get(pid, ()))
    for process in found:
        found += [child for child in children.get(process, ()) if child not in found]
    return found


def _children_of_all() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, _entries("/proc")):
        # The state and the parent follow the name, which is in brackets and may hold anything.
        if fields := _read(f"/proc/{entry}/stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(entry))
    return children
