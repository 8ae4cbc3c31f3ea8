import csv
import io
import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flink_memory import InputError
from flink_memory.config.endpoints import FileSource
from flink_memory.inputs.records import BadRecord, SourceRecord, read_records
from flink_memory.inputs.times import TimeReader, epoch_millis, zone

pytestmark = pytest.mark.usefixtures("own_folder")

MOMENT = 1741944600000
ISO = "2025-03-14T09:30:00+00:00"
VALUES = [
    {"user": "priya", "time": ISO, "text": 'Pune, then "Berlin"'},
    {"user": "jörg", "time": ISO, "text": "two\nlines"},
]
CSV = f'user,time,text\npriya,{ISO},"Pune, then ""Berlin"""\njörg,{ISO},"two\nlines"\n'
JSONL = "".join(json.dumps(value) + "\n" for value in VALUES)


def read(content, name="input", time="time", **times):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_records(FileSource(Path(name), "user", time, times=TimeReader(**times))))


def separated(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([VALUES[0], *(value.values() for value in VALUES)])
    return text.getvalue()


SAVED = {
    "csv": CSV,
    "mark and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "sep line": "sep=~\n" + separated("~"),
    "title": "Chats, by user\n,,\n\n" + CSV,
    "header spelling": CSV.replace("user,time,text", ' USER ,"Time", Text,,'),
    "empty rows and a second header": CSV.replace("jörg", ",,\n\nuser,time,text\njörg") + "\n \n",
    "padded": CSV.replace(f",{ISO},", f" , {ISO} , ").replace('lines"', 'lines" '),
    "fenced": f"```csv\n{CSV}```\n",
    "jsonl": JSONL,
    "jsonl as typed": "\ufeff# chats\r\n" + JSONL.replace('"text"', '"Text"').replace("\n", "\r\n\r\n"),
    "list": json.dumps(VALUES),
    "indented list": "\ufeff" + json.dumps(VALUES, indent=2),
    "fenced list": f"```json\n{json.dumps(VALUES, indent=2)}\n```",
    "list with comments": "// [chats\n" + json.dumps(VALUES, indent=2).replace("},", "}, # first]"),
    "indented objects": "\n".join(json.dumps(value, indent=2) for value in VALUES),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form):
    assert [(r.key, r.timestamp, r.value) for r in read(SAVED[form])] == [
        (v["user"], MOMENT, v) for v in VALUES
    ]


def test_keys_keep_their_type_and_camel_case_names_stay():
    first, second = read('{"user": 1, "sentAt": 2, "Full Text": 3}\n\n{"User": "1"}', time=None)
    assert first == SourceRecord(1, None, {"user": 1, "sentAt": 2, "full_text": 3}, 1)
    assert second == SourceRecord("1", None, {"user": "1"}, 3)


@pytest.mark.parametrize(
    "spelt",
    [
        "2025-03-14T09:30:00Z",
        "2025-03-14 09:30",
        "2025-03-14T15:00:00.000+0530",
        "2025/3/14 9:30:00",
        "14.03.2025 09:30",
        "3/14/25 9:30\u202fAM",
        "14-Mar-2025 09:30",
        "March 14th, 2025 at 9:30 am",
        "Fri, 14 Mar 2025 05:30:00 EDT",
        "Fri Mar 14 2025 10:30:00 GMT+0100 (Central European Standard Time)",
        "2025年3月14日 09:30",
        "14 March 2025 9:30 utc",
        "3/14/2025 9:30AMZ",
        "20250314093000",
        "20250314T093000Z",
        1741944600,
        1741944600.0,
        "1741944600000",
        1741944600000000000,
    ],
)
def test_spellings_of_one_moment_agree(spelt):
    assert epoch_millis(TimeReader().read(spelt)) == MOMENT


@pytest.mark.parametrize(
    ("reader", "spelt"),
    [
        (TimeReader(timezone=zone("Europe/Berlin")), "2025-03-14 10:30"),
        (TimeReader(timezone=zone("Europe/Berlin")), "2025-03-14T09:30:00Z"),
        (TimeReader(timezone=zone("Asia/Kolkata")), "14 March 2025 15:00 IST"),
        (TimeReader(timezone=zone("UTC-4")), "2025-03-14 05:30"),
        (TimeReader(date_order="year-first"), "25-03-14 09:30"),
        (TimeReader(time_format="%Hh%M %d%m%y"), "09h30 140325"),
        (TimeReader(time_format="epoch-millis"), MOMENT),
        (TimeReader(time_format="spreadsheet"), 45730 + 9.5 / 24),
    ],
)
def test_options_say_what_a_time_does_not(reader, spelt):
    assert epoch_millis(reader.read(spelt)) == MOMENT


@pytest.mark.parametrize(
    ("spelt", "moment"),
    [
        ("2025-03-30 02:30", "2025-03-30T02:30:00+02:00"),
        ("2025-10-26 02:30", "2025-10-26T02:30:00+02:00"),
        ("2040-07-01 12:00", "2040-07-01T12:00:00+02:00"),
        ("1/1/0001 12:00 UTC", "0001-01-01T12:00:00+00:00"),
        (1352631225245129413, "2012-11-11T10:53:45.245129+00:00"),
    ],
)
def test_clock_changes_far_years_and_long_numbers_are_exact(spelt, moment):
    assert TimeReader(timezone=zone("Europe/Berlin")).read(spelt).isoformat() == moment


@pytest.mark.parametrize(
    "spelt",
    [
        "09:30",
        "March 2025",
        "14 March",
        "2025-13-01",
        "25-03-14",
        "1.74194E+12",
        45730,
        True,
        "14 Mar 2025 9:30 IST",
    ],
)
def test_a_partial_or_unclear_time_is_not_guessed(spelt):
    with pytest.raises(InputError):
        TimeReader().read(spelt)


@pytest.mark.parametrize(("later", "day"), [("25/02/2025", "2025-02-01"), ("02/25/2025", "2025-01-02")])
def test_the_rest_of_the_file_settles_the_order_of_day_and_month(later, day):
    assert read(f"user,time\na,01/02/2025\nb,{later}")[0].value["time"].startswith(day)


@pytest.mark.parametrize("rest", ["", "b,25/02/2025\nc,02/25/2025"])
def test_an_order_that_nothing_settles_needs_the_option(rest):
    content = f"user,time\na,01/02/2025\n{rest}"
    with pytest.raises(InputError, match=r"input, line 2: .*01/02/2025.*date-order"):
        read(content)
    assert read(content, date_order="month-first")[0].value["time"].startswith("2025-01-02")


BAD_JSON = {
    "not valid JSON": b'{"user": "private',
    "JSON object": b'"private"',
    "'user' is missing": b'{"text": "private"}',
    "text or a whole number": b'{"user": ["private"], "time": 1741944600}',
    "not a readable date": b'{"user": "a", "time": "private"}',
    "not UTF-8": b'{"user": "private \xe9"}',
    "32 levels": b'{"private": ' + b"[" * 32 + b"]" * 32 + b"}",
    "1 MiB": b'{"text": "private' + b"x" * (3 << 20) + b'"}',
}
BAD_CSV = {
    "quote is not closed": f'a,{ISO},"private',
    "Put quotes around": f"a,{ISO},private, and more",
    "this row has 2": "a,private",
    "'user' is missing": f",{ISO},private",
    "1 MiB": f"a,{ISO},private" + "x" * (3 << 20),
}


@pytest.mark.parametrize("problem", BAD_JSON)
def test_a_bad_json_line_is_reported_and_the_rest_is_read(problem):
    records = read(JSONL.encode() + BAD_JSON[problem] + b"\n" + JSONL.encode())
    assert [(type(r), r.line) for r in records[1:4]] == [(SourceRecord, 2), (BadRecord, 3), (SourceRecord, 4)]
    assert problem in records[2].problem
    assert "private" in records[2].text
    assert "private" not in repr(records[2])


@pytest.mark.parametrize("problem", BAD_CSV)
def test_a_bad_csv_row_does_not_swallow_the_next(problem):
    bad, *rest = read(CSV.replace("priya", BAD_CSV[problem] + "\npriya"))
    assert (bad.line, problem in bad.problem, "private" in bad.problem) == (2, True, False)
    assert [(r.line, r.value) for r in rest] == [(3, VALUES[0]), (4, VALUES[1])]


def test_a_record_at_the_limits_is_read():
    deep = '{"user": "a", "x": ' + "[" * 31 + "]" * 31 + "}"
    large = '{"user": "a", "x": "' + "x" * ((1 << 20) - 22) + '"}'
    assert [r.key for r in read(f"{deep}\n{large}\n", time=None)] == ["a", "a"]
    assert len(read("user,text\na," + "x" * 1_000_000, time=None)[0].value["text"]) == 1_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\nname,time\na,1", "line 2: There is no header with a column 'user'"),
        ("user,time,Text,text\n", "Two columns"),
        (CSV.encode("utf-16"), "UTF-8"),
        ('[\n{"user": "a"},\n{"user": }]', "line 3: .*not valid JSON"),
    ],
)
def test_a_fault_of_the_whole_file_names_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("head", "row", "tail"),
    [
        ("user,text\n", "a,%s\n", ""),
        ("", '{"user":"a","t":"%s"}\n', ""),
        ("[", '{"user":"a","t":"%s"},', "]"),
    ],
)
def test_a_large_file_is_not_held_in_memory(head, row, tail):
    Path("large").write_text(head + row % ("x" * 10_000) * 3000 + tail)
    tracemalloc.start()
    try:
        count = sum(r.key == "a" for r in read_records(FileSource(Path("large"), "user")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 3000
    assert peak < Path("large").stat().st_size / 2


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab ,;\t"\n#é', max_size=12).map(str.strip), max_size=5), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("user", "text"), *(("k", text) for text in texts)])
    assert [r.value["text"] for r in read_records(FileSource(path, "user", quoting=True))] == texts
    if delimiter != "\t":
        for record, text in zip(read_records(FileSource(path, "user")), texts, strict=True):
            if isinstance(record, BadRecord):  # Two stray quotes around rows give the very same bytes.
                assert "quoting" in record.problem and delimiter in text.partition("\n")[2]
            else:
                assert record.value["text"] == text
