"""A run reaches its own key, and only while it lasts."""

from flink_memory import Agent, InputEvent, OutputEvent, RunClosedError, action
from flink_memory.testing import AgentHarness
from tests.conftest import values


class Snoop(Agent):
    @action(InputEvent)
    @staticmethod
    def snoop(event, ctx):
        notes = ctx.long_term_memory.get_memory_set("notes")
        found = notes.get(event.input) + notes.history(event.input) + notes.search("secret")
        notes.delete(event.input)
        ctx.send_event(OutputEvent(values(found)))


def test_another_keys_id_is_neither_readable_nor_deletable():
    with AgentHarness(Snoop()) as job:
        notes = job.client.for_key("Aa").get_memory_set("notes")
        (secret,) = notes.add("a secret", infer=False)
        assert job.send("BB", secret) == [[]]
        job.checkpoint()
        assert values(notes.get()) == ["a secret"]


class Hoarder(Agent):
    def __init__(self):
        self.kept = []

    @action(InputEvent)
    def keep(self, event, ctx):
        refused = 0
        for use in self.kept:
            try:
                use()
            except RunClosedError:
                refused += 1
        notes = ctx.long_term_memory.get_memory_set("notes")
        self.kept = [
            notes.get,
            lambda: notes.add("late", infer=False),
            lambda: ctx.short_term_memory.get("x"),
        ]
        ctx.send_event(OutputEvent(refused))


def test_handles_are_of_no_use_after_their_run():
    with AgentHarness(Hoarder()) as job:
        assert job.send("a", 1) + job.send("a", 2) == [0, 3]
