import json
import re

from flink_memory import BaseMemoryBlock, ChatMessage
from flink_memory.chat.messages import tokens_of
from flink_memory.testing import facts_reply


class MentionCounter(BaseMemoryBlock[str]):
    mention_name: str = "Logan"
    mention_count: int = 0

    async def _aget(self, messages=None, **block_kwargs):
        return f"{self.mention_name} came up {self.mention_count} times."

    async def _aput(self, messages):
        self.mention_count += sum(self.mention_name in message.content for message in messages)

    async def atruncate(self, content, tokens_to_truncate):
        return ""


class Recorder(BaseMemoryBlock[str]):
    batches: list[list[ChatMessage]] = []  # noqa: RUF012

    async def _aget(self, messages=None, **block_kwargs):
        return ""

    async def _aput(self, messages):
        self.batches.append(messages)

    @property
    def seen(self):
        return [message for batch in self.batches for message in batch]


def turn(number, words="and so on"):
    return [ChatMessage("user", f"question {number} {words}"), ChatMessage("assistant", f"answer {number}")]


def contents(messages):
    return [message.content for message in messages]


def size(messages):
    return sum(map(tokens_of, messages))


def prompt(messages):
    return "\n".join(contents(messages))


def call(name, arguments, id="call-1"):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls):
    return ChatMessage("assistant", "", tool_calls=list(calls))


def pairs_extractor(messages):
    """A scripted model that reads `attribute=value` in the statements as a fact."""
    statements = messages[-1].content.partition("Statements:\n")[2].splitlines()
    return facts_reply(
        *(
            {"attribute": attribute, "value": value, "statement": number, "many": attribute == "hobby"}
            for number, statement in enumerate(statements, 1)
            for attribute, value in re.findall(r"(\w+)=(\w+)", statement)
        )
    )
