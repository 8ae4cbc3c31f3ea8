import json
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from flink_memory.cli.main import app
from flink_memory.config.schema import job_file_schema

pytestmark = pytest.mark.usefixtures("own_folder")

FILES = ["assistant.py", "job-file.schema.json", "job.yaml", "messages.jsonl"]


def command(*words, code=0):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_the_files_go_to_the_working_folder_beside_what_is_there():
    Path("README.md").write_text("mine")

    assert command("init").stdout.endswith("flink-memory run job.yaml\n")

    assert names_in(".") == ["README.md", *FILES]
    assert Path("README.md").read_text() == "mine"


def test_the_next_command_names_a_job_that_passes_its_checks():
    last_line = command("init", "new/my job").stdout.splitlines()[-1]

    assert names_in("new/my job") == FILES
    assert shlex.split(last_line.partition(": ")[2]) == ["flink-memory", "run", "new/my job/job.yaml"]
    command("check", "new/my job/job.yaml")


def test_the_job_file_names_a_schema_that_it_meets():
    command("init")
    text = Path("job.yaml").read_text()

    named = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    schema = json.loads(Path(named).read_text())

    assert schema == job_file_schema()
    jsonschema.validate(yaml.safe_load(text), schema)


@pytest.mark.parametrize("name", FILES)
def test_nothing_is_written_if_one_file_exists(name):
    Path(name).write_text("mine")

    assert f"would overwrite {name}." in command("init", code=2).stderr

    assert names_in(".") == [name]
    assert Path(name).read_text() == "mine"


def test_a_link_that_leads_nowhere_is_not_written_through():
    Path("messages.jsonl").symlink_to("elsewhere")

    assert "would overwrite messages.jsonl." in command("init", code=2).stderr

    assert names_in(".") == ["messages.jsonl"]


def test_a_file_is_not_taken_for_the_folder():
    Path("job.yaml").write_text("mine")

    assert "job.yaml is not a folder" in command("init", "job.yaml", code=2).stderr

    assert Path("job.yaml").read_text() == "mine"
