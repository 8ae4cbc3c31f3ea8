"""A scripted OpenAI-compatible server on loopback: chat, streaming, tools and embeddings.

    with ModelServer(["Hello."], delay=0.2) as server:
        LiteLLMChatModel("openai/scripted", api_base=server.url)

`python -m tests.support.model_server --delay 0.2` runs one in a process of its own, and prints its address.
"""

import argparse
import asyncio
import base64
import json
import re
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from flink_memory.models.messages import ChatMessage
from flink_memory.models.tokens import count_tokens
from flink_memory.testing import HashingEmbedder


@dataclass
class Failure:
    """A reply that is an HTTP error."""

    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


class ModelServer:
    """`replies` is one reply, a list whose last item repeats, or a function of the request's body.

    A reply is text, a `ChatMessage` (for tool calls or a finish reason) or a `Failure`. `reject` sees
    every request's body first, embeddings too, and may return a `Failure`. `requests` holds the bodies,
    `times` their arrivals, and `most_at_once` the peak of concurrent requests.
    """

    routes = "/v1/{route:chat/completions|embeddings}"

    def __init__(self, replies='{"facts": []}', *, delay=0.0, dimensions=64, reject=None, record=True):
        self.replies, self.delay, self.reject, self.record = replies, delay, reject, record
        self.embedder = HashingEmbedder(dimensions)
        self.requests, self.times = [], []
        self.most_at_once = self._at_once = self._turn = 0

    def __enter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post(self.routes, self._handle)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    def __exit__(self, *error):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle(self, request):
        body = await request.json()
        if self.record:
            self.requests.append(body)
            self.last_headers = request.headers
            self.times.append(time.monotonic())
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            await asyncio.sleep(self.delay)
        finally:
            self._at_once -= 1
        reply = self.reject(body) if self.reject else None
        if reply is None and "input" in body:
            return await self._embeddings(body)
        reply = reply or self._next_reply(body)
        if isinstance(reply, Failure):
            error = {"error": {"message": reply.message, "type": "scripted"}}
            return web.json_response(error, status=reply.status, headers=reply.headers)
        if isinstance(reply, str):
            reply = ChatMessage("assistant", reply)
        return await self._completion(request, body, reply)

    def _next_reply(self, body):
        self._turn += 1
        if isinstance(self.replies, list):
            return self.replies[min(self._turn, len(self.replies)) - 1]
        return self.replies(body) if callable(self.replies) else self.replies

    async def _embeddings(self, body):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        embedder = HashingEmbedder(body["dimensions"]) if body.get("dimensions") else self.embedder
        packed = body.get("encoding_format") == "base64"
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist(),
            }
            for index, vector in enumerate(await embedder.avectors(texts))
        ]
        tokens = sum(map(count_tokens, texts))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return web.json_response({"object": "list", "model": body["model"], "data": data, "usage": usage})

    async def _completion(self, request, body, reply):
        read = sum(len(str(message.get("content"))) for message in body["messages"]) // 4 + 1
        written = count_tokens(reply.content)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        reason = reply.extra_args.get("finish_reason", "tool_calls" if reply.tool_calls else "stop")
        head = {"id": "chatcmpl-scripted", "created": int(time.time()), "model": body["model"]}
        if not body.get("stream"):
            message = {"role": "assistant", "content": reply.content, "tool_calls": reply.tool_calls or None}
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return web.json_response(
                {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            )
        deltas = [{"role": "assistant", "content": word} for word in re.findall(r"\S+\s*|\s+", reply.content)]
        deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(reply.tool_calls)]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        for event in [*events, "[DONE]"]:
            await response.write(f"data: {event}\n\n".encode())
        return response


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve one scripted reply until stopped.")
    parser.add_argument("--reply", default='{"facts": []}')
    parser.add_argument("--delay", type=float, default=0.0)
    arguments = parser.parse_args()
    with ModelServer(arguments.reply, delay=arguments.delay, record=False) as server:
        print(server.url, flush=True)
        threading.Event().wait()
