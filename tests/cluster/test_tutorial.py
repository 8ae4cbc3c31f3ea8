"""Follows docs/tutorial.md in an empty folder, in one shell, with real models and a real broker.

A `console` block is run, and must print what the page shows. An `sh` block (installing, a hosted model)
is not run. Every other block needs one of these comments above it, which readers do not see:

    <!-- test: writes FILE -->      The reader saves the block as this file.
    <!-- test: ends FILE -->        The block replaces the file from the block's first line on.
    <!-- test: shows FILE -->       The file holds this text already.
    <!-- test: varies WORD... -->   Above a `console` block: words that differ from run to run.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from flink_memory.flink import connector
from tests.cluster.processes import ENVIRONMENT, KAFKA_VERSION, QUICK_JVM, Broker, broker_jars

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(2400)]

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
BLOCK = re.compile(r"(?:<!-- test: (\w+) ([^\n]*) -->\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
#: A command goes on in the next line after a backslash or a pipe. What follows it is its output.
COMMAND = re.compile(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
#: The page leaves out first downloads, and what the shell says of its jobs.
UNSHOWN = re.compile(r"^(Downloading |Fetching |\[\d+\]|bash: line \d+: +\d+ Killed).*\n", re.MULTILINE)
PAGES_BROKER = "localhost:9092"
#: Each of Kafka's scripts: the class that it starts, and its flag for a file with the login.
KAFKA_SCRIPTS = {
    "kafka-topics.sh": ("TopicCommand", "--command-config"),
    "kafka-console-producer.sh": ("ConsoleProducer", "--producer.config"),
    "kafka-console-consumer.sh": ("consumer.ConsoleConsumer", "--consumer.config"),
}


class Shell:
    """Bash with job control, whose commands print as they would on a plain terminal."""

    def __init__(self, folder, programs, printed):
        self._printed = printed
        path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
        terminal = {"TTY_COMPATIBLE": "1", "TERM": "dumb", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        self._bash = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=ENVIRONMENT | terminal | {"PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.run("set -m -o pipefail")

    def run(self, command):
        script = f"{{ {command}\n}} < /dev/null > {shlex.quote(str(self._printed))} 2>&1; echo $?"
        print(script, file=self._bash.stdin, flush=True)
        code, printed = int(self._bash.stdout.readline()), self._printed.read_text()
        assert code == 0, f"{command}\n{printed}"
        return UNSHOWN.sub("", printed)

    def close(self):
        for process in psutil.Process(self._bash.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._bash.kill()
        self._bash.communicate()


@pytest.fixture
def kafka_scripts(tmp_path):
    """A folder with Kafka's own tools, which log in to the tests' broker."""
    folder = tmp_path / "kafka"
    fetch = [f"{connector.MAVEN_PLUGIN}:copy", f"-Dartifact=org.apache.kafka:kafka-tools:{KAFKA_VERSION}"]
    subprocess.run(["mvn", "-q", "-B", *fetch, f"-DoutputDirectory={folder}"], cwd=tmp_path, check=True)
    login = folder / "login.properties"
    settings = [*Broker.PROPERTIES, ("enable.metrics.push", "false")]
    login.write_text("".join(f"{name}={value}\n" for name, value in settings))
    java = ["java", *QUICK_JVM.split(), "-cp", f"{folder}/*:{broker_jars()}/*"]
    for name, (tool, flag) in KAFKA_SCRIPTS.items():
        line = shlex.join([*java, f"org.apache.kafka.tools.{tool}", flag, str(login)])
        # The broker's jars have no logging back end, which SLF4J would remark on.
        (folder / name).write_text(f"#!/bin/bash\nset -o pipefail\n{line} \"$@\" 2>&1 | sed '/^SLF4J/d'\n")
        (folder / name).chmod(0o700)
    return folder


def paragraphs(text):
    """With single spaces and short rules, since the width of a column depends on what varies."""
    lines = "\n".join(" ".join(line.split()) for line in re.sub("─+", "─", text).splitlines())
    return [paragraph.strip() for paragraph in lines.split("\n\n") if paragraph.strip()]


def assert_same(printed, shown, varying):
    """Paragraphs may come in any order, as the outputs of different keys do."""
    left = paragraphs(printed)
    for paragraph in paragraphs(shown):
        pattern = re.escape(paragraph)
        for word in varying:
            pattern = re.sub(rf"(?<!\w){re.escape(re.escape(word))}(?!\w)", r"\\S+", pattern)
        same = [candidate for candidate in left if re.fullmatch(pattern, candidate)]
        assert same, f"The page shows:\n{paragraph}\n\nThe command printed:\n{printed}"
        left.remove(same[0])
    assert left == [], "The page does not show this."


def test_the_tutorial_does_what_it_shows(tmp_path, broker, kafka_scripts):
    (folder := tmp_path / "my-job").mkdir()
    login = f"\n    properties: {json.dumps(dict(Broker.PROPERTIES))}"
    blocks = BLOCK.findall(PAGE.read_text())
    assert 2 * len(blocks) == PAGE.read_text().count("```")

    shell = Shell(folder, kafka_scripts, tmp_path / "printed")
    try:
        for verb, argument, language, text in blocks:
            if language == "console":
                assert text.startswith("$ ")
                for command, shown in COMMAND.findall(text):
                    printed = shell.run(command.replace(PAGES_BROKER, broker.address))
                    assert_same(printed, shown, argument.split())
            elif verb == "writes":
                (folder / argument).write_text(text)
            elif verb == "ends":
                kept, _ = (folder / argument).read_text().split(text.splitlines()[0])
                (folder / argument).write_text(kept + text.replace(PAGES_BROKER, broker.address + login))
            elif verb == "shows":
                assert text in (folder / argument).read_text()
            else:
                assert language == "sh", f"Nothing says what to do with this block:\n{text}"
    finally:
        shell.close()
