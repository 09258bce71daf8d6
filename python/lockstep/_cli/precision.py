"""`lockstep precision`."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _comparing, _preprocessing, _progress, _units
from lockstep._compare.accuracy import METRICS
from lockstep._compare.narrowing import DEFAULT_LIMITS, DEFAULT_MAX_ERROR, precision
from lockstep._compare.schemes import METHODS
from lockstep._inputs.gathering import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    parser.add_argument("--to", choices=list(DEFAULT_MAX_ERROR), default="float16", help="default: float16")
    summary = (
        "what --max-error limits in each output: its error as a share of its largest value (the default), 1 - cosine,"
        " the share of changed labels, or the divergence of its scores"
    )
    parser.add_argument("--metric", choices=list(METRICS), default="max", help=summary)
    summary = "write the model, once it has run within the limit"
    parser.add_argument("--output", metavar="PATH", help=summary)  # `precision` claims it.
    defaults = ", ".join(f"{limit} for {name}" for name, limit in (DEFAULT_MAX_ERROR | DEFAULT_LIMITS).items())
    _comparing.add_arguments(parser, f"the limit on the metric (default: {defaults})")
    _add_quantizing(parser.add_argument_group("for int8 and int4"))


def _add_quantizing(group: argparse._ArgumentGroup) -> None:
    summary = (
        "what is quantised: activations by calibrated ranges (the default for int8), by each run's, or only weights"
    )
    group.add_argument("--method", choices=METHODS, help=summary)
    summary = "the operators to quantise (default: all in a convolutional network, and else the products)"
    group.add_argument("--op-types", type=lambda text: text.split(","), metavar="Conv,MatMul", help=summary)
    group.add_argument("--per-tensor", action="store_true", help="give a weight one scale, not one for each channel")
    summary = "give weights 7 bits, for x86 processors without VNNI"
    group.add_argument("--reduce-range", action="store_true", help=summary)
    summary = "how many weights share a scale, with --method weights (default: 32)"
    group.add_argument("--block-size", type=_common.whole_number, metavar="N", help=summary)
    summary = "for ranking the nodes and shortening the list, such as 90s or 10m (default: 2m)"
    group.add_argument("--budget", type=_units.duration, metavar="TIME", help=summary)


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Searching for the nodes to keep in float32") as progress:
        report = precision(
            args.model,
            args.inputs,
            to=args.to,
            metric=args.metric,
            max_error=args.max_error,
            output=args.output,
            method=args.method,
            op_types=args.op_types,
            per_tensor=args.per_tensor,
            reduce_range=args.reduce_range,
            block_size=args.block_size,
            budget=args.budget,
            shapes=parse_shapes(args.shape),
            progress=progress,
            **_common.sampling_from(args),
            **_preprocessing.keywords(args),
        )
    return _comparing.finish(args, report)
