"""One model call for both the reply and the facts: what is asked, and how the answer is read."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from flink_memory.errors import ExtractionError
from flink_memory.memory.chat_api import (
    SetSettings,
    fact_instructions,
    read_json,
    reply_schema,
    without_thoughts,
    zone,
)
from flink_memory.memory.types.facts import Statement
from flink_memory.models.messages import ChatMessage
from flink_memory.models.surrogates import well_formed

_TASK = (
    'Answer with JSON only: {{"reply": "what you say to the user", "facts": [...]}}. The facts go into '
    "long-term memory. The one statement to draw them from is what the user has said since your last reply, "
    "at {at:%A %Y-%m-%d %H:%M} {zone}{speaker}. Read a short answer together with the question that it "
    "answers. The numbered memories below are the known ones. Never list them, earlier messages or your own "
    "words."
)
_REPLY_FIELD = re.compile(r'"reply"\s*:\s*(?=")')
_OUR_FORM = re.compile(r"""\{\s*["']?(?:reply|facts)["']?\s*:""")


def schema(settings: SetSettings) -> dict[str, Any]:
    return reply_schema(settings.attributes if settings.only_declared else (), reply={"type": "string"})


def instructions(statement: Statement, settings: SetSettings, allow_shared: bool) -> str:
    # The name itself is users' text, which stays out of the system prompt. It stands before their words.
    speaker = ", as the named speaker whose name opens that message" if statement.speaker else ""
    task = _TASK.format(at=statement.at, zone=zone(statement.at), speaker=speaker)
    rules = fact_instructions(settings.attributes, allow_shared, settings.only_declared)
    of_set = settings.instructions and f"For the facts, and not for the reply:\n{settings.instructions}"
    return "\n".join(filter(None, [task, rules, of_set]))


def read(answer: ChatMessage) -> tuple[str | None, Any]:
    """The reply and the list of facts. Either is None if it cannot be read."""
    with contextlib.suppress(ExtractionError):
        whole = read_json(answer)
        if isinstance(whole, dict) and isinstance(reply := whole.get("reply"), str):
            return _usable(reply), whole.get("facts")
    try:
        text = without_thoughts(answer.content)
    except ExtractionError:
        return None, None
    if not _OUR_FORM.search(text):
        return _usable(text), None
    if field := _REPLY_FIELD.search(text):
        with contextlib.suppress(ValueError):
            reply, end = json.JSONDecoder(strict=False).raw_decode(text, field.end())
            # A quotation mark that the model did not escape would otherwise end the reply early.
            if re.match(r'\s*(?:,\s*(?:"facts"|$)|\}|$)', text[end:]):
                return _usable(reply), None
    return None, None


def _usable(reply: str) -> str | None:
    return well_formed(reply).strip() or None
