"""The one event loop of a process, on which all memory, model and store code runs.

Logic is written once, as coroutines. `on_loop` lets any other loop await them, and `blocking` makes
their blocking twins. The loop object lasts as long as the process, so locks and HTTP clients stay bound
to it. Its thread runs only while somebody holds a `Lease`.

A forked process has none of its parent's threads, so it starts with an empty loop. Whatever else holds a
lock, a task or a connection asks through `after_fork` to be renewed there.
"""

from __future__ import annotations

import asyncio
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import greenback

P = ParamSpec("P")
T = TypeVar("T")

LOOP = asyncio.new_event_loop()
_renewals: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


class Lease:
    """Keeps the loop running until it is released. Also a context manager."""

    _guard = threading.Lock()
    _holders = 0
    _thread: threading.Thread
    _executor: ThreadPoolExecutor

    def __init__(self) -> None:
        self._held_in: int | None = os.getpid()
        with Lease._guard:
            if Lease._holders == 0:
                Lease._executor = ThreadPoolExecutor(64, "flink-memory-io")
                LOOP.set_default_executor(Lease._executor)
                Lease._thread = threading.Thread(target=LOOP.run_forever, name="flink-memory", daemon=True)
                Lease._thread.start()
            Lease._holders += 1

    def release(self) -> None:
        with Lease._guard:
            if self._held_in != os.getpid():
                return
            self._held_in = None
            Lease._holders -= 1
            if Lease._holders == 0:
                LOOP.call_soon_threadsafe(LOOP.stop)
                Lease._thread.join()
                Lease._executor.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def after_fork(owner: T, renew: Callable[[T], None]) -> None:
    """Call `renew(owner)` in each forked process, for as long as the owner exists."""
    _renewals[owner] = renew


def abandon(inherited: object) -> None:
    """Keep something of the parent's from being finalised, even at exit: that would touch shared files."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _start_afresh() -> None:
    abandon([dict(vars(LOOP)), asyncio.all_tasks(LOOP)])
    # In place, since modules and locks refer to this very object.
    type(LOOP).__init__(LOOP)
    Lease._guard, Lease._holders = threading.Lock(), 0
    for owner, renew in list(_renewals.items()):
        abandon(dict(vars(owner)))
        renew(owner)


os.register_at_fork(after_in_child=_start_afresh)


def inside() -> bool:
    """Whether the caller is running on the loop."""
    return asyncio._get_running_loop() is LOOP


def wait(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the loop and return its result.

    Inside an async action this suspends only that action, so other keys go on.
    """
    if not inside():
        with Lease():
            future = asyncio.run_coroutine_threadsafe(coroutine, LOOP)
            try:
                return future.result()
            finally:
                future.cancel()
    if greenback.has_portal():
        return greenback.await_(coroutine)
    coroutine.close()
    raise RuntimeError(
        "A blocking call here would stall every key. Await its twin instead: aadd, asearch, achat and so on."
    )


def on_loop(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make a coroutine function run on the loop, whichever loop awaits it."""

    @functools.wraps(function)
    async def hop(*args: P.args, **kwargs: P.kwargs) -> T:
        if inside():
            return await function(*args, **kwargs)
        with Lease():
            future = asyncio.run_coroutine_threadsafe(function(*args, **kwargs), LOOP)
            return await asyncio.wrap_future(future)

    return hop


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking twin of a coroutine function: `search = blocking(asearch)`."""

    @functools.wraps(function)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return wait(function(*args, **kwargs))

    return twin
