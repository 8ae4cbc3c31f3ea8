"""What an action can reach. A context is bound to one run of one key, and is of no use after it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from flink_memory.api.events import Event
from flink_memory.api.metric_group import MetricGroup
from flink_memory.api.options import AgentConfiguration
from flink_memory.api.resources import ResourceType
from flink_memory.api.short_term import SensoryMemory, ShortTermMemory

if TYPE_CHECKING:
    from flink_memory.chat.memory import Memory
    from flink_memory.memory.long_term import LongTermMemory


class RunnerContext(ABC):
    """What an action can reach: its key's memory, the job's resources, and the way to send events.

    An action receives it as `ctx`. It belongs to one run, which is all the actions that one record or timer
    triggers. Do not keep it, or a memory that it gave you: once the run has ended, they raise
    `RunClosedError`.

    Attributes:
        key: The key, as the key selector gave it.
        timestamp: The event time of the record or timer, in milliseconds since 1970. None if it has none.
        config: The job's options, with any keys of your own.
        action_config: The running action's own `config`, from the job file or from `Agent.add_action`.

    Example:
        ```python
        from flink_memory import InputEvent, OutputEvent, action


        @action(InputEvent)
        def count(event, ctx):
            seen = ctx.short_term_memory.get("seen", 0) + 1
            ctx.short_term_memory.set("seen", seen)
            ctx.send_event(OutputEvent({"user": ctx.key, "seen": seen}))
        ```
    """

    key: Any
    timestamp: int | None
    config: AgentConfiguration
    action_config: dict[str, Any]

    @abstractmethod
    def send_event(self, event: Event) -> None:
        """Send an event to the actions that listen to it. They start after this action has returned.

        The value of an `OutputEvent` is serialised at once, and goes downstream when the run finishes. A run
        that fails sends nothing downstream.

        Args:
            event: An `OutputEvent`, or an event of your own.

        Raises:
            InputError: `event` is not an `Event`, or the job comes from a job file and the output cannot be
                written as JSON.
            RunClosedError: The run has ended.
        """

    @property
    @abstractmethod
    def long_term_memory(self) -> LongTermMemory:
        """The key's memory sets. The run reads its own changes at once, and keeps all of them or none.

        Raises:
            ConfigError: The job's options name no store and embedding model.
            RunClosedError: The run has ended.
        """

    @property
    @abstractmethod
    def short_term_memory(self) -> ShortTermMemory:
        """Named values that last from one of the key's runs to the next, in Flink's state."""

    @property
    @abstractmethod
    def sensory_memory(self) -> SensoryMemory:
        """Named objects that the actions of this run share. They are dropped when it ends."""

    @property
    @abstractmethod
    def agent_metric_group(self) -> MetricGroup:
        """The group in which the agent reports its own metrics to Flink."""

    @abstractmethod
    def get_resource(self, name: str, type: ResourceType) -> Any:
        """Get a declared model or store. It is built at its first use, and the subtask's keys share it.

        Args:
            name: The name under which it was declared.
            type: Its kind, such as `ResourceType.CHAT_MODEL`.

        Returns:
            A `ChatModel`, `EmbeddingModel`, `Reranker` or `VectorStore`, according to `type`.

        Raises:
            ConfigError: There is no such resource, it cannot be built, or it is a connection, which only
                holds arguments.
            RunClosedError: The job has ended.
        """

    @abstractmethod
    async def durable_execute_async(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a blocking function on a thread, while other keys go on.

        The result is not saved. A run that is tried again, or had not finished before a crash, calls the
        function again.

        Args:
            func: The function. What it raises is raised here.
            *args: Its positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            What the function returns. If that is awaitable, it is awaited first.

        Raises:
            RunClosedError: The run has ended.
        """

    def set_timer(
        self,
        name: str,
        after: timedelta | str | None = None,
        *,
        at: datetime | None = None,
        payload: Any = None,
    ) -> None:
        """Have a `TimerEvent` start a run of this key later. It replaces the key's timer of the same name.

        The timer is kept in Flink's state, and fires once, crashes included. It follows event time: it
        fires before the key's first record that is dated at or after it. Other keys' records do not count.
        If the key is quiet, it fires when as much real time has passed. When a bounded input ends, the
        timers fire whose time has come by the wall clock. Forgetting the key deletes its timers.

        Args:
            name: The timer's name, of 1 to 256 characters. A key has at most 1,000 timers.
            after: How long after this run's time it is due, as a `timedelta` or as text such as `"3d"`.
            at: The event time at which it is due, in place of `after`. It must be after this run's time. A
                time with no zone is in UTC.
            payload: A value for the event: plain JSON, of at most 16 KiB.

        Raises:
            InputError: An argument is malformed or past a limit, or the time is not after this run's.
            ConfigError: No action listens to `TimerEvent`, or `after` is not a duration.
            RunClosedError: The run has ended.

        Example:
            ```python
            from flink_memory import InputEvent, OutputEvent, TimerEvent, action
            from flink_memory.testing import AgentHarness


            class FollowUp:
                @action(InputEvent)
                def heard(self, event, ctx):
                    ctx.set_timer("silence", after="3d")

                @action(TimerEvent)
                def ask(self, event, ctx):
                    ctx.send_event(OutputEvent(f"Still there, {ctx.key}?"))


            with AgentHarness(FollowUp) as job:
                job.send("ada", "Hello")
                job.advance(days=3)
                assert job.outputs == ["Still there, ada?"]
            ```
        """
        raise NotImplementedError

    def cancel_timer(self, name: str) -> bool:
        """Delete one of the key's timers.

        Args:
            name: The name that `set_timer` was given.

        Returns:
            Whether there was such a timer.

        Raises:
            RunClosedError: The run has ended.
        """
        raise NotImplementedError

    def get_action_config_value(self, key: str) -> Any:
        """Read one value of the running action's `config`.

        Args:
            key: The value's name.

        Returns:
            The value, or None if the action has none of that name.
        """
        return self.action_config.get(key)

    def chat_memory(self, *arguments: Any, **options: Any) -> Memory:
        """Open the key's chat history, which is kept in its long-term memory.

        Args:
            *arguments: `session_id`, `token_limit`, `memory_blocks` and `insert_method`, as `Memory` takes
                them.
            **options: The same by name, and the other options of `Memory`.

        Returns:
            The history of that session, or of the key's default session. It is of use for this run only.

        Raises:
            ConfigError: The job has no long-term memory, or an option is wrong.
            InputError: The session's id is empty, or is longer than 256 characters.
            RunClosedError: The run has ended.
        """
        from flink_memory.chat.memory import Memory

        return Memory(self.long_term_memory, *arguments, **options)
