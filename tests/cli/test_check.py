import json

import pytest
from typer.testing import CliRunner

from flink_memory import Fact
from flink_memory.cli import exits
from flink_memory.cli.main import app
from flink_memory.testing import facts_reply
from tests.support.model_server import Failure, ModelServer


@pytest.fixture
def check(tmp_path, own_folder):
    def check(server, *flags):
        hosted = {"clazz": "litellm", "api_base": server.url}
        job = {
            "agents": [
                {"name": "a", "actions": [{"name": "b", "function": "act:act", "listen_to": ["input"]}]}
            ],
            "chat_model_setups": [
                {"name": "extractor", "model": "openai/gpt-4o-mini", "temperature": 0, **hosted},
                {"name": "replier", "model": "openai/replier", **hosted},
            ],
            "embedding_model_setups": [{"name": "embedder", "model": "openai/embedder", **hosted}],
            "vector_stores": [{"name": "notes", "clazz": "qdrant", "path": "store"}],
            "agent": {
                "long-term-memory": {"chat-model-setup": "extractor", "embedding-model-setup": "embedder"}
                | {"vector-store": "notes"}
            },
            "source": {"path": "input.jsonl", "key": "key"},
        }
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        (tmp_path / "act.py").write_text("def act(event, ctx): ...")
        (tmp_path / "input.jsonl").write_text('{"key": 1}')
        result = CliRunner().invoke(app, ["check", "job.yaml", *flags], catch_exceptions=False)
        return result.exit_code, {line.split()[1]: line for line in result.stdout.splitlines()}

    return check


def test_models_are_called_only_when_asked_and_what_to_change_is_said(check, tmp_path):
    def reject(body):
        return Failure(400, "'temperature' is not supported") if "temperature" in body else None

    with ModelServer(facts_reply(Fact("city", "Lisbon")), reject=reject) as server:
        assert check(server)[0] == 0 and server.requests == []
        code, lines = check(server, "--models")
    assert code == 0 and not (tmp_path / "store").exists()
    assert all(words in lines["extractor"] for words in ("extracted 1 fact", "refuses temperature"))
    assert "answered" in lines["replier"] and "64 numbers" in lines["embedder"] and "empty" in lines["notes"]


def test_each_failure_is_reported_beside_what_works(check):
    with ModelServer(reject=lambda body: Failure(402) if body["model"] == "embedder" else None) as server:
        code, lines = check(server, "--models")
    assert code == exits.MODEL_FAILED and lines["replier"].startswith("ok")
    assert lines["embedder"].startswith("FAILED") and "out of credit" in lines["embedder"]
    assert lines["extractor"].startswith("FAILED") and "small: true" in lines["extractor"]
