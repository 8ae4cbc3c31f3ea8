"""A program that runs unchanged on the released commit and on this one. As a script, it fills a folder."""

import json
import pickle
import subprocess
import sys
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

import flink_memory
from flink_memory import Attribute, ChatMessage, CompactionConfig, Fact, MemoryClient, Retention
from flink_memory.testing import HashingEmbedder, ManualClock, ScriptedChatModel, facts_reply

JOB = """
embedding_model_setups: [{name: embedder, clazz: flink_memory.testing.HashingEmbedder}]
vector_stores: [{name: store, clazz: qdrant, path: store}]
agent:
  job-identifier: default
  long-term-memory: {embedding-model-setup: embedder, vector-store: store}
"""
KEYS = ["ada", 7, ("team", b"\x01"), "gone"]
VALUES = [
    Fact("city", "Graz", pinned=True),
    Attribute("pet", many=True),
    Retention(facts="30d"),
    CompactionConfig(limit=2),
    ChatMessage("user", "hello"),
    flink_memory.redact_contact_details,
]


def fill(client, model, clock):
    for key in KEYS:
        memory = client.for_key(key)
        profile = memory.get_memory_set("profile", attributes=[VALUES[1]], retention={"facts": "36000d"})
        for city in ("Porto", "Graz"):
            model.replies = facts_reply(Fact("city", city), Fact("pet", f"gecko from {city}"))
            profile.add(f"I live in {city} with a gecko", {"session": city}, idempotency_key=city)
            clock.advance(days=1)
        profile.retract("pet", "gecko from Porto")

        notes = memory.get_memory_set("notes", infer=False, redact=True)
        notes.add(["Write to ada@example.org", "Ticket XK-42", "erased"], {"rank": 2}, ids=["a", "b", "c"])
        clock.advance(days=1)
        notes.update("b", "Ticket XK-43")
        notes.delete("c")

        emptied = memory.get_memory_set("emptied", infer=False)
        emptied.add("erased")
        emptied.delete()
        emptied.add("after the erasure")

        model.replies = "A summary."
        memory.get_or_create_memory_set("log", capacity=3).add(["one", "two", "three"])
        client.flush()
        memory.get_memory_set("office", scope="agent").add(Fact("visitor", repr(key), many=True))
        memory.chat_memory("session").put(ChatMessage("user", f"I am {key!r}"))
    client.for_key("gone").forget()


def fill_changed(client, model):
    """What the released commit read wrongly, or kept for too long."""
    memory = client.for_key("ada")
    for scope in ("entity", "agent"):
        plans = memory.get_memory_set("plans", scope=scope, retention={"transcripts": "10d"})
        model.replies = facts_reply(Fact("city", "Porto"), Fact("employer", "Northwind"))
        plans.add("After the divorce, Northwind took me to Porto")
        plans.add(Fact("city", "Turku"), at=datetime(2025, 11, 1))
        plans.retract("employer", at=datetime(2025, 11, 1))
        plans.add("Dentist", infer=False, at=datetime(2025, 11, 1))


def contents(store):
    """All that the public API tells of a store, as JSON values."""
    found = {}
    with MemoryClient(store, HashingEmbedder(), clock=ManualClock("2026-01-01")) as client:
        for key in KEYS:
            memory = client.for_key(key)
            found[f"{key!r} chat"] = [message.content for message in memory.chat_memory("session").get_all()]
            for scope in ("entity", "agent"):
                for name in memory.list_memory_sets(scope=scope):
                    items = memory.get_memory_set(name, scope=scope, read_only=True)
                    reads = [
                        items.get(),
                        items.get(filters={"rank": {"gt": 1}}),
                        items.get(as_of=datetime(2025, 1, 1, 12, tzinfo=timezone.utc)),
                        items.search("city gecko xk43"),
                        *(items.history(item.id) for item in items.get()),
                    ]
                    found[f"{key!r} {name}"] = [[asdict(item) for item in read] for read in reads]
    return json.loads(json.dumps(found, default=str))


def command(folder, name, *arguments):
    line = [sys.executable, "-m", "flink_memory", name, "job.yaml", *arguments]
    return subprocess.run(line, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(folder):
    model, clock = ScriptedChatModel(), ManualClock()
    with MemoryClient(folder / "store", HashingEmbedder(), model, clock=clock) as client:
        fill(client, model, clock)
        items = client.for_key("ada").get_memory_set("profile").get()
    with MemoryClient(folder / "changed", HashingEmbedder(), model, clock=ManualClock()) as client:
        fill_changed(client, model)
    (folder / "job.yaml").write_text(JOB)
    (folder / "export.jsonl").write_text(command(folder, "export"))
    (folder / "values.pickle").write_bytes(pickle.dumps([VALUES, items]))
    seen = {"source": flink_memory.__file__, "contents": contents(folder / "store")}
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
