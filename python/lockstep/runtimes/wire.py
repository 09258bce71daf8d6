"""Messages between Lockstep and a worker.

A message is a pickle of built-in types, followed by the raw bytes of the arrays and models in it. Those go straight
from the sender's memory into their final place. numpy's own pickles are not used: they differ between its releases.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import socket
import struct
from typing import Any

import numpy as np

from lockstep.runtimes.values import bytes_of, dtype_named, name_of, strings

_LENGTH = struct.Struct("<Q")
_PICKLE_PROTOCOL = 4
# Copying a buffer smaller than this costs less than a system call of its own.
_GATHERED_BYTES = 1 << 16
# The system clamps this. The larger it is, the less often the two processes wait for each other.
_SOCKET_BYTES = 1 << 22
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class _Writer(pickle.Pickler):
    def __init__(self, header: io.BytesIO) -> None:
        super().__init__(header, _PICKLE_PROTOCOL)
        self.buffers: list[memoryview] = []

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, (np.ndarray, np.generic)):
            array = np.asarray(value)
            if array.dtype.kind in "OSUT":
                return "strings", array.ravel().tolist(), array.shape
            if not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder())
            self.buffers.append(bytes_of(array).data)
            return "array", name_of(array.dtype), array.shape
        if isinstance(value, bytes) and len(value) >= _GATHERED_BYTES:
            self.buffers.append(memoryview(value))
            return "bytes", len(value), None
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        super().__init__(io.BytesIO(self._read(length)))

    def persistent_load(self, reference: Any) -> Any:
        kind, detail, shape = reference
        if kind == "bytes":
            return self._read(detail)
        if kind == "strings":
            return strings(detail, shape)
        array = np.empty(shape, dtype_named(detail))
        if self._stream.readinto(bytes_of(array).data) != array.nbytes:
            raise EOFError
        return array

    def _read(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) != length:
            raise EOFError
        return data


class Channel:
    """One end of a connection. `receive` raises `EOFError` once the other end is gone."""

    def __init__(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._socket = connection
        self._stream = io.BufferedReader(connection.makefile("rb", 0), _GATHERED_BYTES)

    def set_timeout(self, seconds: float | None) -> None:
        """Past this much silence, sending and receiving raise `socket.timeout`."""
        if seconds != self._socket.gettimeout():
            self._socket.settimeout(seconds)

    def send(self, message: object) -> None:
        header = io.BytesIO()
        writer = _Writer(header)
        writer.dump(message)
        gathered = bytearray(_LENGTH.pack(header.tell()) + header.getvalue())
        for buffer in writer.buffers:
            if len(gathered) + len(buffer) < _GATHERED_BYTES:
                gathered += buffer
                continue
            self._send(gathered)
            self._send(buffer)
            gathered.clear()
        self._send(gathered)

    def receive(self) -> Any:
        return _Reader(self._stream).load()

    def close(self) -> None:
        # Closing the buffer itself would take a lock that a forked child may have inherited in a held state.
        self._stream.raw.close()
        self._socket.close()

    def _send(self, data: bytearray | memoryview) -> None:
        if len(data):
            self._socket.sendall(data, _NO_SIGPIPE)
