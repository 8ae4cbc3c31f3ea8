import dataclasses
import subprocess
import sys
from uuid import UUID

import pytest

from flink_memory import ChatMessage, Fact, MemorySetItem
from flink_memory.cli import exits
from tests.cli.conftest import fill
from tests.conftest import day

ALL = ["Plays the oud", "diet: vegetarian", "city: Berlin"]


def test_show_lists_the_current_memories_of_every_key(either):
    assert fill(either).values() == ALL
    table = either("show", "priya").stdout
    assert "city: Berlin" in table and "Pune" not in table and "oud" not in table


def test_json_has_the_key_the_set_and_every_field_of_an_item(job):
    item = job.json("show", "priya")[-1]
    assert {field.name for field in dataclasses.fields(MemorySetItem)} <= item.keys()
    assert (item["key"], item["set"], item["attribute"]) == ("priya", "profile", "city")


@pytest.mark.parametrize("time", ["2025-03-14", "14 March 2025", "2025-03-14T09:30:00+01:00"])
def test_show_as_of_a_time(job, time):
    assert job.values("priya", "--as-of", time) == ["city: Pune", "diet: vegetarian"]


def test_an_ambiguous_date_is_refused(job):
    assert "2025-03-14" in job("show", "--as-of", "01/02/2025", code=exits.BAD_INPUT).stderr


def test_history_by_attribute_by_id_and_whole(job):
    cities = job.json("history", "priya", "City")
    assert [item["fact_value"] for item in cities] == ["Pune", "Berlin"]
    assert cities[0]["valid_to"] == cities[1]["valid_from"]
    assert job.json("history", "priya", cities[1]["id"][:8]) == cities
    assert len(job.json("history", "priya")) == 3
    job("history", "priya", "planet", code=exits.NOT_FOUND)


def test_search_gives_scores_and_the_context(job):
    best = job.json("search", "priya", "which city")[0]
    assert best["value"] == "city: Berlin" and isinstance(best["score"], float)
    assert "Score" in job("search", "priya", "which city").stdout
    with job.client() as client:
        context = client.for_key("priya").get_memory_set("profile").context("which city")
    assert job("search", "priya", "which city", "--context").stdout == context + "\n"


def test_shared_sets_name_their_writers(job):
    with job.client() as client:
        client.for_key("omar").get_memory_set("desk", scope="agent").add(Fact("closes", "ten"))
    assert [(i["key"], i["shared"]) for i in job.json("show", "--shared")] == [("omar", True)]
    assert job.values() == [*ALL, "closes: ten"]
    assert job.values("priya", "--shared") == []
    assert job.json("search", "priya", "closes", "--shared")[0]["key"] == "omar"


def test_no_command_but_import_makes_a_store(empty):
    assert "no store" in empty("show").stderr
    for command in (
        ["search", "a", "b"],
        ["history", "a"],
        ["export"],
        ["forget", "a", "-y"],
        ["ui"],
        ["reindex"],
    ):
        assert "no store" in empty(*command, code=exits.NOT_FOUND).stderr
    assert not empty.store.exists()


def test_reading_makes_no_key_and_no_set(job):
    before = job("export").stdout.splitlines()[1:]
    assert "Nothing is remembered for 'nobody'" in job("search", "nobody", "city").stderr
    assert "'profile'" in job("show", "priya", "--set", "profil", code=exits.NOT_FOUND).stderr
    assert job("export").stdout.splitlines()[1:] == before


@pytest.mark.parametrize(
    ("key", "typed"),
    [(42, "42"), (True, "true"), (b"\x00\xff", "00ff"), (("a", 1), '["a", 1]'), (UUID(int=7), None)],
)
def test_a_key_of_another_type_is_found_as_it_is_printed(empty, key, typed):
    with empty.client() as client:
        client.for_key(key).get_memory_set("profile").add(Fact("city", "Graz"))
    assert empty("show").stdout.startswith(typed or str(key))
    assert empty.values(typed or key) == ["city: Graz"]
    assert empty.values(typed or key, "--key-type", "text") == []


@pytest.mark.parametrize(
    ("key", "kind", "message"),
    [
        ("7" * 2000, "int", "at most 1024 characters long"),
        ("7" * 5000, "int", "at most 1024 characters long"),
        (f"[{'7' * 5000}]", "tuple", "at most 1024 characters long"),
        ("seven", "int", "not of the type int"),
    ],
    ids=["long", "too long for int()", "in a tuple", "no number"],
)
def test_a_key_that_cannot_be_read_is_explained(job, key, kind, message):
    assert message in job("show", key, "--key-type", kind, code=exits.BAD_INPUT).stderr


def test_markup_and_control_characters_stay_text(empty):
    text = "[bold red]a[/] [/x] :smile: \x1b[2J\x9b1m\x07 \u202eb"
    with empty.client() as client:
        client.for_key("k\x1b[H").get_memory_set("[/s]").add(text, infer=False)
    table, line = empty("show").stdout, empty("show", "--json").stdout
    assert "[bold red]a[/] [/x] :smile: \\x1b[2J" in table and "[/s]" in table
    assert not set(table + line) & set("\x1b\x9b\x07\u202e")
    assert empty.values() == [text]


def test_the_job_identifier_is_the_agents_name_by_default(job):
    job.path.write_text(job.path.read_text().replace("job-identifier: assistant", ""))
    assert job.values() == ALL
    job.path.write_text(job.path.read_text().replace("name: assistant", "name: renamed"))
    assert job.values() == []
    assert job.values("--job-identifier", "assistant") == ALL


def test_show_imports_nothing_heavy(job):
    job.path.write_text(
        job.path.read_text().replace(
            "flink_memory.testing.HashingEmbedder, dimensions: 64", "sentence-transformers, model: not/loaded"
        )
    )
    words = [sys.executable, "-X", "importtime", "-m", "flink_memory", "show", job.path]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "city: Berlin" in done.stdout and "typer" in imported
    assert not imported & {"torch", "sentence_transformers", "pyflink", "litellm", "qdrant_client"}


def test_a_store_that_another_process_holds_is_explained(job):
    with job.client(), job.process("show") as process:
        message = process.communicate()[1]
    assert process.returncode == exits.STORE_IN_USE
    assert "Stop the job" in message and len(message.splitlines()) == 1


def test_a_closed_pipe_is_quiet(job):
    with job.process("show") as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == exits.BROKEN_PIPE


def test_show_lists_the_chat_history(empty):
    with empty.client() as client:
        lena = client.for_key("lena")
        lena.get_or_create_memory_set("notes").add("a note")
        lena.chat_memory("monday").put(ChatMessage("user", "Is it [b]open\x1b?", name="Lena", at=day(0)))
        lena.chat_memory("tuesday", retention="30d").put(ChatMessage("assistant", "Until six."))
        lena.chat_memory("old", retention="1d").put(ChatMessage("user", "expired", at=day(0)))
        client.for_key("omar").chat_memory().put("Only a chat")
    shown = empty("show", "lena").stdout
    assert "a note" in shown and "monday   2025-01-01 00:00  user       Lena  Is it [b]open\\x1b?" in shown
    assert "Expires" in shown and "expired" not in shown and "Only a chat" not in shown
    assert "Only a chat" in empty("show").stdout and not empty("show", "omar").stderr
    assert [
        (m["session"], m["role"], bool(m["expires_at"])) for m in empty.json("show", "lena", "--chat")
    ] == [
        ("monday", "user", False),
        ("tuesday", "assistant", True),
    ]
    assert len(empty.json("show", "lena", "--chat", "--as-of", "2025-01-02")) == 1
    assert empty.values("lena") == ["a note"]
    assert "six" not in empty("show", "--no-chat").stdout + empty("show", "--set", "notes").stdout
    assert "no chat history for 'bo'" in empty("show", "bo", "--chat").stderr
    assert "in no set" in empty("show", "--chat", "--shared", code=2).stderr
