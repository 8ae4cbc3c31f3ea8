"""Finding, loading and running models from Hugging Face in this process."""

from __future__ import annotations

import asyncio
import functools
import importlib.util
import os
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from flink_memory.errors import ConfigError, FlinkMemoryError, ModelUnavailableError
from flink_memory.loop import LOOP, on_loop
from flink_memory.models import int8
from flink_memory.models.base import Model

T = TypeVar("T")
R = TypeVar("R")

_SIZES = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "3.4 GB",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "720 MB",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "270 MB",
    "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli": "580 MB",
    "sentence-transformers/all-MiniLM-L6-v2": "90 MB",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "90 MB",
}
_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")

#: Imports of torch and transformers from two threads at once can fail, so models load one at a time.
_loading = threading.Lock()
_loaded: dict[tuple[Any, ...], Any] = {}
#: One call at a time for each loaded model, in order of arrival. Waiting here takes no thread.
_turns: dict[tuple[Any, ...], asyncio.Lock] = {}


def _renew_locks() -> None:
    global _loading
    _loading = threading.Lock()
    _turns.clear()


os.register_at_fork(after_in_child=_renew_locks)


class Weights(Generic[T]):
    """The process's one `loader(model, *arguments)`, which is loaded and used off the loop."""

    def __init__(self, loader: Callable[..., T], model: str, *arguments: Any) -> None:
        self._key: tuple[Any, ...] = (loader, model, *arguments)

    @property
    def loaded(self) -> bool:
        return self._key in _loaded

    async def load(self) -> None:
        await self.run(lambda _: None)

    async def run(self, work: Callable[[T], R]) -> R:
        turn = _turns.setdefault(self._key, asyncio.Lock())
        await turn.acquire()
        try:
            running = LOOP.run_in_executor(None, lambda: work(self._get()))
        except BaseException:
            turn.release()
            raise

        def finished(future: asyncio.Future[R]) -> None:
            turn.release()
            if not future.cancelled():
                future.exception()

        # A cancelled caller cannot stop the thread, so the turn ends only when the thread does.
        running.add_done_callback(finished)
        return await asyncio.shield(running)

    def _get(self) -> T:
        if self._key not in _loaded:
            loader, model, *arguments = self._key
            with _loading:
                _quieten()
                try:
                    _loaded[self._key] = loader(model, *arguments)
                except FlinkMemoryError:
                    raise
                except Exception as error:
                    reason = str(error).strip().partition("\n")[0][:200]
                    raise ModelUnavailableError(
                        f"Cannot load the model {model}. Check its name, and that it is downloaded or "
                        f"Hugging Face can be reached. ({type(error).__name__}: {reason})"
                    ) from error
        return _loaded[self._key]


class TransformersModel(Model):
    """A model whose `_weights` transformers loads by the name `model`."""

    model: str
    _weights: Weights[Any]

    def check(self) -> None:
        require("torch", "transformers")
        check_name(self.model)
        super().check()

    def downloads(self) -> list[str]:
        return downloads(self.model) + super().downloads()

    @on_loop
    async def aprepare(self) -> None:
        self.check()
        await self._weights.load()
        await super().aprepare()


def _quieten() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # By default, torch's threads spin for milliseconds after each step, on cores that Flink needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def require(*modules: str) -> None:
    if missing := [module.replace("_", "-") for module in modules if not importlib.util.find_spec(module)]:
        raise ConfigError(
            f"This model needs libraries that are missing. Run: pip install {' '.join(missing)}"
        )


def check_name(model: str) -> None:
    if not Path(model).is_dir() and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise ConfigError(
            f"The model {model!r} is neither a folder nor a Hugging Face name like owner/model."
        )


def cached(model: str, files: Sequence[str] = _WEIGHT_FILES) -> bool:
    """Whether one of the model's `files` is on disk."""
    if Path(model).is_dir():
        return True
    check_name(model)
    _quieten()
    from huggingface_hub import try_to_load_from_cache

    return any(isinstance(try_to_load_from_cache(model, file), str) for file in files)


def downloads(model: str, files: Sequence[str] = _WEIGHT_FILES) -> list[str]:
    if cached(model, files):
        return []
    size = f"about {_SIZES[model]}" if model in _SIZES else "size unknown"
    return [f"{model} from Hugging Face ({size})"]


def file(model: str, name: str) -> Path:
    """One of the model's files, downloaded only if it is not on disk."""
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name, local_files_only=cached(model, [name])))


def pretrained(load: Callable[..., T], model: str) -> T:
    """Load from disk without asking the network, and download only if something is missing."""
    from transformers.utils import logging

    if cached(model):
        shown = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            return load(model, local_files_only=True)
        except (OSError, ValueError):
            pass  # An interrupted download: fetch the rest.
        finally:
            if shown:
                logging.enable_progress_bar()
    return load(model)


def network(kind: Any, model: str, device: str | None, dtype: str) -> tuple[Any, str]:
    """A network of one of transformers' classes, in the fastest form that `dtype` allows, and its device."""
    import torch

    device, number_type = placement(device, "auto" if dtype == "int8" else dtype)
    vnni = _cpu_has("avx512_vnni|avx_vnni")
    able = vnni or (_cpu_has("avx2") and torch.backends.quantized.engine in ("x86", "fbgemm"))
    integers = dtype in ("auto", "int8") and device == "cpu" and able
    if dtype == "int8" and not integers:
        raise ConfigError("dtype int8 needs Linux on an x86 CPU with AVX2 instructions. Leave dtype out.")
    # Weights that keep the file's number type are not read until they are used.
    load = functools.partial(kind.from_pretrained, dtype="auto" if integers else number_type)
    loaded = pretrained(load, model).to(device).eval()
    if integers:
        int8.quantise(loaded, number_type, vnni=vnni)
    elif device == "cpu" and number_type is torch.float32:
        pack_linear_layers(loaded)
    return loaded, device


def placement(device: str | None, dtype: str = "auto") -> tuple[str, Any]:
    """The device, and the number type that is fastest on it. Emulated bfloat16 is slower than float32."""
    import torch

    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if dtype == "auto":
        native = (
            torch.cuda.is_bf16_supported() if device.startswith("cuda") else _cpu_has("(avx512|amx)_bf16")
        )
        dtype = "bfloat16" if native else "float32"
    return device, getattr(torch, dtype)


def _cpu_has(flag: str) -> bool:
    return sys.platform == "linux" and bool(re.search(flag, Path("/proc/cpuinfo").read_text()))


def pack_linear_layers(network: Any) -> None:
    """Hand float32 matrix products on an x86 CPU to oneDNN, which is faster at them than torch's default."""
    import torch

    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = functools.partial(  # type: ignore[method-assign]
                _packed_product,
                torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 32),
                layer.bias,
            )
            layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)


def _packed_product(weight: Any, bias: Any, inputs: Any) -> Any:
    import torch

    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def number_type(dtype: str, *more: str) -> str:
    *others, last = "auto", "float32", "bfloat16", "float16", *more
    if dtype not in (*others, last):
        raise ConfigError(f"dtype is {', '.join(others)} or {last}, not {dtype!r}.")
    return dtype


def classify(network: Any, tokenizer: Any, pairs: Sequence[tuple[str, str]], limit: int) -> Any:
    """A classifier's logits, in a row for each pair of texts. A pair is cut to `limit` tokens."""
    import torch

    # No tokenizer takes half of a surrogate pair, and none needs more characters than this.
    sides = [
        [t[: limit * 16].encode(errors="replace").decode() for t in side] for side in zip(*pairs, strict=True)
    ]
    encoded = tokenizer(*sides, truncation=True, max_length=limit)
    logits = torch.empty(len(pairs), network.config.num_labels)
    for group in groups([len(ids) for ids in encoded["input_ids"]]):
        batch = {
            name: torch.from_numpy(
                padded([rows[i] for i in group], tokenizer.pad_token_id * (name == "input_ids"))
            ).to(network.device)
            for name, rows in encoded.items()
        }
        with torch.no_grad():
            logits[group] = network(**batch).logits.float().cpu()
    return logits


def groups(lengths: Sequence[int], tokens: int = 1024) -> Iterator[list[int]]:
    """Indexes in groups of like length, so that little of a batch is padding, and it fits the CPU's cache."""
    group: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        area = lengths[index] * len(group)
        if group and (area + lengths[index] > tokens or area - used > 48):
            yield group
            group, used = [], 0
        group.append(index)
        used += lengths[index]
    if group:
        yield group


def padded(rows: Sequence[Sequence[int]], filler: int = 0) -> np.ndarray:
    matrix = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for target, row in zip(matrix, rows, strict=True):
        target[: len(row)] = row
    return matrix
