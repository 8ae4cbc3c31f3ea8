"""How long a chat's messages last, as users give it."""

from __future__ import annotations

from datetime import timedelta

from flink_memory.errors import ConfigError
from flink_memory.memory.types.times import duration


def microseconds(retention: timedelta | str) -> int | None:
    """None is for ever."""
    if isinstance(retention, str) and "".join(retention.split()).lower() == "forever":
        return None
    if not isinstance(retention, timedelta | str) or not (
        timedelta(0) < duration(retention) <= timedelta(days=36500)
    ):
        raise ConfigError(
            "A chat's retention is above zero and at most 100 years, such as '30d'; or 'forever'."
        )
    return duration(retention) // timedelta(microseconds=1)
