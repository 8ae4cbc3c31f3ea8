"""What the benchmarks of extraction share: the example job's memory, and the cost of adding to it."""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

from flink_memory import ExtractionError, MemoryClient, MemorySet

T = TypeVar("T")

JOB = Path(__file__).parents[1] / "conf" / "assistant.yaml"


def parser_for(description: str | None, data: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=_existing, help=data)
    parser.add_argument("--job", type=_existing, default=JOB, help="another job file than the example")
    parser.add_argument("--model", help="a litellm name, in place of the job's chat model")
    return parser


def _existing(name: str) -> Path:
    if not Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return Path(name)


@contextmanager
def client_for(options: argparse.Namespace) -> Iterator[MemoryClient]:
    """The job's memory on an empty store, with its models loaded."""
    with (
        tempfile.TemporaryDirectory() as store,
        MemoryClient.from_yaml(options.job, store=store, model=options.model) as client,
    ):
        client.for_key("warm-up").get_memory_set("profile").add("I live in Graz.")
        yield client


def progress(items: Sequence[T]) -> Iterable[T]:
    return track(items, "", console=Console(stderr=True), transient=True)


class Costs:
    """Times calls of `add`, and counts those whose extraction fails."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.failed = 0

    def add(self, memories: MemorySet, items: Any, **options: Any) -> None:
        start = time.perf_counter()
        try:
            memories.add(items, **options)
        except ExtractionError:
            self.failed += 1
        self.seconds.append(time.perf_counter() - start)

    def __str__(self) -> str:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return (
            f"{len(self.seconds)} messages, {self.failed} failed. Seconds a message: "
            f"mean {fmean(self.seconds):.2f}, median {median(self.seconds):.2f}. "
            f"Peak memory of the process: {peak / 1e9:.2f} GB."
        )


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.0%})"
