"""What the released commit stored opens unchanged."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from datetime import datetime

import pytest

from flink_memory import Fact, MemoryClient
from flink_memory.testing import HashingEmbedder, ManualClock
from tests.released import program


@pytest.fixture(scope="module", params=[1, 2], ids="format {}".format)
def left(request, releases, tmp_path_factory):
    """The folder that the released code has filled, and what that code saw."""
    release, folder = releases(request.param), tmp_path_factory.mktemp("left")
    environment = os.environ | {"PYTHONPATH": str(release)}
    subprocess.run([sys.executable, program.__file__, folder], cwd=release, env=environment, check=True)
    seen = json.loads((folder / "seen.json").read_text())
    assert seen["source"].startswith(str(release))
    return folder, seen | {"format": request.param}


def as_released(now, released):
    """Without the fields that items have gained since."""
    if isinstance(now, list) and isinstance(released, list) and len(now) == len(released):
        return [as_released(*pair) for pair in zip(now, released, strict=True)]
    if isinstance(now, dict) and isinstance(released, dict):
        return {name: as_released(now[name], released[name]) for name in released}
    return now


def test_a_store_reads_as_it_did_and_exports_the_same_lines(left):
    folder, seen = left
    assert [item["value"] for item in seen["contents"]["'ada' profile"][0]] == [
        "city: Graz",
        "pet: gecko from Graz",
    ]
    assert as_released(program.contents(folder / "store"), seen["contents"]) == seen["contents"]
    before, now = (folder / "export.jsonl").read_text(), program.command(folder, "export")
    assert sorted(now.splitlines()[1:]) == sorted(before.splitlines()[1:])


def test_a_store_keeps_its_receipts_and_history_when_it_is_written_to(left, tmp_path):
    folder, _ = left
    shutil.copytree(folder / "store", tmp_path / "store")
    with MemoryClient(tmp_path / "store", HashingEmbedder()) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        assert profile.add(Fact("city", "Oslo"), idempotency_key="Graz") == [
            item.id for item in profile.get()
        ]
        (new,) = profile.add(Fact("city", "Oslo"))
        assert [item.fact_value for item in profile.history(new)] == ["Porto", "Graz", "Oslo"]


def test_a_chat_is_listed_goes_on_and_takes_a_retention(left, tmp_path):
    folder, seen = left
    shutil.copytree(folder / "store", tmp_path / "store")
    shutil.copy(folder / "job.yaml", tmp_path)

    def shown():
        lines = program.command(tmp_path, "show", "ada", "--chat", "--json").splitlines()
        return [(m["session"], m["value"], bool(m["expires_at"])) for m in map(json.loads, lines)]

    assert shown() == [(None if seen["format"] == 1 else "session", "I am 'ada'", False)]
    with MemoryClient(tmp_path / "store", HashingEmbedder()) as client:
        client.for_key("ada").chat_memory("session", retention="36000d").put("Still me")
    assert shown() == [("session", "I am 'ada'", True), ("session", "Still me", True)]


def test_an_export_imports_whole(left, tmp_path):
    folder, seen = left
    shutil.copy(folder / "job.yaml", tmp_path)
    program.command(tmp_path, "import", folder / "export.jsonl")
    assert as_released(program.contents(tmp_path / "store"), seen["contents"]) == seen["contents"]


@pytest.mark.parametrize("scope", ["entity", "agent"])
@pytest.mark.parametrize("read_only", [True, False])
def test_stored_future_values_wait_and_stored_quotes_end(left, tmp_path, scope, read_only):
    shutil.copytree(left[0] / "changed", tmp_path / "store")
    clock = ManualClock("2025-01-05")
    with MemoryClient(tmp_path / "store", HashingEmbedder(), clock=clock) as client:

        def read():
            plans = client.for_key("ada").get_memory_set("plans", scope=scope, read_only=read_only)
            return {item.text: bool(item.source and item.source.text) for item in plans.get()}

        assert read() == {"city: Porto": True, "employer: Northwind": True, "Dentist": False}
        clock.set("2025-06-01")
        assert read() == {"city: Porto": False, "employer: Northwind": False, "Dentist": False}
        clock.set("2025-11-02")
        assert read() == {"city: Turku": False, "Dentist": False}


@pytest.mark.parametrize("scope", ["entity", "agent"])
def test_a_stored_future_value_can_be_retracted_and_a_quote_kept(left, tmp_path, scope):
    shutil.copytree(left[0] / "changed", tmp_path / "store")
    with MemoryClient(tmp_path / "store", HashingEmbedder(), clock=ManualClock("2025-06-01")) as client:
        plans = client.for_key("ada").get_memory_set("plans", scope=scope, retention={"quotes": "900d"})
        assert len(plans.retract("city", "Turku")) == 1
        (fact,) = plans.get(filters={"attribute": "city"}, as_of=datetime(2026, 1, 1))
        assert (fact.text, fact.source.text[:17]) == ("city: Porto", "After the divorce")


def test_the_released_default_of_keep_sources_reads_as_auto(left, tmp_path):
    shutil.copytree(left[0] / "store", tmp_path / "store")
    with MemoryClient(tmp_path / "store", HashingEmbedder()) as client:
        memory = client.for_key("ada")
        assert memory.get_memory_set("profile")._settings.keep_sources == "auto"
        memory.get_memory_set("profile", keep_sources="with-facts")
        assert memory.get_memory_set("profile")._settings.keep_sources == "with-facts"


@pytest.mark.parametrize("left", [1], indirect=True)
def test_the_release_refuses_a_store_once_it_has_been_written_to(left, release, tmp_path):
    shutil.copytree(left[0] / "store", tmp_path / "store")
    shutil.copy(left[0] / "job.yaml", tmp_path)

    def release_shows():
        line = [sys.executable, "-m", "flink_memory", "show", "job.yaml"]
        environment = os.environ | {"PYTHONPATH": str(release)}
        return subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)

    with MemoryClient(tmp_path / "store", HashingEmbedder()) as client:
        assert client.for_key("ada").get_memory_set("profile", read_only=True).get()
    assert "city: Graz" in release_shows().stdout
    with MemoryClient(tmp_path / "store", HashingEmbedder()) as client:
        client.for_key("ada").get_memory_set("profile").add(Fact("city", "Oslo"))
    assert "has format 2" in " ".join(release_shows().stderr.split())


def test_public_values_in_a_pickled_record_load(left):
    folder, seen = left
    values, items = pickle.loads((folder / "values.pickle").read_bytes())
    assert values == program.VALUES
    assert [(item.id, item.source.text) for item in items] == [
        (item["id"], item["source"]["text"]) for item in seen["contents"]["'ada' profile"][0]
    ]
