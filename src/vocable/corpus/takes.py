"""Judging one take as soon as it is recorded, with no other clip to compare it with."""

from typing import Literal, NamedTuple

import numpy as np

from vocable.audio.waveform import SILENT_RMS, resample, to_mono, window_rms
from vocable.corpus.aligner.features import SAMPLE_RATE, mfcc
from vocable.corpus.aligner.hmm import Aligner, Utterance
from vocable.corpus.curation.sound import level_mel
from vocable.corpus.quality import inspect_audio, levels_of, speaking_rate_warning, speech_threshold
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.symbols import split_sounds, to_symbols

Fault = Literal["silent", "quiet", "clipped", "noisy", "cut off", "text"]
Room = Literal["muted", "quiet", "noisy"]

_QUIET_DBFS = -42.0
_NOISY_DECIBELS = 20.0
"""Speech that is less than this above the noise is noisy."""
_MUTED_DBFS, _NOISY_ROOM_DBFS = -110.0, -50.0
_GAP_WINDOWS, _CLICK_WINDOWS, _MARGIN_WINDOWS, _EDGE_WINDOWS = 15, 9, 25, 3
"""In windows of 10 ms: what parts two sounds, the longest click, the silence kept, and how near an end is too near."""
_LOUD_DECIBELS = 20.0
"""A sound this close to the speech's level is no breath."""
_RIVALS = 4
_FEWEST_SOUNDS = 10
"""A word or two are too little to tell one text from another."""
_MOST_MISFIT, _MOST_WORST_MISFIT = 0.7, 0.9
"""As shares of a random order's, over the take and in its worst second. A right text has 0.3, and a wrong one 1."""


class Verdict(NamedTuple):
    faults: list[Fault]
    start: float
    end: float
    """In seconds: the speech with a little silence, and without the clicks that started and stopped the take."""


def _centred(samples: np.ndarray) -> np.ndarray:
    """Return mono audio without the offset that a cheap microphone adds."""
    waveform = to_mono(samples)
    return waveform - np.median(waveform)


def _decibels(waveform: np.ndarray, rate: int) -> tuple[np.ndarray, float]:
    """Return the level of each window, and a window's seconds."""
    rms, width = window_rms(waveform, rate)
    return 20 * np.log10(rms + 1e-6), width / rate


def judge_room(samples: np.ndarray, rate: int) -> Room:
    """Judge [samples, channels] of a room in which nobody speaks. The median passes over a cough or a click."""
    level = np.median(_decibels(_centred(samples), rate)[0])
    return "muted" if level < _MUTED_DBFS else "noisy" if level > _NOISY_ROOM_DBFS else "quiet"


def _speech_windows(decibels: np.ndarray) -> np.ndarray:
    noise, loud = np.percentile(decibels, [5, 95]).tolist()
    sounding = np.flatnonzero(decibels >= speech_threshold(loud, noise))
    sounds = np.split(sounding, np.flatnonzero(np.diff(sounding) > _GAP_WINDOWS) + 1)
    return np.concatenate([sound for sound in sounds if len(sound) > _CLICK_WINDOWS] or sounds)


def _says_text(waveform: np.ndarray, text: str, language: str, aligner: Aligner) -> bool:
    """Whether 16 kHz speech fits its text better than the same sounds in a random order.

    Each misfit is the log-likelihood that is lost by holding the speech to a text. Their ratio depends little on the
    speaker and the noise.
    """
    spoken = FrontEnd(normalizer=NORMALIZER, language=language).transcript(text)
    symbols = split_sounds(to_symbols(spoken, aligner.units, language), aligner.units)[0]
    if sum(not symbol.is_pause for symbol in symbols) < _FEWEST_SOUNDS:
        return True
    ids = aligner.inventory.encode(aligner.inventory.known(symbols)[0])[:, 0]
    features = mfcc(level_mel(waveform))
    if aligner.skip_reason(ids, len(features)):
        return False
    is_sound = ~aligner.inventory.pauses[ids]
    candidates = np.tile(ids, (1 + _RIVALS, 1))
    candidates[1:, is_sound] = np.random.default_rng(0).permuted(candidates[1:, is_sound], axis=1)
    written, *rivals = aligner.align([Utterance(candidate, features) for candidate in candidates])
    chance = float(np.mean([rival.mean_score for rival in rivals]))
    return written.mean_score >= _MOST_MISFIT * chance and written.score >= _MOST_WORST_MISFIT * chance


def judge_take(samples: np.ndarray, rate: int, text: str, language: str, aligner: Aligner) -> Verdict:
    """Judge [samples, channels] that should say `text`. `aligner` was trained on other speakers."""
    waveform = _centred(samples)
    decibels, window_seconds = _decibels(waveform, rate)
    if decibels.max() < 20 * np.log10(SILENT_RMS):
        return Verdict(["silent"], 0.0, len(waveform) / rate)
    speech = _speech_windows(decibels)
    start = max(int(speech[0]) - _MARGIN_WINDOWS, 0) * window_seconds
    end = min(int(speech[-1] + 1 + _MARGIN_WINDOWS) * window_seconds, len(waveform) / rate)
    kept = waveform[round(start * rate) : round(end * rate), None]
    levels = levels_of(kept, rate)
    loud = speech[decibels[speech] >= levels.speech - _LOUD_DECIBELS]
    faults: list[Fault] = []
    if levels.speech < _QUIET_DBFS:
        faults.append("quiet")
    if any(warning.startswith("is clipped") for warning in inspect_audio(samples, rate)[0]):
        faults.append("clipped")
    if levels.speech - np.percentile(decibels, 5) < _NOISY_DECIBELS:
        faults.append("noisy")
    elif len(loud) and (loud[0] < _EDGE_WINDOWS or loud[-1] >= len(decibels) - _EDGE_WINDOWS):
        faults.append("cut off")
    if not {"noisy", "clipped"} & set(faults):  # These spoil the alignment too.
        says_text = _says_text(resample(kept[:, 0], rate, SAMPLE_RATE), text, language, aligner)
        if not says_text or speaking_rate_warning(text, end - start, levels.speech_seconds):
            faults.append("text")
    return Verdict(faults, start, end)
