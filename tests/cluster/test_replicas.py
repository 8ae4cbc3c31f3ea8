"""A job on a Qdrant cluster whose nodes are killed in turn. QDRANT_PROGRAM is the path of the server."""

import itertools
import os
import time
from contextlib import ExitStack

import pytest

from tests.cluster.jobs import USERS, records
from tests.cluster.processes import until
from tests.cluster.qdrant_nodes import start_nodes

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.timeout(900),
    pytest.mark.skipif("QDRANT_PROGRAM" not in os.environ, reason="needs a real Qdrant: set QDRANT_PROGRAM"),
]


@pytest.mark.parametrize("count", [2, 3])
def test_memory_stays_exact_while_each_node_is_killed_and_comes_back(
    flink, broker, job, tmp_path_factory, count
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
        job.store = {"url": [node.url for node in nodes], "shards": count, "replicas": 2}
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
            # The survivors mark a replica as dead by a majority, which one node of two is not.
            if count > 2:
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
