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


def check_cluster(version: str, client: str | None = None) -> None:
    """A cluster cannot read a job that another series has built. `client` is by default this Python's."""
    if series(version) == (series(client) if client else installed()):
        return
    if series(version) in SUPPORTED:
        advice = f"Run: pip install apache-flink=={version}"
    else:
        advice = f"Agents run on Flink {SUPPORTED[0]} to {SUPPORTED[-1]}, so use another cluster."
    client = client or metadata.version("apache-flink")
    raise ConfigError(f"The cluster runs Flink {version}, and this Python has {client}. {advice}")
