"""paddle2onnx, in a process of its own, since it aborts on what it cannot convert."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lockstep._model.paddle import export_paddle
from lockstep._process.remote import RemoteFunction
from lockstep._util.text import printable
from lockstep.errors import LockstepError

# By default paddle2onnx moves to a later opset unasked, and folds constants with a tool that installs packages.
_DEFAULTS = {"auto_upgrade_opset": False, "optimize_tool": None}
_LONGEST_REASON = 600
_STARTUP_SECONDS = 120


# By the process that started each, so that a fork does not talk to its parent's, and by interpreter.
_servers: dict[tuple[int, str], RemoteFunction] = {}
_lock = threading.Lock()


@atexit.register
def _end_servers() -> None:
    for key in [key for key in _servers if key[0] == os.getpid()]:
        _servers.pop(key).end()


def _ask(python: str, request: str) -> int:
    key = (os.getpid(), python)
    with _lock:
        server = _servers.pop(key, None) or RemoteFunction(export_paddle.__name__, python)
        try:
            status: int = server(request, timeout=export_paddle.TIMEOUT + _STARTUP_SECONDS)
        except BaseException as error:
            server.end()
            if not isinstance(error, LockstepError):
                raise
            raise LockstepError(
                f"paddle2onnx does not run in {python} ({printable(str(error))}): install onnx-lockstep[paddle]"
            ) from None
        _servers[key] = server
    return status


@contextlib.contextmanager
def exported(
    program: str,
    params: str | None,
    opset: int,
    options: Mapping[str, Any],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    python: str = sys.executable,
) -> Iterator[str]:
    """Yields the path of a temporary ONNX file for a saved model. `options` go to `paddle2onnx.export`.

    `shapes` replace those of the inputs in a .pdmodel program, with -1 for any size.

    Raises:
        LockstepError: paddle2onnx is missing or failed. The message has its reasons.
    """
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        request = {
            "folder": folder,
            "program": os.path.abspath(program),
            "params": params and os.path.abspath(params),
            "options": {**_DEFAULTS, **options, "opset_version": opset},
            "shapes": dict(shapes or {}),
        }
        status = _ask(python, json.dumps(request, default=os.fspath))
        result = Path(folder, "model.onnx")
        if status != 0 or not result.exists() or not result.stat().st_size:
            log = Path(folder, "log").read_text(errors="replace")
            raise LockstepError(f"paddle2onnx failed: {_reason(log, status)}")
        yield str(result)


def _reason(log: str, status: int) -> str:
    """What paddle2onnx said, less its colours, time stamps, backtraces and news of progress."""
    log = re.sub(r"\x1b\[[0-9;]*m", "", log)
    log = re.sub(r"(?m)^Traceback \(most recent call last\):\n( .*\n)*", "", log)
    chatter = r"\[(WARNING|INFO)\]|^[IW]\d{4} |Start parsing|Use opset_version|UserWarning|warnings\.warn"
    lines = [line for line in log.splitlines() if not re.search(chatter, line)]
    said = (re.sub(r"^[\d :-]*(\[(ERROR|Paddle2ONNX)\]\s*)+", "", line).strip() for line in lines)
    reason = printable(" ".join(dict.fromkeys(filter(None, said))).replace("\t", " "))[:_LONGEST_REASON]
    if status < 0 and (-status != signal.SIGABRT or not reason):
        ending = "it took too long" if -status == signal.SIGALRM else f"it crashed ({signal.strsignal(-status)})"
        return f"{ending}, after printing: {reason}" if reason else ending
    return reason or "it wrote no model, and gave no reason"
