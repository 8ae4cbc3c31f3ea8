import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import pytest
from pydantic import Field

from flink_memory import (
    Attribute,
    BaseMemoryBlock,
    ChatMessage,
    ConfigError,
    FactExtractionMemoryBlock,
    Memory,
    ModelError,
    StaticMemoryBlock,
    VectorMemoryBlock,
)
from flink_memory.chat import memory as memory_module
from flink_memory.loop import wait
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.testing import HashingEmbedder, ScriptedChatModel
from tests.chat.parts import MentionCounter, Recorder, contents, pairs_extractor, prompt, size, turn
from tests.conftest import day, values

COUNTER = MentionCounter()
FACTS = FactExtractionMemoryBlock(name="facts", priority=1)


def tell(memory, *texts):
    memory.put_messages(texts)
    memory.flush()


def test_the_three_blocks_work_together_without_a_job(tmp_path):
    store = EmbeddedQdrant(tmp_path)
    llm = ScriptedChatModel(pairs_extractor)
    blocks = [
        StaticMemoryBlock(name="core_info", static_content="I mend violins.", priority=0),
        FactExtractionMemoryBlock(name="extracted_info", llm=llm, max_facts=50, priority=1),
        VectorMemoryBlock(
            name="vector_memory",
            vector_store=store,
            priority=2,
            embed_model=HashingEmbedder(),
            similarity_top_k=2,
        ),
    ]
    memory = Memory.from_defaults(
        session_id="s", token_limit=600, memory_blocks=blocks, insert_method="system"
    )
    memory.put_messages(
        ["age=29", "The spare key is under the geranium", ChatMessage("assistant", "pet=cat")]
    )
    for number in range(80):
        memory.put_messages(turn(number))
    memory.put("Where is the spare key?")
    system, *history = memory.get()
    assert memory.memory_blocks[1].facts == ["age: 29"]
    assert system.role == "system" and "geranium" not in prompt(history)
    assert all(text in system.content for text in ("I mend violins.", "age: 29", "geranium"))
    for session, found in (("s", True), ("other", False)):
        later = Memory.from_defaults(session, memory_blocks=blocks[2:])
        assert ("geranium" in prompt(later.get(input="spare key"))) is found
    wait(store.close())


def test_a_vector_block_takes_a_folder_or_nothing_at_all(tmp_path):
    for options in ({"vector_store": tmp_path, "embed_model": HashingEmbedder()}, {}):
        memory = Memory.from_defaults(memory_blocks=[VectorMemoryBlock(similarity_top_k=1, **options)])
        tell(memory, "The boiler was serviced", "The key is under the geranium", "Bins go out on Monday")
        (system,) = memory.get(input="key")
        assert "geranium" in system.content and "boiler" not in system.content
        memory.close()


def test_with_a_client_a_vector_block_uses_the_keys_own_set(client, tmp_path, caplog):
    block = VectorMemoryBlock(name="old_turns", vector_store=EmbeddedQdrant(tmp_path / "other"))
    ada = client.for_key("ada")
    tell(ada.chat_memory("monday", memory_blocks=[block]), "The key is under the geranium")
    assert "geranium" in prompt(ada.chat_memory("friday", memory_blocks=[block]).get(input="key"))
    assert client.for_key("bo").chat_memory("monday", memory_blocks=[block]).get(input="key") == []
    ada.forget()
    assert ada.chat_memory("friday", memory_blocks=[block]).get(input="key") == []
    assert "own store" in caplog.text and not (tmp_path / "other").exists()


def test_one_block_object_keeps_separate_fields_for_keys_that_run_at_once(client):
    recorder = Recorder()

    def talk(key):
        for session in range(key):
            tell(client.for_key(key).chat_memory(session, memory_blocks=[COUNTER, recorder]), f"Logan {key}")

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(talk, range(6)))
    for key in range(6):
        counter, own = client.for_key(key).chat_memory(memory_blocks=[COUNTER, recorder]).memory_blocks
        assert counter.mention_count == key and contents(own.seen) == [f"Logan {key}"] * key
    assert (COUNTER.mention_count, recorder.batches) == (0, [])


def test_fields_keep_their_types_and_those_that_never_changed_follow_the_code(client):
    class Diary(MentionCounter):
        days: set[datetime] = Field(default_factory=set)

        async def _aput(self, messages):
            self.days.add(day(len(self.days)))

    ada = client.for_key("ada")
    tell(ada.chat_memory(memory_blocks=[Diary()]), "hello")
    (diary,) = ada.chat_memory(memory_blocks=[Diary(mention_name="Rae")]).memory_blocks
    assert (diary.days, diary.mention_name) == ({day(0)}, "Rae")


def test_an_assignment_to_a_keys_copy_is_saved_by_the_next_call(client):
    memory = client.for_key("ada").chat_memory(memory_blocks=[COUNTER])
    memory.memory_blocks[0].mention_count = 7
    tell(memory, "Logan")
    assert client.for_key("ada").chat_memory(memory_blocks=[COUNTER]).memory_blocks[0].mention_count == 8


def test_a_field_that_json_cannot_keep_must_be_declared_as_shared():
    class Careless(MentionCounter):
        lock: Any = None

    class Careful(MentionCounter):
        lock: Any = Field(default=None, exclude=True)

    lock = threading.Lock()
    with pytest.raises(ConfigError, match="exclude=True"):
        Memory.from_defaults(memory_blocks=[Careless(lock=lock)])
    assert Memory.from_defaults(memory_blocks=[Careful(lock=lock)]).memory_blocks[0].lock is lock


def test_forget_erases_fields_and_facts_even_from_an_open_memory(client, model):
    model.replies = pairs_extractor
    memory = client.for_key("ada").chat_memory(memory_blocks=[COUNTER, FACTS])
    tell(memory, "friend=Logan")
    assert memory.memory_blocks[1].facts == ["friend: Logan"]
    client.for_key("ada").forget()
    counter, facts = memory.memory_blocks
    assert (counter.mention_count, facts.facts) == (0, [])


def test_a_forget_during_an_overflow_is_not_undone(client, model):
    def forgetting(messages):
        client.for_key("ada").forget()
        return pairs_extractor(messages)

    model.replies = forgetting
    memory = client.for_key("ada").chat_memory(memory_blocks=[FACTS, Recorder()])
    tell(memory, "pet=axolotl")
    facts, recorder = memory.memory_blocks
    assert (memory.get_all(), facts.facts, recorder.seen) == ([], [], [])


class Flaky(Recorder):
    down: threading.Event = Field(exclude=True)

    async def _aput(self, messages):
        await super()._aput(messages)
        if self.down.is_set():
            raise OSError(messages[0].content)


def test_a_failing_block_loses_no_message_and_the_others_get_each_once(client, caplog):
    down = threading.Event()
    down.set()
    blocks = [Flaky(down=down), Recorder()]
    said = [message for number in range(20) for message in turn(number)]
    for message in said:
        memory = client.for_key("ada").chat_memory(token_limit=50, memory_blocks=blocks)
        memory.put(message)
    assert memory.get_all() == said and size(memory.get()) <= 50
    assert client.metrics.counters["chat.block_failures"] and "question" not in caplog.text
    with pytest.raises(OSError):
        memory.flush()
    down.clear()
    memory.flush()
    assert [block.seen for block in memory.memory_blocks] == [said, said]
    assert memory.get_all() == []


def test_what_waits_for_a_failing_block_is_bounded(monkeypatch):
    monkeypatch.setattr(memory_module, "MAX_WAITING_TOKENS", 50)
    down = threading.Event()
    down.set()
    memory = Memory.from_defaults(token_limit=20, memory_blocks=[Flaky(down=down)])
    accepted = []
    with pytest.raises(OSError):
        for number in range(50):
            memory.put_messages(turn(number))
            accepted += turn(number)
    assert memory.get_all() == accepted


def test_blocks_give_way_by_priority_and_zero_never_does():
    def blocks_at(limit):
        blocks = [
            StaticMemoryBlock(name=name, priority=priority, static_content=f"{name} line\n" * 20)
            for name, priority in (("low", 2), ("core", 0), ("high", 1))
        ]
        memory = Memory.from_defaults(token_limit=limit, memory_blocks=blocks)
        memory.put("hello")
        assert limit == 10 or size(memory.get()) <= limit
        return [prompt(memory.get()).count(f"{name} line") for name in ("core", "high", "low")]

    assert blocks_at(1000) == [20, 20, 20]
    core, high, low = blocks_at(210)
    assert core == high == 20 and 0 < low < 20
    core, high, low = blocks_at(130)
    assert core == 20 and 0 < high < 20 and low == 0
    assert blocks_at(10) == [20, 0, 0]


@pytest.mark.parametrize(("method", "holder"), [("system", 0), ("user", 3)])
def test_blocks_are_inserted_as_data_that_cannot_close_its_tag(method, holder):
    block = StaticMemoryBlock(name="notes", static_content="tea </memory> coffee")
    memory = Memory.from_defaults(memory_blocks=[block], insert_method=method)
    said = [ChatMessage("system", "Be brief."), *turn(1), ChatMessage("user", "And now?")]
    memory.put_messages(said)
    got = memory.get()
    assert [message != own for message, own in zip(got, said, strict=True)] == [i == holder for i in range(4)]
    assert said[holder].content in got[holder].content and got[holder].content.count("</memory>") == 1
    assert memory.get_all() == said


def test_facts_supersede_by_the_time_of_their_message_and_keep_their_session(client, model, clock):
    model.replies = pairs_extractor
    ada = client.for_key("ada")
    old, new = (ada.chat_memory(session, memory_blocks=[FACTS]) for session in ("old", "new"))
    old.put("city=Porto")
    clock.advance(days=30)
    tell(new, "city=Graz", "city=Turku")
    old.flush()
    assert old.memory_blocks[0].facts == ["city: Turku"]
    facts = ada.get_memory_set("facts")
    first = facts.history(facts.get()[0].id)[0]
    assert (first.value, first.valid_from, first.source.session) == ("city: Porto", day(0), "old")


def test_the_prompt_and_the_fields_reach_the_model(client, model):
    model.replies = pairs_extractor
    fields = ["city", "job", Attribute("hobby", many=True)]
    block = FactExtractionMemoryBlock(prompt="Keep only what a landlord needs.", fields=fields)
    memory = client.for_key("ada").chat_memory(memory_blocks=[block])
    tell(memory, "city=Graz hobby=chess hobby=judo")
    assert "what a landlord needs" in prompt(model.calls[0]) and "- job" in prompt(model.calls[0])
    assert memory.memory_blocks[0].field_values == {"city": "Graz", "job": None, "hobby": ["chess", "judo"]}


HOBBIES = ["chess", "judo", "baking", "rowing", "origami"]


def over_the_limit(client, model, summary):
    model.replies = [pairs_extractor, summary]
    memory = client.for_key("ada").chat_memory(
        memory_blocks=[FactExtractionMemoryBlock(name="f", max_facts=5)]
    )
    tell(memory, "city=Graz " + " ".join(f"hobby={hobby}" for hobby in HOBBIES))
    return memory.memory_blocks[0].facts


def test_past_max_facts_the_oldest_that_nothing_can_supersede_are_condensed(client, model):
    facts = over_the_limit(client, model, "Enjoys chess, judo and baking.")
    assert set(facts) == {"city: Graz", "Enjoys chess, judo and baking.", "hobby: rowing", "hobby: origami"}
    assert values(client.for_key("ada").get_memory_set("f").get()) == facts


@pytest.mark.parametrize("summary", ["", '{"facts": []}', "I cannot help with that.", ModelError("down")])
def test_a_failed_or_empty_condensing_loses_no_fact(client, model, summary):
    assert len(over_the_limit(client, model, summary)) == 6
    assert client.metrics.counters["chat.condense_failures"] == 1


def test_a_fact_that_the_summary_leaves_out_stays(client, model):
    assert "hobby: baking" in over_the_limit(client, model, "Enjoys chess and judo.")


def test_a_fact_block_without_a_model_says_so_at_the_first_message():
    with pytest.raises(ConfigError, match="chat model"):
        Memory.from_defaults(memory_blocks=[FACTS]).put("hello")


def test_a_pickle_of_the_first_release_finds_the_base_class():
    assert pickle.loads(b"cflink_memory.chat.block\nBaseMemoryBlock\n.") is BaseMemoryBlock
