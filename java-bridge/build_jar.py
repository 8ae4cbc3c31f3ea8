"""Compiles the Java sources into flink_memory/flink/flink-memory.jar.

This is hatchling's build hook, and also a script: `python java-bridge/build_jar.py [--lint]`.
It needs a JDK 17 or later, and the jars of the package apache-flink-libraries.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAIN = ROOT / "java-bridge" / "src" / "main"
#: The two types of Kafka's that the sources need by name. The connector brings them when a job runs.
DECLARED = ROOT / "java-bridge" / "src" / "declared"
JAR = ROOT / "flink_memory" / "flink" / "flink-memory.jar"
RELEASE = 17


def find_javac() -> str:
    """The first compiler that is new enough: JAVA_HOME's, then the one on PATH."""
    homes = [os.path.join(home, "bin")] if (home := os.environ.get("JAVA_HOME")) else []
    for javac in filter(None, (shutil.which("javac", path=path) for path in [*homes, None])):
        reply = subprocess.run([javac, "-version"], capture_output=True, text=True, check=False)
        version = re.search(r"^javac (\d+)", reply.stdout + reply.stderr, re.MULTILINE)
        if version and int(version[1]) >= RELEASE:
            return javac
    sys.exit(f"flink-memory needs a JDK {RELEASE} or later to build. Install one, or set JAVA_HOME to it.")


def flink_jars() -> list[Path]:
    """Found through the package's metadata, because importing pyflink needs much more than its jars."""
    try:
        pyflink = Path(str(metadata.distribution("apache-flink-libraries").locate_file("pyflink")))
    except metadata.PackageNotFoundError:
        sys.exit("The Flink jars are missing. Run this with the Python that flink-memory is installed in.")
    return [jar for folder in ("lib", "opt") for jar in sorted((pyflink / folder).glob("*.jar"))]


def compile_into(classes: Path, *flags: str) -> None:
    sources = sorted((MAIN / "java").rglob("*.java"))
    if not sources:
        sys.exit(f"There are no Java sources in {MAIN / 'java'}.")
    command = [find_javac(), "--release", str(RELEASE), "-parameters", "-proc:none", "-encoding", "UTF-8"]
    command += ["-g", *flags, "-cp", os.pathsep.join(map(str, flink_jars())), "-d", str(classes)]
    command += ["-sourcepath", str(DECLARED), "-implicit:none"]
    if subprocess.run([*command, *map(str, sources)], check=False).returncode:
        sys.exit("javac refused the Java sources; its messages are above.")


def build() -> None:
    """Replace the jar in one step. The same sources give the same bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        classes = Path(scratch)
        compile_into(classes)
        if (MAIN / "resources").is_dir():
            shutil.copytree(MAIN / "resources", classes, dirs_exist_ok=True)
        entries = {"META-INF/MANIFEST.MF": b"Manifest-Version: 1.0\r\n\r\n"}
        for file in sorted(filter(Path.is_file, classes.rglob("*"))):
            entries[file.relative_to(classes).as_posix()] = file.read_bytes()
    partial = JAR.with_name(f".{os.getpid()}.{JAR.name}")
    try:
        with zipfile.ZipFile(partial, "w") as jar:
            for name, content in entries.items():
                jar.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        partial.replace(JAR)
    finally:
        partial.unlink(missing_ok=True)


def lint() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        compile_into(Path(scratch), "-Xlint:all,-path,-processing", "-Werror")


def get_build_hook() -> type:
    """Hatchling calls this. The script does not, so it runs without hatchling."""
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class JarHook(BuildHookInterface):
        def initialize(self, version: str, build_data: dict) -> None:
            # An sdist carries the sources, and its wheel compiles them.
            if self.target_name == "wheel":
                build()

    return JarHook


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build flink_memory/flink/flink-memory.jar.")
    parser.add_argument("--lint", action="store_true", help="only compile, with warnings as errors")
    parser.add_argument("--check-jdk", action="store_true", help="only look for a JDK")
    parser.add_argument(
        "--classpath", action="store_true", help="only print the class path of a local Java job"
    )
    arguments = parser.parse_args()
    if arguments.check_jdk:
        find_javac()
    elif arguments.classpath:
        print(os.pathsep.join(map(str, [JAR, *flink_jars()])))
    elif arguments.lint:
        lint()
    else:
        build()
