"""Embeddings from a sentence-transformers model that runs in this process, on torch or ONNX Runtime."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from flink_memory.errors import ConfigError
from flink_memory.loop import on_loop
from flink_memory.models import hub
from flink_memory.models.base import model_name, whole
from flink_memory.models.embedding import EmbeddingModel, Vector

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceTransformerEmbedder(EmbeddingModel):
    """An embedding model that runs in this process. A job file calls it `sentence-transformers`.

    It is loaded at its first use, once for the process. A store records `model`, with `dimensions` and any
    prefix that you override. The other arguments can change without `flink-memory reindex`.

    Args:
        model: A name on Hugging Face, or a folder. A name without an owner is one of `sentence-transformers`.
            The default one is a download of 90 MB.
        backend: `"torch"`, which needs the `local` extra; or `"onnx"`, which needs the `onnx` extra
            and runs on the CPU without torch.
        device: A torch device, such as `"cpu"`. The default is `"cuda"` if there is one.
        dtype: For torch, `"float32"`, `"bfloat16"` or `"float16"`. `"auto"` is bfloat16 where the hardware
            has it, and otherwise float32.
        dimensions: How many numbers to keep from the start of each vector, for a model that was trained for
            that. By default all are kept.
        batch_size: The most texts in one batch.
        query_prefix: What to put before a query. The default is what the model's family was trained with, if
            it is a known one, such as E5 or BGE.
        passage_prefix: What to put before a text that is to be stored. The default is chosen likewise.
        onnx_model: The name or folder that holds the ONNX graph. The default is `model`.
        onnx_file: The graph's file within `onnx_model`.
        onnx_threads: How many threads run the graph. The default leaves one core to Python, and is at most 8.

    Raises:
        ConfigError: An argument is out of range or of the wrong type.

    Example:
        ```python
        from flink_memory import SentenceTransformerEmbedder

        embedder = SentenceTransformerEmbedder()
        assert len(embedder.embed("I live in Berlin")) == 384
        ```
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        backend: str = "torch",
        device: str | None = None,
        dtype: str = "auto",
        dimensions: int | None = None,
        batch_size: int = 128,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        onnx_model: str | None = None,
        onnx_file: str = "onnx/model.onnx",
        onnx_threads: int | None = None,
    ) -> None:
        self.model = model_name(model, DEFAULT_MODEL)
        self.backend = str(backend).lower()
        self.batch_size = whole("batch_size", batch_size)
        self._kept = None if dimensions is None else whole("dimensions", dimensions)
        # The library takes all-MiniLM-L6-v2 for sentence-transformers/all-MiniLM-L6-v2.
        if "/" not in self.model and not Path(self.model).is_dir():
            self.model = f"sentence-transformers/{self.model}"
        self._graph = (onnx_model or self.model, onnx_file)
        self._identify(self.model, self._kept, query_prefix, passage_prefix)
        self._weights: hub.Weights[_Encoder]
        if self.backend == "torch" and onnx_threads is not None:
            raise ConfigError("onnx_threads needs backend: onnx.")
        if self.backend == "torch":
            self._weights = hub.Weights(_TorchEncoder, self.model, device, hub.number_type(dtype))
        elif self.backend == "onnx":
            threads = None if onnx_threads is None else whole("onnx_threads", onnx_threads)
            self._weights = hub.Weights(_OnnxEncoder, self.model, *self._graph, threads)
        else:
            raise ConfigError(f"backend is torch or onnx, not {backend!r}.")

    def check(self) -> None:
        if self.backend == "onnx":
            hub.require("onnxruntime", "tokenizers", "huggingface_hub")
        else:
            hub.require("torch", "sentence_transformers")
        hub.check_name(self.model)

    def downloads(self) -> list[str]:
        if self.backend == "onnx":
            return hub.downloads(self._graph[0], self._graph[1:])
        return hub.downloads(self.model)

    @on_loop
    async def aprepare(self) -> None:
        self.check()
        await self._weights.load()

    async def _encode(self, texts: list[str], query: bool = False) -> Vector:
        if not self._weights.loaded:
            await self.aprepare()
        vectors = await self._weights.run(lambda encoder: encoder.encode(texts))
        if self._kept and self._kept > vectors.shape[1]:
            raise ConfigError(f"dimensions is {self._kept}, but {self.model} has only {vectors.shape[1]}.")
        return vectors[:, : self._kept]


class _Encoder:
    """Tokenizes once, and runs texts of like length together."""

    tokenizer: Any
    filler = 0

    def use_tokenizer(self, definition: str, limit: int) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(definition)
        self.filler = (self.tokenizer.padding or {}).get("pad_id", 0)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(limit)

    def encode(self, texts: list[str]) -> Vector:
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch_fast([t.strip() for t in texts])]
        vectors: dict[int, Vector] = {}
        for group in hub.groups([len(row) for row in rows]):
            ids = hub.padded([rows[index] for index in group], self.filler)
            mask = hub.padded([[1] * len(rows[index]) for index in group])
            vectors.update(zip(group, self.forward(ids, mask), strict=True))
        return np.stack([vectors[index] for index in range(len(texts))])

    def forward(self, ids: np.ndarray, mask: np.ndarray) -> Vector:
        raise NotImplementedError


class _TorchEncoder(_Encoder):
    def __init__(self, model: str, device: str | None, dtype: str) -> None:
        import torch
        from sentence_transformers import SentenceTransformer

        self.device, number_type = hub.placement(device, dtype)
        load = functools.partial(SentenceTransformer, device=self.device, model_kwargs={"dtype": number_type})
        self.network: Any = hub.pretrained(load, model).eval()
        # The library's `encode` costs milliseconds a call. Go round it where that gives the same vectors.
        probe = ["Does This Give the Same Vector?", "Yes."]
        expected = self._by_library(probe)
        try:
            self.use_tokenizer(
                self.network.tokenizer.backend_tokenizer.to_str(), self.network.max_seq_length or 512
            )
            self.filler = self.network.tokenizer.pad_token_id
            error = np.linalg.norm(super().encode(probe) - expected) / np.linalg.norm(expected)
            self.direct = bool(error < 0.02)
        except Exception:
            self.direct = False
        if self.direct and self.device == "cpu" and number_type is torch.float32:
            hub.pack_linear_layers(self.network)

    def encode(self, texts: list[str]) -> Vector:
        return super().encode(texts) if self.direct else self._by_library(texts)

    def _by_library(self, texts: list[str]) -> Vector:
        return np.asarray(self.network.encode(texts, show_progress_bar=False), np.float32)

    def forward(self, ids: np.ndarray, mask: np.ndarray) -> Vector:
        import torch

        features = {"input_ids": ids, "attention_mask": mask}
        with torch.inference_mode():
            output = self.network({k: torch.from_numpy(v).to(self.device) for k, v in features.items()})
        return output["sentence_embedding"].float().cpu().numpy()


class _OnnxEncoder(_Encoder):
    """Needs no torch. The tokenizer and the pooling are the model's own, so the vectors are the same."""

    def __init__(self, model: str, graph_model: str, graph_file: str, threads: int | None) -> None:
        import onnxruntime

        def settings(name: str) -> Any:
            return json.loads(hub.file(model, name).read_bytes())

        modules = {module["type"].rpartition(".")[2]: module["path"] for module in settings("modules.json")}
        pooling = settings(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
        self.first_token = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        mean = pooling.get("pooling_mode_mean_tokens") or pooling.get("pooling_mode") == "mean"
        if set(modules) - {"Transformer", "Pooling", "Normalize"} or bool(mean) == bool(self.first_token):
            raise ConfigError(f"{model} has layers that the onnx backend lacks. Use backend: torch.")
        limit = settings("sentence_bert_config.json").get("max_seq_length") or 512
        self.use_tokenizer(hub.file(model, "tokenizer.json").read_text(encoding="utf-8"), limit)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads or min(max((os.cpu_count() or 1) - 1, 1), 8)
        # Idle threads would spin on cores that Flink needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        graph = str(hub.file(graph_model, graph_file))
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.inputs = [given.name for given in self.session.get_inputs()]

    def forward(self, ids: np.ndarray, mask: np.ndarray) -> Vector:
        features = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(None, {name: features[name] for name in self.inputs})[0]
        # A sum has the direction of the mean, and vectors are scaled afterwards.
        return tokens[:, 0] if self.first_token else np.einsum("btd,bt->bd", tokens, mask.astype(np.float32))
