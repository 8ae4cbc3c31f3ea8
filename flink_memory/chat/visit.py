"""A key's memory for the length of one call, which may wait for a model between its steps."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flink_memory.errors import ConfigError, FlinkMemoryError
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.transaction import Session, Transaction
from flink_memory.models.chat import ChatModel


class Forgotten(FlinkMemoryError):
    """The key was forgotten during the call, so what the call still holds must not be written."""


class Visit:
    """A session that refuses every step once the key has been forgotten."""

    def __init__(self, session: Session, generation: int, at: int | None = None) -> None:
        self.engine = session.engine
        self.key = session.key
        self.generation = generation
        self._session = session
        self._at = at

    @classmethod
    async def begin(cls, session: Session) -> Visit:
        async with session.operation() as tx:
            return cls(session, await tx.generation())

    @property
    def now(self) -> int:
        return self._session.now if self._at is None else self._at

    @asynccontextmanager
    async def operation(self) -> AsyncIterator[Transaction]:
        async with self._session.operation() as tx:
            if await tx.generation() != self.generation:
                raise Forgotten("The key was forgotten during this call.")
            yield tx

    def bind(self, memory_set: MemorySet, at: int | None = None) -> MemorySet:
        """A copy of a handle that works within this visit, and dates what it adds `at`."""
        bound = copy.copy(memory_set)
        bound._session = Visit(self._session, self.generation, at)
        return bound


def chat_model_of(engine: Engine, given: ChatModel | str | None) -> ChatModel:
    """A model as given, the setup of that name, or the memory's own."""
    if isinstance(given, ChatModel):
        return given
    if not isinstance(given, str | None):
        raise ConfigError(f"A chat model is a ChatModel or the name of a setup, not {type(given).__name__}.")
    if (model := engine.chat_models(given)) is None:
        raise ConfigError(
            "This needs a chat model. Pass a ChatModel, or set long-term-memory.chat-model-setup."
        )
    return model
