"""Application mode, started as `docker/kubernetes.yaml` starts it, and secrets that stay behind."""

import os
import re
import uuid
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import yaml

from flink_memory.flink import connector
from tests.cluster.jobs import records
from tests.cluster.processes import Flink, maven_jar, until
from tests.cluster.test_recovery import KEYS, checkpoint_with_work_in_flight, run_past_the_checkpoint
from tests.support.qdrant_standin import QdrantStandIn

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

DEPLOYMENT = yaml.safe_load((Path(__file__).parents[2] / "docker" / "kubernetes.yaml").read_text())["spec"]
STORE_KEY, KAFKA_PASSWORD = "a-key-for-the-store", "sesame"
SECRETS = {"STORE_KEY": STORE_KEY, "KAFKA_PASSWORD": KAFKA_PASSWORD}
#: The upgrade also goes from the connector of release 27f7f23 to today's.
RELEASED_CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"


@pytest.fixture(params=["a folder", "S3"])
def application(request, tmp_path_factory, shared_flink):
    """A cluster that has yet to be started. S3 is the bucket at S3_URL, with the keys in AWS's variables."""
    settings = {}
    if request.param == "S3":
        if not (url := os.environ.get("S3_URL")):
            pytest.skip("needs an S3 server: set S3_URL to a bucket, as in http://127.0.0.1:8333/tests")
        endpoint, _, bucket = url.rpartition("/")
        settings = {
            "s3.endpoint": endpoint,
            "s3.path.style.access": True,
            "s3.access-key": os.environ["AWS_ACCESS_KEY_ID"],
            "s3.secret-key": os.environ["AWS_SECRET_ACCESS_KEY"],
            "execution.checkpointing.dir": f"s3://{bucket}/{uuid.uuid4().hex}",
            "execution.checkpointing.data-inline-threshold": 0,
        }
    shared_flink.resize(0)
    flink = Flink(tmp_path_factory.mktemp("application"), more=settings, start=False)
    if settings:
        jar = maven_jar(f"org.apache.flink:flink-s3-fs-presto:{version('apache-flink')}")
        (flink.home / "plugins" / "s3").mkdir()
        (flink.home / "plugins" / "s3" / jar.name).symlink_to(jar)
    yield flink
    flink.close()


@pytest.fixture
def locked_server():
    with QdrantStandIn(api_key=STORE_KEY) as server:
        yield server


def with_secrets(job, broker, server, password_file):
    job.on_kafka(broker)
    job.store = server.options | {"api_key": "${secret:STORE_KEY}"}
    for section, secret in {"source": password_file, "sink": "KAFKA_PASSWORD"}.items():
        properties = job.sections[section]["kafka"]["properties"]
        properties["sasl.jaas.config"] = broker.JAAS.replace(KAFKA_PASSWORD, f"${{secret:{secret}}}")


def start(flink, job, *flags, **variables):
    *arguments, _ = DEPLOYMENT["job"]["args"]
    flink.start_application(DEPLOYMENT["job"]["entryClass"], *flags, *arguments, job.write(), **variables)
    flink.resize(1, **SECRETS)
    job.flink, job.id = flink, until(lambda: flink.get("/jobs").get("jobs"))[0]["id"]
    until(job.is_running)


def test_an_application_survives_a_crash_and_an_upgrade_and_shows_no_secret(
    application, broker, locked_server, job, tmp_path_factory, monkeypatch
):
    flink, password = application, tmp_path_factory.mktemp("secrets") / "kafka-password"
    password.write_text(KAFKA_PASSWORD)
    with_secrets(job, broker, locked_server, password)
    start(flink, job, **{connector.VARIABLE: str(maven_jar(RELEASED_CONNECTOR))})
    checkpoint = checkpoint_with_work_in_flight(job)
    run_past_the_checkpoint(job)

    flink.resize(0)
    flink.resize(1, **SECRETS)
    until(lambda: len(job.attempts(5)) == 2 * KEYS)
    assert job.restored() == checkpoint
    restored_from = job.get("/checkpoints")["latest"]["restored"]["external_path"]
    assert restored_from.startswith("s3:") == any(flink.home.glob("plugins/s3"))
    pages = [f"/jobs/{job.id}/{page}" for page in ("config", "plan", "jobmanager/config", "exceptions")]
    shown = [httpx.get(f"http://{flink.address}{page}", trust_env=False).content for page in pages]
    kept = [file.read_bytes() for file in flink.home.rglob("*") if file.is_file() and not file.is_symlink()]

    job.send(records([6], hold="upgraded"))
    until(lambda: len(job.attempts(6)) == KEYS)
    stopped = flink.cli("stop", job.id)
    assert stopped.returncode == 0, stopped.stderr
    (job.folder / "ledger" / "edition.txt").write_text("second")
    (job.folder / "upgraded").touch()
    savepoint = re.search(r"Path: (\S+)", stopped.stdout)[1]
    start(flink, job, "--fromSavepoint", savepoint)

    job.commit(7)
    monkeypatch.setenv("STORE_KEY", STORE_KEY)
    job.check(7)
    assert {output["n"] for output in job.outputs() if output["edition"] == "second"} == {6}
    assert not any(secret.encode() in data for secret in (STORE_KEY, KAFKA_PASSWORD) for data in shown + kept)


def test_a_task_manager_that_lacks_a_secret_names_it(flink, locked_server, job):
    flink.resize(1)
    job.on_files(records([0]))
    job.store = locked_server.options | {"api_key": "${secret:STORE_KEY}"}
    result = job.submit(flink)
    assert result.returncode == 1 and "The secret STORE_KEY is not set on" in result.stderr
