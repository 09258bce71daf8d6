"""Runs a checkpoint on real MXNet."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from lockstep._process.remote import serve_function

os.environ.setdefault("OMP_NUM_THREADS", "1")  # OpenMP's spinning threads all but stall on a busy machine.
from lockstep.runtimes.adapters import mxnet_checkpoint


def run(feeds: dict[str, Any], *paths: str) -> list[Any]:
    if not paths:
        return []
    symbol, *parameters = sorted((Path(path).read_bytes() for path in paths), key=lambda b: b[:64].lstrip()[:1] != b"{")
    # oneDNN refuses some settings and approximates more than MXNet's own kernels do, but the RNN fails without it.
    if b'"RNN"' not in symbol and b'"_npx_rnn"' not in symbol:
        os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    return mxnet_checkpoint.run(symbol.decode(), b"".join(parameters), feeds)


def serve(connection: int) -> None:
    serve_function(connection, run, mxnet_checkpoint.cause)
