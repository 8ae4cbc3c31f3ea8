"""Hands a block the messages that wait for it, between transactions, since the block may call a model.

A client first *claims* the block, so that two processes do not give it the same messages.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from flink_memory.chat.entries import Entry
from flink_memory.chat.history import History
from flink_memory.memory.chat_api import Session, is_of_job

#: For how many microseconds a claim holds, and so how long a killed process keeps messages waiting.
CLAIM = 60 * 10**6
_PAUSE_SECONDS = 0.05

Transact = Callable[[Callable[[History], Awaitable[Any]]], Awaitable[Any]]


class Delivery:
    def __init__(self, session: Session, block: str) -> None:
        self._session, self._block = session, block
        self._name = None if is_of_job(session) else secrets.token_hex(8)
        #: What the block has taken, until the next `take` has noted that.
        self.given: list[Entry] = []
        self.has_claim = False

    async def take(self, transact: Transact, *, waits: bool) -> list[Entry]:
        """The oldest messages that wait. If another process has the block, none, unless it `waits`."""
        while True:
            entries: list[Entry] | None = await transact(self._go_on)
            self.given, self.has_claim = [], bool(entries and self._name)
            if entries is not None or not waits:
                return entries or []
            await asyncio.sleep(_PAUSE_SECONDS)

    async def let_go(self, history: History) -> None:
        if self._name and await self._claimant(history) == self._name:
            history.documents.write("claim", self._block, data=None)

    async def _claimant(self, history: History) -> str | None:
        claim = await history.documents.read("claim", self._block)
        return claim and claim["by"]

    async def _go_on(self, history: History) -> list[Entry] | None:
        given = {(entry.at, entry.stored) for entry in self.given}
        for overflow in [overflow for overflow in history.waiting if self._block in overflow.blocks]:
            entries = await history.entries(overflow.segments)
            # Meanwhile some may have expired, or a reset may have put others in their place.
            if given.issuperset((entry.at, entry.stored) for entry in entries):
                history.acknowledge(overflow, self._block)
                given = set()
                continue
            if self._name:
                if await self._claimant(history) not in (None, self._name):
                    return None
                until = self._session.now + CLAIM
                history.documents.write(
                    "claim", self._block, data={"by": self._name, "until": until}, expires=until
                )
            return entries
        await self.let_go(history)
        return []
