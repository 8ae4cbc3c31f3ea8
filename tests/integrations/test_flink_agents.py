"""The resource, on the real flink-agents package, in an environment of its own."""

import json
import re
import subprocess

import pytest

from benchmarks.peers import environments
from flink_memory import Fact, MemoryClient
from flink_memory.errors import ConfigError
from flink_memory.integrations.flink_agents import FlinkMemoryResource
from flink_memory.testing import HashingEmbedder, facts_reply
from tests.support.model_server import ModelServer

#: Java gives the first two one hash, and the next two read alike.
USERS = ["Aa", "BB", 1, "1", *(f"user-{number}" for number in range(36))]
MOVES = 5


def town(user, day):
    return f"Town{USERS.index(user)}x{day}"


def extract(request):
    city = re.findall(r"Town\w+", request["messages"][-1]["content"])[-1]
    return facts_reply(Fact("city", city))


@pytest.fixture(params=["flink-agents", "flink-agents-0.3"])
def python(request):
    return environments.interpreter(request.param)


def call(python, function, url, folder):
    script = f"import sys; from tests.integrations import plan; plan.{function}(*sys.argv[1:])"
    done = subprocess.run(
        [python, "-c", script, url, folder],
        env=environments.variables(python, folder),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


@pytest.mark.cluster
def test_200_async_runs_and_a_failover_leave_each_key_its_own_memory(python, tmp_path):
    if not any(python.parents[1].glob("lib/*/site-packages/flink_agents/**/*.jar")):
        pytest.skip("this Flink Agents was installed without its jars")
    records = [
        {"id": town(user, day), "user": user, "day": day, "text": f"I moved to {town(user, day)}."}
        for day in range(MOVES)
        for user in USERS
    ]
    records[120]["crash"] = str(tmp_path / "crashed")
    (tmp_path / "records.json").write_text(json.dumps(records))
    with ModelServer(extract, delay=0.05) as server:
        call(python, "on_flink", server.url, tmp_path)

    assert (tmp_path / "crashed").exists()
    assert server.most_at_once > 8, "the runs did not overlap"
    chats = [request for request in server.requests if "messages" in request]
    assert not any(request.get("tools") for request in chats)
    outputs = [json.loads(line) for line in (tmp_path / "outputs.jsonl").read_text().splitlines()]
    assert len({output["id"] for output in outputs}) == 200
    for output in outputs:
        owner, day = output["id"].split("x")
        assert all(f"{owner}x" in value for value in output["known"])
        assert output["known"] or day == "0"
    with MemoryClient(tmp_path / "store", HashingEmbedder(64), job_identifier="team") as client:
        for user in USERS:
            profile = client.for_key(user).get_memory_set("profile")
            [current] = profile.get()
            assert town(user, MOVES - 1) in current.value
            history = [re.search(r"Town\w+", item.value)[0] for item in profile.history(current.id)]
            assert history == [town(user, day) for day in range(MOVES)]
    # Only a call that the crash cut short is made again.
    assert 200 <= len(chats) <= 200 + len(USERS)


@pytest.mark.cluster
def test_the_plans_own_models_extract_without_its_prompt_and_tools(python, tmp_path):
    with ModelServer(extract) as server:
        assert json.loads(call(python, "without_flink", server.url, tmp_path).splitlines()[-1]) == ["Town1"]
    assert not any(request.get("tools") or "pirate" in str(request) for request in server.requests)


@pytest.mark.cluster
def test_a_mistake_in_the_declaration_is_named(python, tmp_path):
    with ModelServer() as server:
        messages = json.loads(call(python, "mistakes", server.url, tmp_path).splitlines()[-1])
    assert messages["none"] is None
    assert "no chat_model named 'nobody'" in messages["unknown setup"]
    assert "Java resource" in messages["java setup"]
    assert "apikey" in messages["misspelt"] and "hunter2" not in messages["misspelt"]
    assert "exactly one of `path`" in messages["no store"]
    assert "'postgres': Unknown argument 'path'" in messages["other store"]
    assert "'hashing', not 'another'" in messages["other embedder"]
    assert messages["loops"] == []


def test_without_flink_agents_the_package_is_named():
    with pytest.raises(ConfigError, match="pip install flink-agents"):
        FlinkMemoryResource.resource_type()
