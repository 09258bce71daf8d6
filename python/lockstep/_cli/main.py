"""The `lockstep` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

from lockstep import _core
from lockstep._cli import _limits
from lockstep._cli._guard import BAD_INPUT, INTERRUPTED, guarded
from lockstep._util import VERSION
from lockstep._util.text import printable

# Each is a module beside this one, with `add_arguments(parser)` and `run(args) -> int`. Only the chosen one is
# imported.
COMMANDS = {
    "check": "judge whether a runtime computes a model correctly, node by node",
    "fuzz": "generate valid models and check a runtime on them, to find new bugs",
    "suite": "check every model under some folders on several runtimes, and group the findings",
    "run": "run a model, natively or exactly",
    "bench": "time a model on several runtimes, and profile it",
    "replay": "run test cases against their stored outputs, or judge a device's recordings",
    "convert": "convert a model to ONNX or from it, and check the result",
    "diff": "tell whether two models compute the same, and where they first part",
    "precision": "find the nodes to keep in float32 when a model goes to float16, int8 or int4",
    "probe": "write a model with its intermediates exposed, for recording elsewhere",
    "reduce": "shrink a model while a test of your own still fails",
    "runtimes": "list the runtimes that can be checked, with their versions",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        if "_ARGCOMPLETE" in os.environ:  # A shell is asking, and has put the arguments into COMP_LINE.
            from lockstep._cli import _completion

            _completion.answer(_parser(os.environ["COMP_LINE"].split()[1:]))
        args = _parse(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:  # Some commands take a second to import.
        return INTERRUPTED
    return guarded(f"lockstep {args.command}", lambda: int(args.run(args)), args)


class _PrintAndExit(argparse.Action):
    """Prints what `const` makes of the flag's values."""

    def __call__(self, parser: argparse.ArgumentParser, args: Any, values: Any, flag: Any = None) -> None:
        print(self.const(*values))
        parser.exit()


def _version() -> str:
    chosen = _core.chosen_instruction_set()
    sets = (f"{name} (in use)" if name == chosen else name for name in _core.compiled_instruction_sets())
    return f"lockstep {VERSION}\nONNX opsets: up to {_core.newest_opset()}\ninstruction sets: {', '.join(sets)}"


def _completion_script(shell: str) -> str:
    from lockstep._cli import _completion

    return _completion.script(shell)


def _parser(arguments: list[str]) -> argparse.ArgumentParser:
    """It has the flags of the command that the arguments begin with, and no other's."""
    parser = argparse.ArgumentParser(prog="lockstep", description="An engine and a referee for ONNX models.")
    summary = "print the version, the newest opset and the instruction sets of this build"
    parser.add_argument("--version", action=_PrintAndExit, const=_version, nargs=0, help=summary)
    summary = "print the script that makes a shell complete commands, flags and runtimes"
    shells = ["bash", "zsh", "fish"]
    parser.add_argument(
        "--completion", action=_PrintAndExit, const=_completion_script, nargs=1, choices=shells, help=summary
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    chosen = [name for name in arguments[:1] if name in COMMANDS]
    for name in chosen or COMMANDS:  # Building every parser takes longer than a small model takes to run.
        summary = COMMANDS[name]
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if chosen:
            module = importlib.import_module(f"lockstep._cli.{name}")
            module.add_arguments(subparser)
            if name != "runtimes":
                _limits.add_arguments(subparser)
            subparser.set_defaults(run=module.run, argv=arguments)
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _parser(arguments)
    if not arguments or arguments == ["help"]:
        parser.print_help(sys.stdout if arguments else sys.stderr)
        parser.exit(0 if arguments else BAD_INPUT)
    if arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        parser.error(printable(_no_such_command(arguments)))
    args, extra = parser.parse_known_args(arguments)
    if extra:
        parser.exit(BAD_INPUT, printable(_unrecognized(args, extra)) + "\n")
    return args


def _no_such_command(arguments: list[str]) -> str:
    import difflib
    import shlex

    word = arguments[0]
    close = difflib.get_close_matches(word, COMMANDS, n=1)
    meant = ["check", *arguments] if os.path.exists(word) else close + arguments[1:] if close else None
    advice = f"Did you mean `lockstep {shlex.join(meant)}`?" if meant else f"The commands are {', '.join(COMMANDS)}"
    return f"there is no command '{word}'. {advice}"


def _unrecognized(args: argparse.Namespace, extra: list[str]) -> str:
    advice = f"see `lockstep {args.command} --help`"
    if any(
        shape.count("[") + shape.count("(") > shape.count("]") + shape.count(")")
        for shape in vars(args).get("shape", [])
    ):
        advice = "put a shape that has spaces in quotes"
    elif args.command == "check" and (
        extra[0].endswith(".onnx") or os.path.isfile(os.path.join(extra[0], "model.onnx"))
    ):
        advice = "`lockstep suite` checks several models, and `lockstep diff` compares two"
    elif "inputs" in args and os.path.isfile(extra[0].rpartition("=")[2]):
        advice = "put --inputs before each file of inputs"
    return f"lockstep {args.command}: error: unrecognized arguments: {' '.join(extra)}; {advice}"
