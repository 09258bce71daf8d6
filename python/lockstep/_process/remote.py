"""A function that runs in a child process, since it may crash, or needs a Python of its own."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

from lockstep._process.child import Child
from lockstep._process.wire import Channel, answer_all
from lockstep.errors import LockstepError

_LONGEST_REASON = 400


class RemoteFunction:
    """The function that a module's `serve` hands to `serve_function`."""

    def __init__(self, module: str, interpreter: str | None) -> None:
        self.child = Child(module, interpreter=interpreter)
        self._channel = Channel(self.child.socket)

    def __call__(self, *arguments: object, timeout: float) -> Any:
        """Raises LockstepError if the function raised, if its process ended, or after `timeout` seconds of silence."""
        self._channel.set_timeout(timeout)
        try:
            self._channel.send(arguments)
            problem, result = self._channel.receive()
        except socket.timeout:
            problem = f"no answer within {timeout:g} s"
        except (EOFError, OSError):
            ending = self.child.how_it_ended()
            problem = self.child.last_words(10 * _LONGEST_REASON).rpartition("\n")[2] or ending
        if problem:
            raise LockstepError(problem[:_LONGEST_REASON])
        return result

    def __enter__(self) -> RemoteFunction:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def end(self) -> None:
        self._channel.close()
        self.child.kill()
        self.child.process.wait()
        self.child.close_files()


def serve_function(connection: int, function: Callable[..., object], cause: Callable[[Exception], str] = str) -> None:
    """`cause` picks from an exception what the user should see."""

    def answer(*arguments: object) -> tuple[str, object]:
        try:
            return "", function(*arguments)
        except Exception as error:
            return cause(error) or type(error).__name__, None

    answer_all(connection, answer)
