"""A support desk's agent. It remembers what customers write, and follows up when they fall silent."""

from __future__ import annotations

from flink_memory import InputEvent, OutputEvent, RunnerContext, TimerEvent


async def listen(event: InputEvent, ctx: RunnerContext) -> None:
    text = str(event.input["text"] or "")
    profile = await ctx.long_term_memory.aget_memory_set("profile")
    known = await profile.acontext(text, token_limit=100)

    # The set has extract_after, so the message waits for the end of its conversation.
    await profile.aadd(text)
    # Each message moves the timer, so it fires only after three days of silence.
    ctx.set_timer("silence", "3d", payload=text)

    ctx.send_event(OutputEvent({"customer": ctx.key, "said": text, "known": known.splitlines()}))


def follow_up(event: TimerEvent, ctx: RunnerContext) -> None:
    reminder = {"customer": ctx.key, "due": event.time, "last_said": event.payload}
    ctx.send_event(OutputEvent(reminder, sink="follow-ups"))
