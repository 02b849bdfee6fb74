"""Triton kernels for one step of decoding, which waits on memory and on launches, not on arithmetic.

With them a layer is five launches, and sampling is one. Each does what its namesake in `decoding.py` or `sampling.py`
does, and the tests compare them. Sums are taken in fp32.
"""

import torch
import triton
import triton.language as tl

_SAMPLING_WARPS = 4


@triton.jit
def _project(
    inputs: tl.tensor,
    weight: tl.tensor,
    norm: tl.tensor,
    residual: tl.tensor,
    outputs: tl.tensor,
    eps: tl.tensor,
    size: tl.constexpr,
    width: tl.constexpr,
    gated: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    sums = tl.zeros([block_rows, block_columns], tl.float32)
    ups = tl.zeros([block_rows, block_columns], tl.float32)
    squares = tl.zeros([block_columns], tl.float32)
    for start in range(0, width, block_columns):
        columns = start + tl.arange(0, block_columns)
        places, inside = weight + rows[:, None] * width + columns, (rows[:, None] < size) & (columns < width)
        values = tl.load(inputs + columns, columns < width, 0.0).to(tl.float32)
        if norm is not None:
            squares += values * values
            values *= tl.load(norm + columns, columns < width, 0.0)
        sums += tl.load(places, inside, 0.0).to(tl.float32) * values
        if gated:
            ups += tl.load(places + size * width, inside, 0.0).to(tl.float32) * values
    scale = 1.0
    if norm is not None:
        scale = tl.rsqrt(tl.sum(squares) / width + eps)
    result = tl.sum(sums, 1) * scale
    if gated:
        result *= tl.sigmoid(result) * tl.sum(ups, 1) * scale
    if residual is not None:
        result += tl.load(residual + rows, rows < size)
    tl.store(outputs + rows, result, rows < size)


def _blocks(size: int, width: int, gated: bool) -> tuple[int, int, int]:
    """Rows and columns of a program's tile, and its warps."""
    return 4, min(triton.next_power_of_2(width), 1024), 4


def project(
    inputs: torch.Tensor,
    weight: torch.Tensor,
    norm: torch.Tensor | None,
    eps: float,
    gated: bool,
    residual: torch.Tensor | None,
) -> torch.Tensor:
    """For a single row."""
    size, width = len(weight) // (1 + gated), weight.shape[1]
    outputs = inputs.new_empty(1, size, dtype=torch.float32)
    rows, columns, warps = _blocks(size, width, gated)
    _project[(triton.cdiv(size, rows),)](
        inputs, weight, norm, residual, outputs, eps, size, width, gated, rows, columns, num_warps=warps
    )
    return outputs


@triton.jit
def _rotated(
    head: tl.tensor, norm: tl.tensor, cos: tl.tensor, sin: tl.tensor, eps: tl.tensor, width: tl.constexpr
) -> tl.tensor:
    own = tl.arange(0, width)
    opposite = (own + width // 2) % width
    first, second = tl.load(head + own).to(tl.float32), tl.load(head + opposite).to(tl.float32)
    if norm is not None:
        scale = tl.rsqrt(tl.sum(first * first) / width + eps)
        first, second = first * scale * tl.load(norm + own), second * scale * tl.load(norm + opposite)
    return first * cos + second * sin


@triton.jit(do_not_specialize=["capacity"])
def _attend(
    qkv: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    turns: tl.tensor,
    positions: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    outputs: tl.tensor,
    capacity: tl.tensor,
    eps: tl.tensor,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, head, own = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, width)
    group, position = head // (heads // kv_heads), tl.load(positions + row).to(tl.int32)
    cos, sin = tl.load(turns + position * 2 * width + own), tl.load(turns + (position * 2 + 1) * width + own)
    qkv += row * (heads + 2 * kv_heads) * width
    query = _rotated(qkv + head * width, query_norm, cos, sin, eps, width) * width**-0.5
    key = _rotated(qkv + (heads + group) * width, key_norm, cos, sin, eps, width).to(keys.dtype.element_ty)
    value = tl.load(qkv + (heads + kv_heads + group) * width + own).to(values.dtype.element_ty)
    # Every head of a group works out the new key and value for itself, so none reads what another is writing.
    origin = (row * kv_heads + group) * capacity * width
    if head % (heads // kv_heads) == 0:
        tl.store(keys + origin + position * width + own, key)
        tl.store(values + origin + position * width + own, value)
    peak, total, mixed = tl.sum(query * key.to(tl.float32)), 1.0, value.to(tl.float32)
    for start in range(0, position, block):
        slots = start + tl.arange(0, block)
        places, seen = origin + slots[:, None] * width + own, slots < position
        old_keys, old_values = tl.load(keys + places, seen[:, None], 0.0), tl.load(values + places, seen[:, None], 0.0)
        scores = tl.where(seen, tl.sum(old_keys.to(tl.float32) * query, 1), -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores))
        shares, fade = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        mixed = mixed * fade + tl.sum(old_values.to(tl.float32) * shares[:, None], 0)
        peak, total = new_peak, total * fade + tl.sum(shares)
    tl.store(outputs + (row * heads + head) * width + own, mixed / total)


def attend(
    qkv: torch.Tensor,
    norms: tuple[torch.Tensor, torch.Tensor] | None,
    eps: float,
    turns: torch.Tensor,
    positions: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
) -> torch.Tensor:
    """For one new position of each row, and heads whose width is a power of two."""
    rows, kv_heads, capacity, width = keys.shape
    heads = qkv.shape[1] // width - 2 * kv_heads
    outputs = qkv.new_empty(rows, heads * width)
    block = min(triton.next_power_of_2(capacity), 128)
    tensors = (qkv, *(norms or (None, None)), turns, positions, keys, values, outputs)
    _attend[(rows, heads)](*tensors, capacity, eps, heads, kv_heads, width, block, num_warps=8 if block > 32 else 4)
    return outputs


@triton.jit
def _reaching(ranks: tl.tensor, amounts: tl.tensor, target: tl.tensor, bits: tl.constexpr) -> tl.tensor:
    """The rank at which `amounts`, added from the highest rank down, reach `target`. It is found bit by bit."""
    found = tl.zeros([], tl.int64)
    for done in range(bits):
        higher = found | (tl.full([], 1 << (bits - 1), tl.int64) >> done)
        found = tl.where(tl.sum(tl.where(ranks >= higher, amounts, 0)) >= target, higher, found)
    return found


@triton.jit(do_not_specialize=["top_k"], do_not_specialize_on_alignment=["uniforms"])
def _sample(
    logits: tl.tensor,
    uniforms: tl.tensor,
    outputs: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    id_bits: tl.constexpr,
) -> None:
    row, ids, last = tl.program_id(0).to(tl.int64), tl.arange(0, 1 << id_bits), (1 << id_bits) - 1
    values = tl.load(logits + row * size + ids, ids < size, -float("inf")).to(tl.float32)
    # Whole numbers from 0 in the order of the values, and of equal values the lowest id first.
    raw = values.to(tl.int32, bitcast=True)
    ranks = ((raw ^ ((raw >> 31) & 0x7FFFFFFF)).to(tl.int64) + (1 << 31) << id_bits) + (last - ids)
    shares = tl.exp((values - tl.max(values)) / temperature)
    if top_k < size:
        shares = tl.where(ranks >= _reaching(ranks, (ids < size).to(tl.int32), top_k, 32 + id_bits), shares, 0.0)
    if top_p < 1:
        shares = tl.where(ranks >= _reaching(ranks, shares, top_p * tl.sum(shares), 32 + id_bits), shares, 0.0)
    # Some rank must reach the target however sums are rounded, and the best one alone has a share of 1.
    target = tl.maximum(tl.minimum(tl.load(uniforms + row), 0.999999) * tl.sum(shares), 0.5)
    chosen = last - (_reaching(ranks, shares, target, 32 + id_bits) & last)
    tl.store(outputs + row, tl.minimum(chosen, size - 1))


def sample(logits: torch.Tensor, uniforms: torch.Tensor, temperature: float, top_k: int, top_p: float) -> torch.Tensor:
    """For rows that are short enough to be held in registers. Nothing is sorted."""
    rows, size = logits.shape
    outputs, id_bits = logits.new_empty(rows, dtype=torch.int64), max((size - 1).bit_length(), 7)
    settings = (float(temperature), top_k, float(top_p))
    _sample[(rows,)](logits, uniforms, outputs, size, *settings, id_bits, num_warps=_SAMPLING_WARPS)
    return outputs
