"""The example in jobs/profiles, moved to Kafka. Its chat model is scripted."""

import json
import re
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import yaml

from flink_memory import Fact, MemoryClient
from tests.cluster.jobs import ON_REQUEST
from tests.cluster.processes import command, until
from tests.streams.jobs import change
from tests.support.feed import fold

pytestmark = pytest.mark.cluster

EXAMPLE = Path(__file__).parents[2] / "jobs/profiles"
IDS = range(6)
START = datetime(2024, 6, 1, tzinfo=timezone.utc)


def move_to_kafka(job, broker, store=None, idle="5min", settings=None):
    """Returns the topics, by their roles."""
    topics = {name: broker.topic() for name in ("chats", "customers", "changes", "profiles", "follow-ups")}
    shutil.copy(EXAMPLE / "support.py", job.folder)
    file = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    file["agents"][0]["chat_model_setups"] = [{"name": "chat", "clazz": "scripted.Diets"}]
    file["agents"][0]["embedding_model_setups"] = [
        {"name": "embedder", "clazz": "flink_memory.testing.HashingEmbedder"}
    ]
    if store:
        file["agents"][0]["vector_stores"] = [{"name": "store", "clazz": "qdrant", **store}]
    file["agent"]["long-term-memory"]["sets"]["profile"]["extract_after"]["idle"] = idle
    file["flink"] |= {"parallelism.default": 2, **ON_REQUEST, **(settings or {})}
    for name, source in file["sources"].items():
        del source["path"]
        source |= broker.endpoint(topics=[topics[name]]) | {"idleness": "1 s"}
    file["changes"] = broker.endpoint(topic=topics["changes"])
    file["sinks"]["follow-ups"] = broker.endpoint(topic=topics["follow-ups"])
    options = {
        "connector": "upsert-kafka",
        "topic": topics["profiles"],
        "key.format": "json",
        "value.format": "json",
        "properties.bootstrap.servers": broker.address,
        "properties.enable.metrics.push": "false",
    }
    for name, value in broker.PROPERTIES:
        options[f"properties.{name}"] = value.replace(
            "org.apache.", "org.apache.flink.kafka.shaded.org.apache."
        )
    columns = file["sinks"]["profiles"]["table"].partition("WITH")[0]
    file["sinks"]["profiles"]["table"] = (
        f"{columns} WITH ({', '.join(f'{k!r} = {v!r}' for k, v in options.items())})"
    )
    job.path.write_text(yaml.safe_dump(file))
    return topics


def submit(job, flink, *arguments):
    submitted = command("submit", job.path, "--cluster", flink.address, *arguments)
    assert submitted.returncode == 0, submitted.stderr
    job.flink, job.id = flink, submitted.stdout.strip()


def customer(n, city):
    return {"tenant": "acme", "id": n, "full_name": f"Customer {n}", "city": city, "plan": None}


def chat(n, minutes, diet):
    time = (START + timedelta(minutes=minutes)).isoformat()
    return {"tenant": "acme", "user": {"id": n}, "time": time, "text": f"I am {diet}."}


def test_the_feed_and_the_table_stay_exact_when_a_task_manager_is_killed(flink, broker, server, job):
    def send(topic, make):
        for n in IDS:
            broker.write(topics[topic], [json.dumps(make(n)).encode()], partition=n % 3)

    def feed():
        job.checkpoint()
        return [json.loads(message.value()) for message in broker.read(topics["changes"])]

    def profiles():
        messages = broker.read(topics["profiles"], "read_uncommitted")
        latest = {message.key(): message.value() for message in messages}
        return {
            row["id"]: (row["city"], row["diet"]) for row in map(json.loads, filter(None, latest.values()))
        }

    flink.resize(1)
    topics = move_to_kafka(job, broker, server.options)
    submit(job, flink)

    send("customers", lambda n: change("c", None, customer(n, "Porto"), 0))
    send("chats", lambda n: chat(n, 0, "vegetarian"))
    until(lambda: len(feed()) == 2 * len(IDS))
    job.checkpoint()
    # These run, and reach the table, but no checkpoint knows of them. The first chats are still waiting.
    send("customers", lambda n: change("u", customer(n, "Porto"), customer(n, "Graz"), 1))
    send("chats", lambda n: chat(n, 1, "vegan"))
    until(lambda: list(profiles().values()) == [("Graz", None)] * len(IDS))

    flink.resize(0)
    flink.resize(1)
    until(job.restored)
    send("chats", lambda n: chat(n, 60, "pescatarian"))  # The gap ends the conversation before it.
    until(lambda: len(feed()) == 5 * len(IDS))
    assert until(lambda: list(profiles().values()) == [("Graz", "vegan")] * len(IDS))

    rows = feed()
    for n in IDS:
        own = [(row["value"], row["previous_value"]) for row in rows if row["key"] == ["acme", n]]
        assert [pair for pair in own if pair[0] in ("Porto", "Graz")] == [("Porto", None), ("Graz", "Porto")]
        assert [pair for pair in own if "veg" in pair[0]] == [("vegetarian", None), ("vegan", "vegetarian")]

    # The last chats wait through a savepoint, and go to another subtask.
    savepoint = re.search(r"Path: (\S+)", flink.cli("stop", job.id).stdout)[1]
    job.path.write_text(job.path.read_text().replace("parallelism.default: 2", "parallelism.default: 1"))
    submit(job, flink, "--from-savepoint", savepoint)
    send("chats", lambda n: chat(n, 120, "pescatarian"))
    until(lambda: len(feed()) == 6 * len(IDS))
    until(lambda: list(profiles().values()) == [("Graz", "pescatarian")] * len(IDS))

    job.checkpoint()
    with MemoryClient.from_yaml(job.path) as client:
        # What a client changes beside the job reaches the table too, with no record of those keys.
        client.for_key(("acme", 0)).forget()
        client.for_key(("acme", 1)).get_memory_set("profile").add(Fact("city", "Lima"))
        wanted = {"1": ("Lima", "pescatarian")} | {str(n): ("Graz", "pescatarian") for n in IDS[2:]}
        until(lambda: job.checkpoint() and profiles() == wanted)
        rows = feed()
        sets = {("acme", n): client.for_key(("acme", n)).get_memory_set("profile") for n in IDS}
        stored = {(key, "profile", fact.id): fact.fact_value for key in sets for fact in sets[key].get()}
    assert fold(rows) == stored
    written = [json.loads(message.value()) for message in broker.read(topics["profiles"]) if message.value()]
    assert written and all(row["name"] and row["city"] for row in written)


def test_a_conversation_on_a_quiet_topic_ends_by_the_wall_clock(flink, broker, job):
    flink.resize(1)
    mini_batch = {"enabled": True, "allow-latency": "1s", "size": 1000}
    topics = move_to_kafka(job, broker, idle="3s", settings={"table.exec.mini-batch": mini_batch})
    submit(job, flink)
    now = {"time": datetime.now(timezone.utc).isoformat()}
    broker.write(topics["chats"], [json.dumps(chat(1, 0, "vegan") | now).encode()])

    # The sources are idle by then, and the table's mini-batch must end all the same, with no checkpoint.
    written = until(lambda: broker.read(topics["profiles"], "read_uncommitted"), 45)
    assert json.loads(written[-1].value())["diet"] == "vegan"
    [message] = until(lambda: job.checkpoint() and broker.read(topics["changes"]))
    assert (message.key(), json.loads(message.value())["value"]) == (b'["acme",1]', "vegan")
