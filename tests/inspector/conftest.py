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
from tests.support.browser import chromium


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


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, serve):
    """Opens the page. Afterwards, checks that it raised nothing, and asked no other address."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))

    def go(place="#key=s:priya", **options):
        inspector = page.inspector = serve(**options)
        page.on("request", lambda r: r.url.startswith(inspector.origin) or faults.append(r.url))
        page.goto(inspector.url + place)
        return page

    yield go
    page.close()
    assert faults == []
