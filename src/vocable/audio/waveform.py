"""Reading, preprocessing and writing audio. A waveform is a mono float32 array."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from vocable.audio.decode import decode
from vocable.data.config import SpeechDataConfig
from vocable.data.records import Clip
from vocable.files import atomic

SILENT_RMS = 1e-3  # -60 dBFS


_TRIM_DECIBELS = 35.0
_TRIM_MARGIN_WINDOWS = 3
_WINDOW_SECONDS = 0.01
_NOISE_MARGIN_WINDOWS = 10
"""Wider, as the weak edge of a word lies under the noise."""
_SMOOTHING_WINDOWS = 5
_PAUSE_WINDOWS = 30
_STEADY_DECIBELS = 6.0
_NOISE_UNDER_PEAK_DECIBELS = 15.0
_OVER_NOISE_DECIBELS = 4.0
_TARGET_RMS = 0.1  # -20 dBFS
_SILENT_CHANNEL_ENERGY = 1e-3  # 30 dB under the loudest


def resample(waveform: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return waveform if from_rate == to_rate else soxr.resample(waveform, from_rate, to_rate)


def to_mono(samples: np.ndarray) -> np.ndarray:
    """Average [samples, channels], leaving out silent channels and turning over those in anti-phase."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    energy = np.square(samples, dtype=np.float64).sum(axis=0)
    loudest = int(energy.argmax())
    shared = np.multiply(samples, samples[:, loudest, None], dtype=np.float64).sum(axis=0)
    opposed = shared < -0.5 * np.sqrt(energy * energy[loudest])
    sounding = energy >= energy[loudest] * _SILENT_CHANNEL_ENERGY
    weights = (np.where(opposed, -1, 1) * sounding / sounding.sum()).astype(np.float32)
    return (samples * weights).sum(axis=1)


def load(clip: Clip, sample_rate: int) -> np.ndarray:
    """The clip in mono. One with values over full scale is turned down to it."""
    samples, rate = decode(clip)
    waveform = to_mono(samples)
    peak = np.abs(waveform).max()
    if peak > 1:
        waveform = waveform / peak
    return resample(waveform, rate, sample_rate)


def window_rms(waveform: np.ndarray, sample_rate: int) -> tuple[np.ndarray, int]:
    """The level of each 10 ms, and how many samples that is."""
    width = max(1, round(sample_rate * _WINDOW_SECONDS))
    windows = np.concatenate([waveform, np.zeros(-len(waveform) % width, waveform.dtype)]).reshape(-1, width)
    return np.sqrt(np.square(windows).mean(axis=1)), width


def _gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def _loud(rms: np.ndarray) -> np.ndarray:
    return rms >= rms.max() * _gain(-_TRIM_DECIBELS)


def _over_noise(waveform: np.ndarray, width: int) -> np.ndarray | bool:
    """For each window, whether it stands out from the room's noise, which is measured in the clip's pauses.

    A pause is a third of a second that is steady and far below the speech. Without one, all of the clip stands out.
    """
    if len(waveform) < width * (_PAUSE_WINDOWS + _SMOOTHING_WINDOWS):
        return True
    windows = np.concatenate([waveform, waveform[-1:].repeat(-len(waveform) % width)]).reshape(-1, width)
    # A window's variance leaves out rumble, whose level swings too much to set a threshold by.
    level = np.sqrt(np.convolve(windows.var(axis=1), np.ones(_SMOOTHING_WINDOWS) / _SMOOTHING_WINDOWS, "same"))
    stretches = sliding_window_view(level, _PAUSE_WINDOWS)[::2]
    high, low = stretches.max(axis=1), stretches.min(axis=1)
    pauses = high[(high < low * _gain(_STEADY_DECIBELS)) & (high < level.max() * _gain(-_NOISE_UNDER_PEAK_DECIBELS))]
    return level > np.median(pauses) * _gain(_OVER_NOISE_DECIBELS) if len(pauses) else True


def sounding_windows(waveform: np.ndarray, rms: np.ndarray, width: int) -> np.ndarray:
    """The indices of the windows that are neither 35 dB below the loudest nor room noise."""
    return np.flatnonzero(_loud(rms) & _over_noise(waveform, width))


def trim_silence(waveform: np.ndarray, sample_rate: int, adaptive: bool = True) -> np.ndarray:
    """Drop from both ends what is 35 dB below the loudest 10 ms and, if `adaptive`, the room's noise."""
    rms, width = window_rms(waveform, sample_rate)
    loud = np.flatnonzero(_loud(rms))
    start = loud[0] - _TRIM_MARGIN_WINDOWS
    end = loud[-1] + _TRIM_MARGIN_WINDOWS
    speech = sounding_windows(waveform, rms, width) if adaptive else np.zeros(0, int)
    if len(speech):
        start = max(start, speech[0] - _NOISE_MARGIN_WINDOWS)
        end = min(end, speech[-1] + _NOISE_MARGIN_WINDOWS)
    return waveform[max(0, start) * width : (end + 1) * width]


def normalize_loudness(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Bring the sounding parts to -20 dBFS, or as near as is possible without clipping."""
    rms, _ = window_rms(waveform, sample_rate)
    level = float(np.sqrt(np.square(rms[_loud(rms)]).mean()))
    if level < 1e-6:
        return waveform
    return waveform * np.float32(min(_TARGET_RMS / level, 0.99 / float(np.abs(waveform).max())))


@dataclass(frozen=True)
class AudioPreprocessing:
    """What is done to a clip before it is encoded. Stores' keys and runs' fingerprints are made from these fields."""

    trim_silence: bool | Literal["adaptive"] = False
    """True is `data.trim_threshold=fixed`."""
    normalize_loudness: bool = False

    @classmethod
    def of(cls, config: SpeechDataConfig) -> Self:
        adaptive = config.trim_silence and config.trim_threshold == "adaptive"
        return cls("adaptive" if adaptive else config.trim_silence, config.normalize_loudness)

    def settings(self) -> dict[str, Any]:
        """The `data` settings that give this."""
        threshold = {"trim_threshold": "fixed"} if self.trim_silence is True else {}
        return {"trim_silence": bool(self.trim_silence), **threshold, "normalize_loudness": self.normalize_loudness}

    def load(self, clip: Clip, sample_rate: int) -> np.ndarray:
        waveform = load(clip, sample_rate)
        if self.trim_silence:
            waveform = trim_silence(waveform, sample_rate, self.trim_silence == "adaptive")
        if self.normalize_loudness:
            waveform = normalize_loudness(waveform, sample_rate)
        return waveform


def write_wav(path: Path, waveform: np.ndarray, sample_rate: int) -> None:
    """Write 16-bit PCM, clipped first so that loud samples do not wrap around."""
    with atomic(path) as partial, partial.open("wb") as file:
        soundfile.write(file, np.clip(waveform, -1.0, 1.0), sample_rate, format="WAV", subtype="PCM_16")
