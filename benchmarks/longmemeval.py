"""Conversation recall on LongMemEval-S, through the public API, with default settings and no chat model.

    python benchmarks/longmemeval.py longmemeval_s.json [--tuned] [--reranker]

The data is LongMemEval-S (Wu et al., ICLR 2025; MIT), from github.com/xiaowu0162/LongMemEval. Give its one
file, or a folder with a file for each question. Only the questions whose id has an even CRC-32 are used.
A second hash splits those into the part on which the ranking was tuned and the part that is reported.

Each question is one key. Each of the user's turns is one memory, with its conversation's date and no
metadata. The question is asked on its own date, and conversations rank by their best hit. The figure is the
share of questions whose evidence conversations are all among the first 5.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from flink_memory import EmbeddingModel, MemoryClient, Reranker
from flink_memory.testing import ManualClock

Question = dict[str, Any]
FIRST = 5


def read(path: Path, *, tuned: bool) -> Iterator[Question]:
    for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        content = json.loads(file.read_bytes())
        for question in content if isinstance(content, list) else [content]:
            name = question["question_id"].encode()
            if zlib.crc32(name) % 2 == 0 and (hashlib.sha256(name).digest()[0] % 2 == 0) == tuned:
                yield question


def when(text: str) -> datetime:
    return datetime.strptime(re.sub(r" \(\w+\)", "", text), "%Y/%m/%d %H:%M")


def first_conversations(
    question: Question, embedder: EmbeddingModel, reranker: Reranker | None, limit: int
) -> list[str]:
    clock = ManualClock(when(question["question_date"]))
    with (
        tempfile.TemporaryDirectory() as folder,
        MemoryClient(folder, embedder, reranker=reranker, clock=clock) as client,
    ):
        memories = client.for_key(question["question_id"]).get_memory_set("turns")
        conversation_of: dict[str, str] = {}
        for name, date, turns in zip(
            question["haystack_session_ids"],
            question["haystack_dates"],
            question["haystack_sessions"],
            strict=True,
        ):
            said = [turn["content"] for turn in turns if turn["role"] == "user"]
            conversation_of |= dict.fromkeys(memories.add(said, infer=False, at=when(date)), name)
        hits = memories.search(question["question"], limit=limit)
    return list(dict.fromkeys(conversation_of[item.id] for item in hits))[:FIRST]


def report(results: Iterable[tuple[Question, list[str]]]) -> None:
    by_type = defaultdict(list)
    for question, found in results:
        by_type[question["question_type"]].append([name in found for name in question["answer_session_ids"]])
    everything = [each for group in by_type.values() for each in group]
    print(f"{'':26} questions  all@{FIRST}  any@{FIRST}")
    for name, group in (*sorted(by_type.items()), ("all", everything)):
        print(f"{name:26} {len(group):9}  {fmean(map(all, group)):.3f}  {fmean(map(any, group)):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="longmemeval_s.json, or a folder of its questions")
    parser.add_argument("--tuned", action="store_true", help="the tuned part, not the reported one")
    parser.add_argument("--reranker", action="store_true", help="add the default cross-encoder")
    parser.add_argument("--limit", type=int, default=50, help="how many hits each search asks for")
    options = parser.parse_args()
    if not options.data.exists():
        parser.error(f"{options.data} does not exist.")
    if not (questions := list(read(options.data, tuned=options.tuned))):
        parser.error(f"{options.data} has no question of that part.")

    from flink_memory import CrossEncoderReranker, SentenceTransformerEmbedder

    embedder = SentenceTransformerEmbedder()
    reranker = CrossEncoderReranker() if options.reranker else None
    report((each, first_conversations(each, embedder, reranker, options.limit)) for each in questions)


if __name__ == "__main__":
    main()
