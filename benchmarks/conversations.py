"""What does one model call for a conversation save, and what does it cost in accuracy?

    python -m benchmarks.conversations woz-validate.jsonl --model NAME [--url URL] [--limit N] [--at-once N]

The data and the scoring are those of benchmarks/woz.py. With no --model, a scripted model that finds nothing
takes the calls, so only their number and size are measured.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import woz
from benchmarks.example_memory import print_table, progress, share
from flink_memory import (
    Attribute,
    ChatMessage,
    InputEvent,
    LiteLLMChatModel,
    RunnerContext,
    SentenceTransformerEmbedder,
    action,
)
from flink_memory.testing import AgentHarness, ScriptedChatModel, facts_reply

WAYS = {"a call for each message": None, "`extract_after: {idle: 5min}`": {"idle": "5min"}}
#: By default a request is no fact, so the set says what it is for, as a restaurant guide's own would.
WISHES: dict[str, Any] = {
    "attributes": [
        Attribute("cuisine", description="the kind of food that the user wants"),
        Attribute("area", description="the part of town that the user wants"),
        Attribute("price", description="the price range that the user wants"),
    ],
    "only_declared": True,
    "instructions": "The user is looking for a restaurant. Each wish is a fact, even in a question.",
}
TOKENS = {"tokens read": "prompt_tokens", "tokens written": "completion_tokens"}


@action(InputEvent)
def remember(event: InputEvent, ctx: RunnerContext) -> None:
    exchange, rule = event.input
    ctx.long_term_memory.get_memory_set("wishes", **WISHES, extract_after=rule).add(exchange)


def play(dialogue: woz.Dialogue, rule: Any, options: argparse.Namespace) -> Counter[str | None]:
    """The costs and the outcomes of one dialogue. It has a job of its own, so no other affects it."""
    embedder = None
    if options.model:
        model: Any = LiteLLMChatModel(options.model, options.url, timeout=3600, temperature=0)
        embedder = SentenceTransformerEmbedder()
    else:
        model = ScriptedChatModel(facts_reply())
    tally: Counter[str | None] = Counter()
    achat = model.achat

    async def measured(messages: list[ChatMessage], **arguments: Any) -> ChatMessage:
        tally.update(calls=1, characters=sum(len(message.content) for message in messages))
        reply = await achat(messages, **arguments)
        tally.update({name: reply.extra_args.get(name, 0) for name in TOKENS.values()})
        return reply

    model.achat = measured
    config = {"error-handling-strategy": "dead-letter", "max-retries": 0, "run-timeout": "2 h"}
    with AgentHarness(remember, chat_model=model, embedding_model=embedder, config=config) as job:
        for exchange in woz.exchanges(dialogue):
            job.send(dialogue["id"], (exchange, rule))
            job.advance(seconds=20)  # The data has no times.
        job.advance(minutes=10)
        facts = job.memory(dialogue["id"]).get_memory_set("wishes").get()
        tally["failed"] = job.metrics.counters["extractions.failed"]
    return tally + woz.score(dialogue, {f.attribute: f.fact_value for f in facts if f.subject == "user"})


def figures(tally: Counter[str | None], *, scripted: bool) -> dict[str, object]:
    costs = {
        "calls": f"{tally['calls']:,}",
        "characters a call": f"{tally['characters'] // tally['calls']:,}",
        "characters in all": f"{tally['characters']:,}",
    }
    of_a_real_model = {
        **{title: f"{tally[name]:,}" for title, name in TOKENS.items()},
        "current": share(tally["current"], tally["labels"]),
        **{name: tally[name] for name in (*woz.WRONG, "failed")},
    }
    return costs if scripted else costs | of_a_real_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a file with a dialogue on each line")
    parser.add_argument("--model", help="a litellm name")
    parser.add_argument("--url", help="the address of the model's server")
    parser.add_argument("--limit", type=int, help="only the first N dialogues")
    parser.add_argument("--at-once", type=int, default=4, help="how many dialogues run side by side")
    options = parser.parse_args()
    every = map(json.loads, options.data.read_text(encoding="utf-8").splitlines())
    dialogues = [one for one in every if one["language"] == "en" and woz.changes_food(one)][: options.limit]
    print(f"{len(dialogues)} dialogues, {sum(len(one['turns']) for one in dialogues)} messages\n")
    with ThreadPoolExecutor(options.at_once) as pool:
        plays = [[pool.submit(play, one, rule, options) for rule in WAYS.values()] for one in dialogues]
        pairs = [[future.result() for future in pair] for pair in progress(plays)]
    totals = [sum(tallies, Counter()) for tallies in zip(*pairs, strict=True)]
    print_table(
        [{"way": w, **figures(t, scripted=not options.model)} for w, t in zip(WAYS, totals, strict=True)]
    )
    if options.model:
        gains = [together["current"] - apart["current"] for apart, together in pairs]
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        print(f"\nWith `extract_after`, {better} dialogues have more current values, and {worse} have fewer.")


if __name__ == "__main__":
    main()
