"""The columns that Debezium encodes, decoded by an event's schema into what a SQL table's source gives."""

from __future__ import annotations

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import orjson

from flink_memory.errors import InputError
from flink_memory.inputs import exact_json
from flink_memory.inputs.rows import MAX_RECORD_DEPTH, is_too_deep
from flink_memory.models.surrogates import well_formed_values

Schema = dict[str, Any]

_MARK = "__debezium_unavailable_value"
_MARK_AS_BYTES = b64encode(_MARK.encode()).decode()
_MARK_AS_UUID = str(UUID(bytes=hashlib.md5(_MARK.encode(), usedforsecurity=False).digest(), version=3))
#: What stands for a large value that an update did not touch, in each type of column.
_UNAVAILABLE = (
    *(_MARK, _MARK_AS_BYTES, {_MARK: _MARK}, orjson.dumps({_MARK: _MARK}).decode()),
    *([_MARK], [_MARK_AS_BYTES], [_MARK_AS_UUID], list(_MARK.encode())),
)
#: A float holds so many digits exactly.
_FLOAT_DIGITS = 15
#: PostgreSQL's first and last day. Its infinities are sent as numbers outside them.
_DAYS = range(-2_440_588, 2_145_042_906)
_INFINITE_TIME = 9_223_372_036_825_200_000
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def is_unavailable(cell: Any) -> bool:
    """Whether a column's value only says that the event lacks it."""
    return cell in _UNAVAILABLE


def decoded(event: dict[str, Any], schema: Any) -> dict[str, Any]:
    """The event, with plain values in its rows `before` and `after`."""
    rows = {}
    for side, row_schema in _fields(schema).items():
        if side in ("before", "after") and isinstance(row := event.get(side), dict):
            columns = _fields(row_schema)
            rows[side] = {name: _column(name, cell, columns.get(name)) for name, cell in row.items()}
    return event | rows


def _fields(struct: Any) -> dict[str, Schema]:
    try:
        return {field["field"]: field for field in (struct or {}).get("fields", ())}
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            "The event's 'schema' is not one of Kafka Connect. Leave it as it was sent."
        ) from None


def _column(name: str, cell: Any, schema: Schema | None) -> Any:
    if schema is None or is_unavailable(cell):
        return cell
    try:
        value = _value(cell, schema)
    except InputError as error:
        problem = str(error)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        problem = "Its value does not fit the type that the event's schema gives it."
    else:
        if value is cell or not isinstance(value, dict | list) or not is_too_deep({"after": {name: value}}):
            return value
        problem = f"It makes the record more than {MAX_RECORD_DEPTH} levels deep."
    raise InputError(
        f"The column {name!r} cannot be decoded. {problem} Mend it, or leave the column out with the "
        "connector's column.exclude.list."
    )


def _value(cell: Any, schema: Schema) -> Any:
    if cell is None:
        return None
    if decode := _DECODERS.get(schema.get("name", "")):
        return decode(cell, schema)
    if schema.get("type") == "array" and isinstance(cell, list):
        return [_value(item, schema["items"]) for item in cell]
    if schema.get("type") == "struct":
        parts = _fields(schema)
        return {name: _value(part, parts.get(name, {})) for name, part in cell.items()}
    return cell


def _decimal(cell: Any, schema: Schema) -> Any:
    if type(cell) in (int, float):  # The converter's decimal.format is NUMERIC.
        return cell
    return _scaled(cell, int(schema["parameters"]["scale"]))


def _scaled(unscaled: str, scale: int) -> int | float | str:
    return _number(int.from_bytes(b64decode(unscaled, validate=True), "big", signed=True), scale)


def _number(whole: int, scale: int) -> int | float | str:
    if abs(scale) > exact_json.MAX_DIGITS or abs(whole) >= 10 ** (exact_json.MAX_DIGITS + min(scale, 0)):
        raise InputError(f"It has more than {exact_json.MAX_DIGITS:,} digits.")
    if scale <= 0:
        return int(whole * 10**-scale)
    exact = Decimal(f"{whole}e-{scale}")
    is_short = len(str(abs(whole)).rstrip("0")) <= _FLOAT_DIGITS
    return float(exact) if is_short and Decimal(repr(float(exact))) == exact else f"{exact:f}"


def _bits(cell: Any, _: Schema) -> Any:
    return _number(int.from_bytes(b64decode(cell, validate=True), "little"), 0)


def _date(days: Any, _: Schema) -> str:
    return _moment(days, "D") if _whole(days) in _DAYS else _infinity(days)


def _timestamp(unit: str, count: Any, _: Schema) -> str:
    """It has no zone, as in the database."""
    return _trimmed(_moment(count, unit)) if abs(_whole(count)) < _INFINITE_TIME else _infinity(count)


def _time(unit: str, count: Any, _: Schema) -> str:
    """PostgreSQL has 24:00:00, and MySQL times below zero and past a day."""
    hours, minutes, seconds = _clock(count, unit)
    return f"{'-' * (count < 0)}{hours:02}:{minutes:02}:{_trimmed(seconds)}"


def _duration(unit: str, count: Any, _: Schema) -> str:
    """As Java writes it, such as PT1H30M or PT-1.5S."""
    hours, minutes, seconds = _clock(count, unit)
    parts = {"H": Decimal(hours), "M": Decimal(minutes), "S": Decimal(_trimmed(seconds))}
    spelt = (f"{'-' * (count < 0)}{size:f}{letter}" for letter, size in parts.items() if size)
    return "PT" + ("".join(spelt) or "0S")


def _json(text: Any, _: Schema) -> Any:
    return well_formed_values(exact_json.loads(text.encode()))


def _whole(count: Any) -> int:
    if type(count) is not int:
        raise TypeError
    return count


def _moment(count: int, unit: Any) -> str:
    """Python's own dates end at the years 1 and 9999, and a database's do not."""
    return re.sub(r"^-(?=\d{3}-)", "-0", str(np.datetime64(count, unit)))


def _infinity(count: int) -> str:
    return "infinity" if count > 0 else "-infinity"


def _clock(count: Any, unit: str) -> tuple[int, int, str]:
    seconds, fraction = divmod(abs(_whole(count)), _PER_SECOND[unit])
    return (
        seconds // 3600,
        seconds // 60 % 60,
        f"{seconds % 60:02}.{fraction * 10**9 // _PER_SECOND[unit]:09}",
    )


def _trimmed(with_fraction: str) -> str:
    return with_fraction.rstrip("0").removesuffix(".")


_DECODERS: dict[str, Callable[[Any, Schema], Any]] = {
    "org.apache.kafka.connect.data.Decimal": _decimal,
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Time": partial(_time, "ms"),
    "org.apache.kafka.connect.data.Timestamp": partial(_timestamp, "ms"),
    "io.debezium.data.VariableScaleDecimal": lambda cell, _: _scaled(cell["value"], _whole(cell["scale"])),
    "io.debezium.data.Bits": _bits,
    "io.debezium.data.Json": _json,
    "io.debezium.time.Date": _date,
    "io.debezium.time.Time": partial(_time, "ms"),
    "io.debezium.time.MicroTime": partial(_time, "us"),
    "io.debezium.time.NanoTime": partial(_time, "ns"),
    "io.debezium.time.Timestamp": partial(_timestamp, "ms"),
    "io.debezium.time.MicroTimestamp": partial(_timestamp, "us"),
    "io.debezium.time.NanoTimestamp": partial(_timestamp, "ns"),
    "io.debezium.time.MicroDuration": partial(_duration, "us"),
    "io.debezium.time.NanoDuration": partial(_duration, "ns"),
}
