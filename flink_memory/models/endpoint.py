"""Calls through litellm: its quiet import, limits and retries."""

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
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt
from tenacity.wait import wait_exponential, wait_random

from flink_memory.errors import ConfigError
from flink_memory.loop import abandon, after_fork
from flink_memory.models.base import number, whole
from flink_memory.models.hub import require
from flink_memory.models.providers.failures import explained, status_of

log = logging.getLogger(__name__)

#: The longest pause between two tries, in seconds, whatever the server asks for.
MAX_PAUSE = 60
_PRICES = ("input_cost_per_token", "output_cost_per_token")
#: The providers' numeric arguments, which are text when they come from the environment.
_WHOLE = ("max_tokens", "max_completion_tokens", "n", "seed", "top_k", "num_ctx")
_REAL = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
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
            require("litellm")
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
                "ignore", r"Items? .* on TypedDict class .* `ReadOnly`|Pydantic serializer"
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
    # A call to Gemini registers the hook "cache", which does nothing without a cache.
    hooked = any(hook != "cache" for name in hooks for hook in getattr(_library, name, ()))
    return hooked or bool(_library.cache or _library.max_budget)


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
        if api_base and re.match(r"https?://[^/]*@", str(api_base)):
            raise ConfigError(
                "api_base cannot hold a user and a password. Send them as a header, as in "
                "extra_headers: {Authorization: Basic ...}."
            )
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
        parameters |= {name: number(name, parameters[name]) for name in _PRICES if name in parameters}
        texts = {name: given for name, given in parameters.items() if isinstance(given, str)}
        parameters |= {name: whole(name, texts[name], least=-1) for name in _WHOLE if name in texts}
        parameters |= {name: number(name, texts[name], least=-2) for name in _REAL if name in texts}
        self.arguments = {"model": model, "timeout": self.timeout, "max_retries": 0, **parameters}
        self.arguments |= {k: str(v).strip() for k, v in (("api_base", api_base), ("api_key", api_key)) if v}
        self.ready = False
        self._found: list[str] = []

    @functools.cached_property
    def provider(self) -> str:
        try:
            named = self.arguments.get("custom_llm_provider")
            return _litellm().get_llm_provider(self.model, named, self.arguments.get("api_base"))[1]
        except _litellm().BadRequestError:
            raise ConfigError(
                f"litellm knows no provider for the model {self.model!r}. Write provider/model, as in "
                "openai/gpt-6-luna or ollama_chat/llama3.2. Any OpenAI-compatible server is openai/NAME "
                "with api_base."
            ) from None

    @property
    def listed(self) -> dict[str, Any]:
        """What litellm's table says of the model. It is empty for a model that the table lacks."""
        table = _litellm().model_cost
        entry = table.get(self.model) or table.get(self.model.partition("/")[2]) or {}
        return entry if entry.get("litellm_provider") == self.provider else {}

    @functools.cached_property
    def prices(self) -> tuple[float, float]:
        """In US dollars, of a token of the prompt and of one of the reply: as given, or else as listed."""
        known = ({} if self._own_server() else self.listed) | self.arguments
        prompt, reply = (known.get(name) or 0 for name in _PRICES)
        return prompt, reply

    def warn(self, lack: str) -> None:
        """Log what the model has turned out to lack, and keep it for `advice`."""
        log.warning("The model %s %s.", self.model, lack)
        self._found.append(f"it {lack}")

    def advice(self) -> list[str]:
        retired = self.listed.get("deprecation_date")
        return [
            *self._found,
            *([f"its provider retires it on {retired}, so choose another"] if retired else []),
        ]

    def check(self) -> None:
        """Importing litellm takes seconds, so a well-known provider with a key or address passes without."""
        provider, slash, _ = self.model.partition("/")
        if not (slash and provider in _WELL_KNOWN and self._has_access(provider)):
            self._check_with_litellm()

    def _has_access(self, provider: str) -> bool:
        return bool({"api_key", "api_base"} & set(self.arguments) or os.getenv(f"{provider.upper()}_API_KEY"))

    def _check_with_litellm(self) -> None:
        if self.provider in ("bedrock", "sagemaker", "vertex_ai", "azure"):
            return  # These also take credentials from the machine's identity.
        if {"api_key", "api_base"} & set(self.arguments) or self._own_server():
            return
        missing = _litellm().validate_environment(self.model)["missing_keys"]
        if keys := [name for name in missing if name.endswith("_KEY")]:
            raise ConfigError(f"The model {self.model} needs a key. Set {' or '.join(keys)}, or api_key.")

    def _own_server(self) -> bool:
        base = self.arguments.get("api_base") or os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")
        return bool(base) and self.provider == "openai"

    async def prepare(self) -> None:
        if self.ready:
            return
        await asyncio.to_thread(_litellm)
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

    async def call(self, function: str, request: dict[str, Any], without: Collection[str] = ()) -> Any:
        """Call litellm. The caller holds a slot, and keeps it while pausing, which eases the load."""
        await self.prepare()
        arguments = {name: value for name, value in (self.arguments | request).items() if name not in without}
        retrying = AsyncRetrying(
            stop=stop_after_attempt(self.tries), retry=retry_if_exception(_passing), wait=_pause, reraise=True
        )
        with self.translated(arguments):
            return await retrying(self._try, function, arguments)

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
    def translated(self, arguments: Mapping[str, Any]) -> Any:
        """Raise our errors in place of litellm's. `arguments` are the request's."""
        try:
            yield
        except Exception as error:
            parameters = set(arguments) - {"model", "messages", "input", "timeout", "max_retries"}
            prompt = str(arguments.get("messages") or arguments.get("input"))
            raise explained(error, self.model, self.timeout, parameters, prompt) from None


async def _disconnect() -> None:
    clients = _library.in_memory_llm_clients_cache
    for client in list(clients.cache_dict.values()):
        if asyncio.iscoroutinefunction(close := getattr(client, "close", None)):
            await close()
    clients.flush_cache()


def _passing(error: BaseException) -> bool:
    return (status := status_of(error)) in (408, 409, 429) or status >= 500


_back_off = wait_exponential(0.5, max=MAX_PAUSE / 2) + wait_random(0, 0.5)


def _pause(state: RetryCallState) -> float:
    """As long as the server's Retry-After asks, or else twice as long as last time."""
    error = state.outcome.exception() if state.outcome else None
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    asked = _library.utils._get_retry_after_from_exception_header(headers) if headers else None
    return min(asked, MAX_PAUSE) if asked and asked > 0 else _back_off(state)
