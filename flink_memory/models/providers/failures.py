"""Turns a provider's error into one of ours. Its message may quote the prompt or the key, and is left out."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Awaitable, Iterable

from flink_memory.errors import ModelError, ModelUnavailableError

#: Only the advice depends on this list. Other wordings are found out by `blamed`.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](?:quota|balance|credit|funds)|billing_(?:hard_limit|not_active)|arrearage"
    r"|credit balance is too low|credits are depleted|api usage limits|spend(?:ing)?[_ ](?:limit|cap)"
    r"|budget(?:_| has been )exceeded"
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
    """The provider refused this request. Until `blamed` has looked, it may be refusing all."""

    status = 400
    #: The parameters of the request that the provider's error speaks of.
    parameters: frozenset[str] = frozenset()


class FilteredError(ModelError):
    """The provider's content filter has stopped the request."""


class TooLongError(ModelError):
    """The request does not fit the model's context."""


def status_of(error: BaseException, prompt: str = "") -> int:
    """The HTTP status, or 0. Providers report a lack of credit as 400, 402, 403 or 429, and here it is 402.

    Words that the error may be quoting from `prompt` do not count.
    """
    if isinstance(error, asyncio.TimeoutError):
        return 408
    if any(words not in prompt.lower() for words in _NO_CREDIT.findall(_words(error).lower())):
        return 402
    # litellm reports as a lost connection every status that it does not expect of a provider.
    lost = type(error).__name__ == "APIConnectionError" and hasattr(error.__context__, "status_code")
    return getattr(error.__context__ if lost else error, "status_code", None) or 0


def explained(
    error: Exception, model: str, timeout: float, parameters: Iterable[str], prompt: str
) -> ModelError:
    """`parameters` are the names of those in the request."""
    status, words = status_of(error, prompt), _words(error)
    named = frozenset(p for p in parameters if re.search(_OTHER_NAMES.get(p, rf"\b{re.escape(p)}\b"), words))

    def message(what: str, advice: str) -> str:
        return f"The model {model} {what} ({', '.join(_details(error))}). {advice}."

    if status == 413 or _TOO_LONG.search(words):
        return TooLongError(message("was sent more than its context holds", "Send shorter texts"))
    if status < 500 and _FILTERED.search(words):
        advice = "The same text will fail again, unless the filter's settings change"
        return FilteredError(message("was kept from answering by the provider's content filter", advice))
    if 400 <= status < 500 and status not in (401, 402, 404, 408, 409, 429):
        named = named if status in (400, 422) else frozenset()
        suspects = " and ".join(sorted(named)) or "its name, its parameters, api_key and the account's credit"
        advice = f"Check {suspects}; LITELLM_LOG=DEBUG shows the whole exchange"
        refused = RefusedError(message("refused the request", advice))
        refused.status, refused.parameters = status, named
        return refused
    what, advice = {
        401: ("refused the key", "Check api_key"),
        402: ("is out of credit", "Add credit to the provider's account, or raise its spending limit"),
        404: ("was not found", "Check model and api_base, and whether the model has been retired"),
        408: (f"did not answer within {timeout:g} s", "Raise timeout"),
        429: ("is over its rate limit", "Lower requests_per_minute or max_concurrency"),
    }.get(status, ("could not be reached, or failed", "Check api_base and the server"))
    unavailable = ModelUnavailableError(message(what, advice))
    unavailable.status = status
    return unavailable


async def blamed(refusal: RefusedError, harmless: Awaitable[object]) -> ModelError:
    """Find out whose fault a refusal is, by a request with a harmless text.

    With one status, and in words of its own, a provider refuses a text, a key, a model's name or an account
    with no credit. Only in the first case does it answer another text.
    """
    try:
        await harmless
    except RefusedError as error:
        unavailable = ModelUnavailableError(f"{error} It refuses a harmless text too.")
        unavailable.status = error.status
        return unavailable
    return refusal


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
