"""The two commands that came with Caffe2, with their flags."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence

from lockstep import _core
from lockstep._cli import _limits, _progress
from lockstep._cli._guard import guarded
from lockstep._cli.convert import conclude
from lockstep._convert.converting import ConversionJob, claim_outputs
from lockstep._inputs.stated import Stated
from lockstep._model.loading import to_model
from lockstep._model.sources import model_files
from lockstep._util.files import to_path
from lockstep.errors import LockstepError

_EXAMPLE = '{"X": [1, [2, 2]]}'


def caffe2_to_onnx(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="convert-caffe2-to-onnx", description="Convert a Caffe2 net to ONNX.")
    parser.add_argument("net", metavar="CAFFE2_NET", help="the predict net")
    parser.add_argument("--caffe2-net-name", default="", metavar="NAME", help="a name for the graph")
    parser.add_argument("--caffe2-init-net", metavar="FILE", help="the init net, which holds the weights")
    parser.add_argument("--value-info", metavar="JSON", help=f"ONNX's element type and a shape by input: {_EXAMPLE}")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write the ONNX model")
    _limits.add_arguments(parser)
    args = parser.parse_args(argv)

    def work() -> int:
        files = [to_path(path) for path in (args.net, args.caffe2_init_net) if path is not None]
        paths = [to_path(args.output)]
        claim_outputs(paths, "onnx", model_files(files))
        with _progress.showing("Converting"):
            model = _core.import_model(
                "caffe2",
                files,
                inputs=_parse_value_info(args.value_info or "{}"),
                dynamic_batch=False,
                list_initializers=True,
                name=args.caffe2_net_name.encode(errors="replace").decode(),
            )
            conversion = ConversionJob("caffe2", files, "onnx", paths).carry_out(model, model)
        return conclude(conversion)

    return guarded(parser.prog, work, args)


def onnx_to_caffe2(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="convert-onnx-to-caffe2", description="Convert an ONNX model to Caffe2.")
    parser.add_argument("model", metavar="ONNX_MODEL", help="an ONNX file or archive")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write the predict net")
    parser.add_argument("--init-net-output", required=True, metavar="FILE", help="where to write the init net")
    _limits.add_arguments(parser)
    args = parser.parse_args(argv)

    def work() -> int:
        paths = [to_path(args.output), to_path(args.init_net_output)]
        claim_outputs(paths, "caffe2", model_files(args.model))
        with _progress.showing("Converting"):
            model = to_model(args.model)
            conversion = ConversionJob("onnx", [args.model], "caffe2", paths).carry_out(model, model)
        return conclude(conversion)

    return guarded(parser.prog, work, args)


def _parse_value_info(text: str) -> list[Stated]:
    """A size that is a string or null is left open."""

    def number(value: object) -> int:
        if type(value) is not int or not 0 <= value < 2**31:
            raise ValueError
        return value

    try:
        return [
            (
                name.encode().decode(),
                number(dtype),
                [-1 if s is None or isinstance(s, str) else number(s) for s in shape],
            )
            for name, (dtype, shape) in json.loads(text).items()
        ]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise LockstepError(
            f"the value info must give each input's ONNX element type and shape, as in --value-info '{_EXAMPLE}'"
        ) from None
