"""The offset from UTC of an event time, on its way from the input to the stored item."""

from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from flink_memory import Agent, ConfigError, Fact, InputEvent, OutputEvent, action
from flink_memory.testing import AgentHarness, facts_reply

HOUR = 3600
EVENING = datetime(2025, 6, 2, 19, 30, tzinfo=timezone(timedelta(hours=-7)))
JOB = """
agents:
  - name: notes
    actions: [{{name: note, function: "tests.runtime.test_offsets:note", listen_to: [input]}}]
source: {{path: in.csv, key: user, time: sent at, {source}}}
"""


def note(event, ctx):
    ctx.short_term_memory.set("seen", True)
    notes = ctx.long_term_memory.get_or_create_memory_set("notes")
    ctx.send_event(OutputEvent(notes.get(notes.add("a note"))[0].utc_offset))


class Notes(Agent):
    @action(InputEvent)
    def note(self, event, ctx):
        note(event, ctx)


@pytest.mark.parametrize(
    ("source", "hours"), [("", [-7, 5.5, 0, 0, 0]), ("timezone: Europe/Berlin", [-7, 5.5, 2, 2, 1])]
)
def test_a_file_gives_each_record_its_own_offset_or_the_zone(tmp_path, source, hours):
    times = [
        "2025-06-02 19:30 PDT",
        "2025-06-03T09:00+05:30",
        "2025-06-04 08:00",
        "1749200000",
        "2025-12-01T08:00Z",
    ]
    (tmp_path / "in.csv").write_text("User,Sent At\n" + "".join(f"ada,{time}\n" for time in times))
    (tmp_path / "job.yaml").write_text(JOB.format(source=source))
    with AgentHarness.from_yaml(tmp_path / "job.yaml") as harness:
        assert harness.send_file() == [hour * HOUR for hour in hours]


def test_a_stream_names_the_field_with_an_option():
    records = [
        {"meta": {"at": EVENING}, 1: None},
        SimpleNamespace(meta=SimpleNamespace(at=EVENING.isoformat())),
        {"meta": {"at": "soon"}},
        "no fields",
    ]
    with AgentHarness(
        Notes(), config={"event-time-field": "meta.at", "event-time-zone": "+09:00"}
    ) as harness:
        assert [harness.send("ada", record)[0] / HOUR for record in records] == [-7, -7, 9, 9]


def test_an_unknown_zone_is_refused():
    with pytest.raises(ConfigError, match="event-time-zone must be a zone"):
        AgentHarness(Notes(), config={"event-time-zone": "Mars/Olympus"})


def test_the_harness_replays_the_offset_of_at_after_a_crash():
    with AgentHarness(Notes()) as harness:
        harness.send("ada", "hello", at=EVENING)
        harness.crash()
        harness.restore()
        harness.run()
        assert harness.outputs == [-7 * HOUR]


@pytest.mark.parametrize("background", [False, True])
def test_a_call_or_a_clock_gives_the_offset_to_facts_texts_and_items(
    client, profile, model, clock, background
):
    clock.set("2025-06-10T08:00+02:00")
    model.replies = facts_reply(Fact("dentist", "Tuesday"))
    profile.add(
        ["The molar needs the dentist tomorrow", Fact("city", "Graz")], at=EVENING, background=background
    )
    profile.add("as given", infer=False)
    client.flush()
    assert {hit.text: hit.utc_offset / HOUR for hit in profile.search("molar", 9)} == {
        "The molar needs the dentist tomorrow": -7,
        "dentist: Tuesday": -7,
        "city: Graz": -7,
        "as given": 2,
    }
