"""Version 1 of the HTTP API. Keys travel in the body, where any text is safe."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from flink_memory.errors import InputError
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.types.facts import Fact
from flink_memory.models.messages import ChatMessage
from flink_memory.service import schemas
from flink_memory.service.memories import Memories, Place

_PLACE = {"key", "key_type", "set", "shared"}
_PROBLEM: dict[str, Any] = {"model": schemas.Problem, "description": "The request was refused, or failed."}


def router(memories: Memories) -> APIRouter:
    api = APIRouter(
        prefix="/v1",
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )

    @api.post("/search", response_model=schemas.Items)
    async def search(body: schemas.Search, request: Request) -> Response:
        """Find the items that best match a query, by meaning and by keyword."""
        return _items(await memories.search(_place(request, body), **_options(body)))

    @api.post("/context", response_model=schemas.Prompt)
    async def context(body: schemas.Context, request: Request) -> Response:
        """Write the memories for a prompt: every pinned item, then the best matches that fit."""
        return _json({"context": await memories.context(_place(request, body), **_options(body))})

    @api.post("/get", response_model=schemas.Items)
    async def get(body: schemas.Get, request: Request) -> Response:
        """List the current items, or those that held at an earlier time."""
        return _items(await memories.get(_place(request, body), **_options(body)))

    @api.post("/history", response_model=schemas.Items)
    async def history(body: schemas.OfItem, request: Request) -> Response:
        """List every version of an item, or every value of a fact's attribute, up to the last 1,000."""
        return _items((await memories.history(_place(request, body), body.id))[-schemas.MAX_ITEMS :])

    @api.post("/sets", response_model=schemas.Sets)
    async def sets(body: schemas.OfKey, request: Request) -> Response:
        """Name the key's own sets, and the shared ones."""
        owners = {"sets": _key(request, body), "shared": None}
        return _json({name: [s.name for s in await memories.sets(key)] for name, key in owners.items()})

    @api.post("/add", response_model=schemas.Added)
    async def add(body: schemas.Add, request: Request) -> Response:
        """Add a text, a conversation or facts: all of them, or none."""
        place = _place(request, body, writes=True)
        items: list[Any] = [] if body.text is None else [body.text]
        items += [ChatMessage(message.role, message.content) for message in body.messages or ()]
        items += [Fact(**dict(fact)) for fact in body.facts or ()]
        if not items:
            raise InputError("Give `text`, `messages` or `facts`.")
        options = {"infer": body.infer, "idempotency_key": body.idempotency_key}
        added = await memories.add(place, items, body.metadata, body.at, **options)
        return _json({"ids": list(added), "outcomes": added.outcomes})

    @api.post("/correct", response_model=schemas.Item)
    async def correct(body: schemas.Correct, request: Request) -> Response:
        """Change or pin an item. Its old value stays in its history."""
        place = _place(request, body, writes=True)
        if body.value is None and body.pinned is None:
            raise InputError("Give a new `value`, or `pinned`.")
        changed = await memories.correct(place, body.id, body.value, body.pinned, body.version)
        return _json(schemas.plain(_seen_by(place, changed)))

    @api.post("/end", response_model=schemas.Item)
    async def end(body: schemas.Edit, request: Request) -> Response:
        """End a fact that no longer holds. It stays in the history."""
        place = _place(request, body, writes=True)
        return _json(schemas.plain(_seen_by(place, await memories.end(place, body.id, body.version))))

    @api.post("/delete", response_model=schemas.Items)
    async def delete(body: schemas.Delete, request: Request) -> Response:
        """Erase an item, with its earlier wordings and its source text. The answer lists all of them."""
        service = memories.committing_if(lambda: False) if body.dry_run else memories
        erased = await service.delete(_place(request, body, writes=True), body.id, body.version)
        return _items(one.item for one in erased[: schemas.MAX_ITEMS])

    @api.post("/forget", response_model=schemas.Forgotten)
    async def forget(body: schemas.Forget, request: Request) -> Response:
        """Erase all that a key has, or one of its sets."""
        return _json({"found": await memories.forget(_key(request, body, writes=True), body.set)})

    return api


def _key(request: Request, body: schemas.OfKey, **needs: bool) -> str:
    named = None if body.key is None else catalog.key_from(body.key, body.key_type)
    return request.state.grant.admit(named, **needs)


def _place(request: Request, body: schemas.OfSet, *, writes: bool = False) -> Place:
    return Place(_key(request, body, writes=writes, shared=body.shared), body.set, body.shared)


def _options(body: schemas.OfSet) -> dict[str, Any]:
    return {name: value for name, value in body if name not in _PLACE}


def _seen_by(place: Place, found: CatalogItem) -> MemorySetItem:
    """The words behind a shared fact are their writer's alone."""
    if found.key != place.key:
        found.item.source = None
    return found.item


def _items(items: Iterable[MemorySetItem]) -> Response:
    return _json({"items": [schemas.plain(item) for item in items]})


def _json(value: Any) -> Response:
    return Response(orjson.dumps(value), media_type="application/json")
