"""The user's program: finding it, calling it, and what it says of itself."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.base import RuntimeFailure, did_you_mean, one_paragraph

_DESCRIBE_SECONDS = 30.0
_LAST_WORDS_BYTES = 400
_LONGEST_DESCRIPTION = 1 << 20
# 125 is the program's own way to say so, as under `git bisect run`. A shell gives the others for a missing command.
_CANNOT_WORK = (125, 126, 127)
# A shell, adb and ssh report these as 128 plus the signal.
_CRASHES = (signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)
_FORMATS = ("npy", "pb", "raw")
_OWN_SETTINGS = ("optimize", "level", "disable")


class Description(NamedTuple):
    """What a program prints for `--describe`. The defaults are those of one that prints nothing."""

    version: str = "unknown"
    can_disable_optimization: bool = False
    inputs: str = "npy"
    options: Sequence[str] = ()
    levels: Sequence[str] = ()
    rewrites: Sequence[str] = ()
    files: Sequence[str] | None = None
    """The files and folders on this machine that its results depend on."""
    build: str | None = None
    """A text that changes with whatever else they depend on."""


class Program:
    """What follows `command:`. It is a path, or else the name of a command."""

    def __init__(self, spelling: str) -> None:
        if not spelling:
            raise LockstepError("the runtime 'command' needs the path of your program, as in command:./run.sh")
        path = os.path.expanduser(spelling)
        found = path if os.path.exists(path) else shutil.which(path)
        if found is None:
            words = path.split()
            has_arguments = words[1:] and (os.path.isfile(words[0]) or shutil.which(words[0]))
            advice = ": all after 'command:' is one path, so put a command line into a script" if has_arguments else ""
            raise LockstepError(f"there is no program '{spelling}'{advice}")
        if os.path.isdir(found):
            raise LockstepError(f"the program '{spelling}' is a folder")
        self.spelling = spelling
        self.path = os.path.abspath(found)

    def describe(self) -> Description:
        """Asks the program. One that does not know the flag may fail, or print anything but a JSON object."""
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as log:
            try:
                status = self._call(["--describe"], printed, log, _DESCRIBE_SECONDS)
            except subprocess.TimeoutExpired:
                raise LockstepError(
                    f"the program '{self.spelling}' did not end within {_DESCRIBE_SECONDS:g} s of the flag --describe"
                ) from None
            self._raise_if_it_cannot_work(status, _last_words(log) or _last_words(printed))
            printed.seek(0)
            text = printed.read(_LONGEST_DESCRIPTION).decode("utf-8-sig", "replace")
        start = re.search(r"(?m)^[ \t]*(?=\{)", text)
        try:
            return _checked(json.JSONDecoder().raw_decode(text, start.end())[0]) if start else Description()
        except (ValueError, RecursionError) as error:
            if status != 0:
                return Description()
            cause = error if isinstance(error, LockstepError) else f"it is not valid JSON ({error})"
            raise LockstepError(
                one_paragraph(f"cannot use what '{self.spelling}' prints for --describe: {cause}")
            ) from None

    def run(self, folder: str, settings: Sequence[str]) -> None:
        """Has it run the model in the folder. Raises unless it exits with 0."""
        # A pipe would keep us waiting for any server that the program leaves running, as adb does.
        with tempfile.TemporaryFile() as log:
            status = self._call([folder, *settings], log, log, None)
            # Findings are grouped by their messages, which must not differ in the name of the folder.
            words = _last_words(log).replace(folder + os.sep, "").replace(folder, ".")
            words = words.replace(os.path.basename(folder), "FOLDER")
        self._raise_if_it_cannot_work(status, words)
        number = -status if status < 0 else status - 128 if status - 128 in _CRASHES else 0
        if number:
            names = {member.value: member.name for member in signal.Signals}
            ending = f"the program was killed by {names.get(number, f'signal {number}')}"
            raise RuntimeFailure("crashed", _after_printing(ending, words))
        if status:
            raise RuntimeFailure("refused", f"{words or 'the program printed nothing'} (exit status {status})")

    def _call(self, arguments: list[str], stdout: IO[bytes], stderr: IO[bytes], timeout: float | None) -> int:
        command = [self.path, *arguments]
        try:
            return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, timeout=timeout)
        except OSError as error:
            advice = {
                errno.EACCES: "make it executable with chmod +x",
                errno.ENOEXEC: "a script needs a first line such as #!/bin/sh, and a binary must be for this machine",
                errno.ENOENT: "the interpreter in its first line is missing, or that line ends as on Windows",
            }.get(error.errno or 0)
            cause = advice if advice and os.path.exists(self.path) else error.strerror
            raise LimitError(f"cannot start the program '{self.spelling}': {cause}") from None

    def _raise_if_it_cannot_work(self, status: int, words: str) -> None:
        """That says nothing of the runtime, and so it ends the check as a limit of the system does."""
        if status in _CANNOT_WORK:
            ending = f"the program '{self.spelling}' cannot do its work: it exited with status {status}"
            raise LimitError(one_paragraph(_after_printing(ending, words)))


def _after_printing(ending: str, words: str) -> str:
    return f"{ending}, after printing: {words}" if words else ending


def _last_words(log: IO[bytes]) -> str:
    """The end of the log, from the start of a line if it has several."""
    start = log.seek(max(0, log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
    lines = log.read(_LAST_WORDS_BYTES).decode(errors="replace").strip().splitlines()
    return " ".join(lines[1:] if start and lines[1:] else lines)


def _checked(fields: dict[str, Any]) -> Description:
    for key, value in fields.items():
        if key not in Description._fields:
            known = Description._fields
            raise LockstepError(f"there is no key '{key}', only {', '.join(known)}.{did_you_mean(key, known)}")
        if key == "can_disable_optimization":
            fits, wanted = isinstance(value, bool), "true or false"
        elif key == "inputs":
            fits, wanted = value in _FORMATS, '"npy", "pb" or "raw"'
        elif key in ("version", "build"):
            fits, wanted = isinstance(value, str) and bool(value.strip()), "a string that is not empty"
        else:
            fits = isinstance(value, list) and all(isinstance(item, str) and item for item in value)
            wanted = "a list of strings"
        if not fits:
            raise LockstepError(f"'{key}' must be {wanted}, not {json.dumps(value)}")
    described = Description(**fields)
    for key in set(described.options).intersection(_OWN_SETTINGS):
        raise LockstepError(f"'{key}' cannot be one of the options, since Lockstep sets it")
    if (described.levels or described.rewrites) and not described.can_disable_optimization:
        raise LockstepError('levels and rewrites need "can_disable_optimization": true')
    return described
