"""Mimi's encoder and decoder, between waveforms and latents. Both take a span at a time, so memory stays flat."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from vocable.nn.threads import one_thread, workers
from vocable.speech.codecs.mimi.checkpoint import STEPS_PER_FRAME, Architecture, Weights
from vocable.speech.codecs.mimi.linear import MAPPER, HalvedLinear, Linear
from vocable.speech.codecs.mimi.quantizer import Codebooks, Quantizer
from vocable.speech.codecs.mimi.seanet import State, chain, decoder_layers, decoder_reach, encoder_layers, encoder_reach
from vocable.speech.codecs.mimi.transformer import Transformer

SPAN_FRAMES = 128
"""The most that goes through the network at once."""
_PIECE_FRAMES = 12
"""About as many go through the encoder's early stages at once, on a CPU."""
_LEAST_SHARE_STEPS = 64
"""The fewest steps of the decoder's late layers, for each worker. With fewer, torch's own threads do better."""


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Whatever mode the caller, or the source of a stream's chunks, has left on."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


class Encoder:
    def __init__(self, config: Architecture, weights: Weights, codebooks: Codebooks, device: torch.device) -> None:
        self._device, self._frame_samples, self._codebooks = device, config.frame_samples, codebooks.count
        linear = HalvedLinear if device.type == "cpu" else Linear
        self._early, late = encoder_layers(config, weights, device, linear)
        self._late = chain(late, Transformer(config, weights, "encoder_transformer", device, linear))
        self._quantizer = Quantizer(codebooks, device, linear)
        self._downsample = Linear(weights["downsample.conv.weight"].to(device, torch.float32).mT.flatten(1).T)
        reach, self._hop = encoder_reach(config)
        self._context = self._hop * math.ceil(reach / self._hop)

    def _early_stages(self, waveform: np.ndarray, start: int, end: int) -> torch.Tensor:
        """They see only a few milliseconds back, so pieces that overlap by that much are independent."""
        frames = (end - start) // self._frame_samples
        pieces = 2 * math.ceil(frames / (2 * _PIECE_FRAMES)) if self._device.type == "cpu" else 1
        size = math.ceil(frames / pieces) * self._frame_samples

        def run(first: int) -> torch.Tensor:
            context, last = min(first, self._context), min(first + size, end)
            samples = np.zeros((context + last - first, 1), np.float32)
            window = waveform[first - context : last]
            samples[: len(window), 0] = window
            return self._early(torch.from_numpy(samples).to(self._device), {})[context // self._hop :]

        return torch.cat(list(MAPPER.get()(run, range(start, end, size))))

    def shared(self, waveform: np.ndarray) -> np.ndarray:
        """The same codes, with the pieces of the work shared between this thread and workers."""
        cores = torch.get_num_threads()
        pool = workers(cores)

        def mapper(run: Callable[[int], Any], items: Iterable[int]) -> list[Any]:
            items = list(items)
            delegated = len(items) - (
                len(items) <= cores
            )  # This thread takes the last piece, if a core is left for it.
            results = pool.map(full_precision(self._device)(run), items[:delegated])
            local_results = [run(item) for item in items[delegated:]]
            return [*results, *local_results]

        token = MAPPER.set(mapper)
        try:
            with one_thread():
                return self(waveform)
        finally:
            MAPPER.reset(token)

    def __call__(self, waveform: np.ndarray) -> np.ndarray:
        """Codes [frames, codebooks]. The last frame is filled with silence."""
        frames = math.ceil(len(waveform) / self._frame_samples)
        codes, before = np.empty((frames, self._codebooks), np.int64), None
        state: State = {}
        with full_precision(self._device):
            for start in range(0, frames, SPAN_FRAMES):
                end = min(start + SPAN_FRAMES, frames)
                x = self._early_stages(waveform, start * self._frame_samples, end * self._frame_samples)
                x = self._late(x, state)
                # The downsampler reads a frame and the one before it, and is padded with copies of the first step.
                rows = x.view(end - start, -1)
                rows = torch.cat([x[:1].repeat(1, STEPS_PER_FRAME) if before is None else before, rows])
                latents, before = self._downsample(torch.cat([rows[:-1], rows[1:]], 1)), rows[-1:]
                codes[start:end] = self._quantizer(latents).cpu().numpy()
        return codes


class Decoder:
    def __init__(self, config: Architecture, weights: Weights, device: torch.device) -> None:
        self._device = device
        kernel = weights["upsample.conv.weight"].to(device, torch.float32)[:, 0].T.contiguous()
        self._own_frame, self._frame_before = kernel.chunk(2)  # Each [steps of a frame, width]: it is depthwise.
        transformer = Transformer(config, weights, "decoder_transformer", device)
        early, self._late = decoder_layers(config, weights, device)
        self._layers = chain(self._upsample, transformer, early, self._late_in_shares)
        self._reach = decoder_reach(config)

    def _late_in_shares(self, x: torch.Tensor, state: State) -> torch.Tensor:
        """These layers' many small operations divide badly among torch's threads, so each core takes a share of time.

        The first share goes on from `state`. Each other starts a few steps early, and the last leaves the new state.
        """
        cores, carried = torch.get_num_threads(), state.setdefault(self._late, {})
        if not x.is_cpu or cores == 1 or len(x) < cores * max(_LEAST_SHARE_STEPS, self._reach):
            return self._late(x, carried)
        states: list[State] = [carried, *({} for _ in range(1, cores))]
        state[self._late] = states[-1]

        @full_precision(self._device)
        def run(share: int) -> torch.Tensor:
            context = self._reach if share else 0
            steps = x[len(x) * share // cores - context : len(x) * (share + 1) // cores]
            samples = self._late(steps.clone(), states[share])  # Shares overlap, and the layers work in place.
            return samples[len(samples) // len(steps) * context :]

        return torch.cat(list(workers(cores).map(run, range(cores))))

    def _upsample(self, x: torch.Tensor, state: State) -> torch.Tensor:
        x = torch.cat([state[self], x]) if self in state else functional.pad(x, (0, 0, 1, 0))
        state[self] = x[-1:]
        return torch.addcmul(x[1:, None] * self._own_frame, x[:-1, None], self._frame_before).flatten(0, 1)

    def __call__(self, latents: np.ndarray, state: State) -> np.ndarray:
        """The samples of the next 1 to `SPAN_FRAMES` frames of the sequence that `state` belongs to."""
        with full_precision(self._device):
            x = torch.from_numpy(np.array(latents, np.float32, order="C")).to(self._device)
            return self._layers(x, state)[:, 0].cpu().numpy()
