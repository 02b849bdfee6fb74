"""Which token of its text each frame says, for guided attention: a hidden Markov model that emits a codec's codes.

It has a state for each token, and is trained by Baum-Welch from the diagonal, in seconds. It knows no language.
Shapes: U utterances, T frames and one more for the end, L tokens, K codebooks.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_CODEBOOKS = 2
_FIT_CELLS = 4_000_000
"""Frames times tokens, over the utterances that it is trained on. That is a few thousand sentences."""
_BATCH_CELLS = 400_000
_PASSES = 8
_SKIP = 0.2
"""The odds of passing over a token, such as a space or a silent letter."""
_PRIOR_FRAMES = 0.4
"""For each code, a token is taken to have emitted so many frames more, like those of all tokens."""
_SPREAD = 0.4
"""Times √L, the tokens by which speech strays from the diagonal."""


class Span(NamedTuple):
    """An utterance in a row. Its last token closes the text, and its last position predicts the end of the speech."""

    tokens: Sequence[int]
    codes: np.ndarray  # [frames, K]
    first_token: int
    speech: range
    """The positions that predict its codes: the same number for each frame, and then one."""

    def shifted(self, offset: int) -> "Span":
        speech = range(self.speech.start + offset, self.speech.stop + offset)
        return self._replace(first_token=self.first_token + offset, speech=speech)

    @property
    def cells(self) -> int:
        return len(self.tokens) * (len(self.codes) + 1)


def _padded(arrays: Sequence[np.ndarray], spare: int = 0) -> np.ndarray:
    result = np.zeros((len(arrays), max(map(len, arrays)) + spare, *arrays[0].shape[1:]), np.int64)
    for row, array in zip(result, arrays, strict=True):
        row[: len(array)] = array
    return result


class _Batch:
    def __init__(self, spans: Sequence[Span]) -> None:
        self.tokens = _padded([np.array(span.tokens) for span in spans])  # [U, L]
        self.codes = _padded([span.codes[:, :_CODEBOOKS] for span in spans], 1)  # [U, T, K]
        sizes = np.array([(len(span.codes), len(span.tokens)) for span in spans])
        self._frames, self._length = sizes.T[:, :, None, None]
        self._frame, self._token = np.arange(self.codes.shape[1])[:, None], np.arange(self.tokens.shape[1])
        self.is_frame = self._frame < self._frames  # [U, T, 1]

    def diagonal(self) -> np.ndarray:
        distances = self._token + 0.5 - (self._frame + 0.5) / self._frames * self._length
        return np.exp(-(distances**2) / (2 * _SPREAD**2 * self._length))

    def posteriors(self, likelihoods: np.ndarray) -> np.ndarray:
        """[U, T, L], by the forward-backward algorithm. From its end on, an utterance is at its last token."""
        likelihoods = np.where(
            self.is_frame, likelihoods * (self._token < self._length), self._token == self._length - 1
        )
        steps = self._token - self._token[:, None]
        moves = np.where(steps < 0, 0.0, np.maximum(_SKIP ** np.maximum(steps - 1, 0), 1e-100))
        result = np.empty_like(likelihoods)
        state = (_SKIP ** np.minimum(self._token, 100))[None]
        for frame in range(result.shape[1]):
            state = state * likelihoods[:, frame]
            result[:, frame] = state = state / state.sum(1, keepdims=True)
            state = state @ moves
        state = np.ones_like(state)
        for frame in reversed(range(result.shape[1])):
            result[:, frame] *= state
            state = (state * likelihoods[:, frame]) @ moves.T
            state /= state.max(1, keepdims=True)
        return result / result.sum(2, keepdims=True).clip(min=1e-300)


class TokenAligner:
    def __init__(self, spans: Iterable[Span], codebook_size: int) -> None:
        """Train it on the first of `spans`."""
        groups: list[list[Span]] = [[]]
        cells = 0
        for span in spans:
            if (cells := cells + span.cells) > _BATCH_CELLS * len(groups):
                groups.append([])
            groups[-1].append(span)
            if cells > _FIT_CELLS:
                break
        batches = [_Batch(group) for group in groups if group]
        self._known = np.unique(np.concatenate([[-1], *(batch.tokens.ravel() for batch in batches)]))
        self._odds = np.ones((_CODEBOOKS, len(self._known), codebook_size))
        for number in range(_PASSES):
            counts = np.zeros_like(self._odds)
            for batch in batches:
                shares = batch.posteriors(self._likelihoods(batch) if number else batch.diagonal()) * batch.is_frame
                for table, cell in zip(counts, self._cells(batch), strict=False):
                    table += np.bincount(cell.ravel(), shares.ravel(), table.size).reshape(table.shape)
            usual = counts.sum(1, keepdims=True) + 1
            usual /= usual.sum(2, keepdims=True)
            prior = _PRIOR_FRAMES * codebook_size
            self._odds = (counts / usual + prior) / (counts.sum(2, keepdims=True) + prior)

    def _cells(self, batch: _Batch) -> list[np.ndarray]:
        """For each codebook, places [U, T, L] in its table. An unknown token has the first row, of even odds."""
        rows = np.searchsorted(self._known, batch.tokens) * np.isin(batch.tokens, self._known)
        return [rows[:, None] * self._odds.shape[2] + codes[..., None] for codes in batch.codes.transpose(2, 0, 1)]

    def _likelihoods(self, batch: _Batch) -> np.ndarray:
        return np.prod([table.take(cell) for table, cell in zip(self._odds, self._cells(batch), strict=False)], 0)

    def align(self, spans: Sequence[Span]) -> np.ndarray:
        """[U, T, L]: the chance that each frame says each token."""
        batch = _Batch(spans)
        return batch.posteriors(self._likelihoods(batch))

    def targets(self, spans: Sequence[Span]) -> tuple[np.ndarray, ...]:
        """The arguments of a `Guide` for a pack that holds `spans`. With none, its loss is 0."""
        if not spans:
            nowhere = np.zeros((1, 1), np.int64)
            return nowhere, nowhere, np.ones(1, np.int64), np.zeros((1, 1, 1), np.float32)
        speech = _padded([np.array(span.speech) for span in spans])
        text = _padded([span.first_token + np.arange(len(span.tokens)) for span in spans])
        targets = np.zeros((*speech.shape, text.shape[1]), np.float32)
        for span, target, shares in zip(spans, targets, self.align(spans), strict=True):
            count = len(span.speech)
            target[:count] = shares[np.arange(count) * len(span.codes) // (count - 1)]
        return speech, text, np.array([len(span.tokens) for span in spans]), targets
