"""Reading with a model that can go wrong. An autoregressive one may not end, or may change its voice between parts.

A take that is cut off is tried again in smaller pieces, and one that fails the check by ASR with another seed.
"""

import base64
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vocable.audio.encoding import finite
from vocable.speaking.backend import END, Prompt, Take
from vocable.speaking.model_text import ScriptPart, size_of
from vocable.speaking.reading import Passage, Reader, Reading

_MAX_SPLITS = 2
"""How often speech that is cut off is tried again, each time in smaller pieces."""
_PIECE_SHARE = 0.6
"""Share of a part's length that a piece may have. It is a little over half, so that the part falls into two."""


class _Attempt(NamedTuple):
    take: Take
    wer: float | None


class _Piece(NamedTuple):
    part: ScriptPart
    path: tuple[int, ...] = ()
    """Its number among its siblings, for each time that the part was split."""


def _split(part: ScriptPart) -> list[ScriptPart]:
    """Return a part's pieces, with a clause's pause between them and the part's own pauses around them."""
    texts = part.split(math.ceil(size_of(part) * _PIECE_SHARE))
    pieces = [ScriptPart(text.words, text.pause, follows="clause", speaker=part.speaker) for text in texts]
    pieces[0] = replace(pieces[0], follows=part.follows, break_before=part.break_before)
    pieces[-1] = replace(pieces[-1], break_after=part.break_after)
    return pieces


class RetryingReading(Reading):
    def __init__(self, reader: Reader, request: Prompt, name: str = "", arriving: bool = False) -> None:
        super().__init__(reader, request, name, arriving)
        self._is_sampled = getattr(reader.config, "temperature", 0) > 0
        self._pieces: list[_Piece] = []
        """What is left to speak of a part that has been split."""
        self._attempts: list[_Attempt] = []
        self._voice_prompt_is_saved = False

    def _next_piece(self) -> _Piece:
        return self._pieces[0] if self._pieces else _Piece(super().next_part())

    def next_part(self) -> ScriptPart:
        return self._next_piece().part

    def attempt_key(self) -> tuple[int, ...]:
        return (len(self._attempts), *self._next_piece().path)

    def _word_error_rate(self, part: ScriptPart, audio: np.ndarray) -> float | None:
        reader = self.reader
        if reader.asr is None:
            return None
        transcripts = reader.asr.transcribe([audio], self.rate) if len(audio) else [""]
        wer = reader.asr.word_error_rate([part.spoken], transcripts, reader.asr_language, reader.text.front_end.tags)
        return float(np.nan_to_num(wer))

    def _smaller(self, piece: _Piece) -> list[_Piece]:
        """Return what to try in place of a piece that was cut off. One that cannot be split gets another seed."""
        may_split = self.wording.is_divisible and self.reader.options.part_length is not None
        parts = _split(piece.part) if may_split else [piece.part]
        if len(piece.path) >= _MAX_SPLITS or (len(parts) == 1 and not self._is_sampled):
            return []
        return [_Piece(part, (*piece.path, number)) for number, part in enumerate(parts, 1)]

    def _prepare_retry(self, piece: _Piece) -> bool:
        """Return whether to try again, in smaller pieces or with the next seed."""
        reader = self.reader
        all_cut_off = all(reader.is_cut_off(attempt.take.stop_reason) for attempt in self._attempts)
        smaller = self._smaller(piece) if all_cut_off else []
        if smaller:
            self._pieces[:1] = smaller
            self._attempts = []
            return True
        may_retry = reader.asr is not None and self._is_sampled and len(self._attempts) <= reader.options.retries
        return may_retry and reader.fault(*self._attempts[-1]) is not None

    def judge(self, take: Take, sent: bool = False) -> Take | None:
        piece = self._next_piece()
        self._attempts.append(_Attempt(take, self._word_error_rate(piece.part, finite(take.audio))))
        if not sent and self._prepare_retry(piece):
            return None
        best = min(self._attempts, key=lambda attempt: (attempt.take.stop_reason != END, attempt.wer or 0))
        heard = self.accept(best.take, len(self._attempts) + len(piece.path), best.wer)
        self._attempts = []
        del self._pieces[:1]
        if not self._pieces:
            self.passages += 1
        voice_is_random = not piece.part.speaker and not self.reader.prompter.has_voice(self.request)
        if voice_is_random and self.voice_prompt is None and (self.arriving or not self.done):
            self.voice_prompt = self.parts[-1].spoken, best.take
        return heard

    def keep(self, take: Take) -> Passage | None:
        """The voice prompt is saved with the passage that it is from, so that a resumed text keeps its voice."""
        passage = super().keep(take)
        if passage and self.voice_prompt and not self._voice_prompt_is_saved:
            text, first = self.voice_prompt
            sound = base64.b64encode(first.audio.astype("<f4").tobytes()).decode()
            passage.progress["first"] = [text, sound, first.stop_reason, first.codes.tolist()]
            self._voice_prompt_is_saved = True
        return passage

    def resume(self, progress: Mapping[str, Any]) -> None:
        super().resume(progress)
        if "first" in progress:
            text, sound, stop_reason, codes = progress["first"]
            audio = np.frombuffer(base64.b64decode(sound), "<f4").copy()
            self.voice_prompt = text, Take(audio, stop_reason, np.array(codes, np.int64))
            self._voice_prompt_is_saved = True
