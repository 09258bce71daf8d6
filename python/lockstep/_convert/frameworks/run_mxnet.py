"""Runs a checkpoint on real MXNet."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from lockstep._process.remote import serve_function

os.environ.setdefault("OMP_NUM_THREADS", "1")  # OpenMP's spinning threads all but stall on a busy machine.
from lockstep.runtimes.adapters import mxnet_checkpoint


def _needs_one_dnn(node: dict[str, Any]) -> bool:
    """MXNet has no CPU kernel of its own for these."""
    kernel = node.get("attrs", node.get("attr", {})).get("kernel", "")
    is_volume = len(re.findall(r"\d+", kernel)) == 3
    return node["op"] in ("RNN", "_npx_rnn") or (node["op"] in ("Deconvolution", "_npx_deconvolution") and is_volume)


def run(feeds: dict[str, Any], *paths: str) -> list[Any]:
    if not paths:
        return []
    symbol, *parameters = sorted((Path(path).read_bytes() for path in paths), key=lambda b: b[:64].lstrip()[:1] != b"{")
    # oneDNN refuses some settings, and approximates more than MXNet's own kernels do.
    if not any(map(_needs_one_dnn, json.loads(symbol)["nodes"])):
        os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    return mxnet_checkpoint.run(symbol.decode(), b"".join(parameters), feeds)


def serve(connection: int) -> None:
    # MXNet logs on every run, and its last line would pass for the cause of a crash.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    serve_function(connection, run, mxnet_checkpoint.cause)
