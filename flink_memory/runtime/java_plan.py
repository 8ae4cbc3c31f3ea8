"""A Java agent's plan, which is JSON: checked in the Flink client, and loaded in each subtask.

`JavaPlan.java` writes it. The client's step reads the job files into it, so no TaskManager needs them.
"""

from __future__ import annotations

import base64
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson

from flink_memory.api.events import InputEvent, TimerEvent
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.descriptors import Descriptors
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Action, DeclaredAgent, Plan
from flink_memory.config.values import advice
from flink_memory.errors import ConfigError, FlinkMemoryError
from flink_memory.runtime import code, java_agent, java_values
from flink_memory.runtime.formats.payloads import OutputForm

#: The version of the plan, and of the messages of `java_agent`. `JavaPlan.FORMAT` is the same.
FORMAT = 1


@dataclass
class JavaLaunch:
    """A `Launch` for a Java agent. Its records and outputs are JSON strings that only Java reads."""

    channel: int
    plan: dict[str, Any]
    output: OutputForm = "json"

    def load(self, flink_paths: list[str], scratch: Path) -> tuple[Plan, code.Claim]:
        given = _of_this_release(self.plan)
        bundle = code.unpack(base64.b64decode(given["bundle"]), scratch) if given.get("bundle") else None
        folder = Path(given["folder"]) if given.get("folder") else None
        claim = code.Claim([*code.lasting(flink_paths, scratch), *([folder] if folder else [])], bundle)
        try:
            layers = [given.get("flink", {}), given["config"]]
            plan = Plan.of(None, resources=_resources(given), config=layers, folder=bundle or folder)
        except BaseException:
            claim.release()
            raise
        events = (InputEvent.EVENT_TYPE, TimerEvent.EVENT_TYPE)
        action = Action("java", events, java_agent.channels[self.channel].action)
        return replace(plan, name=given["name"], actions=(action,)), claim


def resolve(given: dict[str, Any], check_local: Callable[[Plan], list[str]]) -> dict[str, Any]:
    """The checked plan, with what its job files say in it. What Java code says goes above them."""
    local = _of_this_release(given)["local"]
    files = [JobFile.load(path, import_actions=False) for path in given["files"]]
    declared = _declared(files, given["declared"])
    resources = {key: found for file in files for key, found in file.resources.items()}
    layers = [given["flink"], *(file.config for file in files)]
    folder = files[-1].modules if files else None
    if declared:
        resources |= declared._added_resources
        layers.append(declared.options)
        folder = declared.folder
    # As Flink will place them: a module by its folder, and a folder or an archive as it is.
    sys.path[:0] = [os.path.dirname(p) if p.endswith(".py") else p for p in given["python_paths"]]
    plan = Plan.of(
        None,
        resources=resources | dict(_resources(given)),
        config=[*layers, given["config"]],
        folder=folder,
        import_actions=local,
    )
    shipped = code.bundle(folder) if folder and folder.is_dir() and not local else b""
    return {
        "format": FORMAT,
        "name": given["name"],
        "config": plan.config.to_dict(),
        "resources": [
            {"type": kind.value, "name": name, "clazz": found.clazz, "arguments": found.arguments}
            for (kind, name), found in plan.resources.items()
        ],
        "folder": str(folder) if folder and local else None,
        "bundle": base64.b64encode(shipped).decode(),
        "actions": [
            {"name": a.name, "listen_to": a.listen_to, "function": a.function, "config": a.config}
            for a in (declared.actions if declared else ())
        ],
        "python": sys.executable,
        "downloads": check_local(plan) if local else [],
    }


def main(check_local: Callable[[Plan], list[str]]) -> None:
    """The client's step: the plan on standard input, and the answer on standard output."""
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # What the user's modules print must not get into the answer.
        try:
            reply = {"plan": resolve(orjson.loads(sys.stdin.buffer.read()), check_local)}
        except FlinkMemoryError as error:
            reply = {"error": java_values.described(error)}
        answer.write(orjson.dumps(reply, default=str))


def _of_this_release(given: dict[str, Any]) -> dict[str, Any]:
    if given["format"] != FORMAT:
        raise ConfigError("The job's flink-memory jar and this Python package are of different releases.")
    return given


def _resources(given: dict[str, Any]) -> Descriptors:
    return {
        (ResourceType(found["type"]), found["name"]): ResourceDescriptor(found["clazz"], found["arguments"])
        for found in given["resources"]
    }


def _declared(files: list[JobFile], name: str | None) -> DeclaredAgent | None:
    """The job files' agent of that name; with no name, their only one."""
    agents = {name: agent for file in files for name, agent in file.agents.items()}
    if name is None:
        return next(iter(agents.values())) if len(agents) == 1 else None
    if name not in agents:
        raise ConfigError(f"No file given to loadYaml has an agent {name!r}. {advice(name, agents)}")
    return agents[name]
