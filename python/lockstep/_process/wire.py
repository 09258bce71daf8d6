"""Messages between Lockstep and a worker.

A message is JSON, followed by the raw bytes of the arrays and models in it. Those go straight from the sender's memory
into their final place. It is no pickle, since a worker that a hostile model has taken over could send any code in one.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from lockstep._process.values import bytes_of, dtype_named, name_of, strings

_LENGTH = struct.Struct("<Q")
_PLAIN = frozenset({type(None), bool, int, float, str})
# Copying a buffer smaller than this costs less than a system call of its own.
_GATHERED_BYTES = 1 << 16
# The system clamps this. The larger it is, the less often the two processes wait for each other.
_SOCKET_BYTES = 1 << 22
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def _encode(value: Any, buffers: list[memoryview]) -> Any:
    """The value as JSON can hold it. Every object in that has one key, which tells what it stands for."""
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.kind in "OSUT":
            return {"strings": [_encode(array.ravel().tolist(), buffers), array.shape]}
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder())
        buffers.append(bytes_of(array).data)
        return {"array": [name_of(array.dtype), array.shape]}
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        items = value if _PLAIN.issuperset(map(type, value)) else [_encode(item, buffers) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"map": [_encode(list(value), buffers), _encode(list(value.values()), buffers)]}
    if isinstance(value, bytes):
        buffers.append(memoryview(value))
        return {"bytes": len(value)}
    raise TypeError(f"a {type(value).__name__} cannot be sent to another process")


class _Reader:
    def __init__(self, stream: io.BufferedIOBase, allocate: Callable[[int], Any] | None) -> None:
        self._stream = stream
        self._allocate = allocate

    def message(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        try:
            return json.loads(self._read(length), object_hook=self._decode)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise EOFError(f"the other end sent no valid message: {error}") from None

    def _decode(self, tagged: dict[str, Any]) -> Any:
        ((kind, detail),) = tagged.items()
        if kind == "tuple":
            return tuple(detail)
        if kind == "map":
            return dict(zip(*detail))
        if kind == "bytes":
            return self._read(detail)
        if kind == "strings":
            return strings(*detail)
        name, shape = detail
        dtype = dtype_named(name)
        if dtype.hasobject:
            raise ValueError("raw bytes cannot stand for objects")
        size = math.prod(map(int, shape)) * dtype.itemsize
        pooled = self._allocate(size) if self._allocate and size >= _GATHERED_BYTES else None
        array = np.ndarray(shape, dtype, pooled)
        if self._stream.readinto(bytes_of(array).data) != array.nbytes:
            raise EOFError
        return array

    def _read(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) != length:
            raise EOFError
        return data


class Channel:
    """One end of a connection. `receive` raises `EOFError` once the other end is gone, or sends nonsense.

    `allocate` gives a buffer of so many bytes for a large array that comes in.
    """

    def __init__(self, connection: socket.socket, allocate: Callable[[int], Any] | None = None) -> None:
        self._allocate = allocate
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._socket = connection
        self._stream = io.BufferedReader(connection.makefile("rb", 0), _GATHERED_BYTES)

    def set_timeout(self, seconds: float | None) -> None:
        """Past this much silence, sending and receiving raise `socket.timeout`."""
        if seconds != self._socket.gettimeout():
            self._socket.settimeout(seconds)

    def send(self, message: object) -> None:
        buffers: list[memoryview] = []
        header = json.dumps(_encode(message, buffers), check_circular=False).encode()
        gathered = bytearray(_LENGTH.pack(len(header)) + header)
        for buffer in buffers:
            if len(gathered) + len(buffer) < _GATHERED_BYTES:
                gathered += buffer
                continue
            self._send(gathered)
            self._send(buffer)
            gathered.clear()
        self._send(gathered)

    def receive(self) -> Any:
        return _Reader(self._stream, self._allocate).message()

    def close(self) -> None:
        # Closing the buffer itself would take a lock that a forked child may have inherited in a held state.
        self._stream.raw.close()
        self._socket.close()

    def _send(self, data: bytearray | memoryview) -> None:
        if len(data):
            self._socket.sendall(data, _NO_SIGPIPE)


def answer_all(descriptor: int, answer: Callable[..., object]) -> None:
    """Sends back what `answer` returns for the arguments in each message, until the other end closes."""
    channel = Channel(socket.socket(fileno=descriptor))
    channel.set_timeout(None)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(answer(*channel.receive()))
