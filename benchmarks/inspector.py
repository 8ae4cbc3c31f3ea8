"""How the inspector's answers slow down with the number of keys.

    python benchmarks/exports.py 100000 1000000 --keep stores
    python benchmarks/inspector.py stores/100000/job.yaml stores/1000000/job.yaml

Times are in milliseconds, over HTTP. The repeated calls give the median of 15.
"""

import statistics
import sys
import threading
import time
from pathlib import Path

import httpx

from flink_memory.cli.job_memory import JobMemory
from flink_memory.cli.options import MemoryOptions
from flink_memory.inspector.server import Inspector

PLACE = {"key": "s:user-777", "set": "profile"}
REPEATED = {
    "next page": ("keys", {"offset": 5000}),
    "find a key": ("keys", {"query": "er-777"}),
    "open a key": ("memories", PLACE),
    "search": ("search", {**PLACE, "query": "topic 3"}),
}


def measure(job):
    with JobMemory(MemoryOptions(job)) as target, Inspector(target.memory) as inspector:
        threading.Thread(target=inspector.serve_forever, daemon=True).start()
        headers = {"Authorization": f"Bearer {inspector.token}"}
        with httpx.Client(base_url=inspector.origin, headers=headers, timeout=None, trust_env=False) as http:

            def timed(name, request):
                started = time.perf_counter()
                answer = http.post(f"/api/{name}", json=request).raise_for_status().json()
                return 1000 * (time.perf_counter() - started), answer

            times = {"open the store": timed("memories", PLACE)[0]}
            started = time.perf_counter()
            times["first keys"], page = timed("keys", {})
            while page["loading"]:
                time.sleep(0.7)
                page = timed("keys", {})[1]
            times["all keys"] = 1000 * (time.perf_counter() - started)
            for label, call in REPEATED.items():
                times[label] = statistics.median(timed(*call)[0] for _ in range(15))
        inspector.shutdown()
    return page["total"], times


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    (few, small), (many, large) = (measure(Path(job)) for job in sys.argv[1:])
    print(f"{'keys':<15}{few:>9,}{many:>9,}{many / few:>7.1f}x")
    for label in small:
        print(f"{label:<15}{small[label]:>9,.0f}{large[label]:>9,.0f}{large[label] / small[label]:>7.1f}x")
