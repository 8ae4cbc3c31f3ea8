"""One of several processes that write one key. It logs each call before it begins, and when it has ended."""

import itertools
import json
import random
import sys
import time
from datetime import datetime
from pathlib import Path

from flink_memory import ChatMessage, Fact, MemoryClient
from flink_memory.loop import wait
from flink_memory.service.memories import ChangedError, Memories, Place, version_of

AT = datetime(2025, 1, 1)


def main(job, name, log):
    dice, client = random.Random(name), MemoryClient.from_yaml(job)
    memory, service = client.for_key("ada"), Memories(MemoryClient.from_yaml(job)._memory)
    notes, profile = memory.get_memory_set("notes", infer=False), memory.get_memory_set("profile")
    counter, chat = memory.get_memory_set("counter", infer=False), memory.chat_memory()

    def add(call):
        return list(notes.add([f"{call}/{n}" for n in range(5)], at=AT, idempotency_key=call))

    def count(call):
        """Compare and swap: it gives the value that it has replaced, or None."""
        (item,) = counter.get()
        try:
            wait(service.correct(Place("s:ada", "counter"), item.id, call, None, version_of(item)))
        except ChangedError:
            return None
        return item.value

    kinds = {
        "add": add,
        "count": count,
        "move": lambda call: list(profile.add(Fact("city", call), at=AT)),
        "say": lambda call: chat.put(ChatMessage("user", call)),
    }
    with open(log, "a", buffering=1) as out:
        for number in itertools.count():
            if Path(job).with_name("stop").exists():
                return
            kind, call = dice.choice(sorted(kinds)), f"{name}x{number}"
            print(json.dumps({"call": call, "kind": kind, "began": time.monotonic()}), file=out)
            result = kinds[kind](call)
            print(json.dumps({"call": call, "result": result, "ended": time.monotonic()}), file=out)


if __name__ == "__main__":
    main(*sys.argv[1:])
