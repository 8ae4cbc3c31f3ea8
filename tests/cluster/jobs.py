"""A job of the `ledger` agent: its file, its life on a cluster, and what must hold afterwards."""

import json
import re
import shutil
from pathlib import Path

import yaml

from flink_memory import MemoryClient
from tests.cluster.processes import command, until

#: At parallelism 4, every subtask has one.
USERS = ("Aa", "BB", 1, "ada", "bo", "cy")

#: Checkpoints happen only when the test asks, so it knows what each one holds.
ON_REQUEST = {
    "execution.checkpointing.interval": "1 d",
    "execution.checkpointing.min-pause": "1 d",
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 100,
    "restart-strategy.fixed-delay.delay": "500 ms",
}
FREQUENT = {
    "parallelism.default": 2,
    "execution.checkpointing.interval": "500 ms",
    "restart-strategy.type": "none",
}


def records(numbers, users=USERS, **fields):
    return [{"user": user, "n": n, "time": 1_700_000_000 + n, **fields} for n in numbers for user in users]


def entries(user, count):
    return [f"{user} {n}" for n in range(count)]


class Job:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "job.yaml"
        shutil.copytree(Path(__file__).with_name("job"), folder, dirs_exist_ok=True)
        self.action = {
            "function": "ledger:remember",
            "listen_to": ["input"],
            "config": {"folder": str(folder)},
        }
        self.store = {"path": "memory"}
        self.options = {"job-identifier": "ledger", "max-retries": 0}
        self.settings = {"parallelism.default": 2, **ON_REQUEST}
        #: The file's other sections.
        self.sections = {}

    def on_files(self, given):
        (self.folder / "input.jsonl").write_text("".join(json.dumps(record) + "\n" for record in given))
        self.settings = dict(FREQUENT)
        self.sections |= {
            "source": {"path": "input.jsonl", "key": "user", "time": "time"},
            "sink": {"path": "out"},
        }

    def on_kafka(self, broker):
        self.broker, self.input, self.output = broker, broker.topic(), broker.topic()
        self.sections |= {
            "source": {
                **broker.endpoint(topics=[self.input]),
                "key": "user",
                "time": "time",
                "idleness": "1 s",
            },
            "sink": broker.endpoint(topic=self.output, key="user"),
        }

    def write(self):
        agent = {
            "name": "ledger",
            "actions": [{"name": "act", **self.action}],
            "embedding_model_setups": [{"name": "embedder", "clazz": "flink_memory.testing.HashingEmbedder"}],
            "vector_stores": [{"name": "store", "clazz": "qdrant", **self.store}],
        }
        memory = {
            "long-term-memory.embedding-model-setup": "embedder",
            "long-term-memory.vector-store": "store",
        }
        sections = {
            "agents": [agent],
            "agent": self.options | memory,
            "flink": self.settings,
            **self.sections,
        }
        self.path.write_text(yaml.safe_dump(sections))
        return self.path

    def submit(self, flink, *arguments):
        result = command("submit", self.write(), "--cluster", flink.address, *arguments)
        self.flink, self.id = flink, result.stdout.strip()
        return result

    def start(self, flink, *arguments):
        result = self.submit(flink, *arguments)
        assert result.returncode == 0, result.stderr

    def send(self, given):
        self.broker.write(self.input, given)

    def get(self, path="", **parameters):
        return self.flink.get(f"/jobs/{self.id}{path}", **parameters)

    def is_running(self):
        return {vertex["status"] for vertex in self.get().get("vertices", ())} == {"RUNNING"}

    def failures(self):
        return [entry["stacktrace"] for entry in self.get("/exceptions")["exceptionHistory"]["entries"]]

    def checkpoint(self):
        """Takes one, and returns its id once it is complete."""
        until(self.is_running)
        request = self.flink.send("POST", f"/jobs/{self.id}/checkpoints", {}).json()["request-id"]
        outcome = until(lambda: self.get(f"/checkpoints/{request}").get("operation"))
        assert "checkpointId" in outcome, outcome
        return outcome["checkpointId"]

    def restored(self):
        """The id of the checkpoint that the job last restored."""
        return (self.get("/checkpoints")["latest"]["restored"] or {}).get("id")

    def metrics(self):
        """The agent's metrics, by their names under `memory`, each summed over the subtasks."""
        [vertex] = [vertex["id"] for vertex in self.get()["vertices"] if vertex["name"].startswith("ledger")]
        path = f"/vertices/{vertex}/subtasks/metrics"
        names = [metric["id"] for metric in self.get(path) if metric["id"].startswith("ledger.memory.")]
        wanted = [name for name in names if not re.search(r"_(min|stddev|p\d+)$", name)]
        found = self.get(path, get=",".join(wanted), agg="sum") if wanted else []
        return {metric["id"].removeprefix("ledger.memory."): metric["sum"] for metric in found}

    def wait_for(self, **expected):
        """Until the metrics have these values. A double underscore stands for a dot."""
        wanted = {name.replace("__", "."): value for name, value in expected.items()}
        until(lambda: wanted.items() <= self.metrics().items())

    def attempts(self, n=None):
        log = self.folder / "attempts.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [attempt for attempt in map(json.loads, lines) if n in (None, attempt["n"])]

    def outputs(self):
        if "kafka" in self.sections["sink"]:
            messages = self.broker.read(self.output)
            assert all(m.key().decode() == str(json.loads(m.value())["user"]) for m in messages)
            return [json.loads(message.value()) for message in messages]
        files = sorted((self.folder / "out").glob("part-*"), key=lambda file: file.stat().st_mtime_ns)
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def finish(self, count, users=USERS):
        self.commit(count, users)
        self.flink.cancel_all()

    def commit(self, count, users=USERS):
        """Let an endless job get through `count` records of each user, and commit them."""

        def committed():
            self.checkpoint()
            return len(self.outputs()) >= count * len(users)

        until(committed)
        self.wait_for(journal__entries=0)

    def check(self, count, users=USERS):
        """Each attempt saw exactly its key's past, and each record left one memory and one output."""
        for attempt in self.attempts():
            assert attempt["seen"] == entries(attempt["user"], attempt["n"])
            assert attempt["count"] == attempt["n"]
            assert attempt["timestamp"] == (1_700_000_000 + attempt["n"]) * 1000
        outputs = self.outputs()
        with MemoryClient.from_yaml(self.path) as client:
            for user in users:
                assert [output["n"] for output in outputs if output["user"] == user] == list(range(count))
                stored = client.for_key(user).get_memory_set("ledger").get()
                assert [item.value for item in stored] == entries(user, count)
