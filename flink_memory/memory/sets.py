"""`MemorySet`: the handle through which users reach one set of one key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from numbers import Real
from typing import Any, Literal

from flink_memory.errors import InputError, ReadOnlyError
from flink_memory.loop import blocking, on_loop, wait
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.retrieval import reading
from flink_memory.memory.retrieval.own_fields import Filter
from flink_memory.memory.retrieval.search import Query, rerank
from flink_memory.memory.retrieval.search import search as candidates
from flink_memory.memory.storage.records import (
    FACT,
    ITEM,
    LISTED,
    PINNED,
    REUSABILITY,
    Record,
    slot_tag,
    value_tag,
)
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import OpenSet, SetRef, change, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.facts import Attribute, attribute_name
from flink_memory.memory.types.limits import checked_count, checked_id, checked_name, checked_text
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.memory.types.results import AddResult
from flink_memory.memory.types.settings import CompactionConfig, SetSettings
from flink_memory.memory.types.times import to_micros
from flink_memory.memory.writing import adding, editing
from flink_memory.memory.writing.adding import AddCall, Item, id_list
from flink_memory.models.messages import ChatMessage
from flink_memory.models.surrogates import well_formed_values
from flink_memory.stores.filters import All, Compare, Owner, Scope, Tagged, Where

Filters = Mapping[str, Any]
#: A record, with its score and its similarity if it was searched for.
_Found = tuple[Record, float | None, float | None]
_CONTEXT_MATCHES = 50


class MemorySet:
    """One named set of a key's memories: its facts, and the items that it stores as given.

    Get one from `LongTermMemory.get_memory_set` or `get_or_create_memory_set`, not from the constructor. The
    handle is bound to its job and its key. In an action it lasts for the run, and its changes are part of
    that run's transaction. From a `MemoryClient`, each call is committed before it returns.

    Each method that waits has a blocking form, such as `search`, and an awaitable one, such as `asearch`.
    Any of them raises `RunClosedError` once the run has ended or the client is closed, `StoreError` if the
    store fails, and `ModelError` if the embedding model does.

    Attributes:
        name (str): The set's name.
        scope (str): `"entity"` for a key's own set, or `"agent"` for a set that all keys share.
        read_only (bool): Whether this handle refuses changes.
        item_type (type): `str` or `ChatMessage`: what a set with `infer=False` stores.
        capacity (int | None): The size at which the set is compacted, or None if it never is.
        compaction_config (CompactionConfig | None): How it is compacted, or None for the defaults.
        attributes (tuple[Attribute, ...]): The attributes that the set declares.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            profile = client.for_key("customer-1").get_memory_set("profile")
            profile.add(Fact("city", "Pune"))
            (city,) = profile.add(Fact("city", "Berlin"))

            assert [item.text for item in profile.get()] == ["city: Berlin"]
            assert [item.fact_value for item in profile.history(city)] == ["Pune", "Berlin"]
        ```
    """

    def __init__(self, session: Session, ref: SetRef, settings: SetSettings) -> None:
        self._session = session
        self._ref = ref
        self._settings = settings
        self.name = ref.name
        self.scope = "agent" if ref.shared else "entity"
        self.read_only = ref.wanted.read_only
        self.item_type: type = settings.item_type
        self.capacity: int | None = settings.capacity
        self.compaction_config: CompactionConfig | None = settings.compaction_config
        self.attributes: tuple[Attribute, ...] = settings.attributes

    def __repr__(self) -> str:
        return f"MemorySet({self.name!r}, scope={self.scope!r})"

    @on_loop
    async def aadd(
        self,
        items: Item | Sequence[Item],
        metadatas: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        *,
        ids: str | Sequence[str] | None = None,
        infer: bool | None = None,
        at: datetime | Sequence[datetime | None] | None = None,
        background: bool = False,
        idempotency_key: str | None = None,
    ) -> AddResult:
        """Add facts, texts or messages: all of them, or none if the call fails.

        A `Fact` is stored with no call to the chat model. A text or a message is either read by the chat
        model, which extracts its facts, or stored as given: see `infer`.

        Args:
            items: One text, message or `Fact`, or a list of them. A message is a `ChatMessage` or a dict in
                OpenAI's form. A text has at most 100,000 characters. Facts come only from the messages
                whose role is `user`. The model is also shown the four turns before each, from this call
                or from earlier ones, so that it understands a short answer.
            metadatas: One dictionary for all the items, or a list with one for each. Each is at most 16 KiB
                of plain JSON, 8 levels deep. A fact inherits the metadata of its source text.
            ids: Your own ids, one for each item, for items that a key's own set stores as given. They
                imply `infer=False`. An id that is in use gets a new version, and the one with the latest
                event time is current.
            infer: True extracts facts, and False stores texts and messages as given. By default, the
                set's `infer` option decides.
            at: The event time of the items that have none of their own, or a list with one for each item.
                A time with no zone is in UTC. By default it is the time of the run's record, or of the
                client's clock.
            background: Return at once, and leave extraction to a background task. The text can be
                searched meanwhile. While 256 texts are waiting in the set, the call extracts before it
                returns. A shared set does not allow this.
            idempotency_key: A name for this call, of at most 256 characters. A later call with the same
                name adds nothing, and returns what the first one did.

        Returns:
            The ids of the new facts and of the items stored as given, or with `background` or the set's
                `extract_after` the ids of the waiting texts. A fact that is known already, or a text with
                nothing to remember, gives no id. The list is an `AddResult`, whose `reason` and `outcomes`
                tell why.

        Raises:
            InputError: An argument is malformed or past a limit, or an item is not of the set's `item_type`.
            ReadOnlyError: The handle is read-only.
            ConfigError: Extraction has no chat model, or the set was made with a `redact` function that
                this handle was not given.
            ModelError: A model failed. If its reply was unreadable, this is an `ExtractionError`.

        Example:
            ```python
            from tempfile import mkdtemp

            from flink_memory import Fact, MemoryClient
            from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply

            model = ScriptedChatModel(facts_reply(Fact("city", "Berlin")))
            with MemoryClient(mkdtemp(), HashingEmbedder(), model) as client:
                profile = client.for_key("customer-1").get_memory_set("profile")
                profile.add("I moved to Berlin last week")
                profile.add(Fact("allergy", "peanuts", many=True), {"topic": "health"})
                profile.add("Asked for a call on Monday", ids="note-1")

                assert [item.text for item in profile.get()] == [
                    "city: Berlin",
                    "allergy: peanuts",
                    "Asked for a call on Monday",
                ]
            ```
        """
        self._check_writable()
        call = AddCall.of(self._session, items, metadatas, ids, at)
        call.infer, call.background, call.idempotency_key = infer, background, idempotency_key
        return await adding.add(self._session, self._ref, call)

    @on_loop
    async def aget(
        self,
        ids: str | Sequence[str] | None = None,
        filters: Filters | None = None,
        limit: int | None = None,
        *,
        as_of: datetime | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        offset: int = 0,
    ) -> list[MemorySetItem]:
        """List the current facts and items, or those that held at an earlier time.

        Args:
            ids: One id or a list of them. Unknown ids are left out. By default, everything is listed
                except source texts.
            filters: Conditions on metadata, such as `{"topic": "work", "rank": {"gte": 2}}`. The operators
                are `eq`, `ne`, `in`, `nin`, `gt`, `gte`, `lt`, `lte` and `exists`. `AND`, `OR` and `NOT`
                each take a list of filters, and `"outer.inner"` names a nested field. A name such as
                `created_at` or `attribute` means the item's own field, unless the set's metadata uses that
                name too. `"$created_at"` then means the field.
            limit: The most items to return. By default there is no limit.
            as_of: An event time. What held then is listed, in place of what holds now. A time with no zone
                is in UTC.
            order: Which items come first, by `created_at`: the `"oldest"` or the `"newest"`.
            offset: How many items to pass over, in that order, before the first that is returned.

        Returns:
            The items, in that order. Nothing that has expired or been erased is among them.

        Raises:
            InputError: An argument is malformed, or the filter has over 1,000 terms or 8 levels.

        Example:
            ```python
            from datetime import datetime
            from tempfile import mkdtemp

            from flink_memory import Fact, MemoryClient
            from flink_memory.testing import HashingEmbedder

            with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
                profile = client.for_key("customer-1").get_memory_set("profile")
                profile.add(Fact("city", "Pune"), at=datetime(2025, 1, 1))
                profile.add(Fact("city", "Berlin"), at=datetime(2025, 7, 20))

                assert profile.get()[0].fact_value == "Berlin"
                assert profile.get(as_of=datetime(2025, 3, 1))[0].fact_value == "Pune"
            ```
        """
        wanted, moment = Filter(filters), None if as_of is None else to_micros(as_of)
        if order not in ("oldest", "newest"):
            raise InputError('order is "oldest" or "newest".')
        checked_count(offset, "offset")
        limit = None if limit is None else checked_count(limit, "limit")
        async with opened(self._session, self._ref) as open_set:
            among = LISTED if ids is None else reading.by_ids(open_set, id_list(ids), moment)
            where, newest = await wanted.within(open_set, among, moment), order == "newest"
            records = await reading.page(open_set, where, moment, newest=newest, offset=offset, limit=limit)
            return self._deliver(open_set, [(record, None, None) for record in records])

    @on_loop
    async def asearch(
        self,
        query: str,
        limit: int = 5,
        filters: Filters | None = None,
        *,
        as_of: datetime | None = None,
        min_reusability: int = 0,
        min_similarity: float | None = None,
    ) -> list[MemorySetItem]:
        """Find the items that best match a query, by meaning and by keyword.

        Args:
            query: What to look for, in at most 100,000 characters. A blank query finds nothing.
            limit: The most items to return.
            filters: Conditions on metadata and on the items' own fields, as for `get`.
            as_of: An event time. What held then is searched, in place of what holds now. A time with no
                zone is in UTC.
            min_reusability: Leave out the facts scored below this, on the scale from 0 to 10. The set's
                own `min_reusability` applies if it is higher. Pinned and unscored items always pass.
            min_similarity: Leave out the items whose `similarity` is below this. That is the cosine between
                the embeddings of the query and the item, from -1 to 1, so a floor means the same for every
                query under one embedding model. By default the best items are returned, however poor.

        Returns:
            The matches, best first, each with a `score` and a `similarity`. They can include source texts,
                which have `is_source` set.

        Raises:
            InputError: An argument is malformed or past a limit.

        Example:
            ```python
            from tempfile import mkdtemp

            from flink_memory import Fact, MemoryClient
            from flink_memory.testing import HashingEmbedder

            with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
                profile = client.for_key("customer-1").get_memory_set("profile")
                profile.add(Fact("city", "Berlin"), {"topic": "home"})
                profile.add(Fact("allergy", "peanuts"), {"topic": "health"})

                (best,) = profile.search("are peanuts safe?", limit=1)
                assert best.text == "allergy: peanuts"
                assert profile.search("peanuts", filters={"topic": "work"}) == []
            ```
        """
        moment = None if as_of is None else to_micros(as_of)
        hits = await self._hits(
            query, checked_count(limit, "limit"), min_reusability, min_similarity, filters, moment
        )
        if self.capacity is None:
            return self._items(hits)
        async with opened(self._session, self._ref) as open_set:
            fresh = {record.id: record for record in await open_set.load(record.id for record, *_ in hits)}
            kept = [(fresh[r.id], s, c) for r, s, c in hits if r.id in fresh and fresh[r.id].searched]
            return self._deliver(open_set, kept)

    @on_loop
    async def acontext(
        self,
        query: str,
        token_limit: int = 1000,
        *,
        min_reusability: int = 0,
        min_similarity: float | None = None,
    ) -> str:
        """Write the memories for a prompt: every pinned item, then the best matches that fit.

        Args:
            query: What the prompt is about, usually the user's latest message. With a blank query, only
                the pinned items are given.
            token_limit: The most tokens to use, as estimated without a tokenizer. Pinned items count
                towards it, but are included even past it.
            min_reusability: Leave out the matches scored below this, as for `search`.
            min_similarity: Leave out the matches that are less similar than this, as for `search`.

        Returns:
            One line for each item: a dash, its text, and the day from which it holds. The text is empty if
                there is no item.

        Raises:
            InputError: An argument is malformed or past a limit.

        Example:
            ```python
            from datetime import datetime
            from tempfile import mkdtemp

            from flink_memory import Fact, MemoryClient
            from flink_memory.testing import HashingEmbedder

            with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
                profile = client.for_key("customer-1").get_memory_set("profile")
                profile.add(Fact("city", "Berlin"), at=datetime(2025, 7, 20))
                profile.add(Fact("allergy", "peanuts", pinned=True), at=datetime(2025, 2, 9))

                lines = profile.context("dinner in my city", token_limit=100).splitlines()
                assert lines == ["- allergy: peanuts (2025-02-09)", "- city: Berlin (2025-07-20)"]
            ```
        """
        checked_count(token_limit, "token_limit")
        hits = await self._hits(
            query, _CONTEXT_MATCHES, min_reusability, min_similarity, covered_sources=False
        )
        async with opened(self._session, self._ref) as open_set:
            pinned = await reading.listed(open_set, PINNED)
        packed = reading.pack(
            pinned, [record for record, *_ in hits], token_limit, reading.dated_record, overhead=2
        )
        return "\n".join(reading.bullet(reading.dated_record(record)) for record in packed)

    @on_loop
    async def ahistory(self, id: str) -> list[MemorySetItem]:
        """List every version of an item, or every value that a fact's attribute has had.

        Args:
            id: The id of the item or fact. It need not be the current one.

        Returns:
            The versions, oldest first. `valid_from` and `valid_to` say when each one held. The list is
                empty if the id is unknown.

        Raises:
            InputError: The id is not text.
        """
        async with opened(self._session, self._ref) as open_set:
            versions = await reading.history(open_set, checked_id(id))
        return [MemorySetItem.of(record, self.name, self._session.key) for record in versions]

    @on_loop
    async def aupdate(
        self,
        id: str,
        value: str | ChatMessage | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        pinned: bool | None = None,
    ) -> MemorySetItem:
        """Correct a fact or an item. It keeps its id, and its old value goes into its history.

        Args:
            id: The id of the fact or item.
            value: The new text or message. For a fact this is the new value, with or without the
                `attribute: ` in front, or the fact's own sentence with the new value in place of the old
                one. By default the value stays.
            metadata: Fields to merge into the item's metadata.
            pinned: True pins the item, and False unpins it. By default it stays as it is.

        Returns:
            The item as it stands after the change.

        Raises:
            InputError: The set has no fact or item with this id, an argument is malformed, or a fact's
                sentence was changed so much that its new value cannot be told.
            ReadOnlyError: The handle is read-only, or the set is shared and so append-only.
        """
        self._check_writable()
        if self._ref.shared:
            raise ReadOnlyError(
                "A shared set is append-only. Add the new value, which supersedes the old one."
            )
        if not isinstance(value, str | ChatMessage | None):
            raise InputError(f"The new value is text or a ChatMessage, not {type(value).__name__}.")
        if pinned not in (None, True, False):
            raise InputError("pinned is True, False or None.")

        async def update(open_set: OpenSet) -> Record:
            found = await open_set.load([checked_id(id)])
            if not found or found[0].role not in (FACT, ITEM):
                raise InputError(f"The set {self.name!r} has no fact or item with that id.")
            new = None if value is None else adding.checked_item(value)
            await editing.update(open_set, found[0], new, checked_metadata(metadata), pinned)
            return found[0]

        return MemorySetItem.of(await change(self._session, self._ref, update), self.name, self._session.key)

    @on_loop
    async def aretract(
        self, attribute: str, value: str | None = None, *, subject: str = "user", at: datetime | None = None
    ) -> list[str]:
        """End a fact that has stopped being true, and keep it in the history.

        The retraction also ends a fact that was stated before it but arrives later. To remove a fact
        altogether, use `delete`.

        Args:
            attribute: The attribute, such as `"allergy"`.
            value: The one value to end. By default, all the values of the attribute end.
            subject: Whom the fact is about.
            at: The event time at which it ends. By default it is the time of the run's record, or of the
                client's clock.

        Returns:
            The ids of the facts that ended.

        Raises:
            InputError: The attribute or the subject is empty or over 256 characters, or `at` is no datetime.
            ReadOnlyError: The handle is read-only.
        """
        self._check_writable()
        attribute, subject = well_formed_values([attribute, subject])
        attribute, moment = checked_name(attribute, "An attribute"), self._time(at)
        subject = checked_name(subject, "A subject")
        value = None if value is None else checked_text(str(value))

        async def retract(open_set: OpenSet) -> list[str]:
            mask = open_set.mask
            name, whose = attribute_name(mask.attribute(attribute)), mask.text(subject)
            ended = value and mask.text(value)
            ending = []
            if open_set.shared:
                tag = slot_tag(whose, name) if ended is None else value_tag(whose, name, ended)
                ending = [record.id for record in await reading.listed(open_set, Tagged({tag}), moment)]
            return ending + await timeline.retract(open_set, whose, name, ended, moment)

        return await change(self._session, self._ref, retract)

    @on_loop
    async def adelete(self, ids: str | Sequence[str] | None = None) -> None:
        """Erase some items for good, or everything in the set.

        An item takes with it its earlier versions and any summary that covers it. A fact takes its source
        texts, and a source text takes its facts. The earlier values of an attribute are facts of their
        own, and stay. In a shared set, only what this key wrote is erased.

        Args:
            ids: One id or a list of them. Unknown ids and an empty list erase nothing. **None, the default,
                erases everything**, history too. The set keeps its options.

        Raises:
            InputError: An id is not text.
            ReadOnlyError: The handle is read-only.
        """
        self._check_writable()

        async def delete(open_set: OpenSet) -> None:
            if ids is not None:
                await editing.erase(open_set, id_list(ids))
            elif open_set.shared:
                for record in await open_set.find(Scope(open_set.scope) & Owner(open_set.tx.owner)):
                    open_set.erase(record)
            elif open_set.exists or open_set.tx.outside:
                await open_set.clear(keep_set=True)

        await change(self._session, self._ref, delete)

    @on_loop
    async def asize(self) -> int:
        """Count the current facts and items. The blocking form is the property `size`.

        Returns:
            How many items `get()` would return.
        """
        async with opened(self._session, self._ref) as open_set:
            if open_set.shared:
                return len(await reading.listed(open_set, LISTED))
            return await open_set.tx.count(open_set.valid_at(None) & LISTED)

    add = blocking(aadd)
    get = blocking(aget)
    search = blocking(asearch)
    context = blocking(acontext)
    history = blocking(ahistory)
    update = blocking(aupdate)
    retract = blocking(aretract)
    delete = blocking(adelete)

    @property
    def size(self) -> int:
        """How many items `get()` would return. Each use asks the store; `asize` is the awaitable form."""
        return wait(self.asize())

    def mask(self, text: str) -> str:
        """Apply the set's `redact` option to a text.

        Args:
            text: The text, of at most 100,000 characters.

        Returns:
            The text as the set would store it. Without `redact`, it is unchanged.

        Raises:
            InputError: `text` is not text, or is too long.
            ConfigError: The set was made with a `redact` function that this handle was not given.
        """
        return self._ref.mask(self._settings).text(checked_text(text))

    async def _hits(
        self,
        text: str,
        limit: int,
        min_reusability: int,
        min_similarity: float | None,
        filters: Filters | None = None,
        as_of: int | None = None,
        *,
        covered_sources: bool = True,
    ) -> list[_Found]:
        if min_similarity is not None and not (
            isinstance(min_similarity, Real) and -1 <= min_similarity <= 1
        ):
            raise InputError("min_similarity is a cosine: a number from -1 to 1.")
        engine, wanted, reusable = self._session.engine, Filter(filters), self._floor(min_reusability)
        # Without the set's own mask, a handle may still read: its query is stored nowhere.
        text = self._ref.mask(self._settings).at_hand.text(checked_text(text, "A query"))
        with engine.metrics.timed("search.latency_ms"):
            query = await Query.of(engine, text) if text.strip() and limit else None
            async with opened(self._session, self._ref) as open_set:
                if query is None:
                    return []
                query.covered_sources, query.min_similarity = covered_sources, min_similarity
                where = await wanted.within(open_set, reusable, as_of)
                hits = await candidates(open_set, query, limit, where, as_of)
            hits = await rerank(engine, query, hits)
        return [(record, score, query.similarities[record.id]) for record, score in hits[:limit]]

    def _deliver(self, open_set: OpenSet, hits: Sequence[_Found]) -> list[MemorySetItem]:
        if not self.read_only:
            reading.touch(open_set, [record for record, *_ in hits])
        return self._items(hits)

    def _items(self, hits: Sequence[_Found]) -> list[MemorySetItem]:
        return [MemorySetItem.of(record, self.name, self._session.key, *scores) for record, *scores in hits]

    def _floor(self, asked: int) -> Where:
        floor = max(checked_count(asked, "min_reusability"), self._settings.min_reusability)
        return PINNED | ~Compare(REUSABILITY, "lt", floor) if floor else All()

    def _time(self, at: datetime | None) -> int:
        return self._session.now if at is None else to_micros(at)

    def _check_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError(
                f"The set {self.name!r} was opened with read_only. Open it without, to change it."
            )
