"""The token stream: UTT_BOUNDARY, then each utterance followed by UTT_BOUNDARY. All but the first are targets."""

from dataclasses import dataclass

import numpy as np

from vocable.data.phonemes.corpus import PhonemeCorpus, Utterances
from vocable.tokens.phonemes import PhonemeTokenizer


@dataclass(frozen=True)
class Stream:
    tokens: np.ndarray
    bounds: np.ndarray
    """Where the UTT_BOUNDARY tokens are: one more than there are utterances."""
    places: np.ndarray
    """For each phoneme, its index among the targets, `tokens[1:]`."""

    @classmethod
    def of(cls, utterances: Utterances, tokenizer: PhonemeTokenizer, word_starts: np.ndarray | None = None) -> "Stream":
        """Given `word_starts`, WORD_BOUNDARY follows every word. Symbols in another spelling take the tokenizer's."""
        variants = tokenizer.variants(utterances.symbols)
        ids = tokenizer.ids([variants.get(symbol, symbol) for symbol in utterances.symbols])
        widths = 1 + np.roll(utterances.first, -1).astype(np.int64)
        if word_starts is not None:
            widths += np.roll(word_starts, -1)
        ends = np.cumsum(widths)
        places, bounds = ends - widths, np.concatenate([[0], ends[utterances.offsets[1:] - 1]])
        tokens = np.full(bounds[-1] + 1, tokenizer.word_boundary, np.int32)
        tokens[places + 1], tokens[bounds] = ids[utterances.phonemes], tokenizer.utterance_boundary
        return cls(tokens, bounds, places)

    @property
    def targets(self) -> int:
        return len(self.tokens) - 1


@dataclass(frozen=True)
class Layout:
    """How a model's training data was laid out, and so how any data must be shown to it."""

    tokenizer: PhonemeTokenizer
    length: int
    """The trained context."""
    joined: bool = True
    """Whether an utterance sees those before it."""
    word_boundaries: bool = False

    def stream(self, corpus: PhonemeCorpus) -> Stream:
        """The only way from a corpus to a model. Gold boundaries pass only if the model is meant to learn them."""
        return Stream.of(corpus.utterances, self.tokenizer, corpus.word_starts if self.word_boundaries else None)
