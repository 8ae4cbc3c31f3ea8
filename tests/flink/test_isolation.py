import asyncio
import random
import time

import pytest

from flink_memory import Agent, Fact, InputEvent, OutputEvent, ResourceDescriptor, action
from flink_memory.testing import ScriptedChatModel, facts_reply
from tests.conftest import values
from tests.flink.jobs import run, stored, until

pytestmark = pytest.mark.flink

KEYS = ["Aa", "BB", 1, "1", ("a", 1), ("a", "1"), b"1", "\U0001f600", *(f"user-{n}" for n in range(12))]


class Diarist(Agent):
    @action(InputEvent)
    @staticmethod
    async def note(event, ctx):
        await asyncio.sleep(random.uniform(0.01, 0.1))
        notes = await ctx.long_term_memory.aget_memory_set("notes")
        await asyncio.sleep(random.uniform(0, 0.02))
        notes.add(event.input, infer=False)  # A blocking call works in an async action too.
        ctx.send_event(OutputEvent(values(await notes.aget())))


def test_two_hundred_async_runs_keep_to_their_keys(tmp_path):
    texts = {key: [f"{key!r} {n}" for n in range(10)] for key in KEYS}
    seen = run(Diarist(), [(key, texts[key][n]) for n in range(10) for key in KEYS], tmp_path)

    assert sum(map(len, seen.values())) == 200
    with stored(tmp_path) as client:
        for key in KEYS:
            assert seen[key] == [texts[key][: n + 1] for n in range(10)]
            assert values(client.for_key(key).get_memory_set("notes").get()) == texts[key]


class WaitsForTheOthers(ScriptedChatModel):
    """Answers the slow text only once every other key has finished all of its records."""

    def __init__(self, done):
        super().__init__(self.answer)
        self.done = done

    def answer(self, messages):
        if "tortoise" in messages[-1].content:
            until(lambda: len(list(self.done.iterdir())) == 20, 60)
            return facts_reply(Fact("pace", "slow"))
        return facts_reply(Fact("pace", "quick"))


class Learner:
    def __init__(self, done):
        self.done = done

    def learn(self, event, ctx):
        ctx.long_term_memory.get_memory_set("profile").add(event.input)
        if event.input == "last":
            (self.done / ctx.key).touch()


class BlockingLearner(Learner):
    learn = action(InputEvent)(Learner.learn)


class AsyncLearner(Learner):
    @action(InputEvent)
    async def learn_async(self, event, ctx):
        self.learn(event, ctx)


@pytest.mark.parametrize("agent", [BlockingLearner, AsyncLearner])
def test_a_key_that_waits_on_its_model_does_not_delay_the_others(tmp_path, agent):
    (done := tmp_path / "done").mkdir()
    pairs = [("slow", "tortoise"), *((f"k{n}", text) for text in ("first", "last") for n in range(20))]
    chat = ResourceDescriptor(clazz=WaitsForTheOthers, done=done)
    run(agent(done), pairs, tmp_path, chat=chat, options={"max-retries": 0})

    with stored(tmp_path) as client:
        assert values(client.for_key("slow").get_memory_set("profile").get()) == ["pace: slow"]
        for n in range(20):
            assert values(client.for_key(f"k{n}").get_memory_set("profile").get()) == ["pace: quick"]


class Crowd(Agent):
    """Each action waits until as many as the limit are running, and then needs the loop's own threads."""

    running = peak = 0

    @action(InputEvent)
    def wait(self, event, ctx):
        self.running += 1
        self.peak = max(self.peak, self.running)
        until(lambda: self.peak >= 80, 60)
        time.sleep(0.05)
        ctx.long_term_memory.get_memory_set("profile").add("anything")
        self.running -= 1
        ctx.send_event(OutputEvent(self.peak))


def nothing(messages):
    return facts_reply()


def test_blocking_actions_fill_max_in_flight_without_starving_the_models(tmp_path):
    chat = ResourceDescriptor(clazz=ScriptedChatModel, replies=nothing)
    options = {"max-in-flight": 80, "max-retries": 0, "run-timeout": "90 s"}
    peaks = run(Crowd(), [(n, n) for n in range(200)], tmp_path, chat=chat, options=options, parallelism=1)
    assert len(peaks) == 200
    assert {peak for (peak,) in peaks.values()} == {80}
