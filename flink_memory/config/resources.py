"""A plan's resources, alive in one process."""

from __future__ import annotations

import asyncio
import threading
from typing import Any

from flink_memory.api.resources import ResourceType
from flink_memory.config import descriptors, modules
from flink_memory.config.plan import Plan
from flink_memory.errors import RunClosedError
from flink_memory.loop import on_loop
from flink_memory.metrics import Metrics

MODEL_TYPES = (ResourceType.CHAT_MODEL, ResourceType.EMBEDDING_MODEL, ResourceType.RERANKER)


class Resources:
    """Builds each resource when it is first asked for, once, from any thread. A store comes unopened."""

    def __init__(self, plan: Plan, metrics: Metrics) -> None:
        # A set's options may name a function in the job's modules, too.
        modules.use_folder(plan.folder)
        self._plan = plan
        self._metrics = metrics
        self._built: dict[tuple[ResourceType, str], Any] = {}
        self._guard = threading.RLock()
        self._closed = False

    def get(self, name: str, type: ResourceType) -> Any:
        if (resource := self._built.get((type, name))) is not None:
            return resource
        kind = ResourceType(type)
        with self._guard:
            if self._closed:
                raise RunClosedError(
                    f"The {kind.label} {name!r} was asked for after its job or client ended."
                )
            if (kind, name) not in self._built:
                resource = descriptors.build(self._plan.resources, kind, name, self._plan.folder)
                if kind is not ResourceType.VECTOR_STORE:
                    resource.metrics = self._metrics
                resource.setup_name = name
                self._built[kind, name] = resource
            return self._built[kind, name]

    @on_loop
    async def aclose(self) -> None:
        """Close all that was built, even if one of them fails. Safe to call twice."""
        with self._guard:
            built, self._built, self._closed = self._built, {}, True
        closing = [
            resource.close() if kind is ResourceType.VECTOR_STORE else resource.aclose()
            for (kind, _), resource in built.items()
        ]
        for result in await asyncio.gather(*closing, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
