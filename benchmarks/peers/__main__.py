"""flink-memory beside Mem0 and Apache Flink Agents, in one run.

    python -m benchmarks.peers [ROW ...]

Prints each row's figures and ratios, and writes them as JSON and as a chart. Run it on a quiet machine.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.peers import environments
from benchmarks.peers.driver import BenchmarkError
from benchmarks.peers.rounds import show
from benchmarks.peers.rows import Bench

ROWS = ("extraction", "latency", "trivial", "server", "empty", "prompt", "memory")
FORMAT = 2


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers",
        description=__doc__.splitlines()[0],
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", default=ROWS, help="the rows to run")
    add(
        "--repeats",
        type=int,
        default=3,
        help="rounds, in each of which every system is launched and measured",
    )
    add("--qdrant", metavar="URL", default=os.environ.get("QDRANT_URL"), help="for the server row")
    add("--server-keys", type=int, default=200, help="keys in the server row")
    add("--load", type=float, help="events a second in the latency row; by default half of Mem0's rate")
    add("--seconds", type=float, default=10, help="for a rate or a latency; doubled for extraction's rates")
    add("--warm-up", type=float, default=6, help="seconds at full load before that")
    add("--keys", type=int, default=1000, help="keys in the extraction, latency and empty rows")
    add("--trivial-keys", type=int, default=50, help="keys at a time in the trivial row")
    add("--trivial-set-size", type=int, default=10, help="messages before a key gives way there; 0: never")
    add("--memory-keys", type=int, default=12_000, help="keys in the memory row")
    add("--prompt-texts", type=int, default=50, help="texts in the prompt row")
    add("--delay", type=float, default=0.2, help="seconds that the scripted model takes")
    add("--mem0-threads", type=int, nargs="+", default=[16, 8, 32], help="thread counts to try")
    add("--agents-parallelism", type=int, nargs="+", default=[1, 2], help="for Flink Agents; its best counts")
    add("--flink", action="append", default=[], metavar="KEY=VALUE", help="a Flink option for every job")
    add(
        "--output",
        type=Path,
        default=environments.ROOT / ".cache/bench.json",
        help="keeps other rows' results",
    )
    add("--chart", type=Path, help="an .svg or .png file to draw")
    options = parser.parse_args()
    if unknown := sorted(set(options.rows) - set(ROWS)):
        parser.error(f"There is no row {unknown[0]!r}. Choose from: {', '.join(ROWS)}.")
    if (
        min(
            options.keys,
            options.trivial_keys,
            options.server_keys,
            options.memory_keys // 8,
            options.seconds,
            options.repeats,
        )
        <= 0
    ):
        parser.error("Sizes must be above 0, and --memory-keys at least 8.")
    if not all("=" in option for option in options.flink):
        parser.error("--flink takes KEY=VALUE.")
    return options


def main() -> int:
    options, failed = arguments(), False
    earlier = json.loads(options.output.read_text()) if options.output.exists() else {}
    rows = earlier["rows"] if earlier.get("format") == FORMAT else {}
    machine = {
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "platform": platform.platform(),
        "python": platform.python_version(),
    }
    settings = {
        name: value for name, value in vars(options).items() if name not in ("rows", "output", "chart")
    }
    options.output.parent.mkdir(parents=True, exist_ok=True)
    serve = [sys.executable, "-m", "benchmarks.peers.server"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            serve, cwd=environments.ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server,
    ):
        bench = Bench(options, Path(scratch), server.stdout.readline().decode().strip())
        for name in options.rows:
            print(f"\n{name}: {getattr(bench, name).__doc__}", flush=True)
            started, load = time.monotonic(), os.getloadavg()[0]
            rows.pop(name, None)
            try:
                rows[name] = getattr(bench, name)()
            except (BenchmarkError, environments.InstallError) as error:
                print(f"  Not measured. {error}")
                failed = True
            else:
                took = round(time.monotonic() - started)
                rows[name] |= {"machine": machine, "settings": settings, "load_before": load, "seconds": took}
                show(rows[name])
                failed |= any(ratio.get("failed") for ratio in rows[name]["ratios"])
            options.output.write_text(json.dumps({"format": FORMAT, "rows": rows}, indent=2) + "\n")
    print(f"\nWrote {options.output}")
    if options.chart:
        draw = [environments.interpreter("chart"), Path(__file__).with_name("chart.py")]
        failed |= bool(subprocess.run([*draw, options.output, options.chart]).returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
