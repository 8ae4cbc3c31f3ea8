"""A store that is given as a folder, without a `clazz`."""

import pytest

from flink_memory import MemoryClient
from flink_memory.errors import ConfigError
from flink_memory.testing import HashingEmbedder
from tests.cli.conftest import Job
from tests.conftest import values
from tests.support import stores

URL = "postgresql://ada:hunter2@127.0.0.1:1/db"


@pytest.mark.parametrize("clazz", ["qdrant", "chroma"])
def test_a_folder_is_opened_on_the_engine_that_made_it(clazz, tmp_path):
    job = Job(tmp_path / "job")
    with stores.fresh(clazz, tmp_path) as entry:
        with MemoryClient(stores.build(entry), HashingEmbedder(64), job_identifier="assistant") as client:
            client.for_key("ada").get_or_create_memory_set("notes").add("I keep bees")
        with MemoryClient(entry["path"], HashingEmbedder(64), job_identifier="assistant") as client:
            assert values(client.for_key("ada").get_memory_set("notes").get()) == ["I keep bees"]
        assert job.values("ada", "--store", entry["path"]) == ["I keep bees"]


def test_an_address_never_becomes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="names a folder"):
        MemoryClient(URL, HashingEmbedder())
    flag = Job(tmp_path / "a")("show", "ada", "--store", URL, code=2).stderr
    option = Job(tmp_path / "b", f'path: "{URL}"')("show", "ada", code=2).stderr
    assert "is a folder" in flag and "names a folder" in option and "hunter2" not in flag + option
    assert not list(tmp_path.rglob("postgresql*"))
