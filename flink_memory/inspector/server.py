"""Serves the page and its calls on loopback, to whoever has the token and to no other site."""

from __future__ import annotations

import base64
import hashlib
import logging
import re
import secrets
import socket
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any
from urllib.parse import parse_qs

import orjson

from flink_memory import errors
from flink_memory.inspector.calls import Calls
from flink_memory.loop import Lease, wait
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.service.connections import Connections
from flink_memory.service.memories import ChangedError, GoneError

log = logging.getLogger(__name__)

MAX_BODY = 1 << 20
#: Each has a thread. A browser opens six.
MAX_CONNECTIONS = 128
#: Any port, since a tunnel may forward from another. A name that only resolves to loopback is refused.
_is_loopback = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE).fullmatch
_STYLES = ("page.css", "timeline.css")
_SCRIPTS = ("common.js", "focus.js", "keys.js", "timeline.js", "details.js", "changes.js", "page.js")
_STATUSES = (
    (GoneError, HTTPStatus.NOT_FOUND),
    (ChangedError, HTTPStatus.PRECONDITION_FAILED),
    (errors.ReadOnlyError, HTTPStatus.FORBIDDEN),
    (errors.InputError, HTTPStatus.BAD_REQUEST),
    (errors.StoreInUseError, HTTPStatus.CONFLICT),
    (errors.FlinkMemoryError, HTTPStatus.SERVICE_UNAVAILABLE),
)


class Inspector(socketserver.ThreadingTCPServer):
    """Listens once it is made. Call `serve_forever`, inside `with`."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, memory: AutocommitMemory, port: int = 0, *, read_only: bool = False) -> None:
        self.calls = Calls(memory, read_only=read_only)
        self.token = secrets.token_urlsafe(24)
        self.page, self.policy = _page()
        self.connections = Connections(MAX_CONNECTIONS)
        self._lease = Lease()
        super().__init__(("127.0.0.1", port), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.url = f"{self.origin}/?token={self.token}"

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.opened(request, lambda: request.shutdown(socket.SHUT_RDWR))
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.connections.closed(request)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        self.connections.drop_stalled()

    def server_close(self) -> None:
        super().server_close()
        with self._lease:
            wait(self.calls.close())

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exc_info()[1], OSError):
            log.error("A request failed with %s.", type(error).__name__)


def _page() -> tuple[bytes, str]:
    """The page in one piece, and a policy that lets only its own style and script run."""
    folder = resources.files("flink_memory.inspector") / "page"

    def joined(names: tuple[str, ...]) -> tuple[str, str]:
        text = "\n".join((folder / name).read_text("utf-8") for name in names)
        return text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

    (style, style_hash), (script, script_hash) = joined(_STYLES), joined(_SCRIPTS)
    html = (folder / "index.html").read_text("utf-8")
    html = html.replace("</style>", f"{style}</style>").replace("</script>", f"{script}</script>")
    policy = (
        f"default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    return html.encode(), policy


class _Handler(BaseHTTPRequestHandler):
    server: Inspector

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if self._admit(parse_qs(query).get("token", [self._bearer])[0]):
            if path == "/":
                self._send(HTTPStatus.OK, self.server.page, "text/html; charset=utf-8")
            else:
                self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,18}", length) or int(length) > MAX_BODY:
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A request states its size, of at most 1 MiB.")
            return
        # Read first: closing a connection with unread data can cut off the refusal.
        body = self.rfile.read(int(length))
        if not self._admit(self._bearer):
            return
        self.server.connections.works(self.request)
        try:
            result = wait(self.server.calls.answer(self.path.removeprefix("/api/"), body))
        except errors.FlinkMemoryError as error:
            self._refuse(next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error))
        except Exception as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"The call failed with {type(error).__name__}.")
            raise
        else:
            self._send(HTTPStatus.OK, orjson.dumps(result), "application/json")

    @property
    def _bearer(self) -> str:
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def _admit(self, token: str) -> bool:
        host = self.headers.get("Host", "")
        if not _is_loopback(host):
            self._refuse(HTTPStatus.FORBIDDEN, "The inspector answers only as 127.0.0.1 or localhost.")
        elif self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._refuse(HTTPStatus.FORBIDDEN, "The inspector answers only its own page.")
        elif not secrets.compare_digest(token.encode(errors="replace"), self.server.token.encode()):
            self._refuse(
                HTTPStatus.UNAUTHORIZED,
                "Open the address that `flink-memory ui` printed. Its token is new at each start.",
            )
        else:
            return True
        return False

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, message.encode(), "text/plain; charset=utf-8")

    def _send(self, status: HTTPStatus, body: bytes, content_type: str) -> None:
        self.server.connections.waits(self.request)
        self.send_response(status)
        headers = {
            "Content-Type": content_type,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": self.server.policy,
            "Cache-Control": "no-store",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request line may hold the token."""
