"""Asks a small model for the declared attributes, in lines of `attribute: value`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from flink_memory.errors import ExtractionError
from flink_memory.memory.extraction.prompts import quoted
from flink_memory.memory.extraction.replies import reply_text, without_thoughts
from flink_memory.memory.extraction.wording import plain_name, wording_of
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.types.facts import Attribute, Statement, attribute_name, comparable
from flink_memory.models.chat import ChatModel
from flink_memory.models.local import LocalChatModel
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens

_TASK = (
    "You note what a chat message tells of its writer: who they are, and what they have, like or want. "
    "Write lines of attribute: value, with the value copied from the message. "
    "Where the message does not tell, the value is none."
)

#: Worked examples: a question, a message, and the lines. A local model is asked for each attribute as if it
#: came first, so the lines are in no order, and many are `none`.
_EXAMPLES = (
    ("", "Morning! Odalys here, a locksmith based in Tucson.", "city: Tucson|name: Odalys|job: locksmith"),
    ("", "Great, that was useful.", "likes: none|name: none"),
    (
        "",
        "One more thing, penicillin and wasps give me a rash.",
        "dislikes: none|allergy: penicillin, wasps|diet: none",
    ),
    (
        "Which seat would you like?",
        "Window, please. And can I go business?",
        "travel class: business|seat: Window|airline: none",
    ),
    ("", "Which museums in Cairo open late?", "city: none|name: none"),
    (
        "",
        "not much, you? i do pottery on sundays but karaoke is the worst",
        "dislikes: karaoke|allergy: none|hobby: pottery|job: none",
    ),
    ("", "Guess what, we swapped Perth for a flat in Hobart!", "name: none|city: Hobart"),
    (
        "Shall I order the oak one?",
        "Nein. Hast du einen kleinen Tisch aus Glas?",
        "material: Glas|colour: none|size: kleinen",
    ),
    ("", "Turned 58 today, and ten years at Maersk.", "employer: Maersk|job: none|age: 58"),
    ("Do you speak Welsh?", "Yes, since school.", "language: Welsh|pet: none"),
    (
        "",
        "been in kerala for years now, cant get enough of the mangoes",
        "diet: none|city: kerala|likes: mangoes",
    ),
    ("Does Monday suit you?", "Could we do Tuesday instead?", "day: Tuesday|place: none"),
    ("", "I love opera, and so does our parrot.", "pet: parrot|hobby: none|likes: opera"),
    ("", "Been eating keto since spring. Any ideas?", "diet: keto|likes: none"),
    ("", "Thanks. Could you send me the size and the order number?", "size: none|order number: none"),
)
#: Forms that only a model which writes freely can use.
_FREE_EXAMPLES = (
    ("", "My niece is a pilot.", "niece's job: pilot"),
    ("", "I've quit being a roofer.", "job: not roofer"),
)

_LINE = re.compile(r"[\s*•`\"-]*(?:\d+[.)] )?(?:([^:：=]{1,40})['’]s )?([^:：=]{1,80})[:：=](.*)")
_NONE = re.compile(
    r"\W*(?:none|nothing|n/a|null|unknown|not (?:stated|mentioned|specified|given))\b.*|\W*", re.I
)
_DENIAL = re.compile(r"^(?:not|no longer)\s+", re.I)
_MAX_VALUE_CHARACTERS = 200
#: Of the assistant's questions, a small model is shown this many characters, from their end.
_QUESTION_CHARACTERS = 200


@dataclass(frozen=True)
class Candidate:
    """A value that a small model gives for an attribute. It may yet be judged untrue."""

    attribute: Attribute
    value: str
    #: The value is in the assistant's question, and not in the user's answer.
    in_question: bool = False
    #: Whom it is about, if not the speaker.
    owner: str | None = None
    denied: bool = False
    declared: bool = True
    #: These are 1 for a model that does not tell. See `Span`.
    probability: float = 1.0
    prior: float = 1.0

    @property
    def weight(self) -> float:
        """Only one line can come first, so the prior counts less than the value's own probability."""
        return self.probability * self.prior**0.4


def question_of(statement: Statement) -> str:
    return statement.question[-_QUESTION_CHARACTERS:]


async def candidates(
    model: ChatModel, statement: Statement, attributes: Sequence[Attribute], instructions: str | None
) -> tuple[list[Candidate], int]:
    """The values that the model gives, and how many parts of its reply were unusable."""
    if isinstance(model, LocalChatModel):
        labelled = {_label(attribute): attribute for attribute in attributes}
        spans = await model.acopy(
            _prompt(statement, attributes, instructions, _EXAMPLES, _label),
            {label: attribute.many for label, attribute in labelled.items()},
            [statement.text, question_of(statement)],
        )
        return [
            Candidate(labelled[s.label], s.value, s.text == 1, probability=s.probability, prior=s.prior)
            for s in spans
        ], 0
    prompt = _prompt(statement, attributes, instructions, (*_FREE_EXAMPLES, *_EXAMPLES), plain_name)
    # Values are copied, so a reply that is much longer than the statement has gone astray.
    budget = min(128 + 8 * len(attributes) + 2 * count_tokens(statement.text), 1024)
    return _read_lines(
        await model.achat(prompt, max_tokens=model.max_tokens or budget), statement, attributes
    )


def _label(attribute: Attribute) -> str:
    return wording_of(attribute).label


def _prompt(
    statement: Statement,
    attributes: Sequence[Attribute],
    instructions: str | None,
    examples: Sequence[tuple[str, str, str]],
    label: Callable[[Attribute], str],
) -> list[ChatMessage]:
    """All but the last turn depends only on the set, so a local model computes it once."""
    names = (label(a) + (f" ({a.description})" if a.description else "") for a in attributes)
    task = [_TASK, f"The attributes include: {', '.join(names)}.", *filter(None, [instructions])]
    prompt = [ChatMessage(MessageRole.SYSTEM, "\n".join(task))]
    for question, text, lines in examples:
        pairs = (line.split(":") for line in lines.split("|"))
        reply = "\n".join(f"{label(Attribute(name))}:{value}" for name, value in pairs)
        prompt += [_turn(question, text), ChatMessage(MessageRole.ASSISTANT, reply)]
    return [*prompt, _turn(question_of(statement), statement.text)]


def _turn(question: str, text: str) -> ChatMessage:
    asked = f"Question: {quoted(question)}\n" if question else ""
    return ChatMessage(MessageRole.USER, f"{asked}Message: {quoted(text)}")


def _read_lines(
    reply: ChatMessage, statement: Statement, attributes: Sequence[Attribute]
) -> tuple[list[Candidate], int]:
    """A value that neither the statement nor its question contains is a slip."""
    lines = [line for line in without_thoughts(reply_text(reply)).splitlines() if line.strip("` \t")]
    matches = [match for line in lines if (match := _LINE.fullmatch(line))]
    nones = sum(not _LINE.fullmatch(line) and bool(_NONE.fullmatch(line)) for line in lines)
    if not matches and not nones:
        raise ExtractionError("The model's reply has neither `attribute: value` lines nor `none`.")
    declared = {_name_key(attribute.name): attribute for attribute in attributes}
    said, asked = Words(statement.text), Words(question_of(statement))
    found, slips = [], len(lines) - len(matches) - nones
    for owner, name, given in dict.fromkeys(match.groups() for match in matches):
        name = name.partition("(")[0].strip(' *`"')
        if _NONE.fullmatch(given) or not name:
            continue
        known = declared.get(_name_key(name))
        attribute = known or Attribute(name)
        owner = owner if owner and said.has(owner) else None
        for value, denied in _values(given, attribute):
            if said.has(value) or asked.has(value):
                found.append(Candidate(attribute, value, not said.has(value), owner, denied, bool(known)))
            else:
                slips += 1
    return found, slips


def _name_key(name: str) -> object:
    """The same for `allergy` and `Allergies`."""
    return tuple(keywords(attribute_name(name).replace("_", " "))) or attribute_name(name)


def _values(given: str, attribute: Attribute) -> Iterator[tuple[str, bool]]:
    given = re.sub(r"\([^()]*\)", "", given[: _MAX_VALUE_CHARACTERS * 10])
    for part in re.split(r"[,;、，](?!\d)" if attribute.many else r",\s|;", given):
        value, denials = _DENIAL.subn("", part.strip(" \t\"'`*.!"))
        if 0 < len(value) <= _MAX_VALUE_CHARACTERS:
            yield value, bool(denials)


class Words:
    """The words of a text, whatever their letter case, inflection and order."""

    def __init__(self, text: str) -> None:
        self._text = f" {comparable(text)} "
        self._keywords = set(keywords(text))

    def has(self, value: str) -> bool:
        if wanted := set(keywords(value)):
            return wanted <= self._keywords
        return bool(re.search(rf"\W{re.escape(comparable(value))}\W", self._text))
