"""Chat and embedding models of any provider that litellm knows."""

from __future__ import annotations

import asyncio
import copy
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from flink_memory.errors import ModelError
from flink_memory.loop import on_loop
from flink_memory.models.base import model_name, whole
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.endpoint import Endpoint
from flink_memory.models.messages import REASONING, ChatMessage, MessageRole, as_message, with_speaker
from flink_memory.models.providers.failures import RefusedError, TooLongError, blamed
from flink_memory.models.providers.input_types import input_types
from flink_memory.models.providers.requests import OLLAMA_CONTEXT, ChatRequests
from flink_memory.models.surrogates import well_formed_values

#: Providers refuse a request with any other `name`.
_ACCEPTED_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class LiteLLMChatModel(ChatModel):
    """A chat model of any provider that litellm knows. A job file calls it `litellm`.

    The limits apply to each object, and each subtask has its own, so divide a provider's quota by the job's
    parallelism. Errors leave out the provider's message, which may quote the prompt.

    Args:
        model: `provider/model`, such as `"openai/gpt-6-luna"`. Any OpenAI-compatible server is
            `"openai/NAME"` with `api_base`.
        api_base: The server's address. The default is the provider's.
        api_key: The API key. The default comes from the provider's environment variable.
        max_concurrency: The most requests at once.
        requests_per_minute: A limit on the rate, spread evenly over the minute. By default there is none.
        timeout: How long one attempt may take, in seconds.
        max_retries: How many more attempts follow a time-out, a lost connection, or a status of 409, 429 or
            500 and above. The pauses double, or follow `Retry-After` up to 60 seconds.
        small: Whether this is a small model, which extracts only declared attributes. By default it is not.
        judge: For a small model, an entailment model that checks what it extracts, such as
            `"MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"`. It runs in this process, and needs
            the `local` extra. By default there is none, and the small model is believed.
        name: The model's name in metrics. The default is `model`.
        context_tokens: How many tokens the server's context holds, to which summaries are fitted. For Ollama
            the default is `num_ctx`, or else 4,096. Other models are taken to have room.
        **parameters: Other arguments of litellm, such as `max_tokens`, which go with every request. If the
            model refuses `temperature`, `top_p` or `top_k`, it is asked without, and a warning is logged.

    Raises:
        ConfigError: An argument is out of range or of the wrong type, or `parameters` holds `messages`,
            `input`, `stream` or `num_retries`.

    Example:
        ```python
        from flink_memory import LiteLLMChatModel

        hosted = LiteLLMChatModel("openai/gpt-6-luna", requests_per_minute=500)
        own_server = LiteLLMChatModel("openai/my-model", api_base="http://localhost:8000/v1")
        ```
    """

    def __init__(
        self,
        model: str,
        api_base: str | None = None,
        api_key: str | None = None,
        max_concurrency: int = 256,
        requests_per_minute: float | None = None,
        timeout: float = 60,
        max_retries: int = 3,
        *,
        small: bool | None = None,
        judge: str | None = None,
        name: str | None = None,
        context_tokens: int | None = None,
        **parameters: Any,
    ) -> None:
        self.model = model_name(model, "openai/gpt-6-luna")
        super().__init__(name=name or self.model, small=small, judge=judge)
        self._endpoint = Endpoint(
            self.model,
            api_base,
            api_key,
            max_concurrency,
            requests_per_minute,
            timeout,
            max_retries,
            parameters,
        )
        self._requests = ChatRequests(self._endpoint)
        self.max_tokens = parameters.get("max_tokens") or parameters.get("max_completion_tokens")
        if context_tokens is not None:
            self.context_tokens = whole("context_tokens", context_tokens)
        elif self.model.startswith("ollama") or ":11434" in (api_base or ""):
            self.context_tokens = whole("num_ctx", parameters.get("num_ctx", OLLAMA_CONTEXT))

    def check(self) -> None:
        self._endpoint.check()
        super().check()

    def advice(self) -> list[str]:
        return self._endpoint.advice()

    def _prices(self) -> tuple[float, float]:
        return self._endpoint.prices

    @on_loop
    async def aprepare(self) -> None:
        await self._endpoint.prepare()
        await super().aprepare()

    @on_loop
    async def aclose(self) -> None:
        await self._endpoint.close()

    async def achat(
        self,
        messages: Sequence[ChatMessage],
        *,
        schema: dict[str, Any] | None = None,
        tools: list[dict[str, Any]] | None = None,
        max_tokens: int | None = None,
    ) -> ChatMessage:
        request: dict[str, Any] = {"messages": [_turn(message) for message in messages]}
        request |= {name: given for name, given in (("tools", tools), ("max_tokens", max_tokens)) if given}
        async with self._endpoint.slots:
            response = await self._requests.send(request, schema)
        if not response.choices:
            raise ModelError(f"The model {self.model} answered with no message.")
        choice = response.choices[0]
        fields = choice.message.model_dump(exclude_none=True, warnings=False)
        reply = as_message({**fields, "role": "assistant"})
        reply.extra_args |= {"finish_reason": choice.finish_reason, **_usage(response)}
        return reply

    async def astream(self, messages: Sequence[ChatMessage]) -> AsyncIterator[str]:
        endpoint = self._endpoint
        async with endpoint.slots:
            request = {"messages": [_turn(message) for message in messages], "stream": True}
            chunks = await self._requests.send(request | {"stream_options": {"include_usage": True}})
            try:
                with endpoint.translated(request):
                    while chunk := await asyncio.wait_for(anext(chunks, None), endpoint.timeout):
                        self._count_tokens(*_usage(chunk).values())
                        if chunk.choices and chunk.choices[0].delta.content:
                            yield chunk.choices[0].delta.content
            finally:
                if hasattr(chunks, "aclose"):
                    await chunks.aclose()


def _turn(message: ChatMessage) -> dict[str, Any]:
    extra, text = message.extra_args, with_speaker(message)
    turn: dict[str, Any] = {"role": message.role.value, "content": text}
    if attachments := extra.get("other_parts"):
        turn["content"] = [{"type": "text", "text": text}, *attachments] if text else attachments
    if message.role != MessageRole.TOOL and _ACCEPTED_NAME.fullmatch(message.name or ""):
        turn["name"] = message.name
    if message.tool_calls:
        turn |= {"content": turn["content"] or None, "tool_calls": message.tool_calls}  # Some refuse "".
        turn |= {name: extra[name] for name in REASONING if name in extra}
    if "tool_call_id" in extra:
        turn["tool_call_id"] = extra["tool_call_id"]
    return well_formed_values(turn)


def _usage(response: Any) -> dict[str, int]:
    usage = getattr(response, "usage", None)
    return {name: getattr(usage, name, None) or 0 for name in ("prompt_tokens", "completion_tokens")}


class LiteLLMEmbeddingModel(EmbeddingModel):
    """An embedding model of any provider that litellm knows. A job file calls it `litellm`.

    A store records `model`, with `dimensions` and any prefix that you override. After changing one of those,
    move the store with `flink-memory reindex`.

    The models of Cohere, Voyage, NVIDIA and Google are told whether a text is a query or a document, unless
    `parameters` holds `input_type` or `task_type`, or the store's vectors were made without that.

    Args:
        model: `provider/model`, such as `"openai/text-embedding-3-small"`. Any OpenAI-compatible server is
            `"openai/NAME"` with `api_base`.
        api_base: The server's address. The default is the provider's.
        api_key: The API key. The default comes from the provider's environment variable.
        max_concurrency: The most requests at once.
        requests_per_minute: A limit on the rate, spread evenly over the minute. By default there is none.
        timeout: How long one attempt may take, in seconds.
        max_retries: How many more attempts follow a passing failure, as for `LiteLLMChatModel`.
        dimensions: The size of vector to ask the provider for. The default is the model's own.
        batch_size: The most texts in one request.
        max_text_tokens: How much of the start of a text is sent, in estimated tokens. A long text that the
            provider still refuses is halved until it fits.
        query_prefix: What to put before a query. The default is what the model's family was trained with, if
            it is a known one, such as E5 or BGE.
        passage_prefix: What to put before a text that is to be stored. The default is chosen likewise.
        **parameters: Other arguments of litellm, which go with every request.

    Raises:
        ConfigError: An argument is out of range or of the wrong type, or `parameters` holds `messages`,
            `input`, `stream` or `num_retries`.

    Example:
        ```python
        from flink_memory import LiteLLMEmbeddingModel

        embedder = LiteLLMEmbeddingModel("openai/text-embedding-3-small", dimensions=512)
        assert embedder.name == "openai/text-embedding-3-small (dimensions=512)"
        ```
    """

    def __init__(
        self,
        model: str,
        api_base: str | None = None,
        api_key: str | None = None,
        max_concurrency: int = 8,
        requests_per_minute: float | None = None,
        timeout: float = 60,
        max_retries: int = 3,
        *,
        dimensions: int | None = None,
        batch_size: int = 64,
        max_text_tokens: int = 4000,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        **parameters: Any,
    ) -> None:
        self.model = model_name(model, "openai/text-embedding-3-small")
        if dimensions is not None:
            parameters["dimensions"] = whole("dimensions", dimensions)
        self._identify(self.model, parameters.get("dimensions"), query_prefix, passage_prefix)
        self._endpoint = Endpoint(
            self.model,
            api_base,
            api_key,
            max_concurrency,
            requests_per_minute,
            timeout,
            max_retries,
            parameters,
        )
        types = input_types(self.model)
        self._types = types if types and types.parameter not in parameters else None
        self.max_concurrency = self._endpoint.concurrency
        self.batch_size = whole("batch_size", batch_size)
        self.max_text_tokens = whole("max_text_tokens", max_text_tokens)

    def check(self) -> None:
        self._endpoint.check()

    def advice(self) -> list[str]:
        return self._endpoint.advice()

    def _prices(self) -> tuple[float, float]:
        return self._endpoint.prices

    @on_loop
    async def aprepare(self) -> None:
        await self._endpoint.prepare()

    @on_loop
    async def aclose(self) -> None:
        await self._endpoint.close()

    @property
    def vectors_name(self) -> str:
        return f"{self.name} (with input types)" if self._types and self._types.document else self.name

    def for_store(self, vectors_name: str) -> EmbeddingModel | None:
        if vectors_name != self.name or self.vectors_name == self.name:
            return super().for_store(vectors_name)
        untyped = copy.copy(self)
        untyped.metrics, untyped._types = self.metrics, None
        for own in ("_batchers", "_cache"):
            vars(untyped).pop(own, None)
        return untyped

    @property
    def _tells_queries_apart(self) -> bool:
        return self._types is not None

    async def _encode(self, texts: list[str], query: bool = False) -> list[list[float]]:
        # Providers refuse an empty text.
        request: dict[str, Any] = {"input": [text or " " for text in texts]}
        if self._types and (kind := self._types.query if query else self._types.document):
            request[self._types.parameter] = kind
        try:
            async with self._endpoint.slots:
                response = await self._call_provider(request)
        except (TooLongError, RefusedError):
            # Servers have no common way to say "too long", and their limits differ.
            if len(texts) > 1 or len(texts[0]) < 256:
                raise
            return await self._encode([texts[0][: len(texts[0]) // 2]], query)
        self._count_tokens(_usage(response)["prompt_tokens"])
        return [row["embedding"] for row in sorted(response.data, key=lambda row: row["index"])]

    async def _call_provider(self, request: dict[str, Any]) -> Any:
        try:
            return await self._endpoint.call("aembedding", request)
        except RefusedError as refusal:
            harmless = self._endpoint.call("aembedding", request | {"input": ["Hello"]})
            raise await blamed(refusal, harmless) from None
