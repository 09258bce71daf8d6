"""Output files that are never half-written."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import IO

from lockstep.errors import LockstepError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only if the block ends well."""
    # A pipe or a device, such as /dev/stdout, cannot be replaced.
    special = os.path.exists(path) and not os.path.isfile(path)
    target = os.fspath(path) if special else os.path.realpath(path)
    temporary = target if special else os.path.join(os.path.dirname(target), f".lockstep-{os.getpid()}.part")
    try:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        with open(temporary, "wb") as file:
            yield file
        if not special:
            os.replace(temporary, target)
    except OSError as error:
        raise LockstepError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        if not special:
            with contextlib.suppress(OSError):
                os.unlink(temporary)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
