"""Named values that last for one run (sensory memory) or from run to run (short-term memory)."""

from __future__ import annotations

import datetime
import io
import pickle
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from flink_memory.errors import InputError
from flink_memory.models.messages import ChatMessage

MAX_SHORT_TERM_BYTES = 4 * 1024 * 1024

# Checkpoints outlive the user's code, so they hold only what any later process can read back.
_LASTING = {
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
    *(Decimal, UUID, Counter, OrderedDict, deque),
}


def _message(fields: dict[str, Any]) -> ChatMessage:
    """Checkpoints name this function."""
    return ChatMessage(**fields)


def _zone(name: str) -> ZoneInfo:
    """Checkpoints name this function."""
    return ZoneInfo(name)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Called for everything but None, bools, numbers, text, bytes, lists, tuples, sets and dicts."""
        if type(value) is ChatMessage:
            return _message, ({**dict(value), "role": value.role.value},)
        if type(value) is ZoneInfo:
            return _zone, (value.key,)
        if type(value) in _LASTING or any(value is known for known in (*_LASTING, _message, _zone)):
            return NotImplemented
        raise InputError(
            f"Short-term memory cannot keep a {type(value).__name__} through a restart. Use text, "
            "numbers, bytes, lists, tuples, sets, dicts, datetimes, Decimal, UUID or ChatMessage."
        )


class SensoryMemory:
    """Named objects that the actions of one run share, as `ctx.sensory_memory` gives them.

    They are never saved, so they can be of any type. Every method raises `RunClosedError` once the run has
    ended.
    """

    def __init__(self, values: dict[str, Any], check_open: Callable[[], None]) -> None:
        self._values = values
        self._check_open = check_open

    def get(self, name: str, default: Any = None) -> Any:
        """Read a value.

        Args:
            name: The value's name.
            default: What to return if there is no such value.

        Returns:
            The very object that was set, or `default`.
        """
        return self._values[name] if self.is_exist(name) else default

    def set(self, name: str, value: Any) -> None:
        """Add or replace a value.

        Args:
            name: The value's name.
            value: Any object.

        Raises:
            InputError: `name` is not a string.
        """
        self._check_open()
        if not isinstance(name, str):
            raise InputError(f"A name is text, not {type(name).__name__}.")
        self._values[name] = value

    def is_exist(self, name: str) -> bool:
        """Find out whether a value is set.

        Args:
            name: The value's name.

        Returns:
            True if it is set, even to None.
        """
        self._check_open()
        return name in self._values

    def remove(self, name: str) -> None:
        """Remove a value, if it is set.

        Args:
            name: The value's name.
        """
        self._check_open()
        self._values.pop(name, None)

    def get_field_names(self) -> list[str]:
        """List the values.

        Returns:
            Their names, in the order in which they were added.
        """
        self._check_open()
        return list(self._values)


class ShortTermMemory(SensoryMemory):
    """Named values that last from one of a key's runs to the next, as `ctx.short_term_memory` gives them.

    They live in Flink's keyed state, so they need no store, and checkpoints hold them. A run that fails
    changes none of them. They last until the key is forgotten, or until `short-term-ttl` has passed. Every
    method raises `RunClosedError` once the run has ended.

    Example:
        ```python
        from flink_memory import InputEvent, action


        @action(InputEvent)
        def keep_the_last_three(event, ctx):
            recent = ctx.short_term_memory.get("recent", [])
            ctx.short_term_memory.set("recent", [*recent, event.input["text"]][-3:])
        ```
    """

    def get(self, name: str, default: Any = None) -> Any:
        """Read a value.

        Args:
            name: The value's name.
            default: What to return if there is no such value.

        Returns:
            A copy of the value, or `default`. To keep a change to the copy, `set` it again.
        """
        return pickle.loads(self._values[name]) if self.is_exist(name) else default

    def set(self, name: str, value: Any) -> None:
        """Add or replace a value. It is copied at once.

        Args:
            name: The value's name.
            value: None, a bool, a number, text, bytes, a date, time or `timedelta`, a `Decimal`, a `UUID` or
                a `ChatMessage`; or a list, tuple, set, dict, `Counter`, `OrderedDict` or `deque` of those.
                Your own classes are refused, because a checkpoint can outlive your code.

        Raises:
            InputError: `name` is not a string, the value is of another type, or the key's values would take
                more than 4 MiB together.
        """
        buffer = io.BytesIO()
        _Pickler(buffer, 5).dump(value)
        size = buffer.tell() + sum(len(other) for held, other in self._values.items() if held != name)
        if size > MAX_SHORT_TERM_BYTES:
            raise InputError(
                f"A key's short-term memory would take {size:,} bytes, and the limit is "
                f"{MAX_SHORT_TERM_BYTES:,}. Keep more in long-term memory."
            )
        super().set(name, buffer.getvalue())
