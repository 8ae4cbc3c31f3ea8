"""How far a job has come, and its counts at the end. `Progress.java` does the counting."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from rich.status import Status

from flink_memory.cli.output import counted, note
from flink_memory.errors import JobFailedError

#: Without a terminal, progress is a line after this many seconds, and then ever more rarely.
FIRST_LINE_SECONDS = 10
_RAREST_LINE_SECONDS = 60
_RATE_SECONDS = 30
_WAITS = {
    "waiting_for_checkpoint": "The journal is at agent.max-journal-size, so runs wait for each checkpoint.",
    "waiting_for_model": (
        "A model is down, is out of credit, or refuses its key or its name. The job waits for it, up to "
        "agent.model-outage-timeout."
    ),
    "waiting_for_store": "The store does not answer. The job waits for it, up to agent.commit-timeout.",
}


def counts_of(accumulators: Mapping[str, Any]) -> Counter[str]:
    """Ours among a job's accumulators, by their short names."""
    prefix = "flink-memory."
    return Counter({k.removeprefix(prefix): int(v) for k, v in accumulators.items() if k.startswith(prefix)})


class Progress:
    """Shows the records done, the rate and the time left. `total` is None if the input has no known end."""

    def __init__(self, status: Status, total: int | None, hint: str = "") -> None:
        self._status = status
        self._total = total
        self._hint = hint
        self._samples: deque[tuple[float, int]] = deque()
        self._warned: set[str] = set()
        self._pause = FIRST_LINE_SECONDS
        self._next_line: float | None = None

    def update(self, counts: Counter[str]) -> None:
        if not counts:
            return  # The job has not begun.
        now, done = time.monotonic(), counts["records"] + counts["passed_over"]
        if self._samples and done < self._samples[-1][1]:
            self._samples.clear()  # It has gone back to a checkpoint.
        if done:
            self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[1][0] > _RATE_SECONDS:
            self._samples.popleft()
        waits = {name for name in _WAITS if counts[name]}
        for name in sorted(waits - self._warned):
            note(_WAITS[name], "yellow")
        self._warned |= waits
        line = self._describe(now, done) + "".join(
            f", {name.replace('_for_', ' for the ')}" for name in waits
        )
        self._next_line = self._next_line or now + self._pause
        if self._status.console.is_terminal:
            self._status.update(f"{line}. {self._hint}")
        elif now >= self._next_line:
            note(f"{line}.")
            self._pause = min(2 * self._pause, _RAREST_LINE_SECONDS)
            self._next_line = now + self._pause

    def _describe(self, now: float, done: int) -> str:
        line = f"{done:,} of {counted(self._total, 'record')}" if self._total else counted(done, "record")
        since, before = self._samples[0] if self._samples else (now, done)
        if done == before:
            return f"{line} done"
        rate = (done - before) / (now - since)
        left = f", {_spelt((self._total - done) / rate)} left" if self._total else ""
        return f"{line} done, {f'{rate:,.0f}' if rate >= 10 else f'{rate:.2g}'} a second{left}"


def _spelt(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def usage_lines(counts: Counter[str]) -> list[str]:
    """Calls, tokens and cost, for each model setup and purpose."""
    lines = []
    for use in sorted({name.rpartition(".")[0] for name in counts if name.startswith("usage.")}):
        setup, _, purpose = use.removeprefix("usage.").rpartition(".")
        read, written = counts[f"{use}.prompt_tokens"], counts[f"{use}.completion_tokens"]
        parts = [counted(counts[f"{use}.calls"], "call")]
        if read or written:
            parts.append(f"{counted(read, 'token')} in" + (f" and {written:,} out" if written else ""))
        if dollars := counts[f"{use}.cost_nano_usd"] / 1e9:
            parts.append(f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.6f}")
        lines.append(f"Model {setup}, for {purpose}: {', '.join(parts)}")
    return lines


def conclude(counts: Counter[str], sink: object) -> None:
    """Say what a finished job did. Raises if it set every record aside, since nothing was then done."""
    if not counts:
        note("Finished.")  # It was restored from a checkpoint that was taken after its last record.
        return
    place = getattr(sink, "path", None) or (
        f"the topic {sink.topic}" if hasattr(sink, "topic") else "a table"
    )
    where = f" in {place}" if sink else ""
    parts = [counted(counts["outputs"], "output") + where, f"{counts['set_aside']:,} set aside"]
    if counts["failed_tasks"]:
        parts.append(counted(counts["failed_tasks"], "other failure"))
    if counts["passed_over"]:
        parts.append(f"{counts['passed_over']:,} passed over as read before")
    if counts["unfit_rows"]:
        parts.append(counted(counts["unfit_rows"], "row") + " that a table could not take")
    if counts["changes"]:
        parts.append(counted(counts["changes"], "change"))
    parts.append(counted(counts["model_calls"], "model call"))
    for line in usage_lines(counts):
        note(line)
    if late := counts["records.forgotten"]:
        note(
            f"{counted(late, 'record')} left no memory, being dated before a `forget` of the key. "
            "To learn from such records again, run `forget --lift`."
        )
    note(f"Finished {counted(counts['records'], 'record')}: {', '.join(parts)}.")
    failed, reread = counts["extractions.texts_failed"], counts["extractions.texts_reread"]
    if failed:
        note(
            f"Extraction failed for {counted(failed, 'text')}. Until a later try succeeds, such a text is an "
            "item with the metadata extraction_failed. Running the job again tries it again.",
            "yellow",
        )
    if reread:
        note(f"A later try has read {counted(reread, 'text')} whose extraction had failed.")
    if again := counts["extractions.rereads_failed"]:
        note(f"Extraction failed again for {counted(again, 'text')} that it had failed for before.", "yellow")
    if 0 < counts["records"] == counts["set_aside"]:
        raise JobFailedError("Every record was set aside. The failure output has the cause of each.")
