"""Splitting a long recording at its pauses."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from vocable.data import audio
from vocable.data.decode import decode
from vocable.data.quality import SILENT_RMS
from vocable.data.records import Clip

_PER_SECOND = 100
"""Levels, and all lengths below, are in hundredths of a second."""
_BLOCK_SECONDS = 60
_SHORTEST_PAUSE = 12
_LONG_PAUSE = 150
_SHORTEST_PART = 100
_PREFERRED_PART = 1200
_LONGEST_PART = 2900  # Whisper hears 30 s at once.
_MARGIN = 20
_SHORTEST_SOUND = 8


def _levels(clip: Clip, seconds: float) -> np.ndarray:
    """Decibels for each 10 ms, from a minute of audio at a time."""
    blocks = []
    for start in range(0, math.ceil(seconds - 0.01), _BLOCK_SECONDS):
        length = min(_BLOCK_SECONDS, seconds - start)
        samples, rate = decode(replace(clip, offset=clip.offset + start, duration=length))
        rms, _ = audio.window_rms(audio.resample(audio.to_mono(samples), rate, 16000), 16000)
        blocks.append(np.resize(rms, int(length * _PER_SECOND)))
    return 20 * np.log10(np.concatenate(blocks) + 1e-6)


def _sounding(levels: np.ndarray) -> np.ndarray:
    """The threshold lies between the recording's own noise and its speech, so a noisy room has pauses too."""
    audible = levels[levels > 20 * math.log10(SILENT_RMS)]
    if not len(audible):
        return np.zeros(len(levels), bool)
    speech, noise = np.percentile(audible, 95), np.percentile(levels, 5)
    return levels >= min(speech - 6, max(speech - 35, noise + 0.25 * (speech - noise)))


def _spans(levels: np.ndarray, longest: int) -> list[tuple[int, int]]:
    """(start, end) of each stretch of speech, in order. The longest pauses are cut first."""
    sounding = np.flatnonzero(_sounding(levels))
    spans, todo = [], [sounding] if len(sounding) else []
    while todo:
        part = todo.pop()
        length, gaps = part[-1] + 1 - part[0], np.diff(part) - 1
        room = np.minimum(part[:-1] + 1 - part[0], part[-1] + 1 - part[1:])
        useful = np.where((gaps >= _LONG_PAUSE) | (room >= min(_SHORTEST_PART, longest // 4)), gaps, 0)
        best = useful.max(initial=0)
        if best >= _LONG_PAUSE or (best >= _SHORTEST_PAUSE and length > min(_PREFERRED_PART, longest)):
            cut = int(np.where(useful == best, room, -1).argmax()) + 1
        elif length > longest:  # No pause at all: the quietest moment will have to do.
            smooth = np.convolve(levels[part[0] : part[-1] + 1], np.ones(5) / 5, "same")[part[1:] - part[0]]
            cut = int(np.where(room >= min(room.max(), longest // 3), smooth - 10 * gaps, np.inf).argmin()) + 1
        else:
            spans += [(int(part[0]), int(part[-1]) + 1)] if len(part) >= _SHORTEST_SOUND else []
            continue
        todo += [part[cut:], part[:cut]]
    return spans


def split_at_pauses(clip: Clip, seconds: float, max_seconds: float) -> list[Clip]:
    """Parts of a clip that is `seconds` long: about 12 s at most where pauses allow, and never over `max_seconds`."""
    levels = _levels(clip, seconds)
    longest = min(_LONGEST_PART, int(max_seconds * _PER_SECOND))
    margin = min(_MARGIN, longest // 10)
    spans = _spans(levels, max(1, longest - 2 * margin))
    limits = [0, *((before[1] + after[0]) // 2 for before, after in pairwise(spans)), len(levels)]
    parts = []
    for (start, end), low, high in zip(spans, limits, limits[1:], strict=False):
        start, end = max(low, start - margin), min(high, end + margin)
        offset = round(clip.offset + start / _PER_SECOND, 6)
        parts.append(replace(clip, offset=offset, duration=(end - start) / _PER_SECOND))
    return parts
