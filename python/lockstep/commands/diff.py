"""`lockstep diff`."""

from __future__ import annotations

import argparse

from lockstep.commands import _common, _comparing
from lockstep.comparing.diffing import diff
from lockstep.inputs import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original", metavar="A", help="an ONNX file, an archive or a test case's folder")
    parser.add_argument("copy", metavar="B", help="the same model after simplifying, quantising or halving")
    _comparing.add_arguments(parser, "accept outputs that are off by up to this share of their largest value")


def run(args: argparse.Namespace) -> int:
    with _common.progress_bar():
        report = diff(
            args.original,
            args.copy,
            args.inputs,
            shapes=parse_shapes(args.shape),
            samples=args.samples,
            seed=args.seed,
            max_error=args.max_error,
        )
    return _comparing.finish(args, report)
