"""A key that was forgotten stays forgotten in the store that an export is imported into."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from flink_memory import Agent, ChatMessage, Fact, InputEvent
from flink_memory.cli import exits
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog
from flink_memory.testing import AgentHarness, HashingEmbedder
from tests.cli.conftest import Job
from tests.conftest import day

ADA, BO, CY, DEE, EVE = "zebra-ada", ("zebra-acme", 1), ("zebra-acme", 2), ("zebra-corp", 1), "eve"
KEYS = [ADA, BO, CY, DEE, EVE]
AHEAD = datetime(2207, 1, 1, tzinfo=timezone.utc)


def learning(job, at=None, identifier="assistant"):
    """Those of the keys that a backfill leaves a memory of."""

    def learn(event, ctx):
        ctx.long_term_memory.get_memory_set("backfill").add(Fact("said", event.input))

    agent = Agent()
    agent.add_action("learn", [InputEvent], learn)
    options = {"store": job.store, "config": {"job-identifier": identifier}}
    start = datetime.now(timezone.utc) + timedelta(seconds=1)
    with AgentHarness(agent, embedding_model=HashingEmbedder(64), start=start, **options) as harness:
        for key in KEYS:
            harness.send(key, "secret", at or day(0))
        return [key for key in KEYS if "backfill" in harness.memory(key).list_memory_sets()]


@pytest.fixture
def source(tmp_path):
    """All but `EVE` are forgotten. `earlier.jsonl` was exported before that."""
    job = Job(tmp_path / "source")
    with job.client() as client:
        for key in (ADA, BO, DEE, EVE):
            client.for_key(key).get_memory_set("profile").add(Fact("city", "Graz"))
        client.for_key(ADA).chat_memory().put(ChatMessage("user", "hello", at=AHEAD))
    job("export", "-o", job.folder / "earlier.jsonl")
    with job.client() as client:
        client.for_key(ADA).forget()
        client.for_key(DEE).forget()
        client.forget_tenant("zebra-acme")
    with job.client(job_identifier="other") as client:
        client.for_key(EVE).forget()
    return job


@pytest.mark.parametrize("identifier", ["assistant", "renamed"])
def test_cutoffs_move_twice_without_their_keys(source, empty, tmp_path, identifier):
    text, between = source("export").stdout, Job(tmp_path / "between")
    assert "zebra" not in text and json.loads(text.splitlines()[0])["format"] == 3
    assert "1 record and 3 cutoffs" in between("import", "-", input=text).stdout
    empty("import", "-", "--job-identifier", identifier, input=between("export").stdout)
    assert learning(empty, identifier=identifier) == [EVE]
    assert learning(empty, AHEAD, identifier) == [BO, CY, DEE, EVE]


def test_an_earlier_export_brings_no_forgotten_key_back(source, empty):
    with source.client() as client:
        client.for_key(ADA).get_memory_set("profile").add(Fact("city", "Oslo"))
    empty("import", "-", input=source("export").stdout)
    (tally,) = empty.json("import", source.folder / "earlier.jsonl")
    assert tally["imported"] == 0 and sorted(empty.values()) == ["city: Graz", "city: Oslo"]


def test_a_lift_moves_too_and_no_import_undoes_one(source, empty):
    source("forget", json.dumps(BO), "--lift")
    text = source("export").stdout
    empty("import", "-", input=text)
    assert empty.json("forget", ADA, "--lift")[0]["lifted"]
    empty("import", "-", input=text)
    assert learning(empty) == [ADA, BO, EVE]
    empty("forget", "--tenant", "zebra-acme", "--lift")
    assert learning(empty) == [ADA, BO, CY, EVE]


@pytest.mark.parametrize(
    ("part", "cut_off"),
    [
        ([ADA], [ADA]),
        ([json.dumps(BO)], [BO]),
        ([EVE], []),
        (["--tenant", "zebra-acme"], [BO, CY]),
        (["--tenant", "zebra-corp"], [DEE]),
    ],
)
def test_a_part_of_the_memory_takes_only_its_own_cutoffs(source, empty, part, cut_off):
    empty("import", "-", input=source("export", *part).stdout)
    assert learning(empty) == [key for key in KEYS if key not in cut_off]


@pytest.mark.parametrize("wrong", [{"hash": "s:ada"}, {"time": "soon"}, {"spans": [[1]]}, {"key": "s:ada"}])
def test_a_bad_cutoff_is_named_by_its_line(source, empty, wrong):
    lines = source("export").stdout.splitlines()
    lines[1] = json.dumps(json.loads(lines[1]) | wrong)
    assert "line 2: The field" in empty("import", "-", input="\n".join(lines), code=exits.BAD_INPUT).stderr


def test_a_forgotten_number_is_not_learned_again_as_text(tmp_path, empty):
    source = Job(tmp_path / "source")
    with source.client() as client:
        client.for_key(42).forget()
    empty("import", "-", input=source("export").stdout)
    with empty.client() as client:
        assert wait(catalog.number_type(client._memory.engine, 1, 0, preferred="text")) == "number"
