"""Tokens and their cost, by model setup and purpose."""

from collections import Counter

from flink_memory import InputEvent, LiteLLMChatModel, ResourceType, action
from flink_memory.cli.progress import usage_lines
from flink_memory.testing import AgentHarness, facts_reply
from tests.support.model_server import ModelServer


@action(InputEvent)
def work(event, ctx):
    ctx.long_term_memory.get_memory_set("profile").add("I live in Graz.")
    ctx.get_resource("writer", ResourceType.CHAT_MODEL).chat("Say something.")


def test_two_setups_of_one_model_are_counted_apart():
    with ModelServer([facts_reply(), "Something."]) as server:
        prices = {"input_cost_per_token": 2e-6, "output_cost_per_token": 1e-5}
        reader, writer = (LiteLLMChatModel("openai/scripted", api_base=server.url, **prices) for _ in "ab")
        with AgentHarness(work, chat_model=reader, models={"writer": writer}) as job:
            job.send("ada", None)
            counts = {name: n for name, n in job.metrics.counters.items() if name.startswith("usage.")}

    assert {name.split(".")[2] for name in counts} == {"extraction", "action"}
    assert counts["usage.writer.action.calls"] == 1
    read, written = (counts[f"usage.writer.action.{side}_tokens"] for side in ("prompt", "completion"))
    assert 0 < read < 50 and counts["usage.writer.action.cost_nano_usd"] == 2000 * read + 10_000 * written


def test_the_summary_has_a_line_for_each():
    counts = {"calls": 2, "prompt_tokens": 1500, "completion_tokens": 30, "cost_nano_usd": 3_300_000}
    counts = Counter(
        {f"usage.chat.extraction.{k}": v for k, v in counts.items()} | {"usage.e.embedding.calls": 1}
    )
    assert usage_lines(counts) == [
        "Model chat, for extraction: 2 calls, 1,500 tokens in and 30 out, $0.003300",
        "Model e, for embedding: 1 call",
    ]
