"""The contract suite on every store. One whose server is missing is skipped, with the variable to set."""

import pytest

from flink_memory.stores.memory import InMemoryStore
from flink_memory.testing import StoreContract
from tests.stores.own_stores import FromTheReleasedManual, SevenMethods
from tests.support.stores import build


class TestBuiltIn(StoreContract):
    @pytest.fixture(autouse=True)
    def _on_each_store(self, entry):
        self.entry = entry

    def connect(self, folder):
        return build(self.entry)


class TestInMemory(StoreContract):
    def setup_method(self):
        self.store = InMemoryStore()

    def connect(self, folder):
        return self.store


class TestSevenMethods(StoreContract):
    def connect(self, folder):
        return SevenMethods(folder / "points.db")


class TestFromTheReleasedManual(StoreContract):
    def setup_method(self):
        self.database = {}

    def connect(self, folder):
        return FromTheReleasedManual(self.database)
