"""Records and outputs as bytes. A record's first byte says how the rest is written."""

from __future__ import annotations

import pickle
from decimal import Decimal
from typing import Any, Literal

import cloudpickle
import orjson

from flink_memory.errors import InputError
from flink_memory.inputs import exact_json

PICKLED = b"P"
JSON = b"J"
#: JSON with `where`, `problem` and `text`: input that could not be read, on its way to the failure output.
MALFORMED = b"B"
#: The name of the record's source, a zero byte, and then one of the forms above.
_NAMED = b"N"

MAX_RECORD_BYTES = 8 * 1024 * 1024

#: "keyed" is a pickle of `{key: output}`.
OutputForm = Literal["pickle", "keyed", "json"]


def pickled_record(record: Any) -> bytes:
    return PICKLED + cloudpickle.dumps(record, 4)


def malformed_record(where: str, problem: str, text: str) -> tuple[str, bytes]:
    """A key and a payload."""
    return "s:", MALFORMED + orjson.dumps({"where": where, "problem": problem, "text": text})


def from_source(name: str | None, payload: bytes) -> bytes:
    return _NAMED + name.encode() + b"\0" + payload if name else payload


def split_source(payload: bytes) -> tuple[str | None, bytes]:
    if payload[:1] != _NAMED:
        return None, payload
    name, _, rest = payload[1:].partition(b"\0")
    return name.decode(), rest


def for_sink(name: str | None, output: bytes) -> bytes:
    """JSON has no zero byte, so `AgentStream.java` can tell an output that names its sink."""
    return output if name is None else b"\0" + name.encode() + b"\0" + output


def split_sink(output: bytes) -> tuple[str | None, bytes]:
    if output[:1] != b"\0":
        return None, output
    name, _, rest = output[1:].partition(b"\0")
    return name.decode(), rest


def decode_record(payload: bytes) -> Any:
    form, data = payload[:1], payload[1:]
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(f"A record has {len(data):,} bytes, and the limit is {MAX_RECORD_BYTES:,}.")
    if form == PICKLED:
        return pickle.loads(data)
    value = exact_json.loads(data)
    if form == MALFORMED:
        raise InputError(f"{value['where']}: {value['problem']}")
    return value


def failed_record(payload: bytes) -> Any:
    """A record for the failure output, however broken it is."""
    _, payload = split_source(payload)
    try:
        value = pickle.loads(payload[1:]) if payload[:1] == PICKLED else exact_json.loads(payload[1:])
    except Exception:
        return payload[1:]
    return value["text"] if payload[:1] == MALFORMED else value


def encode_output(value: Any, form: OutputForm) -> bytes:
    if form != "json":
        return cloudpickle.dumps(value, 4)
    try:
        return exact_json.dumps(value, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise InputError(f"This job's outputs are written as JSON, which failed: {error}.") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, set | frozenset | tuple):
        return list(value)
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    raise TypeError
