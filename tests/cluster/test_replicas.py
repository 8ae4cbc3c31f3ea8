"""A job on a Qdrant cluster whose nodes are killed in turn. QDRANT_PROGRAM is the path of the server."""

import itertools
import os
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from flink_memory import StoreUnavailableError
from flink_memory.loop import Lease, wait
from flink_memory.stores import remote
from flink_memory.stores.server import QdrantServer
from tests.cluster.jobs import USERS, records
from tests.cluster.processes import until
from tests.cluster.qdrant_nodes import start_nodes
from tests.stores.points import INFO, id_of, point
from tests.stores.test_rivals import race

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.timeout(900),
    pytest.mark.skipif("QDRANT_PROGRAM" not in os.environ, reason="needs a real Qdrant: set QDRANT_PROGRAM"),
]


@pytest.mark.parametrize(("count", "ordering"), [(2, "strong"), (3, "strong"), (3, "medium")])
def test_memory_stays_exact_while_each_node_is_killed_and_comes_back(
    flink, broker, job, tmp_path_factory, count, ordering
):
    rounds = itertools.count()

    def feed(seconds=0.3):
        job.send(records([n := next(rounds)]))
        time.sleep(seconds)
        return n

    def commit_more():
        """Twice, since no checkpoint completes until the commit of the one before it has."""
        for _ in range(2):
            n = feed()
            until(lambda n=n: feed(1) and sum(output["n"] == n for output in job.outputs()) == len(USERS))

    with ExitStack() as cleanup:
        nodes = start_nodes(os.environ["QDRANT_PROGRAM"], tmp_path_factory.mktemp("qdrant"), count, cleanup)
        flink.resize(1)
        job.on_kafka(broker)
        job.store = {"url": [node.url for node in nodes], "shards": count, "replicas": count}
        job.store["write_ordering"] = ordering
        job.settings |= {
            "execution.checkpointing.interval": "1 s",
            "execution.checkpointing.min-pause": "0 s",
        }
        job.start(flink)
        commit_more()
        for node in nodes:
            node.kill()
            for _ in range(20):
                feed()
            if ordering == "medium":
                commit_more()
            node.start()
            for _ in range(10):
                feed()
            node.wait_until_ready()
            commit_more()
        sent = next(rounds)
        job.finish(sent)
        assert not job.failures()
        for node in nodes:
            job.store["url"] = node.url
            job.write()
            job.check(sent)


@pytest.mark.parametrize("count", [2, 3])
def test_a_node_that_comes_back_never_serves_less_than_was_acknowledged(tmp_path, monkeypatch, count):
    monkeypatch.setattr(remote, "_BACK_OFF", lambda _: 0.01)
    with Lease(), ExitStack() as cleanup:
        nodes = start_nodes(os.environ["QDRANT_PROGRAM"], tmp_path, count, cleanup)
        stores = [QdrantServer(node.url, shards=1, replicas=count) for node in nodes]
        for store in stores:
            wait(store.open()) or wait(store.create(INFO))
            cleanup.callback(lambda store=store: wait(store.close()))
        versions, acknowledged, went_on = itertools.count(1), 0, []

        def write(store):
            nonlocal acknowledged
            with suppress(StoreUnavailableError):
                wait(store.write([point(1, version := next(versions))]))
                acknowledged = version
                return True

        for number, node in enumerate(nodes):
            survivor = stores[number - 1]
            until(lambda survivor=survivor: write(survivor))
            node.kill()
            went_on.append(any(write(survivor) for _ in range(3)))
            node.start()
            seen, deadline = [], time.monotonic() + 120
            while len(seen) < 2000 and time.monotonic() < deadline:
                with suppress(StoreUnavailableError):
                    seen += [each.version for each in wait(stores[number].get([id_of(1)]))] or [0]
            assert len(seen) == 2000 and min(seen) >= acknowledged
        # Writes wait for the node that orders them, and for a majority, which one of two is not.
        assert sum(went_on) == (2 if count == 3 else 0)


def test_processes_that_write_one_key_through_different_nodes_keep_one_order(tmp_path):
    with ExitStack() as cleanup:
        nodes = start_nodes(os.environ["QDRANT_PROGRAM"], tmp_path, 3, cleanup)
        layout = {"clazz": "qdrant", "shards": 3, "replicas": 3, "timeout": 60}
        race(tmp_path, *(layout | {"url": node.url} for node in nodes))


def test_a_servers_unsafe_defaults_are_corrected_in_new_and_old_collections(tmp_path, monkeypatch):
    monkeypatch.setenv("QDRANT__STORAGE__COLLECTION__REPLICATION_FACTOR", "3")
    monkeypatch.setenv("QDRANT__STORAGE__OPTIMIZERS__PREVENT_UNOPTIMIZED", "true")
    with Lease(), ExitStack() as cleanup:
        nodes = start_nodes(os.environ["QDRANT_PROGRAM"], tmp_path, 3, cleanup)
        http = cleanup.enter_context(httpx.Client(base_url=nodes[0].url, trust_env=False, timeout=120))
        store = QdrantServer(nodes[0].url, timeout=120)
        cleanup.callback(lambda: wait(store.close()))

        def settings():
            config = http.get("/collections/flink_memory").json()["result"]["config"]
            factors = (config["params"][f"{name}_factor"] for name in ("replication", "write_consistency"))
            return *factors, config["optimizer_config"]["prevent_unoptimized"]

        wait(store.open()) or wait(store.create(INFO))
        assert settings() == (3, 2, False)
        http.patch("/collections/flink_memory", json={"params": {"write_consistency_factor": 1}})
        wait(store.open())
        assert settings() == (3, 1, False)
        wait(store.write([point(1)]))
        assert settings() == (3, 2, False)
