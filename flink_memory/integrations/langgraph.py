"""The memory as a store of LangGraph's."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
)

from flink_memory.client import MemoryClient
from flink_memory.errors import InputError
from flink_memory.loop import on_loop, wait
from flink_memory.memory.admin import catalog
from flink_memory.memory.chat_api import mask_of, session_of
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.txn.open_set import DOCUMENTS
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.types.masking import MASKED_NUMBERS, RANGE_OVER_MASKED, Mask

Namespace = tuple[str, ...]

#: The name in an item's metadata under which its value is kept, as JSON.
_VALUE = "langgraph_v1"
_OPERATORS = {
    f"${name}": getattr(operator, name.replace("te", "e")) for name in ("eq", "ne", "gt", "gte", "lt", "lte")
}


class LangGraphStore(BaseStore):
    """A job's memory as a `BaseStore`, for `graph.compile(store=...)`.

    A namespace is a key and the name of a set, as in `("priya", "profile")`. More labels make a composite
    key. A search never leaves its key: its prefix is a whole namespace, or a key alone for all of its sets.

    A fact that the job has learned is an item whose value has `text`, `attribute`, `value` and `subject`.
    `put` stores a value of up to 16 KiB, with no extraction, and masked if the set has `redact`.
    A `ttl` is the set's `retention`.

    Args:
        client: The memory. Close it yourself when you are done.
        set_first: Whether namespaces name the set first, as in `("memories", "priya")`.
        key_of: Makes the job's key from a namespace's labels, such as `lambda user: int(user)`. By default
            the key is the one label, or the tuple of several.
    """

    def __init__(
        self, client: MemoryClient, *, set_first: bool = False, key_of: Callable[..., Any] | None = None
    ) -> None:
        self._client, self._set_first = client, set_first
        self._key_of = key_of or (lambda *labels: labels if len(labels) > 1 else labels[0])

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the operations in order. LangGraph's `get`, `put` and `search` end in this call."""
        return wait(self.abatch(ops))

    @on_loop
    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The awaitable twin of `batch`."""
        run: dict[type, Any] = {
            GetOp: self._get,
            PutOp: self._put,
            SearchOp: self._search,
            ListNamespacesOp: self._namespaces,
        }
        return [await run[type(op)](op) for op in ops]

    async def _get(self, op: GetOp) -> Item | None:
        found = await (await self._set(op.namespace)).aget(op.key)
        return Item(**_fields(op.namespace, found[0])) if found else None

    async def _put(self, op: PutOp) -> None:
        memories = await self._set(op.namespace, write=True)
        await session_of(memories).transact(lambda: self._store(memories, op))

    async def _store(self, memories: MemorySet, op: PutOp) -> None:
        if op.value is None:
            return await memories.adelete(op.key)
        value, known = dict(op.value), await memories.aget(op.key)
        if known and known[0].fact_value is not None:
            new, old = str(value.get("value", "")), known[0]
            await memories.aupdate(op.key, new if new not in ("", old.fact_value) else _text(value, op.index))
            return None
        try:
            metadata = {_VALUE: json.dumps(value, ensure_ascii=False, allow_nan=False)}
        except (TypeError, ValueError):
            raise InputError("A value must be plain JSON.") from None
        await memories.aadd(_text(value, op.index), metadata, ids=op.key, infer=False)
        return None

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        hits = []
        for namespace in await self._under(op.namespace_prefix):
            memories = await self._set(namespace)
            wanted = _masked(mask := mask_of(memories), op.filter or {})
            limit = await memories.asize() + op.limit if op.filter else op.offset + op.limit
            found = await (memories.asearch(op.query, limit) if op.query else memories.aget(limit=limit))
            items = [SearchItem(**_fields(namespace, item), score=item.score) for item in found]
            for item in items if mask else ():
                _check_ranges(mask, item.value, wanted)
            hits += [item for item in items if _matches(item.value, wanted)]
        hits.sort(key=lambda hit: -(hit.score or 0))
        return hits[op.offset : op.offset + op.limit]

    async def _under(self, prefix: Namespace) -> list[Namespace]:
        if not prefix or (self._set_first and len(prefix) < 2):
            raise InputError("A search stays within one key's memory, so its namespace must name the key.")
        if len(prefix) > 1:
            key, name = self._split(prefix)
            if self._set_first or name in await self._client.for_key(key).alist_memory_sets():
                return [prefix]
        try:
            key = self._key_of(*prefix)
        except TypeError:
            return []  # It is a whole namespace, which has nothing yet.
        return [(*prefix, name) for name in await self._client.for_key(key).alist_memory_sets()]

    async def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        found = set()
        async for page in catalog.set_pages(self._client._memory.engine):
            for stored in (stored for stored in page if stored.key and stored.name != DOCUMENTS):
                key = key_value(str(stored.key))
                labels = tuple(map(str, key if isinstance(key, tuple) else [key]))
                namespace = (stored.name, *labels) if self._set_first else (*labels, stored.name)
                if all(_fits(namespace, condition) for condition in op.match_conditions or ()):
                    found.add(namespace[: op.max_depth])
        return sorted(found)[op.offset : op.offset + op.limit]

    def _split(self, namespace: Namespace) -> tuple[Any, str]:
        if len(namespace) < 2:
            raise InputError('A namespace is a key and the name of a set, as in ("priya", "profile").')
        labels, name = (namespace[1:], namespace[0]) if self._set_first else (namespace[:-1], namespace[-1])
        return self._key_of(*labels), name

    async def _set(self, namespace: Namespace, *, write: bool = False) -> MemorySet:
        key, name = self._split(namespace)
        return await self._client.for_key(key).aget_memory_set(name, read_only=None if write else True)


def _text(value: dict[str, Any], index: Any) -> str:
    """What a search matches: the indexed fields, or else all of the value's text."""
    if index:
        parts = [text for path in index for text in get_text_at_path(value, path)]
    else:
        parts = [value["text"]] if isinstance(value.get("text"), str) else _strings(value)
    return "\n".join(parts).strip() or json.dumps(value, ensure_ascii=False)


def _strings(value: Any) -> list[str]:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [str(value)] if parts is None else [text for part in parts for text in _strings(part)]


def _fields(namespace: Namespace, item: MemorySetItem) -> dict[str, Any]:
    if _VALUE in item.additional_metadata:
        value = json.loads(item.additional_metadata[_VALUE])
    else:
        value = {
            "text": item.text,
            "attribute": item.attribute,
            "value": item.fact_value,
            "subject": item.subject,
        }
    times = {"created_at": item.created_at, "updated_at": item.updated_at}
    return {"namespace": namespace, "key": item.id, "value": value, **times}


def _masked(mask: Mask, wanted: Any) -> Any:
    """A filter for values as the set's mask has left them. Bounds stay."""
    if not isinstance(wanted, Mapping):
        return mask.operands([wanted])[-1]
    return {
        name if name.startswith("$") else mask.at_hand.name(name): (
            part if name.startswith(("$g", "$l")) else _masked(mask, part)
        )
        for name, part in wanted.items()
    }


def _check_ranges(mask: Mask, value: Any, wanted: Any, field: str = "") -> None:
    """A number that was masked is in no range, so its item would be left out unnoticed."""
    for name, part in wanted.items() if isinstance(wanted, Mapping) else ():
        if isinstance(value, Mapping):
            _check_ranges(mask, value.get(name), part, name)
        elif name.startswith(("$g", "$l")) and isinstance(part, int | float):
            masked = value in MASKED_NUMBERS if mask.is_built_in else isinstance(value, str)
            if masked:
                raise InputError(RANGE_OVER_MASKED.format(field))


def _matches(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, Mapping):
        return bool(value == wanted)
    if unknown := [name for name in wanted if name.startswith("$") and name not in _OPERATORS]:
        raise InputError(f"A filter has no operator {unknown[0]}. It has {', '.join(_OPERATORS)}.")
    try:
        return all(
            _OPERATORS[name](value, part) if name in _OPERATORS else _matches(value.get(name), part)
            for name, part in wanted.items()
        )
    except (TypeError, AttributeError):
        return False


def _fits(namespace: Namespace, condition: MatchCondition) -> bool:
    path = tuple(condition.path)
    part = (
        namespace[: len(path)]
        if condition.match_type == "prefix"
        else namespace[len(namespace) - len(path) :]
    )
    return len(part) == len(path) and all(want in ("*", got) for want, got in zip(path, part, strict=True))
