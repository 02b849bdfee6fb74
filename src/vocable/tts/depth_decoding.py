"""Decoding a `DepthModel`'s frames: one backbone step, then a step of the depth decoder for each further codebook.

On a GPU a whole frame, sampling included, is one CUDA graph. Shapes: B rows, K codebooks, W the backbone's width.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vocable.nn.config import SamplingConfig
from vocable.nn.decoding.fused import fuse, place, project
from vocable.nn.decoding.running_batch import FrameDecoder
from vocable.tts.depth import DepthModel


class DepthWeights:
    """All that decoding reads, on its device. A family adds each codebook's head and embedding table."""

    heads: list[Any]
    tables: Sequence[torch.Tensor]
    code_offset = 0
    """The id of the first row of a depth decoder's head."""

    def __init__(self, model: DepthModel, device: torch.device, dtype: torch.dtype, cuda_graph: bool | None) -> None:
        """By default, CUDA graphs are used on CUDA."""
        self.device = device
        self.cuda_graph = device.type == "cuda" if cuda_graph is None else cuda_graph
        self.backbone = fuse(model.backbone, device, dtype, self.cuda_graph)
        self.decoder = fuse(model.decoder, device, dtype, self.cuda_graph)
        self._projection = self._bias = None
        if not isinstance(model.projection, nn.Identity):
            self._projection = self.decoder.linear(model.projection.weight)
            if model.projection.bias is not None:
                self._bias = place(model.projection.bias, device, torch.float32)

    def to_decoder(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._projection is not None:
            inputs = project(inputs, self._projection)
        return inputs if self._bias is None else inputs + self._bias


class DepthFrameDecoder(FrameDecoder):
    weights: Any

    def __init__(self, weights: DepthWeights, rows: int, capacity: int, config: SamplingConfig) -> None:
        super().__init__(rows, len(weights.heads), config, weights.device, weights.cuda_graph)
        self.weights = weights
        self._time = weights.backbone.decoding(rows, capacity, weights.cuda_graph)
        self._depth = weights.decoder.decoding(rows, len(weights.heads), weights.cuda_graph)
        self.inputs = torch.zeros(rows, weights.tables[0].shape[1], device=weights.device)

    @abstractmethod
    def first_code(self, logits: torch.Tensor) -> torch.Tensor:
        """Draw codebook 0's ids [B] from the backbone's logits."""

    @abstractmethod
    def next_input(self, frame: torch.Tensor, embeddings: list[torch.Tensor]) -> torch.Tensor:
        """Return the backbone's input [B, W] after `frame` [B, K], given the embeddings of all but its last code."""

    def prefill(self, prompts: Sequence[torch.Tensor], first: int) -> None:
        """Read embedded prompts [positions, W] into the rows from `first` on."""
        padded = pad_sequence(list(prompts), batch_first=True)
        self.inputs[first : first + len(prompts)] = self._time.prefill(padded, list(map(len, prompts)), first)

    def copy_row(self, row: int, source: Self, source_row: int) -> None:
        self._time.copy_row(row, source._time, source_row)
        self.inputs[row] = source.inputs[source_row]

    def _frame(self, count: int) -> torch.Tensor:
        weights = self.weights
        hidden = self._time.step(self.inputs[:count])
        codes = [self.first_code(project(hidden, weights.heads[0]))]
        self._depth.restart()
        self._depth.step(weights.to_decoder(hidden))
        embeddings = []
        for table, head in zip(weights.tables[:-1], weights.heads[1:], strict=True):
            embeddings.append(functional.embedding(codes[-1], table))
            hidden = self._depth.step(weights.to_decoder(embeddings[-1]))
            chosen = self.draw(project(hidden, head), len(codes))
            codes.append(chosen + weights.code_offset if weights.code_offset else chosen)
        frame = torch.stack(codes, 1)
        self.inputs[:count] = self.next_input(frame, embeddings)
        return frame
