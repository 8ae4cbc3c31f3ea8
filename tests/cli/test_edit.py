import os
import pty

import pytest

from flink_memory import Fact
from flink_memory.cli import exits
from tests.cli.conftest import fill


def id_of(job, attribute):
    return next(item["id"] for item in job.json("show", "priya") if item["attribute"] == attribute)


def test_a_correction_keeps_the_id_and_the_history(job):
    city = id_of(job, "city")
    assert job.json("correct", "priya", "city", "Hamburg")[0]["id"] == city
    assert [i["fact_value"] for i in job.json("history", "priya", city)] == ["Pune", "Berlin", "Hamburg"]


def test_pin_unpin_and_retract(job):
    assert job.json("correct", "priya", "diet", "--pin")[0]["pinned"]
    assert not job.json("correct", "priya", id_of(job, "diet")[:8], "--unpin")[0]["pinned"]
    assert job.json("correct", "priya", "diet", "--retract")[0]["valid_to"]
    assert job.values("priya") == ["city: Berlin"]


@pytest.mark.parametrize("rest", [[], [" "], ["Graz", "--retract"]])
def test_a_correction_must_say_one_thing(job, rest):
    job("correct", "priya", "city", *rest, code=exits.BAD_INPUT)
    assert "city: Berlin" in job.values("priya")


def test_an_attribute_with_several_values_needs_an_id(job):
    with job.client() as client:
        pets = [Fact("pet", name, many=True) for name in ("cat", "newt")]
        ids = client.for_key("priya").get_memory_set("profile").add(pets)
    message = job("correct", "priya", "pet", "dog", code=exits.BAD_INPUT).stderr
    assert all(i[:8] in message for i in ids)


@pytest.mark.parametrize("many", [False, True])
def test_a_shared_fact_is_corrected_and_erased_only_by_its_writer(job, many):
    with job.client() as client:
        client.for_key("omar").get_memory_set("desk", scope="agent").add(Fact("closes", "ten", many=many))
    (new,) = job.json("correct", "omar", "closes", "nine", "--shared")
    assert job.values("--shared") == ["closes: nine"]
    job("forget", "priya", "--shared", "--id", new["id"], "-y", code=exits.NOT_FOUND)
    job("forget", "omar", "--shared", "-y")
    assert job.values("--shared") == [] and job.values("omar") == ["Plays the oud"]


def test_forget_a_memory_a_set_and_a_key(either):
    job = fill(either)
    job("forget", "priya", "--id", id_of(job, "diet")[:8], "--yes")
    assert job.values("priya") == ["city: Berlin"]
    job("forget", "omar", "--set", "notes", "--yes")
    assert job.values() == ["city: Berlin"]
    counts = {"erased": 2, "sets": 1, "chat_messages": 0, "shared_writes": 0}
    assert job.json("forget", "priya", "--yes") == [{"key": "priya", "key_type": "text", **counts}]
    assert job.values() == job.json("history", "priya") == []


def test_one_wrong_id_erases_nothing(job):
    job("forget", "priya", "--id", id_of(job, "diet"), "--id", "", "--yes", code=exits.NOT_FOUND)
    assert len(job.values("priya")) == 2


@pytest.mark.parametrize("command", [["forget", "priya"], ["forget", "priya", "--set", "profile"], ["purge"]])
def test_with_no_terminal_nothing_is_erased_without_yes(job, command):
    assert "--yes" in job(*command, input="y\n", code=exits.DECLINED).stderr
    assert len(job.values("priya")) == 2


@pytest.mark.parametrize(("answer", "code", "left"), [(b"\n", exits.DECLINED, 2), (b"Yes\n", 0, 0)])
def test_at_a_terminal_the_answer_decides(job, answer, code, left):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    with job.process("forget", "priya", stdin=terminal) as process:
        assert "Erase all of 'priya': 3 memories" in process.communicate()[1]
    os.close(keyboard), os.close(terminal)
    assert (process.returncode, len(job.values("priya"))) == (code, left)


def test_a_number_key_is_never_erased_in_place_of_a_text_key(empty):
    with empty.client() as client:
        for key in (7, 42, "42"):
            client.for_key(key).get_memory_set("profile").add(Fact("type", type(key).__name__))
    assert "the int key 7" in empty("forget", "7", "--yes").stdout
    assert "--key-type int" in empty("forget", "42", "--yes", code=exits.BAD_INPUT).stderr
    empty("forget", "42", "--key-type", "text", "--yes")
    empty("forget", "42", "--yes", code=exits.BAD_INPUT)
    empty("forget", "042", "--yes")
    assert empty.values() == empty.values("42") == ["type: int"]


def restate(memory):
    memory.get_memory_set("profile").add([Fact("city", "Berlin"), Fact("diet", "vegetarian")])


def test_a_restored_job_undoes_no_correction_and_no_erasure(either):
    job = fill(either)
    checkpoint = job.uncommitted("priya", restate)
    job("correct", "priya", "city", "Hamburg")
    job("forget", "priya", "--id", id_of(job, "diet"), "--yes")
    job.restore(checkpoint)
    assert job.values("priya") == ["city: Hamburg"]


def test_forget_reaches_a_key_that_only_a_checkpoint_holds(job):
    checkpoint = job.uncommitted("lena", restate)
    assert "has nothing of 'lena'" in job("forget", "lena", "--yes").stderr
    job.restore(checkpoint)
    assert job.values("lena") == []


def test_forget_says_each_time_that_a_key_has_nothing(job):
    assert "Erased 3 memories" in job("forget", "priya", "--yes").stdout
    for key in ("pryia", "pryia", "priya"):
        result = job("forget", key, "--yes")
        assert "nothing to erase" in result.stderr and not result.stdout
    assert "nothing to erase" in job("forget", "pryia", "--yes", "--json").stderr
    assert "nothing to erase" in job("forget", "pryia", "--yes", "--shared").stderr


def test_a_key_that_has_only_a_chat_has_something_to_forget(empty):
    with empty.client() as client:
        client.for_key("lena").chat_memory().put("Hello")
    assert "nothing" not in empty("forget", "lena", "--yes").stderr
