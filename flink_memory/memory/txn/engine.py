"""The parts that all of a job's keys share: a store, models and settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from flink_memory.errors import ConfigError, StoreError
from flink_memory.memory.types.masking import Redact
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import to_micros, utc_now
from flink_memory.metrics import Metrics
from flink_memory.models.base import VectorSizeError
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.reranker import Reranker
from flink_memory.stores.base import StoreInfo, VectorStore
from flink_memory.stores.checked import Checked
from flink_memory.stores.point import Point, Vector

_DEFAULTS = SetSettings()


@dataclass
class Engine:
    job: str
    store: VectorStore
    embedder: EmbeddingModel
    #: Finds a chat model setup by name. For None it gives the memory's own, or None if there is none.
    chat_models: Callable[[str | None], ChatModel | None] = lambda name: None
    reranker: Reranker | None = None
    #: Set options by set name, from the configuration.
    sets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    async_compaction: bool = True
    #: How often a background task asks its model again.
    max_retries: int = 2
    metrics: Metrics = field(default_factory=Metrics)
    #: Whether the caller waits out a model's outage and tries again, as a job does.
    waits_for_models: bool = False
    #: Whether the job's runs make the rows of a change feed.
    has_feed: bool = False
    #: The real time, which no record and no client's clock can move.
    wall_clock: Callable[[], datetime] = utc_now
    #: How long chat messages last where a call does not say, as `Memory` takes it.
    chat_retention: str | None = None

    def __post_init__(self) -> None:
        #: The object that the user or the job file gave, for its name and its `path`.
        self.given_store = self.store
        self.store = self.store if isinstance(self.store, Checked) else Checked(self.store)
        #: The size of the store's vectors, once it is open.
        self.dimensions: int | None = None
        #: The embedder, in the form that goes with the store's vectors.
        self.encoder = self.embedder
        #: By set name, the user's `redact` function that a handle was last given. A store keeps no code.
        self.masks: dict[str, Redact] = {}
        #: By set name, the header of some key's set that had a mask.
        self.masked_headers: dict[str, list[str]] = {}
        #: For each session that is in use, the masks that its key's sets had when it last saw them, by name.
        #: Like a set's handle, a chat history goes on masking after the set has been erased.
        self.masks_seen: WeakKeyDictionary[object, dict[str, Redact | None]] = WeakKeyDictionary()
        self._configured = {name: SetSettings.given(options) for name, options in self.sets.items()}
        self._settings = {name: _DEFAULTS.changed(given) for name, given in self._configured.items()}

    def __reduce__(self) -> NoReturn:
        raise ConfigError(
            "A client, and any memory, set or chat history that comes from a client or a job, cannot be "
            "pickled, since it holds an open store. Pass on the key instead, and open its memory where it is "
            "needed; or pass on what get() or get_all() returns."
        )

    async def open(self) -> None:
        """Open the store, or create it at the embedding model's size."""
        info = await self.store.open()
        if info is None:
            dimensions = await self.embedder.adimensions()
            info = await self.store.create(StoreInfo(self.embedder.vectors_name, dimensions))
        try:
            self.embed_for(info)
        except StoreError:
            await self.store.close()
            raise

    def embed_for(self, info: StoreInfo) -> None:
        """From now on, make vectors like those of that store."""
        if self.encoder.vectors_name != info.embedding_model:
            if (encoder := self.embedder.for_store(info.embedding_model)) is None:
                raise StoreError(
                    f"The store was made with the embedding model {info.embedding_model!r}, "
                    f"not {self.embedder.name!r}. Start again with that model, or move the store with "
                    "`flink-memory reindex`."
                )
            self.encoder = encoder
        self.dimensions = info.dimensions

    async def vectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        """Embed texts for the store. A vector of another size could never be committed, so it stops here."""
        vectors = await self.encoder.avectors(texts, query=query)
        for vector in vectors:
            if self.dimensions not in (None, len(vector)):
                raise VectorSizeError(
                    f"The store holds vectors of {self.dimensions} numbers, but {self.embedder.name} now "
                    f"makes {len(vector)}. Go back to the earlier model, or move the store with "
                    "`flink-memory reindex`."
                )
        return vectors

    def check(self, points: Sequence[Point]) -> None:
        """Raises unless the store would take them."""
        assert isinstance(self.store, Checked)
        self.store.check(points)

    def wall_time(self) -> int:
        """The real time, in microseconds."""
        return to_micros(self.wall_clock())

    def chat_model(self, name: str | None = None) -> ChatModel:
        if (model := self.chat_models(name)) is None:
            raise ConfigError(
                "Extraction and summaries need a chat model. Set long-term-memory.chat-model-setup, "
                "or add text as given with infer=False."
            )
        return model

    def given(self, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """The configuration's options for a set, under those of the call."""
        return self._configured.get(name, {}) | SetSettings.given(options)

    def settings(self, name: str) -> SetSettings:
        """What the configuration alone makes of a new set."""
        return self._settings.get(name, _DEFAULTS)
