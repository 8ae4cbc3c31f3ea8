"""A chat model that runs in this process, on transformers."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, TypeVar

from flink_memory.errors import ConfigError
from flink_memory.loop import LOOP, on_loop
from flink_memory.models import hub
from flink_memory.models.base import model_name, whole
from flink_memory.models.chat import ChatModel
from flink_memory.models.entailment import DEFAULT_JUDGE, EntailmentModel
from flink_memory.models.generator import Generator
from flink_memory.models.messages import ChatMessage
from flink_memory.models.spans import Span

_T = TypeVar("_T")

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class LocalChatModel(hub.TransformersModel, ChatModel):
    """A chat model that runs in this process. A job file calls it `local`.

    It needs the `local` extra, and is loaded at its first use, once for the process. It decodes greedily
    and answers one call at a time, so use it to try things out, and a served model for throughput. It does
    not enforce a schema, and a call with tools raises `ConfigError`.

    Args:
        model: A name on Hugging Face, or a folder. The model must have a chat template. The default one is a
            download of 3.4 GB.
        max_tokens: The longest reply, unless a call says otherwise.
        device: A torch device, such as `"cpu"`. The default is `"cuda"` if there is one.
        dtype: `"int8"`, `"bfloat16"`, `"float16"` or `"float32"`. `"auto"` is int8 on Linux with an x86 CPU
            that has AVX2 instructions, bfloat16 where the hardware has that, and otherwise float32.
        small: Whether this is a small model, which extracts only declared attributes. By default it is.
        judge: The entailment model that checks what a small model extracts: a name on Hugging Face, or a
            folder. The default one is a download of 580 MB. With None, many more false facts are stored.
        name: The model's name in metrics. The default is `model`.

    Raises:
        ConfigError: An argument is out of range or of the wrong type.

    Example:
        ```python
        from flink_memory import LocalChatModel

        model = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=64, device="cpu")
        ```
    """

    small = True

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        max_tokens: int = 512,
        device: str | None = None,
        dtype: str = "auto",
        small: bool | None = None,
        judge: str | None = DEFAULT_JUDGE,
        name: str | None = None,
    ) -> None:
        self.model = model_name(model, DEFAULT_MODEL)
        super().__init__(name=name or self.model, small=small)
        self.max_tokens: int = whole("max_tokens", max_tokens)
        self._weights = hub.Weights(Generator, self.model, device, hub.number_type(dtype, "int8"))
        self.judge = EntailmentModel(judge, device) if judge and self.small else None

    async def achat(
        self,
        messages: Sequence[ChatMessage],
        *,
        schema: dict[str, Any] | None = None,
        tools: list[dict[str, Any]] | None = None,
        max_tokens: int | None = None,
    ) -> ChatMessage:
        if tools:
            raise ConfigError(
                f"The local model {self.model} cannot call tools. Use a litellm model for them."
            )
        return await self._write(messages, max_tokens or self.max_tokens, None)

    async def astream(self, messages: Sequence[ChatMessage]) -> AsyncIterator[str]:
        pieces: asyncio.Queue[str | None] = asyncio.Queue()

        def send(piece: str) -> None:
            LOOP.call_soon_threadsafe(pieces.put_nowait, piece)

        writing = asyncio.ensure_future(self._write(messages, self.max_tokens, send))
        writing.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            self._count_reply(await writing)
        finally:
            writing.cancel()

    @on_loop
    async def acopy(
        self, messages: Sequence[ChatMessage], labels: Mapping[str, bool], texts: Sequence[str]
    ) -> list[Span]:
        """Internal: the values that the model would copy from some texts, if it answered `label: value`.

        Args:
            messages: The conversation so far, which shows the texts and the form of the answer.
            labels: The labels to try, and for each whether it takes a list of values.
            texts: What the values are copied from.

        Returns:
            The likelier values, each with its label and its probability.

        Raises:
            ModelError: The conversation is longer than the model's context.
        """
        with self._call():
            spans, tokens = await self._run(
                lambda generator, stop: generator.copy(messages, labels, texts, stop)
            )
        self._count_tokens(tokens)
        return spans

    async def _write(
        self, messages: Sequence[ChatMessage], limit: int, send: Callable[[str], object] | None
    ) -> ChatMessage:
        return await self._run(lambda generator, stop: generator.reply(messages, limit, stop, send))

    async def _run(self, work: Callable[[Generator, threading.Event], _T]) -> _T:
        if not self._weights.loaded:
            self.check()
        stop = threading.Event()
        try:
            return await self._weights.run(lambda generator: work(generator, stop))
        finally:
            stop.set()
