import os
import signal
from contextlib import contextmanager

import httpx
import pytest

from tests.cli.conftest import Job

SECRET = "a secret that is long enough to sign with"


@contextmanager
def serving(job, *arguments, **options):
    """`flink-memory serve`, and a client that has its token. It must end cleanly, having logged nothing."""
    environment = os.environ | {"FLINK_MEMORY_TOKEN": SECRET}
    with job.process("serve", "--port", "0", *arguments, env=environment, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            with httpx.Client(base_url=url, headers=bearer(SECRET), trust_env=False, timeout=120) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)
            said = process.communicate()[1]
    assert (process.returncode, len(said.splitlines())) == (0, 1), said


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def post(api, route, status=200, token=SECRET, **body):
    response = api.post(f"/v1/{route}", json=body, headers=bearer(token))
    assert response.status_code == status, response.text
    return response.json()


def values(answer):
    return [item["value"] for item in answer["items"]]


@pytest.fixture(scope="module")
def served_job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("served") / "job")


@pytest.fixture(scope="module")
def api(served_job):
    with serving(served_job) as client:
        yield client
