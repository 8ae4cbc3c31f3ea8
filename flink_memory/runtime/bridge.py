"""The one function that Java calls. Python never calls Java."""

from __future__ import annotations

from flink_memory.errors import ConfigError, FlinkMemoryError, RestoreError, StoreError, StoreUnavailableError
from flink_memory.runtime import messages, preload
from flink_memory.runtime.host import Host
from flink_memory.runtime.runs import failures

_OK, _FAILED, _FAILED_FOR_GOOD = b"\0", b"\1", b"\2"
_hosts: dict[int, Host] = {}


def call(host: int, operation: str, data: bytes) -> bytes:
    """A status byte, then the result or the error's text. A restart cannot mend what failed for good."""
    try:
        if operation in ("read_time", "read_change"):
            return _OK + getattr(messages, operation)(data)
        if operation == "preload":
            preload.load(data)
            return _OK
        if operation == "create":
            _hosts[host] = Host()
            return _OK
        target = _hosts.pop(host) if operation == "close" else _hosts[host]
        return _OK + getattr(target, operation)(data)
    except BaseException as error:
        text = str(error) if isinstance(error, FlinkMemoryError) else failures.user_traceback(error)
        lasting = isinstance(error, ConfigError | RestoreError | StoreError)
        status = _FAILED_FOR_GOOD if lasting and not isinstance(error, StoreUnavailableError) else _FAILED
        return status + text.encode(errors="replace")
