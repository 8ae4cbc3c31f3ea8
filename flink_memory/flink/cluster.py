"""A running cluster, through its REST API."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import httpx

from flink_memory.errors import ConfigError, JobFailedError
from flink_memory.flink import config_keys
from flink_memory.flink.resuming import checkpoint_folder

_ADDRESS = re.compile(r"(?:http://)?([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?/?(?:#.*)?", re.IGNORECASE)
#: What `flink run` would take from the cluster's config.yaml, and a job cannot take from the cluster itself.
_INHERITED = (
    *("python.executable", "parallelism.default"),
    *(config_keys.CHECKPOINT_INTERVAL, config_keys.CHECKPOINT_RETENTION, config_keys.CHECKPOINT_STORAGE),
)
#: The states that a job does not leave.
ENDED = ("FINISHED", "FAILED", "CANCELED")


@dataclass(frozen=True)
class Progress:
    state: str
    #: Whether every task has opened, which for an agent means that its models and store are ready.
    started: bool
    #: The stack trace of the latest failure.
    trace: str | None


class Cluster:
    def __init__(self, address: str) -> None:
        found = _ADDRESS.fullmatch(address.strip())
        if not found or not 0 < int(found[2] or 8081) < 65536:
            raise ConfigError(
                "--cluster is the HOST:PORT of Flink's REST API, without TLS, such as localhost:8081."
            )
        self.host, self.port = found[1], int(found[2] or 8081)
        self.url = f"http://{self.host}:{self.port}"

    def get(self, path: str, *, timeout: float = 60) -> Any:
        try:
            # Flink's own client, which submits the job, takes no proxy from the environment either.
            return httpx.get(self.url + path, timeout=timeout, trust_env=False).raise_for_status().json()
        except httpx.TransportError as error:
            problem = f"Flink does not answer at {self.host}:{self.port} ({error or 'timed out'})"
        except (httpx.HTTPStatusError, ValueError):
            problem = f"{self.url}{path} does not answer as Flink would"
        raise JobFailedError(f"{problem}. Check that the cluster is up, and that this is its rest.port.")

    @functools.cached_property
    def config(self) -> dict[str, str]:
        return {entry["key"]: entry["value"] for entry in self.get("/jobmanager/config", timeout=10)}

    def version(self) -> str:
        return self.get("/config", timeout=10)["flink-version"]

    def log(self) -> str:
        """The JobManager's log, or nothing if it has no file."""
        try:
            return httpx.get(f"{self.url}/jobmanager/log", timeout=60, trust_env=False).text
        except httpx.TransportError:
            return ""

    def accumulators(self, job: str) -> dict[str, str]:
        listed = self.get(f"/jobs/{job}/accumulators")["user-task-accumulators"]
        return {entry["name"]: entry["value"] for entry in listed}

    def settings(self, own: dict[str, str]) -> dict[str, str]:
        """A job's Flink options for this cluster, with its own on top."""
        cluster = self.config
        defaults = {key: cluster[key] for key in _INHERITED if key in cluster}
        if folder := checkpoint_folder(cluster | own):
            defaults[config_keys.CHECKPOINT_DIR] = folder
        target = {"execution.target": "remote", "rest.address": self.host, "rest.port": str(self.port)}
        return defaults | own | target

    def unfinished_jobs(self) -> set[str]:
        return {job["id"] for job in self.get("/jobs", timeout=10)["jobs"] if job["status"] not in ENDED}

    def free_slots(self) -> int:
        return self.get("/overview")["slots-available"]

    def slots(self) -> list[int]:
        """How many slots each TaskManager has."""
        return [worker["slotsNumber"] for worker in self.get("/taskmanagers")["taskmanagers"]]

    def progress(self, job: str) -> Progress:
        details = self.get(f"/jobs/{job}")
        tasks = [vertex["status"] for vertex in details["vertices"]]
        started = bool(tasks) and all(status in ("RUNNING", "FINISHED") for status in tasks)
        failures = self.get(f"/jobs/{job}/exceptions")["exceptionHistory"]["entries"]
        return Progress(details["state"], started, failures[0]["stacktrace"] if failures else None)

    def last_checkpoint(self, job: str) -> str | None:
        """Its path, if it has outlived the job."""
        try:
            completed = self.get(f"/jobs/{job}/checkpoints")["latest"]["completed"]
        except JobFailedError:
            return None
        kept = completed and not completed["discarded"] and not completed["external_path"].startswith("<")
        return completed["external_path"] if kept else None
