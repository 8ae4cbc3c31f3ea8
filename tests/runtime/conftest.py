import pytest

from flink_memory.runtime.runs import outage
from tests.memory.conftest import job, stored  # noqa: F401


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0.005)
    monkeypatch.setattr(outage, "LONGEST_PAUSE", 0.02)
