"""What can be chosen about a memory set."""

from __future__ import annotations

import difflib
import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import timedelta
from typing import Any, Literal, get_args

import orjson

from flink_memory.errors import ConfigError, InputError
from flink_memory.memory.types.facts import Attribute, attribute_name
from flink_memory.memory.types.redaction import redact_contact_details
from flink_memory.memory.types.times import duration, micros
from flink_memory.models.messages import ChatMessage

#: The version of a set's stored options, as written by this release.
FORMAT = 2
MAX_INSTRUCTIONS = 4000
MAX_CONVERSATION = 256
_BUILT_IN_MASK = "contact-details"
_ITEM_TYPES = {"str": str, "ChatMessage": ChatMessage}
OnConflict = Literal["supersede", "append"]
KeepSources = Literal["auto", "with-facts", "all", "none"]


@dataclass(frozen=True)
class Retention:
    """How long the items of a memory set last.

    Each period counts from the last event time at which the item was stated, so a repeat renews it.
    An expired item is gone from every read, including `history`. Pinned items never expire.

    Args:
        facts: How long facts last, as a `timedelta` or as text with a unit, such as `"365d"`, `"12 h"` or
            `"PT30M"`. It must be above zero and at most 100 years. `None` keeps them for ever.
        transcripts: How long source texts and items stored as given last, in the same form.
        quotes: How long a fact quotes its source text in `source.text`, in the same form. It counts from
            when the text was stated, and holds for pinned facts too. `None` follows `transcripts`.

    Attributes:
        facts: The period for facts as a `timedelta`, however it was given, or `None`.
        transcripts: The period for texts as a `timedelta`, however it was given, or `None`.
        quotes: The period for quotes as a `timedelta`, however it was given, or `None`.

    Raises:
        ConfigError: If a period has no unit, is not above zero, or is longer than 100 years.

    Example:
        ```python
        from flink_memory import Retention

        retention = Retention(facts="365d", transcripts="30d")
        assert retention.transcripts.days == 30
        ```

        Pass it as in `get_memory_set("profile", retention=retention)`.
    """

    facts: timedelta | str | None = field(
        default=None, metadata={"description": "How long facts last, such as 365d."}
    )
    transcripts: timedelta | str | None = field(
        default=None, metadata={"description": "How long source texts and items stored as given last."}
    )
    quotes: timedelta | str | None = field(
        default=None, metadata={"description": "How long a fact quotes its source. It follows transcripts."}
    )

    def __post_init__(self) -> None:
        for name in ("facts", "transcripts", "quotes"):
            if (given := getattr(self, name)) is not None:
                if not timedelta(0) < duration(given) <= timedelta(days=36500):
                    raise ConfigError(
                        f"The retention of {name} is above zero and at most 100 years, or None."
                    )
                object.__setattr__(self, name, duration(given))

    def expiry(self, since: int, *, fact: bool) -> int | None:
        """Work out when an item expires.

        Args:
            since: When the item was last stated, in microseconds since 1970.
            fact: Whether the period for facts applies, and not the one for transcripts.

        Returns:
            The time in microseconds since 1970, or `None` if the item is kept for ever.
        """
        return _after(since, self.facts if fact else self.transcripts)

    def quote_expiry(self, since: int) -> int | None:
        """Work out when a fact stops quoting its source text.

        Args:
            since: When the text was stated, in microseconds since 1970.

        Returns:
            The time in microseconds since 1970, or `None` if the quote lasts as long as its fact.
        """
        return _after(since, self.quotes or self.transcripts)


@dataclass(frozen=True)
class CompactionConfig:
    """How a memory set is summarised when it reaches its `capacity`.

    A chat model replaces the set's unpinned items with summaries. A set without a capacity is not
    compacted when items are added.

    Args:
        model: The name of the chat model setup that writes the summaries. `None` is the one that the
            option `long-term-memory.chat-model-setup` names.
        limit: The most summaries that one compaction writes. It is 1 or more, and below the set's capacity.

    Attributes:
        model: The name of the chat model setup, or `None`.
        limit: The most summaries that one compaction writes.

    Raises:
        ConfigError: If `model` is not a name, or `limit` is not a whole number of 1 or more.

    Example:
        ```python
        from flink_memory import CompactionConfig

        compaction = CompactionConfig(model="chat", limit=2)
        ```

        Pass it as in `get_memory_set("log", capacity=50, compaction_config=compaction)`.
    """

    model: str | None = field(
        default=None,
        metadata={"description": "The chat model that writes summaries. The default is the memory's."},
    )
    limit: int = field(default=1, metadata={"description": "The most summaries that one compaction writes."})

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | None):
            raise ConfigError("CompactionConfig's model is the name of a chat model setup.")
        if not isinstance(self.limit, int) or self.limit < 1:
            raise ConfigError("CompactionConfig's limit is a whole number, 1 or more.")


@dataclass(frozen=True)
class ExtractAfter:
    """When a job extracts facts from a key's messages: a conversation at a time, in one model call.

    A conversation is over when the gap has passed, when the count is reached, or when a bounded input ends.
    Until then its messages can be found by search. A `MemoryClient` has no timers, and extracts at once.

    Args:
        idle: The gap in event time that ends a conversation, as a `timedelta` or as text such as `"5min"`.
            It is above zero and at most 30 days. With `None`, no gap ends one.
        messages: How many of the user's messages end a conversation, from 1 to 256. `None` is 256.

    Attributes:
        idle: The gap as a `timedelta`, however it was given, or `None`.
        messages: The count, or `None`.

    Raises:
        ConfigError: Neither argument is given, or one is out of its range.

    Example:
        ```python
        from flink_memory import ExtractAfter

        assert ExtractAfter(idle="5min", messages=20).idle.seconds == 300
        ```

        Pass it as in `get_memory_set("profile", extract_after=ExtractAfter(idle="5min"))`.
    """

    idle: timedelta | str | None = field(
        default=None, metadata={"description": "The gap that ends a conversation, such as 5min."}
    )
    messages: int | None = field(
        default=None, metadata={"description": "How many of the user's messages end a conversation."}
    )

    def __post_init__(self) -> None:
        if self.idle is None and self.messages is None:
            raise ConfigError("extract_after needs idle, messages or both, as in {idle: 5min, messages: 20}.")
        if self.messages is not None and (
            type(self.messages) is not int or not 1 <= self.messages <= MAX_CONVERSATION
        ):
            raise ConfigError(f"extract_after's messages is a whole number from 1 to {MAX_CONVERSATION}.")
        if self.idle is not None:
            if not timedelta(0) < duration(self.idle) <= timedelta(days=30):
                raise ConfigError("extract_after's idle is above zero and at most 30 days.")
            object.__setattr__(self, "idle", duration(self.idle))


@dataclass(frozen=True)
class SetSettings:
    """A set's options, which it stores. `read_only` and a user's `redact` function belong to a handle.

    The job file's schema is generated from these fields and their descriptions.
    """

    attributes: tuple[Attribute, ...] = field(
        default=(), metadata={"description": "What the set expects to learn, in a list or by name."}
    )
    only_declared: bool = field(
        default=False, metadata={"description": "Whether extraction keeps only the declared attributes."}
    )
    instructions: str = field(
        default="", metadata={"description": "What the chat model is to extract, and what to leave."}
    )
    retention: Retention = field(
        default=Retention(), metadata={"description": "How long items last. The default is for ever."}
    )
    on_conflict: OnConflict = field(
        default="supersede", metadata={"description": "Whether a new value replaces the old or joins it."}
    )
    min_reusability: int = field(
        default=0,
        metadata={"description": "Facts scored below this, from 0 to 10, are not saved or recalled."},
    )
    keep_sources: KeepSources = field(
        default="auto", metadata={"description": "Which added texts stay searchable."}
    )
    #: None in a set that a server or an import has made. It extracts, until a program opens it and decides.
    infer: bool | None = field(
        default=True, metadata={"description": "Whether add extracts facts, unless a call says otherwise."}
    )
    extract_after: ExtractAfter | None = field(
        default=None, metadata={"description": "Extract a conversation at a time. false switches that off."}
    )
    item_type: type = field(
        default=str, metadata={"description": "The type of the items that are stored as given."}
    )
    capacity: int | None = field(
        default=None, metadata={"description": "The number of items at which the set is compacted."}
    )
    compaction_config: CompactionConfig | None = field(
        default=None, metadata={"description": "How a full set is summarised."}
    )
    redact: Callable[[str], str] | None = field(
        default=None, metadata={"description": "true to mask contact details, or module:function."}
    )
    read_only: bool = field(
        default=False, metadata={"description": "Whether changes to the set are refused."}
    )

    def __post_init__(self) -> None:
        _choice("on_conflict", self.on_conflict, get_args(OnConflict))
        _choice("keep_sources", self.keep_sources, get_args(KeepSources))
        _choice("infer", True if self.infer is None else self.infer, (True, False))
        _choice("read_only", self.read_only, (True, False))
        _choice("only_declared", self.only_declared, (True, False))
        if self.only_declared and not self.attributes:
            raise ConfigError("only_declared would keep no fact, since the set declares no attributes.")
        if not isinstance(self.instructions, str) or len(self.instructions) > MAX_INSTRUCTIONS:
            raise ConfigError(f"instructions is a text of at most {MAX_INSTRUCTIONS:,} characters.")
        if self.item_type not in _ITEM_TYPES.values():
            raise ConfigError("item_type is str or ChatMessage.")
        if self.min_reusability not in range(11):
            raise ConfigError("min_reusability is a whole number from 0 to 10.")
        if len(self.declared) < len(self.attributes):
            raise ConfigError("Two attributes have the same name. Declare each once.")
        if self.capacity is not None:
            limit = (self.compaction_config or CompactionConfig()).limit
            if not isinstance(self.capacity, int) or self.capacity <= limit:
                raise ConfigError(f"capacity is a whole number above the compaction limit, which is {limit}.")

    @property
    def extracts(self) -> bool:
        return self.infer is None or bool(self.infer)

    @functools.cached_property
    def declared(self) -> dict[str, Attribute]:
        return {attribute_name(attribute.name): attribute for attribute in self.attributes}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> SetSettings:
        """The defaults, changed by keyword arguments or by YAML."""
        return cls().changed(cls.given(options))

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Options in the form that `changed` takes. One that is None is not given."""
        given = _arguments(cls, options, "set option")
        if "attributes" in given:
            given["attributes"] = _attributes(given["attributes"])
        if "retention" in given:
            # A mapping changes only the periods that it names, if only with None.
            periods = given["retention"]
            built = vars(_build(Retention, periods, "retention"))
            named = periods if isinstance(periods, Mapping) else built
            given["retention"] = {name: built[name] for name in named if name in built}
        if "compaction_config" in given:
            given["compaction_config"] = _build(CompactionConfig, given["compaction_config"], "compaction")
        if "extract_after" in given:
            rule = given["extract_after"]
            given["extract_after"] = None if rule is False else _build(ExtractAfter, rule, "extract_after")
        if isinstance(given.get("item_type"), str):
            given["item_type"] = _ITEM_TYPES.get(given["item_type"])
        if "redact" in given:
            given["redact"] = _mask(given["redact"])
        return given

    def changed(self, given: Mapping[str, Any]) -> SetSettings:
        if all(
            value.items() <= vars(self.retention).items()
            if name == "retention"
            else getattr(self, name) == value
            for name, value in given.items()
        ):
            return self
        return replace(self, **{**given, "retention": replace(self.retention, **given.get("retention", {}))})

    @functools.cached_property
    def stored(self) -> str:
        """The JSON that a store keeps. Code is never stored: of a user's mask, only that there is one."""
        values = asdict(
            replace(self, redact=None), dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None}
        )
        del values["read_only"]
        values["item_type"] = self.item_type.__name__
        if self.redact:
            values["redact"] = _BUILT_IN_MASK if self.redact is redact_contact_details else "custom"
        return orjson.dumps({"format": FORMAT, **values}, default=_spell).decode()

    @staticmethod
    @functools.lru_cache(256)
    def from_stored(stored: str) -> SetSettings:
        values = orjson.loads(stored)
        if (version := values.pop("format", 1)) not in range(1, FORMAT + 1):
            raise ConfigError("The set's options are from a later flink-memory. Upgrade to it.")
        if version == 1 and values.get("keep_sources") == "with-facts":
            del values["keep_sources"]  # It was the default, and was stored whether it was given or not.
        if values.get("redact") not in (None, _BUILT_IN_MASK):
            values["redact"] = missing_mask
        return UNDECIDED.changed(SetSettings.given(values))


def missing_mask(text: str) -> str:
    """Stands for a user's mask in a handle that was not given it, so that no unmasked text gets in."""
    raise ConfigError(
        "This set was made with its own redact function. Pass it again: get_memory_set(name, redact=...), "
        "or name it under long-term-memory.sets."
    )


def _after(since: int, kept: timedelta | str | None) -> int | None:
    return None if kept is None else since + micros(kept)


def _spell(kept: timedelta) -> str:
    return f"{kept.days}d" if kept == timedelta(days=kept.days) else f"{kept.total_seconds() / 3600:.12f}h"


def _choice(name: str, given: object, choices: tuple[object, ...]) -> None:
    if given not in choices:
        raise ConfigError(f"{name} is one of {', '.join(map(str, choices))}; not {given!r}.")


def _arguments(cls: type, given: Mapping[str, Any], what: str) -> dict[str, Any]:
    names = [option.name for option in fields(cls)]
    arguments = {str(name).replace("-", "_"): value for name, value in given.items() if value is not None}
    for name in arguments.keys() - names:
        nearest = difflib.get_close_matches(name, names, n=1)
        advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Use one of: {', '.join(names)}."
        raise ConfigError(f"Unknown {what} {name!r}. {advice}")
    return arguments


def _build(cls: type, given: Any, what: str) -> Any:
    if isinstance(given, cls):
        return given
    if not isinstance(given, Mapping):
        names = ", ".join(option.name for option in fields(cls))
        raise ConfigError(f"Give {what} as a {cls.__name__}, or as a mapping with {names}.")
    try:
        return cls(**_arguments(cls, given, f"{what} option"))
    except TypeError:
        raise ConfigError(f"An {what} needs a name, such as 'city'.") from None
    except InputError as error:
        raise ConfigError(str(error)) from None


def _attributes(given: Any) -> tuple[Attribute, ...]:
    """From a list of attributes, names or mappings; or from a mapping by name."""
    if isinstance(given, Mapping):
        given = [
            {"name": name, **(rest if isinstance(rest, Mapping) else {"description": rest})}
            for name, rest in given.items()
        ]
    if not isinstance(given, list | tuple):
        raise ConfigError("attributes is a list, such as [{name: city}, {name: allergy, many: true}].")
    built = tuple(_build(Attribute, {"name": a} if isinstance(a, str) else a, "attribute") for a in given)
    for attribute in built:
        _choice("many", attribute.many, (True, False))
        _choice("pinned", attribute.pinned, (True, False))
    return built


def _mask(given: Any) -> Callable[[str], str] | None:
    if given is False:
        return None
    if given is True or given == _BUILT_IN_MASK:
        return redact_contact_details
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"redact is true, or 'module:function'. {given!r} failed: {error}") from None
    if not callable(given):
        raise ConfigError("redact is true, or a function from text to text.")
    return given


#: The defaults of a caller who cannot know how the job's code means to use a set.
UNDECIDED = SetSettings(infer=None)
