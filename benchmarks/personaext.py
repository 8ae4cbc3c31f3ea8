"""How many of the facts that people state in chats are stored, and how many can be found afterwards?

    python -m benchmarks.personaext PAED/outputs/data/splits/zero_rte/u2t_map_all [--tuned] [--each N]

The data is PersonaExt (Zhu et al., ACL 2023), from github.com/Cyn7hia/PAED.
docs/explanation/benchmarks.md describes the method.
"""

from __future__ import annotations

import json
import random
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.example_memory import Costs, client_for, parser_for, print_table, progress, share
from flink_memory import MemoryClient

#: The attributes of conf/assistant.yaml that fit each relation.
FITTING = {
    "live_in_citystatecountry": ("city",),
    "employed_by_company": ("employer",),
    "have_pet": ("pet",),
    "name": ("name",),
    "like_activity": ("hobby", "likes"),
    "like_food": ("likes",),
    "like_drink": ("likes",),
    "dislike": ("dislikes",),
    "dislike_food": ("dislikes",),
}


class Labelled(NamedTuple):
    relation: str
    message: str
    tail: str


def sample(folder: Path, each: int, *, tuned: bool) -> list[Labelled]:
    """Up to `each` facts of every relation. A message's CRC-32 decides which part it belongs to."""
    by_relation = defaultdict(set)
    for file in [*folder.rglob("dev.jsonl"), *folder.rglob("test.jsonl")]:
        for line in file.read_text(encoding="utf-8").splitlines():
            for triplet in json.loads(line)["triplets"]:
                tokens, relation = triplet["tokens"], triplet["label"]
                message = " ".join(tokens)
                head, tail = (" ".join(tokens[i] for i in triplet[part]) for part in ("head", "tail"))
                ours = zlib.crc32(message.encode()) % 4 == (0 if tuned else 2)
                if ours and relation in FITTING and head in ("i", "my") and tail:
                    by_relation[relation].add(Labelled(relation, message, tail))
    shuffled = (random.Random(0).sample(sorted(facts), len(facts)) for facts in by_relation.values())
    return sorted(fact for facts in shuffled for fact in facts[:each])


def measure(client: MemoryClient, facts: list[Labelled], costs: Costs) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for key, (relation, message, tail) in enumerate(progress(facts)):
        profile = client.for_key(key).get_memory_set("profile")
        costs.add(profile, message)
        stored = [item for item in profile.get() if item.fact_value]
        holding = [item.attribute in FITTING[relation] for item in stored if tail in item.fact_value.lower()]
        tallies[relation].update(
            facts=1,
            stored=int(any(holding)),
            found=int(any(tail in item.text.lower() for item in profile.search(message))),
            misfiled=holding.count(False),
            unlabelled=len(stored) - len(holding),
        )
    return tallies


def main() -> None:
    parser = parser_for(__doc__, "the folder u2t_map_all")
    parser.add_argument("--tuned", action="store_true", help="the tuned part, not the reported one")
    parser.add_argument("--each", type=int, default=30, help="how many facts of each relation")
    options = parser.parse_args()
    if not (facts := sample(options.data, options.each, tuned=options.tuned)):
        parser.error(f"{options.data} has no dev.jsonl or test.jsonl with PersonaExt's triplets.")
    costs = Costs()
    with client_for(options) as client:
        tallies = measure(client, facts, costs)
    print_table(
        [
            {
                "relation": relation,
                "stored": share(tally["stored"], tally["facts"]),
                "found by search": share(tally["found"], tally["facts"]),
                "under another attribute": tally["misfiled"],
                "facts with no label": tally["unlabelled"],
            }
            for relation, tally in [*tallies.items(), ("all", sum(tallies.values(), Counter()))]
        ]
    )
    print(f"\n{costs}")


if __name__ == "__main__":
    main()
