"""How runs wait for a store or a model that is down."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress

from flink_memory.loop import LOOP
from flink_memory.metrics import Metrics
from flink_memory.models.base import model_metric

log = logging.getLogger(__name__)

#: The pause between two tries doubles from the first to the longest, in seconds.
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 5.0
_LOG_SECONDS = 60


class Outage:
    """The runs of a subtask that wait for one service. They try one at a time, and a success frees all."""

    def __init__(self, service: str, timeout: float, metrics: Metrics) -> None:
        self.timeout = timeout
        self.metrics = metrics
        self._gauge = f"runs.waiting_for_{service}"
        metrics.gauges[self._gauge] = 0
        self._turn = asyncio.Lock()
        self._over = asyncio.Event()
        self._pause = FIRST_PAUSE
        self._logged_at: float | None = None

    async def take_turn(self, cause: BaseException) -> None:
        if self._logged_at is None or LOOP.time() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = LOOP.time()
            log.warning("%s The job holds its work, and tries again for up to %g s.", cause, self.timeout)
        over = self._over
        self.metrics.gauges[self._gauge] += 1
        try:
            async with self._turn:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(over.wait(), self._pause)
                if not over.is_set():
                    self._pause = min(2 * self._pause, LONGEST_PAUSE)
        finally:
            self.metrics.gauges[self._gauge] -= 1

    def end(self) -> None:
        self._over.set()
        self._over, self._pause = asyncio.Event(), FIRST_PAUSE


class Waiter:
    """One run's part in an outage."""

    def __init__(self, outage: Outage) -> None:
        self._outage = outage
        self._since: float | None = None
        self._successes = 0
        self._passed_over = 0

    @property
    def others_are_served(self) -> bool:
        """Whether the model has kept answering other runs, so that the fault lies with this one's text.

        Once does not count: the calls that were under way when an outage began may still succeed. Nor is
        a text ever at fault for a lack of credit or a refused key.
        """
        return self._passed_over > 1

    async def wait(self, error: BaseException) -> bool:
        """Returns True when it is this run's turn to try again, or False if its time is up."""
        successes = self._outage.metrics.counters[model_metric(getattr(error, "model", ""), "successes")]
        if self._since is None:
            self._since = LOOP.time()
        elif successes > self._successes and getattr(error, "status", 0) == 429:
            self._since = LOOP.time()  # A rate limit that lets others through is slow, but not down.
        elif successes > self._successes and getattr(error, "outage", False):
            self._passed_over += 1
        self._successes = successes
        if LOOP.time() - self._since >= self._outage.timeout:
            return False
        await self._outage.take_turn(error)
        return True

    def succeeded(self) -> None:
        if self._since is not None:
            self._outage.end()
