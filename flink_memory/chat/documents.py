"""How chat memory is stored: as documents, each with a version, its name and its data."""

from __future__ import annotations

from typing import Any

import orjson

from flink_memory.errors import StoreError
from flink_memory.memory.chat_api import Session, all_documents, read_document, write_documents

#: The version of every document of chat memory. Version 1 lacks the name, and all that concerns retention.
FORMAT = 2


class Documents:
    """Reads a key's chat documents, and collects changes until `save` writes them all or none."""

    def __init__(self, session: Session, *, own_mask: bool = False) -> None:
        self._session = session
        self._own_mask = own_mask
        self._stored: dict[str, Any] = {}
        self._changed: dict[str, Any] = {}
        self._expiries: dict[str, int | None] = {}

    async def read(self, *name: object) -> Any:
        key = orjson.dumps(name).decode()
        if key not in self._changed and key not in self._stored:
            self._stored[key] = _checked(await read_document(self._session, key))
        document = self._changed[key] if key in self._changed else self._stored[key]
        return document and document["data"]

    async def listed(self) -> list[tuple[list[Any] | None, Any]]:
        """The name and the data of every stored document."""
        return [(_checked(one).get("name"), one["data"]) for one in await all_documents(self._session)]

    def write(self, *name: object, data: Any, expires: int | None = None) -> None:
        """None erases the document. What is stored already is not written again."""
        key = orjson.dumps(name).decode()
        self._changed[key] = None if data is None else {"format": FORMAT, "name": list(name), "data": data}
        self._expiries[key] = expires
        if key in self._stored and self._stored[key] == self._changed[key]:
            del self._changed[key]

    def pass_over_changes(self) -> None:
        """Go on seeing the changes so far, but never store them."""
        self._stored |= self._changed
        self._changed = {}

    async def save(self) -> None:
        if self._changed:
            await write_documents(self._session, self._changed, self._expiries, own_mask=self._own_mask)
            self.pass_over_changes()


def _checked(document: Any) -> Any:
    if document and document["format"] > FORMAT:
        raise StoreError("This chat memory was written by a later release. Upgrade flink-memory.")
    return document
