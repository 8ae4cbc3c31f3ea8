"""Evidence recall on LoCoMo, through the public API, with default settings and no chat model.

    python benchmarks/locomo.py locomo10.json [--reranker]

The data is `data/locomo10.json` in github.com/snap-research/locomo (Maharana et al., ACL 2024; CC BY-NC 4.0).
Each conversation is one key, and each turn one memory, with its image's caption and its session's time.
A question's recall is the share of its evidence turns among the results. The figure is the mean over the
questions of categories 1 to 4 that have evidence. The ranking was tuned on conversations 26, 30 and 41.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import fmean

from flink_memory import EmbeddingModel, MemoryClient, Reranker
from flink_memory.stores.base import VectorStore

INT8 = {"backend": "onnx", "onnx_model": "Xenova/all-MiniLM-L6-v2", "onnx_file": "onnx/model_quantized.onnx"}
TUNED = ("conv-26", "conv-30", "conv-41")
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
#: Where a memory says who spoke: in both places, only as `speaker: text`, or only in its metadata.
FORMS = ("both", "text", "metadata")


@dataclass
class Turn:
    id: str
    session: int
    at: datetime
    speaker: str
    text: str


@dataclass(eq=False)
class Question:
    text: str
    category: int
    evidence: set[str]


@dataclass
class Conversation:
    name: str
    sessions: list[list[Turn]]
    questions: list[Question]


def read(path: Path) -> Iterator[Conversation]:
    for sample in json.loads(path.read_bytes()):
        talk = sample["conversation"]
        numbers = sorted(int(name[8:]) for name in talk if re.fullmatch(r"session_\d+", name))
        questions = [
            Question(qa["question"], qa["category"], _turn_ids(qa["evidence"]))
            for qa in sample["qa"]
            if qa["category"] in CATEGORIES and qa["evidence"]
        ]
        yield Conversation(sample["sample_id"], [_session(talk, n) for n in numbers], questions)


def _session(talk: dict, number: int) -> list[Turn]:
    at = datetime.strptime(talk[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y")
    turns = []
    for turn in talk[f"session_{number}"]:
        caption = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
        turns.append(Turn(turn["dia_id"], number, at, turn["speaker"], turn["text"] + caption))
    return turns


def _turn_ids(evidence: list[str]) -> set[str]:
    """A few entries hold several ids. One that names no turn stays, and counts as a miss."""
    return {part for entry in evidence for part in re.split(r"[;\s]+", entry) if part}


def keep_sample(conversations: Sequence[Conversation], count: int) -> None:
    questions = [question for conversation in conversations for question in conversation.questions]
    random.Random(0).shuffle(questions)
    kept = set(questions[:count])
    for conversation in conversations:
        conversation.questions = [question for question in conversation.questions if question in kept]


def recalls(
    conversations: Sequence[Conversation],
    embedder: EmbeddingModel,
    reranker: Reranker | None = None,
    form: str = "both",
    limit: int = 10,
    store: VectorStore | None = None,
) -> Iterator[tuple[Conversation, Question, float]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        MemoryClient(store or folder, embedder, reranker=reranker) as client,
    ):
        for conversation in conversations:
            memories = client.for_key(conversation.name).get_memory_set("turns")
            turn_of = {}
            for turns in conversation.sessions:
                ids = memories.add(
                    [t.text if form == "metadata" else f"{t.speaker}: {t.text}" for t in turns],
                    None if form == "text" else [{"session": t.session, "speaker": t.speaker} for t in turns],
                    infer=False,
                    at=turns[0].at,
                )
                turn_of.update(zip(ids, (turn.id for turn in turns), strict=True))
            for question in conversation.questions:
                found = {turn_of[item.id] for item in memories.search(question.text, limit=limit)}
                yield conversation, question, len(found & question.evidence) / len(question.evidence)


def report(results: Iterator[tuple[Conversation, Question, float]], limit: int = 10) -> None:
    by_conversation, by_category = defaultdict(list), defaultdict(list)
    for conversation, question, recall in results:
        by_conversation[conversation.name].append(recall)
        by_category[CATEGORIES[question.category]].append(recall)
    everything = [recall for group in by_conversation.values() for recall in group]
    print(f"{'':12} questions  recall@{limit}")
    for name, group in (*by_conversation.items(), *sorted(by_category.items()), ("all", everything)):
        print(f"{name:12} {len(group):9}  {fmean(group):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="locomo10.json")
    parser.add_argument("--reranker", action="store_true", help="add the default cross-encoder")
    parser.add_argument("--int8", action="store_true", help="MiniLM as a new job file runs it")
    parser.add_argument("--tuned", action="store_true", help="the three tuned conversations, not the seven")
    parser.add_argument("--form", choices=FORMS, default="both", help="where a memory names its speaker")
    parser.add_argument("--limit", type=int, default=10)
    parser.add_argument("--sample", type=int, help="only so many questions, drawn with a fixed seed")
    options = parser.parse_args()

    from flink_memory import CrossEncoderReranker, SentenceTransformerEmbedder

    chosen = [c for c in read(options.data) if (c.name in TUNED) == options.tuned]
    if options.sample:
        keep_sample(chosen, options.sample)
    reranker = CrossEncoderReranker() if options.reranker else None
    embedder = SentenceTransformerEmbedder(**INT8 if options.int8 else {})
    results = recalls(chosen, embedder, reranker, options.form, options.limit)
    report(results, options.limit)


if __name__ == "__main__":
    main()
