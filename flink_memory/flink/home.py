"""A Flink installation for agents, made from the one in the apache-flink wheel."""

from __future__ import annotations

import os
import shutil
import sys
from importlib import metadata
from pathlib import Path

import yaml

from flink_memory.errors import ConfigError
from flink_memory.flink import config_keys

_HEADER = (
    "# Made by `flink-memory prepare-cluster`. Every address is on loopback: Flink's ports have no login.\n"
)


def prepare(home: Path, slots: int, task_managers: int = 1) -> None:
    """The jars are links into this Python environment, which the TaskManagers use anyway."""
    if home.exists() and (not home.is_dir() or any(home.iterdir())):
        raise ConfigError(f"{home} exists already. Name a new or empty folder.")
    if any(map(str.isspace, str(home))):
        raise ConfigError(f"Flink's scripts do not work in {home}. Name a folder with no space in its path.")
    wheel = Path(str(metadata.distribution("apache-flink").locate_file("pyflink")))
    for folder in ("bin", "conf"):
        shutil.copytree(wheel / folder, home / folder)
    for folder in ("lib", "opt", "plugins"):
        shutil.copytree(wheel / folder, home / folder, copy_function=os.symlink)
    for folder in ("log", "checkpoints", "savepoints"):
        (home / folder).mkdir(mode=0o700)  # They hold records' text.
    # Python can be loaded once in a process, so its bridge must belong to Flink and not to any one job.
    for jar in (wheel / "opt").glob("flink-python*.jar"):
        (home / "lib" / jar.name).symlink_to(jar)
    (home / "conf" / "workers").write_text("localhost\n" * task_managers)
    config = home / "conf" / "config.yaml"
    settings = {
        "classloader.parent-first-patterns.additional": ["pemja."],
        "python.executable": sys.executable,
        "python.client.executable": sys.executable,
        "jobmanager.rpc.address": "127.0.0.1",
        "jobmanager.rpc.port": 6123,
        "jobmanager.bind-host": "127.0.0.1",
        "jobmanager.memory.process.size": "1600m",
        "rest.address": "127.0.0.1",
        "rest.bind-address": "127.0.0.1",
        "rest.port": 8081,
        "taskmanager.host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
        "taskmanager.memory.process.size": "1728m",
        "taskmanager.numberOfTaskSlots": slots,
        config_keys.CHECKPOINT_DIR: (home / "checkpoints").as_uri(),
        "execution.checkpointing.savepoint-dir": (home / "savepoints").as_uri(),
        "env.pid.dir": str(home / "log"),
        "env.java.opts.all": yaml.safe_load(config.read_text())["env"]["java"]["opts"]["all"],
    }
    config.write_text(_HEADER + yaml.safe_dump(settings, sort_keys=False, width=sys.maxsize))
