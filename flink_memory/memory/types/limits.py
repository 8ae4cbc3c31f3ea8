"""What one call may hand to the memory."""

from __future__ import annotations

from flink_memory.errors import InputError
from flink_memory.models.messages import ChatMessage
from flink_memory.models.surrogates import well_formed

MAX_TEXT = 100_000
MAX_NAME = 256
MAX_METADATA_BYTES = 16 * 1024
MAX_DOCUMENT_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 8
MAX_FILTER_TERMS = 1000


def checked_text(text: object, what: str = "A text", limit: int = MAX_TEXT) -> str:
    """The text as it can be stored, with U+FFFD in place of half an emoji."""
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, not {type(text).__name__}.")
    if len(text) > limit:
        raise InputError(
            f"{what} has {len(text):,} characters, and the limit is {limit:,}. Shorten or split it."
        )
    return well_formed(text)


def checked_message(message: ChatMessage) -> ChatMessage:
    """A copy whose text and name can be stored."""
    extra = message.extra_args | ({"name": checked_text(message.name)} if message.name else {})
    return message.model_copy(update={"content": checked_text(message.content), "extra_args": extra})


def checked_id(given: object, what: str = "An id", limit: int = MAX_TEXT) -> str:
    """Text that names something is never mended, since two names could become one."""
    if (text := checked_text(given, what, limit)) != given:
        raise InputError(f"{what} holds half of a surrogate pair, as when an emoji is cut in two. Remove it.")
    return text


def checked_name(name: object, what: str) -> str:
    if not (text := checked_id(name, what, MAX_NAME)).strip():
        raise InputError(f"{what} cannot be empty.")
    return text


def checked_count(count: object, what: str) -> int:
    if not isinstance(count, int) or count < 0:
        raise InputError(f"{what} is a whole number, 0 or more.")
    return count
