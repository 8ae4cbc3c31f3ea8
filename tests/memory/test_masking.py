"""What a set with `redact` masks reaches no store, journal, feed or model. The chat model is scripted."""

import functools
import io
import json
import random
import re

import orjson
import pytest

from flink_memory import (
    AgentMemoryExtension,
    BaseMemoryBlock,
    ChatMessage,
    ConfigError,
    Fact,
    FactExtractionMemoryBlock,
    InputError,
    InputEvent,
    OutputEvent,
    VectorMemoryBlock,
    action,
)
from flink_memory.integrations.langgraph import LangGraphStore
from flink_memory.loop import wait
from flink_memory.memory.admin import exporting, importing
from flink_memory.stores.filters import All
from flink_memory.testing import AgentHarness, HashingEmbedder, ScriptedChatModel, facts_reply
from tests.cli.conftest import Job
from tests.conftest import values
from tests.service.conftest import post, serving

#: Each holds one of `TRACES`, by which it is found again however it has been cut or escaped.
SECRETS = [
    "ottilie@example.org",
    "ottilie＠example.jp",
    "202-555-7391",
    "2025557391",
    "０９０－５５５０－７３９１",
    "4012 8888 8888 7391",
]
TRACES = re.compile(r"ottilie|(?<![\da-f-])(?:\d+[ _-]?)?(?:555|8888)[ _-]?7391|７３９１|uff17.+uff13", re.I)


def own_mask(text):
    """It knows nothing of escapes."""
    return re.sub(r"\b(?:ottilie\S+?\.(?:org|jp)|[\d －-]{6,}(?:7391|７３９１))", "<hidden>", text)


class Script:
    """A model that writes a secret into every reply, fact, summary and tool call."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def __call__(self, messages):
        secret, task = self.random.choice(SECRETS), messages[0].content
        if task.startswith("You condense"):
            return " ".join([*(entry["text"] for entry in json.loads(messages[-1].content)), secret])[-2000:]
        if "find_memories" in task and messages[-1].role != "tool":
            calls = [("look_up", {"note": f"See\n{secret}"}), ("find_memories", {"query": secret})]
            calls = [{"id": n, "function": {"name": n, "arguments": json.dumps(a)}} for n, a in calls]
            return ChatMessage("assistant", f"Looking for {secret}", tool_calls=calls)
        facts = [
            {"attribute": "contact", "value": secret, "text": f"Reach me at {secret}"},
            {"attribute": secret, "value": "mine", "subject": secret},
            {"attribute": "desk", "value": secret, "shared": True},
        ]
        return {"reply": "Noted.", "facts": facts}


class Last(BaseMemoryBlock[str]):
    heard: list[str] = []  # noqa: RUF012

    async def _aput(self, messages):
        self.heard = [messages[-1].content, SECRETS[0]]

    async def _aget(self, messages=None, **block_kwargs):
        return " ".join(self.heard)


def step(memory, chat_memory, seed, redact):
    """One operation, with a secret in every argument that takes words."""
    pick = random.Random(seed).choice
    secret = pick(SECRETS)
    nested = {"body": f"Call:\n{secret}", secret: [4012888888887391, {"json": json.dumps([f"\t{secret}"])}]}
    text = pick([f"I am on {secret} today", json.dumps(nested), json.dumps(json.dumps(nested))])
    call = {"id": "c", "function": {"name": "send", "arguments": pick([nested, json.dumps(nested)])}}
    parts = [text, {"type": "file", "file": {"filename": secret, "file_id": "f"}}]
    messages = [
        ChatMessage(
            "assistant", text, tool_calls=[call], extra_args={"reasoning_content": text, "x": nested}
        ),
        ChatMessage("tool", text, extra_args={"tool_call_id": "c"}),
        ChatMessage("assistant", f"Is it {secret}?"),
        ChatMessage("user", parts, name=secret),
    ]
    waiting = pick([False, {"messages": 2}])
    profile = memory.get_memory_set("profile", redact=redact, keep_sources="all", extract_after=waiting)
    notes = memory.get_or_create_memory_set("notes", capacity=4, redact=redact)
    desk = memory.get_memory_set("desk", scope="agent")

    def look_up(note: str):
        return nested

    def converse():
        history = chat_memory(
            token_limit=400, memory_blocks=[FactExtractionMemoryBlock(), VectorMemoryBlock(), Last()]
        )
        history.put_messages(messages)
        history.get(text)
        pick([history.flush, history.get_all])()

    mode = pick(["inline", "out_of_band"])
    extension = AgentMemoryExtension(profile, None, mode, shared_set=desk, tools=[look_up])
    fact = {"attribute": "line", "value": secret, "many": True, "reusability": 9}
    saving = {"name": pick(["save_memory", "save_shared_memory"]), "arguments": fact}
    pick(
        [
            lambda: profile.add(text, nested, background=pick([True, False])),
            lambda: profile.add(messages, nested),
            lambda: profile.add(messages, nested, infer=False),
            lambda: profile.add([Fact(secret, secret, subject=secret), Fact("a", "b", text=text)], nested),
            lambda: profile.add(Fact("city", "Graz"), {"again": text}),
            lambda: profile.retract(secret, secret, subject=secret),
            lambda: [profile.update(i.id, f"{i.attribute}: {text}", nested) for i in profile.get(limit=1)],
            lambda: [notes.update(i.id, pick([text, None]), nested) for i in notes.get(limit=1)],
            lambda: notes.add([f"{word} {text}" for word in ("tea", "boats", "rain")], nested),
            lambda: notes.add(text, nested, ids="same"),
            lambda: (profile.search(text), notes.context(text)),
            lambda: extension.chat(messages, nested),
            lambda: list(extension.stream(messages, nested)),
            lambda: extension.call_tool({"id": "c", "function": saving}),
            converse,
        ]
    )()


@action(InputEvent)
def one_step(event, ctx):
    step(ctx.long_term_memory, ctx.chat_memory, *event.input)


class WatchedEmbedder(HashingEmbedder):
    def __init__(self):
        super().__init__()
        self.texts = []

    async def avectors(self, texts, **options):
        self.texts += texts
        return await super().avectors(texts, **options)


def bodies(client):
    async def scan():
        return [point.body async for page in client._memory.engine.store.scan(All()) for point in page]

    return wait(scan())


@pytest.mark.parametrize("redact", [True, f"{__name__}:own_mask"], ids=["built-in", "own"])
@pytest.mark.parametrize("seed", range(3))
def test_after_any_operations_no_secret_is_stored_fed_or_shown_to_a_model(seed, redact):
    model, embedder, chance, seen = (
        ScriptedChatModel(Script(seed)),
        WatchedEmbedder(),
        random.Random(seed),
        [],
    )
    with AgentHarness(one_step, changes=True, chat_model=model, embedding_model=embedder) as job:
        for _ in range(40):
            key = chance.choice(["ada", "bo"])
            if chance.random() < 0.7:
                job.send(key, (chance.random(), redact))
                seen += map(repr, job._state.journal.values())
            else:
                job.checkpoint()
                memory = job.client.for_key(key)
                step(memory, memory.chat_memory, chance.random(), redact)
                if redact is True:
                    value = {"note": f"\n{chance.choice(SECRETS)}", SECRETS[0]: 2025557391}
                    LangGraphStore(job.client).put((key, "notes"), "contact", value)
                job.client.flush()
                seen += bodies(job.client)
        job.end_input()
        job.checkpoint()
        assert not job.failures and job.changes and model.calls and embedder.texts
        seen += [*bodies(job.client), *map(repr, job.changes), *map(repr, model.calls), *embedder.texts]
    assert [text[max(hit.start() - 80, 0) : hit.end()] for text in seen if (hit := TRACES.search(text))] == []


def test_an_export_of_a_set_without_a_mask_is_masked_by_the_set_that_imports_it(client, model, tmp_path):
    async def export():
        return [line async for lines in exporting.export(client._memory.engine, 0) for line in lines]

    model.replies = facts_reply(Fact("phone", SECRETS[2], subject=SECRETS[0]))
    profile = client.for_key("ada").get_memory_set("profile")
    profile.add([f"Mine is {SECRETS[2]}", ChatMessage("user", "Again", name=SECRETS[0])], {"to": SECRETS[0]})
    profile.update(profile.add(SECRETS[0], infer=False)[0], SECRETS[3])
    profile.retract("phone", subject=SECRETS[0])
    file = io.StringIO(b"\n".join(map(orjson.dumps, wait(export()))).decode())
    with type(client)(tmp_path / "other", HashingEmbedder()) as other:
        masked = other.for_key("ada").get_memory_set("profile", redact=True)
        importing.Importer(other._memory.engine, 0).run(importing.read(file, "file", lambda value: ()))
        assert "[phone]" in values(masked.get()) and not TRACES.search("\n".join(bodies(other)))


def test_a_callers_words_pass_a_function_once(memory):
    log = memory.get_or_create_memory_set("log", redact=lambda text: text.replace("pin", "pin*"))
    (note,) = log.add("a pin", {"about": "pin"})
    log.add(Fact("code", "pin"), {"about": "pin"})
    log.update(note, "the pin")
    assert values(log.get(filters={"about": "pin"})) == ["the pin*", "code: pin*"]
    assert [item.text for item in log.history(note)] == ["a pin*", "the pin*"]
    assert log.retract("code", "pin")


def test_metadata_keeps_its_times_its_ids_and_every_field(memory):
    kept = {"at": "2025-03-10T10:30:00.123456-07:00", "ms": 1741602600000, "price": 1234567.89, "on": True}
    kept["session"] = "12345678-1234-4234-8234-123456789012"
    log = memory.get_or_create_memory_set("log", redact=True)
    log.add("note", kept | {"to": {"a@example.org": 1, "b@example.org": 2}, "card": 4012888888881881})
    (item,) = log.get(filters={"session": kept["session"], "ms": {"gt": 1_700_000_000_000}})
    assert item.additional_metadata == kept | {"to": {"[email]": 1, "[email] 2": 2}, "card": "[card]"}


def test_a_filter_on_a_masked_value_is_refused_and_not_answered_wrongly(client, memory):
    log = memory.get_or_create_memory_set("log", redact=True)
    log.add(["one", "two"], [{"order": "12345678"}, {"order": "87654321"}])
    with pytest.raises(InputError, match="cannot tell which"):
        log.get(filters={"order": "12345678"})
    with pytest.raises(InputError, match="cannot tell which"):
        LangGraphStore(client).search(("ada", "log"), filter={"order": {"$eq": "12345678"}})


def test_a_function_sees_the_names_beside_json_values_and_the_json_stays_valid(memory):
    log = memory.get_or_create_memory_set(
        "log", redact=lambda t: re.sub(r'(?<="pin": ")\w+|\b\d{9}\b', "*", t)
    )
    masked = log.mask('{"pin": "abc", "body": "see\\n123456789", "n": 123456789, "m": 7}')
    assert json.loads(masked) == {"pin": "*", "body": "see\n*", "n": "*", "m": 7}


def test_a_fact_of_which_the_mask_leaves_nothing_costs_no_other(memory, model):
    model.replies = facts_reply(Fact("pin", "1234"), Fact("city", "Graz"))
    profile = memory.get_memory_set("profile", redact=lambda text: re.sub(r"\d", "", text))
    profile.add("I live in Graz")
    assert values(profile.get()) == ["city: Graz"]


def test_a_history_has_the_masks_of_its_keys_sets_unless_it_is_told_otherwise(client):
    def kept(key, **options):
        history = client.for_key(key).chat_memory(**options)
        history.put("I am ada@example.org")
        return history.get()[-1].content

    client.for_key("ada").get_memory_set("profile", redact=True)
    assert kept("ada") == "I am [email]"
    assert kept("ada", redact=False) == kept("bo") == "I am ada@example.org"
    client.for_key("cy").get_memory_set("profile", redact=str.upper)
    assert kept("cy") == "I AM ADA@EXAMPLE.ORG"
    client._memory.engine.masks.clear()
    with pytest.raises(ConfigError, match=r"chat history.*'profile'.*Pass it again.*redact=False"):
        kept("cy")


def test_a_message_that_is_put_before_its_run_makes_the_set_is_masked_too(job, stored, client):
    with job.context() as ctx:
        ctx.chat_memory().put(f"I am {SECRETS[0]}")
        ctx.chat_memory("open", redact=False).put("I am ada@example.org")
        ctx.long_term_memory.get_memory_set("profile", redact=True)
    job.checkpoint()
    kept = [client.for_key("ada").chat_memory(session).get()[0].content for session in (None, "open")]
    assert kept == ["I am [email]", "I am ada@example.org"] and not TRACES.search(stored())


@pytest.mark.parametrize("redact", [True, own_mask])
def test_what_overflows_before_its_run_makes_the_set_is_masked_too(redact):
    @action(InputEvent)
    def ticket(event, ctx):
        blocks = [
            VectorMemoryBlock(name="turns"),
            FactExtractionMemoryBlock(name="facts", max_facts=2),
            Last(),
        ]
        history = ctx.chat_memory(memory_blocks=blocks)
        for secret in SECRETS[:3]:
            history.put(f"I am on {secret}")
            history.flush()
        plain = ctx.chat_memory("open", memory_blocks=[VectorMemoryBlock(name="open")], redact=False)
        plain.put("I am ada@example.org")
        plain.flush()
        for name in ("notes", "tickets"):
            ctx.long_term_memory.get_or_create_memory_set(name, redact=redact)
        ctx.send_event(OutputEvent(history.get()[0].content))

    model = ScriptedChatModel(Script(0))
    with AgentHarness(ticket, changes=True, chat_model=model) as job:
        said = [job.send(key, None) for key in ("ada", "bo")]
        seen = [repr(said), *map(repr, job._state.journal.values())]
        job.checkpoint()
        assert not [
            text for text in (*seen, *bodies(job.client), *map(repr, job.changes)) if TRACES.search(text)
        ]
        memory = job.memory("bo")
        turns = values(memory.get_memory_set("turns").get())
        assert [turn.partition("I am on")[2].strip() for turn in turns] == (
            ["[email]", "[email]", "[phone]"] if redact is True else ["<hidden>"] * 3
        )
        assert values(memory.get_memory_set("open").get()) == ["user: I am ada@example.org"]
        assert any(call[0].content.startswith("You condense") for call in model.calls) and job.changes


def test_a_history_goes_on_masking_after_its_key_is_forgotten(client, job):
    def kept(history):
        history.put("I am ada@example.org")
        return history.get()[-1].content

    memory = client.for_key("bo")
    memory.get_memory_set("profile", redact=True)
    unused, apart = memory.chat_memory(), client.for_key("bo").chat_memory("apart")
    assert kept(apart) == "I am [email]"
    client.for_key("bo").forget()
    assert kept(unused) == kept(apart) == kept(memory.chat_memory("new")) == "I am [email]"
    memory.get_memory_set("profile", redact=False)
    assert kept(apart) == "I am ada@example.org"
    with job.context() as ctx:
        ctx.long_term_memory.get_memory_set("profile", redact=True)
        ctx.long_term_memory.forget()
        assert kept(ctx.chat_memory()) == "I am [email]"


def test_a_sessions_name_stays_in_metadata(memory):
    log = memory.get_memory_set("log", redact=True)
    for session in ("20250301-0001", "20250301-0002"):
        log.add(Fact("city", "Graz"), {"session": session, "inner": {"session": SECRETS[0]}})
    (item,) = log.get(filters={"session": "20250301-0002"})
    assert item.additional_metadata == {"session": "20250301-0001", "inner": {"session": "[email]"}}
    assert not log.get(filters={"session": "20250301-0003"})


@pytest.mark.parametrize("redact", [True, lambda text: re.sub(r"\d{8}", "#", text)])
@pytest.mark.parametrize("cents", [12345678, -12345678])
def test_a_range_over_masked_numbers_is_refused_and_not_answered_wrongly(client, memory, redact, cents):
    log = memory.get_or_create_memory_set("log", redact=redact)
    log.add(["small", "none"], [{"sum": {"cents": 500}}, {}])
    assert values(log.get(filters={"sum.cents": {"gt": 100}})) == ["small"]
    log.add("large", {"sum": {"cents": cents}, "n": 3})
    assert values(log.get(filters={"n": {"gt": 1}})) == ["large"]
    for read in (log.get, functools.partial(log.search, "large")):
        with pytest.raises(InputError, match=r"'sum\.cents' with a bound"):
            read(filters={"sum.cents": {"gt": 100}})
    if redact is True:
        LangGraphStore(client).put(("ada", "log"), "order", {"sum": {"cents": cents}})
        with pytest.raises(InputError, match="'cents' with a bound"):
            LangGraphStore(client).search(("ada", "log"), filter={"sum": {"cents": {"$gt": 100}}})


def test_a_set_in_the_job_file_masks_imports_histories_and_http(tmp_path):
    plain, masked = Job(tmp_path / "plain"), Job(tmp_path / "masked")
    masked.path.write_text(masked.path.read_text() + "  long-term-memory.sets.profile: {redact: true}\n")
    with plain.client() as client:
        client.for_key("ada").chat_memory().put(f"I am {SECRETS[0]}")
        client.for_key("ada").get_memory_set("profile").add(Fact("phone", SECRETS[2]))
    masked("import", "-", input=plain("export").stdout)
    with masked.client() as client:
        client.for_key("bo").chat_memory().put(SECRETS[4])
    with serving(masked) as api:
        facts = [{"attribute": "card", "value": SECRETS[5]}]
        [fact] = post(api, "add", key="cy", set="profile", facts=facts, metadata={"by": SECRETS[1]})["ids"]
        post(api, "correct", key="cy", set="profile", id=fact, value=SECRETS[3])
    exported = masked("export").stdout
    assert "I am [email]" in exported and "card: [phone]" in exported and not TRACES.search(exported)
    damaged = plain("export").stdout.replace('"data":[[', '"data":[[null,').replace("s:ada", "s:di")
    assert "cannot be masked" in masked("import", "-", input=damaged, code=2).stderr
