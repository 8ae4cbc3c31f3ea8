"""What a Java action can ask of its run. Each call is the same method that a Python action would await."""

from __future__ import annotations

from typing import Any

from flink_memory.api.context import RunnerContext
from flink_memory.api.resources import ResourceType
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.types.results import AddResult


class Calls:
    """One run's calls. Java knows a set by its place in `_sets`, so it can reach no other run's."""

    def __init__(self, run: RunnerContext) -> None:
        self._run = run
        self._sets: list[MemorySet] = []

    async def make(self, target: str, method: str, arguments: dict[str, Any]) -> Any:
        return await getattr(self, f"_{target}")(method, **arguments)

    async def _memory(self, method: str, as_given: bool = False, **arguments: Any) -> Any:
        method = "get_or_create_memory_set" if as_given else method
        result = await getattr(self._run.long_term_memory, f"a{method}")(**arguments)
        if not isinstance(result, MemorySet):
            return result
        self._sets.append(result)
        return {
            "handle": len(self._sets) - 1,
            "name": result.name,
            "scope": result.scope,
            "read_only": result.read_only,
            "item_type": result.item_type.__name__,
            "capacity": result.capacity,
            "compaction_config": result.compaction_config,
        }

    async def _set(self, method: str, handle: int, **arguments: Any) -> Any:
        result = await getattr(self._sets[handle], f"a{method}")(**arguments)
        return {"ids": result, "outcomes": result.outcomes} if isinstance(result, AddResult) else result

    async def _short_term(self, method: str, **arguments: Any) -> Any:
        return getattr(self._run.short_term_memory, method)(**arguments)

    async def _timers(self, method: str, **arguments: Any) -> Any:
        return getattr(self._run, method)(**arguments)

    async def _chat_memory(
        self, method: str, session_id: str | None, token_limit: int, **arguments: Any
    ) -> Any:
        return await getattr(self._run.chat_memory(session_id, token_limit), f"a{method}")(**arguments)

    async def _model(self, method: str, name: str, type: str, **arguments: Any) -> Any:
        return await getattr(self._run.get_resource(name, ResourceType(type)), f"a{method}")(**arguments)
