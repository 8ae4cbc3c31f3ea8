"""What only a server store does. These tests always use the stand-in, because they break it on purpose."""

import asyncio
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest
from aiohttp import web
from qdrant_client import QdrantClient, models

from flink_memory.errors import ConfigError, StoreError, StoreInUseError, StoreUnavailableError
from flink_memory.loop import wait
from flink_memory.stores import schema
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.filters import All
from flink_memory.stores.point import ORDER
from flink_memory.stores.server import QdrantServer
from tests.stores.points import INFO, id_of, point, unchanged, unit
from tests.support.qdrant_standin import QdrantStandIn

BATCH = "POST", "/collections/flink_memory/points/batch"
COUNT = "POST", "/collections/flink_memory/points/count"


@pytest.fixture
def opened(closing):
    def open_(url, **options):
        store = closing(QdrantServer(url, **options))
        wait(store.open()) or wait(store.create(INFO))
        return store

    return open_


def printed(error):
    return "".join(traceback.format_exception(error.type, error.value, None))


def test_the_store_is_one_collection_with_a_tenant_index(standin, opened):
    opened(standin.url, collection="memories")
    assert standin.aliases == {"memories": "memories--0"}
    (collection,) = standin.collections.values()
    assert set(collection.indexes) == {"scope", "owner", "tags", "numbers.expires.high", *ORDER}
    assert collection.indexes["scope"]["params"]["is_tenant"]


def test_an_api_key_is_sent_checked_and_never_shown(opened):
    with QdrantStandIn(api_key="right-secret", tls=True) as server:
        store = opened(server.url, api_key="right-secret\n", ca_file=server.ca_file)
        assert wait(store.count(All())) == 0
        assert "secret" not in repr(store)
        server.requests.clear()
        with pytest.raises(StoreError, match="refused the API key") as error:
            opened(server.url, api_key="wrong-secret", ca_file=server.ca_file)
        assert "secret" not in printed(error)
        assert set(server.requests.values()) == {1}
        with pytest.raises(StoreError, match="needs an API key"):
            opened(server.url, ca_file=server.ca_file)


def test_tls_mistakes_are_explained(standin, opened, tmp_path):
    with QdrantStandIn(tls=True) as server:
        with pytest.raises(StoreError, match=r"not trusted.*ca_file"):
            opened(server.url)
        with pytest.raises(ConfigError, match=r"missing\.pem"):
            opened(server.url, ca_file=tmp_path / "missing.pem")
        assert not server.requests
    with pytest.raises(StoreError, match="does not speak TLS"):
        opened(standin.url.replace("http:", "https:"))


def test_a_client_certificate_is_presented(opened):
    with QdrantStandIn(tls=True, client_certificates=True) as server:
        with pytest.raises(StoreError):
            opened(server.url, ca_file=server.ca_file, max_retries=0)
        store = opened(server.url, ca_file=server.ca_file, cert_file=server.ca_file, key_file=server.key_file)
        assert wait(store.count(All())) == 0


def test_passing_faults_are_retried(standin, opened):
    store = opened(standin.url)
    unapplied = web.json_response({"result": [{"status": "acknowledged"}], "status": "ok"})
    standin.faults += [503, unapplied, web.Response(status=429, headers={"Retry-After": "1"})]
    wait(store.write([point(1)]))
    assert standin.requests[BATCH] == 4
    assert wait(store.count(All())) == 1


def test_a_refusal_is_not_retried_and_quotes_no_text(standin, opened):
    store = opened(standin.url)
    standin.faults.append(web.json_response({"status": {"error": 'bad string "my diary"'}}, status=400))
    with pytest.raises(StoreError, match="HTTP 400: bad string") as error:
        wait(store.write([point(1)]))
    assert "diary" not in printed(error)
    assert standin.requests[BATCH] == 1


def test_a_slow_server_times_out_after_its_retries(standin, opened):
    opened(standin.url)
    store = opened(standin.url, timeout=0.8, max_retries=1)
    standin.delay = 60
    with pytest.raises(StoreUnavailableError, match=r"no answer within 0\.8 s"):
        wait(store.count(All()))
    assert standin.requests[COUNT] == 2


def test_a_short_outage_is_ridden_out_and_a_long_one_reported(standin, opened):
    patient, hasty = opened(standin.url), opened(standin.url, max_retries=1)
    wait(patient.write([point(1)]))
    standin.down()
    with pytest.raises(StoreUnavailableError, match="is running"):
        wait(hasty.count(All()))
    restart = threading.Timer(0.4, standin.up)
    restart.start()
    wait(patient.write([point(2)]))
    restart.join()
    assert wait(hasty.count(All())) == 2


def test_reads_that_wait_at_once_share_their_requests(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(n) for n in range(200)]))

    async def read():
        lookups = [store.get([id_of(n)]) for n in range(200)]
        return await asyncio.gather(*lookups, *(store.nearest(unit(n), All(), 1) for n in range(200)))

    standin.requests.clear()
    answers = wait(read())
    assert [found.id for (found,) in answers[:200]] == [id_of(n) for n in range(200)]
    assert [best for (best,) in answers[200:]] == [id_of(n) for n in range(200)]
    assert standin.requests.total() <= 10


def test_a_read_does_not_share_the_answer_of_one_that_began_before_a_write(standin, opened):
    store = opened(standin.url)

    async def race():
        standin.delay = 0.3
        early = asyncio.ensure_future(store.get([id_of(1)]))
        await asyncio.sleep(0.1)
        standin.delay = 0
        await store.write([point(1)])
        return await store.get([id_of(1)]), await early

    assert [found.id for found in wait(race())[0]] == [id_of(1)]


def test_a_refused_query_fails_no_other_in_its_batch(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(1)]))

    async def read():
        return await asyncio.gather(*(store.nearest(unit(1), All(), 1) for _ in "ab"), return_exceptions=True)

    standin.faults += [400, 400]
    refused, answered = wait(read())
    assert isinstance(refused, StoreError) and list(answered) == [id_of(1)]


def test_an_outage_is_reported_to_all_who_wait_after_one_round_of_retries(standin, opened):
    store = opened(standin.url, max_retries=1)

    async def read():
        reads = (store.nearest(unit(n), All(), 1) for n in range(1000))
        return await asyncio.gather(*reads, return_exceptions=True)

    standin.requests.clear()
    standin.faults += [503] * 100
    assert {type(error) for error in wait(read())} == {StoreUnavailableError}
    assert standin.requests.total() <= 4


def test_a_keyword_query_that_reaches_its_limit_is_repeated(standin, opened, monkeypatch):
    monkeypatch.setattr(schema, "MATCHES", 16)
    store = opened(standin.url)
    wait(store.write([point(n, terms=frozenset({3})) for n in range(300)]))
    assert wait(store.containing([4, 3], All())) == {id_of(n): 2 for n in range(300)}


def test_a_node_that_is_down_gives_way_to_the_next(standin, opened):
    wait(opened(standin.url).write([point(1)]))
    with QdrantStandIn() as other:
        other.down()
        store = opened([other.url, standin.url], max_retries=1)
        assert wait(store.count(All())) == 1


def test_a_node_with_replicas_is_not_read_again_until_it_says_that_it_is_ready(standin, opened):
    store = opened(standin.url, replicas=2)
    wait(store.count(All()))
    standin.requests.clear()
    standin.faults += [503, 503, 503]
    wait(store.count(All()))
    assert standin.requests[COUNT] <= 2 and standin.requests["GET", "/readyz"] >= 3


def test_a_write_needs_a_majority_of_the_replicas_by_default(standin, opened, caplog):
    for replicas, majority in ((2, 2), (3, 2), (1, 1), (5, 3)):
        wait(opened(standin.url, replicas=replicas).rebuild(INFO, unchanged))
        assert [each.request.write_consistency_factor for each in standin.collections.values()] == [majority]
    assert not caplog.text
    opened(standin.url, collection="hasty", replicas=2, write_consistency=1)
    assert "only a minority" in caplog.text


def safety(standin):
    (config,) = (each.describe()["config"] for each in standin.collections.values())
    return config["params"]["write_consistency_factor"], config["optimizer_config"].get("prevent_unoptimized")


@pytest.mark.parametrize(("replicas", "default", "wanted"), [(3, 1, 2), (2, 1, 2), (3, 3, 3), (1, 1, 1)])
def test_a_servers_unsafe_defaults_are_corrected(standin, opened, caplog, replicas, default, wanted):
    standin.defaults = {
        "replication_factor": replicas,
        "write_consistency_factor": default,
        "optimizers_config": models.OptimizersConfigDiff(prevent_unoptimized=True),
    }
    store = opened(standin.url)
    assert safety(standin) == (wanted, False)
    wait(store.rebuild(INFO, unchanged))
    assert safety(standin) == (wanted, False)
    assert not caplog.text


@pytest.mark.parametrize("change", [lambda store: store.write([point(2)]), lambda store: store.remove(All())])
def test_an_unsafe_collection_is_corrected_before_it_is_changed_or_else_refused(standin, opened, change):
    wait(opened(standin.url, replicas=3, write_consistency=1).write([point(1)]))
    store = opened(standin.url)
    assert (wait(store.count(All())), safety(standin)) == (1, (1, None))
    store._connection.checks_readiness = False
    standin.faults += [None, 403]  # A key that may not manage collections.
    with pytest.raises(
        StoreError, match=r'PATCH /collections/flink_memory with .*"write_consistency_factor": 2'
    ):
        wait(change(store))
    assert wait(store.count(All())) == 1
    wait(change(store))
    assert safety(standin) == (2, None) and wait(store.count(All())) != 1


def test_a_layout_is_applied_or_refused_and_a_rebuild_changes_only_what_is_given(standin, opened):
    def layout():
        (collection,) = standin.collections.values()
        request, on_disk = collection.request, collection.indexes["tags"]["params"].get("on_disk")
        counts = request.shard_number, request.replication_factor, request.write_consistency_factor
        return *counts, request.vectors["dense"].on_disk, on_disk, request.quantization_config is not None

    options = {"shards": 4, "replicas": 3, "write_consistency": 2, "on_disk": True, "quantization": "int8"}
    wait(opened(standin.url, **options).write([point(1)]))
    assert layout() == (4, 3, 2, True, True, True)
    store = opened(standin.url, shards=8, quantization="none")
    with pytest.raises(StoreError, match=r"`shards: 4`.*purge"):
        wait(store.write([point(2)]))
    wait(store.rebuild(INFO, unchanged))
    wait(store.write([point(2)]))
    assert (layout(), wait(store.count(All()))) == ((8, 3, 2, True, True, False), 2)


def test_a_write_takes_one_request_unless_it_is_too_large(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(n, 1 + n) for n in range(50)]))
    assert standin.requests[BATCH] == 1
    wait(store.write([point(n, body="x" * 2**20) for n in range(50, 85)]))
    assert wait(store.count(All())) == 85


@pytest.mark.parametrize("version", ["1.9.7", "1.18.3"])
def test_an_old_server_is_refused(standin, opened, version):
    standin.version = version
    with pytest.raises(StoreError, match=rf"Qdrant {version}.*1\.19 or later"):
        opened(standin.url)


@pytest.mark.parametrize("reply", [{"text": "<html>"}, {"text": "{}"}, {"status": 404}])
def test_another_kind_of_server_is_refused(standin, opened, reply):
    standin.faults.append(web.Response(**reply))
    with pytest.raises(StoreError, match="does not answer like Qdrant"):
        opened(standin.url)


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [(None, "not a flink-memory store"), ({"flink_memory": {"format": 99}}, "Upgrade")],
)
def test_a_foreign_or_newer_collection_is_refused(standin, opened, metadata, problem):
    client = QdrantClient(url=standin.url, check_compatibility=False)
    vectors = {"dense": models.VectorParams(size=8, distance=models.Distance.DOT)}
    client.create_collection("flink_memory", vectors, metadata=metadata)
    client.close()
    with pytest.raises(StoreError, match=problem):
        opened(standin.url)
    assert list(standin.collections) == ["flink_memory"]


@pytest.mark.parametrize(("answer", "raised"), [(None, FORMAT), (403, 1)])
def test_the_first_write_raises_the_format_if_the_key_may(standin, opened, closing, answer, raised):
    store = closing(QdrantServer(standin.url))
    wait(store.open())
    wait(store.create(StoreInfo(INFO.embedding_model, INFO.dimensions, format=1)))
    standin.faults.append(answer)
    wait(store.write([point(1)]))
    wait(store.write([point(2)]))
    assert (wait(store.count(All())), wait(opened(standin.url).open()).format) == (2, raised)
    assert standin.requests["PATCH", "/collections/flink_memory"] == 1


def test_a_creation_cut_off_at_any_request_is_finished_by_the_next(standin, opened, closing):
    for step in range(12):
        store = closing(QdrantServer(standin.url, collection=f"c{step}", max_retries=0))
        wait(store.open())
        standin.faults += [None] * step + [503]
        with pytest.raises(StoreUnavailableError):
            wait(store.create(INFO))
        opened(standin.url, collection=f"c{step}")
        assert len(standin.collections[standin.aliases[f"c{step}"]].indexes) == 6


def test_a_rebuild_cut_off_at_any_request_loses_nothing(standin, opened):
    store = opened(standin.url, max_retries=0)
    wait(store.write([point(1), point(2)]))
    for step in range(14):
        standin.faults += [None] * step + [503] * 2  # The second stops the tidying up, as a kill would.
        with pytest.raises(StoreUnavailableError):
            wait(store.rebuild(StoreInfo("new", 8), unchanged))
        standin.faults.clear()
        assert wait(store.count(All())) == 2
    assert wait(store.open()).embedding_model == "new"
    wait(store.rebuild(INFO, unchanged))
    assert list(standin.collections) == [standin.aliases["flink_memory"]]


def test_a_rebuild_rides_out_a_passing_fault_at_any_request(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(1), point(2)]))
    for step in range(14):
        standin.faults += [None] * step + [503]
        wait(store.rebuild(INFO, unchanged))
        assert not standin.faults
        assert (wait(store.count(All())), len(standin.collections)) == (2, 1)


def test_only_managing_collections_imports_the_client(standin, opened):
    opened(standin.url)
    program = f"""
import sys
from flink_memory.stores.qdrant import qdrant
from tests.stores.points import *
store = qdrant(url={standin.url!r})
for call in (store.open(), store.write([point(1)]), store.nearest(unit(1), All(), 1), store.remove(All())):
    wait(call)
assert "qdrant_client" not in sys.modules
wait(store.rebuild(INFO, unchanged))
assert "qdrant_client" in sys.modules
wait(store.close())
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True, timeout=300)


def test_a_rebuild_does_not_undo_a_write_made_meanwhile(standin, opened):
    store, job = opened(standin.url), opened(standin.url)
    wait(store.write([point(1)]))

    async def erase_meanwhile(page):
        await job.write([point(1, 2, body="", vector=None)])
        return page

    with pytest.raises(StoreInUseError, match="Stop every job"):
        wait(store.rebuild(INFO, erase_meanwhile))
    assert wait(store.get([id_of(1)]))[0].body == ""
    assert list(standin.collections) == ["flink_memory--0"]


def test_a_lost_alias_does_not_start_an_empty_store(standin, opened):
    wait(opened(standin.url).rebuild(INFO, unchanged))
    standin.aliases.clear()
    with pytest.raises(StoreError, match="in the generation 1,"):
        opened(standin.url)
