"""A key-value cache for decoding a batch of prompts of different lengths."""

from collections.abc import Sequence

import torch


class KeyValueCache:
    """Allocated once. Prompts are padded on the left by `padding` positions each, which nothing attends to.

    For each model call: take `positions = cache.advance(count)`, then pass `position_ids=positions, kv_cache=cache`.
    """

    def __init__(self, capacity: int, padding: Sequence[int], device: torch.device) -> None:
        self._capacity = capacity
        self._padded = any(padding)
        self._padding = torch.tensor(list(padding), device=device)[:, None]
        self._slots = torch.arange(capacity, device=device)
        self._layers: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._start = self.length = 0
        self.mask: torch.Tensor | None = None
        """[batch, 1, new, length], or None when the new positions simply see all before them."""

    def reset(self) -> None:
        self._start = self.length = 0

    def advance(self, count: int) -> torch.Tensor:
        """Make room for `count` new positions, and return their ids [batch, count]."""
        self._start, self.length = self.length, self.length + count
        assert self.length <= self._capacity
        new, seen = self._slots[self._start : self.length], self._slots[: self.length]
        self.mask = None
        if self._padded or (count > 1 and self._start):
            # Padding attends to itself, so that its softmax is not over nothing.
            visible = ((seen >= self._padding)[:, None] & (seen <= new[:, None])) | (seen == new[:, None])
            self.mask = visible[:, None]
        return (new - self._padding).clamp(min=0)

    def update(self, layer: int, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Store the new keys and values [batch, heads, new, width], and return all so far."""
        if layer not in self._layers:
            shape = (*key.shape[:2], self._capacity)
            self._layers[layer] = (value.new_zeros(*shape, key.shape[3]), value.new_zeros(*shape, value.shape[3]))
        keys, values = self._layers[layer]
        keys[:, :, self._start : self.length] = key
        values[:, :, self._start : self.length] = value
        return keys[:, :, : self.length], values[:, :, : self.length]
