"""The errors that flink-memory raises. Their messages say what to do, and hold no memory text."""


class FlinkMemoryError(Exception):
    """The base of every error of this package. A message says what to do, and holds no memory text."""


class ConfigError(FlinkMemoryError, ValueError):
    """A job file, an option or a resource is wrong or missing. A run that raises this is not tried again."""


class InputError(FlinkMemoryError, ValueError):
    """A record, an argument or a filter is malformed, or is past a limit.

    A run that raises this is not tried again, so raise it yourself for a record that can never succeed.
    """


class ModelError(FlinkMemoryError):
    """A chat model, an embedding model or a reranker failed, after its retries."""


class ModelUnavailableError(ModelError):
    """The model failed for a reason that another input would not change.

    It is down, is out of credit, refuses the key, or does not exist. Raise this from a model of your own in
    those cases, and let it leave your action. The job then waits for up to `model-outage-timeout`.

    Attributes:
        status: The HTTP status, or 0 if there was none.
        model: The model's name. It is filled in as the error leaves the model.
    """

    status = 0
    model = ""

    @property
    def outage(self) -> bool:
        """Whether it may pass unaided: there was no answer, or a rate limit, or an error of the server."""
        return self.status in (0, 408, 409, 429) or self.status >= 500


class ExtractionError(ModelError):
    """The model's reply was cut off or unreadable. This never means "nothing to remember"."""


class StoreError(FlinkMemoryError):
    """The store cannot be opened, read or written."""


class StoreInUseError(StoreError):
    """Another process holds the embedded store."""


class StoreUnavailableError(StoreError):
    """The server did not answer, after its retries. Trying again later may work."""


class DiskFullError(StoreError):
    """A folder that the job writes to has no room left."""


class RestoreError(FlinkMemoryError):
    """A checkpoint or savepoint does not fit the store, or was written by a later release."""


class JobFailedError(FlinkMemoryError):
    """A Flink job failed. The message is the cause, and starts with the traceback if an action raised.

    Attributes:
        java_trace: Flink's whole stack trace, or an empty string if the failure did not come from Flink.
    """

    java_trace = ""


class ReadOnlyError(FlinkMemoryError):
    """The memory set does not allow this change: it is read-only, or it is shared and so append-only."""


class RunClosedError(FlinkMemoryError):
    """A context, a memory or a set was used after its run had ended, or its client was closed."""


def is_outage(error: BaseException) -> bool:
    """Whether no record is at fault for a model's failure, so that a job holds its work."""
    return isinstance(error, ModelUnavailableError)
