"""`lockstep diff`."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _comparing, _paths, _preprocessing, _progress
from lockstep._compare.diffing import diff
from lockstep._inputs.gathering import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _paths.add_source(parser, "model", "original", metavar="A", help="an ONNX file, an archive or a test case's folder")
    _paths.add_source(
        parser, "model", "copy", metavar="B", help="the same model after simplifying, quantising or halving"
    )
    _comparing.add_arguments(parser, "accept outputs that are off by up to this share of their largest value")
    _common.add_budget(parser)


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Comparing the models"):
        report = diff(
            args.original,
            args.copy,
            args.inputs,
            shapes=parse_shapes(args.shape),
            **_common.sampling_from(args),
            max_error=args.max_error,
            budget=args.budget,
            **_preprocessing.keywords(args),
        )
    return _comparing.finish(args, report)
