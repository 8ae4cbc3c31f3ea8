"""Random input, checkpoints, crashes and zombies, against a model that is a few dictionaries."""

import itertools
import random
import re
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

from flink_memory import Fact
from flink_memory.loop import wait
from flink_memory.testing import facts_reply
from tests.conftest import day, values
from tests.memory.job import Crash

KEYS = ("Aa", "BB")
SETS = ("one", "two")
WEIGHTS = {
    "item": 6,
    "fact": 5,
    "extract": 4,
    "defer": 3,
    "delete item": 3,
    "delete fact": 2,
    "clear": 1,
    "delete set": 1,
    "forget": 1,
    "fail": 1,
}


@dataclass
class Expected:
    """What one set should hold."""

    #: Text by id.
    items: dict = field(default_factory=dict)
    #: For each mood, its start and its end.
    moods: dict = field(default_factory=dict)
    #: The time of each text that waits for extraction, by id.
    waiting: dict = field(default_factory=dict)

    def state(self, mood, at):
        for span in self.moods.values():
            if span[0] <= at and (span[1] is None or at < span[1]):
                span[1] = at
        self.moods[mood] = [at, min((start for start, _ in self.moods.values() if start > at), default=None)]

    def current(self):
        holding = [f"mood: {mood}" for mood, (_, end) in self.moods.items() if end is None]
        return sorted([*self.items.values(), *holding])


class Simulation:
    def __init__(self, seed, job, client, model):
        self.random, self.job, self.client = random.Random(seed), job, client
        self.answers, self.counter = [], itertools.count()
        model.replies = self.answer
        self.log, self.offset = [], 0
        self.expected = defaultdict(Expected)
        #: By key, an outcome that waits to be applied. A crash loses it, and the model is asked again.
        self.prepared = {}
        self.under_way = []
        self.completed = self.snapshot()
        self.zombies = []
        self.replayed = 0

    async def answer(self, messages):
        """A new mood for each statement, every time."""
        statements = messages[-1].content.partition("Statements:\n")[2].splitlines()
        self.answers = [f"word{next(self.counter)}x" for _ in statements]
        return facts_reply(
            *({"attribute": "mood", "value": mood, "statement": n} for n, mood in enumerate(self.answers, 1))
        )

    def event(self):
        if self.offset == len(self.log):
            (kind,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            at = day(self.offset - self.random.choice([0, 0, 0, 20]) + self.offset / 10_000)
            choices = map(self.random.choice, (KEYS, SETS, "abc"))
            self.log.append((kind, *choices, f"word{next(self.counter)}x", at))
        else:
            self.replayed += 1
        self.offset += 1
        with suppress(ZeroDivisionError):
            self.run(*self.log[self.offset - 1])

    def run(self, kind, key, name, item_id, word, at):
        with self.job.run(key, day(self.offset)) as memory:
            memories, expected = memory.get_memory_set(name), self.expected[key, name]
            self.compare(memories, expected)
            if kind == "item":
                memories.add(word, ids=item_id)
                expected.items[item_id] = word
            elif kind == "fact":
                memories.add(Fact("mood", word), at=at)
                expected.state(word, at)
            elif kind == "extract":
                memories.add("How I feel", at=at)
                expected.state(self.answers[0], at)
            elif kind == "defer":
                (source,) = memories.add("How I feel", at=at, background=True)
                expected.waiting[source] = at
            elif kind == "delete item":
                memories.delete(item_id)
                expected.items.pop(item_id, None)
            elif kind == "delete fact":
                for fact in [item for item in memories.get() if item.attribute]:
                    memories.delete(fact.id)
                    del expected.moods[fact.fact_value]
            elif kind == "fail":
                memories.add(word, ids=item_id)
                memory.forget()
                raise ZeroDivisionError
            else:
                erase = {"clear": memories.delete, "forget": memory.forget}.get(kind)
                erase() if erase else memory.delete_memory_set(name)
                for erased in SETS if kind == "forget" else [name]:
                    self.expected[key, erased] = Expected()
            self.compare(memories, self.expected[key, name])

    def background(self):
        key = self.random.choice(KEYS)
        if key in self.prepared:
            task, outcome, moods = self.prepared.pop(key)
            self.job.finish(task, outcome, key)
            expected = self.expected[key, task.set_name]
            if moods.keys() <= expected.waiting.keys():
                for source, mood in moods.items():
                    expected.state(mood, expected.waiting.pop(source))
        elif self.job.tasks(key):
            task, outcome = self.job.prepare(key)
            self.prepared[key] = task, outcome, dict(zip(outcome["sources"], self.answers, strict=False))

    def compare(self, memories, expected):
        items = memories.get()
        assert sorted(values(items)) == expected.current()
        assert memories.size == len(items)
        found = [hit.value for hit in memories.search("mood", limit=100) if not hit.is_source]
        assert sorted(found) == expected.current()
        for fact in [item for item in items if item.attribute]:
            history = {v.fact_value: [v.valid_from, v.valid_to] for v in memories.history(fact.id)}
            assert history == expected.moods

    def compare_store(self, expected):
        for key, name in itertools.product(KEYS, SETS):
            self.compare(self.client.for_key(key).get_memory_set(name, read_only=True), expected[key, name])

    def snapshot(self):
        return self.job.snapshot(), self.offset, deepcopy(self.expected)

    def begin_checkpoint(self):
        self.under_way.append(self.snapshot())

    def end_checkpoint(self):
        if not self.under_way:
            return
        checkpoint = self.under_way.pop(0)
        (fate,) = self.random.choices(["aborted", "unnotified", "notified", "crashes"], [1, 1, 3, 1])
        if fate == "aborted":
            return
        self.completed = snapshot, _, expected = checkpoint
        self.zombies.append(snapshot)
        if fate == "notified":
            wait(self.job.anotify(snapshot))
            self.compare_store(expected)
        elif fate == "crashes":
            self.interrupted(lambda: wait(self.job.anotify(snapshot)))
            self.crash()

    def interrupted(self, step):
        self.job.store.fuse = self.random.randrange(10)
        with suppress(Crash):
            step()
        self.job.store.fuse = None

    def crash(self):
        snapshot, self.offset, expected = self.completed
        self.expected, self.prepared, self.under_way = deepcopy(expected), {}, []
        self.interrupted(lambda: self.job.restore(snapshot))
        self.job.restore(snapshot)
        self.compare_store(expected)

    def zombie(self):
        if self.zombies:
            self.job.zombie_commits(self.random.choice(self.zombies))


@pytest.mark.parametrize("seed", range(8))
def test_memory_is_what_one_pass_over_the_input_leaves(seed, job, client, model):
    world = Simulation(seed, job, client, model)
    steps = {
        world.event: 14,
        world.background: 5,
        world.begin_checkpoint: 3,
        world.end_checkpoint: 4,
        world.crash: 1,
        world.zombie: 2,
    }
    for step in world.random.choices(list(steps), list(steps.values()), k=200):
        step()
    while world.offset < len(world.log):
        world.event()
    while world.prepared or any(map(job.tasks, KEYS)):
        world.background()
    job.checkpoint()

    assert world.replayed
    assert not any(expected.waiting for expected in world.expected.values())
    world.compare_store(world.expected)
    kept = set()
    for (key, name), expected in world.expected.items():
        memories = client.for_key(key).get_memory_set(name)
        kept.update(expected.moods, *(values(memories.history(i)) for i in expected.items))
    assert set(re.findall(r"word\d+x", job.stored_text())) == kept
