"""A real store whose every call can fail, in the ways in which a server and a process do."""

from flink_memory import StoreUnavailableError


class Crash(BaseException):
    """The process is gone."""


class FaultyStore:
    """`world` decides: its `before_call` may raise, and its `chance` says which faults happen."""

    def __init__(self, store, world):
        self._store, self._world = store, world

    def __getattr__(self, name):
        async def call(*arguments, **options):
            await self._world.before_call()
            return await getattr(self._store, name)(*arguments, **options)

        return call

    async def scan(self, where, **options):
        await self._world.before_call()
        async for page in self._store.scan(where, **options):
            yield page

    async def write(self, points):
        await self._world.before_call()
        if self._world.chance("crash in a write", 0.02):
            await self._store.write(points[: self._world.random.randrange(len(points) + 1)])
            self._world.die()
        await self._store.write(points)
        if self._world.chance("lost acknowledgement", 0.03):
            raise StoreUnavailableError("The write was applied, but its answer was lost.")

    async def flush(self):
        """A crash here loses no more than a killed process does, so the disk is spared."""
        await self._world.before_call()
