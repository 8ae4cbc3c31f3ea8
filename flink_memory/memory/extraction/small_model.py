"""Extraction for small models: declared attributes, answered in `attribute: value` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from flink_memory.errors import ExtractionError
from flink_memory.memory.extraction.english_cues import Mention, Passage, Stance, is_taste, stems
from flink_memory.memory.extraction.prompts import quoted
from flink_memory.memory.extraction.replies import reply_text, without_thoughts
from flink_memory.memory.types.facts import (
    Attribute,
    Extraction,
    Fact,
    KnownFact,
    Proposal,
    Statement,
    attribute_name,
)
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens

#: What a small model looks for in a set that declares no attributes.
DEFAULT_ATTRIBUTES = (
    Attribute("name"),
    Attribute("age"),
    Attribute("city"),
    Attribute("job"),
    Attribute("employer"),
    Attribute("diet"),
    Attribute("allergy", many=True, pinned=True),
    Attribute("language", many=True),
    Attribute("pet", many=True),
    Attribute("hobby", many=True),
    Attribute("likes", many=True),
    Attribute("dislikes", many=True),
)

_TASK = (
    "You note lasting facts from chat messages. For each fact that a message states, write one line, "
    "attribute: value, with the value copied from the message. If it states no fact, write none."
)

#: Worked examples. A prompt keeps the lines of the attributes that its set declares.
_EXAMPLES: tuple[tuple[str, dict[str, str]], ...] = (
    (
        "Morning! Odalys here, a locksmith based in Tucson.",
        {"name": "Odalys", "job": "locksmith", "city": "Tucson"},
    ),
    ("Great, that was useful.", {}),
    ("One more thing, penicillin and wasps give me a rash.", {"allergy": "penicillin, wasps"}),
    ("Which museums in Cairo open late?", {}),
    ("Been eating keto since spring, so skip the bread. Any ideas?", {"diet": "keto"}),
    ("I do pottery on Sundays. I really hate karaoke.", {"hobby": "pottery", "dislikes": "karaoke"}),
    ("Guess what, we swapped Perth for a flat in Hobart!", {"city": "Hobart"}),
    ("Turned 58 today, and ten years at Maersk.", {"age": "58", "employer": "Maersk"}),
    ("The train was late again.", {}),
    ("I love opera, and so does our parrot.", {"likes": "opera", "pet": "parrot"}),
    ("My niece is fluent in Welsh.", {"language": "Welsh"}),
    ("I've quit being a roofer.", {"job": "not roofer"}),
)
#: Made-up values, with which an attribute that no example has is shown in use.
_PLACEHOLDERS = ("Zorvane", "K7", "Quillet", "Brimmo", "62B", "Tavrin")

_LINE = re.compile(r"[\s*•`\"-]*(?:\d+[.)] )?([^:：=]{1,80})[:：=](.*)")
_NONE = re.compile(
    r"\W*(?:none|nothing|n/a|null|unknown|not (?:stated|mentioned|specified|given))\b.*|\W*", re.I
)
_DENIAL = re.compile(r"^(?:not|no longer|no|formerly|former)\s+", re.I)
_SEPARATOR = re.compile(r"[,;、，](?!\d)| (?:and|or|&) ")
_DAYS_AGO = re.compile(r"\b(?:(yesterday|last night)|(\d{1,3}) (day|week)s? ago)\b")
_MAX_VALUE_CHARACTERS = 200


def _question(text: str) -> ChatMessage:
    return ChatMessage(MessageRole.USER, f"Message: {quoted(text)}\nWhat facts does it state?")


def small_model_prompt(
    statements: Sequence[Statement], attributes: Sequence[Attribute], instructions: str | None
) -> list[ChatMessage]:
    """All but the last turn depends only on the set, so a local model computes it once."""
    names = (attribute_name(a.name) + (f" ({a.description})" if a.description else "") for a in attributes)
    task = [_TASK, f"The attributes are: {', '.join(names)}.", *([instructions] if instructions else [])]
    prompt = [ChatMessage(MessageRole.SYSTEM, "\n".join(task))]
    for text, facts in _examples(attributes):
        answer = "\n".join(f"{name}: {value}" for name, value in facts.items()) or "none"
        prompt += [_question(text), ChatMessage(MessageRole.ASSISTANT, answer)]
    return [*prompt, _question(" ".join(_closed(statement.text) for statement in statements))]


def _examples(attributes: Sequence[Attribute]) -> Iterator[tuple[str, dict[str, str]]]:
    declared = {tuple(stems(a.name)): attribute_name(a.name) for a in attributes}
    shown = {tuple(stems(name)) for _, facts in _EXAMPLES for name in facts}
    unshown = [name for key, name in declared.items() if key not in shown]
    made_up = [(name, _PLACEHOLDERS[i % len(_PLACEHOLDERS)]) for i, name in enumerate(unshown)]
    pairs = [dict(made_up[i : i + 2]) for i in range(0, len(made_up), 2)]
    for text, facts in _EXAMPLES:
        kept = {
            declared[key]: value for name, value in facts.items() if (key := tuple(stems(name))) in declared
        }
        if not facts or kept:
            yield text, kept
        # They follow the examples that state nothing, and any that are left come last.
        for _ in range(len(pairs) if text == _EXAMPLES[-1][0] else min(len(pairs), not facts)):
            pair = pairs.pop(0)
            said = " and my ".join(f"{name.replace('_', ' ')} is {value}" for name, value in pair.items())
            yield f"By the way, my {said}.", pair


def _closed(text: str) -> str:
    return text.strip() + "." * text.strip()[-1:].isalnum()


def reply_budget(statements: Sequence[Statement]) -> int:
    """Values are copied, so a reply that is much longer than the statements has gone astray."""
    return min(128 + 2 * sum(count_tokens(statement.text) for statement in statements), 1024)


def read_small_model_reply(
    reply: ChatMessage,
    statements: Sequence[Statement],
    known: Sequence[KnownFact],
    attributes: Sequence[Attribute],
) -> Extraction:
    """The lines that the statements bear out. A value that they do not contain is a slip."""
    lines = [line for line in without_thoughts(reply_text(reply)).splitlines() if line.strip("` \t")]
    pairs = [(match[1], match[2]) for line in lines if (match := _LINE.fullmatch(line))]
    nones = sum(not _LINE.fullmatch(line) and bool(_NONE.fullmatch(line)) for line in lines)
    if not pairs and not nones:
        raise ExtractionError("The model's reply has neither `attribute: value` lines nor `none`.")
    declared = {tuple(stems(attribute.name)): attribute for attribute in attributes}
    passages = [Passage(statement.text) for statement in statements]
    slips = len(lines) - len(pairs) - nones
    found: list[tuple[Proposal, Mention]] = []
    for name, given in dict.fromkeys(pairs):
        attribute = declared.get(tuple(stems(re.sub(r"\(.*|^.*'s ", "", name))))
        if _NONE.fullmatch(given):
            continue
        if attribute is None:
            slips += 1
            continue
        for value in _values(given, attribute):
            mentions = [
                (i, m) for i, passage in enumerate(passages) for m in passage.mentions(value, attribute)
            ]
            slips += not mentions
            for index, mention in mentions:
                for supported, said in _supported(value, mention, denied=bool(_DENIAL.match(given.strip()))):
                    found.append((_proposal(attribute, supported, said, index, statements[index]), said))
    return Extraction([_related(proposal, known) for proposal in _settled(found)], slips)


def _supported(value: str, mention: Mention, *, denied: bool) -> Iterator[tuple[str, Mention]]:
    # Where the model saw a denial that the cues do not, neither is trusted.
    if mention.stance is Stance.ENDED or (mention.stance is Stance.HOLDS and not denied):
        yield value, mention
    if mention.successor:
        yield mention.successor, replace(mention, stance=Stance.HOLDS)


def _values(given: str, attribute: Attribute) -> Iterator[str]:
    given = re.sub(r"\([^()]*\)", "", given[: _MAX_VALUE_CHARACTERS * 10])
    if move := re.fullmatch(r"\s*(?:(?:\w+ )?from (.+?) to|(.+?) (?:->|→)) (.+)", given):
        given = move[3]
    own = set(stems(attribute.name))
    for part in _SEPARATOR.split(given) if attribute.many else re.split(r",\s|;", given):
        words = _DENIAL.sub("", part.strip(" \t\"'`*.!")).split()
        # "A pollen allergy" is the allergy "pollen".
        while words and (words[0] in ("a", "an", "the", "and") or set(stems(words[0])) == own):
            del words[0]
        while words and set(stems(words[-1])) == own:
            del words[-1]
        if 0 < len(value := " ".join(words)) <= _MAX_VALUE_CHARACTERS:
            yield value


def _proposal(
    attribute: Attribute, value: str, mention: Mention, index: int, statement: Statement
) -> Proposal:
    fact = Fact(
        attribute_name(attribute.name),
        value,
        subject=mention.owner or (statement.speaker or "").strip() or "user",
        many=attribute.many,
        pinned=attribute.pinned,
    )
    if ago := _DAYS_AGO.search(mention.sentence):
        days = 1 if ago[1] else int(ago[2]) * (7 if ago[3] == "week" else 1)
        fact = replace(fact, text=f"{fact.readable} ({statement.at - timedelta(days):%Y-%m-%d})")
    return Proposal(fact, index, ended=mention.stance is Stance.ENDED)


def _settled(found: list[tuple[Proposal, Mention]]) -> list[Proposal]:
    """One proposal for each place that a statement can fill. A value that holds beats one that ended."""
    places: dict[tuple[object, ...], Proposal] = {}
    for proposal, _ in sorted(found, key=lambda pair: (pair[0].ended, pair[1].origin)):
        fact = proposal.fact
        which = tuple(stems(fact.value)) if fact.many else ()
        places.setdefault((proposal.statement, fact.subject, fact.attribute, which), proposal)
    return sorted(places.values(), key=lambda proposal: proposal.statement)


def _related(proposal: Proposal, known: Sequence[KnownFact]) -> Proposal:
    """Name the known memories that hold the same value in another inflection, or the opposite taste."""
    fact = proposal.fact
    name = fact.attribute or ""
    for memory in known:
        value = re.sub(r" \([\d-]{10}\)$", "", memory.text.partition(": ")[2])
        if memory.subject != fact.subject or not memory.attribute or stems(value) != stems(fact.value):
            continue
        if memory.attribute == name:
            proposal = replace(proposal, fact=replace(fact, value=value, text=None))
        elif _undoes(name, proposal.ended, memory.attribute):
            proposal = replace(proposal, replaces=(*proposal.replaces, memory.id))
    return proposal


def _undoes(attribute: str, ended: bool, other: str) -> bool:
    """Whether a value of one attribute makes the same value of another untrue."""
    if ended:
        return is_taste(attribute) and is_taste(other)
    return (_is_dislike(attribute) and is_taste(other)) or (is_taste(attribute) and _is_dislike(other))


def _is_dislike(attribute: str) -> bool:
    return bool(re.search(r"dislik|(?<![a-z])hate", attribute))
