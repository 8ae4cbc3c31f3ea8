"""Where the Kafka connector's jar comes from. It is not part of Flink."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from flink_memory.errors import ConfigError
from flink_memory.flink import versions

#: For each series of Flink, the connector's version and SHA-256.
_CONNECTORS = {
    "1.20": ("3.2.0-1.19", "c3eda3cd295c1cdfb1dcbae4e0fd318d82e2dd6f073328e30cd79f1d9a990775"),
    "2.0": ("4.0.1-2.0", "c7127a6518fba5d6b75eb4692229192e7147ea378e69c7b7cf16d0494057b0c3"),
    "2.1": ("5.0.0-2.2", "5605c691d11a501382c383fecba37a7a552467da5ab7ba904ef5d6f3d62c5616"),
    "2.2": ("5.0.0-2.2", "5605c691d11a501382c383fecba37a7a552467da5ab7ba904ef5d6f3d62c5616"),
    "2.3": ("5.1.0-2.3", "08630bfc4bf1e82cf8d65fbdb04a97967216fc44acd4215708f9a5256fd2928a"),
}
_VERSION, SHA256 = _CONNECTORS[versions.installed()]
ARTIFACT = f"org.apache.flink:flink-sql-connector-kafka:{_VERSION}"
VARIABLE = "FLINK_MEMORY_KAFKA_JAR"
MAVEN_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"

_NAME = "-".join(ARTIFACT.split(":")[1:]) + ".jar"
_BY_HAND = f"get the Maven artifact {ARTIFACT} yourself, and set {VARIABLE} to its path"


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flink-memory").absolute()


def find() -> Path | None:
    """The user's own jar, or ours if it has been fetched. None means that `jar` will fetch it."""
    if given := os.environ.get(VARIABLE):
        if not Path(given).is_file():
            raise ConfigError(f"{VARIABLE} is {given}, which is not a file.")
        return Path(given).absolute()
    if _is_genuine(cache() / _NAME):
        return cache() / _NAME
    if not shutil.which("mvn"):
        raise ConfigError(
            f"Kafka needs Flink's connector. Install Maven, which will fetch it, or {_BY_HAND}."
        )
    return None


def jar() -> Path:
    """Through Maven, so that the user's mirrors and proxies hold."""
    if found := find():
        return found
    print(f"Downloading {ARTIFACT} (10 MB) with Maven", file=sys.stderr)
    cache().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache()) as scratch:
        command = [
            "mvn",
            "-B",
            f"{MAVEN_PLUGIN}:copy",
            f"-Dartifact={ARTIFACT}",
            f"-DoutputDirectory={scratch}",
        ]
        maven = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if maven.returncode:
            cause = next(
                (line for line in maven.stdout.splitlines() if "ERROR" in line), maven.stderr.strip()
            )
            raise ConfigError(
                f"Maven could not fetch the Kafka connector: {cause}\nTry again, or {_BY_HAND}."
            )
        if not _is_genuine(Path(scratch, _NAME)):
            raise ConfigError(
                f"The {_NAME} that Maven fetched does not have the SHA-256 {SHA256}, so it was not used. "
                "Delete it from Maven's local repository, and check your mirror."
            )
        return Path(scratch, _NAME).replace(cache() / _NAME)


def _is_genuine(file: Path) -> bool:
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == SHA256
