"""Loads a local job's libraries and weights while Flink starts. The process keeps them for its subtasks."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Iterable

from flink_memory.loop import Lease, wait
from flink_memory.models.base import Model
from flink_memory.runtime import logs

#: Held while models load. A job's code waits for it: two threads that import one library can both fail.
loading = threading.Lock()


def encode(models: Iterable[Model]) -> bytes:
    """Only the built-in models go ahead: a user's class cannot be imported until its job has started."""
    built_in = [model for model in models if type(model).__module__.startswith("flink_memory.models.")]
    try:
        return pickle.dumps(built_in) if built_in else b""
    except (pickle.PicklingError, TypeError, AttributeError):  # One has an argument such as an open client.
        return b""


def load(data: bytes) -> None:
    with loading, Lease():
        logs.take_over()
        for model in pickle.loads(data):
            wait(model.aprepare())
            wait(model.aclose())
