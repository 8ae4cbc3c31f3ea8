"""Memory outside Flink: for scripts, notebooks, tests and the command line."""

from __future__ import annotations

import functools
import logging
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
from flink_memory.memory.admin import tenants
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.transaction import Transaction, operate
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.limits import checked_name
from flink_memory.memory.types.times import utc_now
from flink_memory.metrics import Metrics
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.reranker import Reranker
from flink_memory.stores.base import VectorStore
from flink_memory.stores.places import in_folder

if TYPE_CHECKING:
    from flink_memory.chat.memory import Memory

log = logging.getLogger(__name__)

Clock = Callable[[], datetime]


def _for_any_name(model: ChatModel | None) -> Callable[[str | None], ChatModel | None]:
    """A client that has no job file has no setups, and so cannot tell a right name from a wrong one."""

    @functools.lru_cache(100)
    def find(name: str | None) -> ChatModel | None:
        if model is not None and name not in (None, model.name, model.setup_name):
            log.warning(
                "This client has no chat model setup %r, and uses its own model, %s, instead. "
                "To choose among setups, open it with MemoryClient.from_yaml.",
                name,
                model.name,
            )
        return model

    return find


class KeyMemory(LongTermMemory):
    """One key's long-term memory outside Flink, as `MemoryClient.for_key` gives it.

    It has all the methods of `LongTermMemory`. Each call is committed at once.
    """

    def chat_memory(self, *arguments: Any, **options: Any) -> Memory:
        """Open the key's chat history.

        Args:
            *arguments: `session_id`, `token_limit`, `memory_blocks` and `insert_method`, as `Memory` takes
                them.
            **options: The same by name, and the other options of `Memory`.

        Returns:
            The history of that session, or of the key's default session.

        Raises:
            ConfigError: An option is wrong.
            InputError: The session's id is empty, or is longer than 256 characters.
        """
        from flink_memory.chat.memory import Memory

        return Memory(self, *arguments, **options)

    @on_loop
    async def alift_forget(self) -> bool:
        """Let a job learn again from the key's records that are dated before it was forgotten.

        Nothing that was erased comes back by this. The job must read those records again, as in a backfill.

        Returns:
            Whether a `forget` of the key, or of its tenant, was in force.
        """
        return await operate(self._session, Transaction.lift_cutoff)

    lift_forget = blocking(alift_forget)


class MemoryClient:
    """A job's memory from outside Flink, for scripts, notebooks and services.

    Every call is committed at once. The client sees a running job's changes once a checkpoint has committed
    them. Threads can share one client. Close it when you are done, or use it in a `with` or `async with`
    block.

    Args:
        store: A store, or the folder of an embedded one. It is opened at once, or created if it is new, and
            it is closed with the client.
        embedding_model: The embedding model. It must be the one that the store was made with.
        chat_model: The model that extracts facts and writes summaries. It also stands in wherever a chat
            model setup is asked for by name, with a warning unless that is its `name` or its `setup_name`.
            Without one, add `Fact` objects, or text with `infer=False`.
        job_identifier: Which job's memory to use. One store can hold that of many jobs.
        reranker: A reranker, which puts the candidates of each search in order.
        sets: The options of memory sets by set name, as under `long-term-memory.sets` in a job file.
        async_compaction: Whether a full set is summarised in the background, and not inside `add`.
        clock: A function that gives the present time. It dates an item that is added without `at`, and
            decides what has expired.

    Attributes:
        job_identifier: The job whose memory this is.
        metrics (Metrics): The memory's counts and timings. A model that you pass in has its own `metrics`.

    Raises:
        ConfigError: A model is not a model object, or the options of a set are wrong.
        InputError: `job_identifier` is empty, or is longer than 256 characters.
        StoreInUseError: Another process holds the embedded store, and does not share it.
        StoreError: The store cannot be opened, or was made with another embedding model.
        ModelError: The store is new, and the embedding model failed when it was asked for a first vector.

    Example:
        ```python
        from flink_memory import Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient("memory", HashingEmbedder()) as client:
            profile = client.for_key("user-1").get_memory_set("profile")
            profile.add(Fact("city", "Pune"))
            profile.add(Fact("city", "Berlin"))
            assert [item.value for item in profile.get()] == ["city: Berlin"]
        ```
    """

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
        checked_name(job_identifier, "job_identifier")
        if not isinstance(embedding_model, EmbeddingModel) or not isinstance(chat_model, ChatModel | None):
            raise ConfigError(
                "MemoryClient takes model objects, such as SentenceTransformerEmbedder(name) and "
                "LiteLLMChatModel(name). To name models in a job file, use MemoryClient.from_yaml."
            )
        store = store if isinstance(store, VectorStore) else in_folder(store)
        engine = Engine(
            job_identifier, store, embedding_model, _for_any_name(chat_model), reranker, sets or {}
        )
        engine.async_compaction = async_compaction
        self._start(engine, clock, store.close)

    @classmethod
    def from_yaml(
        cls,
        path: str | os.PathLike[str],
        *,
        store: VectorStore | str | os.PathLike[str] | None = None,
        agent: str | None = None,
        model: ChatModel | str | None = None,
        job_identifier: str | None = None,
        clock: Clock = utc_now,
    ) -> MemoryClient:
        """Open the memory that a job file describes, with its store, models and sets.

        The agent's actions are not imported, and Flink is not started.

        Args:
            path: The job file.
            store: A store, or the folder of an embedded one, to use in place of the file's store.
            agent: The agent's name, if the file has several.
            model: A `ChatModel`, or a litellm model's name such as `"openai/gpt-6-luna"`, to use in place of
                the memory's chat model.
            job_identifier: The job identifier to use in place of the file's.
            clock: A function that gives the present time.

        Returns:
            An open client. Closing it closes the store and the models.

        Raises:
            ConfigError: The file cannot be read or has a mistake, or it sets up no long-term memory.
            StoreInUseError: Another process holds the embedded store, and does not share it.
            StoreError: The store cannot be opened, or was made with another embedding model.
            ModelError: The store is new, and the embedding model failed when it was asked for a first vector.

        Example:
            ```python
            from flink_memory import MemoryClient

            with MemoryClient.from_yaml("job.yaml") as client:
                for item in client.for_key("user-1").get_memory_set("profile").search("Where do I live?"):
                    print(item.value)
            ```
        """
        plan = JobFile.load(path, store=store, model=model, import_actions=False).plan(agent)
        return cls.from_plan(plan, job_identifier=job_identifier, clock=clock)

    @classmethod
    def from_plan(
        cls, plan: Plan, *, job_identifier: str | None = None, clock: Clock = utc_now
    ) -> MemoryClient:
        """Open the memory of an agent whose job file is loaded already. `from_yaml` ends in this call.

        Args:
            plan: The agent's checked resources and options.
            job_identifier: The job identifier to use in place of the plan's.
            clock: A function that gives the present time.

        Returns:
            An open client. Closing it closes the store and the models.

        Raises:
            ConfigError: The plan has no long-term memory.
            StoreError: The store cannot be opened, or was made with another embedding model.
        """
        job = job_identifier or plan.job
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
        """Get one key's memory. This reads and writes nothing.

        Args:
            key: Text, a whole number, a bool, bytes, a UUID, or a tuple of those. The type counts, so `1` and
                `"1"` are different keys.

        Returns:
            The key's memory. Its calls raise `RunClosedError` once the client is closed.

        Raises:
            InputError: The key is of another type, or is longer than 1,024 characters.
        """
        return KeyMemory(self._memory.session(canonical_key(key)))

    @on_loop
    async def aforget_tenant(self, tenant: str | int) -> int:
        """Forget every composite key that starts with this part, even one that a job has not stored yet.

        Args:
            tenant: The first part of the keys. `7` and `"7"` are the same tenant.

        Returns:
            How many of its keys the store had.
        """
        name = tenants.name_of(tenant)
        return await tenants.forget(self._memory, name, await tenants.keys(self._memory, name))

    @on_loop
    async def alift_forget_tenant(self, tenant: str | int) -> bool:
        """Let a job learn again from the records that are dated before `forget_tenant`.

        Args:
            tenant: The first part of the keys. A key that was also forgotten by itself stays so.

        Returns:
            Whether a `forget_tenant` was in force.
        """
        return await tenants.lift(self._memory, tenants.name_of(tenant))

    forget_tenant = blocking(aforget_tenant)
    lift_forget_tenant = blocking(alift_forget_tenant)

    @on_loop
    async def aflush(self) -> None:
        """Wait until background extraction and compaction have ended.

        A task that fails raises nothing here. It is logged, and counted as `background.failures`.
        """
        await self._memory.drain()

    flush = blocking(aflush)

    async def aclose(self) -> None:
        """The awaitable twin of `close`."""
        with self._lease:
            await self._finish()

    def close(self) -> None:
        """Wait for background work and for calls under way, then close the store. Safe to call twice."""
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
