"""Uvicorn, which by itself waits for a caller without end, with a limit on its connections."""

from __future__ import annotations

import asyncio
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from flink_memory.service.connections import Connections

MAX_CONNECTIONS = 10_000
#: Bytes that a request's headers may go on for, after the read in which they began.
_MAX_HEAD = 256 << 10
_BACKLOG = 2048
#: asyncio accepts as many connections in one step as its backlog says, before any of them can be counted.
_ACCEPTED_AT_ONCE = 32


class Server(uvicorn.Server):
    """Each request's state names its `connection`, by which the application says when it works for one."""

    def __init__(self, app: ASGIApp, connections: Connections) -> None:
        class Protocol(HttpToolsProtocol):
            def __init__(self, *, app_state: dict[str, Any], **others: Any) -> None:
                self._name = object()
                self._head: int | None = None
                super().__init__(app_state=app_state | {"connection": self._name}, **others)

            def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
                super().connection_made(transport)
                connections.opened(self._name, transport.abort)

            def data_received(self, data: Any) -> None:
                if self._head is not None:
                    self._head += len(data)
                super().data_received(data)
                if (self._head or 0) > _MAX_HEAD:
                    self.transport.abort()

            def on_message_begin(self) -> None:
                self._head = 0
                super().on_message_begin()

            def on_headers_complete(self) -> None:
                self._head = None
                super().on_headers_complete()

            def connection_lost(self, exc: Exception | None) -> None:
                connections.closed(self._name)
                super().connection_lost(exc)

        self._connections = connections
        super().__init__(
            uvicorn.Config(
                app,
                http=Protocol,
                ws="none",
                backlog=_ACCEPTED_AT_ONCE,
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=30,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        self._connections.drop_stalled()
        return await super().on_tick(counter)
