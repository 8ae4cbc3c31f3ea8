"""Every command reads a key in the same way, and what one prints another takes."""

from uuid import UUID

import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flink_memory import Fact
from flink_memory.cli import exits
from flink_memory.memory.admin import catalog
from flink_memory.memory.types.keys import canonical_key
from tests.service.conftest import SECRET
from tests.service.test_http import token

KEYS = [
    *(
        "ada",
        "guest\nada",
        "guest\\nada",
        "a\rb",
        "a\u2028b",
        "a\x85b",
        "\x1b[2J",
        " ada",
        "ada\t",
        "",
        "Zoë",
    ),
    *('"ada"', '["acme", 1]', "[", 42, "42", "042", True, "true", b"\xca\xfe", "cafe", UUID(int=7)),
    *(
        ("acme", 1),
        ("acme", "1"),
        ("a\nb", ("c", False)),
        ("acme", UUID(int=7)),
        ("acme", b"\0"),
        ("acme", "00"),
    ),
]
PARTS = st.text(max_size=12) | st.integers() | st.booleans() | st.binary(max_size=4) | st.uuids()


def fill(job, keys):
    with job.client() as client:
        for key in keys:
            client.for_key(key).get_or_create_memory_set("notes").add(ascii(key))


def test_each_key_is_printed_on_one_line_that_names_it_and_no_other(empty):
    fill(empty, KEYS)
    lines = empty("keys").stdout.splitlines()
    assert sorted(value for line in lines for value in empty.values(line)) == sorted(map(ascii, KEYS))
    for key in empty.json("keys"):
        assert len(empty.values(key["key"], "--key-type", key["key_type"])) == 1


def test_a_heading_and_a_sentence_keep_the_key_on_one_line(empty):
    fill(empty, ["guest\nada", "ada"])
    assert empty("show").stdout.splitlines().count("ada") == 1
    assert 'of "guest\\nada",' in empty("forget", '"guest\\nada"', "--yes").stdout
    assert empty("keys").stdout == "ada\n"


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=12) | st.lists(st.recursive(PARTS, st.tuples, max_leaves=3), max_size=3))
def test_text_and_composite_keys_need_no_store_to_be_read_back(key):
    printed = catalog.key_text(canonical_key(key))
    assert len(printed.splitlines()) <= 1 and catalog.readings(printed)[0] == canonical_key(key)


@pytest.mark.parametrize(
    ("arguments", "claims"),
    [
        (['["acme",99]'], ('["acme", 99]', "tuple")),
        (['"a\\nb"'], ("a\nb", "text")),
        (['"42"'], ("42", "text")),
        (["42", "--key-type", "int"], (42, "int")),
        ([str(UUID(int=7)), "--key-type", "uuid"], (str(UUID(int=7)), "uuid")),
        ([str(UUID(int=7)), "--key-type", "text"], (str(UUID(int=7)), "text")),
        (['["acme",99]', "--key-type", "text"], ('["acme",99]', "text")),
    ],
)
def test_a_token_is_for_the_key_that_the_other_commands_mean(arguments, claims):
    read = jwt.decode(token("--key", *arguments).stdout.strip(), SECRET, ["HS256"])
    assert (read["key"], read["key_type"]) == claims


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("42", "int"),
        (str(UUID(int=7)), "uuid"),
        (str(UUID(int=171)).upper(), "uuid"),
        ("true", "bool"),
        ("cafe", "bytes"),
    ],
)
def test_a_token_does_not_guess_the_type_of_a_key(key, kind):
    refused = token("--key", key)
    assert refused.exit_code == exits.BAD_INPUT and f"--key-type {kind}" in refused.stderr


@pytest.mark.parametrize("others", [[], [7], ["7"]], ids=["alone", "among numbers", "among text"])
def test_forget_finds_the_type_of_a_number_that_is_not_committed(empty, others):
    fill(empty, ["ada", *others])
    key = type(others[0])(42) if others else 42
    checkpoint = empty.uncommitted(key, lambda memory: memory.get_memory_set("p").add(Fact("city", "Graz")))
    empty("forget", "42", "--yes")
    empty("forget", "42", "--yes")
    empty.restore(checkpoint)
    assert empty("keys").stdout.split() == [*map(str, others), "ada"]


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize(
    ("key", "other"),
    [(UUID(int=7), UUID(int=8)), (str(UUID(int=7)), str(UUID(int=8))), (b"\xbb", b"\xaa"), (True, False)],
)
def test_forget_finds_the_type_of_any_key_that_is_not_committed(empty, key, other, alone):
    fill(empty, [] if alone else ["ada", other])
    checkpoint = empty.uncommitted(key, lambda memory: memory.get_memory_set("p").add(Fact("city", "Graz")))
    empty("forget", catalog.key_text(canonical_key(key)), "--yes")
    empty.restore(checkpoint)
    assert "city: Graz" not in empty.values() and len(empty.values()) == (0 if alone else 2)


@pytest.mark.parametrize("typed", ['["a", "2"]', '["a", "3"]'])
def test_forget_names_the_composite_key_that_has_a_number_in_place_of_text(empty, typed):
    fill(empty, [("a", 2)])
    meant = typed.replace('"2"', "2").replace('"3"', "3")
    assert f"mean {meant}?" in empty("forget", typed, "--yes", code=exits.BAD_INPUT).stderr
    empty("forget", typed, "--yes", "--key-type", "tuple")
    assert empty("keys").stdout == '["a", 2]\n'


def test_mem0s_ids_do_not_become_twins_of_a_jobs_numbers(empty):
    fill(empty, [42])
    memory = '{"id": "1", "memory": "Likes tea", "user_id": "42"}'
    assert "--key-type int" in empty("import", "-", input=memory, code=exits.BAD_INPUT).stderr
    empty("import", "-", "--key-type", "int", input=memory)
    assert empty("keys").stdout == "42\n"
