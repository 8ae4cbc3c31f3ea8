"""The base of all embedding models."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flink_memory.batching import Batcher
from flink_memory.errors import ConfigError, InputError, ModelError, ModelUnavailableError
from flink_memory.loop import blocking, on_loop
from flink_memory.models.base import Model, VectorSizeError, in_thread
from flink_memory.models.tokens import clip_tokens

__all__ = ["EmbeddingModel", "Vector"]

Vector = NDArray[np.float32]

CACHED_VECTORS = 4096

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
    """The base class of embedding models.

    To add your own, implement either `aembed` or `embed`. The other comes with it, and a blocking `embed` is
    run on a thread. The memory passes your method a list of texts, and expects one vector for each. The
    vectors must all have the same size, and need not be normalised.

    Args:
        name: The name that a store records. A store refuses a model of another name, so change the name
            whenever the vectors change. The default is the name of the class.

    Attributes:
        query_prefix: What `avectors` puts before a query.
        passage_prefix: What `avectors` puts before a text that is to be stored.
        batch_size: The most texts in one call to the model.
        max_concurrency: The most calls to the model at once.
        max_text_tokens: How much of the start of a text is embedded, in estimated tokens.

    Example:
        ```python
        from flink_memory import EmbeddingModel, MemoryClient


        class LetterCounts(EmbeddingModel):
            name = "letter-counts-v1"

            def embed(self, texts):
                return [[text.lower().count(letter) for letter in "aeiostn"] for text in texts]


        with MemoryClient("memory", LetterCounts()) as client:
            client.for_key("user-1").get_memory_set("notes").add("Plays the oud", infer=False)
        ```
    """

    query_prefix: str = ""
    passage_prefix: str = ""
    batch_size: int = 64
    max_concurrency: int = 1
    max_text_tokens: int = 4000
    _dimensions: int | None = None
    _purpose = "embedding"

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
        """Embed one text, or several, as texts to be stored.

        Args:
            text: A text, or a list of texts.

        Returns:
            For one text, a list of floats. For a list, one such list for each text. The built-in models give
                vectors of length 1.

        Raises:
            InputError: `text` is neither a text nor a list of texts.
            ConfigError: The model is not set up, as when it lacks a library or an API key.
            ModelError: The model failed.
        """
        texts = _checked([text] if isinstance(text, str) else text)
        vectors = _unit(await self._encode(texts)) if self._overridden else await self.avectors(texts)
        rows = [vector.tolist() for vector in vectors]
        return rows[0] if isinstance(text, str) else rows

    embed = blocking(aembed)

    @on_loop
    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        """Embed texts as the memory does: with their prefix, and in batches with those of other callers.

        The latest 4,096 vectors are cached, so a text that is searched for and then added is embedded once if
        the model makes no difference between the two.

        Args:
            texts: The texts.
            query: Whether they are queries, and not texts to be stored.

        Returns:
            One read-only float32 array of length 1 for each text, in their order.

        Raises:
            InputError: `texts` is not a list of texts.
            ConfigError: The model is not set up, as when it lacks a library or an API key.
            ModelError: The model failed, did not return one finite vector for each text, or has changed the
                size of its vectors.
        """
        prefix = self.query_prefix if query else self.passage_prefix
        fitted = [prefix + self._fitted(text) for text in _checked(texts)]
        query = query and self._tells_queries_apart
        kind = b"query" if query else b""
        digests = [hashlib.blake2b(text.encode(), digest_size=16, person=kind).digest() for text in fitted]
        cache, batcher = self._cache, self._batchers[query]
        found = {digest: cache[digest] for digest in digests if digest in cache}
        asked = {d: batcher.ask(text, d) for d, text in zip(digests, fitted, strict=True) if d not in found}
        futures = list(asked.values())
        vectors = await asyncio.gather(*futures) if len(futures) > 1 else [await future for future in futures]
        found.update(zip(asked, vectors, strict=True))
        for digest, vector in found.items():
            cache[digest] = vector
            cache.move_to_end(digest)
        while len(cache) > CACHED_VECTORS:
            cache.popitem(last=False)
        return [found[digest] for digest in digests]

    @on_loop
    async def adimensions(self) -> int:
        """Find the size of the vectors. If the model has not embedded anything yet, it embeds one word.

        Returns:
            How many numbers a vector has.

        Raises:
            ModelError: The model failed.
        """
        if self._dimensions is None:
            self._dimensions = len((await self.avectors(["size"]))[0])
        return self._dimensions

    @property
    def vectors_name(self) -> str:
        """Internal: what a new store records as the maker of its vectors."""
        return self.name

    def for_store(self, vectors_name: str) -> EmbeddingModel | None:
        """Internal: find the form of this model that goes with a store's vectors.

        Args:
            vectors_name: What the store has recorded.

        Returns:
            The model, or None if another one made the vectors.
        """
        return self if vectors_name == self.vectors_name else None

    @property
    def _tells_queries_apart(self) -> bool:
        """Whether `_encode` needs `query`, so that queries and documents cannot share a batch."""
        return False

    async def _encode(self, texts: list[str], query: bool = False) -> Any:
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
    def _batchers(self) -> dict[bool, Batcher[str, Vector]]:
        limits = self.batch_size, self.max_concurrency, (ModelUnavailableError, VectorSizeError, ConfigError)
        return {query: Batcher(functools.partial(self._batch, query), *limits) for query in (False, True)}

    @functools.cached_property
    def _cache(self) -> OrderedDict[bytes, Vector]:
        return OrderedDict()

    def _fitted(self, text: str) -> str:
        # Half of a surrogate pair, as in an emoji that was cut in two, is refused by every tokenizer.
        return clip_tokens(text, self.max_text_tokens).encode(errors="replace").decode()

    async def _batch(self, query: bool, texts: list[str]) -> list[Vector]:
        """A model is given the texts in order of length, which saves it padding."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        with self._call():
            ordered = [texts[index] for index in order]
            encoding = self.aembed(ordered) if self._overridden else self._encode(ordered, query)
            rows = np.asarray(await encoding, np.float32)
            if rows.ndim != 2 or len(rows) != len(texts) or not rows.size or not np.isfinite(rows).all():
                raise ModelError(f"The model {self.name} must return one vector of numbers for each text.")
            if self._dimensions not in (None, rows.shape[1]):
                raise VectorSizeError(
                    f"The vectors of {self.name} changed size, from {self._dimensions} to {rows.shape[1]}. "
                    "Go back to the earlier model, or move the store with `flink-memory reindex`."
                )
        self._dimensions = rows.shape[1]
        vectors = [row.copy() for row in _unit(rows)[np.argsort(order)]]
        for vector in vectors:
            vector.flags.writeable = False
        return vectors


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
