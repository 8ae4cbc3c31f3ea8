"""What the Flink client sends to every subtask."""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import cast

import cloudpickle
import msgpack
import orjson

from flink_memory.config.plan import Plan
from flink_memory.errors import ConfigError
from flink_memory.runtime import code
from flink_memory.runtime.formats.payloads import OutputForm
from flink_memory.runtime.java_plan import JavaLaunch
from flink_memory.runtime.standing.inputs import Start


@dataclass
class Launch:
    """The plan stays pickled until the job's code can be imported."""

    plan: bytes
    output: OutputForm
    #: The client's own import path, when the job runs on the client's machine.
    import_paths: list[str]
    #: The job file's modules as a zip file, when it does not.
    bundle: bytes | None
    #: A job file's `Start`, pickled. A program has none.
    start: bytes | None = None

    @classmethod
    def of(cls, plan: Plan, *, output: OutputForm, local: bool, start: Start | None = None) -> Launch:
        try:
            pickled = cloudpickle.dumps(plan)
        except Exception as error:
            raise ConfigError(
                f"The agent {plan.name!r} cannot be sent to Flink: {error}. Make connections, locks and "
                "models inside an action, or declare them as resources."
            ) from None
        told = pickle.dumps(start) if start else None
        if local:
            return cls(pickled, output, code.import_paths(plan.folder), None, told)
        return cls(pickled, output, [], code.bundle(plan.folder) if plan.folder else None, told)

    def encode(self) -> bytes:
        return msgpack.packb(
            (_versions(), self.plan, self.output, self.import_paths, self.bundle, self.start)
        )

    @classmethod
    def decode(cls, data: bytes) -> Launch | JavaLaunch:
        if data.startswith(b"{"):
            return JavaLaunch(**orjson.loads(data))
        theirs, *fields = msgpack.unpackb(data)
        if theirs != _versions():
            raise ConfigError(
                f"The job was submitted with {theirs}, but this TaskManager has {_versions()}. Use the same."
            )
        return cls(*fields)

    def load(self, flink_paths: list[str], scratch: Path) -> tuple[Plan, code.Claim]:
        folder = code.unpack(self.bundle, scratch) if self.bundle else None
        claim = code.Claim([*code.lasting(flink_paths, scratch), *map(Path, self.import_paths)], folder)
        try:
            plan: Plan = pickle.loads(self.plan)
        except ImportError as error:
            claim.release()
            raise ConfigError(
                f"The TaskManager cannot load the agent: {error}. Install that there, or ship it with "
                "env.add_python_file() or `flink run -pyfs`."
            ) from None
        return (plan.found_in(folder) if folder else plan), claim


def start_of(launch: Launch | JavaLaunch, *, endless: bool) -> Start:
    if isinstance(launch, Launch) and launch.start:
        return cast(Start, pickle.loads(launch.start))
    return Start.of_program(endless=endless)


def _versions() -> str:
    return (
        f"flink-memory {version('flink-memory')} on Python {sys.version_info.major}.{sys.version_info.minor}"
    )
