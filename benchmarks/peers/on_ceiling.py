"""Only the model work of an event: embed the message, send the prompt, and embed the fact.

It uses our own batching embedder, our own way into litellm and our settings of the garbage collector, so the
ceiling gains from all their tuning.
"""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict
from datetime import datetime, timezone

from benchmarks.peers import workload
from flink_memory import AgentConfigOptions, LiteLLMChatModel, SentenceTransformerEmbedder
from flink_memory.loop import wait
from flink_memory.memory.extraction.prompts import open_prompt, reply_schema
from flink_memory.memory.types.facts import KnownFact, Statement
from flink_memory.runtime.host import freeze_loaded_objects

#: As many memories as extraction shows to the model.
_SHOWN = 8


async def _serve(settings) -> None:
    embedder = SentenceTransformerEmbedder(workload.MINILM, **workload.EMBEDDERS[settings["embedder"]])
    chat = LiteLLMChatModel("openai/scripted", api_base=settings["url"])
    await asyncio.gather(embedder.aprepare(), chat.aprepare())
    freeze_loaded_objects()
    (lines, source), (_, sink) = [
        await asyncio.open_connection("127.0.0.1", port) for port in settings["ports"]
    ]
    slots = asyncio.Semaphore(AgentConfigOptions.MAX_IN_FLIGHT.default)
    known = defaultdict(list)

    async def work(record) -> None:
        try:
            async with slots:
                await embedder.avectors([record["text"]])
                statement = Statement(record["text"], datetime.now(timezone.utc))
                prompt = open_prompt([statement], known[record["key"]][-_SHOWN:], (), None, False)
                [fact] = json.loads((await chat.achat(prompt, schema=reply_schema())).content)["facts"]
                await embedder.avectors([fact["text"]])
        except Exception:
            source.close()
            raise
        known[record["key"]].append(KnownFact(record["id"], fact["text"], fact["attribute"], "user"))
        sink.write(workload.answer(record, 0).encode())

    tasks = set()
    async for line in lines:
        task = asyncio.create_task(work(workload.parse(line.decode())))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
    source.close()
    sink.close()
    await sink.wait_closed()
    await chat.aclose()


def main() -> None:
    wait(_serve(json.loads(input())))
