"""Facts straight from a record's columns, with no model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.inputs import debezium, exact_json
from flink_memory.inputs.debezium_types import is_unavailable
from flink_memory.inputs.fields import find
from flink_memory.loop import blocking
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.facts import Fact, attribute_name, comparable

_ABSENT = object()


class ColumnFacts:
    """Turns the columns of a record into facts, as the `facts:` section of a job file's source does.

    A new value replaces the old one, and a column that has not changed is left alone. Null in a new row says
    nothing, while an update to null ends the fact, and so does the deletion of its row.

    Args:
        set: The name of the set that takes the facts.
        columns: The columns' names, which are also the attributes'; or each attribute with its column, as in
            `{"city": "address.town"}`.
        many: The attributes whose values stand side by side, as when a key has several rows. The values in a
            list always do.

    Raises:
        ConfigError: There is no column, or `many` names an attribute that has none.

    Example:
        ```python
        from flink_memory import ColumnFacts, InputEvent, action

        CUSTOMER = ColumnFacts("profile", {"city": "address.town", "plan": "plan"})


        @action(InputEvent)
        def learn(event, ctx):
            CUSTOMER.apply(ctx.long_term_memory, event.input)
        ```
    """

    def __init__(
        self, set: str, columns: Sequence[str] | Mapping[str, str], many: Sequence[str] = ()
    ) -> None:
        self._set, self._many = set, tuple(many)
        self._columns = dict(columns) if isinstance(columns, Mapping) else {name: name for name in columns}
        if not columns or isinstance(columns, str):
            raise ConfigError("columns must be a list of names, or map attributes to columns.")
        if unknown := [attribute for attribute in many if attribute not in self._columns]:
            raise ConfigError(f"many names {unknown[0]!r}, which is none of {', '.join(self._columns)}.")

    async def aapply(self, memory: LongTermMemory, record: Any) -> None:
        """Add, replace and end the facts that one record stands for.

        Args:
            memory: The key's memory, such as `ctx.long_term_memory`.
            record: A dict or a `Row`; or a change, as a Debezium source or a table with updates gives it.

        Raises:
            InputError: A value is too long for a fact.
        """
        change = record if debezium.is_change(record) else {"op": "c", "before": None, "after": record}
        memory_set = await memory.aget_memory_set(self._set)
        facts = []
        for attribute, column in self._columns.items():
            old, new = _cell(change["before"], column), _cell(change["after"], column)
            if change["op"] == "d":
                # Unless a table's whole rows are logged, a delete holds null, 0 or "" for all but the key.
                ended: list[Any] = _values(old) if old and old is not _ABSENT else [None]
            elif new is _ABSENT or (new == old and type(new) is type(old)):
                continue
            else:
                many, values = attribute in self._many or isinstance(new, list), _values(new)
                facts += [Fact(attribute, value, many=many) for value in values]
                if values and not many:
                    continue
                if old is not _ABSENT:
                    had = _values(old)
                elif isinstance(new, list) and attribute not in self._many:
                    had = await _current(memory_set, attribute)
                else:
                    had = await _current(memory_set, attribute) if change["op"] == "u" and not many else []
                staying = set(map(comparable, values))
                ended = [value for value in had if comparable(value) not in staying]
            for value in ended:
                await memory_set.aretract(attribute, value)
        if facts:
            await memory_set.aadd(facts)

    apply = blocking(aapply)

    async def _act(self, event: Any, ctx: Any) -> None:
        await self.aapply(ctx.long_term_memory, event.input)

    def _missing_in(self, record: dict[str, Any]) -> frozenset[str]:
        row = debezium.row(record) if debezium.is_change(record) else record
        return frozenset(column for column in self._columns.values() if not find(row, column))


async def _current(memory: Any, attribute: str) -> list[str]:
    facts = await memory.aget(filters={"$subject": "user", "$attribute": attribute_name(attribute)})
    return [fact.fact_value for fact in facts]


def _cell(row: Any, column: str) -> Any:
    """A field is null if the column that would hold it is null, or is an object that lacks it."""
    fields = row.as_dict(recursive=True) if hasattr(row, "as_dict") else row or {}
    path = column
    while not (found := find(fields, path)):
        if not (path := path.rpartition(".")[0]):
            return _ABSENT
    if is_unavailable(cell := found[0][found[1]]):
        return _ABSENT
    if path == column:
        return cell
    return None if cell is None or isinstance(cell, dict) else _ABSENT


def _values(cell: Any) -> list[str]:
    """Null and blank text are no value."""
    texts = (_text(part) for part in (cell if isinstance(cell, list) else [cell]) if part is not None)
    return [text for text in texts if text.strip()]


def _text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, str | Decimal) else exact_json.dumps(value).decode()
