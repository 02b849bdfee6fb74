"""The melody of each sentence: the predicted one with the speaker's own spread, and a rise for a question.

A speaker who recorded questions or exclamations keeps their own manner. For the others these rules stand in.
Shapes: S symbols, K states of a symbol.
"""

import math
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vocable.recipes.aligned.vocoder.sequences import BEGIN, END, SPACE, Text, following, positions, previous
from vocable.recipes.aligned.vocoder.source_filter import table
from vocable.text.symbols import STRESS_MARKS, Alphabet, Units, split_sounds, to_symbols

_STOP, _QUESTION, _EXCLAMATION, _PRIMARY_STRESS = Alphabet().encode(".?!" + STRESS_MARKS[0])
_SEMITONE = math.log(2) / 12
_RISE_SEMITONES = 4.5
"""A question ends this far above the middle of its melody."""
_RISE_SHARE = 0.7
"""The rise is complete after this share of the voicing from the last stress on, as the very end is faint."""
_LIVELY_SCALE, _LIVELY_SEMITONES = 1.25, 1.5

_QUESTION_WORDS = {
    "de": "was wer wen wem wessen wo wohin woher wann warum wieso weshalb wie welche welcher welches welchen",
    "en": "what what's who who's whom whose where where's when when's why how how's which",
    "es": "qué quién quiénes dónde adónde cuándo cómo cuál cuáles cuánto cuánta cuántos cuántas",
    "fr": "que qu'est-ce qui où quand pourquoi comment quel quelle combien",
    "it": "che cosa chi dove dov'è quando perché come quale qual quanto quanta quanti quante",
    "nl": "wat wie waar wanneer waarom hoe hoeveel welk welke",
    "pt": "que quem onde quando como qual quais quanto quanta quantos quantas",
}
"""A question that opens with one of these asks for more than yes or no, and falls."""
_OPENING_SYMBOLS = 10
_ANY = -1


def _openings(alphabet: Alphabet, units: Units, languages: Sequence[str]) -> np.ndarray:
    """Return [openings, _OPENING_SYMBOLS]: the ids of each question word's sounds, then SPACE for any pause."""
    openings: set[tuple[int, ...]] = {(BEGIN,)}  # It matches nothing, and keeps the table from being empty.
    for language in set(languages):
        for word in _QUESTION_WORDS.get(language.lower().replace("_", "-").partition("-")[0], "").split():
            for text in (word, f"{word} is", f"{word} man"):  # The next word may change its last sound.
                sounds = split_sounds(to_symbols(text, units, language), units)[0][1:]
                first_word = takewhile(lambda sound: not sound.is_pause, sounds)
                openings.add((*(alphabet.ids.get(sound.name[0], BEGIN) for sound in first_word), SPACE))
    return np.array([[*opening, *[_ANY] * _OPENING_SYMBOLS][:_OPENING_SYMBOLS] for opening in sorted(openings)])


class Intonation(nn.Module):
    def __init__(
        self, alphabet: Alphabet, units: Units, languages: Sequence[str], asks: np.ndarray, exclaims: np.ndarray
    ) -> None:
        super().__init__()
        self.openings = table(_openings(alphabet, units, languages))
        self.ruled = table(np.column_stack([np.where(asks, _ANY, _QUESTION), np.where(exclaims, _ANY, _EXCLAMATION)]))
        """[speakers, 2]: the marks that the rules handle."""

    def plain_marks(self, written: Tensor, speaker: Tensor) -> Tensor:
        """Return the ids with a full stop for each mark that the rules handle."""
        ruled = self.ruled[speaker]
        return written.masked_fill((written == ruled[:, 0]) | (written == ruled[:, 1]), _STOP)

    def _opens_with_question_word(self, text: Text, written: Tensor) -> Tensor:
        """Return [S]: whether one follows each symbol."""
        sounds = functional.pad(written.masked_fill(text.is_pause, SPACE), (0, _OPENING_SYMBOLS))
        windows = sounds[positions(written)[:, None] + torch.arange(1, _OPENING_SYMBOLS + 1)]
        matches = (windows[:, None] == self.openings) | (self.openings == _ANY)
        return matches.float().min(2).values.max(1).values > 0

    def forward(
        self, text: Text, written: Tensor, pitch: Tensor, voiced: Tensor, scale: Tensor, deviation: Tensor
    ) -> Tensor:
        """Return the pitch [S, K] in the speaker's deviations. `voiced` is the voiced hops of each state."""
        is_edge = (written == _STOP) | (written == _QUESTION) | (written == _EXCLAMATION) | (written == BEGIN)
        is_edge = is_edge | (text.symbols[:, 2] == END)
        last = following(is_edge)
        first = functional.pad(previous(is_edge)[:-1], (1, 0))

        def over_sentence(values: Tensor) -> Tensor:
            totals = values.sum(1).cumsum(0)
            return (totals[last] - totals[first])[:, None]

        middle = over_sentence(pitch * voiced) / over_sentence(voiced).clamp(min=0.1)
        ruled = self.ruled[text.speakers]
        lively = (written[last] == ruled[:, 1]).float()[:, None]
        melody = middle + scale * (1 + (_LIVELY_SCALE - 1) * lively) * (pitch - middle)
        melody = melody + lively * _LIVELY_SEMITONES * _SEMITONE / deviation

        # The rise starts at the last stress, or in a text without stress marks at the last word.
        opens = self._opens_with_question_word(text, written)
        clause = functional.pad(previous(text.is_pause & (written != SPACE))[:-1], (1, 0))[last]
        rises = ((written[last] == ruled[:, 0]) & ~opens[first] & ~opens[clause]).float()[:, None]
        stress = previous(text.symbols[:, 1] == _PRIMARY_STRESS)[last]
        word = functional.pad(previous(text.is_pause)[:-1], (1, 0))[last]
        start = torch.where(stress > first, stress, word)
        elapsed = voiced.flatten().cumsum(0).reshape_as(voiced)
        before = elapsed[:, -1] - voiced.sum(1)
        progress = (elapsed - before[start][:, None]) / (_RISE_SHARE * (before[last] - before[start])[:, None]).clamp(
            min=1
        )
        high = middle + _RISE_SEMITONES * _SEMITONE / deviation
        return melody + rises * progress.clamp(0, 1) * (high - melody)
