"""What only a server store does. These tests always use the stand-in, because they break it on purpose."""

import asyncio
import threading
import traceback

import pytest
from aiohttp import web
from qdrant_client import QdrantClient, models

from flink_memory.errors import ConfigError, StoreError, StoreInUseError, StoreUnavailableError
from flink_memory.loop import wait
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.filters import All
from flink_memory.stores.server import QdrantServer
from tests.stores.points import INFO, id_of, point, unchanged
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
    assert set(collection.indexes) == {"scope", "owner", "tags", "numbers.expires.high"}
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


def test_many_calls_at_once_all_finish(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(n) for n in range(200)]))

    async def read():
        return await asyncio.gather(*(store.get([id_of(n)]) for n in range(200)))

    assert [found.id for (found,) in wait(read())] == [id_of(n) for n in range(200)]


def test_a_write_takes_one_request_unless_it_is_too_large(standin, opened):
    store = opened(standin.url)
    wait(store.write([point(n, 1 + n) for n in range(50)]))
    assert standin.requests[BATCH] == 1
    wait(store.write([point(n, body="x" * 2**20) for n in range(50, 85)]))
    assert wait(store.count(All())) == 85


def test_an_old_server_is_refused(standin, opened):
    standin.version = "1.9.7"
    with pytest.raises(StoreError, match=r"Qdrant 1\.9\.7.*1\.16 or later"):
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
    for step in range(10):
        store = closing(QdrantServer(standin.url, collection=f"c{step}", max_retries=0))
        wait(store.open())
        standin.faults += [None] * step + [503]
        with pytest.raises(StoreUnavailableError):
            wait(store.create(INFO))
        opened(standin.url, collection=f"c{step}")
        assert len(standin.collections[standin.aliases[f"c{step}"]].indexes) == 4


def test_a_rebuild_cut_off_at_any_request_loses_nothing(standin, opened):
    store = opened(standin.url, max_retries=0)
    wait(store.write([point(1), point(2)]))
    for step in range(11):
        standin.faults += [None] * step + [503] * 2  # The second stops the tidying up, as a kill would.
        with pytest.raises(StoreUnavailableError):
            wait(store.rebuild(StoreInfo("new", 8), unchanged))
        standin.faults.clear()
        assert wait(store.count(All())) == 2
    assert wait(store.open()).embedding_model == "new"
    wait(store.rebuild(INFO, unchanged))
    assert list(standin.collections) == [standin.aliases["flink_memory"]]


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
    with pytest.raises(StoreError, match="flink_memory--1"):
        opened(standin.url)
