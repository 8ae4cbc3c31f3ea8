"""The action of `large_file.py`: search the key's notes, add the record, and say what was there."""

from flink_memory import OutputEvent


async def remember(event, ctx):
    record = event.input
    notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
    found = await notes.asearch(record["text"], limit=3)
    seen = ctx.short_term_memory.get("seen", 0)
    await notes.aadd(record["text"])
    ctx.short_term_memory.set("seen", seen + 1)
    ctx.send_event(OutputEvent({"user": ctx.key, "n": record["n"], "seen": seen, "found": len(found)}))
