"""Results on disk as they come, so that a run which is killed can go on.

The file is only ever appended to. After its first line, each record is one write of a line break, a CRC-32 and JSON.
So a record that is torn spoils only itself, and several runs can share the file.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zlib
from typing import Any

from lockstep._process import system
from lockstep.errors import LockstepError

FORMAT = 1
_MAGIC = b"lockstep suite store, format "
_HEADER = _MAGIC + b"%d\n" % FORMAT


def fingerprint(*parts: object) -> str:
    """A key that changes with any of these plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def default_path(*identity: object) -> str:
    """Where the run with this identity keeps its results, in the user's cache."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "lockstep", "suite", f"{fingerprint(FORMAT, *identity)}.store")


class Store:
    """Plain values by key. Of two records with one key, the later counts."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.records: dict[str, Any] = {}
        """Those that were there when it was opened."""
        try:
            self._open()
        except OSError as error:
            raise LockstepError(f"cannot open the store {self.path}: {error.strerror}") from None
        try:
            self._load()
        except BaseException:
            self.close()
            raise

    def add(self, key: str, value: Any) -> None:
        text = json.dumps([key, value], separators=(",", ":")).encode()
        self._append(b"\n%08x %s" % (zlib.crc32(text), text))

    def remove(self) -> None:
        """Closes the file and deletes it, unless another run has it open."""
        self.close()
        with contextlib.suppress(OSError), open(self.path, "r+b") as file:
            system.lock_alone(file)
            os.unlink(self.path)

    def close(self) -> None:
        self._file.close()

    def _open(self) -> None:
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise LockstepError(f"the store {self.path} must be a file")
        os.makedirs(os.path.dirname(self.path) or ".", exist_ok=True)
        while True:
            self._file = open(self.path, "a+b", buffering=0)  # noqa: SIM115
            system.share_lock(self._file)
            if os.fstat(self._file.fileno()).st_nlink:
                return
            self._file.close()  # A run that was ending has just removed it.

    def _load(self) -> None:
        self._file.seek(0)
        header = self._file.read(len(_HEADER))
        if not _HEADER.startswith(header):
            kind = "a store of another format" if header.startswith(_MAGIC) else "not a store of results"
            raise LockstepError(f"{self.path} is {kind}; remove it, or name another file")
        if header != _HEADER:
            return self._append(_HEADER[len(header) :])
        for line in self._file.readall().split(b"\n"):
            checksum, _, text = line.partition(b" ")
            if text and checksum == b"%08x" % zlib.crc32(text):
                key, value = json.loads(text)
                self.records[key] = value

    def _append(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise LockstepError(f"cannot write the store {self.path}: {error.strerror}") from None
