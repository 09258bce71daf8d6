"""How a worker's C heap takes memory from the system, whose clearing of it can cost more than a model's arithmetic.

All of this is for glibc, and does nothing elsewhere.
"""

from __future__ import annotations

import ctypes
from collections.abc import MutableMapping

_HUGE_PAGES = "glibc.malloc.hugetlb"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Blocks under these sizes are reused, and twice as much may lie free. glibc itself goes up to the first.
_USUAL_BYTES = 32 << 20
_KEPT_BYTES = 520 << 20

_keeping = False


def ask_for_huge_pages(environment: MutableMapping[str, str]) -> None:
    """For a process that is yet to start, unless the user has chosen."""
    tunables = environment.get("GLIBC_TUNABLES", "")
    if _HUGE_PAGES not in tunables:
        environment["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")


def keep_freed_memory(keep: bool) -> None:
    """Starts keeping large blocks for reuse, or stops and gives them back."""
    global _keeping
    if keep == _keeping:
        return
    _keeping = keep
    libc = ctypes.CDLL(None)
    if not (hasattr(libc, "mallopt") and hasattr(libc, "malloc_trim")):
        return
    size = _KEPT_BYTES if keep else _USUAL_BYTES
    if libc.mallopt(_M_MMAP_THRESHOLD, size):
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * size)
    if not keep:
        libc.malloc_trim(ctypes.c_size_t(_USUAL_BYTES))
