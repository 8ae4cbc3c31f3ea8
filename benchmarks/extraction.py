"""How well a chat model extracts facts from short messages.

python benchmarks/extraction.py [--model local | local/OWNER/NAME | any litellm name] [--group NAME ...]
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections import Counter, defaultdict
from datetime import datetime, timezone
from pathlib import Path

from flink_memory.errors import ExtractionError
from flink_memory.loop import Lease, wait
from flink_memory.memory.extraction.extractor import extract
from flink_memory.memory.types.facts import Attribute, Proposal, Statement
from flink_memory.models.chat import ChatModel
from flink_memory.models.litellm import LiteLLMChatModel
from flink_memory.models.local import LocalChatModel

DATA = Path(__file__).parent / "data" / "extraction.json"
SAID_AT = datetime(2021, 3, 10, 12, tzinfo=timezone.utc)


def label(proposal: Proposal) -> str:
    fact = proposal.fact
    whose = "" if fact.subject == "user" else f"{fact.subject}/"
    return f"{'-' * proposal.ended}{whose}{fact.attribute}: {fact.value}"


def matches(expected: str, found: str) -> bool:
    """The same subject, attribute and ending, and a value that contains the labelled one."""
    (head, value), (found_head, found_value) = (text.casefold().split(": ", 1) for text in (expected, found))
    return head == found_head and value.rstrip("s") in found_value


def measure(model: ChatModel, groups: list[str] | None) -> None:
    data = json.loads(DATA.read_text(encoding="utf-8"))
    scores: defaultdict[str, Counter[str]] = defaultdict(Counter)
    seconds = []
    for message in data["messages"]:
        if groups and message["group"] not in groups:
            continue
        attributes = [Attribute(**fields) for fields in data["sets"][message["set"]]]
        start, failed = time.perf_counter(), False
        try:
            extraction = wait(extract(model, [Statement(message["text"], SAID_AT)], [], attributes))
            found = [label(proposal) for proposal in extraction.proposals]
        except ExtractionError:
            found, failed = [], True
        seconds.append(time.perf_counter() - start)
        missed = [e for e in message["facts"] if not any(matches(e, f) for f in found)]
        false = [f for f in found if not any(matches(e, f) for e in message["facts"])]
        if missed or false or failed:
            print(f"{message['text']!r}: missed {missed}, false {false}{', failed' * failed}", flush=True)
        facts = len(message["facts"])
        for group in (message["group"], "all"):
            scores[group].update(
                messages=1, facts=facts, found=facts - len(missed), false=len(false), failed=int(failed)
            )
    columns = ("messages", "facts", "found", "false", "failed")
    print(f"\n{'':10}" + "".join(f"{column:>10}" for column in columns))
    for group in sorted(scores, key="all".__eq__):
        print(f"{group:10}" + "".join(f"{scores[group][column]:>10}" for column in columns))
    print(f"\n{model.name}: median {statistics.median(seconds):.1f} s a message")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a chat model's extraction on labelled messages.")
    parser.add_argument("--model", default="local", help="local, local/OWNER/NAME, or a litellm name")
    parser.add_argument("--group", nargs="+", help="only these groups of messages")
    arguments = parser.parse_args()
    kind, _, name = arguments.model.partition("/")
    model: ChatModel
    if kind == "local":
        model = LocalChatModel(name) if name else LocalChatModel()
    else:
        model = LiteLLMChatModel(arguments.model)
    with Lease():
        wait(model.aprepare())
        measure(model, arguments.group)
        wait(model.aclose())


if __name__ == "__main__":
    main()
