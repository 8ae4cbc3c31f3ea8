"""Counts and timings, which the host passes on to Flink and a client keeps for its caller."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial


class Metrics:
    """Counts and timings by name, as `MemoryClient.metrics` and a model's `metrics` hold them.

    Inside a job they are passed on to Flink, where a dot in a name starts a metric group.

    Attributes:
        counters: The counts. A name that was never counted reads as 0.
        gauges: The latest value of each gauge.
        samples: The latest 256 measurements of each timing.

    Example:
        ```python
        from flink_memory.testing import ScriptedChatModel

        model = ScriptedChatModel("Hello")
        model.chat("Hi")
        assert model.metrics.counters["model.scripted.calls"] == 1
        ```
    """

    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        #: Internal: the counters that a job's summary gives.
        self.totals: set[str] = set()
        self.gauges: dict[str, float] = {}
        self.samples: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=256))

    def count(self, name: str, amount: int = 1) -> None:
        """Raise a counter.

        Args:
            name: The counter's name.
            amount: How much to add.
        """
        self.counters[name] += amount

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Measure a `with` block, even one that raises.

        Args:
            name: The name in `samples` under which to add its duration, in milliseconds.

        Yields:
            Nothing.
        """
        start = time.perf_counter()
        try:
            yield
        finally:
            self.samples[name].append((time.perf_counter() - start) * 1000)
