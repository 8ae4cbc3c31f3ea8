"""`flink-memory run` at a real size, with default options. Needs Linux.

    python benchmarks/large_file.py                       # 20,000 and 200,000 generated records
    python benchmarks/large_file.py --locomo locomo10.json

The generated files have ten records for each key. Each record is a search and an add, with the hashing
embedder and an embedded store. The large file is run a second time, killed twice on the way, and checked.
With --locomo, the input is every turn of LoCoMo (see `locomo.py`), and the embedder is MiniLM.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import locomo
import psutil

from flink_memory import MemoryClient

HASHING = {"clazz": "flink_memory.testing.HashingEmbedder"}
MINILM = {"clazz": "sentence-transformers", "model": "sentence-transformers/all-MiniLM-L6-v2"}
PER_KEY = 10
#: Prints the private memory that opening a store takes.
OPEN_STORE = """
import sys, psutil
from flink_memory.loop import wait
from flink_memory.stores.embedded import EmbeddedQdrant
def private():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared
before, store = private(), EmbeddedQdrant(sys.argv[1])
wait(store.open())
print(private() - before)
wait(store.close())
"""


@dataclass
class Measured:
    seconds: float
    #: From the first record's commit to the last one's, and how many records that covers.
    steady_seconds: float
    steady_records: int
    #: The client and the JVM together, without mapped files.
    peak_bytes: int


def generated(count: int) -> Iterator[dict]:
    rng, keys = random.Random(0), count // PER_KEY
    words = [f"w{n}" for n in range(5000)]
    for index in range(count):
        text = f"{index} " + " ".join(rng.choices(words, k=12))
        yield {
            "user": f"user {index % keys}",
            "n": index // keys,
            "time": 1_700_000_000 + index,
            "text": text,
        }


def write_job(folder: Path, records: Iterable[dict], action: str, embedder: dict) -> Path:
    folder.mkdir()
    with (folder / "input.jsonl").open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    agent = {
        "name": "notes",
        "actions": [{"name": "act", "function": f"run_agents:{action}", "listen_to": ["input"]}],
        "embedding_model_setups": [{"name": "embedder", **embedder}],
        "vector_stores": [{"name": "store", "clazz": "qdrant", "path": "store"}],
    }
    memory = {"embedding-model-setup": "embedder", "vector-store": "store"}
    job = {
        "modules": str(Path(__file__).parent.absolute()),
        "agents": [agent],
        "agent": {"job-identifier": "notes", "long-term-memory": memory},
        "source": {"path": "input.jsonl", "key": "user", "time": "time"},
        "sink": {"path": "out"},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def run(job: Path, kill_at: int | None = None) -> Measured:
    """Run the job to its end, or until `kill_at` outputs are committed."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen([sys.executable, "-m", "flink_memory", "run", job])
    lines: dict[Path, int] = {}
    commits: list[tuple[float, int]] = []
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum((memory := each.memory_info()).rss - memory.shared for each in family))
        if new := set(job.parent.glob("out/part-*")) - lines.keys():
            lines |= {file: file.read_bytes().count(b"\n") for file in new}
            commits.append((time.monotonic(), sum(lines.values())))
        if kill_at and sum(lines.values()) >= kill_at:
            time.sleep(random.uniform(0, 5))
            for each in family:
                each.kill()
            process.wait()
        time.sleep(0.2)
    assert process.returncode == (-9 if kill_at else 0), f"the run exited with {process.returncode}"
    # Subtasks commit one after the other, so the first checkpoint's files may come in two steps.
    first = [commit for commit in commits if commit[0] < commits[0][0] + 2][-1] if commits else (0, 0)
    last = commits[-1] if commits else first
    return Measured(time.monotonic() - started, last[0] - first[0], last[1] - first[1], peak)


def differences(job: Path, count: int) -> dict[str, int]:
    """From what one pass leaves."""
    records = list(generated(count))
    outputs = [json.loads(line) for file in job.parent.glob("out/part-*") for line in file.open()]
    with MemoryClient.from_yaml(job) as client:
        users = {record["user"] for record in records}
        stored = [(u, item.value) for u in users for item in client.for_key(u).get_memory_set("notes").get()]
    found = {}
    for name, got, wanted in (
        ("memories", stored, [(record["user"], record["text"]) for record in records]),
        (
            "outputs",
            [tuple(output.values()) for output in outputs],
            [(record["user"], record["n"], record["n"], min(record["n"], 3)) for record in records],
        ),
    ):
        found[f"{name} lost"] = (Counter(wanted) - Counter(got)).total()
        found[f"{name} too many"] = (Counter(got) - Counter(wanted)).total()
    return found


def scale(folder: Path, small: int, large: int) -> bool:
    rows = []
    for count in (small, large):
        job = write_job(folder / str(count), generated(count), "search_and_add", HASHING)
        measured = run(job)
        store = int(subprocess.check_output([sys.executable, "-c", OPEN_STORE, job.parent / "store"]))
        whole, steady = measured.seconds / count, measured.steady_seconds / measured.steady_records
        rows.append([1000 * whole, 1000 * steady, *(b / 2**20 for b in (measured.peak_bytes - store, store))])
    names = (
        "ms a record, start to end",
        "ms a record, under way",
        "peak MB without the store",
        "the store's MB",
    )
    print(f"{'':<28}{small:>10,}{large:>10,}{'ratio':>8}")
    for name, first, second in zip(names, *rows, strict=True):
        print(f"{name:<28}{first:>10.2f}{second:>10.2f}{second / first:>8.2f}", flush=True)

    job = write_job(folder / "killed", generated(large), "search_and_add", HASHING)
    for kill_at in (large // 3, 2 * large // 3, None):
        run(job, kill_at)
    print("After two kills:", found := differences(job, large))
    return not any(found.values())


def on_locomo(folder: Path, path: Path) -> bool:
    conversations = list(locomo.read(path))
    records = [
        {
            "user": c.name,
            "time": t.at.isoformat(),
            "speaker": t.speaker,
            "turn": t.id,
            "text": f"{t.speaker}: {t.text}",
        }
        for c in conversations
        for session in c.sessions
        for t in session
    ]
    job = write_job(folder / "locomo", records, "add_turn", MINILM)
    seconds = run(job).seconds
    with MemoryClient.from_yaml(job) as client:
        sets = {c.name: client.for_key(c.name).get_memory_set("notes") for c in conversations}

        def turns(user: str, query: str) -> set[str]:
            return {item.additional_metadata["turn"] for item in sets[user].search(query, limit=10)}

        stored = Counter(
            (user, item.additional_metadata["turn"]) for user in sets for item in sets[user].get()
        )
        found = sum(record["turn"] in turns(record["user"], record["text"]) for record in records)
        recall = fmean(
            len(question.evidence & turns(c.name, question.text)) / len(question.evidence)
            for c in conversations
            if c.name not in locomo.TUNED
            for question in c.questions
        )
    print(f"{stored.total():,} of {len(records):,} turns stored in {seconds:.0f} s.")
    print(f"{found:,} are among the first 10 for their own text. Evidence recall@10, held out: {recall:.3f}.")
    return stored == Counter((record["user"], record["turn"]) for record in records)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=200_000, help="the large file; the small has a tenth")
    parser.add_argument("--locomo", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.locomo:
            return on_locomo(Path(folder), arguments.locomo)
        return scale(Path(folder), arguments.records // 10, arguments.records)


if __name__ == "__main__":
    sys.exit(not main())
