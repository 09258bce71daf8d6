"""What `probe` and `replay` share, as each names the next command of the other."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from lockstep._check.probing import Limits
from lockstep._check.recordings import Fault, Recording, find_fault, read_recording
from lockstep._cli import _common, _progress, _units
from lockstep._model.outline import Outline


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not '{text}'")
    return int(text)


def _size(text: str) -> str:
    """It stays as it was spelt, for the next command."""
    _units.size(text)
    return text


def add_arguments(parser: argparse.ArgumentParser, *, probe: str, inputs: str) -> None:
    parser.add_argument("--count", type=_count, metavar="N", help=f"the most tensors that {probe} chooses")
    parser.add_argument("--size", type=_size, metavar="SIZE", help=f"the most that {probe} adds to a recording, as 2M")
    _common.add_files(parser, "--inputs", inputs)


def limits_from(args: argparse.Namespace) -> Limits:
    return Limits(args.count, args.size and _units.size(args.size))


def judge(outline: Outline, paths: Sequence[str], args: argparse.Namespace) -> tuple[list[Recording], Fault | None]:
    with _progress.showing("Judging the recordings") as progress:
        recordings = [read_recording(outline.model, path, args.inputs, progress) for path in paths]
        return recordings, find_fault(outline, recordings)


def command(words: Sequence[str], args: argparse.Namespace, **changes: object) -> str:
    """`lockstep` with these words, and the flags that go from each command to the next."""
    flags = [("--inputs", path) for path in ([args.inputs] if isinstance(args.inputs, str) else args.inputs or ())]
    flags += [(f"--{name}", changes.get(name, getattr(args, name))) for name in ("count", "size")]
    return shlex.join(["lockstep", *words, *(str(word) for flag in flags if flag[1] for word in flag)])
