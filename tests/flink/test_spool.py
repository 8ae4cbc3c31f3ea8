"""From a file, through the spool, to what an action receives and sends."""

from base64 import b64decode
from dataclasses import make_dataclass
from pathlib import Path

import pytest
from pydantic import create_model

from flink_memory import InputError
from flink_memory.config.endpoints import FileSource
from flink_memory.flink import spool
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads

pytestmark = pytest.mark.usefixtures("own_folder")

LONG = 123456789012345678901234567890


def written(content, keep_malformed=False, **options):
    Path("in").mkdir(exist_ok=True)
    Path("in/chats").write_text(content, encoding="utf-8")
    source = FileSource(Path("in"), "user", **options)
    return spool.write(source, Path("spools"), keep_malformed=keep_malformed).path


def entry(path):
    return [b64decode(part) for part in path.read_bytes().split(b"\t")[1:]]


def test_the_spool_keeps_its_bytes_because_checkpoints_name_it_by_them():
    path = written('{"User": "zoë", "time": 1741944600, "n": [1.0, 18446744073709551615]}', time="time")
    payload = 'J{"user":"zoë","time":"2025-03-14T09:30:00+00:00","n":[1.0,18446744073709551615]}'
    assert entry(path) == ["s:zoë".encode(), payload.encode()]
    assert path.name == "5bb59f171cbde4c2af3e6b7c1aa956d4.spool"


@pytest.mark.parametrize("number", [LONG, 2**64, -(2**63) - 1, 10**1000 - 1], ids=lambda n: len(str(n)))
@pytest.mark.parametrize("form", ['{"user":%d,"n":[%d,0.5]}', '[{"user":%d,"n":[%d,0.5]}]'])
def test_a_long_number_keeps_every_digit(form, number):
    content = form % (number, number)
    key, payload = entry(written(content))
    record = payloads.decode_record(payload)
    assert key.decode() == f"i:{number}"
    assert record == payloads.failed_record(payload) == {"user": number, "n": [number, 0.5]}
    assert payloads.encode_output(record, "json").decode() == content.strip("[]")


def test_a_long_number_is_written_from_any_output():
    model, data = create_model("Model", n=(int, ...)), make_dataclass("Data", ["n"])
    output = {LONG: [model(n=LONG), data(LONG), {LONG}, (LONG,)]}
    expected = '{"N":[{"n":N},{"n":N},[N],[N]]}'.replace("N", str(LONG))
    assert payloads.encode_output(output, "json").decode() == expected
    for unwritable in ([LONG, object()], 10**5000):
        with pytest.raises(InputError, match="written as JSON"):
            payloads.encode_output(unwritable, "json")


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ('\n{"user": %s}', "1,000 digits"),
        ('[\n{"user": %s}]', "1,000 digits"),
        ('\n{"user": "%s"}', "1024 characters"),
        ("user\n%s", "1024 characters"),
    ],
)
def test_a_key_of_thousands_of_digits_is_refused_by_file_and_line(form, message):
    content = form % ("9" * 5000)
    with pytest.raises(InputError, match=f"in/chats, line 2: .*{message}"):
        written(content)
    with pytest.raises(InputError, match=f"in/chats, line 2: .*{message}"):
        payloads.decode_record(entry(written(content, keep_malformed=True))[1])


def test_a_caller_gets_our_error_for_a_key_of_thousands_of_digits():
    assert canonical_key(10**1024 - 1) == "i:" + "9" * 1024
    for key in (10**1024, 10**5000, -(10**5000), ("a", 10**5000)):
        with pytest.raises(InputError, match="at most 1024 characters"):
            canonical_key(key)
