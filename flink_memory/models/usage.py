"""What a model is called for, by which its tokens and their cost are counted."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Starts the name of each of these counters: `usage.SETUP.PURPOSE.WHAT`.
USAGE = "usage."

#: A call that the memory did not make is an action's own.
current_purpose: ContextVar[str] = ContextVar("purpose", default="action")


@contextmanager
def purpose(name: str) -> Iterator[None]:
    token = current_purpose.set(name)
    try:
        yield
    finally:
        current_purpose.reset(token)
