import contextlib
from types import SimpleNamespace

import pytest
from pyflink.common import Duration, WatermarkStrategy
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from flink_memory import ResourceDescriptor
from tests.chat.flink_agent import COUNTER, Chatter, StuckUntilTheCrash
from tests.conftest import values
from tests.flink.jobs import RECOVERING, environment, more_checkpoints, stored, until

pytestmark = pytest.mark.flink

BEFORE = ["Aa Logan city=Graz", "BB city=Porto", "Aa Logan pet=cat", "BB Logan job=pilot", "Aa car=van"]
AFTER = ["Aa Logan", "Aa Logan crash", "BB Logan"]


@pytest.fixture(scope="module")
def recovered(tmp_path_factory):
    """A job that failed after a checkpoint with every extraction pending, and then caught up."""
    folder = tmp_path_factory.mktemp("chat")
    (folder / "input").mkdir()

    def lines(name):
        return (folder / name).read_text().splitlines() if (folder / name).exists() else []

    def feed(name, texts):
        (folder / name).write_text("\n".join(texts))
        (folder / name).rename(folder / "input" / name)
        until(lambda: set(texts) <= set(lines("handled")))

    def checkpoints_pass():
        until(more_checkpoints(folder / "checkpoints", 4))

    env, agents = environment(
        folder,
        flink={**RECOVERING, "execution.checkpointing.dir": (folder / "checkpoints").as_uri()},
        options={"folder": str(folder), "max-retries": 0},
        chat=ResourceDescriptor(clazz=StuckUntilTheCrash, folder=str(folder)),
    )
    source = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(folder / "input"))
    watched = source.monitor_continuously(Duration.of_millis(100)).build()
    texts = env.from_source(watched, WatermarkStrategy.no_watermarks(), "input").set_parallelism(1)
    agents.from_datastream(texts, lambda text: text.split()[0]).apply(Chatter()).to_datastream().print()
    job = env.execute_async()
    try:
        feed("before", BEFORE)
        until(lambda: len(lines("stuck")) == 2)
        checkpoints_pass()
        feed("after", AFTER)
        until(lambda: sum(map(int, lines("extracted"))) >= len(BEFORE))
        checkpoints_pass()
    finally:
        job.cancel().result()
        with contextlib.suppress(Exception):
            job.get_job_execution_result().result()
    # The input before the checkpoint was not replayed, so all that is known of it came from the restore.
    assert lines("crashed") and all(lines("handled").count(text) == 1 for text in BEFORE)
    with stored(folder) as client:
        yield SimpleNamespace(client=client, calls=sorted(map(int, lines("extracted"))))


def test_a_blocks_count_for_each_key_survives_a_failover(recovered):
    for key, count in (("Aa", 4), ("BB", 2)):
        (counter,) = recovered.client.for_key(key).chat_memory(memory_blocks=[COUNTER]).memory_blocks
        assert counter.mention_count == count


def test_out_of_band_extraction_survives_a_crash_and_a_keys_messages_share_one_call(recovered):
    known = {
        key: values(recovered.client.for_key(key).get_memory_set("profile").get()) for key in ("Aa", "BB")
    }
    assert known == {"Aa": ["city: Graz", "pet: cat", "car: van"], "BB": ["city: Porto", "job: pilot"]}
    assert recovered.calls == [2, 3]
