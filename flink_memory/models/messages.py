"""What is said to a chat model, and what it says back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from enum import Enum
from typing import Any

from dateutil.parser import isoparse
from pydantic import BaseModel, Field, ValidationError, model_validator

from flink_memory.errors import InputError
from flink_memory.models.surrogates import well_formed

#: What a thinking model must be given back with its tool calls, under litellm's names and OpenRouter's.
REASONING = (
    "reasoning_content",
    "thinking_blocks",
    "reasoning_items",
    "reasoning_details",
    "provider_specific_fields",
)
_OTHER_ROLES = {"developer": "system", "function": "tool"}
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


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
        content: What is said: text, or a list of content parts in OpenAI's form. The text parts are joined
            with line breaks. Other parts, such as images, are kept in `extra_args["other_parts"]`.
        name: The speaker's name, which tells the people in a group chat apart.
        at: When it was said, as a datetime or as ISO 8601 text. It keeps its offset, and is in UTC if it
            has none.
        **fields: `tool_calls` and `extra_args`.

    Attributes:
        role: Who speaks.
        content: The text of what is said.
        tool_calls: The calls that the model asks for, in OpenAI's form.
        extra_args: Everything else, as plain JSON: `name`, `at` and `other_parts`. In the reply of a built-in
            model, `finish_reason`, `prompt_tokens`, `completion_tokens`, `refusal` if the model refused, and
            the reasoning that goes with its tool calls. In a tool's result, `tool_call_id`.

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

    def __init__(
        self,
        role: MessageRole | str = MessageRole.USER,
        content: str | Sequence[Any] | None = "",
        *,
        name: str | None = None,
        at: datetime | str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(role=role, content=content, name=name, at=at, **fields)

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, given: Any) -> Any:
        """Move what has no field of its own into `extra_args`, so that stored messages keep one form."""
        if not isinstance(given, dict):
            return given
        fields = dict(given)
        content, extra = _read_content(fields.get("content"))
        if (name := fields.pop("name", None)) not in (None, ""):
            if not isinstance(name, str):
                raise ValueError(f"A message's name is text, not {type(name).__name__}.")
            extra["name"] = well_formed(name)
        if (at := fields.pop("at", None)) is not None:
            if (moment := _moment(at)) is None:
                raise ValueError("A message's at is a datetime, or text such as 2025-03-10T18:30:00+01:00.")
            extra["at"] = moment.isoformat()
        if extra and isinstance(own := fields.get("extra_args", {}), Mapping):
            fields["extra_args"] = {**own, **extra}
        return {**fields, "content": content}

    @property
    def name(self) -> str | None:
        """The speaker's name, or None. In a tool's result, it is the name of the tool."""
        name = self.extra_args.get("name")
        return name if isinstance(name, str) and name else None

    @property
    def at(self) -> datetime | None:
        """When it was said, with its offset, or None."""
        return _moment(self.extra_args.get("at"))


def _moment(given: Any) -> datetime | None:
    try:
        moment = isoparse(given) if isinstance(given, str) else given
    except (ValueError, OverflowError):
        return None
    if not isinstance(moment, datetime):
        return None
    return moment.replace(tzinfo=timezone.utc) if moment.utcoffset() is None else moment


def _read_content(content: Any) -> tuple[str, dict[str, Any]]:
    """The text, and what the content has besides, for `extra_args`."""
    if isinstance(content, str | bytes | None):
        return well_formed(content.decode() if isinstance(content, bytes) else content or ""), {}
    if not isinstance(content, list | tuple | Mapping):
        raise ValueError(f"A message's content is text or a list of parts, not {type(content).__name__}.")
    texts: list[str] = []
    extra: dict[str, Any] = {}
    for number, given in enumerate([content] if isinstance(content, Mapping) else content, 1):
        part = {"type": "text", "text": given} if isinstance(given, str) else _plain(given)
        if not isinstance(part, Mapping) or not isinstance(kind := part.get("type"), str):
            raise ValueError(
                f'Part {number} of a message\'s content has no type. Give {{"type": "text", "text": "..."}}.'
            )
        if kind not in _TEXT_PARTS:
            extra.setdefault("other_parts", []).append(dict(part))
        elif isinstance(text := part.get(_TEXT_PARTS[kind]), str):
            texts.append(text)
            extra |= {"refusal": True} if kind == "refusal" else {}
        else:
            raise ValueError(f"Part {number} of a message's content needs a string as {_TEXT_PARTS[kind]!r}.")
    return well_formed("\n".join(filter(None, texts))), extra


def _plain(value: Any) -> Any:
    """The objects of providers' SDKs are pydantic models."""
    return value.model_dump(exclude_none=True, warnings=False) if isinstance(value, BaseModel) else value


def as_message(item: Any) -> ChatMessage:
    """From a `ChatMessage`, a user's text, a dict in OpenAI's form, or an SDK's object of that form."""
    if isinstance(item, ChatMessage):
        return item
    if isinstance(item, str):
        return ChatMessage(MessageRole.USER, item)
    if not isinstance(given := _plain(item), Mapping):
        raise InputError(
            f"A message is text, a ChatMessage or a dict with role and content, not {type(item).__name__}."
        )
    role, roles = given.get("role"), [*(role.value for role in MessageRole), *_OTHER_ROLES]
    if role not in roles:
        raise InputError(f"A message needs a role, which is one of {', '.join(roles)}.")
    if role == "user" and "content" not in given and given.keys() - {"role", "name", "at", "extra_args"}:
        raise InputError("A user's message has no content. Give its text under the key 'content'.")
    fields = {name: value for name, value in given.items() if value is not None}
    if isinstance(moved := fields.pop("provider_specific_fields", None), Mapping):
        # litellm moves here what it does not know. It reads back only Gemini's signatures from here.
        fields = {name: moved[name] for name in ("refusal", *REASONING) if moved.get(name)} | fields
        if signatures := moved.get("thought_signatures"):
            fields["provider_specific_fields"] = {"thought_signatures": signatures}
    if isinstance(calls := fields.get("tool_calls"), list | tuple):
        fields["tool_calls"] = [_plain(call) for call in calls]
    # The older form of function calling has no ids, and pairs a call with its result by name.
    if isinstance(call := fields.get("function_call"), Mapping) and not calls:
        fields["tool_calls"] = [{"id": f"call_{call.get('name')}", "type": "function", "function": call}]
    if role == "function":
        fields.setdefault("tool_call_id", f"call_{fields.get('name')}")
    try:
        message = ChatMessage(**{**fields, "role": _OTHER_ROLES.get(role, role)})
    except ValidationError as error:
        # The error's own text would quote the message.
        first = error.errors()[0]
        cause = f"A message's {first['loc'][0]} is malformed. {first['msg']}." if first["loc"] else None
        raise InputError(cause or str(first["ctx"]["error"])) from None
    except TypeError:
        raise InputError("The keys of a message are text, such as 'role' and 'content'.") from None
    kept = ("tool_call_id", *REASONING) if message.tool_calls else ("tool_call_id",)
    message.extra_args |= {name: fields[name] for name in kept if name in fields}
    if isinstance(refusal := fields.get("refusal"), str) and refusal:
        message.content = message.content or well_formed(refusal)
        message.extra_args["refusal"] = True
    return message


def as_messages(given: Any) -> list[ChatMessage]:
    """From one or several of what `as_message` takes."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | BaseModel)
    return [as_message(item) for item in (given if several else [given])]


def with_speaker(message: ChatMessage) -> str:
    """A message's text, after the user's name if it has one: few models are shown a name in any other way."""
    named = message.name and message.role == MessageRole.USER
    return f"{' '.join(str(message.name).split())}: {message.content}" if named else message.content
