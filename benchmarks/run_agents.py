"""The actions of the jobs that `large_file.py` runs."""

from flink_memory import OutputEvent


async def search_and_add(event, ctx):
    """Its output says how many records of the key came before, which shows one that was lost or repeated."""
    record = event.input
    notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
    found = await notes.asearch(record["text"], limit=3)
    seen = ctx.short_term_memory.get("seen", 0)
    await notes.aadd(record["text"])
    ctx.short_term_memory.set("seen", seen + 1)
    ctx.send_event(OutputEvent({"user": ctx.key, "n": record["n"], "seen": seen, "found": len(found)}))


async def add_turn(event, ctx):
    record = event.input
    turns = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
    await turns.aadd(record["text"], {"speaker": record["speaker"], "turn": record["turn"]})
