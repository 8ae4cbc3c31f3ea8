"""Does the memory of `import` and `export` grow with the number of items?

    python benchmarks/exports.py 100000 1000000

For each size this writes an export with ten facts for each key, imports it into a new embedded store, and
exports it again. Each command runs in a process of its own, with `HashingEmbedder`. The peak number of
Python objects is what flink-memory holds. Anonymous memory adds Qdrant's indexes, which the embedded store
keeps in the same process; `open` is the store with no work done, for comparison. Linux only.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

FACTS_PER_KEY = 10
JOB = """
embedding_model_setups: [{name: embedder, clazz: flink_memory.testing.HashingEmbedder, dimensions: 32}]
vector_stores: [{name: store, clazz: qdrant, path: store}]
agent:
  job-identifier: benchmark
  long-term-memory: {embedding-model-setup: embedder, vector-store: store}
"""


def write_export(path, items):
    with path.open("w") as file:
        print(json.dumps({"type": "export", "format": 1}), file=file)
        for number in range(items):
            key, slot = divmod(number, FACTS_PER_KEY)
            place = {"key": f"s:user-{key}", "set": "profile"}
            if slot == 0:
                print(json.dumps({"type": "set", **place, "added": FACTS_PER_KEY}), file=file)
            fact = {"attribute": f"topic_{slot}", "value": f"v{number}", "text": f"topic {slot}: v{number}"}
            times = dict.fromkeys(("created_at", "valid_from"), "2025-01-01T00:00:00Z")
            line = {"type": "memory", **place, "id": f"{number:032x}", "role": "fact", **fact, **times}
            print(json.dumps(line), file=file)
        print(json.dumps({"type": "end"}), file=file)


def run_and_watch(arguments):
    """In the child: run one command, and print its peaks."""
    from flink_memory.cli.main import app

    peaks = {"objects": 0, "anonymous_mb": 0}

    def sample():
        kilobytes = int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        peaks["anonymous_mb"] = max(peaks["anonymous_mb"], kilobytes // 1024)
        peaks["objects"] = max(peaks["objects"], sys.getallocatedblocks())

    def watch():
        while True:
            sample()
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    if code := app(arguments, standalone_mode=False):
        sys.exit(code)
    print(json.dumps({**peaks, "cpu_seconds": round(time.process_time())}))


def measure(folder, items):
    folder.mkdir(parents=True)
    job, given, taken = folder / "job.yaml", folder / "given.jsonl", folder / "taken.jsonl"
    job.write_text(JOB)
    write_export(given, items)
    commands = {
        "import": ["import", job, given],
        "open": ["show", job, "nobody"],
        "export": ["export", job, "-o", taken],
    }
    results = {}
    for name, arguments in commands.items():
        child = subprocess.run(
            [sys.executable, __file__, "--child", *arguments], capture_output=True, text=True
        )
        if child.returncode:
            sys.exit(child.stderr)
        results[name] = json.loads(child.stdout.splitlines()[-1])
        print(f"{items:>9,} items  {name:<6}  {results[name]}", flush=True)
    with taken.open() as file:
        assert sum(line.startswith('{"type":"memory"') for line in file) == items
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="leave the stores in this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [measure(Path(arguments.keep or scratch, str(size)), size) for size in arguments.sizes]
    for name in ("import", "export"):
        ratio = results[-1][name]["objects"] / results[0][name]["objects"]
        growth = arguments.sizes[-1] / arguments.sizes[0]
        print(f"{name}: {ratio:.2f} times the objects for {growth:g} times the items")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_and_watch(sys.argv[2:])
    else:
        main()
