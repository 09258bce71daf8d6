"""The work of the two commands that came with Caffe2, for the command line and for click.

Like Caffe2's own, they write through an output file that exists, and take `-` for standard input and output.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator

from lockstep import _core
from lockstep._convert.converting import Conversion, ConversionJob, claim_outputs
from lockstep._inputs.stated import Stated
from lockstep._model.loading import to_model
from lockstep._model.sources import model_files
from lockstep._util.files import to_path
from lockstep._util.outputs import STANDARD_STREAM, current_outputs, is_standard_output
from lockstep.errors import LockstepError

_EXAMPLE = '{"X": [1, [2, 2]]}'

HELP = {
    "caffe2_to_onnx": "Convert a Caffe2 net to ONNX.",
    "net_name": "a name for the graph",
    "init_net": "the init net, which holds the weights",
    "value_info": f"ONNX's element type and a shape by input: {_EXAMPLE}",
    "model_output": "where to write the ONNX model, or - for standard output",
    "onnx_to_caffe2": "Convert an ONNX model to Caffe2.",
    "net_output": "where to write the predict net, or - for standard output",
    "init_net_output": "where to write the init net, or - for standard output",
}


def caffe2_to_onnx(net: str, init_net: str | None, name: str, value_info: str | None, output: str) -> Conversion:
    """Keeps the shapes of the value info as they are, and lists the initializers among the inputs."""
    with _files([net] if init_net is None else [net, init_net], [output], "onnx") as (files, paths):
        model = _core.import_model(
            "caffe2",
            files,
            inputs=_parse_value_info(value_info or "{}"),
            dynamic_batch=False,
            list_initializers=True,
            name=name.encode(errors="replace").decode(),
        )
        return ConversionJob("caffe2", files, "onnx", paths).carry_out(model, model)


def onnx_to_caffe2(source: str, output: str, init_net_output: str) -> Conversion:
    with _files([source], [output, init_net_output], "caffe2") as (files, paths):
        model = to_model(files[0])
        return ConversionJob("onnx", files, "caffe2", paths).carry_out(model, model)


def takes_standard_output(conversion: Conversion) -> bool:
    """Whether a model went to standard output, so that the report must not."""
    return any(map(is_standard_output, conversion.files))


@contextlib.contextmanager
def _files(sources: list[str], targets: list[str], target_format: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the files to read and the claimed paths to write. Standard input is read into a file of its own."""
    sources, targets = list(map(to_path, sources)), list(map(to_path, targets))
    if sources.count(STANDARD_STREAM) > 1:
        raise LockstepError("only one of the two nets can come from standard input")
    if sum(map(is_standard_output, targets)) > 1 and targets != [os.devnull] * 2:
        raise LockstepError("only one of the two nets can go to standard output")
    with current_outputs() as outputs, tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        outputs.write_through = True
        claim_outputs(targets, target_format, model_files([path for path in sources if path != STANDARD_STREAM]))
        piped = os.path.join(folder, "input")
        if STANDARD_STREAM in sources:
            with open(piped, "wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        try:
            yield [piped if path == STANDARD_STREAM else path for path in sources], targets
        except LockstepError as error:
            error.args = (str(error).replace(piped, "standard input"),)
            raise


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
