"""A store of a benchmark's own on a Qdrant server, whose key, if it needs one, is in QDRANT_API_KEY."""

from __future__ import annotations

import os
import uuid
from typing import Any

import httpx


class TemporaryStore:
    """`options` are its entry in a job file. Its collection is deleted afterwards."""

    def __init__(self, url: str, **layout: Any) -> None:
        key, self.name = os.environ.get("QDRANT_API_KEY"), f"flink_memory_bench_{uuid.uuid4().hex}"
        self.options = {"url": url, "collection": self.name, **({"api_key": key} if key else {}), **layout}
        self.http = httpx.Client(
            base_url=url, headers={"api-key": key} if key else {}, timeout=300, trust_env=False
        )

    def __enter__(self) -> TemporaryStore:
        return self

    def __exit__(self, *error: object) -> None:
        self.http.delete(f"/collections/{self.name}--0")
        self.http.close()

    def get(self, path: str) -> Any:
        return self.http.get(path).raise_for_status().json()["result"]

    def requests(self) -> int:
        """How many requests the server has answered, by its own count."""
        routes = self.get("/telemetry?details_level=1")["requests"]["rest"]["responses"]
        return sum(answers["count"] for route in routes.values() for answers in route.values())
