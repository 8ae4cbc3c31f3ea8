"""A chat model that runs in this process, on transformers."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from flink_memory.errors import ConfigError, ModelError
from flink_memory.loop import LOOP, on_loop
from flink_memory.models import hub
from flink_memory.models.base import model_name, whole
from flink_memory.models.chat import ChatModel
from flink_memory.models.messages import ChatMessage, MessageRole

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

#: How many prompts stay computed, and how many prompt tokens go through between looks for a cancellation.
_KEPT_PROMPTS, _STRIDE = 3, 256


class LocalChatModel(ChatModel):
    """A chat model that runs in this process. A job file calls it `local`.

    It needs `flink-memory[local]`, and is loaded at its first use, once for the process. It decodes greedily
    and answers one call at a time, so use it to try things out, and a served model for throughput. It does
    not enforce a schema, and a call with tools raises `ConfigError`.

    Args:
        model: A name on Hugging Face, or a folder. The model must have a chat template. The default one is a
            download of 3.4 GB.
        max_tokens: The longest reply, unless a call says otherwise.
        device: A torch device, such as `"cpu"`. The default is `"cuda"` if there is one.
        dtype: `"float32"`, `"bfloat16"` or `"float16"`. `"auto"` is bfloat16 where the hardware has it, and
            otherwise float32.
        small: Whether this is a small model, which extracts only declared attributes. By default it is.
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
        name: str | None = None,
    ) -> None:
        self.model = model_name(model, DEFAULT_MODEL)
        super().__init__(name=name or self.model, small=small)
        self.max_tokens = whole("max_tokens", max_tokens)
        self._weights = hub.Weights(_Generator, self.model, device, hub.number_type(dtype))

    def check(self) -> None:
        hub.require("local", "torch", "transformers")
        hub.check_name(self.model)

    def downloads(self) -> list[str]:
        return hub.downloads(self.model)

    @on_loop
    async def aprepare(self) -> None:
        self.check()
        await self._weights.load()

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
            self._count_tokens(await writing)
        finally:
            writing.cancel()

    async def _write(
        self, messages: Sequence[ChatMessage], limit: int, send: Callable[[str], object] | None
    ) -> ChatMessage:
        if not self._weights.loaded:
            await self.aprepare()
        stop = threading.Event()
        try:
            return await self._weights.run(lambda generator: generator.reply(messages, limit, stop, send))
        finally:
            stop.set()


class _Generator:
    def __init__(self, model: str, device: str | None, dtype: str) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.model = model
        self.tokenizer: Any = hub.pretrained(AutoTokenizer.from_pretrained, model)
        if not self.tokenizer.chat_template:
            raise ConfigError(f"{model} has no chat template. Choose an instruction-tuned model.")
        self.device, number_type = hub.placement(device, dtype)
        load = functools.partial(AutoModelForCausalLM.from_pretrained, dtype=number_type)
        self.network: Any = hub.pretrained(load, model).to(self.device).eval()
        if self.device == "cpu" and number_type is torch.float32:
            hub.pack_linear_layers(self.network)
        # Newer versions of transformers have renamed this argument.
        takes = inspect.signature(self.network.forward).parameters
        self.cache_name = "cache" if "cache" in takes else "past_key_values"
        ends = self.network.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.context = getattr(self.network.config.get_text_config(), "max_position_embeddings", 4096)
        marks = [token.content for token in self.tokenizer.added_tokens_decoder.values()]
        self.marks = re.compile("|".join(re.escape(mark) for mark in marks if mark.strip()[1:]) or "(?!)")
        #: Recent prompts, oldest first: their tokens, and the attention cache that belongs to them.
        self.kept: list[tuple[list[int], Any]] = []

    def prompt(self, messages: Sequence[ChatMessage]) -> list[int]:
        """Tokens in which only the template's own marks are special: one inside a text is split in two."""
        turns = [
            {
                "role": message.role.value,
                "content": self.marks.sub(
                    lambda mark: f"{mark[0][0]}\u200b{mark[0][1:]}",
                    message.content.encode(errors="replace").decode(),
                ),
            }
            for message in messages
        ]
        text = self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.tokenizer.encode(text, add_special_tokens=False)

    def reply(
        self,
        messages: Sequence[ChatMessage],
        limit: int,
        stop: threading.Event,
        send: Callable[[str], object] | None,
    ) -> ChatMessage:
        prompt = self.prompt(messages)
        if len(prompt) >= self.context:
            raise ModelError(
                f"The prompt has {len(prompt):,} tokens, and {self.model} takes {self.context:,}. "
                "Send shorter texts, or choose a model with a longer context."
            )
        written: list[int] = []
        reason, sent = "length", 0
        for token in self._continue(prompt, min(limit, self.context - len(prompt)), stop):
            if token in self.ends:
                reason = "stop"
                continue
            written.append(token)
            # A token may be part of a character, which is sent once it is whole.
            if send and not (text := self._text(written)).endswith("\ufffd") and text[sent:]:
                send(text[sent:])
                sent = len(text)
        text = self._text(written)
        if send and text[sent:]:
            send(text[sent:])
        usage = {"finish_reason": reason, "prompt_tokens": len(prompt), "completion_tokens": len(written)}
        return ChatMessage(MessageRole.ASSISTANT, text, extra_args=usage)

    def _text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _continue(self, prompt: list[int], limit: int, stop: threading.Event) -> Iterator[int]:
        """Greedy tokens, up to and with the end mark.

        A step on a CPU takes as long for a few tokens as for one, and replies often copy from the prompt.
        So each step also tries a guess taken from the prompt, and keeps as much of it as was right.
        """
        tokens = list(prompt)
        done, cache = self._recall(prompt)
        while len(prompt) - done > _STRIDE and not stop.is_set():
            self._step(prompt[done : done + _STRIDE], cache, 1)
            done += _STRIDE
        finished = False
        while not finished and not stop.is_set():
            guess = _guess(tokens) if len(tokens) > len(prompt) and _can_rewind(cache) else []
            chosen = self._step(tokens[done:] + guess, cache, len(guess) + 1)
            computed = len(tokens) + len(guess)
            for token, guessed in zip(chosen, [*guess, None], strict=True):
                tokens.append(token)
                yield token
                finished = token in self.ends or len(tokens) - len(prompt) >= limit
                if finished or token != guessed:
                    break
            done = len(tokens) - 1
            if computed > done:
                cache.crop(done - computed)
        if done and _can_rewind(cache):
            self.kept = [*self.kept, (tokens[:done], cache)][-_KEPT_PROMPTS:]

    def _recall(self, prompt: list[int]) -> tuple[int, Any]:
        """How many of the prompt's tokens are computed already, and their cache."""
        from transformers import DynamicCache

        shared = [_common_length(tokens, prompt[:-1]) for tokens, _ in self.kept]
        if shared:
            best = shared.index(max(shared))
            # A prompt of another kind shares only the template's opening, and leaves this one alone.
            if shared[best] >= min(len(self.kept[best][0]) / 2, 128):
                tokens, cache = self.kept.pop(best)
                if shared[best] < len(tokens):
                    cache.crop(shared[best] - len(tokens))
                return shared[best], cache
        return 0, DynamicCache(config=self.network.config)

    def _step(self, tokens: list[int], cache: Any, wanted: int) -> list[int]:
        import torch

        with torch.inference_mode():
            ids = torch.tensor([tokens], device=self.device)
            logits = self.network(input_ids=ids, logits_to_keep=wanted, **{self.cache_name: cache}).logits
            return logits[0, -wanted:].argmax(-1).tolist()


def _can_rewind(cache: Any) -> bool:
    """Only full attention keeps every past token; sliding windows and recurrent layers do not."""
    return all(type(layer).__name__ == "DynamicLayer" for layer in cache.layers)


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _guess(tokens: list[int]) -> list[int]:
    """What followed the last token when it was last seen."""
    for index in range(len(tokens) - 2, max(len(tokens) - 256, -1), -1):
        if tokens[index] == tokens[-1]:
            return tokens[index + 1 : index + 4]
    return []
