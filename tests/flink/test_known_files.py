"""Which records of its files a second start reads."""

import json
import random
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pyflink.java_gateway import get_gateway

from flink_memory import RestoreError
from flink_memory.config.endpoints import FileSource
from flink_memory.flink import spool
from flink_memory.flink.known_files import KnownFiles
from flink_memory.runtime.standing.bookmarks import key_group
from flink_memory.runtime.standing.standing import Standing

pytestmark = pytest.mark.usefixtures("own_folder")


class Memory:
    """Stands for a job that reads each spool to its end."""

    def __init__(self, timed):
        self.standing, self.time = Standing(), "time" if timed else None
        self.lists = {}

    def write(self, name, numbers, **options):
        path = Path("in", name)
        path.parent.mkdir(exist_ok=True)
        rows = [{"user": "ada", "n": str(n), "time": f"2025-01-01T00:00:{n % 60:02}+00:00"} for n in numbers]
        if path.suffix == ".csv":
            path.write_text(
                "".join(";".join(row) + "\r\n" for row in [list(rows[0]), *map(dict.values, rows)])
            )
        else:
            path.write_text("".join(json.dumps(row, **options) + "\n" for row in rows))

    def read(self, path="in", **options):
        known = KnownFiles("job", self.standing, lambda files: self.lists, **options)
        made = spool.write(
            FileSource(Path(path), "user", self.time), Path("spools"), keep_malformed=False, known=known
        )
        self.standing.start += 1
        self.lists |= {name: np.frombuffer(data, "<u8") for name, data in made.fingerprints.items()}
        for name, one in made.inputs.items():
            self.standing.inputs[name] = replace(one, base={"0": one.records}, since=1, finished=True)
        payloads = [b64decode(line.split()[2]) for line in made.path.read_bytes().splitlines()]
        return [int(json.loads(payload[payload.index(b'J{"') + 1 :])["n"]) for payload in payloads]


@pytest.fixture(params=[True, False], ids=["timed", "untimed"])
def memory(request):
    memory = Memory(request.param)
    memory.write("1.jsonl", range(20))
    assert memory.read() == list(range(20))
    return memory


def test_only_added_files_and_appended_records_are_read(memory):
    assert memory.read() == []
    memory.write("0.jsonl", [100, 101])
    memory.write("1.jsonl", range(23))
    assert memory.read() == [100, 101, 20, 21, 22]
    assert memory.read() == []
    assert memory.read(fresh=True) == [100, 101, *range(23)]


def test_a_file_is_known_under_another_name_and_in_another_format(memory):
    Path("in/1.jsonl").unlink()
    memory.write("export.csv", range(21))
    assert memory.read("in/export.csv") == [20]


def test_a_rotated_file_goes_on_and_its_successor_is_new(memory):
    memory.write("1.old.jsonl", range(22))
    memory.write("1.jsonl", [22, 23])
    assert memory.read() == [22, 23, 20, 21]


def test_a_file_that_is_replaced_by_other_records_is_new(memory):
    memory.write("1.jsonl", range(100, 130))
    assert memory.read() == list(range(100, 130))


@pytest.mark.parametrize(
    "edited",
    [
        [100, *range(1, 20)],
        [*range(9), 100, *range(10, 25)],
        [100, *range(20)],
        range(19, -1, -1),
        range(2, 25),
    ],
    ids=["first", "middle", "inserted", "sorted", "rolled"],
)
def test_of_an_edited_file_only_the_new_records_are_read_if_they_have_times(memory, edited):
    memory.write("1.jsonl", edited)
    if not memory.time:
        with pytest.raises(RestoreError, match=r"1\.jsonl has changed(.|\n)*--fresh"):
            memory.read()
        assert not list(Path("spools").glob(".*"))
    assert memory.read(override=not memory.time) == [n for n in edited if n >= 20]
    assert memory.read(fresh=True) == list(edited)
    memory.write("1.jsonl", [*edited, 200])
    assert memory.read() == [200]


def test_the_order_of_a_records_fields_does_not_make_it_new(memory):
    memory.write("1.jsonl", range(21), sort_keys=True, separators=(",", ":"))
    assert memory.read() == [20]


def test_an_export_that_holds_an_earlier_one_is_not_stored_again(memory):
    memory.write("2.jsonl", range(22, -1, -1))
    if memory.time:
        assert memory.read() == [22, 21, 20]
    else:
        with pytest.raises(RestoreError, match=r"2\.jsonl has records of .*1\.jsonl"):
            memory.read()


@pytest.mark.parametrize("name", ["1.jsonl", "2.jsonl"])
@pytest.mark.parametrize(
    "numbers",
    [range(12, 40), range(5, 13), [*range(100, 130), *range(8)], [12, 13, 0, *range(15, 40)]],
    ids=["later", "excerpt", "newest first", "with a repeat"],
)
def test_an_export_that_overlaps_an_earlier_one_by_a_passage_is_not_stored_again(memory, name, numbers):
    memory.write(name, numbers)
    if memory.time:
        assert memory.read(f"in/{name}") == [n for n in numbers if n >= 20]
    else:
        with pytest.raises(RestoreError, match="cannot tell which of its records are new"):
            memory.read(f"in/{name}")


def test_records_with_no_time_that_were_each_said_before_are_new_in_another_order():
    memory = Memory(timed=False)
    memory.write("1.jsonl", range(100))
    memory.read()
    memory.write("2.jsonl", numbers := random.Random(0).sample(range(100), 20))
    assert memory.read() == numbers


@pytest.mark.parametrize("seed", range(10))
def test_exports_that_overlap_in_any_way_give_each_timed_record_once(seed):
    memory, chance, seen = Memory(timed=True), random.Random(seed), set()
    for _ in range(12):
        numbers = chance.sample(range(150), chance.randint(1, 30))
        memory.write(name := f"{chance.randrange(4)}.jsonl", numbers)
        assert memory.read(f"in/{name}") == [n for n in numbers if n not in seen]
        seen.update(numbers)


@pytest.mark.parametrize("name", ["1.jsonl", "again.jsonl"])
def test_an_export_that_is_made_again_with_another_column_is_refused(name):
    memory = Memory(timed=True)
    memory.write("1.jsonl", range(20))
    memory.read()
    Path("in", name).write_text(Path("in/1.jsonl").read_text().replace("{", '{"channel": "web", '))
    with pytest.raises(RestoreError, match="with other fields"):
        memory.read()


def test_a_file_from_which_lines_were_erased_is_asked_about_once_at_most(memory):
    memory.write("1.jsonl", range(5, 20))
    assert memory.read(override=not memory.time) == []
    memory.write("1.jsonl", range(5, 22))
    assert memory.read() == [20, 21]


def test_a_record_that_a_file_has_once_more_is_new(memory):
    memory.write("1.jsonl", [*range(20), 3, 3])
    assert memory.read() == [3, 3]


@pytest.mark.flink
def test_key_groups_are_flinks():
    flinks = get_gateway().jvm.org.apache.flink.runtime.state.KeyGroupRangeAssignment.assignToKeyGroup
    for key in ["", "s:zoë \N{PARTY POPPER}", *(f"i:{n**5}" for n in range(100))]:
        assert [key_group(key, groups) for groups in (128, 720)] == [flinks(key, 128), flinks(key, 720)]


def test_a_time_field_that_is_named_later_does_not_make_a_file_new():
    memory = Memory(timed=False)
    Path("in").write_text('{"user": "ada", "n": 1, "time": 1741944600}\n')
    assert memory.read() == [1]
    memory.time = "time"
    with pytest.raises(RestoreError, match="other settings for its times"):
        memory.read()


def test_the_same_words_with_no_time_in_another_file_are_new():
    memory = Memory(timed=False)
    memory.write("1.jsonl", [1])
    assert memory.read("in/1.jsonl") == [1]
    memory.write("2.jsonl", [1, 2])
    assert memory.read("in/2.jsonl") == [1, 2]
    memory.write("3.jsonl", [1])
    assert memory.read() == [1]


def test_without_its_positions_a_spool_is_the_one_that_earlier_checkpoints_name():
    Memory(timed=True).write("1.jsonl", range(3))
    arguments = (FileSource(Path("in"), "user", "time"), Path("spools"))
    plain = spool.write(*arguments, keep_malformed=False).path
    content = plain.read_bytes()
    plain.unlink()
    made = spool.write(*arguments, keep_malformed=False, known=KnownFiles("job", Standing(), dict))
    made.drop_positions()
    assert (made.path, made.path.read_bytes()) == (plain, content)


@pytest.mark.parametrize("seed", range(5))
def test_exports_that_overlap_give_the_same_records_whether_they_come_together_or_one_by_one(seed):
    memory, dice, read, written = Memory(timed=True), random.Random(seed), [], set()
    for number in range(8):
        first = dice.randrange(50)
        memory.write(f"{number}.jsonl", numbers := range(first, first + dice.randint(1, 10)))
        written.update(numbers)
        if dice.random() < 0.3 or number == 7:
            read += memory.read()
    assert sorted(read) == sorted(memory.read(fresh=True)) == sorted(written)
    assert memory.read() == []
