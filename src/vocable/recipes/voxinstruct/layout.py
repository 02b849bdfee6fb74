"""How an utterance becomes tokens. One layout, saved with the model, serves training and generation alike.

A row is a text prefix, then: begin, language, units, end of units, frames, end of codes.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from vocable.corpus.prepared import StoredTurn
from vocable.data.records import DEFAULT_SPEAKER
from vocable.recipes.voxinstruct.config import Architecture
from vocable.speaking.model_text import WORDS

HIDDEN = 0
"""The token of a position that is masked, blanked or filled by text. Its embedding is zero."""
TEXT, SEMANTIC, ACOUSTIC = range(3)
"""The segments: the prefix; from the begin token to the end of units; the frames and their end."""
MARKERS = 4
"""Tokens of a sequence that are neither units nor frames."""


@dataclass(frozen=True)
class Vocabulary:
    """The hidden token, languages, units, codes, then three markers: upstream's ids, at upstream's sizes."""

    first_unit: int
    first_code: int
    begin: int
    end_of_units: int
    end_of_codes: int
    size: int

    @classmethod
    def of(cls, shapes: Architecture) -> "Vocabulary":
        first_unit = 1 + len(shapes.languages)
        first_code = first_unit + shapes.units
        begin = first_code + shapes.codebook_size
        return cls(first_unit, first_code, begin, begin + 1, begin + 2, begin + 3)


def language_code(name: str | None) -> str:
    """`en-US` and `EN` are `en`, and so is a record that names no language."""
    return re.split("[-_.]", unicodedata.normalize("NFKC", name or "").strip().lower())[0] or "en"


def _uncased(instruction: str) -> str:
    return unicodedata.normalize("NFC", instruction).strip().capitalize()


def says(speaker: str, text: str) -> str:
    return f'{speaker} says: "{text}"'


def quoted(text: str) -> list[str]:
    """The instructions that give the words and nothing else."""
    return [f'"{text}"', f"“{text}”"]


@dataclass(frozen=True)
class Layout:
    shapes: Architecture
    tokenizer: Tokenizer
    speakers: Sequence[str] = ()
    """The names that training put into instructions."""

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.shapes)

    def instructions(self, turn: StoredTurn) -> Sequence[str]:
        """The turn's own, else one that names its speaker, else its quoted transcript."""
        if turn.instructions:
            return turn.instructions
        named = turn.speaker != DEFAULT_SPEAKER or turn.speaker in self.speakers
        return [says(turn.speaker, turn.text)] if named else quoted(turn.text)

    def text_tokens(self, instructions: Sequence[str]) -> list[list[int]]:
        """All but the first letter is lower-cased, as published weights expect, so case never changes the speech."""
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(map(_uncased, instructions)))]

    def words(self, instruction: str) -> range:
        """Which of an instruction's tokens are the words in quotes, and the closing quote."""
        text = _uncased(instruction)
        if (words := WORDS.search(text)) is None:
            return range(0)
        offsets = self.tokenizer.encode(text).offsets
        inside = [number for number, (start, end) in enumerate(offsets) if end > words.start(1) and start < words.end()]
        return range(inside[0], inside[-1] + 1) if inside else range(0)

    def language_token(self, language: str | None) -> int | None:
        """None for a language that the model does not have."""
        code = language_code(language)
        return 1 + self.shapes.languages.index(code) if code in self.shapes.languages else None

    def sequence(self, language: int, units: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, int]:
        """Tokens [positions, codebooks], and the position of the first frame. What is not a code fills its row."""
        ids = self.vocabulary
        head = np.concatenate([[ids.begin, language], units + ids.first_unit, [ids.end_of_units]])
        tokens = np.empty((len(head) + len(codes) + 1, codes.shape[1]), np.int64)
        tokens[: len(head)] = head[:, None]
        tokens[len(head) : -1] = codes + ids.first_code
        tokens[-1] = ids.end_of_codes
        return tokens, len(head)
