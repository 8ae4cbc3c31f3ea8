"""Build hooks that take the reader's version, requirements and files from the main package."""

import re
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.core import load_toml
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).parents[1]
ONLY_FOR_JOBS = {"apache-flink", "find-libpython", "setuptools"}
#: The requirements that a reader gets only with the extra of their name.
LARGE = ("litellm", "qdrant-client")
#: The extras that a reader has no use for.
NO_USE = {"dev", "flink-agents"}


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        main = load_toml(str(ROOT / "pyproject.toml"))["project"]
        by_name = {re.split(r"[<>=;]", line)[0]: line for line in main["dependencies"]}
        extras = {name: lines for name, lines in main["optional-dependencies"].items() if name not in NO_USE}
        metadata["version"] = main["version"]
        metadata["optional-dependencies"] = extras | {name: [by_name.pop(name)] for name in LARGE}
        metadata["dependencies"] = [line for name, line in by_name.items() if name not in ONLY_FOR_JOBS]


class Files(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        for file in (ROOT / "flink_memory").rglob("*"):
            if file.is_file() and file.suffix not in (".pyc", ".jar"):
                build_data["force_include"][str(file)] = str(file.relative_to(ROOT))
