"""Scripted chat models for the JUnit tests."""

from flink_memory import ModelUnavailableError
from flink_memory.testing import ScriptedChatModel, facts_reply


def broken():
    return ScriptedChatModel(KeyError("words of a prompt"))


def echo():
    return ScriptedChatModel(lambda messages: f"{len(messages)}: {messages[-1].content}")


def finds_a_city():
    return ScriptedChatModel(facts_reply({"attribute": "city", "value": "Graz", "text": "Lives in Graz"}))


def down_at_first():
    return ScriptedChatModel([*[ModelUnavailableError("The model is down.")] * 3, "up again"])
