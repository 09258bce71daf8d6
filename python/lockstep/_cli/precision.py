"""`lockstep precision`."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _comparing, _preprocessing, _progress
from lockstep._compare.narrowing import DEFAULT_MAX_ERROR, precision
from lockstep._inputs.gathering import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    parser.add_argument("--to", choices=list(DEFAULT_MAX_ERROR), default="float16", help="default: float16")
    defaults = ", ".join(f"{limit} for {name}" for name, limit in DEFAULT_MAX_ERROR.items())
    _comparing.add_arguments(parser, f"allowed in each output, as a share of its largest value (default: {defaults})")


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Searching for the nodes to keep in float32"):
        report = precision(
            args.model,
            args.inputs,
            to=args.to,
            max_error=args.max_error,
            shapes=parse_shapes(args.shape),
            **_common.sampling_from(args),
            **_preprocessing.keywords(args),
        )
    return _comparing.finish(args, report)
