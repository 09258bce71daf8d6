"""`lockstep runtimes`."""

from __future__ import annotations

import argparse
from typing import NamedTuple

from lockstep._util.text import printable
from lockstep.errors import LockstepError
from lockstep.runtimes import Runtime, catalog, resolve

_FOOTER = (
    "Choose one with `lockstep check MODEL --runtime NAME`. NAME:VARIANT picks a provider or a device, as in\n"
    "onnxruntime:webgpu or the chain onnxruntime:tensorrt,cuda, and NAME@PYTHON runs it in another environment.\n"
    "command:PATH is any program of yours."
)


class _Row(NamedTuple):
    name: str
    version: str
    note: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="try only these, such as onnxruntime:cuda or onnxruntime@PYTHON"
    )


def run(args: argparse.Namespace) -> int:
    # Each is really loaded, so that a broken one shows as such. All the workers start before any is asked.
    if args.names:
        rows = [_loaded(runtime) for runtime in list(map(resolve, args.names))]
    else:
        names = [*catalog.BUILT_IN, *sorted(catalog.plug_ins())]
        names = [name for name in names if name != "command"]  # There is nothing to load until a program is named.
        started = {name: resolve(name) for name in names if name not in catalog.BUILT_IN or catalog.is_installed(name)}
        rows = [_listed(name, started.get(name)) for name in names]
    table = [_Row(*map(printable, row)) for row in [_Row("NAME", "VERSION", ""), *rows]]
    name_width, version_width = (max(len(row[column]) for row in table) for column in (0, 1))
    for name, version, note in table:
        print(f"{name:{name_width}}  {version:{version_width}}  {note}".rstrip())
    if not args.names:
        print(f"\n{_FOOTER}")
    return 0


def _listed(name: str, runtime: Runtime | None) -> _Row:
    if runtime is None:
        return _Row(name, "not installed", catalog.install_command(name))
    try:
        return _loaded(runtime)
    except LockstepError as error:
        return _Row(name, "broken", str(error))


def _loaded(runtime: Runtime) -> _Row:
    built_in = catalog.BUILT_IN.get(runtime.name.partition("@")[0].partition(":")[0])
    with runtime:
        notes = [built_in.summary if built_in else "a plug-in"]
        notes += [f"{key}: {text}" for key, text in runtime.environment().items() if key in ("providers", "devices")]
        return _Row(runtime.name, runtime.version(), "; ".join(notes))
