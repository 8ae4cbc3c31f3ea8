"""Test an agent with no JVM, no API key and no download, and test a store of your own."""

import sys

if "pytest" in sys.modules:  # So that a failure of the contract shows the values that differ.
    sys.modules["pytest"].register_assert_rewrite("flink_memory.testing.contract")

from flink_memory.testing.contract import StoreContract
from flink_memory.testing.fakes import HashingEmbedder, ManualClock, ScriptedChatModel, facts_reply
from flink_memory.testing.harness import AgentHarness

__all__ = [
    "AgentHarness",
    "HashingEmbedder",
    "ManualClock",
    "ScriptedChatModel",
    "StoreContract",
    "facts_reply",
]
