"""One real call to each of a job's models and stores, for `check --models`."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from flink_memory.api.resources import ResourceType
from flink_memory.cli.output import counted
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.errors import ExtractionError
from flink_memory.loop import wait
from flink_memory.memory.extraction.extractor import extract
from flink_memory.memory.types.facts import Statement
from flink_memory.memory.types.times import utc_now
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.messages import ChatMessage
from flink_memory.models.reranker import Reranker
from flink_memory.stores.base import VectorStore
from flink_memory.stores.checked import Checked
from flink_memory.stores.filters import All

_TEXT = "I live in Lisbon, and I work as a teacher."


def probes(plan: Plan, resources: Resources) -> list[tuple[str, Callable[[], str]]]:
    """Each resource's name, and a function that calls it and says how that went."""

    def probe(kind: ResourceType, name: str) -> str:
        resource, is_model = resources.get(name, kind), kind is not ResourceType.VECTOR_STORE
        if is_model:
            wait(resource.aprepare())
        extracts = kind is ResourceType.CHAT_MODEL and name == plan.options.chat_model_setup
        start = time.monotonic()
        result = wait((_extract if extracts else _CALLS[kind])(resource))
        return "; ".join(
            [f"{result} in {time.monotonic() - start:.1f} s", *(resource.advice() if is_model else ())]
        )

    return [(name, partial(probe, kind, name)) for kind, name in plan.resources if kind in _CALLS]


async def _extract(model: ChatModel) -> str:
    found = await extract(model, [Statement(_TEXT, utc_now())], [], [])
    if not found.proposals:
        advice = "Choose a more capable model" + ("" if model.small else ", or set small: true")
        raise ExtractionError(f"The model {model.name} answers, but found no fact in {_TEXT!r} {advice}.")
    return f"{model.name} extracted {counted(len(found.proposals), 'fact')}"


async def _chat(model: ChatModel) -> str:
    await model.achat([ChatMessage("user", "Say hello.")])
    return f"{model.name} answered"


async def _embed(model: EmbeddingModel) -> str:
    (vector,) = await model.avectors([_TEXT])
    return f"{model.name} made a vector of {len(vector)} numbers"


async def _rerank(model: Reranker) -> str:
    await model.ascore("Where do I live?", [_TEXT])
    return f"{model.name} scored a text"


async def _count(store: VectorStore) -> str:
    store = Checked(store)
    return f"counted {counted(await store.count(All()), 'point')}" if await store.open() else "found it empty"


_CALLS: dict[ResourceType, Callable[[Any], Any]] = {
    ResourceType.CHAT_MODEL: _chat,
    ResourceType.EMBEDDING_MODEL: _embed,
    ResourceType.RERANKER: _rerank,
    ResourceType.VECTOR_STORE: _count,
}
