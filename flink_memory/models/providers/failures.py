"""Turns a provider's error into one of ours. Its message may quote the prompt or the key, and is left out."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterable

from flink_memory.errors import ModelError, ModelUnavailableError

_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit|credit balance is too low|credits are depleted"
)
_FILTERED = re.compile(r"ContentPolicyViolation|content_filter|content_policy_violation")
_TOO_LONG = re.compile(
    r"ContextWindowExceeded|exceed_context_size|(?:longer than|exceeds) the context length"
)
#: The fields of an error that hold a name, and never a sentence.
_DETAILS = ("code", "type", "status", "param")
_NAME = r"[A-Za-z][\w.\[\]-]{0,63}"
#: What providers call a parameter, where that is not its name in OpenAI's API.
_OTHER_NAMES = {"response_format": r"response_format|output_format|schema|json[_ ](?:object|mode)"}


class RefusedError(ModelError):
    """The provider found fault with this request."""

    #: The parameters of the request that the provider's error speaks of.
    parameters: frozenset[str] = frozenset()


class TooLongError(ModelError):
    """The request does not fit the model's context."""


def status_of(error: BaseException) -> int:
    """The HTTP status, or 0. Providers report a lack of credit as 400, 402 or 429, and here it is 402."""
    if isinstance(error, asyncio.TimeoutError):
        return 408
    if _NO_CREDIT.search(_words(error)):
        return 402
    # litellm reports as a lost connection every status that it does not expect of a provider.
    lost = type(error).__name__ == "APIConnectionError" and hasattr(error.__context__, "status_code")
    return getattr(error.__context__ if lost else error, "status_code", None) or 0


def explained(error: Exception, model: str, timeout: float, parameters: Iterable[str]) -> ModelError:
    """`parameters` are the names of those in the request."""
    status, words = status_of(error), _words(error)
    named = frozenset(p for p in parameters if re.search(_OTHER_NAMES.get(p, rf"\b{re.escape(p)}\b"), words))

    def message(what: str, advice: str) -> str:
        return f"The model {model} {what} ({', '.join(_details(error))}). {advice}."

    if status == 413 or _TOO_LONG.search(words):
        return TooLongError(message("was sent more than its context holds", "Send shorter texts"))
    if status < 500 and _FILTERED.search(words):
        advice = "The same text will fail again, unless the filter's settings change"
        return ModelError(message("was kept from answering by the provider's content filter", advice))
    if status in (400, 422):
        suspects = " and ".join(sorted(named)) or "its name and parameters"
        advice = f"Check {suspects}; LITELLM_LOG=DEBUG shows the whole exchange"
        refused = RefusedError(message("refused the request", advice))
        refused.parameters = named
        return refused
    what, advice = {
        401: ("refused the key", "Check api_key"),
        402: ("is out of credit", "Add credit to the provider's account, or raise its spending limit"),
        403: ("is not open to this key", "Check api_key"),
        404: ("was not found", "Check model and api_base, and whether the model has been retired"),
        408: (f"did not answer within {timeout:g} s", "Raise timeout"),
        429: ("is over its rate limit", "Lower requests_per_minute or max_concurrency"),
    }.get(status, ("could not be reached, or failed", "Check api_base and the server"))
    unavailable = ModelUnavailableError(message(what, advice))
    unavailable.status = status
    return unavailable


def _words(error: BaseException) -> str:
    """All that the error says. litellm keeps a provider's fields in the error, its cause or its message."""
    bodies = [getattr(one, "body", None) for one in (error, error.__context__)]
    return f"{type(error).__name__} {json.dumps(bodies, default=str)} {error}"


def _details(error: Exception) -> list[str]:
    words, found = _words(error), dict[str, str]()
    for field in _DETAILS:
        # A prompt that the message quotes has its quotation marks escaped.
        names = re.findall(rf'(?<!\\)"{field}": ?"(?!error")({_NAME})"', words)
        found |= {name: field for name in names[:1] if name not in found}
    return [type(error).__name__, *(f"{field} {name}" for name, field in found.items())]
