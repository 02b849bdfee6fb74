"""A corpus's transcripts as the model reads them. A store keeps them as they were written."""

import re
from collections.abc import Iterable
from dataclasses import replace

from vocable.corpus.language import announced_language
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.speaking.model_text import Lengths, ModelText
from vocable.text.front_end import FrontEnd
from vocable.tts.config import SpeechSettings

_QUOTED = re.compile('(?<=["“]).+(?=["”])', re.DOTALL)


def training_front_end(settings: SpeechSettings, train: SpeechCorpus, reads_phonemes: bool) -> FrontEnd:
    config = settings.text
    language = announced_language((turn for record in train for turn in record.turns), settings.data)
    front_end = FrontEnd(
        normalizer=config.normalizer, language=language, lexicon=dict(config.lexicon), tags=config.tags
    )
    return front_end.for_phonemes(reads_phonemes)


def as_spoken(corpus: SpeechCorpus, front_end: FrontEnd) -> SpeechCorpus:
    """Reword each turn as the model reads it. In an instruction, only the words in quotes change."""

    def reword(turn: StoredTurn) -> StoredTurn:
        def spoken(text: str) -> str:
            return front_end.transcript(text, turn.language)

        instructions = [_QUOTED.sub(lambda words: spoken(words[0]), text) for text in turn.instructions]
        return replace(turn, text=spoken(turn.text), instructions=instructions)

    return corpus.reworded(front_end, reword)


def trained_text(corpora: Iterable[SpeechCorpus]) -> ModelText:
    """What a model that trains on `corpora` records."""
    corpora = list(corpora)
    if not corpora:
        return ModelText()
    turns = (turn for corpus in corpora for record in corpus for turn in record.turns)
    return ModelText(corpora[0].front_end, Lengths.of(turn.text for turn in turns if turn.target and turn.frames))
