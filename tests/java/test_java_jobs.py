"""Java programs in a JVM of their own, on the jar that the wheel ships. JUnit tests the Java API itself."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from uuid import UUID

import pytest
import yaml

from flink_memory import Fact, InputEvent, OutputEvent, action
from flink_memory.testing import facts_reply
from tests.cluster.processes import Flink
from tests.flink import jobs

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "jobs/java/Assistant.java"
#: As in Exchange.java.
KEYS = ["🧠 ada", 1, "1", True, b"\0\xff", UUID(int=(1 << 64) + 2), ('a"\n', 7)]
METADATA = {"nested": {"list": [None, 1.5, "🧠"]}}
TIME = datetime(2021, 3, 10, 1, 2, 3, 456, timezone.utc)
JOB_FILE = f"""
embedding_model_setups: [{{name: embedder, clazz: flink_memory.testing.HashingEmbedder}}]
vector_stores: [{{name: store, clazz: qdrant, path: store}}]
agent:
  job-identifier: {jobs.JOB}
  long-term-memory: {{embedding-model-setup: embedder, vector-store: store}}
"""


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done


def compile_into(folder, source):
    """Returns the class path that runs it."""
    classes = output_of(sys.executable, ROOT / "java-bridge/build_jar.py", "--classpath").stdout.strip()
    output_of("javac", "-proc:none", "-encoding", "UTF-8", "-cp", classes, "-d", folder, source)
    return f"{classes}{os.pathsep}{folder}"


def java(source, folder, *arguments):
    return output_of(
        *("java", "-Dlog4j2.level=OFF", "-cp", compile_into(folder, source), source.stem, *arguments),
        env=os.environ | {"PYFLINK_CLIENT_EXECUTABLE": sys.executable},
    )


def test_java_has_the_change_feed_the_facts_timers_and_conversations(tmp_path):
    job_file = tmp_path / "job.yaml"
    model = "chat_model_setups: [{name: chat, clazz: flink_memory.testing.ScriptedChatModel, replies: '%s'}]"
    job_file.write_text(
        model % facts_reply({"attribute": "pet", "value": "cat"})
        + JOB_FILE.replace("store}\n", "store, chat-model-setup: chat}\n")
    )
    printed = java(Path(__file__).with_name("Streams.java"), tmp_path, job_file, sys.executable).stdout

    lines = {kind: [line[2:] for line in printed.splitlines() if line[:2] == f"{kind} "] for kind in "cfo"}
    assert lines["c"] == ["city Porto null action", "city Graz Porto action", "pet cat null extraction"]
    assert lines["f"] == ["+I Porto", "-U Porto", "+U Graz", "+I cat"]
    assert lines["o"] == ["silence Graz 2021-01-04T00:00:01Z"]


def test_java_python_and_the_command_line_share_each_keys_memory(tmp_path):
    @action(InputEvent)
    def write(event, ctx):
        fact = Fact("python", f"𠮷 {event.input}")
        ctx.long_term_memory.get_memory_set("profile").add(fact, METADATA, at=TIME)

    @action(InputEvent)
    def read(event, ctx):
        items = ctx.long_term_memory.get_memory_set("profile").get()
        found = [(i.value, i.additional_metadata, i.valid_from) for i in items if i.attribute == "java"]
        ctx.send_event(OutputEvent((event.input, found)))

    pairs = [(key, number) for number, key in enumerate(KEYS)]
    job_file = tmp_path / "job.yaml"
    job_file.write_text(JOB_FILE)

    jobs.run(write, pairs, tmp_path)
    printed = java(Path(__file__).with_name("Exchange.java"), tmp_path, job_file, sys.executable).stdout
    read_by_python = jobs.run(read, pairs, tmp_path)
    shown = output_of(sys.executable, "-m", "flink_memory", "show", job_file, KEYS[0], "--json").stdout

    assert sorted(map(json.loads, printed.splitlines())) == [
        [n, f"python: 𠮷 {n}", METADATA, "2021-03-10T01:02:03.000456Z"] for n in range(len(KEYS))
    ]
    assert dict(output for outputs in read_by_python.values() for output in outputs) == {
        n: [(f"java: 𠮷 {n}", METADATA, TIME)] for n in range(len(KEYS))
    }
    assert {json.loads(line)["value"] for line in shown.splitlines()} == {"java: 𠮷 0", "python: 𠮷 0"}


SCRIPTED_MODEL = """
from flink_memory.testing import ScriptedChatModel, facts_reply

FACTS = {"live in Pune": ("city", "Pune"), "peanut": ("allergy", "peanuts"), "to Berlin": ("city", "Berlin")}

def reply(messages):
    said = [fact for words, fact in FACTS.items() if words in messages[-1].content]
    return facts_reply(*({"attribute": attribute, "value": value} for attribute, value in said[-1:]))

def model():
    return ScriptedChatModel(reply)
"""


@pytest.fixture
def story(tmp_path):
    """The example's arguments, with a scripted model."""
    job = yaml.safe_load((ROOT / "conf/assistant.yaml").read_text()) | {"modules": "."}
    job["agents"][0]["chat_model_setups"] = [{"name": "chat", "clazz": "story:model"}]
    embedder = {"name": "embedder", "clazz": "flink_memory.testing.HashingEmbedder"}
    job["agents"][0]["embedding_model_setups"] = [embedder]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    (tmp_path / "story.py").write_text(SCRIPTED_MODEL)
    return tmp_path / "job.yaml", ROOT / "conf/conversations.jsonl", tmp_path / "own-store"


def assert_recalls_the_story(done):
    recalled = done.stdout.partition("On day 230, priya")[2]
    assert "city: Berlin" in recalled and "allergy: peanuts" in recalled, done.stdout + done.stderr
    assert "city: Pune" not in recalled


def test_the_example_prints_what_it_recalls_and_no_noise(tmp_path, story):
    done = java(EXAMPLE, tmp_path, *story)

    assert_recalls_the_story(done)
    assert done.stderr == "Starting Flink and loading the models.\n"
    assert (tmp_path / "own-store").is_dir() and not (tmp_path / "memory").exists()


def test_one_taskmanager_runs_the_examples_jar_twice(tmp_path, story):
    """Each job has a class loader of its own, and both share the TaskManager's Python."""
    compile_into(tmp_path / "classes", EXAMPLE)
    jar = shutil.copy(ROOT / "flink_memory/flink/flink-memory.jar", tmp_path / "assistant.jar")
    with zipfile.ZipFile(jar, "a") as archive:
        for file in (tmp_path / "classes").iterdir():
            archive.write(file, file.name)

    with closing(Flink(tmp_path / "flink")) as flink:
        flink.resize(1)
        for _ in range(2):
            python = f"-Dpython.client.executable={sys.executable}"
            assert_recalls_the_story(flink.cli("run", python, "--class", "Assistant", jar, *story))
