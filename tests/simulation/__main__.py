"""Runs many seeds of the simulation: `python -m tests.simulation --seeds 1000`."""

import argparse
import logging
import random
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from flink_memory.loop import Lease, wait
from flink_memory.runtime.runs import outage
from flink_memory.stores.embedded import EmbeddedQdrant
from tests.simulation.world import check

#: Seeds share a store, each under job identifiers of its own.
SEEDS_A_STORE = 25


@contextmanager
def simulating():
    """Gives the function that checks one seed. Pauses are left out: the order of steps is what counts."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Lease(),
        mock.patch.multiple(outage, FIRST_PAUSE=0, LONGEST_PAUSE=0),
    ):
        store = EmbeddedQdrant(folder)

        def run(seed):
            ids = random.Random(f"ids {seed}")
            with mock.patch("secrets.token_hex", lambda size: ids.randbytes(size).hex()):
                return wait(check(seed, store))

        try:
            yield run
        finally:
            wait(store.close())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds, happened, failed = range(arguments.first, arguments.first + arguments.seeds), Counter(), []
    for start in range(0, len(seeds), SEEDS_A_STORE):
        with simulating() as run:
            for seed in seeds[start : start + SEEDS_A_STORE]:
                try:
                    happened += run(seed)
                except Exception:
                    failed.append(seed)
                    print(f"Seed {seed} failed:\n{traceback.format_exc(limit=-2)}", file=sys.stderr)
        print(f"{seed - seeds.start + 1} of {len(seeds)} seeds, {len(failed)} failed", file=sys.stderr)
    for fault, count in sorted(happened.items()):
        print(f"{count:>8,}  {fault}")
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
