"""Runs a loaded language model: its prompts, its cache of earlier prompts, and its decoding."""

from __future__ import annotations

import functools
import inspect
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.models import hub, int8
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.providers.failures import TooLongError
from flink_memory.models.spans import Span, SpanSearch

#: How many prompts stay computed, and how many prompt tokens go through between looks for a cancellation.
_KEPT_PROMPTS, _STRIDE = 3, 128


class Generator:
    def __init__(self, model: str, device: str | None, dtype: str) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.model = model
        self.tokenizer: Any = hub.pretrained(AutoTokenizer.from_pretrained, model)
        if not self.tokenizer.chat_template:
            raise ConfigError(f"{model} has no chat template. Choose an instruction-tuned model.")
        self.network, self.device = hub.network(AutoModelForCausalLM, model, device, dtype)
        #: In float32, the attention cache of one prompt can take a quarter as much memory as int8 weights.
        self.cache_type = torch.bfloat16 if dtype in ("auto", "int8") else getattr(torch, dtype)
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
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        if len(tokens) >= self.context:
            raise TooLongError(
                f"The prompt has {len(tokens):,} tokens, and {self.model} takes {self.context:,}. "
                "Send shorter texts, or choose a model with a longer context."
            )
        return tokens

    def copy(
        self,
        messages: Sequence[ChatMessage],
        labels: Mapping[str, bool],
        texts: Sequence[str],
        stop: threading.Event,
    ) -> tuple[list[Span], int]:
        """The spans, and the length of the prompt."""
        prompt = self.prompt(messages)
        done, cache = self._begin(prompt, stop)
        if stop.is_set():
            return [], len(prompt)
        trunk = prompt[done:]

        def step(branches: list[list[int]]) -> Sequence[Any]:
            nonlocal trunk
            rest, trunk = trunk, []
            if _can_rewind(cache):
                return self._branches(rest, branches, cache)
            opening = [self._probabilities(rest, cache, 1)] if rest else []
            return opening + [self._probabilities(b, deepcopy(cache), len(b)) for b in branches]

        spans = SpanSearch(self.tokenizer, self.ends - {None}, texts).run(labels, step)
        self._keep(prompt, cache)
        return spans, len(prompt)

    def _branches(self, trunk: list[int], branches: list[list[int]], cache: Any) -> Sequence[Any]:
        """One step for the rest of a prompt, which stays in the cache, and branches that see only it."""
        import torch

        done = cache.get_seq_length()
        fork, own = done + len(trunk), sum(map(len, branches))
        tokens, positions = list(trunk), list(range(done, fork))
        sees = torch.ones(len(trunk) + own, fork + own, dtype=torch.bool).tril(done)
        for branch in branches:
            sees[len(tokens) : len(tokens) + len(branch), fork : done + len(tokens)] = False
            tokens += branch
            positions += range(fork, fork + len(branch))
        probabilities = self._probabilities(
            tokens,
            cache,
            own + bool(trunk),
            position_ids=torch.tensor([positions], device=self.device),
            attention_mask=sees[None, None].to(self.device),
        )
        cache.crop(-own)
        return probabilities.split([1] * bool(trunk) + [len(branch) for branch in branches])

    def _probabilities(self, tokens: list[int], cache: Any, wanted: int, **inputs: Any) -> Any:
        return self._logits(tokens, cache, wanted, **inputs).float().softmax(-1).cpu()

    def reply(
        self,
        messages: Sequence[ChatMessage],
        limit: int,
        stop: threading.Event,
        send: Callable[[str], object] | None,
    ) -> ChatMessage:
        prompt = self.prompt(messages)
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
        done, cache = self._begin(prompt, stop)
        finished = False
        while not finished and not stop.is_set():
            guess = _guess(tokens) if len(tokens) > len(prompt) and _can_rewind(cache) else []
            chosen = self._logits(tokens[done:] + guess, cache, len(guess) + 1).argmax(-1).tolist()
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
        self._keep(tokens[:done], cache)

    def _begin(self, prompt: list[int], stop: threading.Event) -> tuple[int, Any]:
        """Compute all but the end of a prompt. Returns how many tokens are done, and their cache."""
        done, cache = self._recall(prompt)
        while len(prompt) - done > _STRIDE and not stop.is_set():
            self._logits(prompt[done : done + _STRIDE], cache, 1)
            done += _STRIDE
            int8.trim_heap()
        return done, cache

    def _keep(self, tokens: list[int], cache: Any) -> None:
        if tokens and _can_rewind(cache):
            self.kept = [*self.kept, (tokens, cache)][-_KEPT_PROMPTS:]
        int8.trim_heap()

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
        cache = DynamicCache(config=self.network.config)
        if _can_rewind(cache):
            cache.layers = [_buffered_layer()(len(prompt), self.cache_type) for _ in cache.layers]
        return 0, cache

    def _logits(self, tokens: list[int], cache: Any, wanted: int, **inputs: Any) -> Any:
        import torch

        with torch.inference_mode():
            ids = torch.tensor([tokens], device=self.device)
            inputs[self.cache_name] = cache
            return self.network(input_ids=ids, logits_to_keep=wanted, **inputs).logits[0, -wanted:]


def _can_rewind(cache: Any) -> bool:
    """Only full attention keeps every past token; sliding windows and recurrent layers do not."""
    return all(type(layer).__name__ in ("DynamicLayer", "BufferedLayer") for layer in cache.layers)


@functools.cache
def _buffered_layer() -> type:
    from transformers.cache_utils import DynamicLayer

    class BufferedLayer(DynamicLayer):
        """Appends in place. transformers' own layer copies the whole cache in every step."""

        keys: Any
        values: Any

        def __init__(self, expected: int, number_type: Any) -> None:
            super().__init__()
            self.expected, self.number_type = expected, number_type
            self.buffer: Any = None

        def update(self, key_states: Any, value_states: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
            start, new = self.get_seq_length(), (key_states, value_states)
            end = start + key_states.shape[-2]
            if self.buffer is None or end > self.buffer[0].shape[-2]:
                size = max(end, self.expected) + max(end // 8, _STRIDE)
                self.buffer = [
                    part.new_empty(*part.shape[:2], size, part.shape[3], dtype=self.number_type)
                    for part in new
                ]
                if start:
                    self._write(0, self.keys, self.values)
            self._write(start, *new)
            self.is_initialized, self.device = True, key_states.device
            return self.keys.to(key_states.dtype), self.values.to(value_states.dtype)

        def _write(self, start: int, keys: Any, values: Any) -> None:
            end = start + keys.shape[-2]
            self.buffer[0][..., start:end, :], self.buffer[1][..., start:end, :] = keys, values
            self.keys, self.values = (part[..., :end, :] for part in self.buffer)

    return BufferedLayer


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _guess(tokens: list[int]) -> list[int]:
    """What followed the last token when it was last seen."""
    for index in range(len(tokens) - 2, max(len(tokens) - 256, -1), -1):
        if tokens[index] == tokens[-1]:
            return tokens[index + 1 : index + 4]
    return []
