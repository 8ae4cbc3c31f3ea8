"""The rate of a job on two TaskManagers with one slot each, beside one, and beside one with two slots.

    python -m benchmarks.task_managers [--qdrant URL] [--repeats 3]

A job file is submitted to a standalone cluster on this machine. One action only computes in Python, for
about 2 ms. The other, which needs the server, searches and then adds. The rate is that of the middle of the
input, by the times in the outputs. The JVMs and the server need cores too, so use a machine with six or more.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.peers import workload
from benchmarks.peers.rounds import Figures, Rounds, show
from benchmarks.qdrant_server import TemporaryStore
from tests.cluster.processes import Flink, command

RATE, KEYS_AT_A_TIME, SET_SIZE = "events_per_second", 500, 10
ONE, TWO, SHARED = "one TaskManager", "two TaskManagers", "one with two slots"
ACTIONS = """
import time

from flink_memory import OutputEvent


async def compute(event, ctx):
    sum(n * n for n in range(40_000))
    ctx.send_event(OutputEvent([event.input["n"], time.time(), event.input["earlier"]]))


async def remember(event, ctx):
    notes = await ctx.long_term_memory.aget_or_create_memory_set("notes")
    found = await notes.asearch(event.input["text"], limit=10)
    await notes.aadd(event.input["text"])
    ctx.send_event(OutputEvent([event.input["n"], time.time(), len(found)]))
"""


def measure(flink: Flink, workers: int, parallelism: int, records: int, url: str | None) -> Figures:
    flink.resize(workers)
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, earlier, seen = Path(temporary), [], {}
        with (folder / "input.jsonl").open("w") as lines:
            for n in range(records):
                key = workload.key_of(n, KEYS_AT_A_TIME, SET_SIZE)
                seen[key] = seen.get(key, -1) + 1
                earlier.append(seen[key])
                print(
                    json.dumps({"n": n, "key": key, "text": workload.message(n), "earlier": seen[key]}),
                    file=lines,
                )
        action = {
            "name": "act",
            "function": f"actions:{'remember' if url else 'compute'}",
            "listen_to": ["input"],
        }
        job = {
            "agents": [{"name": "bench", "actions": [action]}],
            "flink": {"parallelism.default": parallelism, "execution.checkpointing.interval": "2 s"},
            "source": {"path": "input.jsonl", "key": "key"},
            "sink": {"path": "out"},
        }
        if url:
            store = stack.enter_context(TemporaryStore(url)).options
            job["vector_stores"] = [{"name": "store", "clazz": "qdrant", **store}]
            job["embedding_model_setups"] = [
                {"name": "hashing", "clazz": "flink_memory.testing.HashingEmbedder"}
            ]
            memory = {"vector-store": "store", "embedding-model-setup": "hashing"}
            job["agent"] = {"job-identifier": "bench", "long-term-memory": memory}
        (folder / "actions.py").write_text(ACTIONS)
        (folder / "job.yaml").write_text(json.dumps(job))
        result = command("submit", folder / "job.yaml", "--cluster", flink.address)
        flink.resize(0)
        if result.returncode:
            raise SystemExit(result.stderr)
        outputs = [json.loads(line) for part in (folder / "out").glob("part-*") for line in part.open()]
    if [found for _, _, found in sorted(outputs)] != earlier:
        raise SystemExit(
            "An output is missing or repeated, or a search did not find its key's earlier messages."
        )
    times = sorted(at for _, at, _ in outputs)[records // 4 : -records // 10]
    return {RATE: len(times) / (times[-1] - times[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--qdrant", metavar="URL")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--records", type=int, default=12_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        narrow, wide = (Flink(Path(folder, str(slots)), slots) for slots in (1, 2))
        stack.callback(narrow.close)
        stack.callback(wide.close)
        for url in dict.fromkeys([None, options.qdrant]):
            print("Search, then add, on the server" if url else "Python alone", flush=True)
            shapes = {ONE: (narrow, 1, 1), TWO: (narrow, 2, 2), SHARED: (wide, 1, 2)}
            rounds = Rounds(
                {name: partial(measure, *shape, options.records, url) for name, shape in shapes.items()},
                options.repeats,
            )
            ratios = [rounds.ratio(RATE, TWO, ONE, least=1.7), rounds.ratio(RATE, SHARED, ONE)]
            show({"systems": rounds.medians(), "ratios": ratios})


if __name__ == "__main__":
    main()
