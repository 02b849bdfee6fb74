"""Decoding frames with key-value caches: one backbone step and a step of the depth decoder per further codebook."""

from collections.abc import Sequence

import numpy as np
import torch

from vocable.nn.cache import KeyValueCache
from vocable.nn.config import SamplingConfig
from vocable.nn.sampling import draw_uniforms, sample
from vocable.recipes.csm.layout import Positions
from vocable.recipes.csm.model import CsmModel


class FrameDecoder:
    """Steps a batch of prompts through time. `logits` and `choose` take turns, a codebook at a time."""

    def __init__(self, model: CsmModel, prompts: Sequence[Positions], max_frames: int) -> None:
        self._model = model
        device = model.audio_head.device
        longest = max(len(prompt.text) for prompt in prompts)
        padding = [longest - len(prompt.text) for prompt in prompts]
        self._time = KeyValueCache(longest + max_frames, padding, device)
        self._depth = KeyValueCache(model.architecture.codebooks, [0] * len(prompts), device)

        def left_padded(columns: Sequence[np.ndarray]) -> torch.Tensor:
            rows = [
                np.pad(column, [(count, 0)] + [(0, 0)] * (column.ndim - 1))
                for column, count in zip(columns, padding, strict=True)
            ]
            return torch.from_numpy(np.stack(rows)).to(device)

        text, codes, is_audio, _ = map(left_padded, zip(*prompts, strict=True))
        self._inputs = model.embed(text, codes, is_audio)
        self._frame: list[torch.Tensor] = []

    def logits(self) -> torch.Tensor:
        """[rows, audio vocabulary] for the next code."""
        model, chosen = self._model, len(self._frame)
        if chosen == 0:
            positions = self._time.advance(self._inputs.shape[1])
            self._hidden = model.run_backbone(self._inputs, positions, kv_cache=self._time)[:, -1:]
            self._depth.reset()
            return model.codebook0_head(self._hidden[:, 0])
        inputs = model.embed_codes(self._frame[-1][:, None], first=chosen - 1)
        if chosen == 1:
            inputs = torch.cat([self._hidden, inputs], 1)
        states = model.run_decoder(inputs, self._depth.advance(inputs.shape[1]), kv_cache=self._depth)
        return states[:, -1] @ model.audio_head[chosen - 1]

    def choose(self, codes: torch.Tensor) -> torch.Tensor | None:
        """Take each row's next code. Returns the frame [rows, codebooks] that this completes, if it does."""
        self._frame.append(codes)
        if len(self._frame) < self._model.architecture.codebooks:
            return None
        frame, self._frame = torch.stack(self._frame, 1), []
        self._inputs = self._model.embed_frames(frame[:, None])
        return frame


@torch.no_grad()
def generate_codes(
    model: CsmModel,
    prompts: Sequence[Positions],
    limits: Sequence[int],
    seeds: Sequence[int],
    config: SamplingConfig,
    codebook_size: int,
    code_offset: int,
) -> list[tuple[np.ndarray, bool]]:
    """For each prompt: the codec's codes [frames, codebooks], and whether it ended within its limit of frames."""
    codebooks, device = model.architecture.codebooks, model.audio_head.device
    steps = max(limits) + 1  # The end frame comes after the last one that is kept.
    decoder = FrameDecoder(model, prompts, steps)
    uniforms = draw_uniforms(seeds, steps, codebooks, device)
    frames: list[np.ndarray] = []
    ends: dict[int, int] = {}
    for step in range(steps):
        frame = None
        for codebook in range(codebooks):
            # The vocabulary may be larger than the codebook; the ids beyond it decode to nothing.
            logits = decoder.logits()[:, : codebook_size + code_offset]
            lowest = code_offset if codebook or not step else 0
            frame = decoder.choose(sample(logits[:, lowest:], uniforms[:, step, codebook], config) + lowest)
        assert frame is not None
        frames.append(frame.cpu().numpy())
        ended = frames[-1][:, 0] == 0 if code_offset else ~frames[-1].any(1)
        for row in np.flatnonzero(ended).tolist():
            if step <= limits[row]:
                ends.setdefault(row, step)
        if all(row in ends or step >= limit for row, limit in enumerate(limits)):
            break
    codes = np.stack(frames, 1) - code_offset
    return [(codes[row, : ends.get(row, limit)], row in ends) for row, limit in enumerate(limits)]
