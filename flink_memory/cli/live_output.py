"""Shows a local job's outputs as they come: JSON Lines for a pipe, and blocks for a person."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from rich.status import Status
from rich.table import Table
from rich.text import Text

from flink_memory.cli.output import harmless, json_line, note, out
from flink_memory.cli.progress import Progress, counts_of
from flink_memory.inputs import exact_json

if TYPE_CHECKING:
    from flink_memory.flink.sinks import Terminal


_POLL_SECONDS = 0.5


def follow(
    job: Any, terminal: Terminal, status: Status, progress: Progress, check: Callable[[], None]
) -> Counter[str]:
    """Until the job ends, and return its counts. If `check` raises, or on Ctrl-C, the job is cancelled."""
    outcome = job.get_job_execution_result()
    asked, asked_at = job.get_accumulators(), time.monotonic()
    with terminal.outputs.open("ab+") as new_outputs, terminal.failures.open("ab+") as new_failures:
        new_outputs.seek(0)
        new_failures.seek(0)
        done = False
        try:
            while not done:
                time.sleep(0.05)
                done = outcome.done()
                for output in _lines(new_outputs):
                    _show(output, status)
                for failure in _lines(new_failures):
                    _show_failure(failure)
                sys.stdout.flush()
                if not done and time.monotonic() > asked_at + _POLL_SECONDS and asked.done():
                    check()
                    with suppress(Exception):  # Flink shuts down when the job ends, whatever it was asked.
                        progress.update(counts_of(asked.result()))
                        asked = job.get_accumulators()
                    asked_at = time.monotonic()
        finally:
            if not done:
                with suppress(Exception):
                    job.cancel().result()
                    outcome.result()  # Until the store is closed, and no checkpoint can complete any more.
    return counts_of(outcome.result().get_all_accumulator_results())


def _lines(file: IO[bytes]) -> Iterator[Any]:
    while (line := file.readline()).endswith(b"\n"):
        yield exact_json.loads(line)
    file.seek(-len(line), 1)


def _show(output: Any, status: Status) -> None:
    if not out.is_terminal:
        json_line(output)
        return
    block = Table.grid(padding=(0, 2))
    block.add_column(style="dim", no_wrap=True)
    for name, value in output.items() if isinstance(output, dict) else [("", output)]:
        if parts := value if isinstance(value, list) else [value]:
            text = "\n".join(p if isinstance(p, str) else exact_json.dumps(p).decode() for p in parts)
            block.add_row(Text(harmless(name)), Text(harmless(text)))
    # The spinner's own console prints above it.
    (status.console if status.console.is_terminal else out).print(block, "")


def _show_failure(failure: dict[str, Any]) -> None:
    note(failure["traceback"] or failure["error"], "red")
    if failure["record"] is not None:
        note(f"The record that failed: {exact_json.dumps(failure['record']).decode()}")
