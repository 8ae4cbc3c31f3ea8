"""The MCP tools, with the SDK's own client."""

import asyncio
import os
import sys

import httpx2
import jwt
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.service.conftest import SECRET, bearer, post, values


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
