"""How a failed run is described: the user's own frames first, and none of ours."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import sys
import traceback

import greenback

from flink_memory.errors import FlinkMemoryError

_PLUMBING = (
    *(
        os.path.dirname(m.__file__ or "") + os.sep
        for m in (sys.modules["flink_memory"], asyncio, concurrent.futures, greenback)
    ),
    contextlib.__file__,
)


class RunTimeoutError(FlinkMemoryError, TimeoutError):
    """A run took longer than `run-timeout`."""


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def user_traceback(error: BaseException) -> str:
    described = traceback.TracebackException.from_exception(error)
    if isinstance(error, FlinkMemoryError):
        # Our message says it all, and a library's own words may quote a prompt.
        described.__cause__ = described.__context__ = None
    theirs = [frame for frame in described.stack if not _is_plumbing(frame.filename)]
    if theirs or isinstance(error, FlinkMemoryError):
        described.stack[:] = theirs
    return "".join(described.format()).rstrip()


def _is_plumbing(filename: str) -> bool:
    return filename.startswith(_PLUMBING) or f"{os.sep}outcome{os.sep}" in filename
