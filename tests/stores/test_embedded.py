import asyncio
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from random import Random

import pytest

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.loop import wait
from flink_memory.stores import hot
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import All, Ids, Scope
from tests.stores.points import INFO, assert_reads_agree, id_of, images, point, scanned, unchanged, unit

PRELUDE = """
import os, shutil, sys
from flink_memory.stores.embedded import EmbeddedQdrant
from tests.stores.points import *
def die(*_): os.kill(os.getpid(), 9)
store = EmbeddedQdrant(sys.argv[1])
wait(store.open())
"""


def in_another_process(path, code):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(path)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)


def killed(path, code):
    result = in_another_process(path, code)
    assert result.returncode == -signal.SIGKILL, result.stderr


def files_with(path, word):
    return subprocess.run(["grep", "-rlaF", word, path], capture_output=True, text=True).stdout.split()


@pytest.fixture
def opened(tmp_path, closing):
    def open_(path=tmp_path, **options):
        store = closing(EmbeddedQdrant(path, **options))
        wait(store.open()) or wait(store.create(INFO))
        return store

    return open_


def test_open_leaves_no_folder_behind(tmp_path):
    assert wait(EmbeddedQdrant(tmp_path / "new").open()) is None
    assert wait(EmbeddedQdrant(tmp_path).open()) is None
    assert os.listdir(tmp_path) == []


def test_every_spelling_of_a_folder_shares_one_shard(tmp_path, opened):
    first = opened(tmp_path / "a" / "store")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    second = opened(tmp_path / "link" / "store")
    wait(first.write([point(1)]))
    wait(first.close())
    assert wait(second.count(All())) == 1


def test_another_process_is_refused_until_the_last_holder_closes(tmp_path, opened):
    first, second = opened(), opened()
    wait(first.close())
    refusal = in_another_process(tmp_path, "").stderr.splitlines()[-1]
    assert "StoreInUseError" in refusal and "Stop the job" in refusal and "Qdrant server" in refusal
    wait(second.close())
    assert in_another_process(tmp_path, "").returncode == 0


def test_a_place_that_holds_something_else_is_left_alone(tmp_path, opened):
    (tmp_path / "notes.txt").write_text("mine")
    for path, problem in [("", "notes.txt"), ("notes.txt", "is a file"), ("notes.txt/x", "Not a directory")]:
        with pytest.raises(StoreError, match=problem):
            opened(tmp_path / path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_newer_or_damaged_store_is_refused_and_kept(tmp_path, opened):
    store = opened()
    wait(store.write([point(1)]))
    wait(store.close())
    manifest = tmp_path / "store.json"
    good = json.loads(manifest.read_text())
    for text, problem in [
        (json.dumps({"format": 99}), "Upgrade flink-memory"),
        ("{", "damaged"),
        (json.dumps({**good, "shard": "shard-" + "0" * 32}), "lost its shard"),
    ]:
        manifest.write_text(text)
        with pytest.raises(StoreError, match=problem):
            opened()
    manifest.unlink()
    with pytest.raises(StoreError, match="lost its store"):
        opened()
    manifest.write_text(json.dumps(good))
    assert wait(opened().count(All())) == 1


def test_changes_survive_a_kill_without_a_flush(tmp_path, opened):
    killed(
        tmp_path,
        """
        wait(store.create(INFO))
        wait(store.write([point(n, terms=frozenset({1})) for n in range(300)]))
        store._folder.shard.flush()
        wait(store.write([point(n, 2, scope="t", terms=frozenset({2})) for n in range(200, 600)]))
        wait(store.write([point(0, 2, body="", vector=None)]))
        wait(store.remove(Scope("s") & Ids([id_of(1), id_of(2), id_of(200)])))
        wait(store.write([point(2)]))
        die()
        """,
    )
    killed(tmp_path, "wait(store.write([point(600)])); die()")
    expected = [point(0, 2, body="", vector=None), point(2), point(600)]
    expected += [point(n, terms=frozenset({1})) for n in range(3, 200)]
    expected += [point(n, 2, scope="t", terms=frozenset({2})) for n in range(200, 600)]
    store = opened()
    assert images(scanned(store, whole=True)) == images(expected)
    for scope in "st":
        assert_reads_agree(store, expected, Scope(scope), Random(0))


def test_a_killed_creation_can_be_run_again(tmp_path, opened):
    killed(tmp_path, "os.replace = die; wait(store.create(StoreInfo('another', 4)))")
    assert wait(opened().open()) == INFO
    assert len(list(tmp_path.glob("shard-*"))) == 1


@pytest.mark.parametrize(
    ("trap", "model"),
    [("progress = die", "a-model"), ("os.replace = die", "a-model"), ("shutil.rmtree = die", "new")],
)
def test_a_killed_rebuild_loses_nothing(tmp_path, opened, trap, model):
    killed(
        tmp_path,
        f"""
        wait(store.create(INFO))
        wait(store.write([point(n) for n in range(300)]))
        progress = None
        {trap}
        wait(store.rebuild(StoreInfo("new", 8), unchanged, progress))
        """,
    )
    store = opened()
    assert wait(store.open()).embedding_model == model
    assert len(list(tmp_path.glob("shard-*"))) == 1
    wait(store.rebuild(INFO, unchanged))
    assert images(scanned(store, whole=True)) == images([point(n) for n in range(300)])


def test_after_a_rebuild_no_file_holds_deleted_text(tmp_path, opened):
    store = opened()
    secret = {"body": "zqxmarker", "tags": frozenset({"zqxmarker"})}
    wait(store.write([point(1, **secret), point(2, **secret), point(3, body="kept")]))
    store._folder.shard.flush()
    wait(store.write([point(1, 2, body="", vector=None)]))
    wait(store.remove(Ids([id_of(2)])))
    assert files_with(tmp_path, "zqxmarker")
    wait(store.rebuild(INFO, unchanged))
    assert files_with(tmp_path, "zqxmarker") == []
    assert sorted(each.body for each in scanned(store)) == ["", "kept"]


def test_an_optimised_shard_takes_changes_that_survive_a_kill(tmp_path, opened):
    killed(
        tmp_path,
        """
        wait(store.create(INFO))
        async def widen(page):
            return [point(int(p.body), vector=unit(int(p.body), 2048), terms=frozenset({1})) for p in page]
        wait(store.write([point(n, body=str(n)) for n in range(1500)]))
        wait(store.rebuild(StoreInfo("wide", 2048), widen))
        wait(store.write([point(0, 2, body="", vector=None), point(1, 2, vector=unit(0, 2048))]))
        wait(store.remove(Ids([id_of(2)])))
        die()
        """,
    )
    store = opened()
    assert len(list(tmp_path.glob("shard-*/segments/*"))) > 1  # The optimised one, and one for changes.
    assert set(wait(store.containing([1], Scope("s")))) == set(map(id_of, range(3, 1500)))
    found = wait(store.nearest(unit(0, 2048), Scope("s"), 2000))
    assert next(iter(found)) == id_of(1) and len(found) == 1498
    assert wait(store.count(Scope("s"))) == 1499


def test_a_rebuild_needs_the_store_to_itself(opened, tmp_path):
    store, other = opened(), opened()
    wait(store.write([point(1)]))
    with pytest.raises(StoreInUseError, match="in this process"):
        wait(store.rebuild(INFO, unchanged))
    wait(other.close())

    async def intrude(page):
        for call in (other.open(), store.write([point(2)]), store.remove(All())):
            with pytest.raises(StoreInUseError, match="being rebuilt"):
                await call
        return page

    wait(store.rebuild(INFO, intrude))
    assert wait(store.count(All())) == 1


def search_often(store, scope):
    for _ in range(hot.SEARCHES):
        wait(store.nearest(unit(0), Scope(scope), 1))
    return set(store._folder.hot.copies)


def test_busy_scopes_that_are_not_tiny_are_copied_within_the_budget(opened, monkeypatch):
    store = opened(cache_mb=1.5)
    wait(store.write([point(n, scope=["a", "b", "small"][n // 600]) for n in range(1210)]))
    assert search_often(store, "small") == set()
    assert search_often(store, "a") == {"a"}
    assert search_often(store, "b") == {"a"}
    monkeypatch.setattr(hot, "IDLE_SECONDS", 0)
    assert search_often(store, "b") == {"b"}
    wait(store.write([point(0, 2, scope="a", body="after its copy was dropped")]))
    assert wait(store.get([id_of(0)]))[0].body == "after its copy was dropped"


def test_a_copy_is_right_when_changed_while_it_is_made_and_when_outgrown(opened, monkeypatch):
    monkeypatch.setattr(hot, "SEARCHES", 1)
    store, held = opened(), {n: point(n) for n in range(2000)}
    wait(store.write(list(held.values())))

    async def change():
        for step in range(10):
            held.update({n: point(n, 2, vector=unit(n + 9000)) for n in range(step * 20, step * 20 + 20)})
            await store.write([held[n] for n in range(step * 20, step * 20 + 20)])
            await store.remove(Ids([held.pop(1000 + step).id]))
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(*(store.nearest(unit(0), Scope("s"), 1) for _ in range(2)), change())

    wait(both())
    assert store._folder.hot.copies["s"].complete
    assert_reads_agree(store, held.values(), Scope("s"), Random(1))
    held.update({n: point(n) for n in range(2000, 3000)})
    wait(store.write(list(held.values())))
    assert_reads_agree(store, held.values(), Scope("s"), Random(2))
