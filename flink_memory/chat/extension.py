"""`AgentMemoryExtension`: replies that have a key's memory in the prompt, and learn from the turn."""

from __future__ import annotations

import contextlib
import enum
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flink_memory.chat import inline, recall, tools
from flink_memory.chat.memory_tags import tagged, without_tagged
from flink_memory.chat.memory_tools import MemoryTools
from flink_memory.chat.messages import latest_exchange, with_content, with_system
from flink_memory.chat.tools import Tool
from flink_memory.errors import ConfigError, ExtractionError, InputError, ModelError, is_outage
from flink_memory.loop import blocking, on_loop
from flink_memory.memory.chat_api import (
    ExtractionOptions,
    KeyForgottenError,
    SingleGenerationSession,
    bullet,
    chat_model_of,
    dated_item,
    learn,
    mask_of,
    read_proposals,
    session_of,
    settings_of,
    speaker,
    with_mask,
)
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.types.facts import Extraction, KnownFact, Statement
from flink_memory.memory.types.limits import MAX_TEXT, checked_count, checked_message, checked_text
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.memory.types.times import local_time
from flink_memory.models.chat import ChatModel, blocking_stream
from flink_memory.models.messages import ChatMessage, MessageRole, as_messages
from flink_memory.models.surrogates import well_formed
from flink_memory.models.usage import purpose

log = logging.getLogger(__name__)

Messages = Sequence[ChatMessage | str] | ChatMessage | str
_TOO_LONG = '{"error": "The result is too long. Ask for less."}'
_USE_TOOLS = "Before a task that needs background which you lack, look for it with find_memories."


class MemoryExtractionMode(str, enum.Enum):
    """How an `AgentMemoryExtension` learns from a turn.

    Attributes:
        INLINE: One model call gives both the reply and the facts. A turn is handled out of band instead if
            it is streamed, if the model is a small one, if several people have spoken since the last
            reply, or if the facts are unreadable or not in the user's words.
        OUT_OF_BAND: The reply goes first, and a background task extracts the facts. In a job, the task
            survives a crash.
        DISABLED: Memory is only read.
    """

    INLINE = "inline"
    OUT_OF_BAND = "out_of_band"
    DISABLED = "disabled"


@dataclass
class _Turn:
    messages: list[ChatMessage]
    #: The last reply and what users have said since, masked.
    exchange: list[ChatMessage]
    #: What they have said, if it is one statement: by one speaker, and on one day.
    statement: Statement | None
    tools: MemoryTools
    #: The recalled memories, marked as data.
    memory_prompt: str
    #: The key's own facts, which come first there, in the order of their numbers.
    known: list[KnownFact]


class AgentMemoryExtension:
    """Replies to a conversation with a key's memories in the prompt, and learns from what the user said.

    The prompt gets every pinned item, and then the best matches for the user's words that fit. The extension
    keeps no history: pass it the messages from `Memory.get` for that. It is bound to the key of its set, so
    in an action make one for each run. Each method that waits has a blocking form, such as `chat`, and an
    awaitable one, such as `achat`.

    Args:
        memory_set: The set to recall from and to learn into. Its `redact` option masks every message before
            a model sees it.
        chat_model: A `ChatModel`, or the name of a chat model setup. By default it is the memory's own.
        extraction_mode: A `MemoryExtractionMode`, or its name. A read-only set implies `DISABLED`.
        min_reusability: Facts scored below this, from 0 to 10, are neither saved nor recalled. Pinned and
            unscored facts pass.
        shared_set: A set with `scope="agent"` to recall from as well, got from the same key's memory. Unless
            it is read-only, the model may save knowledge there, **which other keys will read**.
        tools: Plain or async functions that the model may call. The signature gives the schema, and the
            docstring the description. Bad arguments and an `InputError` go back to the model; any other
            exception reaches the caller.
        memory_tools: Whether `chat` offers the model `find_memories`, `save_memory`, `forget_memory` and,
            with `shared_set`, `save_shared_memory`. With learning disabled it offers only the first, and a
            small model gets none.
        max_tool_rounds: After this many rounds of tool calls, the model is asked once more without tools.
        token_limit: The most tokens for the memories in the prompt. Pinned items go in even past it.

    Attributes:
        memory_set (MemorySet): The set that it recalls from and learns into.
        shared_set (MemorySet | None): The shared set, if there is one.
        chat_model (ChatModel): The model that replies.
        extraction_mode (MemoryExtractionMode): The mode that is in effect.
        min_reusability (int): The lowest score of a fact that is saved or recalled.

    Raises:
        ConfigError: There is no chat model, or a set, the mode, `min_reusability` or a tool is not valid.
        InputError: `max_tool_rounds` or `token_limit` is not a whole number of 0 or more.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import AgentMemoryExtension, MemoryClient
        from flink_memory.testing import HashingEmbedder, ScriptedChatModel

        facts = [{"attribute": "city", "value": "Graz"}]
        model = ScriptedChatModel({"reply": "Enjoy Graz!", "facts": facts})
        with MemoryClient(mkdtemp(), HashingEmbedder(), model) as client:
            profile = client.for_key("customer-1").get_memory_set("profile")
            reply = AgentMemoryExtension(profile).chat("I have moved to Graz")

            assert reply.content == "Enjoy Graz!"
            assert [item.text for item in profile.get()] == ["city: Graz"]
        ```
    """

    def __init__(
        self,
        memory_set: MemorySet,
        chat_model: ChatModel | str | None = None,
        extraction_mode: MemoryExtractionMode | str = MemoryExtractionMode.INLINE,
        min_reusability: int = 0,
        *,
        shared_set: MemorySet | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        memory_tools: bool = True,
        max_tool_rounds: int = 5,
        token_limit: int = 1000,
    ) -> None:
        if not isinstance(memory_set, MemorySet):
            raise ConfigError("memory_set is a MemorySet, from long_term_memory.get_memory_set(name).")
        if shared_set is not None and not (
            isinstance(shared_set, MemorySet)
            and shared_set.scope == "agent" != memory_set.scope
            and session_of(shared_set).key == session_of(memory_set).key
        ):
            raise ConfigError("shared_set is a set with scope='agent', beside the same key's own memory_set.")
        if min_reusability not in range(11):
            raise ConfigError("min_reusability is a whole number from 0 to 10.")
        modes = MemoryExtractionMode.__members__
        mode = str(getattr(extraction_mode, "value", extraction_mode)).upper().replace("-", "_")
        if mode not in modes:
            raise ConfigError(f"extraction_mode is one of {', '.join(modes)}; not {extraction_mode!r}.")
        self.memory_set = memory_set
        self.shared_set = shared_set
        self.extraction_mode = MemoryExtractionMode.DISABLED if memory_set.read_only else modes[mode]
        self.min_reusability = min_reusability
        self._mask = mask_of(memory_set, shared_set)
        self._engine = session_of(memory_set).engine
        self.chat_model = chat_model_of(self._engine, chat_model)
        self._given_model = chat_model
        self._own_tools = [Tool(function) for function in tools]
        self._offer_memory_tools = memory_tools and not self.chat_model.small
        self._max_tool_rounds = checked_count(max_tool_rounds, "max_tool_rounds")
        self._token_limit = checked_count(token_limit, "token_limit")
        self._learning_enabled = self.extraction_mode is not MemoryExtractionMode.DISABLED

    @on_loop
    async def achat(self, messages: Messages, metadata: Mapping[str, Any] | None = None) -> ChatMessage:
        """Reply to a conversation, running any tools that the model calls on the way.

        Facts are learned only from what the user has said since the last reply. That reply helps the model
        to understand a short answer, and each message's `name` and `at` say whose fact it is, and from when.

        Args:
            messages: One message or the whole conversation. Each is a `ChatMessage`, a user's text, or a
                dictionary with `role` and `content`. What the user has said since the last reply is at most
                100,000 characters in all.
            metadata: Metadata for the facts that are learned from this turn.

        Returns:
            The model's final reply, which has no tool calls.

        Raises:
            InputError: There is no message, or a message or the metadata is malformed or too long.
            ModelError: A model failed, or the reply was empty.
            ConfigError: Two tools have the same name.
        """
        turn = await self._begin(messages, metadata)
        with_facts = (
            self.extraction_mode is MemoryExtractionMode.INLINE
            and not self.chat_model.small
            and turn.statement is not None
        )
        answer, extraction = await self._run_tool_rounds(turn, with_facts), None
        if with_facts:
            reply, facts = inline.read(answer)
            if reply is None:
                answer = await self._ask(turn, with_facts=False, offered={})
            else:
                answer, extraction = with_content(answer, reply), self._checked_facts(turn, facts)
            if extraction is None:
                self._engine.metrics.count("chat.inline_fallbacks")
        if not answer.content.strip():
            raise ModelError(f"The model {self.chat_model.name} gave no reply.")
        await self._learn(turn, extraction)
        return answer.model_copy(update={"tool_calls": []})

    async def astream(
        self, messages: Messages, metadata: Mapping[str, Any] | None = None
    ) -> AsyncIterator[str]:
        """Reply to a conversation piece by piece, for use with `async for`.

        The model is offered no tools. Unless learning is disabled, facts are extracted out of band once the
        stream has ended or been closed.

        Args:
            messages: The conversation, as for `chat`.
            metadata: Metadata for the facts that are learned from this turn.

        Yields:
            The pieces of the reply's text.

        Raises:
            InputError: There is no message, or a message or the metadata is malformed or too long.
            ModelError: A model failed.
        """
        turn = await self._begin(messages, metadata)
        pieces: Any = self.chat_model.astream(with_system(turn.messages, turn.memory_prompt))
        try:
            async with contextlib.aclosing(pieces):
                while True:
                    with purpose("reply"):  # Not across the yield, where the caller's own code runs.
                        piece = await anext(pieces, None)
                    if piece is None:
                        break
                    yield piece
        except GeneratorExit:
            await self._learn(turn, None)
            raise
        await self._learn(turn, None)

    def tools(self) -> list[dict[str, Any]]:
        """Describe the tools, for a tool loop of your own. Run the model's calls with `call_tool`.

        Returns:
            The memory tools, whatever `memory_tools` says, and then your own. Each is a function-calling
                schema in OpenAI's form.

        Raises:
            ConfigError: Two tools have the same name.
        """
        return [tool.schema() for tool in self._toolbox(self._memory_tools(None, {}), True).values()]

    @on_loop
    async def acall_tool(self, call: Mapping[str, Any]) -> ChatMessage:
        """Run one tool call of a model, for a tool loop of your own.

        `chat` checks that the user really said a value that the model saves. This method has no conversation
        to check against, and saves the value as given.

        Args:
            call: One of a reply's `tool_calls`: a dictionary with an `id`, and a `function` that has `name`
                and `arguments`.

        Returns:
            The message with the role `tool` to send back to the model. For an unknown tool or bad arguments,
                it says what was wrong.

        Raises:
            ConfigError: Two tools have the same name.
        """
        return await self._result(self._toolbox(self._memory_tools(None, {}), True), call)

    chat = blocking(achat)
    call_tool = blocking(acall_tool)

    def stream(self, messages: Messages, metadata: Mapping[str, Any] | None = None) -> Iterator[str]:
        """Reply to a conversation piece by piece. This is the blocking form of `astream`.

        The model is offered no tools. Unless learning is disabled, facts are extracted out of band once the
        stream has ended or been closed.

        Args:
            messages: The conversation, as for `chat`.
            metadata: Metadata for the facts that are learned from this turn.

        Yields:
            The pieces of the reply's text.

        Raises:
            InputError: There is no message, or a message or the metadata is malformed or too long.
            ModelError: A model failed.
        """
        return blocking_stream(partial(AgentMemoryExtension.astream, metadata=metadata))(self, messages)

    # Replying

    @on_loop
    async def _begin(self, given: Messages, metadata: Mapping[str, Any] | None) -> _Turn:
        messages = [self._mask.message(checked_message(message)) for message in as_messages(given)]
        if not messages:
            raise InputError("There is nothing to reply to. Pass at least one message.")
        session = await SingleGenerationSession.begin(session_of(self.memory_set))
        now = local_time(session.now, session.offset)
        exchange = latest_exchange(messages, now)
        spoken = [message for message in exchange if message.role == MessageRole.USER]
        said = checked_text("\n".join(m.content for m in spoken), "What the user said since the last reply")
        memory = self._memory_tools(session, checked_metadata(metadata))
        memory.source_texts = [without_tagged(m.content) for m in messages if m.role == MessageRole.USER]
        query = said or next(reversed(memory.source_texts), "")
        memory.recalled = await recall.recall(memory.sets, query, self._token_limit, self.min_reusability)

        # Only the key's own facts have numbers, by which a model can propose to replace them.
        facts = [item for item in memory.recalled if item.fact_value]
        if memory.shared:
            own = {item.id for item in await memory.own.aget([fact.id for fact in facts])}
            facts = [fact for fact in facts if fact.id in own]
        lines = [f"{n}. [{item.attribute or 'note'}] {dated_item(item)}" for n, item in enumerate(facts, 1)]
        lines += [bullet(dated_item(item)) for item in memory.recalled if item not in facts]
        known = [KnownFact(item.id, item.text, item.attribute, item.subject or "user") for item in facts]
        statement = None
        if len(spoken) == 1:
            statement = Statement(
                said, spoken[0].at or now, speaker({"speaker": spoken[0].name}, session.key)
            )
        return _Turn(messages, exchange, statement, memory, tagged({"recalled": "\n".join(lines)}), known)

    async def _run_tool_rounds(self, turn: _Turn, with_facts: bool) -> ChatMessage:
        """Run the model's tool calls, until it answers. After the last round it is offered no tools."""
        toolbox = self._toolbox(turn.tools, self._offer_memory_tools)
        own = {tool.name for tool in self._own_tools}
        for _ in range(self._max_tool_rounds if toolbox else 0):
            answer = await self._ask(turn, with_facts=with_facts, offered=toolbox)
            if not answer.tool_calls:
                return answer
            # A provider needs its own reasoning back, unchanged.
            shown = self._mask.message(answer).model_copy(update={"extra_args": answer.extra_args})
            turn.messages.append(shown)
            for call in answer.tool_calls:
                turn.messages.append(result := await self._result(toolbox, call))
                if result.extra_args["name"] in own and turn.tools.source_texts is not None:
                    turn.tools.source_texts.append(result.content)
        return await self._ask(turn, with_facts=with_facts, offered={})

    async def _ask(self, turn: _Turn, *, with_facts: bool, offered: dict[str, Tool]) -> ChatMessage:
        options: dict[str, Any] = {}
        parts = []
        if offered:
            options["tools"] = [tool.schema() for tool in offered.values()]
            parts += [_USE_TOOLS] if self._offer_memory_tools else []
        if with_facts and turn.statement:
            settings = settings_of(self.memory_set)
            options["schema"] = inline.schema(settings)
            sharing = self._extraction_options().shared_set is not None
            parts.append(inline.instructions(turn.statement, settings, sharing))
        system = "\n\n".join(filter(None, [*parts, turn.memory_prompt]))
        with purpose("reply"):
            return await self.chat_model.achat(list(with_system(turn.messages, system)), **options)

    async def _result(self, toolbox: dict[str, Tool], call: Mapping[str, Any]) -> ChatMessage:
        function = call.get("function")
        name = str(function.get("name")) if isinstance(function, Mapping) else ""
        try:
            result = await tools.run(toolbox, call)
        except KeyForgottenError:
            result = '{"error": "This user\'s memory has just been erased."}'
        # Memories were masked when they were saved, and a mask could spoil their ids.
        if any(tool.name == name for tool in self._own_tools):
            result = _TOO_LONG if len(result) > MAX_TEXT else self._mask.text(well_formed(result))
        return ChatMessage(
            MessageRole.TOOL, result, extra_args={"tool_call_id": call.get("id"), "name": name}
        )

    def _memory_tools(self, session: SingleGenerationSession | None, metadata: dict[str, Any]) -> MemoryTools:
        own, shared = self.memory_set, self.shared_set and with_mask(self.shared_set, self._mask)
        if session:
            own, shared = session.bind(own), shared and session.bind(shared)
        return MemoryTools(own, shared, self.min_reusability, metadata)

    def _toolbox(self, memory: MemoryTools, with_memory: bool) -> dict[str, Tool]:
        functions = memory.functions(writing=self._learning_enabled) if with_memory else []
        listed = [*map(Tool, functions), *self._own_tools]
        toolbox = {tool.name: tool for tool in listed}
        if len(toolbox) < len(listed):
            raise ConfigError("Two tools have the same name. Rename one of your functions.")
        return toolbox

    # Learning

    def _checked_facts(self, turn: _Turn, facts: Any) -> Extraction | None:
        """The facts without echoes, or None if a call that only extracts should decide."""
        assert turn.statement is not None
        try:
            extraction = read_proposals(facts, [turn.statement], turn.known, self.memory_set.attributes)
        except ExtractionError:
            return None
        user_words = recall.UserWords(turn.statement.text, turn.tools.recalled)
        fresh = [proposal for proposal in extraction.proposals if not user_words.is_echo(proposal)]
        self._engine.metrics.count("chat.echoes", len(extraction.proposals) - len(fresh))
        return replace(extraction, proposals=fresh) if all(map(user_words.confirms, fresh)) else None

    @on_loop
    async def _learn(self, turn: _Turn, extraction: Extraction | None) -> None:
        # A request to forget something usually says what, and must not teach it again.
        if not self._learning_enabled or not turn.exchange or turn.tools.asked_to_forget:
            return
        own, said, metadata = turn.tools.own, turn.exchange, turn.tools.metadata
        with contextlib.suppress(KeyForgottenError):
            if extraction is not None:
                await learn(own, said, metadata, self._extraction_options(), extraction=extraction)
            elif own.scope == "entity" and (options := self._background_options()):
                await learn(own, said, metadata, options, background=True)
            else:
                await self._learn_now(own, said, metadata)

    async def _learn_now(self, own: MemorySet, said: list[ChatMessage], metadata: dict[str, Any]) -> None:
        """For a model that no task could find again, and for a shared set, in which no text can wait."""
        try:
            await learn(own, said, metadata, self._extraction_options(), model=self.chat_model)
        except ModelError as error:
            if own.scope != "entity" or (self._engine.waits_for_models and is_outage(error)):
                raise
            log.warning("Extraction failed, so the set %r keeps the text as given. %s", own.name, error)
            for message in (message for message in said if message.role == MessageRole.USER):
                named = {"speaker": message.name} if message.name else {}
                failed = {**named, **metadata, "extraction_failed": True}
                await own.aadd(message.content, failed, infer=False, at=message.at)

    def _extraction_options(self) -> ExtractionOptions:
        shared = self.shared_set.name if self.shared_set and not self.shared_set.read_only else None
        return ExtractionOptions(min_reusability=self.min_reusability, shared_set=shared)

    def _background_options(self) -> ExtractionOptions | None:
        """A task can only name its model: the reply's setup if that is known, or else the memory's own."""
        given = self._given_model
        name = given if isinstance(given, str | None) else given.setup_name
        return replace(self._extraction_options(), model=name) if self._engine.chat_models(name) else None
