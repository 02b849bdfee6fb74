"""Finding the sentences of a script in what was heard. They may be read in any order, twice, or not at all."""

import bisect
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from vocable.data.records import Clip
from vocable.data.tables import Line, clean_text
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.languages import UNSPACED, language_code
from vocable.text.parts import sentences

_NUMBERING = re.compile(r"\s*(?:\d+[.):]\s+|[\w-]*\d+(?:\s*[|\t]|:\s)\s*|[\w-]*\d{3}\s+|[-*•]\s+)")
_NUMBERED_SHARE = 0.8
_CLAUSE = regex.compile(r".+?(?:[,;:—–]\s+|[，、；：]|$)")
_WORD = regex.compile(rf"\W*(?:[{UNSPACED}]\W*|[^\s{UNSPACED}]+\s*)")
_NOISE = re.compile(r"\[[^\]]*\]|\*[^*]*\*|^\W*\([^)]*\)\W*$")
"""How Whisper writes a cough or music."""
_CHARACTERS_PER_SECOND = 12
_LONGEST_UNIT = 200
_GRAM, _OPENING_LETTERS = 4, 24
_COMMON_GRAM = 100
_VOTED_STARTS = 3
_MOST_PIECES = 10
_WINDOW_LETTERS = 16


def plain_letters(text: str) -> str:
    """Without case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


class Unit(NamedTuple):
    """A sentence, or a part of one that is too long for a clip."""

    text: str
    """With the space after it."""
    line: int
    ends_sentence: bool


class Piece(NamedTuple):
    """The speech between two pauses."""

    clip: Clip
    heard: str


class Match(NamedTuple):
    """These pieces of a recording say these units of the script, more or less."""

    pieces: range
    units: range
    clip: Clip
    heard: str
    is_faithful: bool = True


def _units(lines: Sequence[Line], language: str, longest: int) -> Iterator[Unit]:
    is_numbered = len(lines) > 2 and np.mean([bool(_NUMBERING.match(line)) for _, line in lines]) >= _NUMBERED_SHARE
    for (number, line), (_, following) in zip(lines, [*lines[1:], (0, "")], strict=True):
        if is_numbered and (numbering := _NUMBERING.match(line)):
            line = line[numbering.end() :]
        parts = list(sentences(clean_text(line), language_code(language)))
        for place, (sentence, is_spaced) in enumerate(parts, 1):
            is_wrapped = place == len(parts) and following.lstrip()[:1].islower() and line[-1:] not in ".!?"
            texts = [sentence + " " * is_spaced]
            for pattern in (_CLAUSE, _WORD):
                texts = [part for text in texts for part in (pattern.findall(text) if len(text) > longest else [text])]
            for count, text in enumerate(texts, 1):
                if plain_letters(text):
                    yield Unit(text, number, count == len(texts) and not is_wrapped)


def _grams(letters: str) -> set[str]:
    return {letters[start : start + _GRAM] for start in range(min(len(letters), _OPENING_LETTERS) - _GRAM + 1)}


def _span(pieces: Sequence[Piece]) -> Clip:
    first, last = pieces[0].clip, pieces[-1].clip
    return replace(first, duration=round(last.offset + (last.duration or 0) - first.offset, 6))


def _differs(written: str, heard: str, usual_rate: float) -> bool:
    """Whether the difference is more than mishearing. `usual_rate` is Whisper's letter error rate on this voice."""
    edits = Levenshtein.editops(written, heard)
    if len(edits) > 2 + len(written) * (0.1 + 2 * usual_rate):
        return True
    places = [edit.src_pos for edit in edits]
    densest = max((bisect.bisect(places, place + _WINDOW_LETTERS) - n for n, place in enumerate(places)), default=0)
    # A misheard word is about as long as the right one. One that was added or left out is not.
    return densest > 5 + 3 * usual_rate * _WINDOW_LETTERS or abs(len(written) - len(heard)) > 3 + usual_rate * len(
        written
    )


class Script:
    def __init__(self, name: str, lines: Sequence[Line], language: str, max_seconds: float) -> None:
        self.name, self.language = name, language
        self._max_seconds = max_seconds
        self._front_end = FrontEnd(normalizer=NORMALIZER, language=language)
        longest = min(_LONGEST_UNIT, round(_CHARACTERS_PER_SECOND * max_seconds))
        self.units = list(_units(lines, language, longest))
        letters = [self._spoken(unit.text) for unit in self.units]
        self._letters = "".join(letters)
        self._starts = [0, *accumulate(map(len, letters))]
        self._openings: dict[str, list[int]] = {}
        for number, start in enumerate(self._starts[:-1]):
            for gram in sorted(_grams(self._letters[start : start + _OPENING_LETTERS])):
                self._openings.setdefault(gram, []).append(number)

    def _spoken(self, text: str) -> str:
        """Numbers are written out, as Whisper may spell them otherwise than the script does."""
        return plain_letters(self._front_end.transcript(text))

    def _written(self, units: range) -> str:
        return self._letters[self._starts[units.start] : self._starts[units.stop]]

    def text(self, units: range) -> str:
        return "".join(self.units[number].text for number in units).strip()

    def where(self, units: range) -> str:
        first, last = self.units[units[0]].line, self.units[units[-1]].line
        return f"{self.name}:{first}" + f"-{last}" * (last > first)

    def _likely_starts(self, heard: str, expected: int) -> list[int]:
        """The units at which `heard` may begin: where the reader had got to, and those that open alike."""
        lists = (self._openings.get(gram, []) for gram in sorted(_grams(heard)))
        votes = Counter(number for numbers in lists if len(numbers) <= _COMMON_GRAM for number in numbers)
        starts = [expected, expected + 1, expected - 1, *(number for number, _ in votes.most_common(_VOTED_STARTS))]
        return [start for start in dict.fromkeys(starts) if 0 <= start < len(self.units)]

    def _best_units(self, heard: str, starts: Iterable[int]) -> tuple[float, range]:
        """The units that are most like `heard`, with a score that is positive if half of their letters agree."""
        best = 0.0, range(0)
        for start in starts:
            nearest = bisect.bisect(self._starts, self._starts[start] + len(heard))
            for stop in range(max(start + 1, nearest - 2), min(nearest + 2, len(self._starts))):
                written = self._written(range(start, stop))
                score = (len(written) + len(heard)) / 2 - 2 * Levenshtein.distance(written, heard)
                if score > 0:  # Cut at every sentence's end, and elsewhere only where that must be.
                    score += 1 if self.units[stop - 1].ends_sentence else -1
                if score > best[0]:
                    best = score, range(start, stop)
        return best

    def locate(self, pieces: Sequence[Piece]) -> list[Match]:
        """The best way to give runs of `pieces` to runs of units, by dynamic programming. Time is linear."""
        heard = [self._spoken(_NOISE.sub(" ", piece.heard)) for piece in pieces]
        totals = [0.0] * (len(pieces) + 1)
        latest: list[tuple[range, range]] = [(range(0), range(0))] * (len(pieces) + 1)
        """For each number of pieces, the pieces and units of the last match in the best way through them."""
        for first in range(len(pieces)):
            if totals[first] >= totals[first + 1]:
                totals[first + 1], latest[first + 1] = totals[first], latest[first]
            starts = self._likely_starts("".join(heard[first : first + 3]), latest[first][1].stop)
            for stop in range(first + 1, min(first + _MOST_PIECES, len(pieces)) + 1):
                if not heard[first] or (_span(pieces[first:stop]).duration or 0) > self._max_seconds:
                    break
                score, units = self._best_units("".join(heard[first:stop]), starts)
                if units and heard[stop - 1] and totals[first] + score > totals[stop]:
                    totals[stop], latest[stop] = totals[first] + score, (range(first, stop), units)
        found, end = [], len(pieces)
        while latest[end][0]:
            found.append(latest[end])
            end = latest[end][0].start
        found.reverse()
        pairs = [(self._written(units), "".join(heard[run.start : run.stop])) for run, units in found]
        rates = [Levenshtein.distance(written, said) / max(len(written), 1) for written, said in pairs]
        usual_rate = statistics.median_low(rates) if len(rates) > 2 else 0.0
        matches = []
        for (run, units), (written, said) in zip(found, pairs, strict=True):
            words = " ".join(pieces[place].heard or "..." for place in run)
            has_noise = not all(heard[run.start : run.stop])
            is_faithful = not has_noise and not _differs(written, said, usual_rate)
            matches.append(Match(run, units, _span(pieces[run.start : run.stop]), words, is_faithful))
        return matches

    def unread(self, read: set[int]) -> Iterator[range]:
        """Each run of units that are not in `read`."""
        for is_read, numbers in groupby(range(len(self.units)), read.__contains__):
            if not is_read:
                run = list(numbers)
                yield range(run[0], run[-1] + 1)
