"""The way from a PyFlink environment to our Java classes, and from Java's errors back to ours."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException
from pyflink.util.java_utils import add_jars_to_context_class_loader, get_j_env_configuration

from flink_memory.flink import causes, config_keys, preflight

_LOG_BYTES = 4 << 20


def java(env: StreamExecutionEnvironment) -> Any:
    """The package `io.flinkmemory.runtime`, with its jar added to the job."""
    if add_jar(env, preflight.jar()) and is_local(env):
        set_default(env, "python.executable", sys.executable)
    return get_gateway().jvm.io.flinkmemory.runtime


def add_jar(env: StreamExecutionEnvironment, jar: Path) -> bool:
    """Returns whether it is new. Under `flink run`, Flink 1.20.0's own `add_jars` garbles the list."""
    jvm, uri = get_gateway().jvm, jar.as_uri()
    option = jvm.org.apache.flink.configuration.PipelineOptions.JARS
    jars = list(_configuration(env).get(option) or ())
    if uri not in jars:
        _share_class_loader()
        add_jars_to_context_class_loader([uri])
        _configuration(env).set(option, jvm.java.util.ArrayList([*jars, uri]))
    return uri not in jars


@functools.cache
def _share_class_loader() -> None:
    """PyFlink gives a jar only to the Java thread of one connection, and py4j may use another at any time.

    It is enough that a second Python thread frees a Java object. Under `flink run`, all have one loader.
    """
    if "PYFLINK_GATEWAY_PORT" in os.environ:
        return
    gateway = get_gateway()
    java = gateway.jvm.java
    plain = java.lang.ClassLoader.getSystemClassLoader()
    if (shared := java.lang.Thread.currentThread().getContextClassLoader()) == plain:
        shared = java.net.URLClassLoader(gateway.new_array(java.net.URL, 0), plain)
    threads = gateway.new_array(java.lang.Thread, java.lang.Thread.activeCount() + 8)
    for number in range(java.lang.Thread.enumerate(threads)):
        if (thread := threads[number]).getContextClassLoader() == plain:
            thread.setContextClassLoader(shared)  # A new connection's thread inherits it.


def setting(env: StreamExecutionEnvironment, key: str) -> str:
    return _configuration(env).getString(key, "")


def set_default(env: StreamExecutionEnvironment, key: str, value: str) -> None:
    if not _configuration(env).containsKey(key):
        _configuration(env).setString(key, value)


def restore_path(env: StreamExecutionEnvironment) -> str:
    """The savepoint that the job has been given, by a job file or by Flink's own flags."""
    return setting(env, config_keys.RESTORE_PATH) or setting(env, config_keys.OLD_RESTORE_PATH)


def restore(env: StreamExecutionEnvironment, checkpoint: str) -> None:
    """The job owns the checkpoint, and deletes it once it has a newer one."""
    _configuration(env).setString(config_keys.RESTORE_PATH, checkpoint)
    _configuration(env).setString(config_keys.CLAIM_MODE, "CLAIM")


def folders_with(folder: str, file: str) -> list[str]:
    """The names of the subfolders that have a file, on any file system that Flink reaches here."""
    path = get_gateway().jvm.org.apache.flink.core.fs.Path
    try:
        files = path(folder).getFileSystem()
        listed = [status.getPath() for status in files.listStatus(path(folder)) or ()]
        return [one.getName() for one in listed if files.exists(path(one, file))]
    except (Py4JJavaError, JavaException):
        return []


def is_highly_available(env: StreamExecutionEnvironment) -> bool:
    modes = get_gateway().jvm.org.apache.flink.runtime.jobmanager.HighAvailabilityMode
    return bool(modes.isHighAvailabilityModeActivated(_configuration(env)))


def is_local(env: StreamExecutionEnvironment) -> bool:
    return setting(env, "execution.target") in ("", "local", "minicluster")


def _configuration(env: StreamExecutionEnvironment) -> Any:
    return get_j_env_configuration(env._j_stream_execution_environment)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a Java stack trace into its cause. `JobFailedError.java_trace` keeps the whole."""
    try:
        yield
    except (Py4JJavaError, JavaException) as error:
        raise causes.failure(str(error), _local_log) from None


def _local_log() -> str:
    """A local Flink logs to its client's file. Only its end is read."""
    name = get_gateway().jvm.System.getProperty("log.file")
    if not name or not os.path.isfile(name):
        return ""
    with open(name, "rb") as log:
        log.seek(max(os.path.getsize(name) - _LOG_BYTES, 0))
        return log.read().decode(errors="replace")
