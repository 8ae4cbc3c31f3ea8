"""Rerankers, which read a query and a text together and say how well they match."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.loop import on_loop
from flink_memory.models import hub
from flink_memory.models.base import Model, model_name


class Reranker(Model):
    """The base class of rerankers, which read a query and a text together and say how well they match.

    To add your own, implement `ascore`. It runs on the event loop that all keys share, so it must not block.

    Example:
        ```python
        from flink_memory import Reranker


        class SharedWords(Reranker):
            async def ascore(self, query, texts):
                return [float(len(set(query.split()) & set(text.split()))) for text in texts]
        ```
    """

    _purpose = "reranking"

    async def ascore(self, query: str, texts: Sequence[str]) -> list[float]:
        """Score the candidates of a search.

        Args:
            query: What is searched for.
            texts: The candidates.

        Returns:
            One score for each text, higher for a better match. Only their order and spread mean anything.

        Raises:
            ConfigError: The reranker is not set up, as when it lacks a library.
            ModelError: The model failed.
        """
        raise ConfigError(f"{type(self).__name__} must implement ascore.")


class CrossEncoderReranker(hub.TransformersModel, Reranker):
    """A cross-encoder that runs in this process. A job file calls it `cross-encoder`.

    It needs the `local` extra, and is loaded at its first use. It reads at most 512 tokens of a query and
    a text together. Its scores are logits.

    Args:
        model: A name on Hugging Face, or a folder.
        device: A torch device, such as `"cpu"`. The default is `"cuda"` if there is one.

    Raises:
        ConfigError: `model` is empty, or is not text.
    """

    def __init__(
        self, model: str = "cross-encoder/ms-marco-MiniLM-L6-v2", *, device: str | None = None
    ) -> None:
        self.name = self.model = model_name(model, "cross-encoder/ms-marco-MiniLM-L6-v2")
        self._weights = hub.Weights(_CrossEncoder, self.model, device)

    @on_loop
    async def ascore(self, query: str, texts: Sequence[str]) -> list[float]:
        if not texts:
            return []
        if not self._weights.loaded:
            await self.aprepare()
        with self._call():
            return await self._weights.run(lambda encoder: encoder.score(query, texts))


class _CrossEncoder:
    def __init__(self, model: str, device: str | None) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.device, dtype = hub.placement(device)
        self.tokenizer = hub.pretrained(AutoTokenizer.from_pretrained, model)
        load = functools.partial(AutoModelForSequenceClassification.from_pretrained, dtype=dtype)
        self.network: Any = hub.pretrained(load, model).to(self.device).eval()
        self.limit = min(self.tokenizer.model_max_length, 512)

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        pairs = [(query, text) for text in texts]
        return hub.classify(self.network, self.tokenizer, pairs, self.limit)[:, -1].tolist()
