"""What is checked before a job reaches a cluster."""

import os
import socket
from pathlib import Path

import jsonschema
import pytest
import yaml

from flink_memory.config.job_file import JobFile
from flink_memory.errors import ConfigError
from flink_memory.flink import connector, home, versions
from flink_memory.flink.cluster import Cluster
from tests.cluster.jobs import records
from tests.cluster.processes import command

DOCKER = Path(__file__).parents[2] / "docker"


def test_an_unreachable_cluster_is_one_plain_line(job):
    job.on_files(records([0]))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = command("submit", job.write(), "--cluster", address)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert f"Flink does not answer at {address}" in line


def test_a_clusters_address_may_be_pasted_from_the_browser():
    for address in ("flink:8081", "flink", " http://flink:8081/#/overview"):
        assert Cluster(address).url == "http://flink:8081"
    for address in ("", "https://flink:8081", "flink:99999", "flink:port"):
        with pytest.raises(ConfigError, match="HOST:PORT"):
            Cluster(address)


def test_a_folder_with_files_is_not_made_a_cluster(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(ConfigError, match="exists already"):
        home.prepare(tmp_path, 1)
    assert os.listdir(tmp_path) == ["mine"]


@pytest.mark.parametrize(
    ("flags", "slots", "task_managers"), [([], 1, 4), (["--slots", 3], 3, 1), (["--task-managers", 2], 1, 2)]
)
def test_a_new_cluster_has_one_slot_in_each_task_manager_by_default(tmp_path, flags, slots, task_managers):
    assert command("prepare-cluster", tmp_path, *flags).returncode == 0
    config = yaml.safe_load((tmp_path / "conf" / "config.yaml").read_text())
    assert config["taskmanager.numberOfTaskSlots"] == slots
    assert (tmp_path / "conf" / "workers").read_text().split() == ["localhost"] * task_managers


def test_the_connector_is_the_users_own_or_has_the_right_checksum(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(connector.VARIABLE, raising=False)
    with pytest.raises(ConfigError, match="Install Maven"):
        connector.jar()

    maven = tmp_path / "mvn"
    maven.write_text("#!/bin/sh\necho damaged > flink-sql-connector-kafka-5.1.0-2.3.jar\n")
    maven.chmod(0o700)
    with pytest.raises(ConfigError, match="SHA-256"):
        connector.jar()
    assert not any(connector.cache().iterdir())

    monkeypatch.setenv(connector.VARIABLE, str(maven))
    assert connector.jar() == maven


def test_the_compose_files_job_is_valid_and_its_ports_are_on_loopback():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert sum("build" in service for service in services.values()) == 1

    file = JobFile.load(DOCKER / "job.yaml", import_actions=False)
    assert file.plan().options.has_memory
    assert file.source.bootstrap_servers in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for topic in (*file.source.topics, file.sink.topic, file.failures.topic):
        assert topic in services["topics"]["command"][-1]


def test_the_deployment_fits_the_operators_schema():
    if not (path := os.environ.get("FLINK_OPERATOR_CRD")):
        pytest.skip("needs the Flink Kubernetes Operator's flinkdeployments CRD: set FLINK_OPERATOR_CRD")

    def closed(schema):
        """Kubernetes drops a field that the schema lacks, so here that is an error."""
        if not isinstance(schema, dict):
            return schema
        strict = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
        return strict | {key: closed(value) for key, value in schema.items()}

    deployment = yaml.safe_load((DOCKER / "kubernetes.yaml").read_text())
    (version,) = yaml.safe_load(Path(path).read_text())["spec"]["versions"]
    assert deployment["apiVersion"].endswith(version["name"])
    jsonschema.validate(
        deployment["spec"], closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )


def test_a_cluster_of_another_series_is_refused_with_what_to_do():
    versions.check_cluster(f"{versions.installed()}.99")
    with pytest.raises(ConfigError, match=r"runs Flink 2\.1\.3, and .* pip install apache-flink==2\.1\.3"):
        versions.check_cluster("2.1.3")
    with pytest.raises(ConfigError, match=r"runs Flink 1\.19\.3, .* 1\.20 to 2\.3"):
        versions.check_cluster("1.19.3")


def test_submit_needs_a_cluster_unless_flink_started_it(job):
    result = command("submit", job.write())
    assert result.returncode == 2 and "--cluster" in result.stderr
