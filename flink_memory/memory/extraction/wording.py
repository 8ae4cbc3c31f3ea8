"""The attributes that a small model looks for by default, and the words in which each is put to a model."""

from __future__ import annotations

from typing import NamedTuple

from flink_memory.memory.types.facts import Attribute, attribute_name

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


class Wording(NamedTuple):
    """In each sentence, `{}` stands for the value."""

    #: What the local model completes with a value.
    label: str
    #: What a value asserts.
    claim: str
    #: What says that it has ended.
    ending: str
    #: What says that it has begun, where a judge does not infer the claim from a change.
    beginning: str | None = None
    #: Whether the claim is known, and is not only made up from the attribute's name.
    known: bool = True


_BUILT_IN = {
    "name": Wording("name", "My name is {}.", "My name is no longer {}."),
    "age": Wording("age", "I am {} years old.", "I am no longer {} years old."),
    "city": Wording("lives in", "I live in {}.", "I no longer live in {}.", "I have moved to {}."),
    "job": Wording("works as", "I work as a {}.", "I no longer work as a {}."),
    "employer": Wording("works at", "I work for {}.", "I no longer work for {}.", "I have joined {}."),
    "diet": Wording("diet", "I follow a {} diet.", "I no longer follow a {} diet."),
    "allergy": Wording("allergy", "I am allergic to {}.", "I am no longer allergic to {}."),
    "language": Wording("speaks", "I speak {}.", "I no longer speak {}."),
    "pet": Wording("pet animal", "I have {} as a pet.", "I no longer have {}."),
    "hobby": Wording("hobby", "I enjoy {}.", "I no longer enjoy {}."),
    "likes": Wording("likes", "I like {}.", "I no longer like {}."),
    "dislikes": Wording("dislikes", "I do not like {}.", "I like {} now."),
}


def plain_name(attribute: Attribute) -> str:
    return attribute_name(attribute.name).replace("_", " ")


def wording_of(attribute: Attribute) -> Wording:
    name = plain_name(attribute)
    if attribute.claim:
        return Wording(name, attribute.claim, f"It is no longer true that {attribute.claim}")
    if attribute.claim is None and name in _BUILT_IN:
        return _BUILT_IN[name]
    return Wording(name, f"My {name} is {{}}.", f"My {name} is no longer {{}}.", known=False)
