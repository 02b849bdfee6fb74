"""A corpus's transcripts as the model reads them. A store keeps them as they were written."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial

from vocable.corpus.language import announced_language
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.speaking.model_text import Lengths, ModelText, with_words
from vocable.text.front_end import FrontEnd
from vocable.tts.config import SpeechSettings


def training_front_end(settings: SpeechSettings, train: SpeechCorpus, reads_phonemes: bool) -> FrontEnd:
    config = settings.text
    language = announced_language((turn for record in train for turn in record.turns), settings.data)
    return config.front_end().model_copy(update={"language": language}).for_phonemes(reads_phonemes)


def _reworded(corpus: SpeechCorpus, front_end: FrontEnd, change: Callable[..., str]) -> SpeechCorpus:
    def reword(turn: StoredTurn) -> StoredTurn:
        changed = partial(change, language=turn.language)
        instructions = [with_words(instruction, changed) for instruction in turn.instructions]
        return replace(turn, text=changed(turn.text), instructions=instructions)

    return corpus.reworded(front_end, reword)


def as_spoken(corpus: SpeechCorpus, front_end: FrontEnd) -> SpeechCorpus:
    """With normalised text, which is what speech is scored against."""
    return _reworded(corpus, front_end, front_end.transcript)


def as_read(corpus: SpeechCorpus) -> SpeechCorpus:
    """A corpus of `as_spoken`, with the text that the tokenizer is given."""
    front_end = corpus.front_end
    return _reworded(corpus, front_end, lru_cache(8)(front_end.model_input)) if front_end.g2p else corpus


def trained_text(corpora: Iterable[SpeechCorpus]) -> ModelText:
    """What a model that trains on `corpora` records."""
    corpora = list(corpora)
    if not corpora:
        return ModelText()
    turns = (turn for corpus in corpora for record in corpus for turn in record.turns)
    return ModelText(corpora[0].front_end, Lengths.of(turn.text for turn in turns if turn.target and turn.frames))
