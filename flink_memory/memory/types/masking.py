"""Applies `redact` functions to all that can hold users' words: texts, JSON, messages and facts."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.types.facts import Fact, attribute_name
from flink_memory.memory.types.redaction import redact_contact_details
from flink_memory.memory.types.settings import missing_mask
from flink_memory.models.messages import REASONING, ChatMessage, MessageRole
from flink_memory.models.surrogates import well_formed

Redact = Callable[[str], str]

#: What the built-in mask makes of a number.
MASKED_NUMBERS = ["[phone]", "[card]", "-[phone]", "-[card]"]
RANGE_OVER_MASKED = (
    "The filter compares {!r} with a bound, but where this set's redact has masked a number, an item holds "
    "text there. Store such numbers in a form that the mask leaves: a date as '2025-03-01', an amount as "
    "123456.78."
)
#: The names in metadata that flink-memory reads itself.
_OUR_NAMES = frozenset({"speaker", "session", "extraction_failed", "langgraph_v1"})
#: The `extra_args` of a message that hold nobody's words.
_BOOKKEEPING = frozenset({"at", "tool_call_id", "finish_reason", "prompt_tokens", "completion_tokens"})
#: The fields of attachments and of reasoning that hold addresses, bytes and signatures.
_is_opaque = re.compile(
    r"(?:^|_)(?:url|uri|data|bytes|base64|signatures?|id|type|format|detail|status|encrypted_content)$"
).search
_OPENS_JSON = re.compile(r'\s*[{\["]').match
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_JSON_LITERAL = re.compile(rf"{_STRING}|-?\d[\d.eE+-]*")
_STRING_IN_PROSE = re.compile(rf"(?<![\w\\]){_STRING}")


class Mask:
    """Some `redact` functions, which apply in turn. With none, it is false and changes nothing."""

    def __init__(self, *functions: Redact | None) -> None:
        self.functions = tuple(f for n, f in enumerate(functions) if f and f not in functions[:n])

    def __bool__(self) -> bool:
        return bool(self.functions)

    @property
    def at_hand(self) -> Mask:
        """Without a user's function that this process was not given, which refuses every text."""
        return Mask(*(function for function in self.functions if function is not missing_mask))

    def text(self, text: str) -> str:
        """What the escapes of JSON hide is masked too, and a text that is JSON stays so."""
        if self and _is_json(text):
            text = _JSON_LITERAL.sub(self._literal, text)
        elif self and "\\" in text:
            text = _STRING_IN_PROSE.sub(self._literal, text)
        return self._apply(text)

    def data(self, value: Any, *, numbers: bool = True) -> Any:
        """Plain JSON, with the names of its fields. A number that is masked becomes text."""
        if not self:
            return value
        if isinstance(value, Mapping):
            parts = (self.data(part, numbers=numbers) for part in value.values())
            return dict(zip(self._names(value), parts, strict=True))
        if isinstance(value, list | tuple):
            return [self.data(part, numbers=numbers) for part in value]
        if isinstance(value, str):
            return self.json(value, numbers=numbers) if _is_json(value) else self.text(value)
        if numbers and isinstance(value, int | float) and not isinstance(value, bool) and not _is_time(value):
            digits = str(value).removesuffix(".0")
            return value if (masked := self._apply(digits)) == digits else masked
        return value

    def metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """The name of a session stays, since two that were masked could become one."""
        session = metadata.get("session")
        names = session if isinstance(session, list) else [session]
        kept = {"session": session} if all(isinstance(name, str | int) for name in names) else {}
        return self.data(metadata) | kept

    def json(self, text: str, *, numbers: bool = True) -> str:
        """The same for JSON that is written out."""
        try:
            given = json.loads(text)
            masked = self.data(given, numbers=numbers)
        except RecursionError:
            return self._apply(text)
        # Of two fields with one name, only the last has been seen.
        if masked == given and not _repeats_a_name(text):
            return text
        return well_formed(json.dumps(masked, ensure_ascii=False))

    def name(self, name: Any) -> Any:
        """The name of a field."""
        return self._apply(name) if isinstance(name, str) and name not in _OUR_NAMES else name

    def attribute(self, name: str) -> str:
        """A stored attribute has underscores where its words were apart."""
        for spelling in dict.fromkeys((name, name.replace("_", " "))):
            if attribute_name(masked := self._apply(spelling)) != attribute_name(spelling):
                return masked
        return name

    def fact(self, fact: Fact) -> Fact:
        """Its value, its subject, its attribute and its text."""
        if not self:
            return fact
        return replace(
            fact,
            attribute=fact.attribute and self.attribute(fact.attribute),
            value=self.text(fact.value),
            subject=self.text(fact.subject),
            text=fact.text and self.text(fact.text),
        )

    def message(self, message: ChatMessage) -> ChatMessage:
        """A copy. Its ids, its tools' names and the addresses and bytes of its attachments stay."""
        copy = message.model_copy(deep=True)
        if not self:
            return copy
        copy.content, extra = self.text(message.content), copy.extra_args
        kept = _BOOKKEEPING | ({"name"} if message.role == MessageRole.TOOL else set())
        own = {name: extra.pop(name) for name in [*extra] if name not in {*kept, *REASONING, "other_parts"}}
        if "name" in own:
            extra["name"] = self.data(own.pop("name"))
        for name in extra.keys() & {"other_parts", *REASONING}:
            masked = self._part(extra[name], name)
            if name in ("other_parts", "reasoning_content"):
                extra[name] = masked
            elif masked != extra[name]:
                del extra[name]  # It is signed, and a provider refuses it once it is changed.
        extra |= self.data(own)
        copy.tool_calls = self._part(copy.tool_calls, "tool_calls")
        return copy

    def operands(self, values: Iterable[Any]) -> list[Any]:
        """What a filter must look for, to find what was stored with these values."""
        given = list(values)
        if not self:
            return given
        if redact_contact_details in self.functions and Mask(redact_contact_details).data(given) != given:
            raise InputError(
                "The filter names a value that this set's redact masks, so it cannot tell which items had "
                "it. Filter by a code that the mask leaves, such as 'XK-12345678'."
            )
        return [*given, *(masked for masked in self.at_hand.data(given) if masked not in given)]

    @property
    def is_built_in(self) -> bool:
        """Then a masked number is one of `MASKED_NUMBERS`. A user's function may make any text of it."""
        return self.functions == (redact_contact_details,)

    def _apply(self, text: str) -> str:
        for function in self.functions:
            if not isinstance(text := function(text), str):
                raise InputError(f"What redact returns must be a string, not {type(text).__name__}.")
        return well_formed(text)

    def _literal(self, match: re.Match[str]) -> str:
        """A function reads most strings as they stand in the whole text, beside the names of their fields."""
        quoted = match[0].startswith('"')
        if quoted and not ("\\" in match[0] and _is_json(match[0])):
            return match[0]
        given = json.loads(match[0]) if quoted else match[0]
        return match[0] if (masked := self.text(given)) == given else json.dumps(masked, ensure_ascii=False)

    def _names(self, names: Iterable[Any]) -> Iterator[Any]:
        """Names that the mask makes alike are numbered, so that no field takes another's place."""
        taken: set[Any] = set()
        numbers = itertools.count(2)
        for name in map(self.name, names):
            free = name
            while free in taken:
                free = f"{name} {next(numbers)}"
            taken.add(free)
            yield free

    def _part(self, value: Any, name: str) -> Any:
        """What a provider defines: an attachment, a tool call or reasoning. Its fields keep their names."""
        if name in ("arguments", "args", "input"):
            return self.data(value)
        if isinstance(value, Mapping):
            kept = {"name"} if name in ("function", "tool_calls") else set()
            plain = {"data": "text"} if value.get("type") == "text" else {}
            return {n: v if n in kept else self._part(v, plain.get(n, str(n))) for n, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._part(part, name) for part in value]
        return self.text(value) if isinstance(value, str) and not _is_opaque(name) else value


def _is_json(text: str) -> bool:
    if not _OPENS_JSON(text):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _repeats_a_name(text: str) -> bool:
    repeats: list[bool] = []
    json.loads(text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


def _is_time(number: float) -> bool:
    """Seconds or milliseconds since 1970, from 2001 to 2033."""
    return 10**9 <= number < 2 * 10**9 or 10**12 <= number < 2 * 10**12
