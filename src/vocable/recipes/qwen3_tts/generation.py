"""Qwen3-TTS's frames of codes, with text added to each and a repetition penalty. W is the backbone's width."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional

from vocable.devices import autocast
from vocable.nn.decoding.fused import place
from vocable.nn.decoding.running_batch import FrameGenerator, Row
from vocable.recipes.qwen3_tts.config import Qwen3SpeakConfig
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel
from vocable.speaking.backend import END
from vocable.tts.depth import Positions
from vocable.tts.depth_decoding import DepthFrameDecoder, DepthWeights


class ModelInput(NamedTuple):
    prompt: Positions
    text: Sequence[int] = ()
    """Tokens that are added to the frames to come, one to each."""
    speaker_embedding: np.ndarray | None = None
    """The vector of a voice that is not the model's."""


class _Weights(DepthWeights):
    """Its first head holds the codes, and then the end."""

    def __init__(self, model: Qwen3TtsModel, device: torch.device, dtype: torch.dtype, cuda_graph: bool | None) -> None:
        super().__init__(model, device, dtype, cuda_graph)
        self._model, self._dtype = model, dtype
        self.end = model.architecture.codebook_size
        ids = [*range(self.end), model.architecture.controls["eos"]]
        self.heads = [self.backbone.linear(model.first_head[ids]), *map(self.decoder.linear, model.depth_heads)]
        self.tables = [place(table, device, dtype) for table in (model.first_table[ids], *model.depth_tables)]

    def embed(self, model_input: ModelInput) -> tuple[torch.Tensor, torch.Tensor]:
        """The prompt, and the text for each frame to come [frames, W], whose last is the padding."""
        prompt, tokens, speaker_embedding = model_input
        model = self._model
        device = model.text_table.device
        text = torch.tensor([*tokens, model.architecture.markers["tts_pad"]], device=device)
        speaker_embeddings = (
            np.zeros((0, model.voices.shape[1]), np.float32) if speaker_embedding is None else speaker_embedding[None]
        )
        with autocast(device, self._dtype if device.type == "cuda" else torch.float32):
            embedded = model.embed(*(torch.tensor(item, device=device) for item in (*prompt[:3], speaker_embeddings)))
            return embedded.to(self.device), model.embed_text(text).to(self.device)


class _FrameDecoder(DepthFrameDecoder):
    fewest_frames = 2

    def __init__(self, weights: _Weights, rows: int, capacity: int, config: Qwen3SpeakConfig) -> None:
        super().__init__(weights, rows, capacity, config)
        self._penalty = config.repetition_penalty
        self._seen = torch.zeros(rows, weights.end + 1, dtype=torch.bool, device=weights.device)
        self._text = torch.zeros_like(self.inputs)
        self._texts: dict[int, torch.Tensor] = {}

    def start(self, inputs: Sequence[ModelInput], first: int) -> None:
        prompts, texts = zip(*map(self.weights.embed, inputs), strict=True)
        self.prefill(prompts, first)
        self._seen[first : first + len(inputs)] = False
        self._texts.update(enumerate(texts, first))

    def copy_row(self, row: int, source: Self, source_row: int) -> None:
        super().copy_row(row, source, source_row)
        self._seen[row] = source._seen[source_row]
        self._texts[row] = source._texts[source_row]

    def first_code(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits.float()
        seen = self._seen[: len(logits)]
        logits = torch.where(seen, torch.where(logits < 0, logits * self._penalty, logits / self._penalty), logits)
        logits[:, -1:].add_(self.end_bias(len(logits)))
        codes = self.draw(logits, 0)
        seen.scatter_(1, codes[:, None], True)
        return codes

    def next_input(self, frame: torch.Tensor, embeddings: list[torch.Tensor]) -> torch.Tensor:
        last = functional.embedding(frame[:, -1], self.weights.tables[-1])
        return torch.stack([*embeddings, last]).sum(0, dtype=torch.float32) + self._text[: len(frame)]

    def next_frame(self, rows: Sequence[Row]) -> np.ndarray:
        words = [self._texts[place][min(row.frames, len(row.model_input.text))] for place, row in enumerate(rows)]
        self._text[: len(rows)] = torch.stack(words)
        with torch.autocast(self.weights.device.type, enabled=False):  # Training may ask for samples in fp16.
            return super().next_frame(rows)


class CodeGenerator(FrameGenerator):
    """Made from a model's weights as they are now. Prompts are embedded by the model itself, wherever it lies."""

    @torch.no_grad()
    def __init__(
        self, model: Qwen3TtsModel, device: torch.device, dtype: torch.dtype, cuda_graph: bool | None = None
    ) -> None:
        self._weights = _Weights(model, device, dtype, cuda_graph)
        super().__init__(device, len(self._weights.heads))

    def decoder(self, rows: int, capacity: int, config: Qwen3SpeakConfig) -> _FrameDecoder:
        return _FrameDecoder(self._weights, rows, capacity, config)

    def prompt_length(self, model_input: ModelInput) -> int:
        return len(model_input.prompt.text)

    def outcome(self, ids: np.ndarray, row: Row) -> np.ndarray | str:
        return END if ids[0] == self._weights.end else ids
