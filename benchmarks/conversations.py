"""What does one model call for a conversation save, and what does it cost in accuracy?

    python -m benchmarks.conversations woz-validate.jsonl --model NAME [--url URL] [--limit N]

The data and the scoring are those of benchmarks/woz.py. With no --model, a scripted model that finds nothing
takes the calls, so only their number and size are measured.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import woz
from benchmarks.example_memory import print_table, progress, share
from flink_memory import Attribute, ChatMessage, InputEvent, LiteLLMChatModel, RunnerContext, action
from flink_memory.testing import AgentHarness, ScriptedChatModel, facts_reply

WAYS = {"a call for each message": None, "`extract_after: {idle: 5min}`": {"idle": "5min"}}


@action(InputEvent)
def remember(event: InputEvent, ctx: RunnerContext) -> None:
    exchange, rule = event.input
    attributes = [Attribute(name) for name in woz.SLOTS]
    ctx.long_term_memory.get_memory_set("wishes", attributes=attributes, extract_after=rule).add(exchange)


def measure(dialogues: list[woz.Dialogue], rule: Any, options: argparse.Namespace) -> dict[str, object]:
    if options.model:
        model: Any = LiteLLMChatModel(options.model, options.url, small=False, timeout=900, temperature=0)
    else:
        model = ScriptedChatModel(facts_reply())
    sizes: list[int] = []
    achat = model.achat

    async def measured(messages: list[ChatMessage], **arguments: Any) -> ChatMessage:
        sizes.append(sum(len(message.content) for message in messages))
        return await achat(messages, **arguments)

    model.achat = measured
    tally: Counter[str | None] = Counter()
    config = {"error-handling-strategy": "dead-letter", "max-retries": 0, "run-timeout": "1 h"}
    with AgentHarness(remember, chat_model=model, config=config) as job:
        for dialogue in progress(dialogues):
            for exchange in woz.exchanges(dialogue):
                job.send(dialogue["id"], (exchange, rule))
                job.advance(seconds=20)  # The data has no times.
            job.advance(minutes=10)
            facts = job.memory(dialogue["id"]).get_memory_set("wishes").get()
            tally += woz.score(dialogue, {fact.attribute: fact.fact_value for fact in facts})
        failed = len(job.failures)
    costs = {
        "calls": f"{len(sizes):,}",
        "characters a call": f"{sum(sizes) // len(sizes):,}",
        "characters in all": f"{sum(sizes):,}",
    }
    wrong = {name: tally[name] for name in woz.WRONG}
    accuracy = {"current": share(tally["current"], tally["labels"]), **wrong, "failed": failed}
    return {**costs, **(accuracy if options.model else {})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a file with a dialogue on each line")
    parser.add_argument("--model", help="a litellm name")
    parser.add_argument("--url", help="the address of the model's server")
    parser.add_argument("--limit", type=int, help="only the first N dialogues")
    options = parser.parse_args()
    every = map(json.loads, options.data.read_text(encoding="utf-8").splitlines())
    dialogues = [one for one in every if one["language"] == "en" and woz.changes_food(one)][: options.limit]
    print(f"{len(dialogues)} dialogues, {sum(len(one['turns']) for one in dialogues)} messages\n")
    print_table([{"way": way, **measure(dialogues, rule, options)} for way, rule in WAYS.items()])


if __name__ == "__main__":
    main()
