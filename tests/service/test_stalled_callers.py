"""Callers that stop halfway take nothing from the others."""

import asyncio
import resource
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import jwt
import pytest

from flink_memory.service import connections
from flink_memory.service.server import Server
from tests.service.conftest import SECRET, post, serving

SLOW = jwt.encode({"key": "slow"}, SECRET)
HTTP = "HTTP/1.1\r\nHost: 127.0.0.1\r\n"
STALLS = {
    "silent": "",
    "in the headers": "POST /v1/get HTTP/1.1\r\nHost",
    "in a body": f"POST /v1/get {HTTP}Authorization: Bearer {SLOW}\r\nContent-Length: 50\r\n\r\n{{",
    "in a body without a token": f"GET /health {HTTP}Content-Length: 50\r\n\r\n{{",
}


@contextmanager
def stalled(port, count, text):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(count)]
        for connection in held:
            with suppress(ConnectionError):
                connection.sendall(text.encode())
        yield held


@pytest.fixture(scope="module")
def small(served_job):
    """A server that may open fewer files than there will be callers."""
    with serving(served_job, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 400))) as api:
        api.headers["Connection"] = "close"
        yield api


@pytest.mark.parametrize("text", STALLS.values(), ids=STALLS)
def test_more_stalled_connections_than_fit_lock_nobody_out(small, text):
    with stalled(small.base_url.port, 600, text):
        assert small.get("/health", timeout=30).status_code == 200
        post(small, "add", key="other", set="profile", facts=[{"attribute": "city", "value": "Graz"}])


def test_a_token_uses_up_only_its_own_requests_and_gets_them_back(small):
    with stalled(small.base_url.port, 100, STALLS["in a body"]):
        post(small, "sets", key="other")
        assert "under way" in post(small, "sets", 429, SLOW)["message"]
    post(small, "sets", key="other")
    post(small, "sets", token=SLOW)


def test_headers_without_end_are_cut_off(small):
    begun = "GET /health HTTP/1.1\r\nName: "
    with stalled(small.base_url.port, 1, begun) as [caller], pytest.raises(ConnectionError):
        caller.sendall(b"x" * (64 << 20))


def test_a_caller_that_trickles_or_does_not_read_is_dropped_but_not_one_that_is_being_served(monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE", 0.5)
    held, size = connections.Connections(100), 32 << 20

    async def app(scope, receive, send):
        if scope["type"] == "http":
            held.works(scope["state"]["connection"])
            await asyncio.sleep(1.5 if scope["path"] == "/slow" else 0)
            held.waits(scope["state"]["connection"])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": bytes(size if scope["path"] == "/big" else 1)})

    def call(port):
        with stalled(port, 1, f"GET /big {HTTP}\r\n") as [deaf]:
            assert httpx.get(f"http://127.0.0.1:{port}/slow", trust_env=False, timeout=30).content == b"\0"
            assert len(deaf.makefile("rb").read()) < size
        with stalled(port, 1, "GET /") as [trickling], pytest.raises(ConnectionError):
            for _ in range(300):
                trickling.sendall(b"x")
                time.sleep(0.05)

    async def main(listener):
        server = Server(app, held)
        running = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.to_thread(call, listener.getsockname()[1])
        finally:
            server.should_exit = True
            await running

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))
