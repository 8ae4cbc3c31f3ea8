"""A job that runs until it is stopped, on JSON lines that a test feeds it."""

import json
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlparse

from pyflink.common import Duration, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat
from pyflink.java_gateway import get_gateway

from flink_memory.flink.gateway import plain_errors
from tests.flink.jobs import RECOVERING, environment, more_checkpoints, until


class Millis(TimestampAssigner):
    def extract_timestamp(self, value, record_timestamp):
        return value["time"]


def canonical():
    """PyFlink's own savepoint methods call Java methods that Flink 2 no longer has."""
    return get_gateway().jvm.org.apache.flink.core.execution.SavepointFormatType.CANONICAL


class StreamingJob:
    def __init__(self, agent, folder, *, restore=None, flink=None, timed=False, **arguments):
        self.folder = folder
        self.checkpoints = folder / f"checkpoints-{time.monotonic_ns()}"
        (folder / "input").mkdir(exist_ok=True)
        settings = {
            **RECOVERING,
            "execution.checkpointing.dir": self.checkpoints.as_uri(),
            "python.fn-execution.bundle.time": 50,
            **({"execution.state-recovery.path": restore.as_uri()} if restore else {}),
            **(flink or {}),
        }
        env, agents = environment(folder, settings, **arguments)
        files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(folder / "input"))
        source = files.monitor_continuously(Duration.of_millis(100)).build()
        lines = (
            env.from_source(source, WatermarkStrategy.no_watermarks(), "input")
            .uid("input")
            .set_parallelism(1)
        )
        records = lines.map(json.loads).set_parallelism(1)
        if timed:
            times = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(Millis())
            records = records.assign_timestamps_and_watermarks(times)
        agents.from_datastream(records, lambda record: record["key"]).apply(
            agent, uid="agent"
        ).to_datastream()
        self._client = env.execute_async()
        self.id = str(self._client.get_job_id())
        self._outcome = self._client.get_job_execution_result()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cancel()

    def feed(self, records):
        hidden = self.folder / "input" / ".writing"
        hidden.write_text("".join(json.dumps(record) + "\n" for record in records))
        hidden.rename(hidden.with_name(str(time.monotonic_ns())))

    def until(self, condition):
        """Wait for a condition, or raise the job's failure."""
        return until(lambda: condition() or (self._outcome.done() and self.result()))

    def result(self):
        with plain_errors():
            self._outcome.result()
        raise AssertionError("the job has ended")

    def checkpoint(self, count=2):
        """Wait for more checkpoints. The second is sure to have started after this call."""
        self.until(more_checkpoints(self.checkpoints, count))

    def savepoint(self):
        taken = self._client._j_job_client.triggerSavepoint(self.folder.as_uri(), canonical())
        return Path(urlparse(taken.get()).path)

    def stop_with_savepoint(self, drain=False):
        savepoints = self.folder / f"savepoint-{time.monotonic_ns()}"
        self._client._j_job_client.stopWithSavepoint(drain, savepoints.as_uri(), canonical())
        with plain_errors():
            self._outcome.result()
        return next(savepoints.iterdir())

    def cancel(self):
        with suppress(Exception):
            self._client.cancel()
        with suppress(Exception):
            self._outcome.result()
