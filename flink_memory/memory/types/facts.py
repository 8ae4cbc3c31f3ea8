"""Facts, and the attributes that a set declares for them."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from itertools import takewhile

from flink_memory.errors import InputError
from flink_memory.memory.types.normalizing import normalized

KINDS = ("semantic", "episodic", "procedural")

_SENTENCE_END = re.compile(r"(?<=[.!?؟])\s|(?<=[\n。！？])")
_QUESTION_MARK = re.compile(r"[?？؟][^\w?？؟]*$")


def attribute_name(name: str) -> str:
    """One spelling for `Home City`, `home-city` and `home_city`."""
    return re.sub(r"[\s_-]+", "_", normalized("NFKC", name).strip().casefold())


def comparable(text: str) -> str:
    """The form in which two values are the same: letter case, spacing and a closing stop aside."""
    return " ".join(normalized("NFKC", text).casefold().split()).rstrip(".!。")


@dataclass(frozen=True)
class Attribute:
    """Something that a set expects to learn, declared in its `attributes` option.

    The chat model is told of the declared attributes when it extracts facts. The arguments are also the
    object's fields, which cannot be changed.

    Args:
        name: Its name, such as `"city"`. `Home City`, `home-city` and `home_city` are the same name.
        many: True if values stand side by side, as allergies do. False if the newest value supersedes the
            others. This overrides what a model or a `Fact` says.
        pinned: Whether every fact of this attribute is pinned. See `Fact`.
        description: What the attribute means, for the chat model.
        claim: For a small model with a `judge`: an English sentence in the first person, with `{}` for the
            value, such as `"I drive a {}."`. A value is kept only if the message implies that sentence. The
            twelve default attributes, such as `city`, have a claim built in, which `""` switches off. With
            no claim, a value is kept unless the message contradicts it, so one that is asked for counts too.

    Raises:
        InputError: The name is empty or is not text, or the claim has no `{}`.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import Attribute, Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            allergy = Attribute("allergy", many=True, description="A food that the user must avoid")
            profile = client.for_key("customer-1").get_memory_set("profile", attributes=[allergy])
            profile.add([Fact("allergy", "peanuts"), Fact("allergy", "sesame")])

            assert [item.fact_value for item in profile.get()] == ["peanuts", "sesame"]
        ```
    """

    name: str
    many: bool = False
    pinned: bool = False
    description: str = ""
    claim: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError("An attribute needs a name, such as 'city'.")
        if self.claim not in (None, "") and not (isinstance(self.claim, str) and "{}" in self.claim):
            raise InputError(
                "An attribute's claim is a sentence with {} for the value, such as 'I own a {}.'"
            )


@dataclass(frozen=True)
class Fact:
    """A fact that you know already, which `MemorySet.add` stores with no call to the chat model.

    Of the values of one subject's attribute, the newest by event time is current, and the others are
    history. The arguments are also the object's fields, which cannot be changed.

    Args:
        attribute: What the fact is about, such as `"city"`. None makes a plain statement, which no newer
            value supersedes, though a model can propose to replace it.
        value: The bare value, such as `"Berlin"`. A number becomes text. Letter case, spacing and a closing
            full stop do not make a value new.
        subject: Whom the fact is about.
        many: Whether the attribute's values stand side by side, so that none supersedes another.
        pinned: A pinned fact is in every `MemorySet.context`, never expires, and is left out of compaction.
            A newer value still supersedes it.
        kind: `"semantic"` for something that is so, `"episodic"` for an event, or `"procedural"` for how
            to do something.
        reusability: From 0 (of use only now) to 10 (of lasting use), to be compared with a
            `min_reusability`. None leaves the fact unscored, and it passes every minimum.
        text: How the fact reads in results and prompts. By default it reads `attribute: value`.

    Raises:
        InputError: The attribute, the value or the subject is empty, or an argument is out of its range.

    Example:
        ```python
        from flink_memory import Fact

        assert Fact("city", "Berlin").readable == "city: Berlin"
        assert Fact("city", "Graz", subject="sister").readable == "sister's city: Graz"
        assert Fact("diet", "vegan", text="Eats vegan food").readable == "Eats vegan food"
        ```
    """

    attribute: str | None
    value: str
    _: KW_ONLY
    subject: str = "user"
    many: bool = False
    pinned: bool = False
    kind: str = "semantic"
    reusability: int | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.value, int | float):
            object.__setattr__(self, "value", str(self.value))
        names = {"value": self.value, "subject": self.subject}
        if self.attribute is not None:
            names["attribute"] = self.attribute
        for name, given in names.items():
            if not isinstance(given, str) or not given.strip():
                raise InputError(f"A fact's {name} must be text that is not empty.")
        if self.many not in (True, False) or self.pinned not in (True, False):
            raise InputError("A fact's many and pinned are True or False.")
        if self.kind not in KINDS:
            raise InputError(f"A fact's kind is one of {', '.join(KINDS)}, not {self.kind!r}.")
        if self.reusability is not None and self.reusability not in range(11):
            raise InputError("A fact's reusability is a whole number from 0 to 10.")

    @property
    def readable(self) -> str:
        """How the fact reads in results and prompts. If `text` lacks the value, that follows in brackets."""
        if self.text:
            return (
                self.text if self.value.casefold() in self.text.casefold() else f"{self.text} ({self.value})"
            )
        if self.attribute is None:
            return self.value
        whose = "" if comparable(self.subject) == "user" else f"{self.subject}'s "
        return f"{whose}{self.attribute.replace('_', ' ')}: {self.value}"


@dataclass(frozen=True)
class Turn:
    """Something that was said before a statement. It helps to understand that, and is no source of facts."""

    #: `user` or `assistant`.
    role: str
    text: str
    #: In microseconds since 1970.
    at: int = 0
    speaker: str | None = None


@dataclass(frozen=True)
class Statement:
    """A text to draw facts from."""

    text: str
    #: Event time, with the offset that it was given in. Relative dates resolve against it.
    at: datetime
    speaker: str | None = None
    #: The turns before it, oldest first.
    context: tuple[Turn, ...] = ()

    @property
    def replies_to(self) -> list[Turn]:
        """What the assistant has said since the user last spoke."""
        return [*takewhile(lambda turn: turn.role == "assistant", reversed(self.context))][::-1]

    @property
    def question(self) -> str:
        """The questions among that: the only words of the assistant's that a fact may take its value from."""
        said = (sentence for turn in self.replies_to for sentence in sentences(turn.text))
        return " ".join(sentence.strip() for sentence in said if _QUESTION_MARK.search(sentence))


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


@dataclass(frozen=True)
class KnownFact:
    """A current memory that a model is shown, so that it can reuse its attribute or propose to replace it."""

    id: str
    text: str
    attribute: str | None
    subject: str
    value: str = ""


@dataclass(frozen=True)
class Proposal:
    """What a model drew from a statement. Consolidation decides what comes of it."""

    fact: Fact
    #: The index of the statement that it came from.
    statement: int = 0
    #: The statement says that this fact no longer holds, and gives nothing in its place.
    ended: bool = False
    #: The ids of known memories that this fact makes untrue.
    replaces: tuple[str, ...] = ()
    #: The id of a known memory that says the same in other words.
    same_as: str | None = None
    #: The model holds that this is knowledge for all keys. Honoured only where the user allows it.
    shared: bool = False
    #: False if the model was asked for certain attributes only, and this is of another.
    allowed: bool = True


@dataclass
class Extraction:
    proposals: list[Proposal] = field(default_factory=list)
    #: How many parts of the reply were unusable, or named a memory that the model was not shown.
    slips: int = 0
