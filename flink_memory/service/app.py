"""The web application around the routes: tokens, limits, errors, health and metrics."""

from __future__ import annotations

import asyncio
import functools
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import prometheus_client as prometheus
from aiolimiter import AsyncLimiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client.core import CounterMetricFamily
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flink_memory import errors
from flink_memory.models.usage import USAGE
from flink_memory.service import routes
from flink_memory.service.access import ForbiddenError, Grant, Origins, Tokens, UnknownTokenError
from flink_memory.service.connections import Connections
from flink_memory.service.memories import ChangedError, GoneError, Memories

log = logging.getLogger(__name__)

MAX_BODY = 1 << 20
#: Requests that one token may have under way.
MAX_AT_ONCE = 1000
_OPEN = {"/health", "/openapi.json"}


class LimitError(errors.FlinkMemoryError):
    """There are too many requests."""


class TooLargeError(errors.FlinkMemoryError):
    """The body is too large."""


#: The first match holds.
_PROBLEMS: tuple[tuple[type[Exception], int, str], ...] = (
    (UnknownTokenError, 401, "unauthorized"),
    (ForbiddenError, 403, "forbidden"),
    (errors.ReadOnlyError, 403, "forbidden"),
    (GoneError, 404, "not_found"),
    (ChangedError, 409, "changed"),
    (TooLargeError, 413, "too_large"),
    (LimitError, 429, "too_many_requests"),
    (errors.StoreError, 503, "store_failed"),
    (errors.ModelError, 502, "model_failed"),
    (errors.InputError, 400, "bad_request"),
    (errors.ConfigError, 400, "not_configured"),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def has_mcp_sdk() -> bool:
    """Another package may have brought version 1, which lacks this module."""
    return bool(find_spec("mcp") and find_spec("mcp.server.mcpserver"))


def application(
    memories: Memories, tokens: Tokens, origins: Origins, connections: Connections, max_rate: int
) -> ASGIApp:
    over_mcp = None
    if has_mcp_sdk():
        from flink_memory.service.mcp_tools import OverHttp

        over_mcp = OverHttp(memories)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if over_mcp:
                await stack.enter_async_context(over_mcp.running())
            yield

    # The interactive pages would load their scripts from another site.
    app = FastAPI(title="flink-memory", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.include_router(routes.router(memories))
    if over_mcp:
        # A GET would open a stream, on which nothing is ever sent.
        app.add_route("/mcp", over_mcp, ["POST"], include_in_schema=False)  # type: ignore[arg-type]
    registry = prometheus.CollectorRegistry()
    registry.register(_Usage(memories))
    prometheus.ProcessCollector(registry=registry)
    probe: asyncio.Task[Any] | None = None

    @app.get("/health", operation_id="health", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """Whether the store answers. This needs no token."""
        nonlocal probe
        if probe is None or probe.done():  # No limit applies here, so callers share the work.
            probe = asyncio.create_task(memories.sets(None))
        try:
            await asyncio.shield(probe)
        except errors.StoreError:
            raise errors.StoreError("The store does not answer. A call with a token tells why.") from None
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def metrics(request: Request) -> Response:
        if request.state.grant.is_limited:
            raise ForbiddenError("The metrics are those of all keys, so a limited token cannot read them.")
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    for kind in (errors.FlinkMemoryError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _handle)
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    paths = {*description["paths"], "/metrics", "/mcp"}
    # Even where few files may be open, one token leaves half of the connections to the others.
    limits = _Limits(max_rate, min(MAX_AT_ONCE, connections.most // 2))
    return _open_to_pages(_Gate(app, tokens, origins, limits, connections, registry, paths), origins)


def _open_to_pages(gate: ASGIApp, origins: Origins) -> ASGIApp:
    """CORS for MCP. It stands before the gate: a preflight has no token, and a page must read refusals."""
    with_cors = CORSMiddleware(
        gate,
        allow_origin_regex=origins.pattern,
        # A client opens a stream with GET, and must be able to read that there is none.
        allow_methods=["POST", "GET"],
        allow_headers=["*"],
        expose_headers=[name for headers in _HEADERS.values() for name in headers],
    )

    async def by_path(scope: Scope, receive: Receive, send: Send) -> None:
        await (with_cors if scope.get("path") == "/mcp" else gate)(scope, receive, send)

    return by_path


class _Limits:
    """Each is one token's own, so no caller can use up another's. Callers without a token count as one."""

    def __init__(self, max_rate: int, max_at_once: int) -> None:
        self._limiter_of = functools.lru_cache(10_000)(lambda grant: AsyncLimiter(max_rate, 1))
        self._max_at_once = max_at_once
        self._under_way: Counter[Grant | None] = Counter()

    @asynccontextmanager
    async def counting(self, grant: Grant | None) -> AsyncIterator[None]:
        limiter = self._limiter_of(grant)
        if self._under_way[grant] >= self._max_at_once or not limiter.has_capacity():
            raise LimitError(
                f"A token may make {limiter.max_rate:g} requests a second, and have {self._max_at_once} "
                "under way. Try again shortly."
            )
        self._under_way[grant] += 1
        try:
            await limiter.acquire()
            yield
        finally:
            self._under_way[grant] -= 1
            if not self._under_way[grant]:
                del self._under_way[grant]


class _Gate:
    """Checks a request's origin, token and limits before its body is read, and counts it."""

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        origins: Origins,
        limits: _Limits,
        connections: Connections,
        registry: Any,
        paths: set[str],
    ) -> None:
        self._app, self._tokens, self._origins, self._paths = app, tokens, origins, paths
        self._limits, self._connections = limits, connections
        self._seconds = prometheus.Histogram(
            "flink_memory_request_seconds", "How long requests took", ["path", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 0
        connection = scope["state"]["connection"]

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            self._connections.waits(connection)
            await send(message)

        try:
            grant = scope["state"]["grant"] = self._grant_of(scope)
            async with nullcontext() if scope["path"] == "/health" else self._limits.counting(grant):
                if grant:  # What needs no token takes no body, and so waits for none.
                    receive = await _whole_body(scope, receive)
                self._connections.works(connection)
                await self._app(scope, receive, noting)
        except Exception as error:
            if not isinstance(error, errors.FlinkMemoryError):
                log.error(
                    "A request failed with %s.", type(error).__name__
                )  # Its message may quote a memory.
            if not status:
                await _problem(error)(scope, receive, noting)
        finally:
            path = scope["path"] if scope["path"] in self._paths else "other"
            self._seconds.labels(path, status).observe(time.perf_counter() - started)

    def _grant_of(self, scope: Scope) -> Grant | None:
        authorization = ""
        for name, value in scope["headers"]:
            if name == b"authorization":
                authorization = authorization or value.decode(errors="replace")
            elif name == b"origin" and scope["path"] == "/mcp":
                self._origins.admit(value.decode(errors="replace"))
        return None if scope["path"] in _OPEN else self._tokens.grant_of(authorization)


async def _whole_body(scope: Scope, receive: Receive) -> Receive:
    """Reads no further than the limit, whatever length the request has declared."""
    body = bytearray()
    declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    while max(declared, len(body)) <= MAX_BODY:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise errors.InputError("The request ended before its body did.")
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY:
            waiting = [{**message, "body": bytes(body)}]

            async def again() -> Message:
                return waiting.pop() if waiting else await receive()  # noqa: B023

            return again
    raise TooLargeError("A request's body is at most 1 MiB.")


async def _handle(request: Request, error: Exception) -> Response:
    return _problem(error)


def _problem(error: Exception) -> Response:
    status, code, message = 500, "failed", f"The request failed with {type(error).__name__}."
    headers = None
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        field = ascii(first["loc"][1])[:60] if first["loc"][1:] and first["type"] != "json_invalid" else ""
        status, code = 400, "bad_request"
        message = (
            f"The field {field} is wrong. {first['msg']}."
            if field
            else "The body must be one JSON object, sent with 'Content-Type: application/json'."
        )
    elif isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}. /openapi.json describes the routes."
        code = "not_found" if status == 404 else "bad_request"
        headers = error.headers
    elif known := next((problem for problem in _PROBLEMS if isinstance(error, problem[0])), None):
        status, code, message = *known[1:], str(error).encode(errors="replace").decode()
    return JSONResponse({"code": code, "message": message}, status, _HEADERS.get(status, headers))


class _Usage(prometheus.registry.Collector):
    """The models' calls, tokens and cost, as a job counts them too."""

    def __init__(self, memories: Memories) -> None:
        self._counters = memories.memory.engine.metrics.counters

    def collect(self) -> Iterator[CounterMetricFamily]:
        families: dict[str, CounterMetricFamily] = {}
        for name, count in list(self._counters.items()):
            if name.startswith(USAGE):
                setup, purpose, what = name.removeprefix(USAGE).split(".")
                made = CounterMetricFamily(f"flink_memory_model_{what}", what, labels=["setup", "purpose"])
                families.setdefault(what, made).add_metric([setup, purpose], count)
        yield from families.values()
