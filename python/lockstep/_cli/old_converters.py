"""The two commands that came with Caffe2, with their flags."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence

from lockstep._cli import _limits, _progress
from lockstep._cli._guard import guarded
from lockstep._cli.convert import conclude
from lockstep._convert import caffe2_commands
from lockstep._convert.caffe2_commands import HELP
from lockstep._convert.converting import Conversion


def caffe2_to_onnx(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="convert-caffe2-to-onnx", description=HELP["caffe2_to_onnx"])
    parser.add_argument("net", metavar="CAFFE2_NET", help="the predict net")
    parser.add_argument("--caffe2-net-name", default="", metavar="NAME", help=HELP["net_name"])
    parser.add_argument("--caffe2-init-net", metavar="FILE", help=HELP["init_net"])
    parser.add_argument("--value-info", metavar="JSON", help=HELP["value_info"])
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=HELP["model_output"])
    return _run(
        parser,
        argv,
        lambda args: caffe2_commands.caffe2_to_onnx(
            args.net, args.caffe2_init_net, args.caffe2_net_name, args.value_info, args.output
        ),
    )


def onnx_to_caffe2(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="convert-onnx-to-caffe2", description=HELP["onnx_to_caffe2"])
    parser.add_argument("model", metavar="ONNX_MODEL", help="an ONNX file or archive")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=HELP["net_output"])
    parser.add_argument("--init-net-output", required=True, metavar="FILE", help=HELP["init_net_output"])
    return _run(
        parser, argv, lambda args: caffe2_commands.onnx_to_caffe2(args.model, args.output, args.init_net_output)
    )


def _run(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, convert: Callable[[argparse.Namespace], Conversion]
) -> int:
    _limits.add_arguments(parser)
    args = parser.parse_args(argv)

    def work() -> int:
        with _progress.showing("Converting"):
            conversion = convert(args)
        with contextlib.redirect_stdout(
            sys.stderr if caffe2_commands.takes_standard_output(conversion) else sys.stdout
        ):
            return conclude(conversion)

    return guarded(parser.prog, work, args)
