"""All the chat messages that a key has in the store, for people to look at. Nothing here writes."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flink_memory.chat.documents import Documents
from flink_memory.chat.entries import Entry
from flink_memory.chat.history import History
from flink_memory.memory.chat_api import Session, expiry_clock
from flink_memory.memory.types.times import to_datetime
from flink_memory.models.messages import ChatMessage


@dataclass(frozen=True)
class StoredMessage:
    #: None for the default session, and in a history of format 1, which has only a hash of its session id.
    session: str | None
    message: ChatMessage
    at: datetime
    expires_at: datetime | None

    def plain(self) -> dict[str, Any]:
        """What `orjson` can write."""
        message = self.message
        return {
            "session": self.session,
            "role": message.role.value,
            "name": message.name,
            "value": message.content,
            "tool_calls": message.tool_calls,
            "at": self.at,
            "expires_at": self.expires_at,
        }


async def stored_messages(session: Session) -> list[StoredMessage]:
    """Session by session, the oldest first. Messages that wait for a block are among them."""
    documents, clock = Documents(session), await expiry_clock(session)
    chats: list[tuple[str | None, list[Entry]]] = []
    for name, data in await documents.listed():
        if name is None and isinstance(data, list):
            chats.append((None, [Entry.from_row(row) for row in data]))
        elif name is not None and name[0] == "history":
            history = await History.load(documents, name[1])
            chats.append((name[1], await history.entries(history.all_segments())))
    chats.sort(key=lambda chat: (min((entry.at for entry in chat[1]), default=0), chat[0] or ""))
    return [
        StoredMessage(
            session_id,
            entry.message,
            to_datetime(entry.at),
            None if entry.expires is None else to_datetime(entry.expires),
        )
        for session_id, entries in chats
        for entry in entries
        if not entry.expired(clock)
    ]
