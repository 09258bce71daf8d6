"""Turns whatever ends a command's work into one message and an exit code."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable

from lockstep import _core, limits
from lockstep._cli import _limits, _paths
from lockstep._cli._streams import Tolerant
from lockstep._util.outputs import collecting
from lockstep._util.text import printable
from lockstep.errors import LockstepError

BAD_INPUT = 2
INTERRUPTED = 130


def guarded(program: str, work: Callable[[], int], args: argparse.Namespace) -> int:
    """The work's exit code, under the limits in `args`. Bad input gives one message and 2, never a traceback.

    The outputs in `args` are tried first. One that fails later gives 2 as well, once the work has ended. A pipe that
    closes changes nothing.
    """
    stdout, stderr = Tolerant(sys.stdout), Tolerant(sys.stderr)

    def claim_and_work() -> int:
        _paths.claim(outputs, args)
        return work()

    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr), collecting() as outputs:
        errors: list[BaseException] = []
        try:
            with limits.applied(None, **_limits.changes(args)):
                code = _core.watched(claim_and_work, f"{program}: error: ", BAD_INPUT)
        except KeyboardInterrupt:
            code = INTERRUPTED
        except (LockstepError, OSError, MemoryError) as error:
            code, errors = BAD_INPUT, [error]
        stdout.flush()
        errors += outputs.failures
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):
            errors.append(LockstepError(f"cannot write to standard output: {stdout.error.strerror}"))
        for problem in errors:
            text = str(problem) or "out of memory"
            lines = (_core.out_of_memory(text) if isinstance(problem, MemoryError) else text).split("\n")
            print(f"{program}: error: " + "\n  ".join(map(printable, lines)), file=sys.stderr)
    if code != INTERRUPTED and not errors and not stdout.error:
        for finish in outputs.when_all_written:
            finish()
    return BAD_INPUT if errors and code != INTERRUPTED else code
