"""A generated TypeScript client, and the install that has no Flink."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.conftest import SECRET

pytestmark = pytest.mark.cluster
ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")
def test_a_client_that_is_generated_from_the_description_compiles_and_works(api, tmp_path):
    (tmp_path / "openapi.json").write_text(api.get("/openapi.json").text)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(Path(__file__).with_name("client.ts"), tmp_path)
    packages = ["openapi-typescript@7", "openapi-fetch@0.14", "typescript@5"]
    output_of("npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", *packages, cwd=tmp_path)
    generate = ["openapi.json", "-o", "api.ts", "--default-non-nullable=false"]
    output_of("node_modules/.bin/openapi-typescript", *generate, cwd=tmp_path)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
    output_of("node_modules/.bin/tsc", *options, "client.ts", cwd=tmp_path)

    printed = output_of("node", "client.js", api.base_url, SECRET, cwd=tmp_path)
    assert json.loads(printed) == ["city: Linz", "changed", "bad_request"]


def test_the_reader_needs_no_flink_and_no_jdk_and_is_small(api, served_job, tmp_path):
    uv, tools = Path(sys.executable).with_name("uv"), tmp_path / "venv/bin"
    output_of(uv, "venv", "--python", sys.executable, tools.parent)
    output_of(uv, "pip", "install", "--python", tools / "python", f"{ROOT / 'reader'}[onnx,mcp]")
    api.post("/v1/add", json={"key": "ada", "set": "profile", "facts": [{"value": "Likes figs"}]})

    bare = {"env": {"PATH": str(tools)}, "cwd": tmp_path}
    assert "Likes figs" in output_of("flink-memory", "search", served_job.path, "ada", "figs", **bare)
    output_of("python", "-c", "import flink_memory.service.mcp_tools, flink_memory.service.app", **bare)
    refused = subprocess.run(["flink-memory", "run", served_job.path], capture_output=True, text=True, **bare)
    assert refused.returncode == 2 and "no Flink" in refused.stderr
    assert sum(file.lstat().st_size for file in tools.parent.rglob("*")) < 300e6
