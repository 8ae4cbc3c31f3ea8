"""The changes of finished runs, from the end of each run until a checkpoint commits them.

Flink keeps each entry in keyed state. This is the copy that later runs read.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import msgpack
import numpy as np

from flink_memory.errors import RestoreError
from flink_memory.memory.storage.changes import Change, Changes

#: The version of an entry's bytes, as written by this release.
FORMAT = 2


@dataclass
class Entry:
    """What one run changed."""

    owner: str
    changes: list[Change]
    #: The ids of the headers that the changes were made under.
    headers: list[str]
    #: The ids of the headers whose generation the run raised.
    raised: list[str]
    #: The name of the model that made the vectors.
    embedding_model: str
    #: The job identifier and the canonical key, if the job has a change feed. Format 1 lacks it.
    feed_key: tuple[str, str] | None = None
    #: The version of the key's head that the run saw. Not encoded: a restored entry is checked anew.
    edits_seen: int = 0

    def encode(self) -> bytes:
        changes = [
            (
                (c.id, c.version, c.scope, c.owner, c.body),
                list(c.tags),
                c.numbers,
                None if c.vector is None else c.vector.astype("<f4", copy=False).tobytes(),
                list(c.terms),
                c.parents,
            )
            for c in self.changes
        ]
        fields = (self.owner, self.headers, self.raised, self.embedding_model, changes, self.feed_key)
        return msgpack.packb((FORMAT, *fields))

    @classmethod
    def decode(cls, data: bytes) -> Entry:
        version, *rest = msgpack.unpackb(data)
        if version > FORMAT:
            raise RestoreError(
                f"This journal has format {version}, from a later flink-memory. Upgrade to it."
            )
        owner, headers, raised, embedding_model, rows, *later = rest
        changes = [
            Change(
                point_id,
                point_version,
                scope,
                writer,
                body,
                tags=frozenset(tags),
                numbers=numbers,
                vector=None if vector is None else np.frombuffer(vector, "<f4"),
                terms=frozenset(terms),
                parents=parents,
            )
            for (point_id, point_version, scope, writer, body), tags, numbers, vector, terms, parents in rows
        ]
        return cls(owner, changes, headers, raised, embedding_model, *later)


class KeyJournal(Changes):
    """One key's uncommitted changes."""

    def __init__(self, edits_seen: int = 0) -> None:
        super().__init__()
        #: The version of the key's head when these changes were last compared with the store.
        self.edits_seen = edits_seen
        #: The number of the key's latest entry.
        self.last = 0


class Journal:
    """Entries in the order in which their runs finished, numbered from 1."""

    def __init__(self) -> None:
        self.last = 0
        #: The number of the last entry that has been dropped.
        self.released = 0
        self._entries: deque[tuple[int, Entry]] = deque()
        self._by_owner: dict[str, KeyJournal] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def of(self, owner: str) -> KeyJournal | None:
        return self._by_owner.get(owner)

    def append(self, entry: Entry) -> int:
        self.last += 1
        self._entries.append((self.last, entry))
        changes = self._by_owner.get(entry.owner) or KeyJournal(entry.edits_seen)
        self._by_owner[entry.owner] = changes
        changes.last, changes.edits_seen = self.last, min(changes.edits_seen, entry.edits_seen)
        for change in entry.changes:
            changes.put(change)
        return self.last

    def through(self, number: int) -> list[Entry]:
        return [entry for own, entry in self._entries if own <= number]

    def release(self, number: int) -> None:
        """Drop the entries up to `number`, which the store has acknowledged."""
        # A read that is under way keeps the set of rewritten ids that it began with.
        for owner in {entry.owner for entry in self.through(number)} & self._by_owner.keys():
            self._by_owner[owner].rewritten = set(self._by_owner[owner].rewritten)
        while self._entries and self._entries[0][0] <= number:
            self.released, entry = self._entries.popleft()
            if changes := self._by_owner.get(entry.owner):
                for change in entry.changes:
                    if changes.by_id.get(change.id) is change:
                        changes.discard(change.id)
                if not changes.by_id:
                    del self._by_owner[entry.owner]
