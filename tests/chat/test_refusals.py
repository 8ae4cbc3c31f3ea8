"""A message that the provider refuses does not stop a block. The chat model is scripted."""

import pytest

from flink_memory import ChatMessage, FactExtractionMemoryBlock, InputEvent, Memory, action
from flink_memory.testing import AgentHarness
from tests.streams.test_failed_extraction import TEXTS, Picky, learned

REFUSAL = ChatMessage("assistant", "", extra_args={"finish_reason": "content_filter"})


def test_a_block_learns_from_the_other_messages_and_from_later_ones():
    memory = Memory.from_defaults(
        memory_blocks=[FactExtractionMemoryBlock(name="f", llm=Picky(REFUSAL).model)]
    )
    for texts in (TEXTS, ["my pet is Miso"]):
        memory.put_messages(texts)
        memory.flush()
    assert memory.memory_blocks[0].facts == ["city: Graz", "job: nurse", "pet: Miso"]


@pytest.mark.parametrize("texts", [TEXTS, TEXTS[1:2]])
def test_in_a_job_the_refused_message_is_read_again(texts):
    @action(InputEvent)
    def listen(event, ctx):
        memory = Memory(ctx.long_term_memory, memory_blocks=[FactExtractionMemoryBlock(name="f")])
        memory.put_messages(event.input)
        memory.flush()

    picky = Picky(REFUSAL)
    with AgentHarness(listen, chat_model=picky.model, config={"max-retries": 0}) as job:
        job.send("ada", texts)
        picky.trouble = None
        job.advance(hours=1)
        assert learned(job.memory("ada").get_memory_set("f")) == sorted(text.split()[-1] for text in texts)
