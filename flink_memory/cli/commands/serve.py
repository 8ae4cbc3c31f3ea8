"""`serve`, `mcp` and `token`: the memory for other programs."""

from __future__ import annotations

import gc
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from flink_memory.cli import lookup, options
from flink_memory.cli.job_memory import JobMemory
from flink_memory.cli.output import note
from flink_memory.config import values
from flink_memory.errors import ConfigError, InputError
from flink_memory.loop import wait

if TYPE_CHECKING:
    from flink_memory.service.memories import Memories

ReadOnly = Annotated[bool, Option("--read-only", help="Refuse every change.")]
_NO_SDK = "This needs the MCP SDK. Install it with: pip install 'mcp>=2.4'"


def serve(
    where: options.MemoryOptions,
    port: Annotated[
        int, Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8600,
    host: Annotated[str, Option("--host", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    read_only: ReadOnly = False,
    max_rate: Annotated[
        int, Option("--max-rate", metavar="N", min=1, help="Requests a second that one token may make.")
    ] = 2000,
    allow_origin: Annotated[
        list[str] | None,
        Option("--allow-origin", metavar="URL", help="A site whose pages may use MCP. Can be repeated."),
    ] = None,
) -> None:
    """Serve the memory over HTTP and MCP, until Ctrl-C. Callers send the token in FLINK_MEMORY_TOKEN.

    \b
    Example:
      FLINK_MEMORY_TOKEN=... flink-memory serve job.yaml --port 8600
    """
    from flink_memory.service.access import Origins, Tokens
    from flink_memory.service.app import application, has_mcp_sdk
    from flink_memory.service.connections import Connections
    from flink_memory.service.server import MAX_CONNECTIONS, Server

    if allow_origin and not has_mcp_sdk():
        raise ConfigError(f"--allow-origin is for MCP. {_NO_SDK}")
    tokens, origins, connections = Tokens(), Origins(allow_origin or ()), Connections(MAX_CONNECTIONS)
    with _listening(host, port) as listener, _served(where, read_only) as memories:
        server = Server(application(memories, tokens, origins, connections, max_rate), connections)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        gc.freeze()  # Otherwise each full collection walks the libraries' objects, and stalls every caller.
        note("The API is at this address, and /openapi.json describes it. Ctrl-C stops it.")
        print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", flush=True)
        wait(server.serve([listener]))  # On the memory's own loop, so that a request changes no thread.


def mcp(
    where: options.MemoryOptions,
    key: options.Key,
    key_type: options.KeyType = None,
    read_only: ReadOnly = False,
) -> None:
    """Offer one key's memory as MCP tools, over standard input and output.

    \b
    Example, as the command of an MCP client:
      flink-memory mcp job.yaml priya
    """
    from flink_memory.service.app import has_mcp_sdk

    if not has_mcp_sdk():
        raise ConfigError(_NO_SDK)
    from flink_memory.service import mcp_tools

    with _served(where, read_only) as memories:
        whose = lookup.find_key(memories.memory, key, key_type, to_change=True)
        wait(mcp_tools.server(memories, lambda ctx, writes: whose).run_stdio_async())


def token(
    key: Annotated[str | None, Option("--key", metavar="KEY", help="Only for this key.")] = None,
    key_type: options.KeyType = None,
    tenant: Annotated[
        str | None, Option("--tenant", metavar="NAME", help="Only for composite keys that start with this.")
    ] = None,
    read_only: ReadOnly = False,
    expires: Annotated[
        str, Option("--expires", metavar="TIME", help="How long it lasts, such as 12h or 30d.")
    ] = "24h",
) -> None:
    """Print a token for `serve` that can do less than FLINK_MEMORY_TOKEN, which signs it.

    \b
    Examples:
      flink-memory token --key priya --expires 12h
      flink-memory token --tenant acme --read-only
    """
    from flink_memory.service.access import Grant, Tokens

    if key_type and key is None:
        raise InputError("--key-type needs --key. Without that, the token would be for every key.")
    try:
        seconds = values.timeout(expires)
    except ConfigError as error:
        raise InputError(f"--expires {error}") from None
    whose = None if key is None else lookup.key_without_store(key, key_type)
    print(Tokens().issue(Grant(whose, tenant, read_only), seconds))


@contextmanager
def _listening(host: str, port: int) -> Iterator[socket.socket]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


@contextmanager
def _served(where: options.MemoryOptions, read_only: bool) -> Iterator[Memories]:
    """The embedding model is loaded before the first request."""
    from flink_memory.service.memories import Memories

    with JobMemory(where, hosts=True) as target:
        wait(target.open(embeds=True, create=not read_only))
        wait(target.engine.embedder.aprepare())
        memories = Memories(target.memory, read_only=read_only)
        try:
            yield memories
        finally:
            wait(target.memory.close())
            wait(memories.close())
