"""What can be found wrong before Flink starts, and said in a line or two."""

from __future__ import annotations

import functools
import multiprocessing
import os
import re
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
from find_libpython import find_libpython

from flink_memory.config.memory import build_engine
from flink_memory.config.plan import Plan
from flink_memory.config.resources import MODEL_TYPES, Resources
from flink_memory.errors import ConfigError
from flink_memory.flink import versions
from flink_memory.loop import wait
from flink_memory.memory.txn.engine import Engine
from flink_memory.metrics import Metrics
from flink_memory.models.base import Model
from flink_memory.runtime import preload
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.shared import Role

JAR = Path(__file__).with_name("flink-memory.jar")
_JAVA = 17


@functools.cache
def java() -> str:
    """The version of the Java that PyFlink will start."""
    home = os.environ.get("JAVA_HOME")
    program = shutil.which(str(Path(home, "bin", "java")) if home else "java")
    if program is None:
        where = f"JAVA_HOME is {home}, which has no bin/java" if home else "There is no java on the PATH"
        raise ConfigError(
            f"{where}. Install a JDK {_JAVA} (Debian: openjdk-17-jdk-headless), and set JAVA_HOME."
        )
    printed = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    found = re.search(r'version "((\d+)[^"]*)"', printed)
    if not found or int(found[2]) < _JAVA:
        state = f"is Java {found[1]}" if found else "does not start"
        raise ConfigError(f"{program} {state}. Install a JDK {_JAVA} or later, and set JAVA_HOME.")
    return found[1]


def libpython() -> str:
    if (library := find_libpython()) is None:
        raise ConfigError(
            "Flink embeds Python, and this one has no shared libpython. Install it (Debian: python3-dev), "
            "or use a Python built with --enable-shared."
        )
    return library


def jar() -> Path:
    versions.installed()
    if not JAR.is_file():
        raise ConfigError(
            "The operator's jar is missing. Install flink-memory again; in a checkout, run `make setup`."
        )
    return JAR


def models(plan: Plan, resources: Resources) -> list[Model]:
    """The plan's models, checked. No weights are loaded."""
    built = [resources.get(name, kind) for kind, name in plan.resources if kind in MODEL_TYPES]
    checked = [model for model in built if isinstance(model, Model)]
    for model in checked:
        model.check()
    return checked


def store(plan: Plan, resources: Resources) -> str:
    """Opens the store, and creates nothing. Returns a few words on its state."""
    if not plan.options.has_memory:
        return "none: the agent has no long-term memory"
    if info := _store_info(engine := build_engine(plan, resources, "", Metrics())):
        return f"made with {info.embedding_model}"
    wait(engine.store.check_creatable())
    return "empty: the job will create it"


def _store_info(engine: Engine) -> StoreInfo | None:
    if info := wait(engine.store.open()):
        wait(engine.open())
    return info


@dataclass
class LocalJob:
    """What the checks of a job on this machine found."""

    downloads: list[str]
    #: The models that can be loaded while Flink starts, as `operator.preload` takes them.
    models: bytes
    store_is_new: bool = False
    #: The folder of its store, if that is embedded.
    folders: list[Path] = field(default_factory=list)


def local_job(plan: Plan) -> LocalJob:
    """Check all that a job needs on this machine."""
    libpython()
    resources = Resources(plan, Metrics())
    try:
        checked = models(plan, resources)
        found = LocalJob([line for model in checked for line in model.downloads()], preload.encode(checked))
        if plan.options.has_memory:
            # In the job's role, so that another job's hold shows now.
            engine = build_engine(plan, resources, "", Metrics(), Role.JOB)
            found.store_is_new = _store_info(engine) is None
            found.folders = [Path(path)] if (path := getattr(engine.given_store, "path", None)) else []
    finally:
        wait(resources.aclose())
    return found


def download(plan: Plan) -> None:
    """Fetch the plan's models. A child process loads them, so that this one does not keep their weights."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(_prepare, cloudpickle.dumps(plan)).result()


def _prepare(pickled: bytes) -> None:
    plan = cloudpickle.loads(pickled)
    for model in models(plan, Resources(plan, Metrics())):
        if model.downloads():
            wait(model.aprepare())
