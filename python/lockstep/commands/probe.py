"""`lockstep probe`."""

from __future__ import annotations

import argparse
import shlex

from lockstep import _core
from lockstep._loading import to_model, to_path
from lockstep._text import counted, printable
from lockstep.commands import _common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    parser.add_argument("--output", "-o", default="probe.onnx", metavar="FILE", help="default: probe.onnx")


def run(args: argparse.Namespace) -> int:
    exposed = _core.expose_all(to_model(args.model))
    exposed.save(to_path(args.output))
    command = ["lockstep", "check", args.model, "--inputs", "inputs.npz", "--outputs", "recorded.npz"]
    print(printable(f"Wrote {args.output}, with {counted(len(exposed.output_names), 'output')}."))
    print("Run it where the numbers go wrong, and save its inputs and all its outputs by name.")
    print("\n" + printable(f"Next: {shlex.join(command)}"))
    return 0
