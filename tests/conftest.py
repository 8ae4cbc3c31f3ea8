import functools
import gc
import os
import signal
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from flink_memory import MemoryClient
from flink_memory.testing import HashingEmbedder, ManualClock, ScriptedChatModel

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# PyFlink leaves gRPC running in a worker. Its fork handlers can abort a child, and no child here uses it.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

#: The commits whose programs and stored data must keep working, by their format.
RELEASED = {1: "27f7f23", 2: "38387b7"}


def pytest_configure():
    """Each worker's Flink gets its own log: a JVM that starts empties its log, and errors are read there."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        os.environ["FLINK_IDENT_STRING"] = worker


def pytest_sessionstart():
    """A shell starts a background job with Ctrl-C ignored, and the tests' commands would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Keep the garbage collector from walking all the imported libraries, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    """Files that start Flink take longest. They go first, so that no worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("flink")}
    items.sort(key=lambda item: item.path not in slow)


def day(number):
    return datetime(2025, 1, 1, tzinfo=timezone.utc) + timedelta(days=number)


def values(items):
    return [item.value for item in items]


@pytest.fixture(autouse=True)
def children_may_start_flink(monkeypatch):
    """PyFlink's in-process workers leave this set, and child processes would inherit it."""
    monkeypatch.delenv("PYFLINK_GATEWAY_DISABLED", raising=False)


@pytest.fixture(autouse=True)
def jvm_outlives_its_test(monkeypatch, pytestconfig):
    """A worker's JVM must not start in a test's own folder, which is deleted while later tests use it."""
    if launcher := sys.modules.get("pyflink.pyflink_gateway_server"):
        monkeypatch.setattr(launcher, "Popen", functools.partial(subprocess.Popen, cwd=pytestconfig.rootpath))


@pytest.fixture
def clock():
    return ManualClock(day(0))


@pytest.fixture
def model():
    """Set `model.replies` to script it."""
    return ScriptedChatModel()


@pytest.fixture
def client(tmp_path, model, clock):
    with MemoryClient(tmp_path / "store", HashingEmbedder(), model, clock=clock) as client:
        yield client


@pytest.fixture
def profile(client):
    return client.for_key("ada").get_memory_set("profile")


@pytest.fixture
def memory(client):
    return client.for_key("ada")


@pytest.fixture
def notes(memory):
    """A set that stores items as given."""
    return memory.get_or_create_memory_set("notes")


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with no Flink configuration and its own import path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLINK_CONF_DIR", raising=False)
    monkeypatch.delenv("FLINK_HOME", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Gives a folder with the source of a format's release."""

    @functools.cache
    def unpacked(version):
        archive = subprocess.run(
            ["git", "archive", RELEASED[version]], cwd=Path(__file__).parents[1], capture_output=True
        )
        if archive.returncode:
            pytest.skip("needs the project's Git history")
        folder = tmp_path_factory.mktemp("release")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        return folder

    return unpacked


@pytest.fixture(scope="session")
def release(releases):
    return releases(1)
