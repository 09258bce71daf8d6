"""`lockstep convert`."""

from __future__ import annotations

import argparse

from lockstep import _core
from lockstep._cli import _common, _preprocessing, _progress
from lockstep._convert.converting import Conversion, convert
from lockstep._inputs.gathering import parse_shapes
from lockstep.errors import LockstepError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="+", metavar="SOURCE", help="a model's files in any order, or their folder")
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="where to write the model")
    parser.add_argument("--to", choices=_core.format_names(), help="the format to write (default: onnx)")
    parser.add_argument(
        "--opset", type=_common.whole_number, metavar="N", help=f"from 13 up (default: {_core.DEFAULT_OPSET})"
    )
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=1x3x224x224", help="the shape of an input"
    )
    parser.add_argument("--type", action="append", default=[], metavar="NAME=int32", help="the type of an input")
    _common.add_files(parser, "--inputs", "inputs by name: they give shapes and types, and are run")
    _preprocessing.add_arguments(parser)
    parser.add_argument("--expected", metavar="FILE", help="the right outputs for those inputs")
    parser.add_argument("--static-batch", action="store_true", help="keep the first axis of the inputs as it is given")
    parser.add_argument("--no-check", action="store_true", help="do not run or compare the result")
    parser.add_argument("--seed", type=_common.whole_number, default=0, metavar="N", help="of generated inputs")
    _common.add_effort(parser)


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Converting"):
        conversion = convert(
            args.source,
            args.output,
            to=args.to,
            opset=args.opset,
            shapes=parse_shapes(args.shape),
            types=dict(map(_parse_type, args.type)),
            inputs=args.inputs,
            expected=args.expected,
            dynamic_batch=not args.static_batch,
            check=not args.no_check,
            seed=args.seed,
            quick=args.quick,
            thorough=args.thorough,
            **_preprocessing.keywords(args),
        )
    return conclude(conversion)


def conclude(conversion: Conversion) -> int:
    """Prints what was compared, and returns the exit code."""
    _common.print_verdict(str(conversion))
    return conversion.exit_code


def _parse_type(flag: str) -> tuple[str, str]:
    name, _, dtype = flag.rpartition("=")
    if not name:
        raise LockstepError(f"--type '{flag}' must be a name and a type, such as ids=int32")
    return name, dtype
