"""When people change their minds in a conversation, is the last value the current one?

    python -m benchmarks.woz woz-validate.jsonl [--language en de it] [--limit N] [--profile]

The data is WOZ 2.0 (Wen et al.; Mrkšić et al.; Apache-2.0), from github.com/nmrksic/neural-belief-tracker.
docs/explanation/benchmarks.md describes the file and the method.
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from benchmarks.example_memory import Costs, client_for, parser_for, print_table, progress, share
from flink_memory import Attribute, ChatMessage, MemoryClient, MessageRole

Dialogue = dict[str, Any]

#: The data's names for each attribute, in its three languages.
SLOTS = {
    "cuisine": ("food", "essen", "cibo"),
    "area": ("area", "gegend"),
    "price": ("price range", "preisklasse", "prezzo"),
}
INDIFFERENT = ("dontcare", "es ist egal", "non importa")
WRONG = ("missing", "stale", "another value", "invented")


def wanted(dialogue: Dialogue, attribute: str) -> list[str]:
    """The labels of an attribute, turn by turn."""
    states = [turn["state"] for turn in dialogue["turns"]]
    return [state[slot].lower() for state in states for slot in SLOTS[attribute] if slot in state]


def changes_food(dialogue: Dialogue) -> bool:
    return len(set(wanted(dialogue, "cuisine")) - set(INDIFFERENT)) > 1


def exchanges(dialogue: Dialogue) -> list[list[ChatMessage]]:
    roles = (MessageRole.ASSISTANT, MessageRole.USER)
    return [[ChatMessage(r, turn[r.value]) for r in roles if turn[r.value]] for turn in dialogue["turns"]]


def outcome(value: str | None, labels: list[str]) -> str | None:
    """What a current value is, by the labels. None if nothing is wanted and nothing is stored."""
    is_wanted = bool(labels) and labels[-1] not in INDIFFERENT
    if value is None:
        return "missing" if is_wanted else None
    if is_wanted and labels[-1] in value.lower():
        return "current"
    if any(label in value.lower() for label in labels):
        return "stale"
    return "another value" if is_wanted else "invented"


def score(dialogue: Dialogue, current: dict[str | None, str | None]) -> Counter[str | None]:
    """Counts the outcomes of the current values, the labels, and the labels that the user said."""
    tally: Counter[str | None] = Counter()
    said = " ".join(turn["user"] for turn in dialogue["turns"]).lower()
    for attribute in SLOTS:
        labels = wanted(dialogue, attribute)
        tally[outcome(current.get(attribute), labels)] += 1
        if labels and labels[-1] not in INDIFFERENT:
            tally.update(labels=1, said=int(labels[-1] in said))
    return tally


def measure(client: MemoryClient, dialogues: list[Dialogue], costs: Costs) -> dict[str, object]:
    tally: Counter[str | None] = Counter()
    for dialogue in progress(dialogues):
        memory = client.for_key(f"{dialogue['language']} {dialogue['id']}")
        wishes = memory.get_memory_set("wishes", attributes=[Attribute(name) for name in SLOTS])
        for exchange in exchanges(dialogue):
            costs.add(wishes, exchange)
        tally += score(dialogue, {item.attribute: item.fact_value for item in wishes.get()})
    return {
        "current": share(tally["current"], tally["labels"]),
        **{name: tally[name] for name in WRONG},
        "said as labelled": share(tally["said"], tally["labels"]),
    }


def count_profile_facts(client: MemoryClient, dialogues: list[Dialogue], costs: Costs) -> dict[str, object]:
    """A request for a restaurant tells next to nothing of its writer, so nearly every fact here is false."""
    facts = 0
    for dialogue in progress(dialogues):
        profile = client.for_key(f"{dialogue['language']} {dialogue['id']}").get_memory_set("profile")
        for exchange in exchanges(dialogue):
            costs.add(profile, exchange)
        facts += sum(item.fact_value is not None for item in profile.get())
    return {"messages": sum(len(dialogue["turns"]) for dialogue in dialogues), "facts": facts}


def main() -> None:
    parser = parser_for(__doc__, "a file with a dialogue on each line")
    parser.add_argument("--language", nargs="+", default=["en", "de", "it"])
    parser.add_argument("--limit", type=int, help="only the first N dialogues of each language")
    parser.add_argument("--profile", action="store_true", help="count the facts that the set profile takes")
    options = parser.parse_args()
    lines = options.data.read_text(encoding="utf-8").splitlines()
    dialogues = list(filter(changes_food, map(json.loads, lines)))
    costs, rows = Costs(), []
    with client_for(options) as client:
        for language in options.language:
            chosen = [dialogue for dialogue in dialogues if dialogue["language"] == language][: options.limit]
            figures = (count_profile_facts if options.profile else measure)(client, chosen, costs)
            rows.append({"language": language, "dialogues": len(chosen), **figures})
    print_table(rows)
    print(f"\n{costs}")


if __name__ == "__main__":
    main()
