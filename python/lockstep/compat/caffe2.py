"""Stands in for `caffe2.python.onnx.bin.conversion`: Caffe2's two converters, as click commands."""

from __future__ import annotations

from collections.abc import Callable

import click

from lockstep._convert import caffe2_commands
from lockstep._convert.caffe2_commands import HELP
from lockstep._convert.converting import Conversion
from lockstep._util.text import printable
from lockstep.errors import LockstepError

__all__ = ["caffe2_to_onnx", "onnx_to_caffe2"]

_SETTINGS = {"help_option_names": ["-h", "--help"]}
_FILE = click.Path(allow_dash=True, readable=False)


class _BadInput(click.ClickException):
    exit_code = 2


@click.command(help=HELP["caffe2_to_onnx"], context_settings=_SETTINGS)
@click.argument("caffe2_net", type=_FILE)
@click.option("--caffe2-net-name", default="", help=HELP["net_name"])
@click.option("--caffe2-init-net", type=_FILE, help=HELP["init_net"])
@click.option("--value-info", help=HELP["value_info"])
@click.option("-o", "--output", required=True, type=_FILE, help=HELP["model_output"])
def caffe2_to_onnx(
    caffe2_net: str, caffe2_net_name: str, caffe2_init_net: str | None, value_info: str | None, output: str
) -> None:
    _run(lambda: caffe2_commands.caffe2_to_onnx(caffe2_net, caffe2_init_net, caffe2_net_name, value_info, output))


@click.command(help=HELP["onnx_to_caffe2"], context_settings=_SETTINGS)
@click.argument("onnx_model", type=_FILE)
@click.option("-o", "--output", required=True, type=_FILE, help=HELP["net_output"])
@click.option("--init-net-output", required=True, type=_FILE, help=HELP["init_net_output"])
def onnx_to_caffe2(onnx_model: str, output: str, init_net_output: str) -> None:
    _run(lambda: caffe2_commands.onnx_to_caffe2(onnx_model, output, init_net_output))


def _run(convert: Callable[[], Conversion]) -> None:
    try:
        conversion = convert()
    except (LockstepError, OSError) as error:
        raise _BadInput("\n  ".join(map(printable, str(error).split("\n")))) from error
    click.echo(str(conversion), err=caffe2_commands.takes_standard_output(conversion))
    if conversion.exit_code:
        click.get_current_context().exit(conversion.exit_code)
