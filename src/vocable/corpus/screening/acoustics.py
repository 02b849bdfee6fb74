"""What a clip's sound says: whether it is like speech, and whether it fits its text better than other texts."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.corpus.aligner.features import SAMPLE_RATE, mfcc
from vocable.corpus.aligner.hmm import Aligner, Utterance
from vocable.corpus.curation.sound import level_mel
from vocable.corpus.curation.turns import Spoken
from vocable.errors import UserError
from vocable.text.languages import ENGLISH
from vocable.text.readable import unreadable_words
from vocable.text.symbols import Inventory, Symbol, to_symbols

FEWEST_CLIPS = 15
"""Fewer do not train an aligner."""
_FIXED_ALIGNER = Path(__file__).parents[2] / "recipes" / "aligned" / "base" / "alignment"
_FOLDS = 3
_RIVALS = 3
_RARE_COUNT = 4
_MOST_RARE_SHARE = 0.2
_BAND_GROUPS = 8
_SMOOTHING_HOPS = 5
_SHORTEST_SECONDS = 1.0
_STEADY_DECIBELS = 7.0
_FRAME, _FRAME_STEP, _LAG_FRAMES = 1024, 800, 3
_HARMONIC_BINS = slice(20, 200)
"""From 300 Hz to 3 kHz."""
_ENVELOPE_BINS = 15


class Sound(NamedTuple):
    mfcc: np.ndarray
    is_steady: bool
    """Whether no band rises and falls, as in silence, hiss or hum. Speech swings by about 30 dB."""
    sustain: float
    """The correlation of the harmonics with those 150 ms later: about 0 in speech, and over 0.3 in music."""


def _swing(mel: np.ndarray) -> float:
    """The range of the liveliest half of the bands, in dB."""
    power = np.exp(mel).reshape(len(mel), _BAND_GROUPS, -1).sum(2)
    levels = 10 * np.log10(sliding_window_view(power, _SMOOTHING_HOPS, axis=0).mean(-1))
    low, high = np.quantile(levels, [0.05, 0.98], axis=0)
    return float(np.sort(high - low)[_BAND_GROUPS // 2 :].mean())


def _sustain(waveform: np.ndarray) -> float:
    frames = sliding_window_view(waveform, _FRAME)[::_FRAME_STEP] * np.hanning(_FRAME)
    magnitudes = np.abs(np.fft.rfft(frames))[:, _HARMONIC_BINS]
    compressed, edge = np.sqrt(magnitudes), _ENVELOPE_BINS // 2
    harmonics = compressed[:, edge:-edge] - sliding_window_view(compressed, _ENVELOPE_BINS, axis=1).mean(-1)
    harmonics /= np.linalg.norm(harmonics, axis=1, keepdims=True) + 1e-9
    energy = np.square(magnitudes).sum(1)
    loud = np.minimum(energy[_LAG_FRAMES:], energy[:-_LAG_FRAMES]) > 0.01 * energy.max()
    return float((harmonics[_LAG_FRAMES:] * harmonics[:-_LAG_FRAMES]).sum(1)[loud].mean()) if loud.any() else 0.0


def sound_of(turn: Spoken) -> Sound:
    waveform = turn.waveform(SAMPLE_RATE)
    mel = level_mel(waveform)
    if turn.seconds < _SHORTEST_SECONDS:
        return Sound(mfcc(mel), not waveform.any(), 0.0)
    return Sound(mfcc(mel), _swing(mel) < _STEADY_DECIBELS, _sustain(waveform))


def _letters(text: str) -> list[Symbol]:
    return to_symbols(text, "letters", ENGLISH)


class TextScorer(ABC):
    """Compares how well texts fit a clip, by forced alignment."""

    _template: Aligner
    """One with the units and the inventory of `_aligners`."""
    _aligners: list[Aligner]
    """One for each fold, or none."""
    _rivals: dict[str, np.ndarray]
    _scale = 1.0

    @abstractmethod
    def _ids(self, text: str) -> np.ndarray:
        """Empty for a text that cannot be judged."""

    def _can_align(self, ids: np.ndarray, sound: Sound) -> bool:
        return not sound.is_steady and not self._template.skip_reason(ids, len(sound.mfcc))

    def _scores(self, candidates: Sequence[Sequence[np.ndarray]], sounds: Sequence[Sound]) -> list[list[float]]:
        """For each clip, the score of each of its candidate texts. NaN for one that cannot be aligned."""
        scores = [[np.nan] * len(texts) for texts in candidates]
        for fold, aligner in enumerate(self._aligners):
            pairs = [
                (place, number)
                for place in range(fold, len(sounds), _FOLDS)
                for number, ids in enumerate(candidates[place])
                if self._can_align(ids, sounds[place])
            ]
            utterances = [Utterance(candidates[place][number], sounds[place].mfcc) for place, number in pairs]
            for (place, number), alignment in zip(pairs, aligner.align(utterances), strict=True):
                scores[place][number] = self._scale * alignment.mean_score
        return scores

    def margins(self, texts: Sequence[str], sounds: Sequence[Sound]) -> np.ndarray:
        """How much better each clip fits its text than others of that length, in nats a hop; NaN if unknown.

        A right text gains about 2, and a wrong one nothing.
        """
        candidates = []
        for text in texts:
            ids = self._ids(text)
            rivals = [other for name, other in self._rivals.items() if name != text]
            candidates.append([ids, *sorted(rivals, key=lambda other: abs(len(other) - len(ids)))[:_RIVALS]])
        margins = []
        for score, *others in self._scores(candidates, sounds):
            known = [other for other in others if not np.isnan(other)]
            margins.append(score - np.mean(known) if known else np.nan)
        return np.array(margins)

    def preferences(self, texts: Sequence[str], others: Sequence[str], sounds: Sequence[Sound]) -> np.ndarray:
        """How much better each clip fits its text in `others` than that in `texts`; NaN if unknown."""
        candidates = [[self._ids(text), self._ids(other)] for text, other in zip(texts, others, strict=True)]
        return np.array([other - score for score, other in self._scores(candidates, sounds)])


class LearntScorer(TextScorer):
    """Aligners of letters, trained by cross-validation, so that no clip is scored by one that learnt its text from it.

    The clip in place `n` of a call is taken to be the one in place `n` of training, or one that was not in it.
    """

    def __init__(self, texts: Sequence[str], sounds: Sequence[Sound], doubted: Collection[int] = ()) -> None:
        """Nothing is learnt from the clips in the places `doubted`."""
        symbols = list(map(_letters, texts))
        self._counts = Counter(symbol.name for text in symbols for symbol in text)
        self._template = Aligner.untrained("letters", Inventory().extended(symbols))
        utterances = {
            place: Utterance(ids, sound.mfcc)
            for place, (text, sound) in enumerate(zip(texts, sounds, strict=True))
            if self._can_align(ids := self._ids(text), sound)
        }
        self._rivals = {texts[place]: utterance.ids for place, utterance in utterances.items()}
        trusted = {place: utterance for place, utterance in utterances.items() if place not in doubted}
        folds = [[item for place, item in trusted.items() if place % _FOLDS != fold] for fold in range(_FOLDS)]
        is_enough = len(utterances) >= FEWEST_CLIPS and len(self._rivals) > 1 and all(folds)
        self._aligners = [self._template.trained(fold) for fold in folds] if is_enough else []

    def _ids(self, text: str) -> np.ndarray:
        """Empty for a text whose letters do not tell its sound: it has digits, or is in a rarely seen script."""
        symbols, inventory = _letters(text), self._template.inventory
        is_rare = [self._counts[symbol.name] < _RARE_COUNT for symbol in symbols if not symbol.is_pause]
        if any(map(str.isdigit, text)) or not is_rare or np.mean(is_rare) > _MOST_RARE_SHARE:
            return np.zeros(0, np.int64)
        return inventory.encode(inventory.known(symbols)[0])[:, 0]


class FixedScorer(TextScorer):
    """The aligner of phonemes that comes with Vocable, for too few clips to learn one from."""

    _scale = 0.4
    """Brings its margins, which are wider, to the size of a learnt aligner's."""

    def __init__(self, texts: Sequence[str], language: str) -> None:
        self._language = language
        self._template = Aligner.read(_FIXED_ALIGNER)
        self._aligners = [self._template] * _FOLDS
        self._rivals = {text: ids for text in texts if len(ids := self._ids(text))}

    def _ids(self, text: str) -> np.ndarray:
        inventory = self._template.inventory
        try:
            is_read = not unreadable_words(text, self._language)
            symbols = to_symbols(text, "phonemes", self._language) if is_read else []
        except UserError:  # espeak-ng is missing, or lacks the language.
            symbols = []
        return inventory.encode(inventory.known(symbols)[0])[:, 0]
