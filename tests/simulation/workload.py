"""The simulation's input, its action, its scripted model, and what a client does from outside."""

import re
from datetime import timedelta

from flink_memory import Fact, InputError, OutputEvent
from flink_memory.testing import facts_reply

KEYS = ("Aa", "BB", "cy", "di")
RETENTION = timedelta(days=10)
#: By name, the options of each set. `brief` expires, and `later` is filled by background extraction, and
#: `talk` by conversation.
SETS = {
    "notes": {"infer": False},
    "profile": {},
    "later": {},
    "talk": {"extract_after": {"idle": "5s", "messages": 3}},
    "brief": {"infer": False, "retention": {"transcripts": RETENTION}},
}
#: What a record asks its action to do, and how often.
COMMANDS = {
    "add": 6,
    "state": 4,
    "extract": 3,
    "defer": 3,
    "talk": 5,
    "add brief": 4,
    "mistyped year": 1,
    "backfill": 2,
    "delete": 3,
    "clear": 1,
    "forget": 1,
    "fail": 1,
}
#: What a client does between two records of a key.
EDITS = ("correct", "restate", "delete", "forget")


async def answer(messages):
    """Each statement's mood is its word, so the model is the same in every replay."""
    words = re.findall(r"(?m)^\d+\. .*(word\d+x)", messages[-1].content.partition("Statements:\n")[2])
    return facts_reply(*({"attribute": "mood", "value": w, "statement": n} for n, w in enumerate(words, 1)))


async def open_sets(memory):
    return {name: await memory.aget_memory_set(name, **options) for name, options in SETS.items()}


async def act(event, ctx):
    """Outputs what it found, so that a replay which sees its own future differs from the plain pass."""
    record, memory = event.input, ctx.long_term_memory
    sets, command, word = await open_sets(memory), record["command"], record["word"]
    found = {name: sorted(item.value for item in await sets[name].aget()) for name in ("notes", "profile")}
    runs = ctx.short_term_memory.get("runs", 0)
    ctx.send_event(OutputEvent({"key": ctx.key, "word": word, "runs": runs, **found}))
    ctx.short_term_memory.set("runs", runs + 1)
    if command in ("add", "backfill", "fail"):
        await sets["notes"].aadd(word, ids=record["id"])
    elif command == "state":
        await sets["profile"].aadd(Fact("city", word))
    elif command == "extract":
        await sets["profile"].aadd(f"I feel {word}")
    elif command == "defer":
        await sets["later"].aadd(f"I feel {word}", background=True)
    elif command == "talk":
        await sets["talk"].aadd(f"I feel {word}")
    elif command in ("add brief", "mistyped year"):
        await sets["brief"].aadd(word)
    elif command == "delete":
        await sets["notes"].adelete(record["id"])
    elif command == "clear":
        await sets["notes"].adelete()
    if command in ("forget", "fail"):
        await memory.aforget()
    if command == "fail":
        raise InputError("This record always fails.")


async def edit(memory, record):
    notes = await memory.aget_memory_set("notes", **SETS["notes"])
    if record["command"] == "correct":
        await notes.aadd(record["word"], ids=record["id"])
    elif record["command"] == "restate":
        await (await memory.aget_memory_set("profile")).aadd(Fact("city", record["word"]))
    elif record["command"] == "delete":
        await notes.adelete(record["id"])
    else:
        await memory.aforget()


async def contents(memory):
    """A key's current memories by set, and the history of each of its facts."""
    found = {}
    for name, memories in (await open_sets(memory)).items():
        items = await memories.aget()
        found[name] = sorted(item.value for item in items)
        for fact in (item for item in items if item.attribute):
            versions = await memories.ahistory(fact.id)
            found[name, fact.attribute] = [(v.value, v.valid_from, v.valid_to) for v in versions]
    return found
