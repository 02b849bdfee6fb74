"""Conversations as rows that fit a model's context."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np

from vocable.console import note
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.config import VALID
from vocable.data.problems import Problem
from vocable.data.records import DEFAULT_SPEAKER
from vocable.errors import UserError
from vocable.tts.token_alignment import Span
from vocable.tts.transcripts import as_read

_PARTNERS_TRIED = 32


def windows(lengths: Sequence[int], limit: int) -> Iterator[tuple[int, int, int]]:
    """Split turns into (first, first trained, end), so that each turn is trained once and none is cut.

    A later window opens with the turns before it as context, in up to half of its room.
    """
    start = 0
    while start < len(lengths):
        first, used = start, 0
        while first > 0 and used + lengths[first - 1] <= min(limit // 2, limit - lengths[start]):
            first -= 1
            used += lengths[first]
        end = start
        while end < len(lengths) and used + lengths[end] <= limit:
            used += lengths[end]
            end += 1
        assert end > start, "a turn over the limit is refused before this"
        yield first, start, end
        start = end


class ConversationRows:
    """A corpus as rows of at most `limit` positions. With `trim`, a row ends with its last trained turn."""

    def __init__(
        self, corpus: SpeechCorpus, lengths_of: Callable[[list[StoredTurn]], list[int]], limit: int, trim: bool
    ) -> None:
        self.corpus, self._read = corpus, as_read(corpus)
        self.problems: list[Problem] = []
        self.split_records = 0
        self.has_context = False
        """Whether any row trains a turn that follows another."""
        table = array("i")
        records = enumerate(self._read)
        while chunk := list(islice(records, 4096)):
            all_lengths = iter(lengths_of([turn for _, record in chunk for turn in record.turns]))
            for index, record in chunk:
                lengths = list(islice(all_lengths, len(record.turns)))
                if (longest := max(lengths)) > limit:
                    fault = f"turn {lengths.index(longest) + 1} takes more than the model's {limit} positions"
                    self.problems.append(Problem("error", record.where, f"{fault}: {longest}. Split it."))
                    continue
                self.split_records += sum(lengths) > limit
                for first, start, end in windows(lengths, limit):
                    if trained := [n for n in range(start, end) if record.turns[n].target and record.turns[n].frames]:
                        end = trained[-1] + 1 if trim else end
                        table.extend((index, first, start, end, sum(lengths[first:end])))
                        self.has_context |= trained[-1] > first
        self._table = np.array(table, np.int32).reshape(-1, 5)
        self.costs = self._table[:, 4]
        self._lengths_of, self._limit = lengths_of, limit
        self._partners = np.full(len(self._table), -1, np.int32)
        self._unnamed = np.zeros(len(self._table), bool)

    def add_speaker_context(self) -> int:
        """Put before each lone clip another of its speaker, with another text. Returns how many got one.

        Every other such row names no speaker, so that the model can get the voice only from the first clip. In the
        rest the first clip is trained too, so that the model still learns to speak with nothing before it.
        """
        table = self._table
        digests = self.corpus.digests()
        speakers = dict[str, list[tuple[int, str, int]]]()
        rows = dict(zip(table[:, 0].tolist(), range(len(table)), strict=True))
        lone = (
            (rows[n], record.turns[0]) for n, record in enumerate(self._read) if len(record.turns) == 1 and n in rows
        )
        while chunk := list(islice(lone, 4096)):
            lengths = self._lengths_of([replace(turn, speaker=DEFAULT_SPEAKER) for _, turn in chunk])
            for (row, turn), length in zip(chunk, lengths, strict=True):
                speakers.setdefault(turn.speaker, []).append((row, turn.text, length))
        named = self.costs.copy()
        for clips in speakers.values():
            clips.sort(key=lambda clip: digests[table[clip[0], 0]])  # At random, but the same in any order of records.
            for place, (row, text, length) in enumerate(clips):
                for step in range(1, min(len(clips), _PARTNERS_TRIED)):
                    other, other_text, other_length = clips[(place + step) % len(clips)]
                    cost = length + other_length if place % 2 else named[row] + named[other]
                    if other_text != text and cost <= self._limit:
                        self._partners[row], self._unnamed[row], self.costs[row] = table[other, 0], place % 2, cost
                        break
        paired = int((self._partners >= 0).sum())
        self.has_context |= paired > 0
        return paired

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()

    def usable(self) -> SpeechCorpus:
        """The records that gave rows."""
        return self.corpus.select(np.unique(self._table[:, 0])) if self.problems else self.corpus

    def turns(self, row: int) -> Iterator[tuple[StoredTurn, np.ndarray, bool]]:
        """Each turn of a row, with its codes and whether it is trained there."""
        index, first, start, end, _ = self._table[row].tolist()
        turns = [(turn, n >= start) for n, turn in enumerate(self._read[index].turns[first:end], first)]
        if (partner := int(self._partners[row])) >= 0:
            turns.insert(0, (self._read[partner].turns[0], not self._unnamed[row]))
        for turn, is_new in turns:
            shown = replace(turn, speaker=DEFAULT_SPEAKER) if self._unnamed[row] else turn
            yield shown, self.corpus.codes(turn), turn.target and turn.frames > 0 and is_new

    def spans(self, row: int, span_of: Callable[[str, np.ndarray], Span]) -> Iterator[Span]:
        """Of a row's trained turns. `span_of` takes a turn's text and codes, and counts back from its end."""
        turns = list(self.turns(row))
        ends = accumulate(self._lengths_of([turn for turn, _, _ in turns]))
        for (turn, codes, trained), end in zip(turns, ends, strict=True):
            if trained and turn.text:
                yield span_of(turn.text, codes).shifted(end)


def add_speaker_context(rows: Mapping[str, object]) -> None:
    """To the training sources among `rows`. Validation stays as it is, so that its losses compare with other runs'."""
    sources = [source for name, source in rows.items() if name != VALID and isinstance(source, ConversationRows)]
    paired = sum(source.add_speaker_context() for source in sources)
    total = sum(len(source.costs) for source in sources)
    if not any(source.has_context for source in sources):
        raise UserError(
            "data.speaker_context needs two clips of one speaker, with different texts, that fit the model together. "
            "Add such clips, or set data.speaker_context=false."
        )
    note(f"{paired} of {total} training rows get another clip of their speaker as context.")


def note_splits(rows: Mapping[str, object], limit: int) -> None:
    if split := sum(source.split_records for source in rows.values() if isinstance(source, ConversationRows)):
        note(f"{split} conversation(s) are over {limit} positions, and are split between turns.")
