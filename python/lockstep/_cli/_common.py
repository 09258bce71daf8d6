"""The flags and the terminal output that several commands share."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable
from typing import Any

from lockstep import _core
from lockstep._cli import _paths, _preprocessing, _units
from lockstep._cli._streams import is_terminal
from lockstep._inputs.gathering import DataSets, gather, parse_shapes
from lockstep._model.loading import to_model
from lockstep._util.text import printable
from lockstep.errors import LockstepError

_COLOURS = {"OK": 32, "IMPRECISE": 33, "INCOMPLETE": 33, "WRONG": 31, "FAILED": 31}


def whole_number(text: str) -> int:
    """For counts and seeds."""
    if not (text.isascii() and text.isdigit() and int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not '{text}'")
    return int(text)


def seconds(text: str) -> float:
    """A plain number, or a time with its unit."""
    try:
        return float(text)
    except ValueError:
        return _units.duration(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    summary = "an ONNX file, an archive, a test case, or a model to convert"
    _paths.add_source(parser, "model", "model", metavar="MODEL", help=summary)


class _Files(argparse.Action):
    """Leaves one path as it is, and makes a list of several."""

    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, path: Any, flag: Any = None) -> None:
        earlier = getattr(args, self.dest)
        setattr(
            args,
            self.dest,
            path if earlier is None else [earlier, path] if isinstance(earlier, str) else [*earlier, path],
        )


def add_files(parser: argparse.ArgumentParser, flag: str, summary: str, kind: str = "inputs") -> None:
    """A flag for files of values, which may be repeated."""
    summary += "; repeat it for several files"
    _paths.add_source(parser, kind, flag, action=_Files, metavar="[NAME=]PATH", help=summary)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    add_files(parser, "--inputs", "a file of tensors, a table, an image, a text or a sound, or a folder of them")
    _preprocessing.add_arguments(parser)
    parser.add_argument(
        "--shape", action="append", default=[], metavar="[NAME=]1x3x224x224", help="the shape of a generated input"
    )
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N", help="the seed of generated inputs")


def add_effort(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="generate one set of inputs, and not a few")
    parser.add_argument("--thorough", action="store_true", help="generate more sets, and give any search more time")


def add_sampling(parser: argparse.ArgumentParser, *, one_model: bool = True) -> None:
    """The flags that choose the sets of inputs."""
    add_effort(parser)
    parser.add_argument("--samples", type=whole_number, metavar="N", help="generate N sets of inputs")
    summary = "feed a model's state back N times (default: 2 for a cache)"
    parser.add_argument("--steps", type=whole_number, metavar="N", help=summary)
    if one_model:
        summary = "an output that is the next value of an input; may be repeated"
        parser.add_argument("--state", action="append", default=[], metavar="INPUT=OUTPUT", help=summary)
        parser.add_argument("--data-set", type=whole_number, metavar="N", help="use only the set of this number")


def sampling_from(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_sampling`, and the seed, as Python's functions take them."""
    keywords = {name: getattr(args, name) for name in ("quick", "thorough", "samples", "steps", "seed")}
    if "state" in args:
        keywords |= {"state": parse_options(args.state, "--state", "INPUT=OUTPUT"), "data_set": args.data_set}
    return keywords


def add_fail_on(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fail-on", choices=["wrong", "imprecise"], default="wrong", help="the least that exits 1")


def add_budget(parser: argparse.ArgumentParser) -> None:
    summary = "for the searches on each set of inputs, such as 90s or 10m; the report says what they left undone"
    parser.add_argument("--budget", type=_units.duration, metavar="TIME", help=summary)


def add_reproducers(parser: argparse.ArgumentParser, subject: str) -> None:
    _paths.add_output(parser, "folder", "--reproducer", metavar="DIR", help=f"write a small test case for {subject}")
    parser.add_argument("--anonymize", action="store_true", help="strip names and metadata from the reproducers")


def model_from(args: argparse.Namespace) -> _core.Model:
    """The model of `add_model`. One that is not ONNX takes its shapes from the flags of `add_inputs`."""
    return to_model(args.model, inputs=args.inputs, shapes=parse_shapes(args.shape))


def inputs_from(args: argparse.Namespace, model: _core.Model) -> DataSets:
    """The inputs that the flags of `add_model` and `add_inputs` ask for."""
    inputs = _preprocessing.inputs_of(args)
    return gather(model, inputs, source=args.model, shapes=parse_shapes(args.shape), seed=args.seed)


class _OneRuntime(argparse.Action):
    """The last one counts, as with any flag. Whoever names two may think that both are judged."""

    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, name: Any, flag: Any = None) -> None:
        if getattr(args, "runtime_was_given", False) and args.runtime != name:
            warning = f"'{name}' replaces the runtime '{args.runtime}'; `lockstep suite` checks several"
            print(printable(f"{parser.prog}: warning: {warning}"), file=sys.stderr)
        args.runtime, args.runtime_was_given = name, True


def add_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        action=_OneRuntime,
        default="onnxruntime",
        metavar="NAME",
        help="see `lockstep runtimes` (default: onnxruntime)",
    )
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    """An option may name a file, such as a library of operators."""
    _paths.add_source(
        parser, "file", "--option", action="append", default=[], metavar="KEY=VALUE", help="an option of the runtime"
    )
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help="for each load and each run of the runtime")


class _InOrder(argparse.Action):
    """Keeps --runtime and --option in one list, since an option belongs to the runtime before it."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        namespace.choices = [*namespace.choices, (self.const, value)]


def add_runtimes(parser: argparse.ArgumentParser, *, default: str) -> None:
    for kind, metavar, text in (
        ("runtime", "NAME", f"see `lockstep runtimes`; may be repeated (default: {default})"),
        ("option", "KEY=VALUE", "an option of the runtime before it, or of all if none is"),
    ):
        _paths.add_source(
            parser,
            "file",
            f"--{kind}",
            action=_InOrder,
            dest="choices",
            const=kind,
            default=[],
            metavar=metavar,
            help=text,
        )


def runtimes_from(args: argparse.Namespace) -> tuple[list[tuple[str, dict[str, str]]], dict[str, str]]:
    """The runtimes of `add_runtimes`, each with its own options, and the options of them all."""
    shared: dict[str, str] = {}
    runtimes: list[tuple[str, dict[str, str]]] = []
    for kind, value in args.choices:
        if kind == "runtime":
            runtimes.append((value, {}))
        else:
            (runtimes[-1][1] if runtimes else shared).update(parse_options([value]))
    return runtimes, shared


def parse_options(flags: Iterable[str], name: str = "--option", form: str = "KEY=VALUE") -> dict[str, str]:
    options = {}
    for flag in flags:
        key, equals, value = flag.partition("=")
        if not (key and equals):
            raise LockstepError(f"{name} '{flag}' must be {form}")
        options[key] = value
    return options


def print_verdict(text: str) -> None:
    """Prints a report, and colours its first word on a terminal."""
    verdict, space, rest = text.partition(" ")
    if verdict in _COLOURS and is_terminal(sys.stdout) and not os.environ.get("NO_COLOR"):
        verdict = f"\x1b[1;{_COLOURS[verdict]}m{verdict}\x1b[0m"
    print(verdict + space + rest)
