"""Each peer's own Python environment, made with uv under .cache/ and kept for the next run."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".cache" / "environments"

_FLINK_AGENTS = {"flink-agents": "0.2.0", "flink-agents-0.3": "0.3.1"}
_QUIET = {
    "MEM0_TELEMETRY": "False",
    "ANONYMIZED_TELEMETRY": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


class InstallError(Exception):
    """An environment could not be made."""


def _requirements(name: str) -> list[str]:
    if version_of_theirs := _FLINK_AGENTS.get(name):  # What our extra brings, with that version.
        ours = ["-r", str(ROOT / "pyproject.toml"), "--extra", "flink-agents"]
        # The memory of Flink Agents 0.3 fails with the older Mem0 that its own requirements allow.
        mem0 = ["mem0ai>=1,<2"] if version_of_theirs.startswith("0.3") else []
        return [*ours, f"flink-agents=={version_of_theirs}", *mem0]
    if name == "mem0":  # The embedder's libraries are at the versions that we run.
        same = [
            f"{library}=={version(library)}"
            for library in ("onnxruntime", "torch", "transformers", "sentence-transformers")
        ]
        return ["mem0ai==2.2.1", "chromadb>=1,<2", "fastembed", *same]
    return {"chart": ["matplotlib>=3.9,<4"]}[name]


def interpreter(name: str) -> Path:
    """The environment's Python. It is installed anew if its requirements have changed."""
    folder, requirements = FOLDER / name, _requirements(name)
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if "-r" in requirements:
        wanted += (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / f"{name}.lock"):
        if not python.exists():
            too_new = name.startswith("flink-agents") and sys.version_info >= (3, 12)
            _uv("venv", "--clear", "--python", ">=3.10,<3.12" if too_new else sys.executable, str(folder))
        if not receipt.exists() or receipt.read_text(encoding="utf-8") != wanted:
            _uv("pip", "install", "--python", str(python), *requirements)
            receipt.write_text(wanted, encoding="utf-8")
    return python


def variables(python: Path, scratch: Path) -> dict[str, str]:
    """For a process in that environment: our sources importable, no telemetry, its files in `scratch`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FLINK_", "PYFLINK_", "PYTHONDONT"))
    }
    return {
        **inherited,
        **_QUIET,
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": str(python.parents[1]),
        "PYTHONPATH": str(ROOT),
        "MEM0_DIR": str(scratch / "mem0"),
    }


def _uv(*arguments: str) -> None:
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if uv is None:
        raise InstallError("uv is missing. Run `make setup`, or `pip install uv`.")
    # Flink Agents 0.3 fetches its jars while it is built. Only its Python side is measured, which needs none.
    settings = {**os.environ, "FLINK_AGENTS_SKIP_JAR_DOWNLOAD": "1"}
    done = subprocess.run([uv, "--quiet", *arguments], env=settings, capture_output=True, text=True)
    if done.returncode:
        raise InstallError(f"uv {' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
