"""How text and codes become tokens, as in Orpheus and VyvoTTS. One layout serves training and generation alike."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from vocable.data.records import DEFAULT_SPEAKER
from vocable.recipes.orpheus.config import Dedupe
from vocable.tts.token_alignment import Span


class Marker(IntEnum):
    """Counted from the text tokenizer's length."""

    START_OF_SPEECH = 1
    END_OF_SPEECH = 2
    START_OF_HUMAN = 3
    END_OF_HUMAN = 4
    START_OF_AI = 5
    END_OF_AI = 6
    PAD_TOKEN = 7
    AUDIO_TOKENS_START = 10


class Row(NamedTuple):
    ids: np.ndarray
    is_target: np.ndarray
    """Whether each token is predicted. A row's first never is, whatever this says."""


def join(parts: Sequence[Row]) -> Row:
    return Row(np.concatenate([part.ids for part in parts]), np.concatenate([part.is_target for part in parts]))


@dataclass(frozen=True)
class Vocabulary:
    """Text tokens, ten ids for markers, a range of ids for each codebook, and one unused id."""

    text_tokens: int
    """The tokenizer's length, which may be less than the rows of the base model's embedding table."""
    codebooks: int
    codebook_size: int

    def __getitem__(self, marker: Marker) -> int:
        return self.text_tokens + marker

    @property
    def audio(self) -> range:
        start = self[Marker.AUDIO_TOKENS_START]
        return range(start, start + self.codebooks * self.codebook_size)

    @property
    def size(self) -> int:
        return self.audio.stop + 1

    def slot(self, codebook: int) -> range:
        return self.audio[codebook * self.codebook_size : (codebook + 1) * self.codebook_size]

    def audio_ids(self, codes: np.ndarray) -> np.ndarray:
        """Codes [frames, codebooks] as tokens, frame after frame."""
        return (codes + np.array(self.audio[:: self.codebook_size])).ravel()

    def valid_prefix(self, ids: np.ndarray) -> int:
        """How many of `ids`, from the first on, each lie in the range of the codebook whose turn it is."""
        wrong = (ids - self.audio.start) // self.codebook_size != np.arange(len(ids)) % self.codebooks
        return int(wrong.argmax()) if wrong.any() else len(ids)

    def codes(self, ids: np.ndarray) -> np.ndarray:
        assert self.valid_prefix(ids) == len(ids)
        return ((ids - self.audio.start) % self.codebook_size).reshape(-1, self.codebooks)

    def is_reply(self, ids: np.ndarray) -> np.ndarray:
        """False for each token from a START_OF_HUMAN through its END_OF_HUMAN."""
        closing = ids == self[Marker.END_OF_HUMAN]
        return (np.cumsum(ids == self[Marker.START_OF_HUMAN]) <= np.cumsum(closing)) & ~closing


@dataclass(frozen=True)
class Layout:
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    """A tokenizer of text alone, so that a transcript cannot spell a marker."""
    end_of_text: int
    dedupe: Dedupe | None = None

    def identity(self) -> str:
        """Changes when the tokens of a text would."""
        return hashlib.sha256(f"{self.end_of_text}{self.tokenizer.to_str()}".encode()).hexdigest()

    def kept_frames(self, codes: np.ndarray) -> np.ndarray:
        if self.dedupe is None or not len(codes):
            return codes
        compared = codes[:, :1] if self.dedupe == "first_code" else codes
        return codes[np.append(True, (compared[1:] != compared[:-1]).any(1))]

    def _ids(self, *markers: Marker) -> list[int]:
        return [self.vocabulary[marker] for marker in markers]

    def _request(self, text: str, speaker: str | None = None) -> list[int]:
        words = self.tokenizer.encode(text if speaker in (None, DEFAULT_SPEAKER) else f"{speaker}: {text}").ids
        return [*self._ids(Marker.START_OF_HUMAN), *words, self.end_of_text, *self._ids(Marker.END_OF_HUMAN)]

    def prompt(self, speaker: str | None, text: str) -> list[int]:
        """All that comes before the first audio token."""
        return self._request(text, speaker) + self._ids(Marker.START_OF_AI, Marker.START_OF_SPEECH)

    def turn(self, speaker: str | None, text: str, codes: np.ndarray) -> np.ndarray:
        """A whole sequence; of a turn with no audio, only the request."""
        if not len(codes):
            return np.array(self._request(text, speaker))
        audio = self.vocabulary.audio_ids(self.kept_frames(codes))
        return np.concatenate([self.prompt(speaker, text), audio, self._ids(Marker.END_OF_SPEECH, Marker.END_OF_AI)])

    def turn_length(self, speaker: str, text: str, frames: int) -> int:
        return len(self._request(text, speaker)) + (frames * self.vocabulary.codebooks + 4 if frames else 0)

    def span(self, text: str, codes: np.ndarray) -> Span:
        """With positions counted back from the end of the turn."""
        tokens = [*self.tokenizer.encode(text, add_special_tokens=False).ids, self.end_of_text]
        codes = self.kept_frames(codes)
        start_of_speech = -3 - codes.size
        return Span(tokens, codes, start_of_speech - 2 - len(tokens), range(start_of_speech, -2))

    def exchange(self, question: str, answer: str) -> np.ndarray:
        """A turn that is answered in text."""
        words = self.tokenizer.encode(answer, add_special_tokens=False).ids
        reply = [*self._ids(Marker.START_OF_AI), *words, self.end_of_text, *self._ids(Marker.END_OF_AI)]
        return np.array(self._request(question) + reply)

    def document(self, text: str) -> np.ndarray:
        return np.array([*self.tokenizer.encode(text).ids, self.end_of_text])

    def first_request(self, ids: np.ndarray) -> str:
        """The text of a row's first prompt, its speaker included."""
        request = ids[: np.argmax(ids == self.vocabulary[Marker.END_OF_HUMAN])]
        return self.tokenizer.decode(request[request < self.vocabulary.text_tokens].tolist(), skip_special_tokens=True)
