"""When a user's later message changes a value, how often does a search put the current one first?

python benchmarks/knowledge_updates.py DATA.json [--model local | any litellm name] [--baseline] [--limit N]

docs/explanation/benchmarks.md describes the data and the method.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from flink_memory import (
    ChatMessage,
    ChatModel,
    EmbeddingModel,
    ExtractionError,
    LiteLLMChatModel,
    LocalChatModel,
    MemoryClient,
    MemorySet,
    MemorySetItem,
    SentenceTransformerEmbedder,
)
from flink_memory.loop import wait
from flink_memory.memory.storage.keywords import keywords

#: Set options. The last way reuses the model's replies to the one before, so its costs are not reported.
WAYS: dict[str, dict[str, Any]] = {
    "no extraction (infer=False)": {"infer": False},
    "extraction": {},
    "extraction, keep_sources=all": {"keep_sources": "all"},
}
OUTCOMES = ("current first", "older first", "another fact first", "nothing kept")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}


class AskedOnce(ChatModel):
    """Passes each distinct prompt to a model once, and counts its tokens."""

    def __init__(self, model: ChatModel) -> None:
        super().__init__(name=model.name, small=model.small)
        self.model = model
        self.tally: Counter[str] = Counter()
        self._replies: dict[str, ChatMessage] = {}

    async def achat(self, messages: Sequence[ChatMessage], **options: Any) -> ChatMessage:
        prompt = repr(messages)
        if prompt not in self._replies:
            reply = self._replies[prompt] = await self.model.achat(messages, **options)
            self.tally.update(
                {n: reply.extra_args.get(n) or 0 for n in ("prompt_tokens", "completion_tokens")}
            )
        return self._replies[prompt]


def when(text: str) -> datetime:
    return datetime.strptime(re.sub(r" \(\w+\)", "", text), "%Y/%m/%d %H:%M").replace(tzinfo=timezone.utc)


def words(text: object) -> set[int]:
    return set(keywords(re.sub(r"\w+", lambda word: _DIGITS.get(word[0], word[0]), str(text).casefold())))


def judge(first: MemorySetItem | None, question: dict[str, Any]) -> str:
    """The later message holds the value. A fact drawn from it must have half of an answer's words too."""
    if first is None:
        return "nothing kept"
    latest = max(when(session["date"]) for session in question["evidence_sessions"])
    if first.valid_from < latest:
        return "older first"
    if first.fact_value is None:
        return "current first"
    answers = [words(answer) for answer in question["answers"]]
    states = any(answer and 2 * len(answer & words(first.text)) >= len(answer) for answer in answers)
    return "current first" if states else "another fact first"


def attempt(memories: MemorySet, question: dict[str, Any], model: AskedOnce) -> Counter[str]:
    """Add a question's messages, and search once."""
    tally: Counter[str] = Counter(questions=1)
    model.tally = tally
    wall, cpu = time.perf_counter_ns(), time.process_time_ns()
    for session in question["evidence_sessions"]:
        for turn in session["turns"]:
            tally["messages"] += 1
            try:
                memories.add(turn["content"], at=when(session["date"]))
            except ExtractionError:
                tally["failed"] += 1
    tally.update(wall=time.perf_counter_ns() - wall, cpu=time.process_time_ns() - cpu)
    tally[judge(next(iter(memories.search(question["question"], limit=1)), None), question)] += 1
    return tally


def measure(
    questions: list[dict[str, Any]], model: ChatModel, embedder: EmbeddingModel, *, baseline: bool = False
) -> list[dict[str, Any]]:
    """A row for each way. After Ctrl-C, the rows cover the questions that were finished."""
    ways = list(WAYS)[:1] if baseline else list(WAYS)
    totals: dict[str, Counter[str]] = {way: Counter() for way in ways}
    asked = AskedOnce(model)
    with tempfile.TemporaryDirectory() as store, MemoryClient(store, embedder, asked) as client:
        if not baseline:
            wait(model.aprepare())
        embedder.embed("Loading the model is not part of the time.")
        with contextlib.suppress(KeyboardInterrupt):
            for key, question in enumerate(track(questions, "Questions", console=Console(stderr=True))):
                sets = {way: client.for_key(key).get_memory_set(way, **WAYS[way]) for way in ways}
                tallies = {way: attempt(memories, question, asked) for way, memories in sets.items()}
                totals = {way: totals[way] + tallies[way] for way in ways}
        wait(model.aclose())
    return [row(way, tally) for way, tally in totals.items()]


def row(way: str, tally: Counter[str]) -> dict[str, Any]:
    messages = tally["messages"] or 1
    costs = {
        "seconds": round(tally["wall"] / 1e9 / messages, 2),
        "CPU seconds": round(tally["cpu"] / 1e9 / messages, 2),
        "prompt tokens": round(tally["prompt_tokens"] / messages),
        "reply tokens": round(tally["completion_tokens"] / messages),
    }
    counts = {name: tally[name] for name in ("questions", *OUTCOMES, "failed")}
    return {"way": way} | counts | (dict.fromkeys(costs, "-") if way == list(WAYS)[-1] else costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local", help="local, or any litellm name")
    parser.add_argument("--limit", type=int, help="only the first N questions")
    parser.add_argument("--baseline", action="store_true", help="only the way that needs no chat model")
    arguments = parser.parse_args()
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} is not a file.")
    questions = [
        question
        for question in json.loads(arguments.data.read_text(encoding="utf-8-sig"))
        if len(question["evidence_sessions"]) > 1
    ][: arguments.limit]
    if not questions:
        parser.error("No question has evidence in two conversations.")
    model = LocalChatModel() if arguments.model == "local" else LiteLLMChatModel(arguments.model)
    rows = measure(questions, model, SentenceTransformerEmbedder(), baseline=arguments.baseline)
    print("Seconds and tokens are for each added message.\n")
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
