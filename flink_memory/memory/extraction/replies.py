"""Reads a capable model's JSON reply, as models really write it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from flink_memory.errors import ExtractionError
from flink_memory.memory.types.facts import (
    KINDS,
    Attribute,
    Extraction,
    Fact,
    KnownFact,
    Proposal,
    Statement,
    attribute_name,
    comparable,
)
from flink_memory.models.messages import ChatMessage

MAX_REPLY_CHARACTERS = 1_000_000
_MAX_FALSE_STARTS = 100

_THINK = "(?:think|thinking|reasoning)"
_LANDMARK = re.compile(rf"<{_THINK}>|</{_THINK}>|\{{(?=\s*[\"'}}])|\[(?=\s*[\"'{{\[\]\dn])", re.IGNORECASE)
_THOUGHT_END = re.compile(rf"</{_THINK}>", re.IGNORECASE)
_MEANT_AS_JSON = re.compile(r"\{|\[\s*[\"'{\[]")
_DECODER = json.JSONDecoder(strict=False)
_LIST_NAMES = ("facts", "memories", "memory", "items", "results")
_NOTHING = (None, "", "null", "none", "None")


class DeclinedError(ExtractionError):
    """The model, or its provider, would not answer this prompt."""


def reply_text(reply: ChatMessage) -> str:
    """The text of a reply that is whole and not empty."""
    reason = str(reply.extra_args.get("finish_reason")).lower()
    if reason in ("length", "max_tokens"):
        raise ExtractionError("The model's reply was cut off. Raise its max_tokens, or add shorter texts.")
    if reason == "content_filter":
        raise DeclinedError("The provider's content filter stopped the model's reply.")
    if reason == "refusal" or reply.extra_args.get("refusal"):
        raise DeclinedError("The model refused to answer. Asking again seldom helps, but another model may.")
    if not reply.content.strip():
        raise ExtractionError("The model's reply was empty.")
    if len(reply.content) > MAX_REPLY_CHARACTERS:
        raise ExtractionError(f"The model's reply is longer than {MAX_REPLY_CHARACTERS:,} characters.")
    return reply.content


def without_thoughts(text: str) -> str:
    """What follows the reasoning in a reply that is plain text."""
    answer = _THOUGHT_END.split(text)[-1]
    if re.search(f"<{_THINK}>", answer, re.IGNORECASE):
        raise ExtractionError("The model's reply ended in the middle of its reasoning.")
    return answer


def read_json(reply: ChatMessage) -> Any:
    """The JSON object or list in a reply, whatever fences, chatter or reasoning stand around it."""
    text = reply_text(reply)
    best: Any = None
    best_rank = position = false_starts = 0
    broken = False
    while false_starts <= _MAX_FALSE_STARTS and (mark := _LANDMARK.search(text, position)):
        position = mark.end()
        if mark[0].startswith("</"):  # The prompt's template opened the reasoning: all so far was a draft.
            best, best_rank, broken = None, 0, False
        elif mark[0].startswith("<"):
            end = _THOUGHT_END.search(text, position)
            if end is None:
                raise ExtractionError("The model's reply ended in the middle of its reasoning.")
            position = end.end()
        else:
            try:
                value, position = _DECODER.raw_decode(text, mark.start())
            except (ValueError, RecursionError) as error:
                false_starts += 1
                position = max(position, getattr(error, "pos", len(text)))
                if _MEANT_AS_JSON.match(text, mark.start()):
                    best, best_rank, broken = None, 0, True
                continue
            # After broken JSON, a value may be a mere piece of it, which must not pass for the whole.
            if _rank(value) >= (_WHOLE if broken else max(best_rank, 1)):
                best, best_rank = value, _rank(value)
    if not best_rank or false_starts > _MAX_FALSE_STARTS:
        raise ExtractionError("The model's reply holds no readable JSON. For a small model, set small: true.")
    return best


_WHOLE = 3


def _rank(value: Any) -> int:
    """How much a value looks like the answer. Chatter has brackets too, as in "see [1]"."""
    if isinstance(value, dict) and any(name.lower() == "facts" for name in value):
        return _WHOLE
    if not value:
        return 1
    return 2 if any(isinstance(item, str | dict) for item in value) else 0


def read_proposals(
    items: Any, statements: Sequence[Statement], known: Sequence[KnownFact], attributes: Sequence[Attribute]
) -> Extraction:
    """Proposals from a reply's list of facts, or from the object that holds that list."""
    if isinstance(items, dict):
        fields = {str(name).lower(): value for name, value in items.items()}
        items = next((fields[name] for name in _LIST_NAMES if name in fields), items)
    if isinstance(items, dict):
        items = [items]
    if not isinstance(items, list):
        raise ExtractionError("The model's reply holds no list of facts.")
    reader = _Reader(statements, known, attributes)
    proposals = [proposal for item in items if (proposal := reader.read(item))]
    if items and not proposals:
        raise ExtractionError(f"None of the {len(items)} items in the model's reply is a usable fact.")
    return Extraction(proposals, reader.slips + len(items) - len(proposals))


class _Reader:
    """Reads items one by one. A faulty field is counted and left out, and its fact is kept."""

    def __init__(
        self, statements: Sequence[Statement], known: Sequence[KnownFact], attributes: Sequence[Attribute]
    ) -> None:
        self.statements = statements
        self.known = known
        self.declared = {attribute_name(attribute.name): attribute for attribute in attributes}
        self.slips = 0

    def read(self, item: Any) -> Proposal | None:
        if isinstance(item, str):
            item = {"text": item}
        if not isinstance(item, dict):
            return None
        item = {str(name).lower(): value for name, value in item.items() if value not in _NOTHING}
        text = _text(item.get("text") or item.get("fact") or item.get("memory"))
        value = _text(item.get("value")) or text
        if value is None:
            return None
        attribute = attribute_name(_text(item.get("attribute")) or "") or None
        declared = self.declared.get(attribute or "")
        subject = _text(item.get("subject")) or "user"
        kind = str(item.get("kind", "semantic")).lower()
        self.slips += kind not in KINDS
        fact = Fact(
            attribute,
            value if attribute else text or value,
            subject="user" if comparable(subject) in ("user", "the user", "i", "me") else subject,
            many=declared.many if declared else _yes(item.get("many")),
            pinned=bool(declared and declared.pinned),
            kind=kind if kind in KINDS else "semantic",
            reusability=self._number(item.get("reusability"), 0, 10),
            text=text,
        )
        same_as = self._memories(item.get("same_as"))
        return Proposal(
            fact,
            statement=self._statement(item.get("statement"), value),
            ended=_yes(item.get("ended")),
            replaces=self._memories(item.get("replaces")),
            same_as=same_as[0] if same_as else None,
            shared=_yes(item.get("shared")),
        )

    def _number(self, given: Any, least: int, most: int) -> int | None:
        if given is None:
            return None
        digits = re.fullmatch(r"[#\[]?(\d{1,9})(\.\d+)?\]?", str(given).strip())
        if digits and least <= int(digits[1]) <= most:
            return int(digits[1])
        self.slips += 1
        return None

    def _memories(self, given: Any) -> tuple[str, ...]:
        listed = given if isinstance(given, list) else [given]
        numbers = [self._number(number, 1, len(self.known)) for number in listed]
        return tuple(dict.fromkeys(self.known[number - 1].id for number in numbers if number))

    def _statement(self, given: Any, value: str) -> int:
        if len(self.statements) <= 1:
            return 0
        if number := self._number(given, 1, len(self.statements)):
            return number - 1
        wanted = value.casefold()
        holders = [i for i, statement in enumerate(self.statements) if wanted in statement.text.casefold()]
        return holders[-1] if holders else len(self.statements) - 1


def _text(given: Any) -> str | None:
    if isinstance(given, bool):
        return "yes" if given else "no"
    if isinstance(given, list):
        given = ", ".join(str(part) for part in given if isinstance(part, str | int | float))
    if not isinstance(given, str | int | float):
        return None
    # JSON can spell half of a surrogate pair, which no store can keep.
    return str(given).encode(errors="replace").decode().strip() or None


def _yes(given: Any) -> bool:
    return str(given).lower() in ("true", "yes", "1")
