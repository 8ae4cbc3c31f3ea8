"""A Kafka job on a cluster and a real Qdrant server, under random `kill -9`. Reports what went wrong.

    python -m tests.cluster.soak --qdrant http://127.0.0.1:6333 --minutes 20

With `--qdrant-program PATH` in place of an address, the soak starts that server itself, and kills it too.
"""

import argparse
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from flink_memory import MemoryClient
from tests.cluster.jobs import Job, entries, records
from tests.cluster.processes import Broker, Flink, kill, until
from tests.cluster.qdrant_nodes import start_nodes
from tests.support.qdrant_server import RealServer

USERS = [f"user-{n}" for n in range(100)]
TASK_MANAGERS = 2


class Feeder(threading.Thread):
    """Sends every user's next record, again and again."""

    def __init__(self, job, rate):
        super().__init__(daemon=True)
        self._job, self._pause = job, len(USERS) / rate
        self.rounds, self.stop = 0, threading.Event()

    def run(self):
        while not self.stop.wait(self._pause):
            self._job.send(records([self.rounds], USERS))
            self.rounds += 1


def latest_checkpoint(flink):
    found = [file.parent for file in (flink.home / "checkpoints").glob("*/chk-*/_metadata")]
    return max(found, key=lambda folder: int(folder.name[4:]), default=None)


def kill_task_manager(flink, rng):
    kill(flink.workers.pop(rng.randrange(len(flink.workers))))
    flink.resize(TASK_MANAGERS)


def kill_job_manager(flink, job):
    """The cluster has no high availability, so the job is submitted again from its latest checkpoint."""
    flink.restart_manager()
    flink.resize(TASK_MANAGERS)
    job.start(flink, "--detach", "--from-savepoint", latest_checkpoint(flink))


def audit(job, rounds):
    """Counts the differences from one pass over the input."""
    faults = Counter()
    outputs = job.outputs()
    sent = Counter((user, n) for user in USERS for n in range(rounds))
    answered = Counter((output["user"], output["n"]) for output in outputs)
    faults["outputs lost"], faults["outputs duplicated"] = (
        (sent - answered).total(),
        (answered - sent).total(),
    )
    faults["runs that saw a wrong past"] = sum(
        (o["size"], o["count"], o["step"]) != (o["n"], o["n"], [f"step: {o['n'] - 1}"][: o["n"]])
        for o in outputs
    )
    with MemoryClient.from_yaml(job.path) as client:
        for user in USERS:
            memory = client.for_key(user)
            stored = [item.value for item in memory.get_memory_set("ledger").get()]
            own, wanted = (
                Counter(v for v in stored if v.startswith(f"{user} ")),
                Counter(entries(user, rounds)),
            )
            faults["memories lost"] += (wanted - own).total()
            faults["memories duplicated"] += (own - wanted).total()
            faults["memories misplaced"] += len(stored) - own.total()
            current = [item.value for item in memory.get_memory_set("latest").get()]
            faults["keys with a wrong current fact"] += current != [f"step: {rounds - 1}"]
    return faults


def soak(arguments, folder, cleanup):
    for name in ("qdrant", "kafka", "job"):
        (folder / name).mkdir()
    rng, job = random.Random(arguments.seed), Job(folder / "job")
    victims = {
        "a TaskManager": lambda: kill_task_manager(flink, rng),
        "the JobManager": lambda: kill_job_manager(flink, job),
    }
    if arguments.qdrant_program:
        (qdrant,) = start_nodes(arguments.qdrant_program, folder / "qdrant", 1, cleanup)
        arguments.qdrant, victims["Qdrant"] = qdrant.url, qdrant.restart
    server = cleanup.enter_context(RealServer(arguments.qdrant, os.environ.get("QDRANT_API_KEY")))
    broker = Broker(folder / "kafka")
    cleanup.callback(broker.close)
    flink = Flink(folder / "flink")
    cleanup.callback(flink.close)
    flink.resize(TASK_MANAGERS)

    job.on_kafka(broker)
    job.action["function"], job.store = "ledger:tally", server.options
    job.settings |= {
        "parallelism.default": 2 * TASK_MANAGERS,
        "state.backend.type": "rocksdb",
        "execution.checkpointing.interval": "2 s",
        "execution.checkpointing.min-pause": "0 s",
        "restart-strategy.fixed-delay.attempts": 10_000,
    }
    job.start(flink)
    until(lambda: latest_checkpoint(flink))
    feeder, kills = Feeder(job, arguments.rate), Counter()
    feeder.start()
    started = time.monotonic()
    while time.monotonic() < started + 60 * arguments.minutes:
        # Some kills hit a job that is still recovering from the one before.
        time.sleep(rng.uniform(5, 60))
        (victim,) = rng.choices(list(victims), [3, 1, 2][: len(victims)])
        print(f"{time.monotonic() - started:5.0f} s: killing {victim}", file=sys.stderr, flush=True)
        victims[victim]()
        kills[victim] += 1
    feeder.stop.set()
    feeder.join()

    total = feeder.rounds * len(USERS)
    with suppress(AssertionError):  # What has not arrived by then counts as lost.
        until(lambda: time.sleep(5) or len(job.outputs()) >= total, 900)
        job.checkpoint()
        job.wait_for(journal__entries=0)
    flink.cancel_all()
    print(f"{total:,} records of {len(USERS)} keys. Killed: {dict(kills)}.")
    return audit(job, feeder.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    server = parser.add_mutually_exclusive_group(required=True)
    server.add_argument("--qdrant", metavar="URL", help="the address of a running server")
    server.add_argument("--qdrant-program", metavar="PATH", help="the server's program, to start and kill")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=20, help="records a second")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, ExitStack() as cleanup:
        faults = soak(arguments, Path(folder), cleanup)
    for name, count in faults.items():
        print(f"{count:>8,}  {name}")
    return faults.total() > 0


if __name__ == "__main__":
    sys.exit(main())
