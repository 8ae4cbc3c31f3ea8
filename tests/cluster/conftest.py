import pytest

from tests.cluster.jobs import Job
from tests.cluster.processes import Broker, Flink
from tests.support.qdrant_server import any_server


@pytest.fixture(scope="package")
def shared_flink(tmp_path_factory):
    flink = Flink(tmp_path_factory.mktemp("flink"))
    yield flink
    flink.close()


@pytest.fixture
def flink(shared_flink):
    """The cluster, with no job left from another test. Call `resize` for TaskManagers."""
    yield shared_flink
    shared_flink.cancel_all()


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    yield broker
    broker.close()


@pytest.fixture
def server():
    """The Qdrant server at QDRANT_URL, or else a stand-in. Either has `options`, `down` and `up`."""
    with any_server() as server:
        yield server


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
