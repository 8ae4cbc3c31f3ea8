"""The inspector beside a job on a cluster, with a Qdrant server and an embedder behind an API."""

import signal
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect

from tests.cluster.jobs import records
from tests.cluster.processes import command, until
from tests.inspector.test_page import press
from tests.support.browser import chromium
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.cluster


def test_memories_appear_as_the_job_commits_them_and_it_sees_a_correction(flink, broker, server, job):
    flink.resize(1)
    job.on_kafka(broker)
    job.store = server.options
    with ModelServer() as models, chromium() as browser, browser.new_page() as page:
        file = yaml.safe_load(job.write().read_text())
        embedder = {
            "name": "embedder",
            "clazz": "litellm",
            "model": "openai/scripted",
            "api_base": models.url,
        }
        file["agents"][0]["embedding_model_setups"] = [embedder]
        job.path.write_text(yaml.safe_dump(file))
        job.flink, job.id = flink, command("submit", job.path, "--cluster", flink.address).stdout.strip()
        with subprocess.Popen(
            [sys.executable, "-m", "flink_memory", "ui", job.path], stdout=subprocess.PIPE
        ) as ui:
            try:
                page.goto(ui.stdout.readline().decode())
                expect(page.locator("#blank")).to_contain_text("Nothing is remembered yet")
                job.send(records([0], ["ada"]))
                job.commit(1, ["ada"])

                page.locator("#list .row").click()
                press(page, "Correct")
                page.keyboard.type("Put right\n")
                expect(page.locator("#toast")).to_contain_text("Corrected")
                job.send(records([1], ["ada"]))
                assert until(lambda: job.attempts(1))[0]["seen"] == ["Put right"]
                job.commit(2, ["ada"])
                expect(page.locator("#list .row")).to_have_count(2)

                page.fill("#query", "right")
                page.press("#query", "Enter")
                expect(page.locator("#list .row").first).to_contain_text("Put right")
                assert ["right"] in [request["input"] for request in models.requests]
            finally:
                ui.send_signal(signal.SIGINT)
