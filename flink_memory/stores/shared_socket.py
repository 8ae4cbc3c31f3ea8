"""The connection between the process that holds an embedded store and its guests.

The holder listens on a socket that is named after the folder, and only processes of the same user may
connect.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import pickle
import socket
import struct
from collections.abc import Awaitable, Callable, KeysView
from pathlib import Path
from typing import Any

from flink_memory.errors import FlinkMemoryError, StoreError
from flink_memory.loop import after_fork

#: In the socket's name, so that processes which would not understand each other never meet.
_PROTOCOL = 2
_LENGTH = struct.Struct("!Q")
#: Seconds for which a guest waits for an answer.
_PATIENCE = 120

Answer = Callable[[str, tuple[Any, ...], dict[str, Any]], Awaitable[Any]]


class HostGoneError(StoreError):
    """The process that held the store has let go of it."""


class Host:
    """Answers guests until it is closed. Where Linux's abstract sockets are missing, there are none."""

    def __init__(self, folder: Path, kind: type) -> None:
        """Guests can connect from now on, and wait until `serve` is called."""
        self._folder, self._kind = folder, kind
        self._guests: set[asyncio.Task[None]] = set()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._listens = False
        self._retry: asyncio.TimerHandle | None = None
        after_fork(self, lambda host: host._socket.close())  # Or the name would outlive this process.
        self._listen()

    def serve(self, answer: Answer) -> None:
        self._answer, loop = answer, asyncio.get_running_loop()
        if self._retry:
            self._retry.cancel()
        if self._listen():
            loop.add_reader(self._socket, self._accept)
        else:  # A process that lost the race for the folder may still have the name.
            self._retry = loop.call_later(0.1, self.serve, answer)

    def dismiss(self) -> None:
        """Hang up on the guests. Those that connect from now on wait until `close`."""
        asyncio.get_running_loop().remove_reader(self._socket)
        if self._retry:
            self._retry.cancel()
        for guest in self._guests:
            guest.cancel()

    def close(self) -> None:
        self._socket.close()

    def _listen(self) -> bool:
        if not self._listens:
            with contextlib.suppress(OSError):
                self._socket.bind(_address(self._folder, self._kind))
                self._socket.listen(128)
                self._listens = True
        return self._listens

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection = self._socket.accept()[0]
            task = asyncio.create_task(self._serve(connection))
            task.add_done_callback(lambda _: connection.close())  # Even if it is cancelled before it starts.
            self._guests.add(task)
            task.add_done_callback(self._guests.discard)

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, EOFError):
            connection.setblocking(False)
            while _is_same_user(connection):
                try:
                    reply = await self._answer(*await _receive(connection))
                except FlinkMemoryError as error:
                    reply = error
                await _send(connection, reply)


class Guest:
    """A connection to a host, for one call at a time."""

    def __init__(self, connection: socket.socket, folder: Path) -> None:
        self._connection, self._folder = connection, folder
        self._turn = asyncio.Lock()

    @classmethod
    def connect(cls, folder: Path, kind: type) -> Guest | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        with contextlib.suppress(OSError):
            connection.connect(_address(folder, kind))
            if _is_same_user(connection):
                return cls(connection, folder)
        connection.close()
        return None

    async def call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        async with self._turn:
            try:
                await _send(self._connection, (name, arguments, options))
                reply = await asyncio.wait_for(_receive(self._connection), _PATIENCE)
            except BaseException as error:
                self.close()  # Half of a message may be left in it.
                if isinstance(error, asyncio.TimeoutError):
                    raise StoreError(f"The process that holds {self._folder} does not answer.") from None
                if isinstance(error, OSError | EOFError):
                    raise HostGoneError from None
                raise
        if isinstance(reply, FlinkMemoryError):
            raise reply
        return reply

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)  # This wakes a call that waits.
        if not self._turn.locked():
            self._connection.close()


def _address(folder: Path, kind: type) -> str:
    """An abstract name, which leaves no file behind when its process is killed."""
    found = folder.stat()
    return f"\0flink-memory-{_PROTOCOL}-{kind.__name__[:40]}-{found.st_dev}-{found.st_ino}"


def _is_same_user(connection: socket.socket) -> bool:
    """Both sides check, since both unpickle what the other sends."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (frozenset, (list(value),)) if isinstance(value, KeysView) else NotImplemented


async def _send(connection: socket.socket, value: Any) -> None:
    _Pickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    await asyncio.get_running_loop().sock_sendall(connection, _LENGTH.pack(data.tell()) + data.getvalue())


async def _receive(connection: socket.socket) -> Any:
    (length,) = _LENGTH.unpack(await _read(connection, _LENGTH.size))
    return pickle.loads(await _read(connection, length))


async def _read(connection: socket.socket, length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        if not (more := await asyncio.get_running_loop().sock_recv(connection, length - len(data))):
            raise EOFError
        data += more
    return data
