"""Decides which of a small model's values become facts, with an entailment model where there is one.

A small model is good at telling which words fit an attribute, and poor at telling whether the writer says
that they are true of themselves. An entailment model is the other way round. The thresholds were chosen on
the tuning data that docs/explanation/benchmarks.md names.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from flink_memory.memory.extraction.small_model import Candidate, Words, question_of
from flink_memory.memory.extraction.wording import wording_of
from flink_memory.memory.types.facts import (
    Attribute,
    Fact,
    KnownFact,
    Proposal,
    Statement,
    attribute_name,
    comparable,
)
from flink_memory.models.entailment import EntailmentModel, Verdict

#: A question says "you" where its answer says "I".
_SECOND_PERSON = {"I am": "You are", "I": "You", "My": "Your", "my": "your", "me": "you"}

#: The least weight of a value that the judge will check, and of one that it can only object to.
LIKELY, LIKELY_UNCHECKED = 0.06, 0.045
#: The least probability of a value that replaces a known one, where a mistake costs the true one.
LIKELY_TO_REPLACE = 0.25
#: Words are not taken for one attribute if they weigh so many times as much for another.
OUTWEIGHED = 3
#: The judge's probabilities. A change shows in two sentences, so each of them may be less certain.
IMPLIED, CONTRADICTED, ENDED, CHANGED = 0.4, 0.5, 0.93, 0.75
#: The judge reads this many characters on each side of a value.
_REACH = 300


async def proposals(
    judge: EntailmentModel | None,
    statement: Statement,
    candidates: Sequence[Candidate],
    known: Sequence[KnownFact],
    attributes: Sequence[Attribute],
) -> list[Proposal]:
    """With no judge, the model is believed."""
    subject = (statement.speaker or "").strip() or "user"
    own = [fact for fact in known if comparable(fact.subject) == comparable(subject)]
    likely = [c for c in candidates if c.declared and _is_likely(c, candidates, own)]
    holding, ended = [c for c in likely if not c.denied], [c for c in likely if c.denied]
    if judge:
        checker = _Checker(judge, statement)
        mentioned = _mentioned(statement, own, attributes)
        holding = await checker.true_of(holding)
        holding += await checker.changed_to([*candidates, *mentioned], holding)
        ended = await checker.ended_of([*ended, *mentioned, *holding])
        holding = [c for c in holding if _identity(c) not in map(_identity, ended)]
    return [
        Proposal(_fact(c, subject, known), ended=c in ended, allowed=c.declared)
        for c in [*ended, *_without_rivals(holding), *(c for c in candidates if not c.declared)]
    ]


class _Checker:
    def __init__(self, judge: EntailmentModel, statement: Statement) -> None:
        self._judge = judge
        self._text = statement.text
        self._question = question_of(statement)

    async def true_of(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that the statement bears out. The claims speak of the writer, so others' facts pass."""
        checked = [candidate for candidate in candidates if not candidate.owner]
        asked = [self._pairs(candidate) for candidate in checked]
        pairs = list(dict.fromkeys(pair for own in asked for pair in own))
        verdicts = dict(zip(pairs, await self._judge.ajudge(pairs), strict=True))
        untrue = [
            candidate
            for candidate, own in zip(checked, asked, strict=True)
            if not self._holds(candidate, [verdicts[pair] for pair in own])
        ]
        return [candidate for candidate in candidates if candidate not in untrue]

    async def changed_to(self, named: Sequence[Candidate], holding: Sequence[Candidate]) -> list[Candidate]:
        """Values that begin where the statement ends another. A beginning alone could be a mere visit."""
        values = {_identity(c): c for c in reversed(named) if not (c.in_question or c.owner or c.denied)}
        found = []
        for attribute in {
            c.attribute: None for c in named if c.attribute not in (h.attribute for h in holding)
        }:
            wording = wording_of(attribute)
            own = [candidate for candidate in values.values() if candidate.attribute == attribute]
            if wording.beginning and len(own) > 1 and (old := await self._implied(own, wording.ending)):
                found += await self._implied([c for c in own if c not in old], wording.beginning)
        return found

    async def _implied(self, candidates: Sequence[Candidate], sentence: str) -> list[Candidate]:
        verdicts = await self._judge.ajudge([self._pair(candidate, sentence) for candidate in candidates])
        return [c for c, verdict in zip(candidates, verdicts, strict=True) if verdict.implied > CHANGED]

    def _pairs(self, candidate: Candidate) -> list[tuple[str, str]]:
        claim = wording_of(candidate.attribute).claim
        alone = self._pair(candidate, claim)
        if not self._question:
            return [alone]
        addressed = re.sub(r"\b(?:I am|I|[Mm]y|me)\b", lambda word: _SECOND_PERSON[word[0]], claim)
        exchange = (f"{self._question} {self._text[:_REACH]}", addressed.replace("{}", candidate.value))
        if candidate.in_question:
            return [(self._text[:_REACH], "I agree."), exchange]
        return [alone, exchange] if wording_of(candidate.attribute).known else [alone]

    def _holds(self, candidate: Candidate, verdicts: Sequence[Verdict]) -> bool:
        if candidate.in_question:
            agreement, exchange = verdicts
            return agreement.implied > 0.5 and exchange.implied > max(0.25, exchange.contradicted)
        if not wording_of(candidate.attribute).known:
            return verdicts[0].contradicted < CONTRADICTED
        # An answer that is little more than the value asserts nothing that the judge could follow.
        if self._question and 2 * len(candidate.value) > len(self._text) and candidate.probability > 0.5:
            return verdicts[-1].contradicted < CONTRADICTED
        return verdicts[0].implied > max(IMPLIED, 3 * verdicts[0].contradicted) or verdicts[-1].implied > 0.7

    async def ended_of(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        distinct = list({_identity(c): c for c in candidates if not c.in_question}.values())
        checked = [candidate for candidate in distinct if not candidate.owner]
        verdicts = await self._judge.ajudge(
            [self._pair(candidate, wording_of(candidate.attribute).ending) for candidate in checked]
        )
        ended = [c for c, verdict in zip(checked, verdicts, strict=True) if verdict.implied > ENDED]
        return ended + [candidate for candidate in distinct if candidate.owner and candidate.denied]

    def _pair(self, candidate: Candidate, sentence: str) -> tuple[str, str]:
        value = candidate.value
        place = max(self._text.lower().rfind(value.lower()), 0)
        return self._text[max(place - _REACH, 0) : place + len(value) + _REACH], sentence.replace("{}", value)


def _is_likely(candidate: Candidate, candidates: Sequence[Candidate], known: Sequence[KnownFact]) -> bool:
    attribute = candidate.attribute
    replaces = not attribute.many and any(fact.attribute == attribute_name(attribute.name) for fact in known)
    return (
        candidate.weight >= (LIKELY if wording_of(attribute).known else LIKELY_UNCHECKED)
        and not (replaces and candidate.probability < LIKELY_TO_REPLACE)
        and not any(
            c.value == candidate.value and c.weight > OUTWEIGHED * candidate.weight for c in candidates
        )
    )


def _identity(candidate: Candidate) -> tuple[object, ...]:
    return candidate.owner, candidate.attribute, comparable(candidate.value)


def _mentioned(
    statement: Statement, known: Sequence[KnownFact], attributes: Sequence[Attribute]
) -> list[Candidate]:
    """The speaker's known facts whose values the statement names, and so may end."""
    declared, said = {attribute_name(a.name): a for a in attributes}, Words(statement.text)
    return [
        Candidate(declared[fact.attribute], fact.value)
        for fact in known
        if fact.attribute in declared and said.has(fact.value)
    ]


def _without_rivals(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The likeliest value of an attribute that has one, and the likeliest attribute of the same words."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (c.in_question, -c.weight)):
        if not any(_are_rivals(candidate, other) for other in kept):
            kept.append(candidate)
    return sorted(kept, key=candidates.index)


def _are_rivals(one: Candidate, other: Candidate) -> bool:
    if one.owner != other.owner:
        return False
    if one.attribute == other.attribute and not one.attribute.many:
        return True
    # A model that wrote both lines itself meant both.
    guessed = min(one.probability, other.probability) < 1
    return guessed and (Words(one.value).has(other.value) or Words(other.value).has(one.value))


def _fact(candidate: Candidate, subject: str, known: Sequence[KnownFact]) -> Fact:
    """A value that is known in another inflection takes the known spelling, so that it is the same fact."""
    attribute, value = candidate.attribute, candidate.value
    name, subject = attribute_name(attribute.name), candidate.owner or subject
    for fact in known:
        same_slot = (fact.attribute, comparable(fact.subject)) == (name, comparable(subject))
        if same_slot and Words(fact.value).has(value) and Words(value).has(fact.value):
            value = fact.value
    return Fact(name, value, subject=subject, many=attribute.many, pinned=attribute.pinned)
