"""The Qdrant server at QDRANT_URL, or else its stand-in."""

import os
from contextlib import contextmanager

from tests.support.qdrant_server import RealServer
from tests.support.qdrant_standin import QdrantStandIn


def missing():
    return None


@contextmanager
def fresh(folder):
    with RealServer.given() if os.environ.get("QDRANT_URL") else QdrantStandIn() as server:
        yield {"clazz": "qdrant", **server.options, "timeout": 60}
