"""Memory outside Flink: for scripts, notebooks, tests and the command line."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from flink_memory.config import modules
from flink_memory.config.job_file import JobFile
from flink_memory.config.memory import build_engine
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError
from flink_memory.loop import Lease, blocking, on_loop, wait
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.limits import checked_name
from flink_memory.memory.types.times import utc_now
from flink_memory.metrics import Metrics
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.reranker import Reranker
from flink_memory.stores.base import VectorStore
from flink_memory.stores.qdrant import qdrant

if TYPE_CHECKING:
    from flink_memory.chat.memory import Memory

Clock = Callable[[], datetime]


class KeyMemory(LongTermMemory):
    """One key's memory, as `MemoryClient.for_key` gives it."""

    def chat_memory(self, *arguments: Any, **options: Any) -> Memory:
        """The key's chat history. Takes what `RunnerContext.chat_memory` does."""
        from flink_memory.chat.memory import Memory

        return Memory(self, *arguments, **options)


class MemoryClient:
    """A job's memory, with every call committed at once. Safe to share between threads."""

    def __init__(
        self,
        store: VectorStore | str | os.PathLike[str],
        embedding_model: EmbeddingModel,
        chat_model: ChatModel | None = None,
        *,
        job_identifier: str = "default",
        reranker: Reranker | None = None,
        sets: Mapping[str, Mapping[str, Any]] | None = None,
        async_compaction: bool = True,
        clock: Clock = utc_now,
    ) -> None:
        """`store` may be a folder, for an embedded store. `chat_model` answers to every model name."""
        checked_name(job_identifier, "job_identifier")
        if not isinstance(embedding_model, EmbeddingModel) or not isinstance(chat_model, ChatModel | None):
            raise ConfigError(
                "MemoryClient takes model objects, such as SentenceTransformerEmbedder(name) and "
                "LiteLLMChatModel(name). To name models in a job file, use MemoryClient.from_yaml."
            )
        store = store if isinstance(store, VectorStore) else qdrant(path=store)
        engine = Engine(job_identifier, store, embedding_model, lambda _: chat_model, reranker, sets or {})
        engine.async_compaction = async_compaction
        self._start(engine, clock, store.close)

    @classmethod
    def from_yaml(
        cls,
        path: str | os.PathLike[str],
        *,
        store: str | os.PathLike[str] | None = None,
        agent: str | None = None,
        model: str | None = None,
        job_identifier: str | None = None,
        clock: Clock = utc_now,
    ) -> MemoryClient:
        """The memory of a job file's agent. `store` and `model` work like `--store` and `--model`."""
        plan = JobFile.load(path, store=store, model=model, import_actions=False).plan(agent)
        return cls.from_plan(plan, job_identifier=job_identifier, clock=clock)

    @classmethod
    def from_plan(
        cls, plan: Plan, *, job_identifier: str | None = None, clock: Clock = utc_now
    ) -> MemoryClient:
        job = job_identifier or plan.options.job_identifier
        if job is None:
            raise ConfigError(
                "The job has no agent.job-identifier, so each start keeps its memory under its Flink job id. "
                "Set the option, or give that id as job_identifier."
            )
        modules.use_folder(plan.folder)
        metrics = Metrics()
        resources = Resources(plan, metrics)
        client = cls.__new__(cls)
        client._start(build_engine(plan, resources, job, metrics), clock, resources.aclose)
        return client

    def _start(self, engine: Engine, clock: Clock, release: Callable[[], Awaitable[None]]) -> None:
        self._memory = AutocommitMemory(engine, clock)
        self._release = release
        self._lease = Lease()
        self.job_identifier = engine.job
        self.metrics = engine.metrics
        try:
            wait(engine.open())
        except BaseException:
            self.close()
            raise

    def for_key(self, key: Any) -> KeyMemory:
        """The key's type counts: `1` and `"1"` are different keys."""
        return KeyMemory(self._memory.session(canonical_key(key)))

    @on_loop
    async def aflush(self) -> None:
        """Wait for background extraction and compaction."""
        await self._memory.drain()

    flush = blocking(aflush)

    async def aclose(self) -> None:
        with self._lease:
            await self._finish()

    def close(self) -> None:
        """Finish background work, and let go of the store. Safe to call twice."""
        with self._lease:
            wait(self._finish())

    @on_loop
    async def _finish(self) -> None:
        await self._memory.close()
        await self._release()

    def __enter__(self) -> MemoryClient:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> MemoryClient:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
