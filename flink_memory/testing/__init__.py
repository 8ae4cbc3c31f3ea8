"""Test an agent with no JVM, no API key and no download."""

from flink_memory.testing.fakes import HashingEmbedder, ManualClock, ScriptedChatModel, facts_reply
from flink_memory.testing.harness import AgentHarness

__all__ = ["AgentHarness", "HashingEmbedder", "ManualClock", "ScriptedChatModel", "facts_reply"]
