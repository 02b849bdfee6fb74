"""How turns become positions. One layout, saved with the model, serves training and generation alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from vocable.errors import UserError
from vocable.nn.tokenizer import BEGIN_OF_TEXT, END_OF_TEXT
from vocable.tts.depth import Positions
from vocable.tts.token_alignment import Span

_MARKERS = ((BEGIN_OF_TEXT, END_OF_TEXT), ("<|im_start|>", "<|im_end|>"))
"""Llama 3's, which Sesame uses, and SmolLM2's, which Marvis uses."""


def text_markers(tokenizer: Tokenizer) -> tuple[str, str]:
    """What goes before and after a turn's text."""
    for pair in _MARKERS:
        if None not in map(tokenizer.token_to_id, pair):
            return pair
    pairs = ", or with ".join(" and ".join(pair) for pair in _MARKERS)
    raise UserError(f"CSM needs a tokenizer with {pairs}. Check model.tokenizer.")


def with_speakers(known: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
    """`known`, and ids for the new `names`. A number keeps itself if it is free; others take the lowest free ids."""
    ids, used = dict(known), set(known.values())
    new = sorted(set(names) - ids.keys())
    for name in new:
        if name.isascii() and name.isdecimal() and len(name) < 10 and int(name) not in used:
            ids[name] = int(name)
            used.add(int(name))
    free = (number for number in count() if number not in used)
    return ids | {name: next(free) for name in new if name not in ids}


@dataclass(frozen=True)
class Layout:
    """A turn is BOS, the tokens of `[speaker id]text`, EOS, its frames, then an end frame of zeros.

    As in csm-hf, a turn of context whose text is None is its frames and their end alone.
    """

    tokenizer: Tokenizer
    speakers: Mapping[str, int]
    codebooks: int
    code_offset: int = 0
    """Added to every code. At 1, code 0 means only "end"; published models have 0, where the whole frame decides."""

    def __post_init__(self) -> None:
        text_markers(self.tokenizer)

    def _line(self, speaker: str, text: str) -> str:
        return f"[{self.speakers[speaker]}]{text}"

    def lengths(self, turns: Sequence[tuple[str, str | None, int]]) -> list[int]:
        """The positions that each (speaker, text, frames) takes."""
        lines = [self._line(speaker, text or "") for speaker, text, _ in turns]
        encodings = self.tokenizer.encode_batch_fast(lines, add_special_tokens=False)
        return [
            (0 if text is None else len(tokens) + 2) + frames + bool(frames)
            for tokens, (_, text, frames) in zip(encodings, turns, strict=True)
        ]

    def span(self, text: str, codes: np.ndarray) -> Span:
        """With positions counted back from the end of the turn."""
        end: Any = self.tokenizer.token_to_id(text_markers(self.tokenizer)[1])
        tokens = [*self.tokenizer.encode(text, add_special_tokens=False).ids, end]
        return Span(tokens, codes, -len(codes) - 1 - len(tokens), range(-len(codes) - 2, -1))

    def turn(self, speaker: str, text: str | None, codes: np.ndarray | None = None, target: bool = False) -> Positions:
        """Without `codes`, only the text: a prompt, or a turn that has no audio."""
        tokens: list[Any] = []
        if text is not None:
            words = self.tokenizer.encode(self._line(speaker, text), add_special_tokens=False).ids
            begin, end = map(self.tokenizer.token_to_id, text_markers(self.tokenizer))
            tokens = [begin, *words, end]
        frames = 0 if codes is None else len(codes)
        size = len(tokens) + frames + bool(frames)
        text_ids, all_codes = np.zeros(size, np.int64), np.zeros((size, self.codebooks), np.int64)
        text_ids[: len(tokens)] = np.array(tokens)
        if codes is not None and frames:
            all_codes[len(tokens) : -1] = codes + self.code_offset
        is_audio = np.arange(size) >= len(tokens)
        return Positions(text_ids, all_codes, is_audio, is_audio & target)
