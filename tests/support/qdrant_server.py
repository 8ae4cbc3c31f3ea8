"""A real Qdrant server for tests, at QDRANT_URL, with the key in QDRANT_API_KEY if it needs one."""

import asyncio
import os
import uuid
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import pytest

from flink_memory.loop import Lease, wait
from tests.support.qdrant_standin import QdrantStandIn


class RealServer:
    """A store of its own on a server. Its collections are deleted afterwards."""

    def __init__(self, url, api_key=None):
        self.collection = f"flink_memory_test_{uuid.uuid4().hex}"
        #: The store's entry in a job file.
        self.options = {
            "url": url,
            "collection": self.collection,
            **({"api_key": api_key} if api_key else {}),
        }
        headers = {"api-key": api_key} if api_key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)

    @classmethod
    def given(cls):
        if not (url := os.environ.get("QDRANT_URL")):
            pytest.skip("needs a real Qdrant server: set QDRANT_URL")
        return cls(url, os.environ.get("QDRANT_API_KEY"))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for found in self._call("GET", "/collections")["collections"]:
            if found["name"].startswith(self.collection):
                self._call("DELETE", f"/collections/{found['name']}")
        self._http.close()

    def snapshot(self):
        """The bytes of a snapshot of the store."""
        path = f"/collections/{self.collection}--0/snapshots"
        path += "/" + self._call("POST", path)["name"]
        data = self._http.get(path).raise_for_status().content
        self._call("DELETE", path)
        return data

    def put_back(self, snapshot):
        path = f"/collections/{self.collection}--0/snapshots/upload?priority=snapshot"
        self._call("POST", path, files={"snapshot": snapshot})

    def _call(self, method, path, **arguments):
        return self._http.request(method, path, **arguments).raise_for_status().json()["result"]


class Relay:
    """Passes connections on to a server, so that a test can cut a job off from it without stopping it."""

    def __init__(self, options):
        self._target = urlsplit(options["url"])
        assert self._target.scheme == "http", "the cluster tests need QDRANT_URL without TLS"
        self._port, self._writers = 0, set()
        self.up()
        self.options = options | {"url": f"http://127.0.0.1:{self._port}"}

    def up(self):
        self._server = wait(asyncio.start_server(self._connect, "127.0.0.1", self._port))
        self._port = self._server.sockets[0].getsockname()[1]

    def down(self):
        async def close():
            for each in (self._server, *self._writers):
                each.close()

        wait(close())

    async def _connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(
            self._target.hostname, self._target.port or 6333
        )
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()


@contextmanager
def any_server():
    """The real server if there is one, and otherwise the stand-in."""
    if "QDRANT_URL" not in os.environ:
        with QdrantStandIn() as server:
            yield server
        return
    with RealServer.given() as server, Lease():
        relay = Relay(server.options)
        yield relay
        relay.down()
