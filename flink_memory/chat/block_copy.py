"""The copy of a block that belongs to one key, and its stored state."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import orjson
from pydantic import ValidationError

from flink_memory.chat.base_block import BaseMemoryBlock, BlockContext
from flink_memory.chat.entries import Entry
from flink_memory.errors import ConfigError
from flink_memory.models.base import Model
from flink_memory.stores.base import VectorStore


class BlockCopy:
    """One key's copy of a block. Its state is the fields that differ from the definition's, as JSON."""

    def __init__(self, definition: BaseMemoryBlock[Any]) -> None:
        if not isinstance(definition, BaseMemoryBlock):
            raise ConfigError(f"A memory block is a BaseMemoryBlock object, not {type(definition).__name__}.")
        self.block = definition.model_copy()
        self.name = definition.name or type(definition).__name__
        self.block.__dict__["name"] = self.name
        self.hooks = self.block.bind_to_key(None)
        private = self.block.__pydantic_private__ or {}
        for name, value in private.items():
            # A lock or a connection cannot be copied, and is meant to be shared.
            with contextlib.suppress(TypeError):
                private[name] = value if _is_resource(value) else copy.deepcopy(value)
        self._defined = self._dump()
        self._defaults = copy.deepcopy({name: getattr(self.block, name) for name in self._defined})
        self.restore({})

    def __getstate__(self) -> dict[str, Any]:
        """Without the session of the latest call, which the next call replaces."""
        block = self.block.model_copy()
        state = {name: value for name, value in vars(self).items() if name not in ("hooks", "_context")}
        block.bind_to_key(None)
        return {**state, "block": block}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.hooks = self.block.bind_to_key(None)

    def bind(self, context: BlockContext) -> None:
        self._context = context
        self.hooks = self.block.bind_to_key(context)

    async def put(self, entries: list[Entry]) -> None:
        """Give the block messages, with their event times."""
        self._context.times = {id(entry.message): entry.at for entry in entries}
        try:
            await self.hooks.put([entry.message for entry in entries])
        finally:
            self._context.times = {}

    def state(self) -> dict[str, str]:
        return {name: value for name, value in self._dump().items() if value != self._defined.get(name)}

    def restore(self, state: dict[str, str]) -> None:
        self.block.__dict__.update(copy.deepcopy(self._defaults))
        for name in self._defined.keys() & state.keys():
            try:
                self.block.__pydantic_validator__.validate_assignment(
                    self.block, name, orjson.loads(state[name])
                )
            except ValidationError:
                raise ConfigError(
                    f"The stored {name} of the block {self.name!r} does not fit that field's type. "
                    "Correct the type, or rename the field or the block to start afresh."
                ) from None
        self._committed = self.state()

    def assigned(self) -> dict[str, str]:
        """The fields that the user or the block has changed since they were last loaded or saved."""
        return {n: v for n, v in self._dump().items() if v != self._committed.get(n, self._defined.get(n))}

    def commit(self) -> dict[str, str]:
        """The state to store."""
        self._committed = self.state()
        return self._committed

    def rollback(self) -> None:
        """Drop what has changed since the state was last loaded or committed."""
        with contextlib.suppress(ConfigError):
            if self.state() == self._committed:
                return
        self.restore(self._committed)

    def _dump(self) -> dict[str, str]:
        dumped = {}
        for name, declared in type(self.block).model_fields.items():
            if declared.exclude or _is_resource(getattr(self.block, name)):
                continue
            try:
                value = self.block.model_dump(mode="json", include={name}, warnings=False)[name]
                dumped[name] = orjson.dumps(value).decode()
            except (TypeError, ValueError):
                raise ConfigError(
                    f"The field {name} of the block {self.name!r} cannot be kept as JSON. Give it a plain "
                    "type, or if all keys are to share it, declare it with Field(exclude=True)."
                ) from None
        return dumped


def _is_resource(value: Any) -> bool:
    return isinstance(value, Model | VectorStore) or callable(value)
