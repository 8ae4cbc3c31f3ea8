"""The releases of Flink on which agents run. One jar serves them all."""

from __future__ import annotations

from importlib import metadata

from flink_memory.errors import ConfigError

#: As in `Versions.java`.
SUPPORTED = ("1.20", "2.0", "2.1", "2.2", "2.3")


def series(version: str) -> str:
    """A version without its patch number."""
    return ".".join(version.replace("-", ".").split(".")[:2])


def installed() -> str:
    """The series of this Python's Flink, which must be a supported one."""
    if series(version := metadata.version("apache-flink")) not in SUPPORTED:
        raise ConfigError(
            f"Agents run on Flink {SUPPORTED[0]} to {SUPPORTED[-1]}, and this Python has {version}. "
            "Install one of those releases of apache-flink."
        )
    return series(version)


def check_cluster(version: str) -> None:
    """A cluster cannot read a job that another series has built."""
    if series(version) == installed():
        return
    if series(version) in SUPPORTED:
        advice = f"Run: pip install apache-flink=={version}"
    else:
        advice = f"Agents run on Flink {SUPPORTED[0]} to {SUPPORTED[-1]}, so use another cluster."
    raise ConfigError(
        f"The cluster runs Flink {version}, and this Python has {metadata.version('apache-flink')}. {advice}"
    )
