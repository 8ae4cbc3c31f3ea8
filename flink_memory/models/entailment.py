"""A model that judges whether a text implies a sentence. It checks what a small chat model extracts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from flink_memory.errors import ConfigError
from flink_memory.loop import on_loop
from flink_memory.models import hub
from flink_memory.models.base import model_name

DEFAULT_JUDGE = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"

_LABELS = ("entailment", "contradiction")
_MAX_TOKENS = 512


class Verdict(NamedTuple):
    """Two probabilities. What they leave to 1 is that of the text saying nothing of the sentence."""

    implied: float
    contradicted: float


class EntailmentModel(hub.TransformersModel):
    """A classifier for natural language inference, which runs in this process."""

    _purpose = "extraction"

    def __init__(self, model: str = DEFAULT_JUDGE, device: str | None = None, dtype: str = "auto") -> None:
        self.name = self.model = model_name(model, DEFAULT_JUDGE)
        self._weights = hub.Weights(_Classifier, self.model, device, dtype)

    @on_loop
    async def ajudge(self, pairs: Sequence[tuple[str, str]]) -> list[Verdict]:
        """One verdict for each pair of a text and a sentence."""
        if not pairs:
            return []
        if not self._weights.loaded:
            await self.aprepare()
        with self._call():
            return await self._weights.run(lambda classifier: classifier.judge(pairs))


class _Classifier:
    def __init__(self, model: str, device: str | None, dtype: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.tokenizer = hub.pretrained(AutoTokenizer.from_pretrained, model)
        self.network, self.device = hub.network(AutoModelForSequenceClassification, model, device, dtype)
        labels = {name.lower(): int(index) for index, name in self.network.config.id2label.items()}
        if not set(_LABELS) <= set(labels):
            raise ConfigError(
                f"{model} does not label entailment and contradiction. Choose one like {DEFAULT_JUDGE}."
            )
        self.columns = [labels[name] for name in _LABELS]
        for layer in self.network.modules():
            if type(layer).__name__ == "DisentangledSelfAttention" and hasattr(layer, "pos_ebd_size"):
                layer.register_forward_pre_hook(
                    functools.partial(_trim_positions, layer.pos_ebd_size), with_kwargs=True
                )

    def judge(self, pairs: Sequence[tuple[str, str]]) -> list[Verdict]:
        logits = hub.classify(self.network, self.tokenizer, pairs, _MAX_TOKENS)
        return [Verdict(*row) for row in logits.softmax(-1)[:, self.columns].tolist()]


def _trim_positions(span: int, layer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """DeBERTa works on all its 512 distances between tokens. A short text has few, and is thrice as fast."""
    if named.get("rel_embeddings") is None:
        return None
    layer.pos_ebd_size = reach = min(span, arguments[0].shape[1])
    return arguments, {**named, "rel_embeddings": named["rel_embeddings"][span - reach : span + reach]}
