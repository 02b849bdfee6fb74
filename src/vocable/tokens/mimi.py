"""Kyutai's Mimi, through transformers: 24 kHz, 12.5 frames a second, up to 32 codebooks of 2048."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vocable.nn.weights import load_pretrained
from vocable.tokens.pretrained import PretrainedCodec


class MimiCodec(PretrainedCodec):
    name = "mimi"
    default_source = "kyutai/mimi"

    def load_model(self, folder: Path) -> int:
        from transformers import MimiModel

        self._model = load_pretrained(MimiModel, folder).to(self.device).eval()
        config = self._model.config
        self.sample_rate = config.sampling_rate
        self.frame_rate = config.frame_rate
        self.codebook_size = config.codebook_size
        self._frame_samples = round(self.sample_rate / self.frame_rate)
        return config.num_quantizers

    @torch.no_grad()
    def encode(self, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Mimi is causal, so once each clip fills whole frames, more zeros on its right change nothing.
        frames = [-(-len(waveform) // self._frame_samples) for waveform in waveforms]
        batch = torch.zeros(len(waveforms), 1, max(frames) * self._frame_samples)
        for row, waveform in zip(batch, waveforms, strict=True):
            row[0, : len(waveform)] = torch.from_numpy(waveform)
        codes = self._model.encode(batch.to(self.device), num_quantizers=self.codebooks).audio_codes.cpu()
        return [row[:, :count].T.numpy() for row, count in zip(codes, frames, strict=True)]

    @torch.no_grad()
    def decode(self, codes: np.ndarray) -> np.ndarray:
        if not len(codes):
            return np.zeros(0, np.float32)
        batch = torch.from_numpy(codes.astype(np.int64)).T[None].to(self.device)
        return self._model.decode(batch).audio_values[0, 0].float().cpu().numpy()
