from collections import Counter
from types import SimpleNamespace

from flink_memory.cli import progress
from flink_memory.cli.output import err


def test_progress_gives_the_records_the_rate_and_the_time_left(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    shown = progress.Progress(err.status(""), 100_000)
    for now in range(32):
        shown.update(Counter(records=200 * (now + 1), waiting_for_model=now >= 30))
    assert capsys.readouterr().err.splitlines() == [
        "2,200 of 100,000 records done, 200 a second, 8 min left.",
        "A model is down, is out of credit, or refuses its key or its name. The job waits for it, up to "
        "agent.model-outage-timeout.",
        "6,200 of 100,000 records done, 200 a second, 8 min left, waiting for the model.",
    ]
