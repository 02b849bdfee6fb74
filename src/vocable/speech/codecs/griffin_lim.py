"""Fast Griffin-Lim that works forward in blocks, so that sound can be played while its spectrum is still being made.

The search for phases magnifies any rounding. Blocks therefore have fixed places, and how the input was cut into
chunks changes no bit of the output. Nor do the other streams whose blocks are searched in the same arrays.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from vocable.nn.threads import workers

OVERLAP = 4
"""Hops in a window."""
_LEAD = OVERLAP // 2
"""Hops of the first window that lie before the sound begins."""
_PASSES = 32
_TINY = 1e-18
_MOMENTUM = 0.99
_LOOKAHEAD = 4
"""Frames after a block that are searched with it, and again with the next."""
_SHORTEST_BLOCK, _LONGEST_BLOCK = 4, 32
_LEAST_SHARE, _LARGEST_SHARE = 48, 160
"""Frames that a core searches at once. With fewer, threads wait on Python's lock; with more, on memory."""


def _block_size(done: int) -> int:
    """Short at first, for an early start; then longer, which is cheaper."""
    return min(max(done // 2 // _SHORTEST_BLOCK, 1) * _SHORTEST_BLOCK, _LONGEST_BLOCK)


class _Block(NamedTuple):
    stream: "GriffinLim"
    magnitude: np.ndarray
    """[frames, bins]"""
    settles: int
    """The frames after these are only looked ahead to."""


class GriffinLim:
    """One stream: a hop of samples for each frame, whose spectra are `magnitude(frames)`. Windows are centred."""

    def __init__(self, magnitude: Callable[[np.ndarray], np.ndarray], window: np.ndarray, fft: int) -> None:
        self._magnitude, self.window, self.fft = magnitude, window, fft
        self._random = np.random.default_rng(0)
        self._waiting, self._done, self._ended = np.zeros(0), 0, False
        self.tail = np.zeros(len(window) - len(window) // OVERLAP, np.float32)
        """What settled frames add to the hops after them."""
        self._ahead = np.zeros((0, fft // 2 + 1), np.complex64)  # The phases of the frames that were looked ahead to.

    def add(self, frames: np.ndarray, last: bool) -> None:
        if len(frames):
            self._waiting = np.concatenate([self._waiting, frames]) if len(self._waiting) else frames
        self._ended = last

    def next_block(self) -> _Block | None:
        waiting, count = self._waiting, _block_size(self._done)
        if len(waiting) >= count + _LOOKAHEAD:
            self._waiting = waiting[count:]
            return _Block(self, self._magnitude(waiting[: count + _LOOKAHEAD]), count)
        if not (self._ended and len(waiting)):
            return None
        self._waiting, waiting = waiting[:0], np.concatenate([waiting, *[waiting[-1:]] * _LEAD])
        return _Block(self, self._magnitude(waiting), len(waiting))

    def first_guess(self, magnitude: np.ndarray) -> np.ndarray:
        angles = self._random.random(magnitude[len(self._ahead) :].shape, np.float32) * np.float32(2 * np.pi)
        return np.concatenate([self._ahead, np.cos(angles) + np.complex64(1j) * np.sin(angles)])

    def settled(self, hops: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """The samples that a block completes, of the `hops` [frames + OVERLAP - 1, hop] of its settled frames."""
        count, lead = len(hops) - OVERLAP + 1, 0 if self._done else _LEAD
        self.tail, self._ahead, self._done = hops[count:].ravel(), ahead, self._done + count
        return hops[lead:count].flatten()

    def sounds(self) -> Iterator[np.ndarray]:
        """All that has been added, as far as later frames cannot change it."""
        while block := self.next_block():
            yield from _search([block])


def _search(blocks: Sequence[_Block]) -> list[np.ndarray]:
    """Each block's samples. The blocks lie one after another in time, with gaps that no window reaches across."""
    window, fft, gap = blocks[0].stream.window, blocks[0].stream.fft, OVERLAP - 1
    hop = len(window) // OVERLAP
    sizes = [len(block.magnitude) for block in blocks]
    synthesis = window / np.float32(np.square(window).sum() / hop)
    firsts = np.cumsum([0, *sizes])
    starts = firsts + gap * np.arange(len(firsts))
    places = np.concatenate([np.arange(start, start + size) for start, size in zip(starts, sizes, strict=False)])
    # Row `gap + t` is what the frame at hop t adds to the sound. A block's tail stands in the row before its first.
    pieces = np.zeros((gap + starts[-1], len(window)), np.float32)
    for block, start in zip(blocks, starts, strict=False):
        pieces[start + gap - 1, hop:] = block.stream.tail
    row, item = pieces.strides
    overlapping = as_strided(pieces[gap:], (OVERLAP, starts[-1], hop), (hop * item - row, row, item))
    hops, padded = np.empty((starts[-1], hop), np.float32), np.zeros((len(places), fft), np.float32)
    windows = as_strided(hops, (len(hops) - gap, len(window)), hops.strides)

    def overlap_add(spectrum: np.ndarray) -> None:
        pieces[gap:][places] = np.fft.irfft(spectrum, fft)[:, : len(window)] * synthesis
        np.add.reduce(overlapping, out=hops)

    magnitude = np.concatenate([block.magnitude for block in blocks])
    spectrum = magnitude * np.concatenate([block.stream.first_guess(block.magnitude) for block in blocks])
    phase = previous = np.zeros_like(spectrum)
    for _ in range(_PASSES):
        overlap_add(spectrum)
        np.multiply(windows[places], window, out=padded[:, : len(window)])
        rebuilt = np.fft.rfft(padded, norm="forward")  # The scale is of no matter, and with none numpy works in fp64.
        previous *= -_MOMENTUM / (1 + _MOMENTUM)
        phase, previous = np.add(rebuilt, previous, out=previous), rebuilt
        size = np.abs(phase)
        size += _TINY
        np.multiply(phase, np.divide(magnitude, size, out=size), out=spectrum)
    aheads = [slice(first + block.settles, end) for block, first, end in zip(blocks, firsts, firsts[1:], strict=False)]
    for ahead in aheads:
        spectrum[ahead] = 0
    overlap_add(spectrum)
    return [
        block.stream.settled(hops[start : start + block.settles + gap], phase[ahead] / (np.abs(phase[ahead]) + _TINY))
        for block, start, ahead in zip(blocks, starts, aheads, strict=False)
    ]


def _shares(blocks: Sequence[_Block], cores: int) -> list[list[_Block]]:
    """Groups of like size."""
    frames = sum(len(block.magnitude) for block in blocks)
    cores = max(min(cores, frames // _LEAST_SHARE), 1)
    shares: list[list[_Block]] = [[] for _ in range(cores * math.ceil(frames / cores / _LARGEST_SHARE))]
    for block in sorted(blocks, key=lambda block: -len(block.magnitude)):
        min(shares, key=lambda share: sum(len(other.magnitude) for other in share)).append(block)
    return list(filter(None, shares))


def sounds_together(streams: Sequence[GriffinLim]) -> list[list[np.ndarray]]:
    """The `sounds` of each stream."""
    sounds: dict[GriffinLim, list[np.ndarray]] = {stream: [] for stream in streams}
    cores = torch.get_num_threads()
    while blocks := [block for stream in streams if (block := stream.next_block())]:
        shares = _shares(blocks, cores)
        searched = workers(cores).map(_search, shares) if min(cores, len(shares)) > 1 else map(_search, shares)
        for share, results in zip(shares, searched, strict=True):
            for block, samples in zip(share, results, strict=True):
                sounds[block.stream].append(samples)
    return list(sounds.values())
