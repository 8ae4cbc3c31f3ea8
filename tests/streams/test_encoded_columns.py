"""Columns as Debezium encodes them. The forms are those that its connector for PostgreSQL sends."""

import pytest

from flink_memory import InputError
from flink_memory.inputs import debezium
from flink_memory.testing import AgentHarness
from tests.streams.jobs import decimal, encoded, named, write_job, write_lines

MARK = "__debezium_unavailable_value"
JSON, DATE, FREE = named("data.Json"), named("time.Date"), named("data.VariableScaleDecimal")


def array(items):
    return {"type": "array", "items": items}


def decoded(kind, sent):
    return debezium.unwrap(encoded(cell=(kind, sent)))["after"]["cell"]


@pytest.mark.parametrize(
    ("kind", "sent", "meant"),
    [
        (decimal(2), "MDk=", 123.45),
        (decimal(2), "/w==", -0.01),
        (decimal(0), "Bw==", 7),
        (decimal(-2), "Bw==", 700),
        (decimal(2), 123.45, 123.45),
        (decimal(2), None, None),
        (decimal(18), "DeC2s6dkAAE=", "1.000000000000000001"),
        (decimal(400), "AQ==", f"0.{1:0400}"),
        (FREE, {"scale": 0, "value": "AY7pD/bDc+DuTj8K0g=="}, 123456789012345678901234567890),
        (FREE, {"scale": 1, "value": "Dw=="}, 1.5),
        (DATE, 7400, "1990-04-06"),
        (DATE, -735160, "-0043-03-15"),
        (DATE, 2146033979, "infinity"),
        (DATE, -2147472691, "-infinity"),
        (named("time.Time"), 2561120, "00:42:41.12"),
        (named("time.MicroTime"), 86_400_000_000, "24:00:00"),
        (named("time.MicroTime"), -30_000_000, "-00:00:30"),
        (named("time.NanoTime"), 1, "00:00:00.000000001"),
        (named("time.Timestamp"), -1, "1969-12-31T23:59:59.999"),
        (named("time.Timestamp"), 9223372036825200000, "infinity"),
        (named("time.MicroTimestamp"), 1_772_359_200_000_000, "2026-03-01T10:00:00"),
        (named("time.MicroTimestamp"), -(2**63), "-infinity"),
        ({"name": "org.apache.kafka.connect.data.Timestamp"}, 10_000, "1970-01-01T00:00:10"),
        (named("time.ZonedTimestamp"), "1942-01-29T13:28:31.000000Z", "1942-01-29T13:28:31.000000Z"),
        (named("time.MicroDuration"), 5_400_000_000, "PT1H30M"),
        (named("time.MicroDuration"), -1_500_000, "PT-1.5S"),
        (named("time.MicroDuration"), 0, "PT0S"),
        (named("data.Bits"), "DwM=", 0b1100001111),
        (JSON, '{"a": [1, null]}', {"a": [1, None]}),
        (array(DATE), [0, None], ["1970-01-01", None]),
        ({"type": "struct", "fields": [{"field": "day", **DATE}]}, {"day": 1}, {"day": "1970-01-02"}),
    ],
)
def test_a_column_is_decoded_by_its_type(kind, sent, meant):
    assert repr(decoded(kind, sent)) == repr(meant)


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (decimal(2), "secret!"),
        (decimal(10**9), "AQ=="),
        (decimal(0), "f" * 100_000),
        ({"name": decimal(0)["name"]}, "AQ=="),
        (FREE, "secret"),
        (DATE, "secret"),
        (DATE, 1.5),
        (JSON, "{secret"),
        *((JSON, "[" * depth + "]" * depth) for depth in (31, 1000, 100_000)),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_value_that_does_not_fit_its_type_is_refused_by_its_columns_name(kind, sent):
    with pytest.raises(InputError, match="The column 'cell' cannot be decoded") as refusal:
        decoded(kind, sent)
    assert "secret" not in str(refusal.value)


def facts_after(folder, column, kind, *cells):
    """The values of a row's column, after an insert and some updates that lack the old row."""
    events = [
        encoded("u" if day else "c", day, id=({}, 1), cell=(kind, cell)) for day, cell in enumerate(cells)
    ]
    write_lines(folder / "in.jsonl", events)
    facts = {"set": "profile", "columns": {"known": column}}
    source = {"path": "in.jsonl", "format": "debezium-json", "key": "id", "facts": facts}
    with AgentHarness.from_yaml(write_job(folder, source=source)) as job:
        job.send_file()
        return [fact.fact_value for fact in job.memory(1).get_memory_set("profile").get()]


@pytest.mark.parametrize(
    ("column", "kind", "first", "placeholder", "kept"),
    [
        ("cell", {}, "AP8=", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "AP8="),
        ("cell", array({}), ["a"], [MARK], "a"),
        ("cell", array({}), [5], list(MARK.encode()), "5"),
        ("cell", array(DATE), [0], list(MARK.encode()), "1970-01-01"),
        ("cell", array(named("data.Uuid")), ["a"], ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], "a"),
        ("cell", array(JSON), ["5"], [MARK], "5"),
        ("cell.a", JSON, '{"a": "b"}', MARK, "b"),
        ("cell.a", JSON, '{"a": "b"}', f'{{"{MARK}":"{MARK}"}}', "b"),
        ("cell.a", {}, {"a": "b"}, {MARK: MARK}, "b"),
    ],
)
def test_a_large_value_that_an_update_left_alone_stays(tmp_path, column, kind, first, placeholder, kept):
    assert facts_after(tmp_path, column, kind, first, placeholder) == [kept]


@pytest.mark.parametrize("later", [None, "null", "{}", '{"address": null}', '{"address": {"zip": 1}}'])
def test_an_update_that_takes_a_nested_field_away_ends_its_fact(tmp_path, later):
    assert facts_after(tmp_path, "cell.address.town", JSON, '{"address": {"town": "Graz"}}', later) == []
