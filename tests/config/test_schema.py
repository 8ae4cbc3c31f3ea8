import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from flink_memory import ConfigError
from flink_memory.config.job_file import JobFile
from flink_memory.config.schema import job_file_schema
from tests.config.test_job_file import JOB, write

ROOT = Path(__file__).parents[2]
PUBLISHED = "docs/reference/job-file.schema.json"
SCHEMA = job_file_schema()


def is_valid(text):
    return Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text))


def test_the_published_schema_is_the_generated_one():
    Draft7Validator.check_schema(SCHEMA)
    published = json.loads((ROOT / PUBLISHED).read_text(encoding="utf-8"))
    assert published == SCHEMA, f"Run: python -m flink_memory.config.schema > {PUBLISHED}"


def test_every_key_has_a_description():
    keys = [item for part in (SCHEMA, *SCHEMA["$defs"].values()) for item in part["properties"].items()]
    assert {"agents", "max-retries", "vector-store", "on_conflict", "pinned", "topics"} <= dict(keys).keys()
    assert [key for key, found in keys if not found.get("description")] == []


@pytest.mark.parametrize("path", [*ROOT.glob("conf/*.yaml"), ROOT / "docker/job.yaml"], ids=lambda p: p.name)
def test_the_examples_are_valid(path):
    assert is_valid(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("listen_to: [input]", "listen-to: input"),
        ("job-identifier: 007", "max-retries: ${RETRIES:-3}"),
        ("job-identifier: 007", "error-handling-strategy: DEAD_LETTER"),
        ("job-identifier: 007", "long-term-memory.mem0.async-compaction: off"),
        ("job-identifier: 007", "long-term-memory.sets.log.capacity: 50"),
        ("vector-store: store", "mem0: {vector-store: store}"),
        ("vector-store: store", "external-vector-store-name: store"),
        ("[{name: allergy, many: yes}]", "{city: Where they live, pet: {many: true}}, retention.facts: 9d"),
        ("sink: {path: out}", "sink:"),
    ],
)
def test_other_spellings_that_load_are_valid(old, new):
    assert old in JOB
    JobFile.load(write(JOB.replace(old, new)))
    assert is_valid(JOB.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sink:", "sinks:"),
        ("actions:", "action:"),
        (", listen_to: [input]", ""),
        ("job-identifier", "job-identifer"),
        ("job-identifier", "job_identifier"),
        ("job-identifier", "long-term-memory.rerankr"),
        ("job-identifier: 007", "run-timeout: 30"),
        ("job-identifier: 007", "max-in-flight: 0"),
        ("job-identifier: 007", "error-handling-strategy: ignore"),
        ("vector-store:", "vectorstore:"),
        ("attributes:", "atributes:"),
        ("many:", "mny:"),
        ("time:", "tme:"),
        ("{path: out}", "{kafka: {bootstrap-servers: a, topics: t}}"),
    ],
)
def test_a_mistake_is_invalid_as_it_is_refused(old, new):
    assert old in JOB
    with pytest.raises(ConfigError):
        JobFile.load(write(JOB.replace(old, new)))
    assert not is_valid(JOB.replace(old, new))
