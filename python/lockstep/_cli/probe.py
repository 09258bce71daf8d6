"""`lockstep probe`."""

from __future__ import annotations

import argparse
import shlex

from lockstep import _core
from lockstep._cli import _common, _paths, _progress
from lockstep._model.loading import to_model
from lockstep._util.files import to_path
from lockstep._util.outputs import current_outputs
from lockstep._util.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    _paths.add_output(
        parser, "an ONNX model", "--output", "-o", default="probe.onnx", metavar="FILE", help="default: probe.onnx"
    )


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Writing the model"), current_outputs() as outputs:
        exposed = _core.expose_all(to_model(args.model))
        with outputs.staged([to_path(args.output)]) as (path,):
            exposed.save(path)
    command = ["lockstep", "check", args.model, "--inputs", "inputs.npz", "--outputs", "recorded.npz"]
    print(printable(f"Wrote {args.output}, with {counted(len(exposed.output_names), 'output')}."))
    print("Run it where the numbers go wrong, and save its inputs and all its outputs by name.")
    print("\n" + printable(f"Next: {shlex.join(command)}"))
    return 0
