"""Life under `ulimit -v`. Importing this, before numpy, keeps libraries from reserving what the model needs."""

from __future__ import annotations

import os
import resource


def limit() -> int | None:
    """The bytes that this process may map, if the system limits them."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((value for value in limits if value != resource.RLIM_INFINITY), default=None)


def _economise() -> None:
    # OpenBLAS reserves a stack and a buffer of 32 MiB or more for each core as it loads, and exits if it cannot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc reserves 64 MiB for the heap of each thread. It has read the variable by now, so that is for our workers.
    if "MALLOC_ARENA_MAX" not in os.environ:
        import ctypes

        os.environ["MALLOC_ARENA_MAX"] = "1"
        m_arena_max = -8
        getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)(m_arena_max, 1)


if limit() is not None:
    _economise()
