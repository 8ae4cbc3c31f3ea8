"""Shares an embedded store between processes."""

from __future__ import annotations

import enum


class Role(enum.IntEnum):
    """What a process does with an embedded store that it holds."""

    #: A script or a short command, which lets nobody else in.
    VISITOR = 0
    #: It answers other processes, and hands the store over to a job or a rebuild.
    SERVICE = 1
    #: It answers other processes, and keeps the store.
    JOB = 2
