"""`flink-memory run` and `check`, as processes of their own."""

import json
import os
import re
import subprocess
import sys

import pytest

from flink_memory.flink import causes
from tests.flink.jobs import stored

AGENT = """
from flink_memory import Fact, OutputEvent

def note(event, ctx):
    record = event.input
    if record["city"] == "Atlantis":
        raise LookupError("no such city")
    profile = ctx.long_term_memory.get_memory_set("profile")
    profile.add(Fact("city", record["city"]))
    ctx.send_event(OutputEvent({"user": ctx.key, "now": profile.get()[0].value}))
"""
JOB = """
agents:
  - name: mover
    actions: [{name: note, function: "mover:note", listen_to: [input]}]
    embedding_model_setups: [{name: embedder, clazz: flink_memory.testing.HashingEmbedder}]
    vector_stores: [{name: store, clazz: qdrant, path: store}]
agent:
  job-identifier: test
  max-retries: 0
  error-handling-strategy: ${STRATEGY:-fail}
  long-term-memory: {embedding-model-setup: embedder, vector-store: store}
flink: {parallelism.default: 2, execution.checkpointing.interval: 1s, restart-strategy.type: none}
source: {path: moves.jsonl, key: user, time: time}
"""
MOVES = [("ada", "2025-03-01", "Graz"), ("bo", "2025-03-02", "Łódź"), ("ada", "2025-01-15", "Porto")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mover.py").write_text(AGENT)
    (tmp_path / "job.yaml").write_text(JOB)
    write_moves(tmp_path, MOVES)
    return tmp_path


def write_moves(folder, moves):
    lines = [json.dumps(dict(zip(("user", "time", "city"), move, strict=False))) for move in moves]
    (folder / "moves.jsonl").write_text("\n".join(lines))


def command(folder, name, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "flink_memory", name, folder / "job.yaml", *arguments],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    # On a busy machine, even a short run reports its progress.
    done.stderr = re.sub(r"(?m)^\d+ of \d+ records? done.*\n", "", done.stderr)
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.flink
def test_a_spreadsheets_file_is_run_and_a_second_process_finds_the_memories(folder):
    rows = [
        "Moves",
        "",
        "User;Time;City",
        "ada;1 Mar 2025;Graz",
        "bo;2 Mar 2025;Łódź",
        "",
        "ada;15.01.2025;Porto",
    ]
    (folder / "moves.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    done = command(folder, "run", "--input", folder / "moves.csv")

    assert (done.returncode, done.stderr) == (
        0,
        "Finished 3 records: 3 outputs, 0 set aside, 0 model calls.\n",
    )
    assert sorted(output["now"] for output in json_lines(done.stdout)) == [
        "city: Graz",
        "city: Graz",
        "city: Łódź",
    ]
    assert [item["value"] for item in json_lines(command(folder, "show", "ada", "--json").stdout)] == [
        "city: Graz"
    ]


@pytest.mark.flink
def test_a_local_flink_listens_only_on_loopback(folder):
    (folder / "mover.py").write_text(
        "import psutil\n"
        "from flink_memory import OutputEvent\n"
        "def note(event, ctx):\n"
        "    ports = psutil.Process().net_connections('tcp')\n"
        "    ctx.send_event(OutputEvent([one.laddr.ip for one in ports if one.status == 'LISTEN']))\n"
    )
    addresses = json_lines(command(folder, "run").stdout)[0]

    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


@pytest.mark.flink
def test_the_jar_is_found_through_any_of_py4js_connections():
    script = """
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from flink_memory.flink import gateway

env, client = StreamExecutionEnvironment.get_execution_environment(), get_gateway()._gateway_client
first, second = client._get_connection(), client._get_connection()
client._give_back_connection(second)
client._give_back_connection(first)
package = gateway.java(env)
for _ in range(3):
    print(type(package.SpoolSource).__name__)
    client._get_connection()  # As when another thread is using it.
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert done.stdout.split() == ["JavaClass"] * 3, done.stderr


def test_a_sink_that_brings_the_task_manager_down_gives_its_own_cause():
    ended = "org.apache.flink.util.FlinkExpectedException: The TaskExecutor is shutting down.\n\tat A\n"
    log = (
        "2025 WARN Task - Sink (1/1) switched from RUNNING to FAILED with failure cause:\n"
        "java.io.IOException: Writing failed.\n\tat A\nCaused by: SQLException: value too long\n\tat B\n"
        "2025 ERROR Task - FATAL - exception in exception handler of task Sink (1/1).\nRuntimeException\n"
        f"2025 WARN Task - memory (1/1) switched from RUNNING to FAILED with failure cause:\n{ended}"
    )

    assert str(causes.failure(ended, lambda: log)) == "SQLException: value too long"
    assert "shutting down" in str(causes.failure(ended))


@pytest.mark.flink
@pytest.mark.parametrize("jars", ["file:///no/such%20file.jar", "[file:///no/such%20file.jar]"])
def test_a_jar_that_is_missing_is_named(folder, jars):
    (folder / "job.yaml").write_text(JOB.replace("flink: {", f"flink: {{pipeline.jars: {jars}, "))
    done = command(folder, "run")

    assert done.returncode == 2
    assert "There is no file /no/such file.jar. Correct pipeline.jars" in done.stderr


@pytest.mark.flink
def test_an_actions_traceback_comes_first_and_there_is_none_of_javas(folder):
    write_moves(folder, [("ada", "2025-03-01", "Atlantis")])
    done = command(folder, "run")

    assert done.returncode == 1
    assert 'mover.py", line 7, in note' in done.stderr.splitlines()[1]
    assert "LookupError: no such city" in done.stderr
    assert len(done.stderr.splitlines()) <= 6


@pytest.mark.flink
def test_malformed_and_failed_records_go_to_the_failure_files(folder):
    write_moves(folder, [MOVES[0], ("bo",), ("cy", "2025-03-03", "Atlantis")])
    (folder / "job.yaml").write_text(JOB + "sink: {path: out}\nfailures: {path: failed}\n")
    assert command(folder, "run", STRATEGY="dead-letter").returncode == 0

    def written(name):
        return [line for file in (folder / name).glob("*.jsonl") for line in json_lines(file.read_text())]

    assert written("out") == [{"user": "ada", "now": "city: Graz"}]
    malformed, failed = sorted(written("failed"), key=lambda failure: failure["error"])
    assert "moves.jsonl, line 2" in malformed["error"]
    assert malformed["record"] == '{"user": "bo"}'
    assert (failed["key"], failed["record"]["city"]) == ("cy", "Atlantis")


def assert_refused(done, *words):
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) <= 2
    assert all(word in done.stderr for word in words), done.stderr


def test_a_malformed_record_is_named_before_flink_starts(folder):
    write_moves(folder, [MOVES[0], ("bo", "the other day", "Oslo")])
    assert_refused(command(folder, "run"), "moves.jsonl, line 2")
    assert not (folder / "store").exists()


def test_a_misspelt_option_is_named_with_the_right_one(folder):
    (folder / "job.yaml").write_text(JOB.replace("max-retries", "max-retrys"))
    assert_refused(command(folder, "run"), "max-retrys", "max-retries")


def test_a_missing_java_is_named(folder):
    assert_refused(command(folder, "run", JAVA_HOME=str(folder)), "JAVA_HOME", "JDK 17")


def test_a_missing_libpython_is_named(monkeypatch):
    from flink_memory.flink import preflight

    monkeypatch.setattr(preflight, "find_libpython", lambda: None)
    with pytest.raises(ValueError, match="no shared libpython"):
        preflight.libpython()


def test_a_store_in_use_is_named(folder):
    with stored(folder):
        assert_refused(command(folder, "run"), str(folder / "store"))


def test_check_reports_each_part_and_changes_nothing(folder):
    good = command(folder, "check")
    assert good.returncode == 0
    assert [line.split()[0] for line in good.stdout.splitlines()] == ["ok"] * 6
    assert "names no checkpoint folder" in good.stderr and "5 MB" in good.stderr
    assert not (folder / "store").exists()

    bad = command(folder, "check", JAVA_HOME=str(folder))
    assert bad.returncode != 0
    assert [line.split()[1] for line in bad.stdout.splitlines() if line.startswith("FAILED")] == ["Java"]


@pytest.mark.flink
def test_each_record_keeps_the_offset_of_its_time(folder):
    (folder / "job.yaml").write_text(JOB.replace("time: time}", "time: time, timezone: Asia/Tokyo}"))
    write_moves(folder, [("ada", "2025-06-02T19:30-07:00", "Graz"), ("bo", 1749200000, "Porto")])
    assert command(folder, "run").returncode == 0
    shown = json_lines(command(folder, "show", "--json").stdout)
    assert {item["key"]: item["utc_offset"] / 3600 for item in shown} == {"ada": -7, "bo": 9}
