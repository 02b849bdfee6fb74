"""The steady noise of a room, such as hum and hiss.

Training adds it to what the vocoder makes before that is judged, so the voice itself need not learn it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.recipes.aligned.vocoder.source_filter import HOP, SAMPLE_RATE

_WINDOW_HOPS = 4
_WINDOW = np.hanning(_WINDOW_HOPS * HOP)
_HERTZ = np.fft.rfftfreq(len(_WINDOW), 1 / SAMPLE_RATE)
_NOISY_POWER, _RUMBLE_HERTZ = 1e-5, 100
"""A room is noisy if its pauses are above -50 dBFS, rumble aside. A quieter one is part of how the voice sounds."""
_MEDIAN_TO_MEAN = 1.3 / np.log(2)
"""A bin's power is exponentially distributed, and each clip's quietest window is about 1 dB below its usual one."""
_SILENT_RATIO = 2
"""A hop of a pause holds nothing but the room if its power is at most this many times the room's."""
_FADE_HOPS = 2, 6
"""For so long before and after what is heard of the speech, it may go on beneath the noise."""


def quietest_spectrum(samples: np.ndarray, is_pause: np.ndarray) -> np.ndarray | None:
    """Return the power spectrum of the quietest 40 ms of a clip's pauses, if it has any. `samples` is [hops, HOP]."""
    totals = np.convolve(np.where(is_pause, samples.var(1), np.inf), np.ones(_WINDOW_HOPS), "valid")
    if len(samples) < _WINDOW_HOPS or not np.isfinite(totals).any():
        return None
    window = samples[totals.argmin() :][:_WINDOW_HOPS].ravel()
    return np.abs(np.fft.rfft(window * _WINDOW)) ** 2 / (_WINDOW**2).sum()


def room_spectrum(spectra: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the noise that some clips' quietest spectra share, or None if their room is quiet."""
    if not spectra:
        return None
    spectrum = np.median(spectra, 0) * _MEDIAN_TO_MEAN
    return spectrum if np.mean(spectrum * (_HERTZ >= _RUMBLE_HERTZ)) > _NOISY_POWER else None


def silent_hops(samples: np.ndarray, is_pause: np.ndarray, room: np.ndarray) -> np.ndarray:
    before, after = _FADE_HOPS
    is_heard = np.pad(np.square(samples).mean(1) >= _SILENT_RATIO * room.mean(), (after, before))
    return is_pause & ~sliding_window_view(is_heard, before + after + 1).any(1)


def room_noise(room: np.ndarray, samples: int, random: np.random.Generator) -> np.ndarray:
    power = np.interp(np.fft.rfftfreq(samples, 1 / SAMPLE_RATE), _HERTZ, room)
    return np.fft.irfft(np.fft.rfft(random.standard_normal(samples)) * np.sqrt(power), samples).astype(np.float32)
