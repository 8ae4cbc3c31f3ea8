"""Events: what starts an action, and what an action sends."""

from __future__ import annotations

import copy
import inspect
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from flink_memory.errors import InputError

E = TypeVar("E", bound="Event")


class _Field:
    """A typed field of an event, kept in its `attributes`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, event: Event | None, owner: type) -> Any:
        return self if event is None else event.attributes[self.name]

    def __set__(self, event: Event, value: Any) -> None:
        event.attributes[self.name] = value


class Event:
    """A message between the actions of one run. It is never stored, so it can hold any objects.

    Use this class as it is, or declare fields in a subclass. A field without a default must be given, and
    each event gets its own copy of a default. A field cannot be named `type` or `attributes`.

    Args:
        type: The string that decides which actions the event starts. The default is `EVENT_TYPE`.
        attributes: The event's values by name.
        **fields: More values by name. They win over `attributes`.

    Attributes:
        EVENT_TYPE: The type of a subclass's events. A subclass may set or inherit it. Otherwise it is the
            subclass's module and name, such as `my_agent.Ranked`.
        type: The event's type.
        attributes: The event's values by name, with those of its fields.

    Raises:
        InputError: The event has no type, a field has no value, or a subclass that declares fields is given
            one that it does not declare.

    Example:
        ```python
        from flink_memory import Event


        class Ranked(Event):
            best: int
            reasons: list[str] = []


        assert Ranked(best=3).best == 3
        assert Event("ranked", {"best": 3}).get_attr("best") == 3
        ```
    """

    EVENT_TYPE: ClassVar[str] = ""
    _declared_type: ClassVar[str] = ""
    _fields: ClassVar[frozenset[str]] = frozenset()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._declared_type = vars(cls).get("EVENT_TYPE") or cls._declared_type
        cls.EVENT_TYPE = cls._declared_type or f"{cls.__module__}.{cls.__qualname__}"
        cls._defaults = dict(cls._defaults)
        for name, annotation in inspect.get_annotations(cls).items():
            if name == "EVENT_TYPE" or name.startswith("_") or "ClassVar" in str(annotation):
                continue
            if name in ("type", "attributes"):
                raise TypeError(f"{cls.__name__} cannot have a field named {name!r}: every event has one.")
            if name in vars(cls):
                cls._defaults[name] = vars(cls)[name]
            cls._fields |= {name}
            setattr(cls, name, _Field(name))

    def __init__(self, type: str = "", attributes: dict[str, Any] | None = None, **fields: Any) -> None:
        self.type = type or self.EVENT_TYPE
        if not self.type:
            raise InputError('An event needs a type, as in Event(type="ranked", attributes={...}).')
        self.attributes = {**attributes, **fields} if attributes else fields
        if self._fields:
            if unknown := fields.keys() - self._fields:
                raise InputError(f"{self.__class__.__name__} has no field {min(unknown)!r}.")
            self._complete()

    def _complete(self) -> None:
        for name in self._fields - self.attributes.keys():
            if name not in self._defaults:
                raise InputError(f"{self.__class__.__name__} needs a value for {name!r}.")
            self.attributes[name] = copy.deepcopy(self._defaults[name])

    @classmethod
    def from_event(cls: type[E], event: Event) -> E:
        """See an event as this class, so that its attributes can be read as fields.

        Args:
            event: Any event that has this class's fields among its attributes.

        Returns:
            The event itself, if it is of this class. Otherwise a new event of this class, with the same type
                and the same values, which are not copied.

        Raises:
            InputError: The event lacks a field that has no default.
        """
        if isinstance(event, cls):
            return event
        view = cls.__new__(cls)
        view.type, view.attributes = event.type, dict(event.attributes)
        view._complete()
        return view

    def get_type(self) -> str:
        """Read `type`.

        Returns:
            The string that decides which actions the event starts.
        """
        return self.type

    def get_attr(self, name: str, default: Any = None) -> Any:
        """Read one attribute.

        Args:
            name: The attribute's name.
            default: What to return if the event has no such attribute.

        Returns:
            The attribute's value, or `default`.
        """
        return self.attributes.get(name, default)

    def set_attr(self, name: str, value: Any) -> None:
        """Add or replace one attribute.

        Args:
            name: The attribute's name.
            value: Any object.
        """
        self.attributes[name] = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and (self.type, self.attributes) == (other.type, other.attributes)

    def __repr__(self) -> str:
        # Values are left out: they are users' text, and events end up in logs.
        return f"{self.__class__.__name__}(type={self.type!r}, attributes={list(self.attributes)})"


class InputEvent(Event):
    """The event that starts a run. The job sends one for each record.

    Args:
        input: The record. A job file's source gives a dict, and a DataStream its own objects.
        source: The name of the record's source.

    Attributes:
        input: The record.
        source: The name of its entry in a job file's `sources:`, or None.
    """

    EVENT_TYPE = "_input_event"
    input: Any
    if TYPE_CHECKING:  # An annotation would make it a field, which every such event must be given.
        source: str | None
    source = None

    def __init__(self, input: Any, source: str | None = None) -> None:
        self.type = self.EVENT_TYPE
        self.attributes = {"input": input}
        self.source = source


class OutputEvent(Event):
    """The event that sends a value downstream, once the run has finished.

    Args:
        output: The value. It must be one that can be pickled, or in a job file's job written as JSON.
        sink: The name of the entry in a job file's `sinks:` that takes it. By default it goes to `sink:`.

    Attributes:
        output: The value.
        sink: The sink's name, or None.
    """

    EVENT_TYPE = "_output_event"
    output: Any
    if TYPE_CHECKING:
        sink: str | None
    sink = None

    def __init__(self, output: Any, sink: str | None = None) -> None:
        self.type = self.EVENT_TYPE
        self.attributes = {"output": output}
        self.sink = sink


class TimerEvent(Event):
    """The event that starts a run when a timer from `ctx.set_timer` is due.

    Args:
        name: The timer's name.
        time: The event time for which it was set.
        payload: The value that was set with it.

    Attributes:
        name: The timer's name.
        time: The event time for which it was set, in UTC.
        payload: The value that was set with it, or None.
    """

    EVENT_TYPE = "_timer_event"
    name: str
    time: datetime
    payload: Any

    def __init__(self, name: str, time: datetime, payload: Any = None) -> None:
        super().__init__(name=name, time=time, payload=payload)


def source_event_type(name: str) -> str:
    """An action that listens to this gets one source's records, which the actions on input then do not."""
    return f"source:{name}"
