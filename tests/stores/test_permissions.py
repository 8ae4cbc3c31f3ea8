"""Other accounts cannot read an embedded store, unless its folder is set up for a group."""

import os
import stat
from pathlib import Path

import pytest

from flink_memory.loop import wait
from flink_memory.stores.embedded import EmbeddedQdrant
from tests.stores.points import INFO, point, scanned


@pytest.fixture(autouse=True)
def lax_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


@pytest.fixture
def store(tmp_path, closing):
    return closing(EmbeddedQdrant(tmp_path / "store"))


def modes(store):
    """The folder's, and those of its shards."""
    return [stat.S_IMODE(folder.stat().st_mode) for folder in (store.path, *store.path.glob("shard-*"))]


def test_a_new_store_and_a_rebuilds_copy_are_the_owners_alone(store):
    async def look(page):
        assert modes(store) == [0o700] * 3
        return page

    wait(store.create(INFO))
    wait(store.write([point(1)]))
    wait(store.rebuild(INFO, look))
    assert modes(store) == [0o700] * 2


def test_a_store_that_was_open_to_all_is_closed_when_it_is_next_opened(store):
    wait(store.create(INFO))
    wait(store.write([point(1)]))
    wait(store.close())
    for folder in (store.path, *store.path.glob("shard-*")):
        folder.chmod(0o755)
    wait(store.open())
    assert (modes(store), len(scanned(store))) == ([0o700] * 2, 1)


@pytest.mark.parametrize(
    ("given", "wanted"), [(0o2775, [0o2770, 0o2770]), (0o2755, [0o2700, 0o2700]), (0o1777, [0o1777, 0o700])]
)
def test_a_folder_that_is_shared_on_purpose_stays_so(store, given, wanted):
    store.path.mkdir()
    store.path.chmod(given)
    wait(store.create(INFO))
    assert modes(store) == wanted


def test_in_somebody_elses_folder_the_shard_is_closed(store, monkeypatch):
    def chmod(path, mode):
        if path == store.path:
            raise PermissionError
        os.chmod(path, mode)

    monkeypatch.setattr(Path, "chmod", chmod)
    wait(store.create(INFO))
    assert modes(store) == [0o775, 0o700]
