"""The builtin codec: residual k-means over stacked log-mel frames, decoded by fast Griffin-Lim.

It is fitted on the user's corpus in seconds and downloads nothing. Its speech is intelligible, not natural.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from vocable.nn.threads import one_thread, workers
from vocable.nn.weights import read_tensors
from vocable.speech.codecs.base import Codec, CodecStream
from vocable.speech.codecs.griffin_lim import OVERLAP, GriffinLim, sounds_together

_HOPS_PER_SECOND = 100
_FLOOR = 1e-4
_FIT_VECTORS, _FIT_VECTORS_PER_CODE = 30_000, 60
"""The larger of the two is taken."""
_FIT_PASSES = 10
_ENVELOPE_COEFFICIENTS = 20
_RIDGE = 3000.0


class _LogMel:
    """Log-mel frames [hops, bands] with a 40 ms window and a 10 ms hop, and the way back."""

    def __init__(self, sample_rate: int) -> None:
        self.fft, self.bands = (512, 64) if sample_rate == 8000 else (1024, 80)
        self.hop = sample_rate // _HOPS_PER_SECOND
        self.window = torch.hann_window(OVERLAP * self.hop)
        self.scale = self.window.sum() / 2
        bank = mel_filter_bank(self.fft // 2 + 1, self.bands, 0.0, sample_rate / 2, sample_rate, mel_scale="slaney")
        bank /= bank.sum(axis=0)
        self.bank = torch.from_numpy(bank).float()  # [bins, bands]
        self.inverse = np.linalg.pinv(bank).astype(np.float32)

    def _stft(self, waveform: torch.Tensor) -> torch.Tensor:
        return torch.stft(
            waveform, self.fft, self.hop, len(self.window), self.window, pad_mode="constant", return_complex=True
        )

    def analyze(self, waveform: np.ndarray, stack: int) -> torch.Tensor:
        padded = np.pad(waveform.astype(np.float32), (0, -len(waveform) % (self.hop * stack)))
        magnitude = self._stft(torch.from_numpy(padded)).abs().T[:-1] / self.scale
        return (magnitude @ self.bank + _FLOOR).log()

    def inversion(self) -> GriffinLim:
        def magnitude(frames: np.ndarray) -> np.ndarray:
            return ((np.exp(frames) - _FLOOR) @ self.inverse).clip(min=0) * float(self.scale)

        return GriffinLim(magnitude, self.window.numpy(), self.fft)


def _lifter(bands: int, stack: int) -> torch.Tensor:
    """A matrix [stack * bands, stack * bands], after which distances weigh formants over level, tilt and harmonics."""
    weights = torch.ones(bands)
    weights[:3] = torch.tensor([0.35, 0.6, 0.8])
    weights[_ENVELOPE_COEFFICIENTS:] = 0.5
    cosines = torch.cos(torch.pi / bands * torch.outer(torch.arange(bands) + 0.5, torch.arange(bands)))
    return torch.block_diag(*[functional.normalize(cosines, dim=0) * weights] * stack)


def nearest(vectors: torch.Tensor, centroids: torch.Tensor) -> torch.Tensor:
    """The index of the centroid nearest to each vector."""
    return torch.addmm(centroids.square().sum(1), vectors, centroids.T, alpha=-2).argmin(1)


def k_means(vectors: torch.Tensor, size: int, generator: torch.Generator, passes: int = _FIT_PASSES) -> torch.Tensor:
    """Centroids [size, width], started from random vectors, with empty clusters reseeded."""

    def draw(count: int) -> torch.Tensor:
        return vectors[torch.randint(len(vectors), (count,), generator=generator)]

    centroids = draw(size)
    for _ in range(passes):
        cluster = nearest(vectors, centroids)
        members = torch.bincount(cluster, minlength=size)
        centroids = torch.zeros_like(centroids).index_add_(0, cluster, vectors) / members.clamp(min=1)[:, None]
        centroids[members == 0] = draw(int((members == 0).sum()))
    return centroids


def _with_neighbours(frames: np.ndarray) -> np.ndarray:
    """[frames - 2, 3 * width]"""
    return np.concatenate([frames[:-2], frames[1:-1], frames[2:]], 1)


class _Postfilter:
    """Corrects each frame of a stream from itself and its two neighbours, and so is a frame behind."""

    def __init__(self, weights: np.ndarray, mean: np.ndarray) -> None:
        self._weights, self._mean, self._held = weights, mean, np.zeros((0, len(mean)), np.float32)

    @staticmethod
    def fit(decoded: Sequence[np.ndarray], true: Sequence[np.ndarray], mean: np.ndarray) -> torch.Tensor:
        """Ridge regression of what quantising lost."""
        edged = (np.pad(frames - mean, ((1, 1), (0, 0)), "edge") for frames in decoded)
        inputs = torch.from_numpy(np.concatenate(list(map(_with_neighbours, edged))))
        errors = torch.from_numpy(np.concatenate(true) - np.concatenate(decoded))
        gram = (inputs.T @ inputs).double() + _RIDGE * torch.eye(inputs.shape[1])
        return torch.linalg.solve(gram, (inputs.T @ errors).double()).float().contiguous()

    def __call__(self, frames: np.ndarray, last: bool) -> np.ndarray:
        frames = np.concatenate([self._held if len(self._held) else frames[:1], frames])
        frames = np.concatenate([frames, frames[-1:]]) if last else frames
        self._held, corrected = frames[-2:], frames[1:-1].copy()
        # One at a time, so that rounding does not depend on the chunks.
        for frame, inputs in zip(corrected, _with_neighbours(frames - self._mean), strict=True):
            frame += inputs @ self._weights
        return corrected


class _Stream:
    def __init__(self, codec: Codec, mel: _LogMel, postfilter: _Postfilter | None) -> None:
        self._codec, self._bands, self._postfilter, self.inversion = codec, mel.bands, postfilter, mel.inversion()

    def add(self, codes: np.ndarray, last: bool) -> None:
        frames = self._codec.latents(codes)
        if self._postfilter is not None:
            frames = self._postfilter(frames, last)
        self.inversion.add(frames.reshape(-1, self._bands), last)

    def __call__(self, codes: np.ndarray, last: bool) -> Iterator[np.ndarray]:
        self.add(codes, last)
        return self.inversion.sounds()


class BuiltinCodec(Codec):
    name = "builtin"
    batches_streams = True

    def __init__(
        self,
        sample_rate: int,
        mean: torch.Tensor,
        centroids: torch.Tensor,
        lifter: bool = False,
        postfilter: torch.Tensor | None = None,
    ) -> None:
        """With `lifter`, a frame takes the codes that are nearest to its weighted cepstrum."""
        self._mel = _LogMel(sample_rate)
        self._mean = mean  # [stack * bands]
        self._centroids = centroids  # [codebooks, size, stack * bands]
        self._postfilter = postfilter  # [3 * stack * bands, stack * bands]
        self._stack = len(mean) // self._mel.bands
        self._lifter = _lifter(self._mel.bands, self._stack) if lifter else None
        self._searched = centroids if self._lifter is None else centroids @ self._lifter
        self.sample_rate, self.latent_size = sample_rate, len(mean)
        self.frame_rate = _HOPS_PER_SECOND / self._stack
        self.codebooks, self.codebook_size = centroids.shape[:2]
        self.identity = "builtin-" + hashlib.sha256(centroids.numpy().tobytes()).hexdigest()[:16]

    @staticmethod
    def rate_for(corpus_rate: int) -> int:
        """The sample rate to fit at: telephone-band corpora stay at 8 kHz."""
        return 8000 if corpus_rate <= 8000 else 16000

    @classmethod
    def fit(
        cls,
        waveforms: Sequence[np.ndarray],
        sample_rate: int,
        frame_rate: int = 50,
        codebooks: int = 8,
        codebook_size: int = 256,
        lifter: bool = False,
        postfilter: bool = False,
    ) -> Self:
        """Fit on waveforms at 8 or 16 kHz. The same waveforms give the same codec."""
        stack = _HOPS_PER_SECOND // frame_rate
        generator = torch.Generator().manual_seed(0)
        with one_thread():
            mel = _LogMel(sample_rate)
            spectra = [mel.analyze(waveform, stack) for waveform in waveforms]
            # A vector starts at every hop, not only where a codec frame would.
            vectors = torch.cat([spectrum.unfold(0, stack, 1).transpose(1, 2).flatten(1) for spectrum in spectra])
            mean = vectors.mean(0)
            count = max(_FIT_VECTORS, _FIT_VECTORS_PER_CODE * codebook_size)
            residual = vectors[torch.randperm(len(vectors), generator=generator)[:count]] - mean
            if lifter:
                residual = residual @ _lifter(mel.bands, stack)
            books = []
            for _ in range(codebooks):
                books.append(k_means(residual, codebook_size, generator))
                residual -= books[-1][nearest(residual, books[-1])]
            centroids = torch.stack(books)
            if lifter:
                centroids = centroids @ _lifter(mel.bands, stack).inverse()
            codec = cls(sample_rate, mean, centroids, lifter)
            if postfilter:
                decoded = [codec.latents(codec._encode_one(waveform)) for waveform in waveforms]
                true = [spectrum.reshape(-1, len(mean)).numpy() for spectrum in spectra]
                codec._postfilter = _Postfilter.fit(decoded, true, mean.numpy())
        return codec

    def _encode_one(self, waveform: np.ndarray) -> np.ndarray:
        residual = self._mel.analyze(waveform, self._stack).reshape(-1, len(self._mean)) - self._mean
        if self._lifter is not None:
            residual = residual @ self._lifter
        codes = []
        for book in self._searched:
            codes.append(nearest(residual, book))
            residual -= book[codes[-1]]
        return torch.stack(codes, 1).numpy()

    def encode(self, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(workers(torch.get_num_threads()).map(self._encode_one, waveforms))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Any prefix of the codebooks decodes."""
        return np.concatenate([np.zeros(0, np.float32), *self.decode_stream([codes])])

    def open_stream(self) -> CodecStream:
        weights = self._postfilter
        return _Stream(self, self._mel, None if weights is None else _Postfilter(weights.numpy(), self._mean.numpy()))

    def push_together(self, pushes: Sequence[tuple[CodecStream, np.ndarray, bool]]) -> list[list[np.ndarray]]:
        streams = [cast(_Stream, stream) for stream, _, _ in pushes]
        for stream, (_, codes, last) in zip(streams, pushes, strict=True):
            stream.add(codes, last)
        return sounds_together([stream.inversion for stream in streams])

    def latents(self, codes: np.ndarray) -> np.ndarray:
        """The log-mel frames of each codec frame, side by side."""
        vectors = (book[column] for book, column in zip(self._centroids.numpy(), codes.T, strict=False))
        return sum(vectors, self._mean.numpy())

    def decode_latent_stream(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        inversion = self._mel.inversion()
        for chunk in chunks:
            inversion.add(np.asarray(chunk, np.float32).reshape(-1, self._mel.bands), False)
            yield from inversion.sounds()
        inversion.add(np.zeros(0), True)
        yield from inversion.sounds()

    def code_vectors(self) -> torch.Tensor:
        return self._searched

    def write(self, folder: Path) -> dict[str, Any]:
        optional = {} if self._postfilter is None else {"postfilter": self._postfilter}
        save_file({"mean": self._mean, "centroids": self._centroids, **optional}, folder / "builtin.safetensors")
        return {"sample_rate": self.sample_rate, "lifter": self._lifter is not None}

    @classmethod
    def read(cls, folder: Path, saved: dict[str, Any], device: torch.device) -> Self:
        tensors = read_tensors(folder / "builtin.safetensors")
        return cls(saved["sample_rate"], lifter=saved.get("lifter", False), **tensors)
