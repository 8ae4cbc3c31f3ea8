"""What the Chroma store does beyond the contract, on the real engine."""

import contextlib
import importlib.metadata
import itertools
import os
import sqlite3
import stat
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import pytest

from flink_memory import MemoryClient
from flink_memory.errors import ConfigError, StoreError, StoreInUseError
from flink_memory.loop import wait
from flink_memory.stores import chroma_shard, hot
from flink_memory.stores.checked import Checked
from flink_memory.stores.chroma import chroma
from flink_memory.stores.filters import Ids, Owner, Scope, Tagged
from flink_memory.stores.qdrant import qdrant
from flink_memory.stores.shared import Role
from flink_memory.testing import HashingEmbedder, StoreContract
from tests.stores.points import INFO, id_of, images, point, random_point, scanned, unchanged, unit
from tests.support.stores import chroma as support

pytestmark = pytest.mark.skipif(bool(support.missing()), reason=str(support.missing()))
ROOT = Path(__file__).parents[2]


class TestWithCopiesAndRestarts(StoreContract):
    @pytest.fixture(autouse=True)
    def _eager(self, monkeypatch):
        monkeypatch.setattr(hot, "SEARCHES", 1)
        monkeypatch.setattr(hot, "SMALLEST", 0)
        monkeypatch.setattr(chroma_shard, "_CHANGES_PER_START", 150)

    def connect(self, folder):
        return chroma(folder)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(path, closing):
    store = closing(Checked(chroma(path)))
    wait(store.create(INFO))
    return store


def python(code, **options):
    line = [sys.executable, "-c", f"from {__name__} import *\n{code}"]
    return subprocess.Popen(line, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def step(number):
    """The points that a step writes, or the ids that it removes."""
    random = Random(number)
    points = [random_point(random, n, number) for n in random.sample(range(400), 60)]
    return ([], [p.id for p in points]) if number % 4 == 0 else (points, [])


def work(path, first):
    chroma_shard._CHANGES_PER_START = 500
    store = Checked(chroma(path))
    wait(store.open())
    for number in itertools.count(first):
        print(number, flush=True)
        points, ids = step(number)
        wait(store.write(points))
        wait(store.remove(Ids(ids)))


def held_before(end):
    held = {}
    for points, ids in map(step, range(1, end)):
        held = {id: p for id, p in held.items() if id not in ids} | {p.id: p for p in points}
    return images(held.values())


def test_a_kill_loses_no_acknowledged_write_and_leaves_no_half_point(path, store):
    random, unfinished = Random(0), 1
    for _ in range(3):
        wait(store.close())
        with python(f"work({str(path)!r}, {unfinished})") as worker:
            begun = [worker.stdout.readline() for _ in range(random.randrange(3, 15))]
            time.sleep(random.random() / 10)
            worker.kill()
            unfinished = int([*begun, *worker.stdout][-1])
        wait(store.open())
        found = scanned(store, whole=True)
        assert images(found) in (held_before(unfinished), held_before(unfinished + 1))
        tagged = Scope("s") & Tagged({"current"})
        assert images(scanned(store, tagged, whole=True)) == images(filter(tagged.matches, found))


def test_a_vector_index_that_was_cut_short_does_no_harm(path, store):
    wait(store.write(points := [point(number) for number in range(300)]))
    wait(store.close())
    (labels,) = path.rglob("index_metadata.pickle")
    labels.write_bytes(b"")
    wait(store.open())
    wait(store.write([point(300)]))
    assert images(scanned(store, whole=True)) == images([*points, point(300)])
    assert list(wait(store.nearest(unit(7), Scope("s"), 1))) == [id_of(7)]


def test_after_a_rebuild_erased_text_is_in_no_file(path, store):
    def is_on_disk(text):
        return any(text in file.read_bytes() for file in path.rglob("*") if file.is_file())

    wait(store.write([point(1, body='"zanzibar"'), point(2, body='"timbuktu"'), point(3, body='"kept"')]))
    wait(store.write([point(1, 2, body="", vector=None)]))
    wait(store.remove(Ids([id_of(2)])))
    assert is_on_disk(b"zanzibar")
    wait(store.rebuild(INFO, unchanged))
    assert [is_on_disk(text) for text in (b"zanzibar", b"timbuktu", b"kept")] == [False, False, True]


def test_other_accounts_cannot_read_the_folder(path, store):
    wait(store.rebuild(INFO, unchanged))
    assert [stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (path, *path.glob("shard-*"))] == [0, 0]


def test_a_filter_starts_from_its_keys_and_not_from_the_whole_collection(path, store):
    """The query is the one that Chroma makes of `$contains`."""
    wait(store.close())
    query = (
        "EXPLAIN QUERY PLAN SELECT DISTINCT id, embedding_id FROM embeddings WHERE segment_id = 'a' AND id "
        "IN (SELECT id FROM embedding_metadata_array WHERE key = 'keys' AND string_value = 'b') ORDER BY id"
    )
    with contextlib.closing(sqlite3.connect(next(path.rglob("chroma.sqlite3")))) as database:
        assert "rowid=?" in database.execute(query).fetchone()[3]


def test_a_read_of_one_key_reads_no_point_of_another(store, monkeypatch):
    mine = [point(n, tags=frozenset({"current", str(n)})) for n in range(5)]
    others = [point(n, scope="t", owner="bob", tags=frozenset({"current", "1"})) for n in range(5, 50)]
    wait(store.write(mine + others))
    read, point_of = [], chroma_shard._point_of
    monkeypatch.setattr(chroma_shard, "_point_of", lambda id, data: read.append(id) or point_of(id, data))
    for where, count in [
        (Scope("s") & Tagged({"current"}), 5),
        (Scope("s") & Tagged({"current"}) & Tagged({"1", "2"}), 2),
        (Owner("ann") & Tagged({"current"}), 5),
        (Tagged({"2", "3"}), 2),
    ]:
        read.clear()
        assert wait(store.count(where)) == len(read) == count


def test_another_process_works_through_the_holder(path, store):
    wait(store.close())
    store.store.role = Role.SERVICE
    wait(store.open())
    with python(f"s = Checked(chroma({str(path)!r})); wait(s.open()); wait(s.write([point(1)]))") as guest:
        assert guest.wait() == 0
    assert images(scanned(store, whole=True)) == images([point(1)])


def test_a_forked_process_is_refused_and_harms_nothing(path, store, tmp_path):
    wait(store.write([point(1)]))
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(StoreInUseError, match="forked"):
                wait(store.write([point(2)]))
            with pytest.raises(StoreInUseError, match="forked"):
                wait(chroma(tmp_path / "another").create(INFO))
            wait(store.close())
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    wait(store.write([point(3)]))
    assert images(scanned(store, whole=True)) == images([point(1), point(3)])


def test_it_opens_no_connection_and_leaves_nothing_at_home_whatever_the_environment_says(path, tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {
        "HOME": str(home),
        "ANONYMIZED_TELEMETRY": "True",
        "CHROMA_API_IMPL": "chromadb.api.fastapi.FastAPI",
        "CHROMA_SERVER_HOST": "127.0.0.1",
        "CHROMA_SERVER_HTTP_PORT": "9",
    }
    code = f"""
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and not isinstance(arguments[1], (str, bytes)):
        os._exit(3)

sys.addaudithook(refuse)
with MemoryClient(chroma({str(path)!r}), HashingEmbedder()) as client:
    notes = client.for_key("ada").get_or_create_memory_set("notes")
    notes.add("a gecko")
    print(notes.search("gecko")[0].value)
"""
    with python(code, env=environment) as process:
        assert (process.stdout.read(), process.wait()) == ("a gecko\n", 0)
    assert list(home.iterdir()) == []


def test_a_folder_of_the_other_engine_is_refused_and_left_alone(path, store, tmp_path):
    wait(store.close())
    with pytest.raises(StoreError, match="clazz: chroma"):
        wait(qdrant(path).open())
    assert wait(store.open()) == INFO
    with MemoryClient(tmp_path / "qdrant", HashingEmbedder()) as client:
        client.for_key("ada").get_or_create_memory_set("notes").add("a gecko")
    with pytest.raises(StoreError, match="clazz: qdrant"):
        wait(chroma(tmp_path / "qdrant").open())


@pytest.mark.parametrize(
    ("damage", "said"), [(Path.unlink, "lost"), (lambda f: f.write_text("x" * 999), "failed")]
)
def test_a_damaged_store_is_not_taken_for_an_empty_one(path, store, damage, said):
    wait(store.close())
    damage(next(path.rglob("chroma.sqlite3")))
    for _ in range(2):
        with pytest.raises(StoreError, match=said):
            wait(store.open())


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs `path`"),
        ({"url": "http://localhost:8000"}, "no conditional write"),
        ({"path": "http://localhost:8000"}, "no conditional write"),
        ({"path": "memory", "cache_mb": -1}, "cache_mb"),
    ],
)
def test_a_wrong_option_is_refused(options, said):
    with pytest.raises(ConfigError, match=said):
        chroma(**options)


@pytest.mark.parametrize("installed", [None, "1.0.21"])
def test_without_the_extra_the_error_names_the_install_command(monkeypatch, installed):
    def version(name):
        if installed is None:
            raise importlib.metadata.PackageNotFoundError(name)
        return installed

    monkeypatch.setattr(importlib.metadata, "version", version)
    with pytest.raises(ConfigError, match=r"pip install 'flink-memory\[chroma\]'"):
        chroma("memory")
