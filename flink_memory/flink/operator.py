"""Adds the Java operator that runs an agent to a job."""

from __future__ import annotations

import functools
import sys
import tempfile
import warnings
from typing import Any

from pyflink.common import TypeInformation, Types
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway

from flink_memory.config.plan import Plan
from flink_memory.errors import ConfigError, FlinkMemoryError
from flink_memory.flink import config_keys, gateway, versions
from flink_memory.flink.cluster import Cluster
from flink_memory.runtime.formats.payloads import OutputForm
from flink_memory.runtime.launch import Launch
from flink_memory.runtime.standing.inputs import Start


def add_agent(
    env: StreamExecutionEnvironment,
    records: Any,
    plan: Plan,
    output: OutputForm,
    uid: str | None,
    start: Start | None = None,
) -> Any:
    """Put the operator behind a Java stream of keyed records. Returns the Java `AgentStream`."""
    if gateway.setting(env, "execution.runtime-mode").upper() == "BATCH":
        raise ConfigError("An agent cannot run in BATCH mode. Use STREAMING; bounded input works there too.")
    if gateway.setting(env, "execution.checkpointing.mode").upper() == "AT_LEAST_ONCE":
        warnings.warn("With AT_LEAST_ONCE checkpoints, a failover can add a memory twice.", stacklevel=4)
    if gateway.setting(env, "execution.target") == "remote" and gateway.setting(env, "rest.address"):
        _check_cluster(env)
    launch = Launch.of(plan, output=output, local=gateway.is_local(env), start=start).encode()
    wire_type = Types.PRIMITIVE_ARRAY(Types.BYTE()) if output == "json" else Types.PICKLED_BYTE_ARRAY()
    uid = uid or f"flink-memory.{plan.options.job_identifier or plan.name}"
    _align_when_whole(env)
    agent = gateway.java(env).AgentStream(records, launch, plan.name, uid, wire_type.get_java_type_info())
    if gateway.is_local(env):
        _give_checkpoints_a_folder(env)
    return agent


def record_type() -> TypeInformation:
    """A canonical key, and a record's bytes."""
    return Types.ROW([Types.STRING(), Types.PRIMITIVE_ARRAY(Types.BYTE())])


def no_records(env: StreamExecutionEnvironment) -> Any:
    """A Java stream that ends at once."""
    return env.from_collection([], record_type())._j_data_stream


def _check_cluster(env: StreamExecutionEnvironment) -> None:
    """Another series fails on the job with an error of its own, before any code of ours can say why."""
    try:
        address = f"{gateway.setting(env, 'rest.address')}:{gateway.setting(env, 'rest.port') or 8081}"
        version = Cluster(address).version()
    except FlinkMemoryError:
        return  # Flink's own client may get through, as with TLS.
    client = get_gateway().jvm.org.apache.flink.runtime.util.EnvironmentInformation.getVersion()
    versions.check_cluster(version, client)


def _align_when_whole(env: StreamExecutionEnvironment) -> None:
    """What is added after the agent may forbid unaligned checkpoints. PyFlink has no hook for a whole job."""
    plain = env._generate_stream_graph

    def generate(*arguments: Any, **options: Any) -> Any:
        gateway.java(env).Alignment.choose(env._j_stream_execution_environment)
        return plain(*arguments, **options)

    env._generate_stream_graph = generate


def preload(env: StreamExecutionEnvironment, models: bytes) -> None:
    """Start to load a local job's models, unless its subtasks will have another Python, or other packages."""
    package = gateway.java(env)
    other = ("python.requirements", "python.internal.requirements-file-key", "python.pythonpath")
    same = gateway.setting(env, "python.executable") == sys.executable
    # In thread mode, PyFlink's own operators would import into the same interpreter meanwhile.
    alone = gateway.setting(env, "python.execution-mode").lower() != "thread"
    if models and same and alone and not any(gateway.setting(env, key) for key in other):
        package.Preload.start(sys.executable, models)


def _give_checkpoints_a_folder(env: StreamExecutionEnvironment) -> None:
    """Without one, Flink keeps checkpoints in memory and caps them at 5 MB. Ours ends with the process.

    A job whose input does not end has a lasting one by now, from `Checkpoints.java`.
    """
    chosen = (
        *(config_keys.CHECKPOINT_DIR, config_keys.CHECKPOINT_STORAGE),
        *(config_keys.OLD_CHECKPOINT_DIR, config_keys.OLD_CHECKPOINT_STORAGE),
    )
    if not any(gateway.setting(env, key) for key in chosen):
        gateway.set_default(env, config_keys.CHECKPOINT_DIR, f"file://{_temporary_folder().name}")


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="flink-memory-checkpoints-", ignore_cleanup_errors=True)
