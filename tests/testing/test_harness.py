"""The harness that users test their agents with."""

import asyncio
import threading
from pathlib import Path

import pytest

from flink_memory import (
    Agent,
    ConfigError,
    Fact,
    InputError,
    InputEvent,
    JobFailedError,
    MemoryClient,
    OutputEvent,
    ReadOnlyError,
    ResourceDescriptor,
    ResourceType,
    RunClosedError,
    action,
    chat_model_setup,
    embedding_model_setup,
    vector_store,
)
from flink_memory.testing import AgentHarness, HashingEmbedder, ScriptedChatModel, facts_reply
from tests.conftest import day, values
from tests.support.manual import assert_the_pages_tests_pass

ROOT = Path(__file__).parents[2]
GRAZ, PORTO = (facts_reply(Fact("city", city)) for city in ("Graz", "Porto"))


class Noting(Agent):
    """Its output counts the key's notes, the key's runs, and the runs of this copy of the agent."""

    runs = 0

    @action(InputEvent)
    def note(self, event, ctx):
        notes = ctx.long_term_memory.get_memory_set("notes", infer=False, retention={"transcripts": "10d"})
        notes.add(event.input)
        ctx.short_term_memory.set("runs", runs := ctx.short_term_memory.get("runs", 0) + 1)
        self.runs += 1
        ctx.send_event(OutputEvent((notes.size, runs, self.runs)))
        if event.input == "poison":
            raise LookupError("no such widget")


@action(InputEvent)
async def learn(event, ctx):
    profile = await ctx.long_term_memory.aget_memory_set("profile")
    await profile.aadd(event.input, background=ctx.config.get("later", False))


def held(memory, name="notes"):
    return values(memory.get_memory_set(name).get())


@pytest.fixture
def job():
    with AgentHarness(Noting, config={"max-retries": 0}) as job:
        yield job


def test_memory_shows_the_journal_and_the_client_only_what_is_committed(job):
    assert job.send("ada", "first") == [(1, 1, 1)]
    assert job.send(1, "other") == [(1, 1, 2)]
    assert [held(job.memory(key)) for key in ("ada", 1, "1")] == [["first"], ["other"], []]
    assert job.short_term_memory("ada") == {"runs": 1}
    assert job.client.for_key("ada").list_memory_sets() == []
    job.checkpoint()
    assert held(job.client.for_key("ada")) == ["first"]


def test_a_crash_loses_all_since_the_checkpoint_and_a_restore_replays_it(job):
    job.send("ada", "first")
    job.checkpoint()
    job.send("ada", "second")
    job.crash()
    assert (job.outputs, held(job.memory("ada"))) == ([(1, 1, 1)], ["first"])
    assert job.short_term_memory("ada") == {"runs": 1}
    with pytest.raises(JobFailedError, match="restore"):
        job.send("ada", "refused")

    # What the agent kept on itself is gone.
    assert job.restore() == job.restore() == [(2, 2, 1)]
    assert (job.outputs, held(job.memory("ada"))) == ([(1, 1, 1), (2, 2, 1)], ["first", "second"])


def test_a_checkpoint_holds_waiting_records_and_a_journal_that_was_never_committed(job):
    job.send("ada", "finished")
    job.enqueue("ada", "waiting")
    job.checkpoint(commit=False)
    assert job.client.for_key("ada").list_memory_sets() == []
    assert job.restore() == [(2, 2, 1)]
    assert held(job.client.for_key("ada")) == ["finished"]
    assert held(job.memory("ada")) == ["finished", "waiting"]


def test_background_work_survives_a_crash():
    model = ScriptedChatModel(GRAZ)
    with AgentHarness(learn, chat_model=model, config={"later": True}) as job:
        job.enqueue("ada", "I live in Graz")
        job.run(background=False)
        job.checkpoint()
        assert (model.calls, held(job.memory("ada"), "profile")) == ([], [])
        job.restore()
        assert (len(model.calls), held(job.memory("ada"), "profile")) == (1, ["city: Graz"])


def test_the_clock_expires_memories_and_erases_them_from_the_store(tmp_path):
    with AgentHarness(Noting, store=tmp_path, config={"short-term-ttl": "12 d"}) as job:
        job.send("ada", "old")
        job.send("ada", "recent", at=day(5))
        assert job.advance(days=6) == job.now == day(11)
        assert (held(job.memory("ada")), job.short_term_memory("ada")) == (["recent"], {"runs": 2})
        job.send("bo", "later", at="2025-01-20")
        assert job.short_term_memory("ada") == {}
    with MemoryClient(tmp_path, HashingEmbedder(), job_identifier="test", clock=lambda: day(0)) as client:
        assert [held(client.for_key(key)) for key in ("ada", "bo")] == [[], ["later"]]


def test_records_that_piled_up_during_a_crash_find_the_memory_of_their_time(job):
    job.send("ada", "first", at=day(0))
    job.checkpoint()
    job.send("ada", "second", at=day(9))
    job.crash()
    job.advance(days=5)
    assert job.restore() == [(2, 2, 1)]


def test_a_late_record_goes_into_history():
    with AgentHarness(learn, chat_model=ScriptedChatModel([GRAZ, PORTO])) as job:
        job.send("ada", "I live in Graz", at="2025-03-01")
        job.send("ada", "I live in Porto", at="2025-02-01")
        profile = job.memory("ada").get_memory_set("profile")
        assert values(profile.history(profile.get()[0].id)) == ["city: Porto", "city: Graz"]
        assert job.now == day(59)


def test_a_failed_run_takes_the_job_down_with_the_actions_traceback(job):
    job.send("ada", "first")
    job.checkpoint()
    for attempt in (lambda: job.send("ada", "poison"), job.restore):
        with pytest.raises(JobFailedError, match=r"(?s)test_harness.py.*LookupError: no such widget"):
            attempt()
    assert held(job.memory("ada")) == ["first"]


@pytest.mark.parametrize("fails", [False, True])
def test_keys_run_at_once_up_to_the_limit_and_a_failure_ends_the_others(fails):
    running, peak = set(), []

    async def answer(messages):
        running.add(messages[-1].content)
        peak.append(len(running))
        try:
            if fails and len(peak) == 3:
                return LookupError("no such widget")
            await asyncio.sleep(600 if fails else 0.02)
            return GRAZ
        finally:
            running.remove(messages[-1].content)

    config = {"max-in-flight": 3, "max-retries": 0}
    with AgentHarness(learn, chat_model=ScriptedChatModel(answer), config=config) as job:
        for key in range(9):
            job.enqueue(key, f"I am number {key}")
        if fails:
            with pytest.raises(JobFailedError):
                job.run()
        else:
            job.run()
            assert [held(job.memory(key), "profile") for key in range(9)] == [["city: Graz"]] * 9
    assert (max(peak), running) == (3, set())


def test_reading_changes_nothing_and_writes_go_through_the_client(job):
    job.client.for_key("ada").get_memory_set("notes", infer=False).add("seeded")
    assert job.send("ada", "first") == [(2, 1, 1)]
    memory = job.memory("ada")
    for write in (lambda: memory.get_memory_set("notes").add("no"), memory.forget):
        with pytest.raises(ReadOnlyError):
            write()
    assert (held(memory, "absent"), memory.list_memory_sets()) == ([], ["notes"])

    job.client.for_key("ada").forget()
    assert (held(memory), job.short_term_memory("ada")) == ([], {})


def test_the_agents_own_models_are_used_or_replaced_and_its_store_is_never_opened(tmp_path):
    class Declaring(Agent):
        @chat_model_setup
        @staticmethod
        def own():
            return ResourceDescriptor(ScriptedChatModel, replies="own")

        @embedding_model_setup
        @staticmethod
        def embedder():
            return ResourceDescriptor(HashingEmbedder, dimensions=8)

        @vector_store
        @staticmethod
        def store():
            return ResourceDescriptor("qdrant", path=str(tmp_path / "real"), embedding_model="embedder")

        @action(InputEvent)
        @staticmethod
        def ask(event, ctx):
            ctx.long_term_memory.get_memory_set("notes", infer=False).add("a note")
            ctx.send_event(
                OutputEvent(ctx.get_resource(event.input, ResourceType.CHAT_MODEL).chat("").content)
            )

    every, named = ScriptedChatModel("every"), ScriptedChatModel("named")
    config = {"long-term-memory.vector-store": "store"}
    with AgentHarness(Declaring, config=config, store=tmp_path / "test") as job:
        assert job.send("ada", "own") == ["own"]
    with AgentHarness(Declaring, config=config, chat_model=every, models={"extra": named}) as job:
        assert job.send("ada", "own") + job.send("ada", "extra") == ["every", "named"]
    assert not (tmp_path / "real").exists()
    with MemoryClient(tmp_path / "test", HashingEmbedder(8), job_identifier="test") as client:
        assert held(client.for_key("ada")) == ["a note"]


JOB = """
agents:
  - name: mover
    actions: [{name: move, function: "harness_mover:move", listen_to: [input]}]
    agent: {error-handling-strategy: fail}
chat_model_setups: [{name: chat, clazz: litellm, model: openai/any, api_key: "${UNSET_API_KEY}"}]
embedding_model_setups: [{name: embedder, clazz: sentence-transformers, model: ./not-downloaded}]
vector_stores: [{name: store, clazz: qdrant, url: "${UNSET_ADDRESS}"}]
agent:
  long-term-memory: {chat-model-setup: chat, embedding-model-setup: embedder, vector-store: store}
source: {path: moves.csv, key: user, time: time}
"""
MOVER = """
from flink_memory import OutputEvent

def move(event, ctx):
    profile = ctx.long_term_memory.get_memory_set("profile")
    profile.add(event.input["text"])
    ctx.send_event(OutputEvent((ctx.key, ctx.timestamp, profile.get()[0].value)))
"""


@pytest.fixture
def from_file(own_folder, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    (tmp_path / "harness_mover.py").write_text(MOVER)
    rows = ["User;Time;Text", "ada;1970-01-02;Graz it is", "ada;someday;Oslo", "ada;1970-01-01;Porto it is"]
    (tmp_path / "moves.csv").write_text("\n".join(rows))
    models = {"chat_model": ScriptedChatModel([GRAZ, PORTO]), "embedding_model": HashingEmbedder()}
    return lambda **arguments: AgentHarness.from_yaml("job.yaml", **models, **arguments)


def test_a_job_file_runs_its_own_input_with_no_secret_and_no_download(from_file, tmp_path):
    with from_file(config={"error-handling-strategy": "dead-letter"}) as job:
        assert job.send_file() == [["ada", 86_400_000, "city: Graz"], ["ada", 0, "city: Graz"]]
        assert ["moves.csv, line 3" in failure["error"] for failure in job.failures] == [True]
    assert {path.name for path in tmp_path.iterdir()} <= {
        "job.yaml",
        "harness_mover.py",
        "moves.csv",
        "__pycache__",
    }


def test_a_job_files_records_are_json_and_a_malformed_one_stops_it_before_any_run(from_file, tmp_path):
    with from_file() as job:
        with pytest.raises(InputError, match="line 3"):
            job.send_file()
        with pytest.raises(InputError, match="could not be given"):
            job.send("ada", {"text": object()})
        assert job.send("bo", {"text": "Graz"}) == [["bo", None, "city: Graz"]]
        (tmp_path / "other.jsonl").write_text('{"user": 7, "time": "1970-01-01", "text": "Porto"}')
        assert job.send_file("other.jsonl") == [[7, 0, "city: Porto"]]


def test_mistakes_are_explained_and_leave_nothing_behind(job):
    locked = Noting()
    locked.lock = threading.Lock()
    for message, make in {
        "cannot be sent to Flink": lambda: AgentHarness(locked),
        "no action on input": lambda: AgentHarness(Agent()),
        "model objects": lambda: AgentHarness(learn, chat_model="gpt"),
        "'chat' must be a ChatModel": lambda: AgentHarness(learn, models={"chat": "gpt"}),
        "needs a job file": job.send_file,
    }.items():
        with pytest.raises(ConfigError, match=message):
            make()
    memory = job.memory("ada")
    job.close()
    for late in (lambda: job.send("ada", "late"), job.restore, memory.list_memory_sets):
        with pytest.raises(RunClosedError):
            late()


def test_the_manuals_tests_pass_with_no_jvm(tmp_path):
    assert_the_pages_tests_pass(ROOT, tmp_path)
