"""From conversations to rows that fit the model's context."""

from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.recipes.csm.layout import Layout
from vocable.tts.depth import Positions, join
from vocable.tts.rows import ConversationRows


def _text(turn: StoredTurn) -> str | None:
    """A turn that is learnt keeps its markers, as its first frame needs a position before it."""
    return turn.text if turn.text or turn.target else None


class CsmRows(ConversationRows):
    def __init__(self, corpus: SpeechCorpus, layout: Layout, limit: int) -> None:
        def lengths(turns: list[StoredTurn]) -> list[int]:
            return layout.lengths([(turn.speaker, _text(turn), turn.frames) for turn in turns])

        super().__init__(corpus, lengths, limit, trim=True)
        self._layout = layout

    def __getitem__(self, row: int) -> Positions:
        return join(
            [self._layout.turn(turn.speaker, _text(turn), codes, trained) for turn, codes, trained in self.turns(row)]
        )
