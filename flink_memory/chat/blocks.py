"""The built-in blocks. Facts and old messages live in the key's memory sets."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field, PrivateAttr

from flink_memory.chat.base_block import BaseMemoryBlock, as_text
from flink_memory.chat.memory_tags import without_tagged
from flink_memory.chat.messages import for_extraction
from flink_memory.errors import ModelError
from flink_memory.memory.chat_api import (
    ExtractionOptions,
    bullet,
    chat_model_of,
    condense,
    dated_item,
    day_of,
    learn,
    with_mask,
)
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.types.facts import Attribute, attribute_name
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import MAX_TEXT
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.stores.base import VectorStore

log = logging.getLogger(__name__)

_SPEAKING = (MessageRole.USER, MessageRole.ASSISTANT)


class StaticMemoryBlock(BaseMemoryBlock[str]):
    """A block that puts the same text into every prompt. It also has the fields of `BaseMemoryBlock`.

    Attributes:
        static_content: The text. It is required.
        accept_short_term_memory: False by default, since the block has no use for messages.

    Example:
        ```python
        from flink_memory import Memory, StaticMemoryBlock

        shop = StaticMemoryBlock(name="shop", static_content="We open at nine.")
        memory = Memory.from_defaults(memory_blocks=[shop])
        assert "We open at nine." in memory.get()[0].content
        ```
    """

    static_content: str
    accept_short_term_memory: bool = False

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        return self.static_content

    async def _aput(self, messages: list[ChatMessage]) -> None:
        pass


class FactExtractionMemoryBlock(BaseMemoryBlock[str]):
    """A block that extracts facts from the user's messages as they overflow, and lists them in the prompt.

    The assistant's turns help the model to understand the user's. The facts are kept in the key's memory set
    of the block's `name`, where you can search, correct and erase them. The block also has the fields of
    `BaseMemoryBlock`.

    Attributes:
        llm: A `ChatModel`, or the name of a chat model setup. By default it is the memory's own model.
        max_facts: Past this many facts, 50 by default, older ones are condensed into a summary. Pinned
            facts, the values of `fields` and facts that the summary leaves out all stay, so the count can
            be higher. A newer value does not supersede a fact that has been condensed.
        prompt: What to extract, in place of the default rule. It does not change the form of the model's
            reply. It can also be given as `fact_extraction_prompt_template`.
        fields: Names or `Attribute` objects for the model to fill in, to be read from `field_values`. They
            become the set's `attributes`.

    Example:
        ```python
        from flink_memory import Fact, FactExtractionMemoryBlock, Memory
        from flink_memory.testing import ScriptedChatModel, facts_reply

        model = ScriptedChatModel(facts_reply(Fact("city", "Graz")))
        block = FactExtractionMemoryBlock(name="facts", llm=model, fields=["city", "diet"])
        memory = Memory.from_defaults(memory_blocks=[block])
        memory.put("I live in Graz")
        memory.flush()

        assert memory.memory_blocks[0].facts == ["city: Graz"]
        assert memory.memory_blocks[0].field_values == {"city": "Graz", "diet": None}
        ```
    """

    llm: ChatModel | str | None = Field(default=None, exclude=True)
    max_facts: int = Field(default=50, ge=1)
    prompt: str | None = Field(
        default=None, validation_alias=AliasChoices("prompt", "fact_extraction_prompt_template")
    )
    fields: Sequence[Attribute | str] = Field(default=(), exclude=True)

    _items: list[MemorySetItem] = PrivateAttr(default_factory=list)

    @property
    def facts(self) -> list[str]:
        """The key's current facts as text, oldest first. Read this on the copy in `Memory.memory_blocks`."""
        return [item.text for item in self._items]

    @property
    def field_values(self) -> dict[str, str | list[str] | None]:
        """The user's current value for each of `fields`, by name. Read this on the copy in `memory_blocks`.

        A field with no value gives None. One that is declared with `many=True` gives a list. If all facts
        come from one named speaker, that speaker counts as the user.
        """
        speakers = {str(name) for i in self._items if (name := (i.additional_metadata or {}).get("speaker"))}
        subjects = {"user", *(speakers if len(speakers) == 1 else ())}
        own = [item for item in self._items if item.subject in subjects]
        values: dict[str, str | list[str] | None] = {}
        for field in self._attributes():
            found = [i.fact_value for i in own if i.fact_value and i.attribute == attribute_name(field.name)]
            values[field.name] = found if field.many else next(reversed(found), None)
        return values

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        await self._refresh()
        # Truncation takes lines from the end.
        ordered = sorted(self._items, key=lambda item: item.pinned)
        return "\n".join(bullet(dated_item(item)) for item in reversed(ordered))

    async def _aput(self, messages: list[ChatMessage]) -> None:
        context, memory_set = self._bound_context, await self._set()
        memory_set = with_mask(memory_set, await context.mask())
        model = chat_model_of(context.session.engine, self.llm)
        options = ExtractionOptions(instructions=self._instructions(model))
        turns = [for_extraction(m, context.local_time_of(m)) for m in messages if m.role in _SPEAKING]
        metadata = _session_metadata(context.session_id)
        await learn(memory_set, turns, metadata, options, model=model, despite_refusals=True)
        try:
            await condense(memory_set, model, self.max_facts)
        except ModelError as error:
            context.session.engine.metrics.count("chat.condense_failures")
            log.warning("The block %r could not condense its facts, and keeps them all. %s", self.name, error)
        await self._refresh()

    def _check(self) -> None:
        chat_model_of(self._bound_context.session.engine, self.llm)

    async def _refresh(self) -> None:
        # A text that the provider has refused is no fact, and would get every prompt refused.
        items = await (await self._set()).aget()
        self._items = [item for item in items if "extraction_failed" not in (item.additional_metadata or {})]

    async def _set(self) -> MemorySet:
        return await self.long_term_memory.aget_memory_set(self.name, attributes=self._attributes() or None)

    def _attributes(self) -> list[Attribute]:
        return [Attribute(field) if isinstance(field, str) else field for field in self.fields]

    def _instructions(self, model: ChatModel) -> str | None:
        if self.prompt is None or model.small:
            return self.prompt
        return f"On what to list, follow this in place of the rule above:\n{self.prompt}"


class VectorMemoryBlock(BaseMemoryBlock[str]):
    """A block that keeps the turns which overflow, and recalls those that match the user's latest messages.

    The turns are kept in the key's memory set of the block's `name`. The block also has the fields of
    `BaseMemoryBlock`.

    `vector_store` and `embed_model` serve only `Memory.from_defaults`, where a block with neither searches
    by keyword. A job or a client uses its own store and embedding model, since only that store is part of
    its commits and of `forget`.

    Attributes:
        vector_store: A `VectorStore`, the folder of an embedded store, or the URL of a Qdrant or
            PostgreSQL server. It needs `embed_model`. The session id is the key in it. By default the turns
            stay in the process.
        embed_model: The `EmbeddingModel` with which to search by meaning.
        similarity_top_k: How many turns to recall. The default is 2.
        retrieval_context_window: How many of the user's latest messages make the query. The default is 1.

    Example:
        ```python
        from flink_memory import Memory, VectorMemoryBlock

        memory = Memory.from_defaults(memory_blocks=[VectorMemoryBlock(name="old_turns")])
        memory.put("My boiler hums at night")
        memory.flush()

        memory.put("Any news on the boiler?")
        assert "My boiler hums at night" in memory.get()[0].content
        ```
    """

    vector_store: VectorStore | str | Path | None = Field(default=None, exclude=True, repr=False)
    embed_model: EmbeddingModel | str | None = Field(default=None, exclude=True)
    similarity_top_k: int = Field(default=2, ge=1)
    retrieval_context_window: int = Field(default=1, ge=1)

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        asked = [message.content for message in messages or () if message.role == MessageRole.USER]
        query = "\n".join(reversed(asked[-self.retrieval_context_window :]))[:MAX_TEXT]
        found = await (await self._set()).asearch(query, self.similarity_top_k)
        return "\n".join(bullet(f"({day_of(item)}) {item.text}") for item in found)

    async def _aput(self, messages: list[ChatMessage]) -> None:
        context, memory_set = self._bound_context, await self._set()
        turns: list[list[ChatMessage]] = []
        for message in messages:
            if message.role != MessageRole.SYSTEM and message.content.strip():
                if message.role == MessageRole.USER or not turns:
                    turns.append([])
                turns[-1].append(message)
        for at, group in itertools.groupby(turns, lambda turn: context.time_of(turn[0])):
            same_time = list(group)
            texts = [without_tagged(as_text(turn)) for turn in same_time]
            pieces = [text[i : i + MAX_TEXT] for text in texts for i in range(0, len(text), MAX_TEXT)]
            # Ids that follow from the text let messages be offered twice.
            by_id = {digest("turn", context.session_id, at, piece): piece for piece in pieces}
            await memory_set.aadd(
                list(by_id.values()),
                _session_metadata(context.session_id),
                ids=list(by_id),
                at=context.local_time_of(same_time[0][0]),
            )

    async def _set(self) -> MemorySet:
        return await self.long_term_memory.aget_or_create_memory_set(self.name)


def _session_metadata(session_id: str | None) -> dict[str, str]:
    return {} if session_id is None else {"session": session_id}
