import pytest

from flink_memory.loop import Lease, wait
from flink_memory.stores import hot
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.server import QdrantServer
from tests.stores.points import INFO
from tests.support.qdrant_server import RealServer
from tests.support.qdrant_standin import QdrantStandIn


@pytest.fixture
def closing():
    """`closing(store)` returns the store, and closes it after the test."""
    stores = []
    with Lease():
        yield lambda store: stores.append(store) or store
        for store in stores:
            wait(store.close())


@pytest.fixture
def standin():
    with QdrantStandIn() as server:
        yield server


@pytest.fixture(params=["embedded", "embedded-hot", "stand-in", "server"])
def connect(request, tmp_path, closing, monkeypatch):
    """Makes handles to one store that has not been created yet. Add your own kind of store here."""
    if request.param == "embedded":
        yield lambda: closing(EmbeddedQdrant(tmp_path / "store", cache_mb=0))
    elif request.param == "embedded-hot":
        monkeypatch.setattr(hot, "SEARCHES", 1)
        monkeypatch.setattr(hot, "SMALLEST", 0)
        yield lambda: closing(EmbeddedQdrant(tmp_path / "store"))
    elif request.param == "server":
        with RealServer.given() as server:
            yield lambda: closing(QdrantServer(**server.options, timeout=60))
    else:
        url = request.getfixturevalue("standin").url
        yield lambda: closing(QdrantServer(url, timeout=60))


@pytest.fixture
def store(connect):
    store = connect()
    assert wait(store.open()) is None
    wait(store.create(INFO))
    return store
