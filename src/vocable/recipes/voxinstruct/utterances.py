"""A corpus as utterances that fit the model: one for each trained turn, with its instructions and units."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.problems import Problem
from vocable.errors import UserError
from vocable.recipes.voxinstruct.layout import MARKERS, Layout, quoted
from vocable.recipes.voxinstruct.units.runs import UNITS_FOLDER, collapse
from vocable.tts.transcripts import as_read


@dataclass(frozen=True)
class Utterance:
    instructions: Sequence[str]
    transcript: str
    tokens: np.ndarray  # [positions, codebooks]
    first_frame: int


class Utterances:
    def __init__(self, corpus: SpeechCorpus, layout: Layout) -> None:
        self.corpus, self._read, self._layout = corpus, as_read(corpus), layout
        self.problems: list[Problem] = []
        self._units = SpeechCorpus(corpus.folder / UNITS_FOLDER) if layout.shapes.units else None
        if self._units is not None:  # The two stores hold the same records, which their digests identify.
            digests = self._units.digests()
            order = np.argsort(digests)
            self._unit_rows = order[np.searchsorted(digests, corpus.digests(), sorter=order)]
        table = array("i")
        for index, record in enumerate(self._read):
            try:
                trained = [(n, turn) for n, turn in enumerate(record.turns) if turn.target and turn.frames]
                table.extend([value for n, turn in trained for value in (index, n, self._cost(index, n, turn))])
            except UserError as error:
                self.problems.append(Problem("error", record.where, str(error)))
        self._table = np.array(table, np.int32).reshape(-1, 3)
        self.costs = self._table[:, 2]

    def _unit_turn(self, index: int, number: int) -> StoredTurn:
        assert self._units is not None
        return self._units[int(self._unit_rows[index])].turns[number]

    def _cost(self, index: int, number: int, turn: StoredTurn) -> int:
        """The positions that the turn takes with its longest instruction."""
        layout, shapes = self._layout, self._layout.shapes
        if layout.language_token(turn.language) is None:
            raise UserError(f"the model has no language '{turn.language}'. Use one of: {', '.join(shapes.languages)}.")
        text = max(map(len, layout.text_tokens([*layout.instructions(turn), *quoted(turn.text)])))
        if text > shapes.max_text_tokens:
            raise UserError(f"an instruction takes {text} tokens, over {shapes.max_text_tokens}. Shorten it.")
        length = MARKERS + turn.frames + (self._unit_turn(index, number).frames if shapes.units else 0)
        if length > shapes.max_positions:
            raise UserError(
                f"the speech takes {length} positions, over the model's {shapes.max_positions}. "
                "Split the clip or, from scratch, raise model.max_positions."
            )
        return (shapes.text_slots or text) + length

    def fingerprint(self) -> str:
        return self.corpus.fingerprint() + (self._units.codec_identity if self._units is not None else "")

    def usable(self) -> SpeechCorpus:
        """The records that gave utterances."""
        return self.corpus.select(np.unique(self._table[:, 0]))

    def __len__(self) -> int:
        return len(self._table)

    def turn(self, row: int) -> StoredTurn:
        index, number, _ = self._table[row].tolist()
        return self.corpus[index].turns[number]

    def __getitem__(self, row: int) -> Utterance:
        index, number, _ = self._table[row].tolist()
        turn, layout = self._read[index].turns[number], self._layout
        units = np.zeros(0, np.int64)
        if self._units is not None:
            units = collapse(self._units.codes(self._unit_turn(index, number))[:, 0])
        language = layout.language_token(turn.language)
        assert language is not None
        tokens, first_frame = layout.sequence(language, units, self.corpus.codes(turn))
        return Utterance(layout.instructions(turn), turn.text, tokens, first_frame)
