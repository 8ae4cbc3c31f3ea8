"""The base of all embedding models."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from flink_memory.errors import ConfigError, InputError, ModelError
from flink_memory.loop import blocking, on_loop
from flink_memory.models.base import Model, VectorSizeError, in_thread
from flink_memory.models.batching import Batcher, Vector
from flink_memory.models.tokens import clip_tokens

__all__ = ["EmbeddingModel", "Vector"]

_SEARCH = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a question, retrieve passages that answer it\nQuery: "

#: What families of models were trained to see before a query and before a passage. The first match holds.
#: A change here changes the vectors of existing stores, so entries are only ever added for new models.
_PREFIXES = (
    (r"\be5-.*instruct|qwen3-embedding", _INSTRUCT, ""),
    (r"\be5-(small|base|large)", "query: ", "passage: "),
    (r"nomic-embed-text|modernbert-embed", "search_query: ", "search_document: "),
    (r"bge-(small|base|large)-zh", "为这个句子生成表示以用于检索相关文章：", ""),
    (r"arctic-embed-?(\w-v)?2", "query: ", ""),
    (r"bge-(small|base|large)|mxbai-embed-large|arctic-embed", _SEARCH, ""),
    (r"embeddinggemma", "task: search result | query: ", "title: none | text: "),
)


class EmbeddingModel(Model):
    """An embedding model. To add your own, implement either `aembed` or `embed`; the other comes with it.

    The memory passes your method a list of texts, and expects one vector for each, of any length.
    `name` is what a store records, so give a model that makes other vectors another name.
    """

    query_prefix: str = ""
    passage_prefix: str = ""
    #: The most texts in one call, and the most calls at once.
    batch_size: int = 64
    max_concurrency: int = 1
    #: Only this much of a text is embedded.
    max_text_tokens: int = 4000
    _dimensions: int | None = None

    def __init__(self, *, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        own = vars(cls)
        if "aembed" in own or "embed" in own:
            aembed = on_loop(own.get("aembed") or in_thread(own["embed"]))
            for name, method in {"aembed": aembed, "embed": own.get("embed") or blocking(aembed)}.items():
                setattr(cls, name, method)

    @on_loop
    async def aembed(self, text: str | Sequence[str]) -> Any:
        """A list of floats for one text, or a list of those for a list of texts."""
        texts = _checked([text] if isinstance(text, str) else text)
        vectors = _unit(await self._encode(texts)) if self._overridden else await self.avectors(texts)
        rows = [vector.tolist() for vector in vectors]
        return rows[0] if isinstance(text, str) else rows

    embed = blocking(aembed)

    @on_loop
    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        """Read-only float32 vectors of length 1, computed in batches with those of other callers."""
        prefix = self.query_prefix if query else self.passage_prefix
        return await self._batcher.vectors([prefix + self._fitted(text) for text in _checked(texts)])

    @on_loop
    async def adimensions(self) -> int:
        """The size of the vectors, as the model really makes them."""
        if self._dimensions is None:
            self._dimensions = len((await self.avectors(["size"]))[0])
        return self._dimensions

    async def _encode(self, texts: list[str]) -> Any:
        """One row for each text. The built-in models implement this."""
        raise ConfigError(f"{type(self).__name__} must implement aembed or embed.")

    def _identify(self, model: str, dimensions: int | None, query: str | None, passage: str | None) -> None:
        """Choose the prefixes, and a name that differs whenever the vectors would."""
        usual = next((row[1:] for row in _PREFIXES if re.search(row[0], model.lower())), ("", ""))
        if not isinstance(query, str | None) or not isinstance(passage, str | None):
            raise ConfigError("query_prefix and passage_prefix must be text.")
        self.query_prefix = usual[0] if query is None else query
        self.passage_prefix = usual[1] if passage is None else passage
        changes = [f"dimensions={dimensions}"] if dimensions else []
        if (self.query_prefix, self.passage_prefix) != usual:
            changes += [f"query_prefix={self.query_prefix!r}", f"passage_prefix={self.passage_prefix!r}"]
        self.name = f"{model} ({', '.join(changes)})" if changes else model

    @property
    def _overridden(self) -> bool:
        return type(self).aembed is not EmbeddingModel.aembed

    @functools.cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self._batch, self.batch_size, self.max_concurrency)

    def _fitted(self, text: str) -> str:
        # Half of a surrogate pair, as in an emoji that was cut in two, is refused by every tokenizer.
        return clip_tokens(text, self.max_text_tokens).encode(errors="replace").decode()

    async def _batch(self, texts: list[str]) -> Vector:
        with self._call():
            rows = np.asarray(await (self.aembed if self._overridden else self._encode)(texts), np.float32)
            if rows.ndim != 2 or len(rows) != len(texts) or not rows.size or not np.isfinite(rows).all():
                raise ModelError(f"The model {self.name} must return one vector of numbers for each text.")
            if self._dimensions not in (None, rows.shape[1]):
                raise VectorSizeError(
                    f"The vectors of {self.name} changed size, from {self._dimensions} to {rows.shape[1]}. "
                    "Go back to the earlier model, or move the store with `flink-memory reindex`."
                )
        self._dimensions = rows.shape[1]
        return _unit(rows)


def _checked(texts: Any) -> list[str]:
    if (
        isinstance(texts, str)
        or not isinstance(texts, Sequence)
        or not all(isinstance(t, str) for t in texts)
    ):
        raise InputError("An embedding model takes texts.")
    return list(texts)


def _unit(rows: Any) -> Vector:
    """Rows scaled to length 1. A row of zeros has no direction, so all such rows are given the same one."""
    matrix = np.array(rows, np.float32, ndmin=2)
    matrix[~matrix.any(axis=1), :1] = 1
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
