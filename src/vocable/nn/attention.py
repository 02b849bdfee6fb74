"""The one attention function that we register with transformers' models.

It is chosen with `attn_implementation=register_attention()`, and steered by keyword arguments of the model's call:
`packing` (a padding-free batch), `kv_cache` (decoding), or neither (rows of one length, or padded on the right).
A `guide` is shown the queries and keys, for guided attention.
`bidirectional=True` lifts causality; rows must then be packed or unpadded, as no padding mask is read.

Shapes: query [batch, heads, new, width]; key and value [batch, key-value heads, seen, width].
"""

import inspect
from functools import cache
from typing import Any, cast

import torch
from torch import nn
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from vocable.console import note_once
from vocable.errors import first_line
from vocable.nn.cache import KeyValueCache
from vocable.nn.dropout import drop, is_drawn_here
from vocable.nn.guided_attention import Guide
from vocable.nn.packing import Packing

_NAME = "vocable"
_VARLEN_HAS_GQA = "enable_gqa" in inspect.signature(varlen_attn).parameters


def _with_our_dropout(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout_p: float,
    scale: float | None,
) -> torch.Tensor:
    """The CPU's fused kernel has no dropout, so SDPA would take these same steps, with slower masks."""
    scores = (query * (query.shape[3] ** -0.5 if scale is None else scale)) @ key.transpose(2, 3)
    if mask is not None:
        scores += torch.where(mask, 0.0, -torch.inf)
    return drop(scores.softmax(3), dropout_p) @ value


def _sdpa(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    window: int | None,
    **options: Any,
) -> torch.Tensor:
    new, seen = query.shape[2], key.shape[2]
    causal = causal and new > 1
    windowed = window is not None and seen > window
    unfused = is_drawn_here(query, options["dropout_p"])
    if windowed or (causal and (mask is not None or new != seen or unfused)):
        allowed = torch.ones(new, seen, dtype=torch.bool, device=query.device)
        if causal:
            allowed = allowed.tril(seen - new)
        if window is not None:
            allowed = allowed.triu(seen - new - window + 1).tril(seen - new + window - 1)
        mask, causal = allowed if mask is None else mask & allowed, False
    repeats = query.shape[1] // key.shape[1]
    # On CUDA only the flash kernel has grouped heads. Without it, SDPA would fall back to plain matrices.
    ungrouped = query.is_cuda and (mask is not None or query.dtype == torch.float32 or not _has_flash_kernel())
    if repeats > 1 and (unfused or ungrouped):
        key, value, repeats = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1), 1
    if unfused:
        return _with_our_dropout(query, key, value, mask, **options)
    return scaled_dot_product_attention(query, key, value, mask, is_causal=causal, enable_gqa=repeats > 1, **options)


@torch.compiler.disable  # Its shapes differ in every batch.
def _by_segment(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, packing: Packing, **options: Any
) -> torch.Tensor:
    if query.is_cuda:
        note_once("Packed attention runs a sequence at a time: varlen needs a flash kernel, 16 bits and no dropout.")
    sizes = [size for size, _ in packing.groups]
    parts = zip(query.split(sizes, 2), key.split(sizes, 2), value.split(sizes, 2), packing.groups, strict=True)
    return torch.cat([_sdpa(q, k, v, mask, **options).transpose(1, 2) for q, k, v, (_, mask) in parts], 1)


@cache
def varlen_runs(device: torch.device) -> bool:
    """Whether torch has a flash kernel for this GPU. Windows builds, Turing and some AMD cards have none."""
    if torch.cuda.get_device_capability(device)[0] < 8:
        return False
    try:
        with torch.no_grad(), torch.random.fork_rng([device] * (device.type == "cuda")):
            ones, bounds = torch.ones(8, 1, 64, dtype=torch.float16, device=device), torch.tensor([0, 8]).int()
            varlen_attn(ones, ones, ones, bounds.to(device), bounds.to(device), 8, 8, window_size=(-1, 0))
    except RuntimeError as error:
        note_once(f"Attention is slower, as torch has no flash kernel here ({first_line(error)}).")
        return False
    return True


@torch.compiler.assume_constant_result
def _has_flash_kernel() -> bool:
    return varlen_runs(torch.device("cuda", torch.cuda.current_device()))


def _has_varlen_kernel(query: torch.Tensor, dropout: float) -> bool:
    return (
        query.is_cuda
        and query.dtype in (torch.bfloat16, torch.float16)
        and not dropout
        and query.shape[3] % 8 == 0
        and query.shape[3] <= 256
        and _has_flash_kernel()
    )


def _varlen(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    packing: Packing,
    causal: bool,
    window: int | None,
    scale: float | None,
) -> torch.Tensor:
    # torch 2.11 has no such argument, but the same kernel, which takes grouped heads as they are.
    options: dict[str, Any] = {"enable_gqa": True} if query.shape[1] > key.shape[1] and _VARLEN_HAS_GQA else {}
    reach = -1 if window is None else window - 1
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    bounds, longest = packing.bounds, packing.longest
    output: Any = varlen_attn(
        q, k, v, bounds, bounds, longest, longest, scale=scale, window_size=(reach, 0 if causal else reach), **options
    )
    return output[None]


def attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    *,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    packing: Packing | None = None,
    kv_cache: KeyValueCache | None = None,
    bidirectional: bool = False,
    guide: Guide | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Returns [batch, new, heads, width], and no attention weights."""
    # Under autocast, rotary embeddings leave queries and keys in fp32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if guide is not None:
        guide.observe(cast(int, module.layer_idx), query, key)
    causal = not bidirectional
    options: dict[str, Any] = {"causal": causal, "window": sliding_window, "dropout_p": dropout, "scale": scaling}
    if packing is not None:
        if _has_varlen_kernel(query, dropout):
            return _varlen(query, key, value, packing, causal, sliding_window, scaling), None
        return _by_segment(query, key, value, packing, **options), None
    mask = None
    if kv_cache is not None:
        key, value = kv_cache.update(id(module), key, value)
        mask = kv_cache.mask
    return _sdpa(query, key, value, mask, **options).transpose(1, 2), None


def register_attention() -> str:
    """The name to give transformers as `attn_implementation`."""
    from transformers import AttentionInterface

    AttentionInterface.register(_NAME, attend)
    return _NAME
