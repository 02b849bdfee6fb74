"""uvicorn's server, with connections that time out, and with a second port for Wyoming."""

import asyncio
from collections.abc import Callable
from socket import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from vocable.serving.connections import Connection, Connections

_GRACE_SECONDS = 5
_SPARE_CONNECTIONS = 128
"""Beside those in the queue. With the default queue, all fit the 256 open files that macOS allows."""


class Server(uvicorn.Server):
    """`run` takes the HTTP socket, and then one for each of `other_protocols` that is in use."""

    def __init__(
        self, app: ASGIApp, max_queue: int, *other_protocols: Callable[[Connection], asyncio.Protocol]
    ) -> None:
        options = uvicorn.Config(
            app,
            loop="asyncio",
            ws="none",
            log_level="warning",
            lifespan="off",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(options)
        self._protocols = (self._http, *other_protocols)
        self._connections = Connections(max_queue + _SPARE_CONNECTIONS)
        self._tasks: list[asyncio.Task[None]] = []

    def _http(self, connection: Connection) -> asyncio.Protocol:
        protocol: Any = self.config.http_protocol_class
        return protocol(config=self.config, server_state=self.server_state, app_state={"connection": connection})

    async def startup(self, sockets: list[socket] | None = None) -> None:
        await super().startup([])
        accepting = map(self._connections.accept, sockets or [], self._protocols)
        self._tasks = [asyncio.create_task(work) for work in (*accepting, self._connections.expire())]

    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await super().shutdown(sockets)
