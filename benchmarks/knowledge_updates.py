"""When a user's later message changes a value, how often does a search put the current one first?

    python -m benchmarks.knowledge_updates DATA.json [--baseline] [--limit N]

docs/explanation/benchmarks.md describes the data and the method.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from datetime import datetime, timezone
from typing import Any

from benchmarks.example_memory import Costs, client_for, parser_for, print_table, progress
from flink_memory import MemoryClient, MemorySetItem
from flink_memory.memory.storage.keywords import keywords

OUTCOMES = ("current first", "older first", "another fact first", "nothing kept")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}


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


def measure(
    client: MemoryClient, questions: list[dict[str, Any]], costs: Costs, *, infer: bool
) -> dict[str, object]:
    tally: Counter[str] = Counter()
    for key, question in enumerate(progress(questions)):
        profile = client.for_key(f"{infer} {key}").get_memory_set("updates", infer=infer)
        for session in question["evidence_sessions"]:
            for turn in session["turns"]:
                costs.add(profile, turn["content"], at=when(session["date"]))
        tally[judge(next(iter(profile.search(question["question"], limit=1)), None), question)] += 1
    return {"extraction": infer, "questions": len(questions)} | {name: tally[name] for name in OUTCOMES}


def main() -> None:
    parser = parser_for(__doc__, "the file of questions")
    parser.add_argument("--limit", type=int, help="only the first N questions")
    parser.add_argument("--baseline", action="store_true", help="only without extraction")
    options = parser.parse_args()
    questions = json.loads(options.data.read_bytes())[: options.limit]
    with client_for(options) as client:
        rows = [measure(client, questions, costs := Costs(), infer=False)]
        if not options.baseline:
            rows.append(measure(client, questions, costs := Costs(), infer=True))
    print_table(rows)
    print(f"\n{costs}")


if __name__ == "__main__":
    main()
