"""The cheapest evidence: a longer text takes longer to say."""

from typing import NamedTuple

import numpy as np

_PACE_SPREAD = 0.15
"""The standard deviation of a reader's log pace, from one sentence to the next."""
_MOST_COST = 4.5
"""In nats, so that one odd clip counts for little."""
_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_LEAST_GAIN = 10.0
_FEWEST_SHIFTED = 8
_SHIFTED_CORRELATION = 0.6
_LEAST_TEXT_SPREAD = 0.15


class Shift(NamedTuple):
    """Each clip from `start` until `stop` says the text `offset` places further on."""

    start: int
    stop: int
    offset: int
    gain: float
    """How much better the shifted texts fit. For lengths, it is a log-likelihood in nats."""


def best_stretch(gains: np.ndarray) -> tuple[int, int, float]:
    """The start, stop and sum of the stretch whose sum is largest."""
    totals = np.concatenate([[0], np.cumsum(gains)])
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    return start, stop, float(totals[stop] - totals[start])


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


class Lengths:
    """The log lengths of clips and of their texts. A clip's is corrected for its speaker's pace."""

    def __init__(self, speech_seconds: np.ndarray, letters: np.ndarray, speakers: np.ndarray) -> None:
        self._texts = np.log(letters + 2)
        self._clips = np.log(speech_seconds + 0.1)
        order = np.argsort(speakers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(speakers[order])) + 1)
        # Medians do not depend on which text is whose, so a shift does not disturb them.
        usual = np.median(self._clips) - np.median(self._texts)
        for group in groups:
            pace = np.median(self._clips[group]) - np.median(self._texts[group])
            self._clips[group] -= pace if len(group) >= _FEWEST_SHIFTED else usual

    def surprise(self) -> np.ndarray:
        """For each clip, how far its length is from its text's, in standard deviations."""
        return np.abs(self._clips - self._texts) / _PACE_SPREAD

    def correlation(self) -> float:
        """NaN if the texts are too much alike in length to tell. Read sentences give about 0.85."""
        return _correlation(self._clips, self._texts) if self._texts.std() >= _LEAST_TEXT_SPREAD else np.nan

    def _costs(self, offset: int) -> np.ndarray:
        return np.minimum(np.square((self._clips - np.roll(self._texts, -offset)) / _PACE_SPREAD) / 2, _MOST_COST)

    def shifts(self) -> list[Shift]:
        """For each offset, the stretch that fits its neighbours' texts best, if it clearly does. The earliest first."""
        shifts = []
        for offset in _OFFSETS:
            start, stop, gain = best_stretch(self._costs(0) - self._costs(offset))
            if gain < _LEAST_GAIN or stop - start < _FEWEST_SHIFTED:
                continue
            if _correlation(self._clips[start:stop], np.roll(self._texts, -offset)[start:stop]) > _SHIFTED_CORRELATION:
                shifts.append(Shift(start, stop, offset, gain))
        return sorted(shifts)
