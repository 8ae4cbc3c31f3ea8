"""The base of all chat models."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.loop import Lease, blocking, inside, on_loop, wait
from flink_memory.models.base import Model, flag, in_thread
from flink_memory.models.entailment import EntailmentModel
from flink_memory.models.messages import ChatMessage, MessageRole, as_messages

#: The model whose call is under way, so that a call to `super().achat` is not counted twice.
_calling: ContextVar[ChatModel | None] = ContextVar("calling", default=None)


class ChatModel(Model):
    """The base class of chat models.

    To add your own, implement either `achat` or `chat`. The other comes with it, and a blocking `chat` is run
    on a thread. Your method takes the messages, and is passed only those of `schema`, `tools` and
    `max_tokens` that it accepts. It may return a plain string. To stream, also implement `astream` or
    `stream`.

    Raise `ModelUnavailableError` when your service is down, so that a job waits for it. The memory receives
    any error that is not of this package as a `ModelError`. Its calls are counted in `metrics`.

    Args:
        name: The model's name in metrics and errors. The default is the name of the class.
        small: Whether this is a small model. The default is the class's own `small`.
        judge: For a small model, an entailment model that checks what it extracts: a name on Hugging Face,
            or a folder. It runs in this process, and needs the `local` extra. By default there is none.

    Attributes:
        small: Whether this is a small model, which extracts only declared attributes, and writes them as
            lines instead of JSON.
        max_tokens: The longest reply that the model is set up for, or None. Where it is given, the memory
            asks for no other length.
        context_tokens: How many tokens the model's context holds, or None if there is room for anything that
            the memory asks. Summaries are fitted to it.
        setup_name: The name under which a job declared the model, or None. A background task finds the model
            by it after a restore.

    Raises:
        ConfigError: `small` is neither true nor false.

    Example:
        ```python
        from flink_memory import ChatMessage, ChatModel


        class Echo(ChatModel):
            async def achat(self, messages):
                return messages[-1].content


        assert Echo().chat([ChatMessage("user", "Hello")]).content == "Hello"
        ```
    """

    small: bool = False
    max_tokens: int | None = None
    context_tokens: int | None = None
    judge: EntailmentModel | None = None
    """Internal: the model that the argument `judge` names."""

    def __init__(
        self, *, name: str | None = None, small: bool | None = None, judge: str | None = None
    ) -> None:
        if name is not None:
            self.name = name
        if small is not None:
            self.small = flag("small", small)
        if judge and self.small:
            self.judge = EntailmentModel(judge)

    def check(self) -> None:
        if self.judge:
            self.judge.check()

    def downloads(self) -> list[str]:
        return self.judge.downloads() if self.judge else []

    async def aprepare(self) -> None:
        if self.judge:
            await self.judge.aprepare()

    def _count_reply(self, reply: ChatMessage) -> None:
        usage = reply.extra_args
        self._count_tokens(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0)

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        own = vars(cls)
        twins: dict[str, Any] = {}
        if "achat" in own or "chat" in own:
            twins["achat"] = _served(own.get("achat") or in_thread(own["chat"]))
            twins["chat"] = own.get("chat") or blocking(twins["achat"])
        if "astream" in own or "stream" in own:
            twins["astream"] = _served_stream(own.get("astream") or _stream_in_thread(own["stream"]))
            twins["stream"] = own.get("stream") or blocking_stream(twins["astream"])
        for name, method in twins.items():
            setattr(cls, name, method)

    async def achat(
        self,
        messages: Sequence[ChatMessage],
        *,
        schema: dict[str, Any] | None = None,
        tools: list[dict[str, Any]] | None = None,
        max_tokens: int | None = None,
    ) -> ChatMessage:
        """Get the model's next turn in a conversation.

        Args:
            messages: The conversation so far, oldest first. A lone message, a lone text, and dicts in
                OpenAI's form are accepted too.
            schema: A JSON schema for the reply. It is enforced only where the model can do that, which
                beside `tools` few can, so describe the reply in the prompt too.
            tools: The functions that the model may ask to call, as schemas in OpenAI's form.
            max_tokens: The longest reply, in tokens. The default is the model's own.

        Returns:
            The reply, with the role `assistant`.

        Raises:
            InputError: `messages` holds something that is not a message.
            ConfigError: The model is not set up for this call, as when it lacks an API key or cannot call
                tools.
            ModelUnavailableError: The model is down, is over its rate limit, or refuses the key.
            ModelError: The call failed for another reason.
        """
        raise ConfigError(f"{type(self).__name__} must implement achat or chat.")

    chat = blocking(achat)

    async def astream(self, messages: Sequence[ChatMessage]) -> AsyncIterator[str]:
        """Get the text of the model's next turn in pieces, as it is written.

        A model that cannot stream gives the whole text as one piece.

        Args:
            messages: The conversation so far, as for `achat`.

        Yields:
            The next piece of the text.

        Raises:
            ModelError: The call failed. Pieces may have been given before that.
        """
        yield (await self.achat(messages)).content

    def stream(self, messages: Sequence[ChatMessage]) -> Iterator[str]:
        """The blocking twin of `astream`.

        Args:
            messages: The conversation so far, as for `achat`.

        Yields:
            The next piece of the text.

        Raises:
            ModelError: The call failed. Pieces may have been given before that.
        """
        return blocking_stream(ChatModel.astream)(self, messages)


def _as_messages(messages: Any) -> list[ChatMessage]:
    """Here a dictionary with no role is the user's."""
    turns = [messages] if isinstance(messages, dict) else messages
    if isinstance(turns, list | tuple):
        turns = [{"role": "user", **turn} if isinstance(turn, dict) else turn for turn in turns]
    return as_messages(turns)


def _served(method: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(method).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unwanted = set() if takes_all else {"schema", "tools", "max_tokens"} - set(parameters)

    @on_loop
    @functools.wraps(method)
    async def achat(self: ChatModel, messages: Any, **options: Any) -> ChatMessage:
        messages = _as_messages(messages)
        options = {name: value for name, value in options.items() if name not in unwanted}
        outermost = _calling.get() is not self
        token = _calling.set(self)
        try:
            with self._call() if outermost else nullcontext():
                reply = await method(self, messages, **options)
                if reply is None:
                    raise TypeError("A chat model returns a ChatMessage or text.")
                if not isinstance(reply, ChatMessage):
                    reply = ChatMessage(MessageRole.ASSISTANT, reply)
        finally:
            _calling.reset(token)
        if outermost:
            self._count_reply(reply)
        return reply

    return achat


@on_loop
async def _next(pieces: Any) -> str | None:
    return await anext(pieces, None)


@on_loop
async def _close(pieces: Any) -> None:
    await pieces.aclose()


def _served_stream(method: Callable[..., Any]) -> Callable[..., AsyncIterator[str]]:
    @functools.wraps(method)
    async def astream(self: ChatModel, messages: Any) -> AsyncIterator[str]:
        pieces = method(self, _as_messages(messages))
        # On the loop, its owner holds a lease already, and the last one must not be released there.
        with nullcontext() if inside() else Lease(), self._call():
            try:
                while (piece := await _next(pieces)) is not None:
                    yield piece
            finally:
                await _close(pieces)

    return astream


def blocking_stream(method: Callable[..., Any]) -> Callable[..., Iterator[str]]:
    def stream(self: ChatModel, messages: Any) -> Iterator[str]:
        pieces = method(self, messages)
        with nullcontext() if inside() else Lease():
            try:
                while (piece := wait(_next(pieces))) is not None:
                    yield piece
            finally:
                wait(_close(pieces))

    return stream


def _stream_in_thread(method: Callable[..., Any]) -> Callable[..., AsyncIterator[str]]:
    async def astream(self: ChatModel, messages: Any) -> AsyncIterator[str]:
        pieces: Iterator[str | None] = iter(method(self, messages))
        while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            yield piece

    return astream
