"""What is particular to the stores on Elasticsearch and OpenSearch. Most of it needs their servers."""

import asyncio
import dataclasses
import importlib.util
import logging
import multiprocessing
import socket
import threading
import traceback
from random import Random

import aiohttp
import pytest

from flink_memory.errors import ConfigError, StoreError, StoreUnavailableError
from flink_memory.loop import wait
from flink_memory.stores import remote
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.checked import Checked
from flink_memory.stores.elastic import store as elastic
from flink_memory.stores.filters import EVERYTHING, All, AnyOf, Compare, Ids, Owner, Scope, Tagged
from flink_memory.testing.points import INFO, id_of, images, point, random_point, unchanged, unit
from tests.support import stores
from tests.support.elastic import Relay

BOTH = ["elasticsearch", "opensearch"]
SECRET, TEXT = "hunter2-hunter2", "allergic to sesame"


def only(clazz):
    return pytest.mark.parametrize("entry", [clazz], indirect=True)


@pytest.fixture(params=BOTH)
def entry(request, tmp_path):
    with stores.fresh(request.param, tmp_path) as entry:
        yield entry


@pytest.fixture
def server(entry):
    return stores.STORES[entry["clazz"]].SERVER


@pytest.fixture
def prefix(entry):
    return entry["index_prefix"]


@pytest.fixture
def handle(entry, closing, monkeypatch):
    monkeypatch.setattr(remote, "_BACK_OFF", lambda state: 0.05)
    return lambda **options: closing(Checked(stores.build(entry | options)))


def created(store):
    wait(store.open()) or wait(store.create(INFO))
    return store


@pytest.fixture
def store(handle):
    return created(handle())


@pytest.fixture
def relay(server):
    with Relay(server) as relay:
        yield relay


@pytest.fixture
def relayed(handle, relay, store):
    """A handle that tries each request twice."""
    return created(handle(url=relay.url, max_retries=1))


@pytest.fixture
def nobody():
    """An address of our own, at which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def scanned(store, where=EVERYTHING, whole=False):
    async def collect():
        return [each async for page in store.scan(where, whole=whole) for each in page]

    return wait(collect())


def fails(call, text, kind=StoreError):
    """It raises one line, and nothing in its traceback holds a secret or a memory."""
    with pytest.raises(kind, match=text) as caught:
        wait(call)
    assert "\n" not in str(caught.value)
    assert isinstance(caught.value, StoreUnavailableError) == (kind is StoreUnavailableError)
    told = "".join(traceback.format_exception(caught.value))
    assert SECRET not in told
    assert TEXT not in told


@pytest.mark.parametrize("clazz", BOTH)
@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"url": "localhost:9200"}, "must look like"),
        ({"url": []}, "must look like"),
        ({"url": f"http://ann:{SECRET}@localhost"}, "no user, password"),
        ({"url": f"http://ann:1/{SECRET}@localhost"}, "no user, password"),
        ({"url": ["http://a", "https://b"]}, "must all be"),
        ({"ca_file": "ca.pem"}, "starts with https"),
        ({"user": "ann"}, "Give both"),
        ({"password": SECRET}, "Give both"),
        ({"api_key": SECRET, "password": SECRET}, "api_key"),
        ({"api_key": f"{SECRET}\n{SECRET}"}, "api_key"),
        *(
            ({"index_prefix": name}, "index_prefix")
            for name in ("Memory", "a*", "a,b", "_all", "a--1", "a-", "")
        ),
        ({"timeout": 0}, "timeout"),
        ({"max_retries": -1}, "max_retries"),
        ({"index": "memory"}, "index_prefix"),
    ],
)
def test_a_wrong_option_is_refused(clazz, options, text):
    with pytest.raises(ConfigError, match=text) as caught:
        stores.build({"clazz": clazz, "url": "http://localhost"} | options)
    assert SECRET not in str(caught.value)


def test_opensearch_refuses_an_api_key():
    with pytest.raises(ConfigError, match="takes no `api_key`"):
        stores.build({"clazz": "opensearch", "url": "http://localhost", "api_key": SECRET})


@pytest.mark.parametrize("clazz", BOTH)
def test_without_its_client_the_error_names_the_install_command(clazz, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=f"pip install '{clazz}"):
        stores.build({"clazz": clazz, "url": "http://localhost"})


def test_a_wrong_address_gets_one_line(handle, relay, nobody):
    fails(handle(url=nobody, max_retries=1).open(), f"{nobody} failed 2 time", StoreUnavailableError)
    for answer in [(200, "<html>"), (404, "<html>"), (200, {"title": "qdrant"}), (200, [])]:
        relay.faults["/"] = [lambda real, answer=answer: answer]
        fails(handle(url=relay.url).open(), "does not answer like .* usually 9200")
    fails(handle(url=relay.url.replace("http:", "https:")).open(), "does not speak TLS")


def test_a_server_that_does_not_answer_times_out(handle, relay):
    over = threading.Event()
    relay.faults["/"] = [lambda real: over.wait() and None]
    try:
        store = handle(url=relay.url, timeout=0.2, max_retries=0)
        fails(store.open(), "no answer within 0.2 s", StoreUnavailableError)
    finally:
        over.set()


def test_the_next_node_is_tried_and_each_is_let_go(handle, server, nobody, monkeypatch):
    sessions, new = [], aiohttp.ClientSession
    monkeypatch.setattr(
        aiohttp, "ClientSession", lambda **options: sessions.append(new(**options)) or sessions[-1]
    )
    store = created(handle(url=[nobody, server.url]))
    for number in range(4):
        wait(store.write([point(number)]))
    assert wait(store.count(EVERYTHING)) == 4
    wait(store.close())
    assert [session.closed for session in sessions] == [True, True]


def test_the_other_product_is_named(entry, handle):
    (other,) = set(BOTH) - {entry["clazz"]}
    pytest.importorskip("opensearchpy" if other == "opensearch" else other)
    fails(handle(clazz=other).open(), f"Set `clazz: {entry['clazz']}`")


def test_one_old_node_is_refused(entry, handle, relay):
    old = {"elasticsearch": "8.9.2", "opensearch": "2.19.1"}[entry["clazz"]]
    relay.faults["_nodes"] = [
        lambda real: real["nodes"].update(old=next(iter(real["nodes"].values())) | {"version": old})
    ]
    fails(handle(url=relay.url).open(), f"has version {old[:-2]}. Upgrade it")


@only("opensearch")
def test_a_missing_plugin_is_named(handle, relay):
    relay.faults["_cat/plugins"] = [list.clear]
    fails(handle(url=relay.url).open(), "Install opensearch-knn")


def test_tls_needs_a_trusted_certificate(handle, server, tmp_path):
    with Relay(server, tmp_path) as relay:
        fails(handle(url=relay.url).open(), "not trusted .* set `ca_file`")
        fails(handle(url=relay.url, ca_file=tmp_path / "none.pem").open(), "Cannot load", ConfigError)
        assert relay.requests == []
        assert wait(handle(url=relay.url, ca_file=relay.ca_file).open()) is None


def test_credentials_go_with_every_request(entry, handle, relay):
    created(handle(url=relay.url, user="ann", password="pä:ss"))
    assert {header for _, header in relay.requests} == {"Basic YW5uOnDDpDpzcw=="}
    if entry["clazz"] == "elasticsearch":
        relay.requests.clear()
        created(handle(url=relay.url, user=None, password=None, api_key="a2V5\n"))
        assert {header for _, header in relay.requests} == {"ApiKey a2V5"}
    relay.faults["/"] = [lambda real: (401, "Unauthorized")]
    fails(handle(url=relay.url, user=None, password=None).open(), "needs credentials")


@only("elasticsearch")
def test_the_server_checks_credentials_and_rights(handle, server):
    if not server.account:
        pytest.skip("needs an account: set ELASTICSEARCH_USER and ELASTICSEARCH_PASSWORD")
    fails(handle(password=SECRET).open(), "refused the credentials")
    fails(handle(user=None, password=None, api_key=SECRET).open(), "refused the credentials")
    fails(handle(user=None, password=None).open(), "needs credentials")
    fails(handle(index_prefix="not-allowed").open(), "does not allow this request")


def test_no_log_holds_a_memory_or_a_secret(handle, relay, caplog):
    caplog.set_level(logging.DEBUG)
    for name in ("elastic_transport", "elastic_transport.node", "opensearch", "opensearchpy.trace"):
        caplog.set_level(logging.DEBUG, name)
    store = created(handle(url=relay.url, user="ann", password=SECRET))
    relay.faults["_bulk"] = [lambda real: (503, {})]
    wait(store.write([point(1, body=TEXT)]))
    assert scanned(store)[0].body == TEXT
    relay.faults["_bulk"] = [lambda real: (400, {"error": {"type": "parse_exception", "reason": TEXT}})]
    fails(store.write([point(1, 2, body=TEXT)]), "parse_exception")
    assert [word for word in (TEXT, SECRET, relay.requests[0][1]) if word in caplog.text + repr(store)] == []


@pytest.mark.parametrize("name", ["", "--0"])
def test_a_strangers_index_is_left_alone(handle, server, prefix, name):
    server.call("PUT", f"/{prefix}{name}/_doc/1", {"theirs": True})

    async def start(store):
        await store.open() or await store.create(INFO)

    fails(start(handle()), "flink-memory did not create")
    assert server.call("GET", f"/{prefix}*/_alias") == {prefix + name: {"aliases": {}}}


def test_a_later_format_is_refused(store, handle, server, prefix):
    later = dataclasses.asdict(INFO) | {"format": FORMAT + 1}
    server.call("PUT", f"/{prefix}/_mapping", {"_meta": {"flink_memory": later}})
    fails(handle().open(), "Upgrade flink-memory")


def test_a_deleted_store_is_neither_empty_nor_made_anew(store, server, prefix):
    server.call("DELETE", f"/{prefix}--0")
    for call in (store.write([point(1)]), store.get([id_of(1)]), store.count(EVERYTHING)):
        fails(call, "no longer has the store's index")
    fails(store.remove(EVERYTHING), "no longer has the store's index")
    assert server.indexes(prefix) == []


def test_a_closed_index_is_not_empty(store, server, prefix):
    server.call("POST", f"/{prefix}/_close")
    for call in (store.get([id_of(1)]), store.count(EVERYTHING), store.write([point(1)])):
        fails(call, "index_closed_exception")


def test_a_rebuild_whose_copy_is_deleted_changes_nothing(store, server, prefix):
    wait(store.write([point(1)]))

    async def delete_the_copy(page):
        await asyncio.to_thread(server.call, "DELETE", f"/{prefix}--1")
        return page

    fails(store.rebuild(INFO, delete_the_copy), "no longer has")
    assert server.indexes(prefix) == [f"{prefix}--0"]
    assert images(scanned(store, whole=True)) == images([point(1)])


def test_a_rebuild_leaves_erased_text_in_no_index(store, server, prefix):
    wait(store.write([point(1, body=TEXT), point(2)]))
    # What a rebuild that was killed leaves, and a stranger's index with a similar name.
    wait(store.store.make(1, INFO))
    wait(store.store.upsert([point(1, body=TEXT)], 1))
    server.call("PUT", f"/{prefix}--7")
    wait(store.write([point(1, 2, body="", vector=None)]))
    wait(store.rebuild(INFO, unchanged))
    assert server.indexes(prefix) == [f"{prefix}--2", f"{prefix}--7"]
    # Lucene keeps a replaced document until it merges.
    held = server.call("GET", f"/{prefix}*/_stats/docs")["_all"]["primaries"]["docs"]
    assert (held["count"], held["deleted"]) == (2, 0)
    assert TEXT not in str(server.call("GET", f"/{prefix}*/_search"))


def test_a_full_disk_is_an_outage_and_another_block_is_not(handle, server, prefix):
    store = created(handle(max_retries=1))
    wait(store.write([point(1)]))
    server.call("PUT", f"/{prefix}/_settings", {"index.blocks.read_only_allow_delete": True})
    fails(store.write([point(2)]), "disk is nearly full", StoreUnavailableError)
    fails(store.remove(EVERYTHING), "disk is nearly full", StoreUnavailableError)
    assert wait(store.count(EVERYTHING)) == 1
    server.call("PUT", f"/{prefix}/_settings", {"index.blocks.read_only_allow_delete": None})
    server.call("PUT", f"/{prefix}/_settings", {"index.blocks.write": True})
    fails(store.write([point(2)]), "has a block")
    server.call("PUT", f"/{prefix}/_settings", {"index.blocks.write": None})
    wait(store.write([point(2)]))
    assert wait(store.count(EVERYTHING)) == 2


def lose_a_shard(real):
    real["responses"][0].update(_shards={"total": 2, "successful": 1}, hits={"total": {"value": 0}})


def time_out(real):
    real["responses"][0].update(timed_out=True, hits={"total": {"value": 0}})


def reject_a_search(real):
    real["responses"][0] = {"status": 429, "error": {"type": "rejected_execution_exception", "reason": TEXT}}


def lose_a_document(real):
    real["docs"][0] = {"_id": id_of(1), "error": {"type": "no_shard_available_action_exception"}}


def reject_an_item(real):
    real["errors"] = True
    real["items"][-1] = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}


def test_a_partial_failure_is_tried_again_and_never_taken_for_an_answer(relayed, relay):
    async def got():
        return len(await relayed.get([id_of(1), id_of(2)]))

    for path, fault, call, wanted in [
        ("_bulk", reject_an_item, lambda: relayed.write([point(1), point(2)]), None),
        ("_mget", lose_a_document, got, 2),
        ("_mget", lambda real: (502, "<html>"), got, 2),
        *(
            ("_msearch", f, lambda: relayed.count(Scope("s")), 2)
            for f in (lose_a_shard, time_out, reject_a_search)
        ),
    ]:
        relay.faults = {path: [fault] * 3}
        fails(call(), "failed 2 time", StoreUnavailableError)
        assert wait(call()) == wanted
        assert relay.faults == {path: []}


def test_a_write_that_loses_makes_the_winner_visible(store, server, prefix):
    server.call("PUT", f"/{prefix}/_settings", {"refresh_interval": -1})
    wait(store.store.upsert([point(1, body="first")], 0))
    assert wait(store.count(EVERYTHING)) == 0
    assert wait(store.get([id_of(1)]))[0].body == "first"
    wait(store.write([point(1, body="second")]))
    assert [each.body for each in scanned(store)] == ["first"]


def test_a_write_that_loses_waits_until_the_replicas_have_the_winner(relayed, relay):
    def with_a_replica(behind):
        def change(real):
            (index,) = real["indices"].values()
            for copies in index["shards"].values():
                for copy in copies:
                    copy["seq_no"]["global_checkpoint"] -= behind
                copies.insert(0, {"routing": {"primary": False}, "seq_no": {}})

        return change

    wait(relayed.write([point(1)]))
    relay.requests.clear()
    relay.faults["_stats"] = [with_a_replica(1), with_a_replica(1), with_a_replica(0)]
    wait(relayed.write([point(1)]))
    asked = [path.split("/")[2].split("?")[0] for path, _ in relay.requests]
    assert asked == ["_bulk", "_stats", "_stats", "_stats", "_refresh"]


def test_a_point_that_changes_during_a_removal_is_judged_again(relayed, relay, store):
    wait(store.write([point(number) for number in range(3)]))
    relay.faults["_msearch"] = [lambda real: wait(store.write([point(0, 2), point(1, 2, owner="bob")]))]
    wait(relayed.remove(Owner("ann")))
    assert [each.id for each in scanned(store)] == [id_of(1)]


def test_a_scope_of_more_hits_than_a_server_returns_is_searched_exactly(store, server, prefix):
    size, query = elastic.WINDOW + 300, unit(10**6)
    points = [point(n, terms=frozenset({n % 2, 7})) for n in range(size)]
    for start in range(0, size, 4000):
        wait(store.store.upsert(points[start : start + 4000], None))
    server.call("POST", f"/{prefix}/_forcemerge?max_num_segments=1")
    server.call("POST", f"/{prefix}/_refresh")
    scores = {each.id: float(each.vector @ query) for each in points}
    best = sorted(scores.values(), reverse=True)
    for limit in (50, elastic.WINDOW, size):
        found = wait(store.nearest(query, Scope("s"), limit))
        assert [scores[id] for id in found] == pytest.approx(best[:limit], abs=1e-6)
        assert list(found.values()) == pytest.approx(best[:limit], abs=1e-6)
    assert wait(store.containing([1, 7], Scope("s"))) == {id_of(n): 2 + n % 2 for n in range(size)}
    many = Ids([id_of(n) for n in range(5, 70_000)])
    assert wait(store.count(many)) == size - 5
    wait(store.remove(many))
    assert wait(store.count(EVERYTHING)) == 5


def test_a_condition_that_is_too_large_for_a_server_gives_the_same_points(store):
    random = Random(1)
    points = [point(n, scope="st"[n % 2], numbers={"n": n}, tags=frozenset({str(n)})) for n in range(60)]
    wait(store.write(points))
    deep = Tagged({"0"})
    for n in range(1, 40):
        deep = ~deep & Compare("n", "lte", n) if n % 2 else deep | Tagged({str(n)})
    wide = [
        AnyOf(
            tuple(
                ~Compare("n", "lt", n) & ~Compare("n", "gt", n) for n in random.sample(range(size * 2), size)
            )
        )
        for size in (90, 1500)
    ]
    longest = All(tuple(~Tagged({str(3 * n)}) | ~Compare("n", "gte", 0) for n in range(58)))
    for where in (deep, *wide, longest):
        for condition in (where, Scope("s") & where):
            wanted = sorted(each.id for each in points if condition.matches(each))
            assert 0 < len(wanted) < 60
            assert [each.id for each in scanned(store, condition)] == wanted
            assert sorted(wait(store.nearest(unit(0), condition, 60))) == wanted


def test_halves_of_surrogate_pairs_stay_text(store):
    texts = ["\ud83d", "\ude00", chr(0xD83D) + chr(0xDE00), "😀"]
    points = [point(n, scope=t, owner=t, body=t, tags=frozenset({t})) for n, t in enumerate(texts)]
    wait(store.write(points))
    for each in points:
        assert images(scanned(store, Scope(each.scope) & Tagged(each.tags), whole=True)) == images([each])


def test_an_index_template_may_give_it_several_shards(handle, server, prefix):
    template = {"index_patterns": [f"{prefix}--*"], "template": {"settings": {"number_of_shards": 3}}}
    server.call("PUT", f"/_index_template/{prefix}", template)
    try:
        store, random, query = created(handle()), Random(2), unit(1000)
    finally:
        server.call("DELETE", f"/_index_template/{prefix}")
    assert server.call("GET", f"/{prefix}/_count")["_shards"]["total"] == 3
    points = [random_point(random, number) for number in range(300)]
    for _ in range(2):
        wait(store.write(points))
    assert images(scanned(store, whole=True)) == images(points)
    best = sorted((p for p in points if p.vector is not None), key=lambda p: -p.vector @ query)
    assert list(wait(store.nearest(query, EVERYTHING, 20))) == [each.id for each in best[:20]]


@only("elasticsearch")
def test_vectors_that_are_too_long_get_the_servers_reason(handle):
    store = handle()
    wait(store.open())
    fails(store.create(StoreInfo("huge", 20_000)), "(?i)dimension")


def test_a_forked_process_has_connections_of_its_own(store):
    def work(first):
        for number in range(first, first + 10):
            wait(store.write([point(number)]))
            assert images(wait(store.get([id_of(number)], whole=True))) == images([point(number)])

    child = multiprocessing.get_context("fork").Process(target=work, args=[10])
    child.start()
    work(0)
    child.join()
    assert (child.exitcode, wait(store.count(EVERYTHING))) == (0, 20)
