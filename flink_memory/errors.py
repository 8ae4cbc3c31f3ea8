"""The errors that flink-memory raises. Their messages say what to do, and hold no memory text."""


class FlinkMemoryError(Exception):
    """Base of every error of this package."""


class ConfigError(FlinkMemoryError, ValueError):
    """A job file, an option or a resource is wrong or missing."""


class InputError(FlinkMemoryError, ValueError):
    """A record, an argument or a filter is malformed, or is past a limit."""


class ModelError(FlinkMemoryError):
    """A chat or embedding model failed, after its retries."""


class ModelUnavailableError(ModelError):
    """The model failed for a reason that another input would not change: it is down, or refuses the key.

    Raise this from a model of your own when its service is down, and a job waits for it to come back.
    """

    #: The HTTP status, or 0 if there was none.
    status = 0
    #: The model's name, once the error has left the model.
    model = ""

    @property
    def outage(self) -> bool:
        """Whether waiting may help: there was no answer, or a rate limit, or an error of the server."""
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
    """A checkpoint or savepoint does not fit the store."""


class JobFailedError(FlinkMemoryError):
    """A Flink job failed. If an action raised, the message starts with its traceback."""

    #: All that Flink said.
    java_trace = ""


class ReadOnlyError(FlinkMemoryError):
    """The memory set does not allow this change."""


class RunClosedError(FlinkMemoryError):
    """A handle was used after its run, or its client, had ended."""


def is_outage(error: BaseException) -> bool:
    """Whether a model is down, so that no record is at fault."""
    return isinstance(error, ModelUnavailableError) and error.outage
