"""Shell completion. On each Tab the shell runs `lockstep`, and argcomplete answers from the command's own parser."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter


def script(shell: str) -> str:
    """What that shell must evaluate once."""
    return argcomplete.shellcode(["lockstep"], shell=shell)


def answer(parser: argparse.ArgumentParser) -> None:
    """Writes the completions to where the shell reads them, and exits."""
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_Values())


class _Values(BaseCompleter):
    """For an argument with no fixed choices."""

    def __call__(self, *, action: argparse.Action, parser: argparse.ArgumentParser, **others: Any) -> Iterable[str]:
        if "--runtime" in action.option_strings or parser.prog == "lockstep runtimes":
            from lockstep.runtimes import catalog

            return [*catalog.BUILT_IN, *catalog.plug_ins()]
        # Numbers, sizes and times have a type, and paths have none.
        return [] if action.type else FilesCompleter()(**others)
