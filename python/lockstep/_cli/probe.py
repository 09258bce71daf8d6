"""`lockstep probe`."""

from __future__ import annotations

import argparse
import importlib.resources
import itertools
import os
import shlex

from lockstep import _core
from lockstep._check.probing import Limits, Prober, in_units
from lockstep._check.recordings import Fault
from lockstep._cli import _bisecting, _common, _paths, _progress
from lockstep._inputs.gathering import describe, gather, parse_shapes
from lockstep._model.loading import to_model
from lockstep._model.outline import Outline
from lockstep._util.files import to_path, write_text
from lockstep._util.outputs import current_outputs
from lockstep._util.text import counted, paragraphs
from lockstep.errors import LockstepError

_RECORDERS = {".py": "py", ".js": "mjs", ".mjs": "mjs", ".h": "h", ".hpp": "h"}
_MOST_INPUTS_SHOWN = 4


def _recorder(path: str) -> str:
    if os.path.splitext(path)[1].lower() not in _RECORDERS:
        raise argparse.ArgumentTypeError(f"expected a file such as record.py, record.mjs or record.h, not '{path}'")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    _paths.add_output(
        parser, "an ONNX model", "--output", "-o", default="probe.onnx", metavar="FILE", help="default: probe.onnx"
    )
    _bisecting.add_arguments(parser, probe="it", inputs="inputs like the device's, which give the tensors their sizes")
    parser.add_argument(
        "--shape", action="append", default=[], metavar="[NAME=]1x3x224x224", help="an input's shape on the device"
    )
    summary = "only this tensor or node, with * and ? as wildcards; may be repeated"
    parser.add_argument("--tensor", action="append", default=[], metavar="NAME", help=summary)
    summary = "the recordings so far: choose from the nodes that they show to be wrong"
    _paths.add_source(
        parser, "recordings", "--after", nargs="+", action="extend", default=[], metavar="RECORDING", help=summary
    )
    summary = "also write code that saves a run: Python, JavaScript or C++, as the suffix is .py, .mjs or .h"
    _paths.add_output(parser, "source code", "--recorder", type=_recorder, metavar="FILE", help=summary)


def run(args: argparse.Namespace) -> int:
    model = to_model(args.model, inputs=args.inputs, shapes=parse_shapes(args.shape))
    chooses = bool(args.tensor or args.after) or _bisecting.limits_from(args) != Limits()
    lines = _write_some(model, args) if chooses else _write_all(model, args)
    if args.recorder:
        name = f"recorder.{_RECORDERS[os.path.splitext(args.recorder)[1].lower()]}"
        source = importlib.resources.files("lockstep._check") / "recorders" / name
        write_text(args.recorder, source.read_text("utf-8"))
        lines.append(f"Wrote {args.recorder}, which saves a run.")

    if chooses or args.recorder:
        names = (f"recording{number}.npz" for number in itertools.count(len(args.after) + 1))
        recording = next(name for name in names if not os.path.lexists(name))
        same = ", on the same inputs" if args.after else ""
        lines.append(f"Run it where the numbers go wrong{same}, and save its inputs and outputs as {recording}.")
        command = _bisecting.command(["replay", args.model, *args.after, recording], args)
    else:
        lines.append("Run it where the numbers go wrong, and save its inputs and all its outputs by name.")
        command = shlex.join(["lockstep", "check", args.model, "--inputs", "inputs.npz", "--outputs", "recorded.npz"])
    print(paragraphs(lines, [f"Next: {command}"]))
    return 0


def _write_all(model: _core.Model, args: argparse.Namespace) -> list[str]:
    with _progress.showing("Writing the model"), current_outputs() as outputs:
        exposed = _core.expose_all(model)
        with outputs.staged([to_path(args.output)]) as (path,):
            exposed.save(path)
    return [f"Wrote {args.output}, with {counted(len(exposed.output_names), 'output')}."]


def _write_some(model: _core.Model, args: argparse.Namespace) -> list[str]:
    outline, limits = Outline(model), _bisecting.limits_from(args)
    prober, fault, feeds = Prober(outline), None, None
    prober.named(args.tensor)  # A slip of the pen is told before the work.
    if args.after:
        fault = _fault_in(outline, prober, args)
        feeds = fault.recording.feeds
    elif limits != Limits() or args.inputs or args.shape:
        feeds = gather(model, args.inputs, source=args.model, shapes=parse_shapes(args.shape)).feeds[0]
    with _progress.showing("Writing the model"), current_outputs() as outputs:
        if feeds is not None:
            prober.measure(feeds)
        names = prober.choose(limits, args.tensor, fault)
        with outputs.staged([to_path(args.output)]) as (path,):
            prober.save(names, path)

    own = len(model.output_names)
    where = f", in and around the {len(fault.nodes):,} nodes that hold the fault" if fault else ""
    lines = [f"Wrote {args.output}, with {counted(own + len(names), 'output')}: {len(names):,} added{where}."]
    if feeds and (size := prober.size_of(names)):
        inputs = [f"'{name}' {describe(name, value, None).type}" for name, value in feeds.items()]
        shown = ", ".join(inputs[:_MOST_INPUTS_SHOWN] + ["..."] * bool(inputs[_MOST_INPUTS_SHOWN:]))
        lines.append(f"They add {in_units(size)} to a recording, for {shown}.")
    return lines


def _fault_in(outline: Outline, prober: Prober, args: argparse.Namespace) -> Fault:
    _, fault = _bisecting.judge(outline, args.after, args)
    replay = _bisecting.command(["replay", args.model, *args.after], args)
    if fault is None:
        raise LockstepError(f"no recording is wrong, so there is nothing to narrow down: see `{replay}`")
    if not args.tensor and not prober.open_places(fault):
        raise LockstepError(f"no further recording could narrow the fault down: see `{replay}`")
    return fault
