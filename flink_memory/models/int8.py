"""Runs a network's matrix products on 8-bit integers: half the memory of bfloat16, and twice its speed."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import sys
import warnings
from collections.abc import Callable
from typing import Any

#: Inputs are mixed in blocks of this many, which spreads the few huge ones that would use up the 8 bits.
_BLOCK = 64
#: Weights are converted this many rows at a time, so that no large float32 copy is made.
_ROWS = 128
_LARGE_TABLE = 10_000_000
#: Without VNNI, a CPU adds pairs of products in 16 bits, which overflow if the weights use all 8.
_LARGEST_INPUT, _LARGEST_WEIGHT = 127, 63
#: Linux's MADV_PAGEOUT, which is slower than MADV_DONTNEED, but safe on pages that are still needed.
_PAGE_OUT = 21

#: Multiplies rows of whole numbers by one layer's weights.
Kernel = Callable[[Any], Any]


def quantise(network: Any, dtype: Any, *, vnni: bool) -> None:
    """Convert every linear layer in place, and run the rest in `dtype`. It needs Linux, and AVX2."""
    import torch

    embeddings = {layer.weight.data_ptr() for layer in network.modules() if type(layer) is torch.nn.Embedding}
    layers = [layer for layer in network.modules() if type(layer) is torch.nn.Linear]
    # With a buffer for each layer, the heap would be left with holes as large as the network.
    buffer = torch.empty(max(layer.weight.numel() for layer in layers), dtype=torch.int8)
    for layer in layers:
        weight = layer.weight.detach()
        integers = buffer[: weight.numel()].view(weight.shape)
        scales = torch.empty(len(weight))
        for first in range(0, len(weight), _ROWS):
            rows = slice(first, first + _ROWS)
            integers[rows], scale = _rounded(weight[rows], _LARGEST_WEIGHT)
            scales[rows] = scale[:, 0]
        layer.forward = functools.partial(  # type: ignore[method-assign]
            _product,
            (_onednn if vnni else _fbgemm)(integers, scales, torch.zeros(len(weight), dtype=torch.long)),
            None if layer.bias is None else layer.bias.detach().float(),
        )
        layer.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)
        _release(weight, _PAGE_OUT if weight.data_ptr() in embeddings else mmap.MADV_DONTNEED)
    for layer in network.modules():
        if type(layer) is torch.nn.Embedding and layer.weight.numel() > _LARGE_TABLE:
            # Most rows of a vocabulary are never looked up, and so never read from the file.
            layer.register_forward_hook(lambda _layer, _ids, rows: rows.to(dtype))
        else:
            for parameter in layer.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)


def _rounded(rows: Any, largest: int) -> tuple[Any, Any]:
    """Whole numbers up to `largest`, and each row's scale. Mixing both factors keeps their product."""
    size = math.gcd(rows.shape[-1], _BLOCK)
    mixed = (rows.float().reshape(-1, size) @ _hadamard(size)).reshape(-1, rows.shape[-1])
    scale = mixed.abs().amax(-1, keepdim=True).clamp_min_(1e-12) / largest
    return mixed.div_(scale).round_(), scale


@functools.cache
def _hadamard(size: int) -> Any:
    import torch

    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _onednn(integers: Any, scales: Any, zeros: Any) -> Kernel:
    import torch

    packed = torch.ops.onednn.qlinear_prepack(integers, None)
    # oneDNN is fast only on unsigned inputs.
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        rows.add_(128).byte(), 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _fbgemm(integers: Any, scales: Any, zeros: Any) -> Kernel:
    """Without VNNI, oneDNN packs the weights again in every call, and takes twice as long as this."""
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation")
        weight = torch._make_per_channel_quantized_tensor(integers, scales.double(), zeros, 0)
    packed, operators = torch.ops.quantized.linear_prepack(weight, None), torch.ops.quantized
    return lambda rows: operators.linear_with_input_q_dq_qweight_dq_output_fp32(rows, 1.0, 128, packed)


def _product(kernel: Kernel, bias: Any, inputs: Any) -> Any:
    integers, scale = _rounded(inputs, _LARGEST_INPUT)
    outputs = kernel(integers).mul_(scale)
    return (outputs if bias is None else outputs.add_(bias)).to(inputs.dtype).reshape(*inputs.shape[:-1], -1)


def _release(weight: Any, advice: int) -> None:
    """Give back a weight's pages, and the gaps that converting it has left in the heap.

    The pages are part of a mapped file, which stays open for the other weights.
    """
    first = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    length = (weight.data_ptr() + weight.nbytes - first) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), advice)
    trim_heap()


def trim_heap() -> None:
    """Each thread has a heap of its own, which would keep all that a step of a network has freed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
