"""Whether recordings are enough for a voice, and what would help most."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from vocable.corpus.curation.turns import spoken_turns
from vocable.corpus.quality import spoken_letters
from vocable.corpus.scanned import ScannedRecords
from vocable.text.ipa import is_ipa
from vocable.text.languages import ENGLISH, language_code
from vocable.text.symbols import to_symbols

_MOST_TEXTS = 3000
_FEWEST_EXAMPLES = 3
_COMMON_IN_NAMES = 8
"""A rarer sound in the names of countries and languages may be a foreign one."""
_NOISY_DECIBELS = 25.0
_VERY_NOISY_DECIBELS = 15.0
PLENTY_FACTOR = 6
_SHORT_LETTERS, _LONG_LETTERS = 12, 70
_ENGLISH_WORDS = """
pin bed top dog key go chair judge fan van thin this sun zoo shoe measure hat man sing leg red wet yes
see cat father cup book saw bird about day my boy now car more letter
"""
"""Between them they have every phoneme of English."""


def _phonemes(text: str, language: str) -> list[str]:
    return [symbol.name for symbol in to_symbols(text, "phonemes", language) if not symbol.is_pause]


def _inventory(language: str) -> dict[str, str]:
    """The phonemes of a language, each with a word that has it. Unicode's lists of names are its dictionary."""
    from babel import Locale, UnknownLocaleError

    if language_code(language) == ENGLISH:
        words, fewest = _ENGLISH_WORDS.split(), 1
    else:
        try:
            locale = Locale(language_code(language))
        except UnknownLocaleError:
            return {}
        names = [*locale.territories.values(), *locale.languages.values(), *locale.months["format"]["wide"].values()]
        words, fewest = sorted({word for name in names for word in name.split() if word.isalpha()}), _COMMON_IN_NAMES
        words = sorted((word for word in words if len(word) > 3 or not word.isascii()), key=len)
    counts, examples = Counter[str](), dict[str, str]()
    for word in words:
        phonemes = dict.fromkeys(_phonemes(word, language), word)
        counts.update(phonemes.keys())
        examples = phonemes | examples
    return {phoneme: examples[phoneme] for phoneme, count in counts.most_common() if count >= fewest}


def _missing_sounds(texts: Sequence[str], language: str) -> list[str]:
    counts = Counter(phoneme for text in texts for phoneme in _phonemes(text, language))
    inventory = _inventory(language)
    return [f'{phoneme} as in "{word}"' for phoneme, word in inventory.items() if counts[phoneme] < _FEWEST_EXAMPLES]


def _missing_kinds(texts: Iterable[str]) -> list[str]:
    counts = Counter[str]()
    for text in texts:
        letters = spoken_letters(text)
        counts["questions"] += any(mark in text for mark in "?？؟")
        counts["short replies"] += letters <= _SHORT_LETTERS
        counts["long sentences"] += letters >= _LONG_LETTERS
        counts["exclamations"] += any(mark in text for mark in "!！")
    return [kind for kind, count in counts.items() if count < _FEWEST_EXAMPLES]


def expectation(seconds: float, snr: float, least: float, enough: float) -> str:
    if seconds < least:
        return "This is too little speech to train a voice on."
    noise = " The room's noise will cost some clarity." if snr < _NOISY_DECIBELS else ""
    if seconds < enough:
        return f"A voice that resembles the speaker, with some words unclear.{noise}"
    if seconds < PLENTY_FACTOR * enough:
        return f"A voice that is easy to understand, with a plainer melody than the speaker's.{noise}"
    return f"About as good a voice as more speech can make.{noise}"


def _advice(seconds: float, snr: float, sounds: Sequence[str], kinds: Sequence[str], enough: float) -> str:
    quieter = "Record in a quieter room, or nearer to the microphone."
    if snr < _VERY_NOISY_DECIBELS:
        return quieter
    if seconds < enough:
        return f"Record {np.ceil((enough - seconds) / 60):.0f} more minute(s)."
    if snr < _NOISY_DECIBELS:
        return quieter
    if sounds:
        return f"Record a few sentences with each missing sound, first {sounds[0]}."
    if kinds:
        return f"Record twenty {kinds[0]}."
    return "Record more of the same." if seconds < PLENTY_FACTOR * enough else "Nothing is lacking: train."


def sufficiency(
    records: ScannedRecords, language: str, reads_phonemes: bool, least_seconds: float, enough_seconds: float
) -> dict[str, Any]:
    """`least_seconds` is what the recipe accepts, and `enough_seconds` what it advises."""
    clips = np.array([(clip.seconds, *clip.levels) for scanned in records for _, clip in scanned.targets()])
    seconds = float(clips[:, 0].sum())
    noise = float(np.median(clips[:, 3]))
    snr = float(np.median(clips[:, 2] - clips[:, 3]))
    every = len(clips) // _MOST_TEXTS + 1
    turns = list(islice(spoken_turns(records), 0, None, every))
    texts = [turn.text for turn in turns if language_code(turn.language or language) == language_code(language)]
    has_phonemes = reads_phonemes and bool(texts)
    sounds = _missing_sounds(texts, language) if has_phonemes else []
    kinds = _missing_kinds(turn.text for turn in turns)
    return {
        "minutes_of_speech": round(seconds / 60, 1),
        "noise_dbfs": round(noise),
        "speech_over_noise_db": round(snr),
        **({"phonemes": "The text is IPA, and is taken as phonemes."} if has_phonemes and is_ipa(texts) else {}),
        "missing_sounds": sounds or None,
        "missing_sentences": kinds or None,
        "expect": expectation(seconds, snr, least_seconds, enough_seconds),
        "most_helpful": _advice(seconds, snr, sounds, kinds, enough_seconds),
    }
