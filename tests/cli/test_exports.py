import json
import signal
import stat
import subprocess
from contextlib import nullcontext
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from flink_memory import Attribute, ChatMessage, CompactionConfig, Fact, MemoryClient, RestoreError
from flink_memory.cli import exits
from flink_memory.errors import ModelError
from flink_memory.loop import wait
from flink_memory.memory.admin import importing
from flink_memory.memory.txn.lineage import Lineage
from flink_memory.runtime.standing import rules
from flink_memory.runtime.standing.inputs import Input, Start
from flink_memory.runtime.standing.standing import Standing
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.cli.conftest import Job
from tests.conftest import day

#: What mem0ai 2.2.1 returned from `get_all(filters={"agent_id": "concierge"}, show_expired=True)`.
MEM0 = Path(__file__).with_name("mem0_get_all.json")


@pytest.fixture
def rich(tmp_path):
    """A job with every kind of record."""
    job, model = Job(tmp_path / "rich"), ScriptedChatModel()
    with MemoryClient(job.store, HashingEmbedder(64), model, job_identifier="assistant") as client:
        priya = client.for_key("priya")
        attributes = [Attribute("allergy", many=True, pinned=True)]
        profile = priya.get_memory_set(
            "profile", attributes=attributes, redact=True, retention={"transcripts": "9000d"}
        )
        model.replies = facts_reply(Fact("city", "Pune"), Fact("diet", "vegetarian"))
        _, diet = profile.add("I am a vegetarian from Pune", {"session": "s1", "rank": 2}, at=day(0))
        profile.add([Fact("city", "Berlin"), Fact("allergy", "peanuts"), Fact("pet", "newt")], at=day(199))
        profile.update(diet, "vegan")
        profile.retract("pet", at=day(210))
        evening = datetime(2125, 6, 2, 19, 30, tzinfo=timezone(timedelta(hours=-7)))
        profile.add([Fact("car", "red"), Fact("boat", "blue")], at=evening)
        profile.retract("boat")
        profile.add(Fact("diet", "vegan"), {"app": "travel"})
        profile.add("Zoë\u2028says \x00 日本語", infer=False, ids="own-id", idempotency_key="once")
        priya.chat_memory("s1").put(ChatMessage("user", "hello"))

        model.replies = "They talked about tea 0, 1 and 2."
        turns = client.for_key(7).get_or_create_memory_set("turns", ChatMessage, 3, CompactionConfig())
        turns.add([ChatMessage("user", f"tea {n}") for n in range(3)])
        client.flush()
        for key, hour in (("priya", "ten"), (7, "nine")):
            client.for_key(key).get_memory_set("desk", scope="agent").add(Fact("closes", hour))
        client.for_key(("a", 1)).get_memory_set("unused")
    with job.running() as running:
        with running.using("profile", "lena") as profile:
            profile.add("Not yet read", background=True, at=day(1))
        running.checkpoint()
    return job


def exported(job, *arguments):
    path = job.folder / "export.jsonl"
    job("export", *arguments, "-o", path)
    return path


def lines(job):
    return sorted(job("export").stdout.split("\n")[1:])


def test_export_then_import_gives_the_same_memory(rich, either):
    either.use_dimensions(32)
    path = exported(rich)
    roles = {json.loads(line).get("role") for line in path.read_bytes().splitlines()}
    assert roles >= {"fact", "item", "source", "retraction", "merged", "document"}
    assert b'"pending"' in path.read_bytes() and stat.S_IMODE(path.stat().st_mode) == 0o600

    either("import", path)
    assert lines(either) == lines(rich)
    assert either.json("show") == rich.json("show")
    assert either.json("history", "priya") == rich.json("history", "priya")
    with either.client() as client:
        assert [m.content for m in client.for_key("priya").chat_memory("s1").get()] == ["hello"]
        profile = client.for_key("priya").get_memory_set("profile")
        assert profile.search("city")[0].value == "city: Berlin"
        assert [item.fact_value for item in profile.get(filters={"rank": {"gte": 2}})] == ["vegan"]
        assert [item.fact_value for item in profile.get(filters={"app": "travel"})] == ["vegan"]
        planned = {"attribute": {"in": ["car", "boat"]}}
        assert profile.get(filters=planned) == []
        (car,) = profile.get(filters=planned, as_of=datetime(2126, 1, 1))
        assert (car.fact_value, car.utc_offset) == ("red", -7 * 3600)
        assert profile.add("again", infer=False, idempotency_key="once") == ["own-id"]
        profile.add([Fact("city", "Graz"), Fact("allergy", "kiwi")])
        assert {"Graz", "kiwi", "peanuts", "vegan", None} == {item.fact_value for item in profile.get()}


def test_an_export_holds_nothing_erased_expired_or_of_another_job(job):
    with job.client() as client:
        memory = client.for_key("lena")
        memory.get_memory_set("brief", retention={"facts": "1d"}).add(Fact("a", "zebra"), at=day(0))
        notes = memory.get_memory_set("notes")
        notes.delete(notes.add(Fact("a", "zebra")))
        memory.get_memory_set("zebra").add(Fact("a", "b"))
        memory.delete_memory_set("zebra")
        client.for_key("zebra").get_memory_set("desk", scope="agent").add(Fact("a", "zebra"))
        client.for_key("zebra").forget()
    with job.client(job_identifier="other") as client:
        client.for_key("lena").get_memory_set("notes").add(Fact("a", "zebra"))
    text = job("export").stdout
    assert "zebra" not in text and "Pune" in text


def test_one_key_is_exported_with_its_shared_writes(rich, empty):
    empty("import", exported(rich, "7"))
    assert empty.values() == [*rich.values("7"), "closes: nine"]


def test_a_set_of_many_pages(empty, tmp_path):
    large = Job(tmp_path / "large")
    with large.client() as client:
        client.for_key("a").get_memory_set("notes").add([f"note {n}" for n in range(1100)], infer=False)
    empty("import", "-", input=large("export").stdout)
    assert empty.values() == [f"note {n}" for n in range(1100)]


def test_an_interrupted_import_can_be_run_again(rich, empty, monkeypatch):
    path, embed, calls = exported(rich), HashingEmbedder.avectors, iter(range(4))

    async def failing(*arguments, **options):
        if next(calls, None) is None:
            raise ModelError("The model is down.")
        return await embed(*arguments, **options)

    monkeypatch.setattr(importing, "_BATCH", 3)
    with monkeypatch.context() as patch:
        patch.setattr(HashingEmbedder, "avectors", failing)
        empty("import", path, code=exits.MODEL_FAILED)
    (tally,) = empty.json("import", path)
    assert tally["imported"] and tally["already_there"]
    assert lines(empty) == lines(rich)


def test_ctrl_c_is_quiet(job, empty):
    with empty.process("import", "-", stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so the command is reading by the time that this returns.
        process.stdin.write(job("export").stdout + "\n" * 300_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == ""
    assert process.returncode == exits.INTERRUPTED


@pytest.mark.parametrize("same_store", [True, False])
def test_import_brings_back_nothing_that_was_erased_or_corrected_since(rich, empty, same_store):
    path, target = exported(rich), rich if same_store else empty
    target("import", path)
    target("forget", "7", "--yes")
    target("forget", "lena", "--set", "profile", "--yes")
    target("forget", "priya", "--id", "own-id", "--yes")
    target("correct", "priya", "city", "Hamburg")
    before = lines(target)
    (tally,) = target.json("import", path)
    assert tally["imported"] == 0 and tally["erased"] > 3
    assert lines(target) == before


def test_a_key_that_came_back_after_being_forgotten_is_imported_only_once(job, empty):
    with job.client() as client:
        for _ in range(3):
            client.for_key("priya").forget()
        client.for_key("priya").get_memory_set("profile").add(Fact("city", "Graz"))
    path = exported(job)
    empty("import", path)
    assert empty.values("priya") == ["city: Graz"]
    empty("forget", "priya", "--yes")
    empty("import", path)
    assert empty.values("priya") == []


def test_an_erasure_between_two_runs_reaches_what_had_not_arrived(rich, empty):
    whole = exported(rich, "priya").read_bytes()
    half = b"".join(line for line in whole.splitlines(True) if b"revision_of" not in line)
    empty("import", "-", input=half)
    empty("forget", "priya", "--id", empty.json("history", "priya", "diet")[0]["id"], "--yes")
    empty("import", "-", input=whole)
    assert "vegetarian" not in empty("export").stdout


def test_a_later_export_overtakes_an_earlier_one(job, empty):
    empty("import", exported(job))
    with job.client() as client:
        client.for_key("priya").get_memory_set("profile").add(Fact("city", "Graz"))
    empty("import", exported(job))
    assert empty.values() == job.values()


def test_a_file_as_windows_saves_it(job, empty):
    empty("import", "-", input=b"\xef\xbb\xbf\r\n" + exported(job).read_bytes().replace(b"\n", b"\r\n \r\n"))
    assert lines(empty) == lines(job)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"text":', b'"text"'),
        (b'"text":', b'"txet":'),
        (b'"text":"city: Berlin",', b""),
        (b'"role":"fact"', b'"role":"secret"'),
        (b'"created_at":"', b'"created_at":"secret'),
        (b'"key":"s:priya"', b'"key":"s:secret"'),
        (b'"kind":', b'"message":{"role":"secret"},"kind":'),
        (b'"kind":', b'"writer":"secret","kind":'),
        (b'"kind":', b'"metadata":{"a":[[[[[[[[[[["secret"]]]]]]]]]]]},"kind":'),
        (b'"type":"memory"', b'"type":"secret"'),
        (b"Berlin", b"B\xe9rlin"),
    ],
)
def test_a_bad_line_is_named_by_its_number_and_not_quoted(job, empty, old, new):
    given = exported(job, "priya").read_bytes().splitlines(True)
    given[4] = given[4].replace(old, new)
    message = empty("import", "-", input=b"".join(given), code=exits.BAD_INPUT).stderr
    assert "line 5:" in message and "secret" not in message and "rlin" not in message
    assert empty.json("import", exported(job, "priya"))[0]["imported"] == 1


def test_a_file_that_was_cut_short_is_reported(job, empty):
    given = b"".join(exported(job).read_bytes().splitlines(True)[:-1])
    assert "cut short" in empty("import", "-", input=given, code=exits.BAD_INPUT).stderr


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"", "empty"),
        (b'{"type":"export","format":99}', "later release"),
        ('{"type":"export"}\n'.encode("utf-16"), "UTF-8"),
        (b'{"user":"priya","text":"hi"}', "neither"),
        (b'{\n"results": [\n{"id": 1,,}]}', "line 3"),
        (b'{"type":"set","key":"priya","set":"a"}', "type tag"),
        (b'{"type":"set","key":"s:a","set":"a","settings":{"capacity":"x"}}', "capacity"),
        (b'[{"id":"a","memory":"m"}]', "no user_id"),
        (b"[" * 5000, "not JSON"),
    ],
)
def test_a_wrong_file_is_explained_and_makes_no_store(empty, given, cause):
    assert cause in empty("import", "-", input=given, code=exits.BAD_INPUT).stderr
    assert not empty.store.exists()


def test_a_line_past_the_limit_is_refused(empty, monkeypatch):
    monkeypatch.setattr(importing, "MAX_LINE", 100)
    assert "larger than" in empty("import", MEM0, code=exits.BAD_INPUT).stderr


@pytest.mark.parametrize("shape", ["as saved", "one line", "list", "a memory a line"])
def test_mem0s_output_is_read(empty, shape):
    whole = json.loads(MEM0.read_bytes())
    given = {
        "as saved": MEM0.read_bytes(),
        "one line": json.dumps(whole),
        "list": json.dumps(whole["results"], indent=1),
        "a memory a line": "\n".join(map(json.dumps, whole["results"])),
    }[shape]
    assert "5 records. Skipped: 1 expired" in empty("import", "-", "--set", "profile", input=given).stdout
    assert "5 already there" in empty("import", "-", "--set", "profile", input=given).stdout
    ours = {item["id"]: item for item in empty.json("show")}
    for theirs in whole["results"]:
        if theirs.get("expiration_date") != "2020-01-31":
            item = ours[theirs["id"]]
            assert (item["key"], item["set"]) == (theirs.get("user_id", "concierge"), "profile")
            assert (item["value"], item["created_at"]) == (theirs["memory"], theirs["created_at"])
            assert item["additional_metadata"].items() >= (theirs["metadata"] or {}).items()
    assert empty.json("search", "noor", "bicycle")[0]["source"]["session"] == "call-7"
    assert empty.json("search", "tomasz", "pool")[0]["expires_at"].startswith("2099-07-01")


def test_mem0s_memories_get_the_sets_mask_and_the_jobs_key_type(empty):
    empty.path.write_text(empty.path.read_text() + "  long-term-memory.sets.profile: {redact: true}\n")
    memory = {"id": "a", "memory": "Writes from ada@example.com", "user_id": "x", "agent_id": "12"}
    empty("import", "-", "--key-from", "agent_id", "--key-type", "int", input=json.dumps(memory))
    (item,) = empty.json("show")
    assert (item["key"], item["set"]) == (12, "profile") and "@" not in item["value"]


@pytest.mark.parametrize("by_a_job", [True, False])
def test_a_first_start_on_an_imported_memory_is_refused_if_a_job_had_read_into_it(
    job, empty, tmp_path, by_a_job
):
    if by_a_job:
        with job.client() as client:
            wait(Lineage("assistant", "start", 1).record(client._memory.engine.store, 1))
    empty("import", "-", input=job("export").stdout)
    (third := Job(tmp_path / "third"))("import", "-", input=empty("export").stdout)
    with third.client() as client:
        standing = wait(Standing.load(client._memory.engine.store, "assistant"))
    inputs = {"topic": Input("topic", "chats")}
    with pytest.raises(RestoreError, match=r"was imported(.|\n)*--fresh") if by_a_job else nullcontext():
        rules.check(standing, Start(inputs, seen=0))
    rules.check(standing, Start(inputs, fresh=True))
