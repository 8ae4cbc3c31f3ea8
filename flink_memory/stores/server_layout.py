"""How a collection is spread over a cluster's nodes, disks and memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.stores.schema import DENSE


@dataclass(frozen=True)
class Layout:
    """The options that a collection is created with. None stands for one that was not given."""

    shards: int | None = None
    replicas: int | None = None
    write_consistency: int | None = None
    on_disk: bool | None = None
    quantization: str | None = None

    def check(self) -> None:
        for name in ("shards", "replicas", "write_consistency"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1):
                raise ConfigError(f"Qdrant's `{name}` must be a whole number, 1 or more.")
        if (self.write_consistency or 1) > (self.replicas or 1):
            raise ConfigError("Qdrant's `write_consistency` needs `replicas`, and cannot be more than that.")
        if not isinstance(self.on_disk, bool | None):
            raise ConfigError("Qdrant's `on_disk` must be true or false.")
        if self.quantization not in (None, "none", "int8"):
            raise ConfigError("Qdrant's `quantization` must be int8 or none.")

    @classmethod
    def of(cls, config: dict[str, Any]) -> Layout:
        """The layout of a collection, from the server's description."""
        params = config["params"]
        return cls(
            params.get("shard_number") or 1,
            params.get("replication_factor") or 1,
            params.get("write_consistency_factor") or 1,
            bool(params["vectors"][DENSE].get("on_disk")),
            "int8" if "scalar" in (config.get("quantization_config") or {}) else "none",
        )

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, other: Layout) -> Layout:
        """A number of replicas that is given comes with its own default for `write_consistency`."""
        return replace(other, **({"write_consistency": None} if self.replicas else {}) | self.given)

    @property
    def majority(self) -> int | None:
        """With fewer copies of a write, a node that missed it may come back unaware, and serve old points."""
        return self.replicas and self.replicas // 2 + 1

    @property
    def takes_minority(self) -> bool:
        return (self.write_consistency or 1) < (self.majority or 1)

    @property
    def is_quantized(self) -> bool:
        return self.quantization == "int8"

    def corrections(self, config: dict[str, Any]) -> dict[str, Any]:
        """The request that undoes a collection's unsafe settings, such as a server's defaults can give it."""
        found, request = Layout.of(config), {}
        if self.write_consistency is None and found.takes_minority:
            request["params"] = {"write_consistency_factor": found.majority}
        # With this, a restarted server answers reads before it has replayed its whole log.
        if config["optimizer_config"].get("prevent_unoptimized"):
            request["optimizers_config"] = {"prevent_unoptimized": False}
        return request

    def search(self) -> dict[str, Any]:
        """Quantised vectors choose four times as many points as are wanted, and the full ones score those."""
        if self.is_quantized:
            return {"quantization": {"rescore": True, "oversampling": 4}}
        return {"exact": True}
