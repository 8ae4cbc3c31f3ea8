"""Loopback servers that speak the APIs of six providers, and refuse what each documents that it refuses.

They share one scripted model. If it is offered the tool `weather` and may use it, it thinks and calls that.
Otherwise it answers with `reply`. A server reads a request as a `Question`, and writes its own form.
"""

import json
from dataclasses import dataclass, field

from aiohttp import web

from flink_memory.models.tokens import count_tokens
from tests.support.model_server import ModelServer

THOUGHT, SIGNATURE, CALL = "The weather decides.", "c2lnbmVk", "call_1"
ARGUMENTS = {"town": "Graz"}


class Refused(Exception):
    def __init__(self, message, status=400, **details):
        self.message, self.status, self.details = message, status, details


def require(condition, message, **details):
    if not condition:
        raise Refused(message, **details)


@dataclass
class Question:
    tools: list = field(default_factory=list)
    schema: dict | None = None
    has_result: bool = False


def objects_in(schema):
    if schema.get("type") == "object":
        yield schema
    for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from objects_in(part)


def in_grammar(value, schema):
    """What is left of a value if fields can only be written in the schema's order."""
    if isinstance(value, list):
        return [in_grammar(item, schema["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    names, kept = list(schema["properties"]), {}
    for name, part in value.items():
        if name in names:
            kept[name] = in_grammar(part, schema["properties"][name])
            del names[: names.index(name) + 1]
    return kept


class Provider(ModelServer):
    """`failure`, if it is set, answers every request. `refusals` counts the requests that broke a rule."""

    routes = "/{route:.*}"
    #: Whether a schema binds all that the model writes, so that it cannot call a tool.
    schema_stops_tools = False
    arguments = {"api_key": "key"}  # noqa: RUF012
    path = ""

    def __init__(self, reply="Hello"):
        super().__init__()
        self.reply, self.failure, self.refusals = reply, None, 0

    @property
    def options(self):
        return {"api_base": self.url.removesuffix("/v1") + self.path, **self.arguments}

    async def _handle(self, request):
        self.requests.append(body := await request.json())
        try:
            if self.failure:
                raise self.failure
            question = self.read(body, request.path)
        except Refused as refused:
            self.refusals += 1
            return web.json_response(self.error(refused), status=refused.status)
        bound = question.schema and self.schema_stops_tools
        if "weather" in question.tools and not question.has_result and not bound:
            return web.json_response(self.write(None, body))
        reply = in_grammar(self.reply, question.schema) if question.schema else self.reply
        return web.json_response(self.write(reply if isinstance(reply, str) else json.dumps(reply), body))


class OpenAI(Provider):
    """The Chat Completions API, with a reasoning model."""

    path = "/v1"

    def read(self, body, path):
        require(
            body.get("temperature", 1) == 1,
            "Unsupported value: 'temperature' does not support 0 with this model.",
            code="unsupported_value",
            param="temperature",
        )
        require("max_tokens" not in body, "Use 'max_completion_tokens'.", param="max_tokens")
        question = self._question(body)
        if question.schema and body["response_format"]["json_schema"].get("strict"):
            self._check_strict(question.schema)
        return question

    def _question(self, body):
        return Question(
            [tool["function"]["name"] for tool in body.get("tools", [])],
            body.get("response_format", {}).get("json_schema", {}).get("schema"),
            body["messages"][-1]["role"] == "tool",
        )

    def _check_strict(self, schema):
        for one in objects_in(schema):
            closed = one.get("additionalProperties") is False and set(one["required"]) == set(
                one["properties"]
            )
            require(closed, "Invalid schema for response_format.", param="response_format")

    def write(self, text, body):
        call = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
        calls = {} if text else {"tool_calls": [{"id": CALL, "type": "function", "function": call}]}
        message = {"role": "assistant", "content": text, **calls}
        choice = {"index": 0, "message": message, "finish_reason": "stop" if text else "tool_calls"}
        return {"id": "1", "object": "chat.completion", "model": body["model"], "choices": [choice]}

    def error(self, refused):
        return {"error": {"message": refused.message, "type": "invalid_request_error", **refused.details}}


class OpenAIResponses(OpenAI):
    """The Responses API, to which litellm sends some of OpenAI's models."""

    def read(self, body, path):
        require(path.endswith("/responses"), "This model needs the Responses API.", status=404)
        require("temperature" not in body, "Unsupported parameter: 'temperature'.", param="temperature")
        kinds = [item.get("type") for item in body["input"]]
        if "function_call" in kinds:
            before = body["input"][: kinds.index("function_call")]
            require(any(item.get("encrypted_content") == SIGNATURE for item in before), "No reasoning item.")
        form = body.get("text", {}).get("format", {})
        if form.get("strict"):
            self._check_strict(form["schema"])
        tools = [tool["name"] for tool in body.get("tools", [])]
        return Question(tools, form.get("schema"), "function_call_output" in kinds)

    def write(self, text, body):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        answer = [
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        ]
        call = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
            {"type": "function_call", "id": "fc_1", "call_id": CALL, "name": "weather"}
            | {"arguments": json.dumps(ARGUMENTS), "status": "completed"},
        ]
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        return head | {"status": "completed", "output": answer if text else call, "usage": usage}


class VLLM(OpenAI):
    schema_stops_tools = True

    def read(self, body, path):
        return self._question(body)


class Anthropic(Provider):
    """The Messages API, with a model that thinks."""

    def read(self, body, path):
        require("temperature" not in body, "`temperature` is deprecated for this model.")
        require(body.get("max_tokens"), "max_tokens: Field required")
        blocks = [block for message in body["messages"] for block in message["content"]]
        require(
            all(b["text"] for b in blocks if b["type"] == "text"), "text content blocks must be non-empty"
        )
        if has_result := blocks[-1]["type"] == "tool_result":
            first = body["messages"][-2]["content"][0]
            require(first.get("signature") == SIGNATURE, "Expected `thinking` or `redacted_thinking`.")
            require(body.get("tools"), "Requests which include `tool_use` blocks must define `tools`.")
        form = body.get("output_format") or body.get("output_config", {}).get("format") or {}
        for one in objects_in(form.get("schema", {})):
            require(one.get("additionalProperties") is False, "output_format.schema must be closed.")
        return Question([tool["name"] for tool in body.get("tools", [])], form.get("schema"), has_result)

    def write(self, text, body):
        call = [
            {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
            {"type": "tool_use", "id": CALL, "name": "weather", "input": ARGUMENTS},
        ]
        return {"id": "1", "type": "message", "role": "assistant", "model": body["model"]} | {
            "content": [{"type": "text", "text": text}] if text else call,
            "stop_reason": "end_turn" if text else "tool_use",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def error(self, refused):
        kind = refused.details.get("code", "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": refused.message}}


class Gemini(Provider):
    def read(self, body, path):
        config, parts = body.get("generationConfig", {}), [p for c in body["contents"] for p in c["parts"]]
        tools = [f["name"] for tool in body.get("tools", []) for f in tool["function_declarations"]]
        require(
            not (tools and config.get("response_mime_type") == "application/json"),
            "Function calling with a response mime type: 'application/json' is unsupported",
        )
        require(all(part.get("text") != "" for part in parts), "The request must have a text parameter.")
        for part in (part for part in parts if "function_call" in part):
            require(
                part.get("thoughtSignature") == SIGNATURE, "Function call is missing a thought_signature."
            )
        return Question(tools, config.get("response_json_schema"), "function_response" in parts[-1])

    def write(self, text, body):
        call = {"functionCall": {"name": "weather", "args": ARGUMENTS}, "thoughtSignature": SIGNATURE}
        content = {"role": "model", "parts": [{"text": text} if text else call]}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
        return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}

    def error(self, refused):
        status = refused.details.get("code", "INVALID_ARGUMENT")
        return {"error": {"code": refused.status, "message": refused.message, "status": status}}


class Bedrock(Provider):
    """The Converse API with Amazon Nova, where a schema can only be a tool that the model is made to call."""

    schema_stops_tools = True
    arguments = {"aws_access_key_id": "id", "aws_secret_access_key": "key", "aws_region_name": "us-east-1"}  # noqa: RUF012

    def read(self, body, path):
        blocks = [block for message in body["messages"] for block in message["content"]]
        tools = {t["toolSpec"]["name"]: t["toolSpec"] for t in body.get("toolConfig", {}).get("tools", [])}
        require(body["messages"][0]["role"] == "user", "A conversation must start with a user message.")
        require(all(block.get("text", "x").strip() for block in blocks), "The text field is blank.")
        require(tools or not any("toolUse" in b for b in blocks), "The toolConfig field must be defined.")
        for tool in tools.values():
            top = set(tool["inputSchema"]["json"])
            require(top <= {"type", "properties", "required"}, "Malformed input request.")
        schema = tools[forced]["inputSchema"]["json"] if (forced := self._forced(body)) else None
        return Question(list(tools), schema, "toolResult" in blocks[-1])

    def _forced(self, body):
        return body.get("toolConfig", {}).get("toolChoice", {}).get("tool", {}).get("name")

    def write(self, text, body):
        name, given = (self._forced(body), json.loads(text)) if self._forced(body) else ("weather", ARGUMENTS)
        calls = not text or self._forced(body)
        block = {"toolUse": {"toolUseId": CALL, "name": name, "input": given}} if calls else {"text": text}
        return {
            "output": {"message": {"role": "assistant", "content": [block]}},
            "stopReason": "tool_use" if calls else "end_turn",
            "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        }

    def error(self, refused):
        return {"message": refused.message}


class Ollama(Provider):
    """`cut` counts the prompts that did not fit the context, of which a real server says nothing."""

    schema_stops_tools = True
    arguments = {}  # noqa: RUF012
    cut = 0

    def read(self, body, path):
        require(path == "/api/chat", "not found", status=404)
        tokens = sum(count_tokens(message.get("content") or "") for message in body["messages"])
        self.cut += tokens > body["options"].get("num_ctx", 4096)
        if has_result := body["messages"][-1]["role"] == "tool":
            require(body["messages"][-2].get("thinking") == THOUGHT, "The model's thinking was left out.")
        tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        return Question(tools, body.get("format"), has_result)

    def write(self, text, body):
        call = {
            "thinking": THOUGHT,
            "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}],
        }
        message = {"role": "assistant", "content": text or "", **({} if text else call)}
        counts = {"prompt_eval_count": 1, "eval_count": 1}
        return {"model": body["model"], "message": message, "done": True, "done_reason": "stop", **counts}

    def error(self, refused):
        return {"error": refused.message}
