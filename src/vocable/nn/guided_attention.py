"""Guided attention, for a model that has the text and the speech in one sequence.

Such a model learns little of the text until its attention has found where in it the speech is. This loss points one
head of each later layer to the token that is being said, and another to the next. It has no weights, so the saved
model is a plain one.

Shapes: U utterances in a pack, T positions of speech, L positions of text, N guided layers, D a head's width.
"""

from typing import Any

import torch
from torch.nn import functional

TERM = "attention_loss"
_NEVER = -1e4


class Guide:
    """Give it to the layers as `guide`, and then take its `loss`."""

    def __init__(self, speech: torch.Tensor, text: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor) -> None:
        """`speech` [U, T] and `text` [U, L] are positions in the pack, and `lengths` [U] those of the texts.

        `targets` [U, T, L] is the attention that is wanted, and 0 where either is padding.
        """
        self._tensors = speech, text, lengths, targets
        self._heads: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def to(self, *arguments: Any, **options: Any) -> "Guide":
        return Guide(*(item.to(*arguments, **options) for item in self._tensors))

    @torch.compiler.disable
    def observe(self, layer: int, query: torch.Tensor, key: torch.Tensor) -> None:
        """The second layer takes the place of the first, which has only single tokens to compare."""
        heads = min(2, query.shape[1])
        keys = key[0, :heads] if key.shape[1] == query.shape[1] else key[0, :1].expand(heads, -1, -1)
        self._heads[max(layer, 1)] = query[0, :heads], keys

    def loss(self) -> torch.Tensor:
        """The cross-entropy of the attention among the words, summed over the speech."""
        speech, text, lengths, targets = self._tensors
        queries, keys = (torch.stack(parts) for parts in zip(*self._heads.values(), strict=True))  # [N, 2, pack, D]
        self._heads = {}

        def at(heads: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
            return heads.index_select(2, positions.flatten()).unflatten(2, positions.shape)

        scores = at(queries, speech) @ at(keys * keys.shape[3] ** -0.5, text).transpose(3, 4)  # [N, 2, U, T, L]
        remaining = lengths[:, None, None] - torch.arange(text.shape[1], device=text.device)
        following = functional.pad(targets * (remaining > 1), (1, -1)) + targets * (remaining == 1)
        log_attention = (scores.float() + _NEVER * (remaining < 1)).log_softmax(4).mean(0)
        return -(log_attention * torch.stack([targets, following])[: len(log_attention)]).sum() / len(log_attention)


def guide_term(guide: Guide | None) -> dict[str, torch.Tensor]:
    return {} if guide is None else {TERM: guide.loss()}
