"""What is said to a chat model, and what it says back."""

from __future__ import annotations

from enum import Enum
from typing import Any

from pydantic import BaseModel, Field


class MessageRole(str, Enum):
    """Who speaks in a `ChatMessage`.

    Attributes:
        SYSTEM: The application, which instructs the model.
        USER: The user. `MemorySet.add` extracts facts only from messages with this role.
        ASSISTANT: The model.
        TOOL: A tool, with the result of a call that the model asked for.
    """

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class ChatMessage(BaseModel):
    """One turn of a conversation.

    Args:
        role: Who speaks, as a `MessageRole` or as its value, such as `"user"`.
        content: What is said.
        **fields: `tool_calls` and `extra_args`.

    Attributes:
        role: Who speaks.
        content: What is said.
        tool_calls: The calls that the model asks for, in OpenAI's form.
        extra_args: In the reply of a built-in model, `finish_reason`, `prompt_tokens` and
            `completion_tokens`. In a tool's result, `tool_call_id`.

    Raises:
        pydantic.ValidationError: The role is unknown, or a value is of the wrong type.

    Example:
        ```python
        from flink_memory import ChatMessage, MessageRole

        messages = [ChatMessage(MessageRole.SYSTEM, "Be brief."), ChatMessage("user", "Where do I live?")]
        ```
    """

    role: MessageRole = MessageRole.USER
    content: str = ""
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    extra_args: dict[str, Any] = Field(default_factory=dict)

    def __init__(self, role: MessageRole | str = MessageRole.USER, content: str = "", **fields: Any) -> None:
        super().__init__(role=role, content=content, **fields)
