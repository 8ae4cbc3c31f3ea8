"""What chat models, embedding models and rerankers have in common."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from flink_memory.errors import (
    ConfigError,
    FlinkMemoryError,
    InputError,
    ModelError,
    ModelUnavailableError,
    StoreError,
)
from flink_memory.metrics import Metrics
from flink_memory.models.usage import USAGE, current_purpose

#: The metric that counts the calls of all models together.
ALL_CALLS = "model.calls"


class VectorSizeError(StoreError, InputError, ModelError):
    """An embedder's vectors do not fit the store. No record is at fault, so this stops a job."""


def model_metric(model: str, what: str) -> str:
    """The name of one of a model's metrics."""
    return f"model.{model.replace('.', '_')}.{what}"


class Model:
    """What chat models, embedding models and rerankers have in common.

    A subclass need not call `__init__`. It may override `check`, `downloads`, `advice`, `aprepare` and
    `aclose`, which by default do nothing.

    Attributes:
        name: The model's name in metrics and errors. The default is the name of its class.
    """

    name: str = ""
    setup_name: str | None = None
    """Internal: the name under which a job declared the model."""
    #: What all of its calls are for. A chat model's depend on who calls it.
    _purpose: str | None = None

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "name" not in vars(cls) and cls.name in [base.__name__ for base in cls.__mro__] + [""]:
            cls.name = cls.__name__

    @functools.cached_property
    def metrics(self) -> Metrics:
        """Where the model counts its calls, as `model.NAME.calls` and the like. A job puts its own here."""
        return Metrics()

    def check(self) -> None:
        """Find out whether the model can work on this machine. This loads no weights, and calls no server.

        Raises:
            ConfigError: Something that it needs is missing or wrong, such as a library or an API key.
        """

    def downloads(self) -> list[str]:
        """Find out what `aprepare` would download.

        Returns:
            One line of text for each download. It is empty if everything is on disk.
        """
        return []

    def advice(self) -> list[str]:
        """Say what the calls so far have shown to be worth changing. `check --models` prints this.

        Returns:
            One line of text for each change. It is empty if all is well.
        """
        return []

    async def aprepare(self) -> None:
        """Import libraries and load weights now, so that the first call does not have to.

        Raises:
            ConfigError: The model does not pass `check`, or is of a kind that cannot be used.
            ModelUnavailableError: The weights cannot be downloaded or loaded.
        """

    async def aclose(self) -> None:
        """Release connections. The model can be used again afterwards."""

    def _metric(self, what: str) -> str:
        return model_metric(self.name, what)

    def _prices(self) -> tuple[float, float]:
        """In US dollars, of a token of the prompt and of one of the reply."""
        return 0, 0

    def _count_usage(self, what: str, amount: int) -> None:
        setup = (self.setup_name or self.name).replace(".", "_")
        name = f"{USAGE}{setup}.{self._purpose or current_purpose.get()}.{what}"
        self.metrics.count(name, amount)
        self.metrics.totals.add(name)

    def _count_tokens(self, prompt: int, completion: int | None = None) -> None:
        for what, tokens in (("prompt_tokens", prompt), ("completion_tokens", completion)):
            if tokens is not None:
                self.metrics.count(self._metric(what), tokens)
                self._count_usage(what, tokens)
        if any(prices := self._prices()):
            self._count_usage(
                "cost_nano_usd", round(1e9 * (prompt * prices[0] + (completion or 0) * prices[1]))
            )

    @contextmanager
    def _call(self) -> Iterator[None]:
        """Count and time one call, and turn any failure into one of our errors."""
        self.metrics.count(ALL_CALLS)
        self.metrics.totals.add(ALL_CALLS)
        self._count_usage("calls", 1)
        self.metrics.count(self._metric("calls"))
        try:
            with self.metrics.timed(self._metric("latency_ms")):
                yield
        except Exception as error:
            self.metrics.count(self._metric("failures"))
            if isinstance(error, ModelUnavailableError):
                error.model = self.name
            if isinstance(error, FlinkMemoryError):
                raise
            # The error's own words may quote the prompt, so they stay in the cause.
            raise ModelError(f"The model {self.name} failed with {type(error).__name__}.") from error
        self.metrics.count(self._metric("successes"))


def in_thread(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """The awaitable twin of a subclass's blocking method."""

    @functools.wraps(function)
    async def twin(*args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(function, *args, **kwargs)

    return twin


def number(name: str, value: Any, *, least: float = 0) -> float:
    """A numeric argument. It may be text, as a value from the environment is."""
    try:
        if not isinstance(value, bool) and least <= float(value) < float("inf"):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{name} must be a number, {least:g} or more, not {value!r}.")


def whole(name: str, value: Any, *, least: int = 1) -> int:
    if not number(name, value, least=least).is_integer():
        raise ConfigError(f"{name} must be a whole number, not {value!r}.")
    return int(Decimal(str(value)))


def flag(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ConfigError(f"{name} must be true or false, not {value!r}.")
    return str(value).lower() == "true"


def model_name(value: Any, example: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"model must be a model's name, such as {example}.")
    return value.strip()
