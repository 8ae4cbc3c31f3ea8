import threading
from contextlib import ExitStack

import pytest

from flink_memory.inspector.server import Inspector
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.txn.engine import Engine
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.testing import HashingEmbedder
from tests.conftest import day
from tests.inspector import story


@pytest.fixture
def priya(client, model, clock):
    """Her profile, on the day on which she asks about dinner."""
    clock.set(day(229))
    return story.tell(client, model)


@pytest.fixture
def serve(tmp_path, clock):
    """Starts an inspector on the store of the `client` fixture."""
    with ExitStack() as stack:

        def start(dimensions=256, **options):
            engine = Engine("default", EmbeddedQdrant(tmp_path / "store"), HashingEmbedder(dimensions))
            inspector = stack.enter_context(Inspector(AutocommitMemory(engine, clock), **options))
            threading.Thread(target=inspector.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(inspector.shutdown)
            return inspector

        yield start
