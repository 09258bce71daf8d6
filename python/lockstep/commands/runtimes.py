"""`lockstep runtimes`."""

from __future__ import annotations

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from lockstep._text import printable
from lockstep.errors import LockstepError
from lockstep.runtimes import catalog, resolve

_FOOTER = (
    "Choose one with `lockstep check MODEL --runtime NAME`. NAME:VARIANT picks a provider or a device, as in\n"
    "onnxruntime:cuda, and NAME@PYTHON runs it in another environment."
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
    # Each is really loaded, in a worker of its own, so one that is installed but broken shows as such.
    with ThreadPoolExecutor() as pool:
        if args.names:
            rows = list(pool.map(_loaded, args.names))
        else:
            rows = list(pool.map(_listed, [*catalog.BUILT_IN, *sorted(catalog.plug_ins())]))
    table = [_Row(*map(printable, row)) for row in [_Row("NAME", "VERSION", ""), *rows]]
    name_width, version_width = (max(len(row[column]) for row in table) for column in (0, 1))
    for name, version, note in table:
        print(f"{name:{name_width}}  {version:{version_width}}  {note}".rstrip())
    if not args.names:
        print(f"\n{_FOOTER}")
    return 0


def _listed(name: str) -> _Row:
    if name in catalog.BUILT_IN and not catalog.is_installed(name):
        return _Row(name, "not installed", catalog.install_command(name))
    try:
        return _loaded(name)
    except LockstepError as error:
        return _Row(name, "broken", str(error))


def _loaded(name: str) -> _Row:
    built_in = catalog.BUILT_IN.get(name.partition("@")[0].partition(":")[0])
    with resolve(name) as runtime:
        notes = [built_in.summary if built_in else "a plug-in"]
        notes += [f"{key}: {text}" for key, text in runtime.environment().items() if key in ("providers", "devices")]
        return _Row(name, runtime.version(), "; ".join(notes))
