"""Java reads a Kafka message as Python reads a file's line."""

import json
import sys
from datetime import timedelta, timezone
from pathlib import Path

import pytest
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway

from flink_memory.config.endpoints import KafkaSource
from flink_memory.errors import InputError, JobFailedError
from flink_memory.flink import gateway
from flink_memory.flink.connectors import kafka
from flink_memory.inputs.records import SourceRecord, read_records
from flink_memory.inputs.source import FileSource
from flink_memory.inputs.times import TimeReader, zone
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads, wire
from tests.cluster.jobs import FREQUENT, records
from tests.cluster.processes import command
from tests.streams.jobs import change, decimal, encoded, named, write_lines

pytestmark = pytest.mark.flink


@pytest.fixture(scope="module")
def java():
    java = gateway.java(StreamExecutionEnvironment.get_execution_environment())
    config = get_gateway().jvm.pemja.core.PythonInterpreterConfig.newBuilder().setPythonExec(sys.executable)
    python = java.PythonReader(config.build())
    yield java
    python.close()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(time="time", zone_name=None, key="user_id", **times):
    if zone_name:
        times["timezone"] = zone(zone_name)
    return KafkaSource("unused", ("t",), key, time, times=TimeReader(**times))


def in_java(java, message, source):
    [row] = kafka.parser(java, source).parse(message, "Here")
    key, payload, timestamp = (row.getField(n) for n in range(3))
    try:
        return key, payloads.decode_record(payload), None if timestamp == wire.NO_TIMESTAMP else timestamp
    except InputError as error:
        assert str(error).startswith("Here: ") and "secret" not in str(error)
        return None


def in_python(message, source):
    Path("line.jsonl").write_bytes(message)
    try:
        found = list(
            read_records(FileSource(Path("line.jsonl"), source.key, source.time, times=source.times))
        )
    except InputError:
        return None
    good = (record for record in found if isinstance(record, SourceRecord))
    return next(((canonical_key(record.key), record.value, record.timestamp) for record in good), None)


def at(time):
    return json.dumps({"user_id": "ada", "time": time}).encode()


READABLE = [
    *("2025-03-14T09:30:00Z", "2025-03-14 09:30:00.25+05:30", "2025-03-14T09:30:00.123456789-0400"),
    *(
        "2025-03-14",
        "2025/3/14 9:30",
        " 2025-07-14t09:30 ",
        "2025-03-14 09:30:00 UTC",
        "2025-03-14 09:30:00+02",
    ),
    *(
        "14/03/2025",
        "3/14/25",
        "14.03.2025 09:30",
        "3/14/2025 9:30 PM",
        "05/05/2025",
        "20250314",
        "202503140930",
    ),
    *("14 March 2025", "14 May 2025", "Mar 14, 2025 9:30", "Fri, 14 Mar 2025 05:30:00 -0400"),
    *(
        "Friday, March 14, 2025",
        "Fri, 14 Mar 2025 05:30:00 GMT",
        "2025-10-26 02:30",
        "1969-12-31T23:59:59.5Z",
    ),
    *("2025-03-30T02:30:00", "2025-10-26 02:30:00", "2040-07-01T12:00:00", "2025-03-14T09:30:00+23:00"),
    *("2025-03-14T09:30:00.123456789-04:00", "March 14th, 2025 at 9:30 am", "14 Mar 2025 05:30 EDT"),
    *(1741944600, 1741944600123, 1741944600.5, "1741944600123456", 1741944600123456000),
    *(1741944600.1234567, 1741944600.0, "1741944600.0000005", "1741944600.0000015", "1741944600.9999996"),
]
UNREADABLE = [
    "01/02/2025",
    "25-03-14",
    "2025-02-30",
    "2025-02-30T09:30:00Z",
    "0000-03-14T09:30:00Z",
    "13/13/2025",
    45730,
    "secret",
    "",
    None,
    True,
    [1],
    "9" * 200,
]


@pytest.mark.parametrize(
    "settings", [{}, {"zone_name": "Europe/Berlin"}, {"timezone": timezone(-timedelta(hours=3, minutes=30))}]
)
def test_times_in_their_usual_spellings(java, settings):
    for time in READABLE:
        assert in_java(java, at(time), source(**settings)) == (
            in_python(at(time), source(**settings)) or ...
        ), time
    for time in UNREADABLE:
        assert (
            in_java(java, at(time), source(**settings)) is in_python(at(time), source(**settings)) is None
        ), time


@pytest.mark.parametrize(
    ("settings", "time"),
    [
        ({"date_order": "day-first"}, "01/02/2025"),
        ({"date_order": "month-first"}, "01/02/25 10:00"),
        ({"date_order": "year-first"}, "25-03-14"),
        ({"time_format": "epoch-seconds"}, 12.5),
        ({"time_format": "epoch-seconds"}, 1741944600),
        ({"time_format": "epoch-millis"}, "-1000"),
        ({"time_format": "epoch-millis"}, 1741944600),
        ({"time_format": "%Y %U %w"}, "2025 10 5"),
        ({"time_format": "%Y-%d-%mT%H:%M:%S%z"}, "2025-01-02T09:30:00z"),
        ({"time_format": "%Y-%d-%mT%H:%M:%S%z"}, "2025-01-02T09:30:00Z"),
        ({"time_format": "spreadsheet", "zone_name": "Asia/Kolkata"}, 45730.25),
        ({"time_format": "%d/%m/%Y %H:%M"}, "1/2/2025 9:05"),
        ({"time_format": "%Y%m%d%H"}, "2025031409"),
        ({"time_format": "%a %d %b '%y at %I.%M%p"}, "fri 14 MAR '25 at 9.30pm"),
        ({"time_format": "%Y-%jT%H:%M:%S.%f%z"}, "2025-073T09:30:00.5+0100"),
    ],
)
def test_times_by_the_sources_settings(java, settings, time):
    assert in_java(java, at(time), source(**settings)) == (in_python(at(time), source(**settings)) or ...)
    assert in_java(java, at("secret"), source(**settings)) is None


@pytest.mark.parametrize(
    ("time", "read"),
    [
        ("2025-03-14-05:00", "2025-03-14T00:00:00-05:00"),
        ("14 March 2025 UTC", "2025-03-14T00:00:00+00:00"),
        ("1.7419446E9", "2025-03-14T09:30:00+00:00"),
        (1.7419446e18, "2025-03-14T09:30:00+00:00"),
    ],
)
def test_a_message_can_have_a_date_with_a_zone_or_a_number_with_an_exponent(java, time, read):
    assert in_java(java, at(time), source(zone_name="Europe/Berlin"))[1]["time"] == read


@pytest.mark.parametrize("time", [None, "seen"])
@pytest.mark.parametrize("key_types", [(), ("text", "text"), ("as-is", "number")])
def test_change_events_and_composite_keys_are_read_as_a_file_of_them_is(java, time, key_types):
    one, other = ({"Tenant": 'a"\n\x01🧠', "ID": n, "Full Name": "x", "seen": "2025-03-14"} for n in (1, "2"))
    events = [
        change("c", None, one, 1),
        {"schema": {}, "payload": change("u", one, one | {"Full Name": "y"}, 2)},
        change("u", one, other, 3),
        change("u", {"ID": None}, other, 3),
        change("d", other, None, 4),
        {"op": "r", "after": one},
        {"payload": None},
    ]
    common = {"key": ("tenant", "id"), "time": time, "changes": True, "key_types": key_types}
    write_lines(Path("events.jsonl"), events)
    parser = kafka.parser(java, KafkaSource("unused", ("t",), name="crm", **common))

    rows = [row for event in events for row in parser.parse(json.dumps(event).encode(), "Here")]
    records = read_records(FileSource(Path("events.jsonl"), **common))

    assert len(rows) == 7 and not parser.parse(None, "Here")
    for row, record in zip(rows, records, strict=True):
        name, payload = payloads.split_source(row.getField(1))
        assert (name, row.getField(0)) == ("crm", canonical_key(record.key))
        assert payloads.decode_record(payload) == record.value
        assert row.getField(2) == (record.timestamp or wire.NO_TIMESTAMP)


@pytest.mark.parametrize("times", [TimeReader(), TimeReader(time_format="epoch-millis")])
def test_encoded_columns_are_decoded_as_in_a_file_before_the_key_and_the_time_are_read(java, times):
    def parse(**row):
        event = encoded(id=(decimal(0), "Bw=="), seen=(named("time.Timestamp"), 86_400_000), **row)
        source = KafkaSource("unused", ("t",), ("id", "name"), "seen", changes=True, times=times)
        return in_java(java, b"\0\0\0\0\1" + json.dumps(event).encode(), source)

    key, record, timestamp = parse(name=({}, "🧠"), doc=(named("data.Json"), f'{{"n": {2**70}}}'))
    assert (key, timestamp) == (canonical_key((7, "🧠")), 86_400_000)
    assert record["after"] == {
        "id": 7,
        "seen": "1970-01-02T00:00:00+00:00",
        "name": "🧠",
        "doc": {"n": 2**70},
    }
    assert parse(name=({}, "\ud83e")) is None
    assert parse(name=({}, "ada"), doc=(named("data.Json"), "{secret")) is None


def test_schema_registrys_frame_is_taken_off_json_and_named_for_anything_else(java):
    frame, message = b"\0\0\0\1{", at("2025-03-14")
    assert in_java(java, frame + message, source()) == in_python(message, source())
    for other in (b"\6ada\x0csecret", b"\0\n\3ada", b"\xfe\xff", b""):
        [row] = kafka.parser(java, source()).parse(frame + other, "Here")
        with pytest.raises(InputError, match=r"Avro or Protobuf, make the source a 'table'"):
            payloads.decode_record(row.getField(1))


@pytest.mark.parametrize("timestamp", [0, 1_700_000_000_000, -1, 1_700_000_000_000_000])
def test_a_message_that_states_no_time_has_its_own_timestamp(java, timestamp):
    def dated(message, source):
        [row] = kafka.parser(java, source).parse(message, "Here", timestamp)
        return row.getField(2)

    own = timestamp if 0 <= timestamp < 10**14 else wire.NO_TIMESTAMP
    events = KafkaSource("unused", ("t",), "id", changes=True)
    assert dated(at("2025-03-14"), source(None)) == dated(b'{"op": "r", "after": {"id": 1}}', events) == own
    assert dated(at("2025-03-14"), source()) == 1741910400000
    assert not kafka.parser(java, source()).parse(None, "Here", timestamp)


def test_a_failure_of_python_is_not_blamed_on_the_message(java):
    keys, times = get_gateway().jvm.java.util.List.of("user_id"), java.MessageTimes(b"no pickle", None, "UTC")
    parser = java.MessageParser(None, keys, keys.subList(0, 0), "time", times, False)
    with pytest.raises(JobFailedError, match="UnpicklingError"), gateway.plain_errors():
        parser.parse(at("14 March 2025"), "Here")
    assert in_java(java, at("14 March 2025"), source())[2] == 1741910400000


@pytest.mark.cluster
@pytest.mark.parametrize("chaining", [True, False])
def test_a_job_reads_times_that_only_python_knows(broker, job, chaining):
    job.on_kafka(broker)
    job.sections["source"]["kafka"]["bounded"] = True
    job.sections["source"]["timezone"] = "Europe/Berlin"
    job.settings = FREQUENT | {"pipeline.operator-chaining.enabled": chaining}
    job.send([one | {"time": f"Nov 14th, 2023 at 11:13:2{one['n']} pm"} for one in records(range(3))])

    result = command("run", job.write())

    assert result.returncode == 0, result.stderr
    job.check(3)


def test_keys_names_and_values(java):
    def nested(depth):
        return '{"user_id": 1, "deep": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    readable = [
        '{"user_id": 1}',
        '{"user_id": "1"}',
        '{"user_id": 18446744073709551615}',
        '\ufeff {"User ID": "Zoë 🙂", "Full  Text": "我\\n\\u0000",'
        ' "camelCase": 1.0, "TEXT": 1, "text": null}\r\n',
        '{"userId": -5, "tiny": 1e-300, "Nested": {"Keeps Its": [0.1, true, 12345678901234567]}}',
        nested(32),
        json.dumps({"user_id": "ada 🐝", "text": ["bees \ud83d", "\udc1d 🐝"]}),
        '{"user_id": 18446744073709551616, "long": [-9223372036854775809, %s]}' % ("9" * 1000),
        '{"user_id": "5e15", "score": NaN, "more": [{"score": NaN}, NaN, "NaN"]}',
    ]
    for text in readable:
        expected = in_python(text.encode(), source(None))
        assert expected and repr(in_java(java, text.encode(), source(None))) == repr(expected)
    unreadable = [
        *(
            "",
            "secret",
            "[1]",
            '{"user_id": 1} secret',
            '{"user_id": secret}',
            '{"name": "secret"}',
            nested(33),
        ),
        *('{"user_id": 1.5}', '{"user_id": true}', '{"user_id": ""}', '{"user_id": NaN}'),
        *('{"user_id": "4.91512E+12"}', '{"user_id": "4,9e+15"}', '{"user_id": 4.91512E+12}'),
        *(f'{{"user_id": 1, "n": {n}}}' for n in ("9" * 1001, "Infinity", "-Infinity", "1e999")),
        *('{"user_id": "\\ud800"}', json.dumps({"user_id": 1, "text": "secret" * 200_000})),
    ]
    for message in (*map(str.encode, unreadable), b'{"user_id": "\xff"}'):
        assert in_java(java, message, source(None)) is in_python(message, source(None)) is None, message[:50]
    assert in_java(java, json.dumps({"user_id": "k" * 1025}).encode(), source(None)) is None


@pytest.mark.parametrize(
    ("record", "key"),
    [
        ({"user": {"id": "ada"}, "meta": {"sent": {"at": 1741944600}}}, "s:ada"),
        ({"User": {"ID": 7}, "Meta": {"sent.at": "14 March 2025 9:30"}}, "i:7"),
        ({"user": {"id": "bo"}, "User.Id": "ada", "meta.sent": {"at": 1741944600}}, "s:ada"),
        ({"user": {"id": "ada"}, "meta": {"sent": "secret"}}, None),
        ({"user": [{"id": "ada"}], "meta.sent.at": 1741944600}, None),
        ({"user": {"id": "ada"}, "user.id": None, "meta.sent.at": 1741944600}, None),
    ],
)
def test_a_nested_key_and_time(java, record, key):
    message, nested = json.dumps(record).encode(), source("meta.sent.at", key="user.id")
    read = in_java(java, message, nested)
    assert read == in_python(message, nested)
    assert (read and (read[0], read[2])) == (key and (key, 1741944600000))
