"""Runs a checkpoint on real MXNet: `python run_mxnet.py INPUTS.npz OUTPUTS.npz SYMBOL [PARAMS]`."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("OMP_NUM_THREADS", "1")  # OpenMP's spinning threads all but stall on a busy machine.
# By its path, since this interpreter need not have Lockstep.
checkpoint = runpy.run_path(str(Path(__file__).parents[2] / "runtimes" / "adapters" / "mxnet_checkpoint.py"))


def main(inputs: str, outputs: str, *paths: str) -> None:
    symbol, *parameters = sorted((Path(path).read_bytes() for path in paths), key=lambda b: b[:64].lstrip()[:1] != b"{")
    # oneDNN refuses some settings and approximates more than MXNet's own kernels do, but the RNN fails without it.
    if b'"RNN"' not in symbol and b'"_npx_rnn"' not in symbol:
        os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    with np.load(inputs) as arrays:
        feeds = {str(name): arrays[f"arr_{i + 1}"] for i, name in enumerate(arrays["arr_0"])}
    np.savez(outputs, *checkpoint["run"](symbol.decode(), b"".join(parameters), feeds))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except RuntimeError as error:
        sys.exit(checkpoint["cause"](error))
