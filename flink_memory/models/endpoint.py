"""Calls through litellm: its quiet import, limits, retries, and errors that say what to do."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib
import logging
import os
import re
import threading
import uuid
import warnings
from datetime import datetime
from typing import Any

from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt
from tenacity.wait import wait_exponential, wait_random

from flink_memory.errors import ConfigError, ModelError, ModelUnavailableError
from flink_memory.loop import abandon, after_fork
from flink_memory.models.base import number, whole

#: The longest pause between two tries, in seconds, whatever the server asks for.
MAX_PAUSE = 60
_WELL_KNOWN = ("openai", "anthropic", "gemini", "mistral", "groq", "openrouter", "ollama_chat", "hosted_vllm")

_importing = threading.Lock()
_library: Any = None


def _leave_connections() -> None:
    """A forked process that used its parent's connections could read the answers to another's prompts."""
    global _importing
    _importing = threading.Lock()
    if _library is not None:
        abandon(dict(_library.in_memory_llm_clients_cache.cache_dict))
        _library.in_memory_llm_clients_cache.flush_cache()


os.register_at_fork(after_in_child=_leave_connections)


def _litellm() -> Any:
    """Import litellm so that it fetches nothing, reads no .env file, and logs no prompt."""
    global _library
    with _importing:
        if _library is None:
            for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS"):
                os.environ.setdefault(f"LITELLM_LOCAL_{table}", "True")
            os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
            library: Any = importlib.import_module("litellm")
            # Otherwise the first call would import this, on the loop.
            importlib.import_module("openai.resources")
            # For embeddings, litellm reads max_retries=0 as this default, and would multiply our retries.
            library.DEFAULT_MAX_RETRIES = 0
            library.telemetry = False
            library.suppress_debug_info = True
            library.disable_hf_tokenizer_download = True
            if "LITELLM_LOG" not in os.environ:
                logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
            for name in ("openai", "httpx", "httpx2"):
                if not logging.getLogger(name).level:
                    logging.getLogger(name).setLevel(logging.WARNING)
            # Pydantic warns about litellm's own types, and may quote a reply as it does.
            warnings.filterwarnings(
                "ignore", r"Item .* on TypedDict class 'ChatCompletion|Pydantic serializer"
            )
            _library = library
    return _library


@functools.cache
def _blank_record() -> Any:
    """A record of a call that neither prices nor reports it, which is much of litellm's work on a call."""
    from litellm.litellm_core_utils.litellm_logging import Logging

    def nothing(*arguments: Any, **options: Any) -> None:
        return None

    async def anothing(*arguments: Any, **options: Any) -> None:
        return None

    skipped = ("response_cost_calculator", "_response_cost_calculator", "success_handler")
    return type("Logging", (Logging,), {**dict.fromkeys(skipped, nothing), "async_success_handler": anothing})


def _has_listeners() -> bool:
    """Whether the application has asked litellm for callbacks, a cache or a budget."""
    hooks = ("callbacks", "input_callback", "success_callback", "failure_callback", "_async_success_callback")
    return any(getattr(_library, name, None) for name in (*hooks, "cache", "max_budget"))


class RefusedError(ModelError):
    """The provider found fault with this request."""


class TooLongError(ModelError):
    """The request does not fit the model's context."""


class Endpoint:
    """A provider's model, with its limits and retries."""

    #: How many endpoints are in use. litellm shares its connections among them all.
    _open = 0

    def __init__(
        self,
        model: str,
        api_base: str | None,
        api_key: str | None,
        max_concurrency: int,
        requests_per_minute: float | None,
        timeout: float,
        max_retries: int,
        parameters: dict[str, Any],
    ) -> None:
        if api_base and not re.match(r"https?://\S+$", str(api_base)):
            raise ConfigError("api_base must be an address that starts with http:// or https://.")
        if reserved := sorted({"messages", "input", "stream", "num_retries"} & set(parameters)):
            raise ConfigError(f"{reserved[0]} cannot be set on a model. For retries, set max_retries.")
        self.model = model
        self.timeout = number("timeout", timeout, least=0.001)
        self.tries = whole("max_retries", max_retries, least=0) + 1
        self.concurrency = whole("max_concurrency", max_concurrency)
        self.slots = asyncio.Semaphore(self.concurrency)
        self.limiter: AsyncLimiter | None = None
        after_fork(self, Endpoint._renew_limits)
        if requests_per_minute is not None:
            # At most a second's worth at once: providers enforce their limits over short spans.
            rate = number("requests_per_minute", requests_per_minute, least=0.001) / 60
            self.limiter = AsyncLimiter(max(rate, 1), max(rate, 1) / rate)
        self.arguments = {"model": model, "timeout": self.timeout, "max_retries": 0, **parameters}
        self.arguments |= {k: str(v).strip() for k, v in (("api_base", api_base), ("api_key", api_key)) if v}
        self.ready = False

    def provider(self) -> str:
        try:
            named = self.arguments.get("custom_llm_provider")
            return _litellm().get_llm_provider(self.model, named, self.arguments.get("api_base"))[1]
        except _litellm().BadRequestError:
            raise ConfigError(
                f"litellm knows no provider for the model {self.model!r}. Write provider/model, as in "
                "openai/gpt-4o-mini or ollama_chat/llama3.2. Any OpenAI-compatible server is openai/NAME "
                "with api_base."
            ) from None

    def check(self) -> None:
        """Importing litellm takes seconds, so a well-known provider with a key or address passes without."""
        provider, slash, _ = self.model.partition("/")
        if not (slash and provider in _WELL_KNOWN and self._has_access(provider)):
            self._check_with_litellm()

    def _has_access(self, provider: str) -> bool:
        return bool({"api_key", "api_base"} & set(self.arguments) or os.getenv(f"{provider.upper()}_API_KEY"))

    def _check_with_litellm(self) -> None:
        if self.provider() in ("bedrock", "sagemaker", "vertex_ai", "azure"):
            return  # These also take credentials from the machine's identity.
        if {"api_key", "api_base"} & set(self.arguments) or self._own_server():
            return
        missing = _litellm().validate_environment(self.model)["missing_keys"]
        if keys := [name for name in missing if name.endswith("_KEY")]:
            raise ConfigError(f"The model {self.model} needs a key. Set {' or '.join(keys)}, or api_key.")

    def _own_server(self) -> bool:
        base = self.arguments.get("api_base") or os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")
        return bool(base) and self.provider() == "openai"

    async def prepare(self) -> None:
        await asyncio.to_thread(self._check_with_litellm)
        if self._own_server() and not os.getenv("OPENAI_API_KEY"):
            self.arguments.setdefault("api_key", "none")  # The client insists on one; local servers do not.
        Endpoint._open += not self.ready
        self.ready = True

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no calls under way, and may be in a process that has yet to import litellm."""
        copy = object.__new__(Endpoint)
        vars(copy).update(vars(self), ready=False)
        copy._renew_limits()
        return vars(copy)

    def _renew_limits(self) -> None:
        self.slots = asyncio.Semaphore(self.concurrency)
        self.limiter = self.limiter and AsyncLimiter(self.limiter.max_rate, self.limiter.time_period)

    async def close(self) -> None:
        if self.ready:
            self.ready = False
            Endpoint._open -= 1
            if not Endpoint._open:
                await _disconnect()

    async def call(self, function: str, **arguments: Any) -> Any:
        """Call litellm. The caller holds a slot, and keeps it while pausing, which eases the load."""
        if not self.ready:
            await self.prepare()
        retrying = AsyncRetrying(
            stop=stop_after_attempt(self.tries), retry=retry_if_exception(_passing), wait=_pause, reraise=True
        )
        with self.translated():
            return await retrying(self._try, function, self.arguments | arguments)

    async def _try(self, function: str, arguments: dict[str, Any]) -> Any:
        if self.limiter:
            await self.limiter.acquire()
        if function == "acompletion" and "stream" not in arguments and not _has_listeners():
            record = _blank_record()(
                model=self.model,
                messages=arguments["messages"],
                stream=False,
                call_type=function,
                start_time=datetime.now(),
                litellm_call_id=str(uuid.uuid4()),
                function_id="",
            )
            arguments = arguments | {"litellm_logging_obj": record}
        return await asyncio.wait_for(getattr(_library, function)(**arguments), self.timeout)

    @contextlib.contextmanager
    def translated(self) -> Any:
        """A provider's own message may quote the prompt or the key, so ours replaces it."""
        try:
            yield
        except Exception as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> ModelError:
        status, model = _status(error), f"The model {self.model}"
        if isinstance(error, _library.ContextWindowExceededError) or status == 413:
            return TooLongError(f"{model} was sent more than its context holds. Send shorter texts.")
        if status in (400, 422):
            return RefusedError(
                f"{model} refused the request ({type(error).__name__}). Check its name and parameters; "
                "LITELLM_LOG=DEBUG shows the whole exchange."
            )
        reason = {
            401: "refused the key. Check api_key",
            403: "is not open to this key. Check api_key",
            404: "was not found. Check model and api_base",
            408: f"did not answer within {self.timeout:g} s. Raise timeout",
            429: "is over its rate limit or quota. Lower requests_per_minute or max_concurrency",
        }.get(
            status, f"could not be reached, or failed ({type(error).__name__}). Check api_base and the server"
        )
        unavailable = ModelUnavailableError(f"{model} {reason}.")
        unavailable.status = status
        return unavailable


async def _disconnect() -> None:
    clients = _library.in_memory_llm_clients_cache
    for client in list(clients.cache_dict.values()):
        if asyncio.iscoroutinefunction(close := getattr(client, "close", None)):
            await close()
    clients.flush_cache()


def _status(error: BaseException) -> int:
    return 408 if isinstance(error, asyncio.TimeoutError) else getattr(error, "status_code", None) or 0


def _passing(error: BaseException) -> bool:
    return _status(error) in (408, 409, 429) or _status(error) >= 500


_back_off = wait_exponential(0.5, max=MAX_PAUSE / 2) + wait_random(0, 0.5)


def _pause(state: RetryCallState) -> float:
    """As long as the server's Retry-After asks, or else twice as long as last time."""
    error = state.outcome.exception() if state.outcome else None
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    asked = _library.utils._get_retry_after_from_exception_header(headers) if headers else None
    return min(asked, MAX_PAUSE) if asked and asked > 0 else _back_off(state)
