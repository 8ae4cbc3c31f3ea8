"""An agent's own Flink metrics."""

from __future__ import annotations

from flink_memory.metrics import Metrics


class Metric:
    """One named metric of an agent. All the keys of a subtask share it."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self._metrics = metrics
        self._name = name


class Counter(Metric):
    """A count, from `MetricGroup.get_counter`. It starts at 0 after a failover, and counts replays too."""

    def inc(self, n: int = 1) -> None:
        """Raise the count.

        Args:
            n: How much to add.
        """
        self._metrics.count(self._name, n)

    def dec(self, n: int = 1) -> None:
        """Lower the count.

        Args:
            n: How much to take away.
        """
        self.inc(-n)

    def get_count(self) -> int:
        """Read the count.

        Returns:
            This subtask's count since it started.
        """
        return self._metrics.counters[self._name]

    mark = inc
    """The same as `inc`, for a counter that is used as a meter."""


class Gauge(Metric):
    """A number that can be set at will, from `MetricGroup.get_gauge`."""

    def update(self, value: float) -> None:
        """Set the gauge.

        Args:
            value: The number to report from now on.
        """
        self._metrics.gauges[self._name] = float(value)

    def get_value(self) -> float:
        """Read the gauge.

        Returns:
            The latest value, or 0.0 if it has never been set.
        """
        return self._metrics.gauges.get(self._name, 0.0)


class Histogram(Metric):
    """The distribution of recent values, from `MetricGroup.get_histogram`."""

    def update(self, value: float) -> None:
        """Add a value.

        Args:
            value: One measurement, such as a duration or a size.
        """
        self._metrics.samples[self._name].append(float(value))


class MetricGroup:
    """An agent's own Flink metrics, as `ctx.agent_metric_group` gives them.

    They appear in the operator's group `memory.agent`. A metric is made when it is first changed, and the
    same name always gives the same metric.

    Example:
        ```python
        from flink_memory import InputEvent, action


        @action(InputEvent)
        def measure(event, ctx):
            messages = ctx.agent_metric_group.get_sub_group("messages")
            messages.get_counter("seen").inc()
            messages.get_histogram("length").update(len(event.input["text"]))
        ```
    """

    def __init__(self, metrics: Metrics, prefix: str = "agent") -> None:
        self._metrics = metrics
        self._prefix = prefix

    def get_sub_group(self, name: str) -> MetricGroup:
        """Get a group inside this one.

        Args:
            name: The group's name.

        Returns:
            A group whose metrics' names start with that name and a dot.
        """
        return MetricGroup(self._metrics, f"{self._prefix}.{name}")

    def get_counter(self, name: str) -> Counter:
        """Get a counter.

        Args:
            name: Its name within this group.

        Returns:
            The counter of that name.
        """
        return Counter(self._metrics, f"{self._prefix}.{name}")

    get_meter = get_counter
    """The same as `get_counter`. A meter is a counter, whose rate a reporter works out."""

    def get_gauge(self, name: str) -> Gauge:
        """Get a gauge.

        Args:
            name: Its name within this group.

        Returns:
            The gauge of that name.
        """
        return Gauge(self._metrics, f"{self._prefix}.{name}")

    def get_histogram(self, name: str, window_size: int = 256) -> Histogram:
        """Get a histogram.

        Args:
            name: Its name within this group.
            window_size: Has no effect. It is accepted for programs written for Flink Agents.

        Returns:
            The histogram of that name.
        """
        return Histogram(self._metrics, f"{self._prefix}.{name}")
