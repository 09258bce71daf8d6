"""Resident memory. A limit on address space would not do: sanitizers and GPUs reserve terabytes."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path

import psutil

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# Going through every process takes milliseconds, so all the workers share one survey.
_SURVEY_SECONDS = 0.5


@functools.cache
def of_machine() -> int:
    """The bytes that this machine or container has."""
    words = (path.read_text().strip() for path in _CONTAINER_LIMITS if os.access(path, os.R_OK))
    return min([int(psutil.virtual_memory().total), *map(int, filter(str.isdigit, words))])


def resident(process: psutil.Process) -> int:
    """The bytes that a process holds, without the mapped files that the system can drop."""
    try:
        info = process.memory_info()
    except psutil.Error:  # It may have ended.
        return 0
    return int(info.rss - getattr(info, "shared", 0))


def descendants(process: psutil.Process) -> list[psutil.Process]:
    """The processes that this one had started a moment ago, directly or not."""
    children = _children_of_all(time.monotonic() // _SURVEY_SECONDS)
    found = list(children.get(process.pid, ()))
    for each in found:
        found += [child for child in children.get(each.pid, ()) if child not in found]
    return found


@functools.lru_cache(maxsize=1)
def _children_of_all(moment: float) -> dict[int, list[psutil.Process]]:
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process)
    return children
