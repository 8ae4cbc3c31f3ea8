"""What can be chosen about a memory set."""

from __future__ import annotations

import difflib
import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from datetime import timedelta
from typing import Any

import orjson

from flink_memory.errors import ConfigError, InputError
from flink_memory.memory.types.facts import Attribute, attribute_name
from flink_memory.memory.types.redaction import redact_contact_details
from flink_memory.memory.types.times import duration
from flink_memory.models.messages import ChatMessage

_BUILT_IN_MASK = "contact-details"
_ITEM_TYPES = {"str": str, "ChatMessage": ChatMessage}


@dataclass(frozen=True)
class Retention:
    """How long facts, and texts kept as given, last after their event time. None is for ever."""

    facts: timedelta | str | None = None
    transcripts: timedelta | str | None = None

    def __post_init__(self) -> None:
        for name in ("facts", "transcripts"):
            if (given := getattr(self, name)) is not None:
                if not timedelta(0) < duration(given) <= timedelta(days=36500):
                    raise ConfigError(
                        f"The retention of {name} is above zero and at most 100 years, or None."
                    )
                object.__setattr__(self, name, duration(given))

    def expiry(self, since: int, *, fact: bool) -> int | None:
        kept = self.facts if fact else self.transcripts
        return None if kept is None else since + duration(kept) // timedelta(microseconds=1)


@dataclass(frozen=True)
class CompactionConfig:
    """`model` names the chat model setup that writes summaries; `limit` is how many it may write."""

    model: str | None = None
    limit: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | None):
            raise ConfigError("CompactionConfig's model is the name of a chat model setup.")
        if not isinstance(self.limit, int) or self.limit < 1:
            raise ConfigError("CompactionConfig's limit is a whole number, 1 or more.")


@dataclass(frozen=True)
class SetSettings:
    """A set keeps the settings that it was made with. `read_only` and `redact` also belong to a handle."""

    attributes: tuple[Attribute, ...] = ()
    retention: Retention = Retention()
    on_conflict: str = "supersede"
    min_reusability: int = 0
    #: Which added texts stay searchable: those that gave a new fact, `all`, or `none`.
    keep_sources: str = "with-facts"
    #: Whether `add` extracts facts, unless a call says otherwise.
    infer: bool = True
    item_type: type = str
    capacity: int | None = None
    compaction_config: CompactionConfig | None = None
    redact: Callable[[str], str] | None = None
    read_only: bool = False

    def __post_init__(self) -> None:
        _choice("on_conflict", self.on_conflict, ("supersede", "append"))
        _choice("keep_sources", self.keep_sources, ("with-facts", "all", "none"))
        _choice("infer", self.infer, (True, False))
        _choice("read_only", self.read_only, (True, False))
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

    @functools.cached_property
    def declared(self) -> dict[str, Attribute]:
        return {attribute_name(attribute.name): attribute for attribute in self.attributes}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> SetSettings:
        """Settings from keyword arguments or from YAML."""
        given = _arguments(cls, options, "set option")
        if "attributes" in given:
            given["attributes"] = _attributes(given["attributes"])
        if "retention" in given:
            given["retention"] = _build(Retention, given["retention"], "retention")
        if "compaction_config" in given:
            given["compaction_config"] = _build(CompactionConfig, given["compaction_config"], "compaction")
        if isinstance(given.get("item_type"), str):
            given["item_type"] = _ITEM_TYPES.get(given["item_type"])
        if "redact" in given:
            given["redact"] = _mask(given["redact"])
        return cls(**given)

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
        return orjson.dumps(values, default=_spell).decode()

    def for_handle(self, wanted: SetSettings) -> SetSettings:
        """A set's own settings, with the two that belong to a handle."""
        if wanted.read_only or wanted.redact not in (None, self.redact):
            return replace(self, read_only=wanted.read_only, redact=wanted.redact or self.redact)
        return self

    @staticmethod
    @functools.lru_cache(256)
    def from_stored(stored: str) -> SetSettings:
        values = orjson.loads(stored)
        if values.get("redact") not in (None, _BUILT_IN_MASK):
            values["redact"] = missing_mask
        return SetSettings.from_options(values)


def missing_mask(text: str) -> str:
    """Stands for a user's mask in a handle that was not given it, so that no unmasked text gets in."""
    raise ConfigError(
        "This set was made with its own redact function. Pass it again: get_memory_set(name, redact=...), "
        "or name it under long-term-memory.sets."
    )


def _spell(kept: timedelta) -> str:
    return f"{kept.days}d" if kept == timedelta(days=kept.days) else f"{kept.total_seconds() / 3600:.12f}h"


def _choice(name: str, given: object, choices: tuple[object, ...]) -> None:
    if given not in choices:
        raise ConfigError(f"{name} is one of {', '.join(map(str, choices))}; not {given!r}.")


def _arguments(cls: type, given: Mapping[str, Any], what: str) -> dict[str, Any]:
    names = [field.name for field in fields(cls)]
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
        names = " and ".join(field.name for field in fields(cls))
        raise ConfigError(f"Give {what} as a {cls.__name__}, or as a mapping with {names}.")
    try:
        return cls(**_arguments(cls, given, f"{what} option"))
    except (TypeError, InputError):
        raise ConfigError(f"An {what} needs a name, such as 'city'.") from None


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
