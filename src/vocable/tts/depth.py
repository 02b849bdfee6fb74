"""A backbone over time predicts codebook 0, and a depth decoder the rest of each frame: its batches and losses.

Shapes: S positions in a pack, F frames that train the depth decoder, K codebooks.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from vocable.engine.stage import Batch, Model, Rows
from vocable.nn.backbone import is_stateless
from vocable.nn.guided_attention import Guide, guide_term
from vocable.nn.onednn import linear
from vocable.nn.packing import Packing
from vocable.nn.stack import restore_rotary

IGNORE = -100
_ALIGNMENT = 64


class Positions(NamedTuple):
    """A run of S positions. Cells that a position does not use hold 0."""

    text: np.ndarray  # [S]
    codes: np.ndarray  # [S, codebooks]
    is_audio: np.ndarray  # [S]
    is_target: np.ndarray  # [S]


def join(parts: Sequence[Positions]) -> Positions:
    return Positions(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def validation_passes(decoder_fraction: float) -> int:
    return min(math.ceil(1 / decoder_fraction), 32)


def choose_frames(row: Positions, fraction: float, random: np.random.Generator | None) -> np.ndarray:
    """The positions whose frames train the decoder: a share of those trained, or all with no `random`."""
    targets = np.flatnonzero(row.is_target & row.is_audio)
    if random is None or not len(targets):
        return targets
    return np.sort(random.choice(targets, max(1, int(len(targets) * fraction + 1e-9)), replace=False))


def pack(
    rows: Sequence[Positions],
    randoms: Sequence[np.random.Generator] | None,
    fraction: float,
    size: int | None = None,
    max_length: int | None = None,
) -> Batch:
    """One padding-free batch. `randoms` has a generator for each row in training, and is None in validation."""
    lengths = [len(row.text) for row in rows]
    assert not any(row.is_target[0] for row in rows), "a target needs a position before it"
    packing = Packing.of(lengths, size, max_length)
    filler = packing.size - sum(lengths)
    text, codes, is_audio, is_target = (
        np.pad(column, [(0, filler)] + [(0, 0)] * (column.ndim - 1)) for column in join(rows)
    )
    labels = np.append(np.where(is_target, codes[:, 0], IGNORE)[1:], IGNORE)
    starts = np.cumsum([0, *lengths[:-1]])
    chosen = np.concatenate(
        [starts[n] + choose_frames(row, fraction, randoms[n] if randoms else None) for n, row in enumerate(rows)]
    )
    # The decoder runs even with nothing to learn, so that every weight has a gradient; fixed packs fix its shape too.
    passes = 1 if randoms else validation_passes(fraction)
    unit = math.ceil(size * fraction) if size else passes
    spare = -len(chosen) % unit if len(chosen) else unit
    frames = np.pad(chosen, (0, spare), constant_values=1)
    frame_labels = np.pad(codes[chosen, 1:], [(0, spare), (0, 0)], constant_values=IGNORE)
    arrays = {"text": text, "codes": codes, "is_audio": is_audio, "labels": labels}
    arrays |= {"frames": frames, "frame_codes": codes[frames], "frame_labels": frame_labels}
    inputs = {name: torch.from_numpy(values) for name, values in arrays.items()}
    counts = {"backbone_loss": int(is_target.sum()), "decoder_loss": len(chosen) * (codes.shape[1] - 1)}
    return Batch({**inputs, "packing": packing, "decoder_passes": passes}, counts)


def with_history_noise(batch: Batch, randoms: Sequence[np.random.Generator], most: float, vocabulary: int) -> Batch:
    """Replace some of the codes that the backbone reads, but no target, with random ones.

    On a small corpus the audio so far gives the clip away, and a model learns to ignore the text. Each row draws its
    own share, from 0 to `most`, so that the clean history of generation is trained too.
    """
    codes, start = batch.inputs["codes"].numpy().copy(), 0
    for length, random in zip(batch.inputs["packing"].lengths, randoms, strict=False):  # Filler has no generator.
        row = codes[start : start + length]
        replaced = random.random(row.shape) < random.uniform(0, most)
        row[replaced] = random.integers(vocabulary, size=replaced.sum())
        start += length
    noisy = torch.where(batch.inputs["is_audio"][:, None], torch.from_numpy(codes), batch.inputs["codes"])
    return Batch({**batch.inputs, "codes": noisy}, batch.counts)


def collate(
    source: Any, rows: Rows, decoder_fraction: float, history_noise: float, vocabulary: int, max_positions: int
) -> Batch:
    """Pack the `rows` of a `source` of `Positions`. In training, the backbone's codes get their noise."""
    randoms = [rows.random(index) for index in rows.indices] if rows.training else None
    batch = pack([source[index] for index in rows.indices], randoms, decoder_fraction, rows.size, max_positions)
    return with_history_noise(batch, randoms, history_noise, vocabulary) if randoms and history_noise else batch


def head_loss(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Summed cross-entropy of `hidden @ weight`, which may be a stack of heads."""
    size = weight.shape[-1]
    if weight.is_cuda:  # Tensor cores slow down badly on 2051 columns.
        weight = functional.pad(weight, (0, -size % _ALIGNMENT))
    logits = (linear(hidden, weight.T) if weight.ndim == 2 else hidden @ weight)[..., :size].float()
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), ignore_index=IGNORE, reduction="sum")


def sum_rows(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    if table.device.type == "cpu":  # This never holds [S, K, width]; on CUDA, compiling does the same.
        return functional.embedding_bag(rows.flatten(0, -2), table, mode="sum").unflatten(0, rows.shape[:-1])
    return functional.embedding(rows, table).sum(-2)


class DepthModel(Model):
    """A family brings its embeddings and its heads, and names its own weights."""

    backbone: Any
    decoder: Any
    projection: Any
    """The layer from the backbone's width to the depth decoder's."""

    def __init__(self) -> None:
        super().__init__()
        self._head_loss = head_loss
        self.sum_rows = sum_rows

    @classmethod
    def empty(cls, *shapes: Any) -> Self:
        """For weights that are about to be loaded: drawing a billion random numbers first would only cost time."""
        with torch.device("meta"):
            model = cls(*shapes)
        model.to_empty(device="cpu")
        restore_rotary(model.backbone)
        restore_rotary(model.decoder)
        return model

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.backbone.layers, *self.decoder.layers]

    def is_thread_safe(self) -> bool:
        return is_stateless(self)

    def compile_extras(self) -> None:
        self._head_loss = torch.compile(head_loss, dynamic=False)
        self.sum_rows = torch.compile(sum_rows, dynamic=False)

    @abstractmethod
    def embed(self, *inputs: Any, **named_inputs: Any) -> torch.Tensor:
        """Return the backbone's input [S, width] for `text` [S], `codes` [S, K], `is_audio` [S] and any others."""

    @abstractmethod
    def heads(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the backbone's head [width, ids], and the depth decoder's [K - 1, its width, ids]."""

    @abstractmethod
    def decoder_states(self, previous: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        """[K - 1, F, width], for codes 1 on of `codes` [F, K], given the backbone's state before each frame."""

    def run_backbone(self, embeddings: torch.Tensor, positions: torch.Tensor, **attention: Any) -> torch.Tensor:
        return self.backbone(inputs_embeds=embeddings, position_ids=positions, **attention).last_hidden_state

    def run_decoder(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return `decoder_states` for the projected `inputs` [F, K, width], whose first is the backbone's state."""
        positions = torch.arange(inputs.shape[1], device=inputs.device)[None]
        return self.decoder(inputs_embeds=inputs, position_ids=positions).last_hidden_state[:, 1:].transpose(0, 1)

    def forward(
        self,
        packing: Packing,
        labels: torch.Tensor,  # [S]: the next position's code 0 or the end, or IGNORE
        frames: torch.Tensor,  # [F]: positions whose frames train the decoder; never a sequence's first
        frame_codes: torch.Tensor,  # [F, K]: those frames, which the backbone may read with noise
        frame_labels: torch.Tensor,  # [F, K - 1]
        decoder_passes: int = 1,
        guide: Guide | None = None,
        **inputs: torch.Tensor,  # as `embed` takes them
    ) -> dict[str, torch.Tensor]:
        """Validation scores every frame, in `decoder_passes` parts, so that it needs no more memory than training."""
        hidden = self.run_backbone(self.embed(**inputs)[None], packing.positions, packing=packing, guide=guide)[0]
        backbone_head, decoder_heads = self.heads()
        parts = zip(*(item.tensor_split(decoder_passes) for item in (frames, frame_codes, frame_labels)), strict=True)
        decoder_losses = [
            self._head_loss(self.decoder_states(hidden[positions - 1], codes), decoder_heads, targets.T)
            for positions, codes, targets in parts
        ]
        return {
            "backbone_loss": self._head_loss(hidden, backbone_head, labels),
            "decoder_loss": torch.stack(decoder_losses).sum(),
            **guide_term(guide),
        }
