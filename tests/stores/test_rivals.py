"""Four processes write one key on a real server, and are killed at seeded moments.

The store shows in which order the calls took effect. A plain model then makes them one after another in that
order, and must give the results that the processes got. The order must also fit the times of the calls.
"""

import itertools
import json
import math
import random
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from flink_memory import MemoryClient
from tests.conftest import values
from tests.flink.jobs import until
from tests.support import stores
from tests.support.rival import AT

SEED, KILLS = 24, 8


class Rivals:
    def __init__(self, jobs):
        self.jobs, self.running, self.started = itertools.cycle(jobs), {}, 0

    def start(self):
        self.job = next(self.jobs)
        name, self.started = f"p{self.started}", self.started + 1
        (log := self.job.with_name(f"{name}.log")).touch()
        command = [sys.executable, "-m", "tests.support.rival", self.job, name, log]
        self.running[log] = subprocess.Popen(command, cwd=Path(__file__).parents[2])

    def wait_for(self, log, more):
        wanted = log.read_text().count("\n") + more
        until(lambda: self.running[log].poll() is not None or log.read_text().count("\n") >= wanted)
        assert self.running[log].poll() is None

    def calls(self):
        found = defaultdict(dict)
        for log in self.job.parent.glob("*.log"):
            for line in map(json.loads, log.read_text().split("\n")[:-1]):
                found[line["call"]] |= line
        return found


def check_order(order, calls, kind):
    """Each call that ended is there once, and none stands after a call that began when it had ended."""
    own = {name: call for name, call in calls.items() if call["kind"] == kind}
    ended = {name for name, call in own.items() if "ended" in call and (kind != "count" or call["result"])}
    killed = {name for name, call in own.items() if "ended" not in call}
    assert len(order) == len(set(order)) and ended and ended <= set(order) <= ended | killed
    latest = -math.inf
    for name in order:
        latest = max(latest, own[name]["began"])
        assert own[name].get("ended", math.inf) >= latest


def race(folder, *entries):
    """The processes take turns at the `entries`, which are ways to one store."""
    dice, jobs = random.Random(SEED), [folder / f"job-{n}.yaml" for n in range(len(entries))]
    for job, entry in zip(jobs, entries, strict=True):
        plan = {
            "embedding_model_setups": [{"name": "e", "clazz": "flink_memory.testing.HashingEmbedder"}],
            "vector_stores": [{"name": "s", **entry}],
            "agent": {"long-term-memory": {"embedding-model-setup": "e", "vector-store": "s"}},
            "source": {"path": "in.jsonl", "key": "user", "facts": {"set": "profile", "columns": ["city"]}},
        }
        job.write_text(yaml.safe_dump(plan))
    with MemoryClient.from_yaml(job) as client:
        memory, rivals = client.for_key("ada"), Rivals(jobs)
        counter = memory.get_memory_set("counter", infer=False)
        (counted,) = counter.add("nobody", at=AT)
        try:
            for _ in range(4):
                rivals.start()
            for _ in range(KILLS):
                rivals.wait_for(log := dice.choice(list(rivals.running)), dice.randint(8, 20))
                (victim := rivals.running.pop(log)).kill()
                victim.wait()
                rivals.start()
            job.with_name("stop").touch()
            assert [process.wait(120) for process in rivals.running.values()] == [0] * 4
        finally:
            for process in rivals.running.values():
                process.kill()
        calls, notes = rivals.calls(), memory.get_memory_set("notes").get()

        added = [note.value.partition("/")[0] for note in notes[::5]]
        check_order(added, calls, "add")
        assert values(notes) == [f"{call}/{n}" for call in added for n in range(5)]
        for place, call in enumerate(added):
            ids = [note.id for note in notes[5 * place : 5 * place + 5]]
            assert calls[call].get("result", ids) == ids

        held, *swaps = values(counter.history(counted))
        check_order(swaps, calls, "count")
        for call in swaps:
            assert calls[call].get("result", held) == held
            held = call
        assert values(counter.get()) == [held]

        (city,) = memory.get_memory_set("profile").get()
        moves = [fact.fact_value for fact in memory.get_memory_set("profile").history(city.id)]
        check_order(moves, calls, "move")
        assert city.fact_value == moves[-1]

        check_order([message.content for message in memory.chat_memory().get_all()], calls, "say")


@pytest.mark.parametrize("store", ["postgres", "elasticsearch", "opensearch", "qdrant_server"])
def test_four_processes_that_are_killed_leave_what_one_would(store, tmp_path):
    with stores.fresh(store, tmp_path) as entry:
        race(tmp_path, entry)
