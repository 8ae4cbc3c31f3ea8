"""Fits a chat request to what its provider takes."""

from __future__ import annotations

from typing import Any

import orjson

from flink_memory.models.endpoint import Endpoint
from flink_memory.models.providers.failures import RefusedError, blamed
from flink_memory.models.tokens import count_tokens

#: Ollama's context on most machines, in tokens. It cuts a longer prompt, and says nothing.
OLLAMA_CONTEXT = 4096
_OLLAMA_LARGEST_CONTEXT = 2**17
_REPLY_TOKENS = 1024
#: Reasoning models refuse these, and answer well without them.
_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
#: Elsewhere a schema is refused beside tools, or keeps the model from calling them.
_TOOLS_WITH_SCHEMA = ("openai", "azure", "anthropic")


class ChatRequests:
    """Sends one model's requests, and learns what it lacks: litellm's table lags behind the models."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        #: How many of the ways to ask for JSON the provider lacks, and how many the latest call skipped.
        self._formats_lacking = self._formats_skipped = 0
        self._context = OLLAMA_CONTEXT

    async def send(self, request: dict[str, Any], schema: dict[str, Any] | None = None) -> Any:
        """`request` holds litellm's arguments, which go before the model's own."""
        endpoint = self._endpoint
        await endpoint.prepare()
        if "max_tokens" in request and "max_completion_tokens" in endpoint.arguments:
            request["max_completion_tokens"] = request.pop("max_tokens")
        if endpoint.provider.startswith("ollama") and "num_ctx" not in endpoint.arguments:
            request |= self._ollama_context(endpoint.arguments | request)
        try:
            if schema is None or ("tools" in request and not self._takes_tools_with_schema()):
                return await self._call(request)
            return await self._call_for_json(request, schema)
        except RefusedError as refusal:
            harmless: dict[str, Any] = {"messages": [{"role": "user", "content": "Reply with OK."}]}
            raise await blamed(refusal, self._call(harmless)) from None

    def _takes_tools_with_schema(self) -> bool:
        """A model that litellm does not know is most likely on another server that speaks the same API."""
        return self._endpoint.provider in _TOOLS_WITH_SCHEMA and bool(self._endpoint.listed)

    def _ollama_context(self, request: dict[str, Any]) -> dict[str, int]:
        """It only grows, since Ollama loads the model again for each new size."""
        prompt = orjson.dumps([request["messages"], request.get("tools")], default=str).decode()
        needed = count_tokens(prompt) + int(request.get("max_tokens") or _REPLY_TOKENS)
        while self._context < min(needed, _OLLAMA_LARGEST_CONTEXT):
            self._context *= 2
        return {"num_ctx": self._context} if self._context > OLLAMA_CONTEXT else {}

    async def _call_for_json(self, request: dict[str, Any], schema: dict[str, Any]) -> Any:
        """A format is given up once an error names it, or two calls, one after the other, do without it."""
        described = {"name": "reply", "schema": schema} | ({"strict": True} if is_strict(schema) else {})
        formats: list[dict[str, Any]] = [
            {"response_format": {"type": "json_schema", "json_schema": described}},
            {"response_format": {"type": "json_object"}},
            {},
        ]
        skipped_before, named = self._formats_skipped, True
        for index in range(self._formats_lacking, len(formats)):
            try:
                response = await self._call(request | formats[index])
            except RefusedError as error:
                if not formats[index] or error.status not in (400, 422):
                    raise
                named &= "response_format" in error.parameters
                continue
            self._formats_skipped = index
            # What a provider refuses beside tools, it may well take alone.
            if (
                index > self._formats_lacking
                and (named or index == skipped_before)
                and "tools" not in request
            ):
                self._endpoint.warn("takes no JSON schema, so its replies may be harder to read")
                self._formats_lacking = index
            return response

    async def _call(self, request: dict[str, Any]) -> Any:
        endpoint, refused = self._endpoint, frozenset[str]()
        while True:
            try:
                response = await endpoint.call("acompletion", request, without=refused)
                break
            except RefusedError as error:
                if not (more := error.parameters & _SAMPLING):
                    raise
                refused |= more
        for name in refused:
            if endpoint.arguments.pop(name, None) is not None:
                endpoint.warn(f"refuses {name}, and is asked without: remove that argument")
        return response


def is_strict(schema: Any) -> bool:
    """Whether OpenAI's strict mode takes the schema: each object requires all its fields, and has no others.

    Only the plainest keywords pass, because that mode refuses many of the rest.
    """
    if not isinstance(schema, dict) or "type" not in schema:
        return False
    if schema["type"] == "object":
        fields = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(
            fields
        )
        parts, known = fields.values(), {"properties", "required", "additionalProperties"}
    elif schema["type"] == "array":
        closed, parts, known = True, [schema.get("items")], {"items"}
    else:
        closed, parts, known = not {"object", "array"} & set(schema["type"]), [], {"enum"}
    return closed and set(schema) <= {"type", "title", "description", *known} and all(map(is_strict, parts))
