"""The MCP tools, with the SDK's own client."""

import asyncio
import os
import sys

import httpx2
import jwt
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from flink_memory import InputError
from flink_memory.service.access import Origins
from tests.service.conftest import SECRET, bearer, post, serving, values


async def converse(server):
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        assert len(tools) == 7 and not any(
            "key" in " ".join(tool.input_schema["properties"]) for tool in tools
        )
        saved = await client.call_tool("save_memory", {"attribute": "city", "value": "Graz", "key": "other"})
        if saved.is_error:
            return saved.content[0].text
        [fact] = saved.structured_content["ids"]
        await client.call_tool("correct_memory", {"id": fact, "value": "Linz"})
        assert (await client.call_tool("delete_memory", {"id": "none"})).is_error
        assert "Linz" in (await client.call_tool("get_context", {"query": "city"})).content[0].text
        found = await client.call_tool("search_memories", {"query": "city"})
        return [memory["text"] for memory in found.structured_content["memories"]]


async def over_http(api, headers):
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        return await converse(streamable_http_client(f"{api.base_url}/mcp", http_client=http))


def test_over_stdio_the_key_is_the_commands(api, served_job):
    arguments = ["-m", "flink_memory", "mcp", str(served_job.path), "ada"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    assert (
        asyncio.run(converse(server)) == values(post(api, "get", key="ada", set="profile")) == ["city: Linz"]
    )
    assert values(post(api, "get", key="other", set="profile")) == []


@pytest.mark.parametrize(
    ("key", "headers"),
    [
        (["acme", 1], bearer(jwt.encode({"key": ["acme", 1]}, SECRET))),
        ("Łucja", bearer(SECRET) | {"Memory-Key": "%C5%81ucja"}),
        (7, bearer(SECRET) | {"Memory-Key": "7", "Memory-Key-Type": "int"}),
        (["acme", 2], bearer(SECRET) | {"Memory-Key": '["acme",2]', "Memory-Key-Type": "tuple"}),
        ('"bo"', bearer(SECRET) | {"Memory-Key": '"bo"', "Memory-Key-Type": "text"}),
    ],
)
def test_over_http_the_key_is_the_tokens_or_a_headers(api, key, headers):
    assert (
        asyncio.run(over_http(api, headers))
        == values(post(api, "get", key=key, set="profile"))
        == ["city: Linz"]
    )


def test_a_connection_cannot_go_beyond_its_token(api):
    reader = bearer(jwt.encode({"key": "bo", "read_only": True}, SECRET))
    assert "read-only" in asyncio.run(over_http(api, reader))
    assert api.post("/mcp", json={}, headers=reader | {"Memory-Key": "ada"}).status_code == 403
    assert "Memory-Key" in api.post("/mcp", json={}).json()["message"]


def test_a_headers_key_that_is_written_as_json_needs_its_type(api):
    for key in ('["acme",2]', '"bo"'):
        assert "Memory-Key-Type" in api.post("/mcp", json={}, headers={"Memory-Key": key}).json()["message"]


def ask(api, method, headers=(), **params):
    version = "2026-07-28"
    meta = {"protocolVersion": version, "clientCapabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
    usual = {"Accept": "application/json, text/event-stream", "Memory-Key": "ada"}
    return api.post(
        "/mcp",
        headers=usual | {"MCP-Protocol-Version": version, "Mcp-Method": method} | dict(headers),
        json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
    )


def test_only_the_pages_of_this_machine_and_of_named_sites_are_answered(served_job):
    allowed = ["http://localhost:6274", "http://127.0.0.1", "http://[::1]:80", "https://chat.example"]
    foreign = ["https://other.example", "http://chat.example", "http://localhost.example", "null", ""]
    with serving(served_job, "--allow-origin", "https://Chat.example:443/") as api:
        assert {ask(api, "tools/list", {"Origin": origin}).status_code for origin in allowed} == {200}
        assert {ask(api, "tools/list", {"Origin": origin}).status_code for origin in foreign} == {403}
        rebound = {"Origin": "http://other.example", "Host": "other.example", "Authorization": ""}
        assert "--allow-origin" in ask(api, "tools/list", rebound).json()["message"]
        for origin in allowed + foreign:
            readable_by = origin if origin in allowed else None
            asking = {"Origin": origin, "Authorization": "", "Access-Control-Request-Method": "POST"}
            asking["Access-Control-Request-Headers"] = names = "authorization,mcp-method,memory-key"
            preflight = api.options("/mcp", headers=asking)
            assert preflight.is_success == (origin in allowed)
            assert preflight.headers["Access-Control-Allow-Headers"] == names
            no_token = ask(api, "tools/list", {"Origin": origin, "Authorization": ""})
            assert no_token.status_code == (401 if origin in allowed else 403)
            for answer in (preflight, no_token, ask(api, "tools/list", {"Origin": origin})):
                assert answer.headers.get("Access-Control-Allow-Origin") == readable_by
            assert "Access-Control-Allow-Origin" not in api.options("/v1/add", headers=asking).headers
    for wrong in ("*", "chat.example", "https://*.example", "https://chat.example/page"):
        with pytest.raises(InputError, match="not an origin"):
            Origins([wrong])


def test_no_client_is_left_listening_for_what_never_comes(api):
    assert ask(api, "server/discover").json()["result"]["capabilities"]["tools"] == {"listChanged": False}
    refusal = ask(api, "subscriptions/listen", notifications={"toolsListChanged": True}).json()
    assert refusal["error"]["code"] == -32601
    stream = api.get("/mcp", headers={"Accept": "text/event-stream", "Memory-Key": "ada"})
    assert (stream.status_code, stream.headers["Allow"]) == (405, "POST")
