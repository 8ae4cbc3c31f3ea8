"""Files as people save them give the right records, or a refusal that names the line."""

import gzip
import json
import os
import threading
from pathlib import Path

import pytest

from flink_memory import ConfigError, InputError
from flink_memory.config.endpoints import FileSource
from flink_memory.config.job_file import JobFile
from flink_memory.inputs.records import BadRecord, read_records

pytestmark = pytest.mark.usefixtures("own_folder")

ISO = "2025-03-14T09:30:00+00:00"
ANA, BO = {"user": "ana", "text": "café"}, {"user": "bo", "text": "b"}
CSV = "user,text\nana,café\nbo,b\n"


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def read(content, name="input", key="user", **options):
    return list(read_records(FileSource(save(name, content), key, **options)))


def values(content, name="input", **options):
    return [record.value for record in read(content, name, **options)]


@pytest.mark.parametrize("key", ["4.91512E+12", "4,91512E+12", "5E+15", "4.9e+012", "4.91512E12"])
def test_a_key_that_a_spreadsheet_rounded_is_refused(key):
    for content in (f"user;text\n{key};a\n", "\n" + json.dumps({"user": key})):
        (bad,) = read(content)
        assert (bad.line, "spreadsheet rounded" in bad.problem) == (2, True)


@pytest.mark.parametrize("key", ["4915123456789", "+4915123456789", "007", "5e15", "1.5", "1.2e3", "e+12"])
def test_other_keys_of_digits_stay_as_they_are(key):
    assert values(f"user,text\n{key},1.5E+12\n") == [{"user": key, "text": "1.5E+12"}]


INCHES = 'user\ttext\nana\t"27 screen\nbo\tok\ncy\ta 32"\ndi\tlast\n'


@pytest.mark.parametrize(
    ("content", "time"),
    [
        (INCHES, None),
        *((INCHES.replace("\t", separator), None) for separator in (",", ";", "|", ", ")),
        ('text,user,n\n"27,ana,1\nok,bo,2\n32",cy,3\nlast,di,4\n', None),
        ('text, user\n"27, ana\nok, bo\n32", cy\nlast, di\n', None),
        ('user,text\nana,"27, or so\n\nBo van der Lee,yes, a 32"\ndi,last\n', None),
        ('user,text\nana,"27\nbo,ok\ncy, a 32"\ndi,last\n', None),
        ('user,text\n41,"27\n\n42,320"\ndi,last\n', None),
        ('user,text,n\nana,"27,\n\ncy,32",\ndi,last,\n', None),
        ('user,text\nana,"27,5\nbo,ok\ncy,32"\ndi,last\n', None),
        ('user\n"ana\nbo\ncy"\ndi\n', None),
        (f'user,time,text\nana,{ISO},"27, or so\n\ncy,{ISO},no, 32"\ndi,{ISO},last\n', "time"),
        ('text\tuser\tn\n"27\tana\t1\nok\tbo\t2\n32"\tcy\t3\nlast\tdi\t4\n', None),
        (f'user,time,text\nana,{ISO},"27\nbo,{ISO},ok\ncy,01/02/2025,32"\ndi,{ISO},last\n', "time"),
    ],
)
def test_rows_that_stray_quotes_fold_together_are_refused(content, time):
    bad, last = read(content, time=time)
    assert (bad.line, last.key) == (2, "di")
    assert "line 4" in bad.problem and "quoting" in bad.problem


@pytest.mark.parametrize("by", "\t,")
def test_quoting_says_what_the_quotes_are(by):
    content = INCHES.replace("\t", by)
    assert [v["text"] for v in values(content, quoting=False)] == ['"27 screen', "ok", 'a 32"', "last"]
    assert [v["text"] for v in values(content, quoting=True)] == [f"27 screen\nbo{by}ok\ncy{by}a 32", "last"]


def test_a_tsv_value_that_starts_with_a_quotation_is_told_of_quoting():
    content = 'user\ttext\nana\t"Hi" she said\n'
    assert "quoting to false" in read(content)[0].problem
    assert values(content, quoting=False)[0]["text"] == '"Hi" she said'


@pytest.mark.parametrize(
    ("content", "text", "time"),
    [
        ('user,text\nana,"%s"\n', "Hello\nthanks, bye", None),
        ('user,text\nana,"%s"\n', "Done\n...,right?", None),
        ('user,text\nana,"%s"\n', "Hello\nthanks,\u00a0bye", None),
        ('user,text\nana,"%s"\n', "Hi Bo,\n\nYes, Monday.\nThanks,\nAna", None),
        ('user,text\nana,"%s"\n', "The rent\nis 1,200 a month", None),
        ('user,text\nana,"%s"\n', "Sorry\nI was at the shop all day,then at home", None),
        ('user,text\nana,"%s"\n', "Why does\nmax(a,b)\nfail?", None),
        ('user;text\nana;"%s"\n', "x = 1;\ny = 2;\nfine; thanks", None),
        ('user,text,n\nana,"%s",1\n', "Buy\neggs,milk,tea", None),
        ('text,user\n"%s",ana\n', "Hi, there\nbye", None),
        (f'user,time,text\nana,{ISO},"%s"\n', "Buy\neggs, milk, tea", "time"),
        ('user\ttext\nana\t"%s"\n', "def f():\n\treturn 1", None),
        ('text\tuser\n"%s"\tana\n', "two\nlines", None),
    ],
)
def test_a_value_of_several_lines_is_still_one_value(content, text, time):
    assert [v["text"] for v in values(content % text, time=time)] == [text]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('[{"user": "a"},\n{"user": "b"},\n', 2),
        ('[\n{"user": "a"},\n{"user": "b"}', 3),
        ('[{"user": "a"}]\n[{"user": "b"}', 2),
        ('[{"user": "a"},\n[{"user": "b"}]', 2),
        ('{\n"user": "a"}\n]', 3),
    ],
)
def test_a_list_that_is_cut_between_records_is_refused(content, line):
    with pytest.raises(InputError, match=f"input, line {line}: .*list"):
        read(content)


def test_whole_lists_may_be_joined():
    assert values(f"\ufeff{json.dumps([ANA])}\n[]\ufeff{json.dumps([BO])}") == [ANA, BO]


@pytest.mark.parametrize(
    "second",
    [
        "Text,User\nb,bo",
        "USER, Text,\nbo,b,",
        "\ufefftext,user\nb,bo",
        '"text";"user"\n"b";"bo"',
        "text\tuser\nb\tbo",
    ],
)
def test_a_later_header_applies_to_the_rows_below_it(second):
    assert values(f"user,text\nana,café\n{second}\n{CSV}") == [ANA, BO, ANA, BO]


def test_a_later_header_may_have_more_columns_and_keeps_the_first_spelling():
    content = "user,Full Text\nana,a\nlang,fullText,user\nen,b,bo\nuser,full-text\ncy,c\n"
    assert values(content) == [
        {"user": "ana", "full_text": "a"},
        {"user": "bo", "full_text": "b", "lang": "en"},
        {"user": "cy", "full_text": "c"},
    ]


def test_a_later_header_that_renames_columns_needs_a_time_to_be_sure():
    content = f"user,time,text\nana,{ISO},a\ntime,note,User\n{ISO},b,bo\n"
    assert values(content, time="time")[1] == {"user": "bo", "time": ISO, "note": "b"}
    with pytest.raises(InputError, match=r"line 3: .*second header"):
        read(content)


def test_a_row_that_holds_names_of_columns_is_data():
    rows = "ana,user,text,hi\nuser,user,text,hi\n"
    assert [r.key for r in read(f"user,role,type,text\n{rows}")] == ["ana", "user"]
    assert [r.key for r in read("user,time,text\nuser,March 14 2025,time\n", time="time")] == ["user"]


@pytest.mark.parametrize("form", ['{"user": "a", "n": %s}', '[{"user": "a", "n": %s}]'])
def test_nan_is_a_missing_value(form):
    assert values(form % '[NaN, "NaN", 1.5]') == [{"user": "a", "n": [None, "NaN", 1.5]}]
    for broken in ("[NaN, Infinity]", "[NaN, 1e999]"):
        assert "not valid JSON" in read(form % broken)[0].problem
    assert "'n' is missing" in read(form % "NaN", key="n")[0].problem


@pytest.mark.parametrize("form", ["%s", "[%s]"])
def test_half_an_emoji_is_mended_in_a_text_and_refused_in_a_key(form):
    record = {"user": "ana 🐝", "text": ["bees \ud83d", "\udc1d 🐝"]}
    assert values(form % json.dumps(record)) == [{"user": "ana 🐝", "text": ["bees \ufffd", "\ufffd 🐝"]}]
    (bad,) = read(form % json.dumps({"User": {"id": "ana\ud83d"}}), key="user.id")
    assert "'user.id' holds half of a surrogate pair" in bad.problem
    assert "column 24" in read('{"a": "\\ud83d", "user":}')[0].problem


def test_the_fault_after_a_nan_is_the_one_that_is_named():
    assert "column 19" in read('{"n": NaN, "user":}')[0].problem


@pytest.mark.parametrize(
    ("record", "key"),
    [
        ({"user": {"id": "ana"}}, "ana"),
        ({"User": {"ID": 7}}, 7),
        ({"user.id": "ana", "user": {"id": "bo"}}, "ana"),
        ({"user": "private"}, None),
        ({"user": {"id": None}}, None),
        ({"user": [{"id": "ana"}]}, None),
    ],
)
def test_the_key_may_be_nested(record, key):
    (found,) = read(json.dumps(record), key="user.id")
    assert found.key == key if key else "'user.id' is missing" in found.problem


def test_a_column_may_have_a_dot_in_its_name():
    assert values("User.ID,text\nana,a\n", key="user.id") == [{"user.id": "ana", "text": "a"}]


def test_a_nested_time_is_rewritten_where_it_stands():
    content = "\n".join(
        json.dumps({"user": "a", "meta": {"sent.at": day}}) for day in ("01/02/2025", "25/02/2025")
    )
    assert values(content, time="meta.sent.at")[0] == {
        "user": "a",
        "meta": {"sent.at": "2025-02-01T00:00:00+00:00"},
    }


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "gb18030"])
@pytest.mark.parametrize("text", [CSV, json.dumps([ANA, BO], ensure_ascii=False, indent=1)])
def test_another_encoding_is_read_once_it_is_named(text, encoding):
    assert values(text.encode(encoding), encoding=encoding) == [ANA, BO]
    assert values(gzip.compress(text.encode(encoding)), "input.gz", encoding=encoding) == [ANA, BO]
    try:
        problem = read(text.encode(encoding))[0].problem
    except InputError as error:
        problem = str(error)
    assert "not UTF-8" in problem and "source's encoding" in problem


def test_bytes_that_do_not_fit_the_named_encoding_are_refused():
    assert "not CP1252" in read(b"user,text\nana,\x81\n", encoding="cp1252")[0].problem
    with pytest.raises(InputError, match="input: The text is not UTF-16"):
        read(CSV.encode("utf-16")[:-1], encoding="utf-16")


def test_a_packed_file_has_the_format_of_the_name_inside():
    packed = gzip.compress(b"{user},text\nana,a\n") + gzip.compress(b"bo,b\n")
    assert [r.key for r in read(packed, "chats.CSV.GZ", key="{user}")] == ["ana", "bo"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV.encode())[:-9], "cut short"),
        (gzip.compress(CSV.encode())[:10] + b"\xff" * 30, "damaged"),
        (CSV, "not packed with gzip"),
        (gzip.compress(b"\n" * (1 << 20)) * 10_000, "more than 200 times"),
    ],
    ids=["cut", "damaged", "plain", "bomb"],
)
def test_a_bad_packed_file_is_refused_before_any_record(content, message):
    with pytest.raises(InputError, match=f"chats.gz .*{message}"):
        next(read_records(FileSource(save("chats.gz", content), "user")))


def test_a_pipe_is_read_once():
    os.mkfifo("pipe")
    threading.Thread(target=save, args=("pipe", json.dumps([ANA, BO])), daemon=True).start()
    assert [r.value for r in read_records(FileSource(Path("pipe"), "user"))] == [ANA, BO]


def test_a_folder_is_read_in_the_order_of_its_names():
    save("in/part-10.csv.gz", gzip.compress(b"text,user\nx,d\n"))
    save("in/part-2", '{"user": "c"}')
    save("in/2025-03-14--10/part-0.json", '[{"user": "b"}]')
    save("in/2025-03-14--09/part-0.csv", "user\na")
    save("in/empty.csv", "")
    for name in (".part-3.inprogress.1", "_SUCCESS", "_temporary/part-0", "~$a.csv", "part-2~", "Thumbs.db"):
        save(f"in/{name}", '{"user": "never"}')
    assert [r.key for r in read_records(FileSource(Path("in"), "user"))] == ["a", "b", "c", "d"]


def test_a_fault_in_a_folder_names_its_file():
    save("in/a.csv", CSV)
    save("in/b.csv", "user,text\n,a\nana\n")
    save("in/c.json", '[\n{"user": }]')
    records = read_records(FileSource(Path("in"), "user"))
    bad = []
    with pytest.raises(InputError, match=r"in/c\.json, line 2"):
        bad.extend((r.path.name, r.line) for r in records if isinstance(r, BadRecord))
    assert bad == [("b.csv", 2), ("b.csv", 3)]


def test_any_file_of_a_folder_settles_the_order_of_day_and_month():
    save("in/a.csv", "user,time\na,01/02/2025")
    source = FileSource(Path("in"), "user", "time")
    with pytest.raises(InputError, match=r"in/a\.csv, line 2: .*date-order"):
        next(read_records(source))
    save("in/b.csv", "user,time\nb,25/02/2025")
    assert next(read_records(source)).value["time"].startswith("2025-02-01")


def test_a_folder_that_links_to_itself_is_refused():
    Path("in").mkdir()
    Path("in/again").symlink_to(".")
    with pytest.raises(InputError, match="in/again is a link"):
        next(read_records(FileSource(Path("in"), "user")))


def source_of(text, **overrides):
    save("in/a.csv", CSV)
    return JobFile.load(save("job.yaml", text), **overrides).source


@pytest.mark.parametrize(
    ("overrides", "encoding"),
    [
        ({}, "cp1252"),
        ({"encoding": "UTF16"}, "utf-16"),
        ({"input": "in/a.csv"}, "utf-8"),
        ({"input": "in", "encoding": "shift_jis"}, "shift_jis"),
    ],
)
def test_the_sources_encoding_is_for_its_own_files(overrides, encoding):
    source = source_of("source: {path: in, key: user, encoding: Windows-1252, quoting: no}", **overrides)
    assert (source.encoding, source.quoting) == (encoding, False)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("source: {path: in, key: user, encoding: base64}", None, "line 1.*encoding cannot be 'base64'"),
        ("source: {path: in, key: user}", "ansi", "encoding cannot be 'ansi'.*cp1252"),
        ("source: {kafka: {bootstrap-servers: b, topics: t}, key: user}", "cp1252", "always UTF-8"),
        ("source: {path: in, key: user}\nsink: {path: in/out}", None, "would read what it writes"),
        ("source: {path: in, key: user}\nfailures: {path: in}", None, "would read what it writes"),
    ],
)
def test_a_source_that_cannot_work_is_refused(text, encoding, message):
    with pytest.raises(ConfigError, match=message):
        source_of(text, encoding=encoding)
