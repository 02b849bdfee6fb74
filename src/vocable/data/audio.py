"""Reading, conditioning and writing audio. A waveform is a mono float32 array."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from vocable.data.records import Clip
from vocable.errors import UserError
from vocable.files import atomic

_TRIM_DECIBELS = 35.0
_TRIM_MARGIN_WINDOWS = 3
_WINDOW_SECONDS = 0.01
_TARGET_RMS = 0.1  # -20 dBFS


@dataclass(frozen=True)
class AudioInfo:
    seconds: float
    sample_rate: int


def _open(clip: Clip) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(clip.path)
    except (soundfile.SoundFileError, OSError) as error:
        raise UserError(f"{clip} cannot be read as audio. Replace the file or remove the record.") from error


def probe(clip: Clip) -> AudioInfo:
    """Length and rate, from the header alone."""
    with _open(clip) as file:
        rest = file.frames / file.samplerate - clip.offset
        return AudioInfo(rest if clip.duration is None else min(rest, clip.duration), file.samplerate)


def resample(waveform: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return waveform if from_rate == to_rate else soxr.resample(waveform, from_rate, to_rate)


def load(clip: Clip, sample_rate: int) -> np.ndarray:
    with _open(clip) as file:
        rate = file.samplerate
        try:
            if clip.offset:
                file.seek(round(clip.offset * rate))
            count = -1 if clip.duration is None else round(clip.duration * rate)
            samples = file.read(count, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise UserError(f"{clip} is damaged ({error}). Replace the file or remove the record.") from error
    if not len(samples):
        raise UserError(f"{clip} holds no audio. Replace the file or remove the record.")
    if not np.isfinite(samples).all():
        raise UserError(f"{clip} has samples that are NaN or infinite. Export it again.")
    return resample(samples.mean(axis=1), rate, sample_rate)


def _window_rms(waveform: np.ndarray, sample_rate: int) -> tuple[np.ndarray, int]:
    width = max(1, round(sample_rate * _WINDOW_SECONDS))
    windows = np.pad(waveform, (0, -len(waveform) % width)).reshape(-1, width)
    return np.sqrt(np.square(windows).mean(axis=1)), width


def _sounding(rms: np.ndarray) -> np.ndarray:
    return np.flatnonzero(rms >= rms.max() * 10 ** (-_TRIM_DECIBELS / 20))


def trim_silence(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Drop what is 35 dB below the loudest 10 ms from both ends, keeping a 30 ms margin."""
    rms, width = _window_rms(waveform, sample_rate)
    sounding = _sounding(rms)
    start = max(0, sounding[0] - _TRIM_MARGIN_WINDOWS)
    return waveform[start * width : (sounding[-1] + 1 + _TRIM_MARGIN_WINDOWS) * width]


def normalize_loudness(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Bring the sounding parts to -20 dBFS, or as near as is possible without clipping."""
    rms, _ = _window_rms(waveform, sample_rate)
    level = float(np.sqrt(np.square(rms[_sounding(rms)]).mean()))
    if level < 1e-6:
        return waveform
    return waveform * np.float32(min(_TARGET_RMS / level, 0.99 / float(np.abs(waveform).max())))


@dataclass(frozen=True)
class Conditioning:
    """What is done to a clip before it is encoded."""

    trim_silence: bool = False
    normalize_loudness: bool = False

    def load(self, clip: Clip, sample_rate: int) -> np.ndarray:
        waveform = load(clip, sample_rate)
        if self.trim_silence:
            waveform = trim_silence(waveform, sample_rate)
        if self.normalize_loudness:
            waveform = normalize_loudness(waveform, sample_rate)
        return waveform


def write_wav(path: Path, waveform: np.ndarray, sample_rate: int) -> None:
    """Write 16-bit PCM, clipped first so that loud samples do not wrap around."""
    with atomic(path) as partial, partial.open("wb") as file:
        soundfile.write(file, np.clip(waveform, -1.0, 1.0), sample_rate, format="WAV", subtype="PCM_16")
