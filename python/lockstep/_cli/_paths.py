"""The arguments that name files. Each says what it is for, so that all are checked in one place, before the work."""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from lockstep._model.sources import model_files, named_paths, value_files
from lockstep._util.files import write_files, write_text
from lockstep._util.outputs import Outputs, current_outputs

# For each kind of argument that is read, the files that it stands for.
_READERS: dict[str, Callable[[object], Iterable[str]]] = {
    "model": model_files,
    "inputs": value_files,
    "recordings": functools.partial(value_files, role="output"),
    "file": lambda source: filter(os.path.isfile, named_paths(source)),
}
_REPORTS = {"json": "JSON", "junit": "JUnit XML", "html": "HTML"}


def _declare(parser: argparse.ArgumentParser, role: str, action: argparse.Action, kind: str) -> None:
    parser.set_defaults(**{role: {**(parser.get_default(role) or {}), action.dest: kind}})


def add_source(parser: argparse.ArgumentParser, kind: str, *flags: str, **options: Any) -> None:
    """An argument whose files are read: a "model", "inputs", "recordings" or any other "file"."""
    _declare(parser, "reads", parser.add_argument(*flags, **options), kind)


def add_output(parser: argparse.ArgumentParser, kind: str, *flags: str, **options: Any) -> None:
    """An argument that names a "folder" to write under, or a file of a kind that `Outputs` knows."""
    _declare(parser, "writes", parser.add_argument(*flags, **options), kind)


def add_reports(parser: argparse.ArgumentParser, **summaries: str) -> None:
    """Those of --json, --junit and --html that are given a summary."""
    for name, summary in summaries.items():
        add_output(parser, _REPORTS[name], f"--{name}", metavar="FILE", help=summary)


def add_node_data(parser: argparse.ArgumentParser) -> None:
    summary = "write each node's figures as node data for Model Explorer, a file for each"
    add_output(parser, "folder", "--node-data", metavar="DIR", help=summary)


def claim(outputs: Outputs, args: argparse.Namespace) -> None:
    """Raises unless every output can be written with no input lost."""
    for name, kind in getattr(args, "reads", {}).items():
        outputs.protect(_READERS[kind](getattr(args, name)))
    for name, kind in getattr(args, "writes", {}).items():
        if path := getattr(args, name):
            outputs.claim_folder(path) if kind == "folder" else outputs.claim_file(path, kind)


def write_reports(args: argparse.Namespace, **renderers: Callable[[], str]) -> None:
    """Writes each of `add_reports` that was asked for, whatever becomes of the others."""
    with current_outputs() as outputs:
        for name, render in renderers.items():
            if path := getattr(args, name):
                with outputs.attempt():
                    write_text(path, render())


def write_node_data(args: argparse.Namespace, render: Callable[[], dict[str, bytes]]) -> None:
    """Writes the files of `add_node_data`, if they were asked for."""
    if args.node_data:
        with current_outputs() as outputs, outputs.attempt():
            files = render()
            for name in files:
                outputs.claim_file(os.path.join(args.node_data, name))
            write_files(args.node_data, files)
