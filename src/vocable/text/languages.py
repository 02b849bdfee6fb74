"""One code for each way of naming a language, language identification, and what the front end must know of scripts."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import regex

ENGLISH = "en"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""For a character class: the scripts that put no spaces between words."""
HELD = "\U000f0000-\U0010fffd"
"""For a character class: the private-use characters that stand in for tags and for the lexicon's words."""

_ALIASES = {
    "jp": "ja", "iw": "he", "nb": "no", "tl": "fil", "cmn": "zh", "mandarin": "zh", "farsi": "fa", "tagalog": "fil",
    "cantonese": "yue", "castilian": "es", "hbo": "he", "ary": "ar", "arz": "ar", "uzs": "uz",
}  # fmt: skip
"""Names and codes that the CLDR lacks, or keeps apart from the code that Vocable uses."""
_COMMON = frozenset(["en", "de", "es", "fr", "it", "nl", "pt", "ru", "zh"])
"""These need no look-up, which would slow a command's start."""
_NAMED_NATIVELY = "ar ca cs da de el es fa fi fr he hi hu id it ja ko nl no pl pt ro ru sv th tr uk vi zh"
_SAYABLE = regex.compile(rf"[\p{{L}}\p{{N}}{HELD}]")
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 500, 20_000


def _words(name: str) -> frozenset[str]:
    return frozenset(regex.findall(r"[\p{L}\p{M}\d]+", name.lower()))


@cache
def _named_tags() -> dict[frozenset[str], str]:
    """The tag of each language's name in English, and of the commoner ones' names in themselves."""
    from babel import Locale

    names = [(Locale(code).languages[code], code) for code in _NAMED_NATIVELY.split()]
    names += [(name, tag) for tag, name in Locale(ENGLISH).languages.items()]
    return {_words(name): tag.lower().replace("_", "-") for name, tag in names}


def _code(subtag: str) -> str | None:
    if subtag in _COMMON or subtag in _ALIASES:
        return _ALIASES.get(subtag, subtag)
    from babel.core import get_global

    if len(subtag) > 2:  # Of two letters, the CLDR would turn Norwegian into Bokmål, and Twi into Akan.
        subtag = get_global("language_aliases").get(subtag, subtag).partition("_")[0]
    return _ALIASES.get(subtag, subtag) if subtag in get_global("likely_subtags") and subtag != "und" else None


def _region(name: str) -> str | None:
    from babel import Locale

    if len(name) == 2:
        return "gb" if name == "uk" else name
    return next((code.lower() for code, own in Locale(ENGLISH).territories.items() if own.lower() == name), None)


@lru_cache(256)
def language_tag(language: str) -> str | None:
    """The BCP 47 tag of a code or a name, in lower case. None if it is no language.

    `deu`, `German` and `Deutsch` are `de`. `en_GB`, `British English` and `English (UK)` are `en-gb`.
    """
    language = language.strip().lower()
    first, *subtags = re.split("[-_]", language.partition(".")[0])
    code = _code(first) if len(first) <= 3 or first in _ALIASES else None
    if code:
        return "-".join([code, *("gb" if subtag == "uk" else subtag for subtag in subtags)])
    tag = _named_tags().get(_words(language))
    if tag:
        return _ALIASES.get(tag, tag)
    name, *rest = re.split(r"[-_\s(,]+", language.rstrip(")"), maxsplit=1)
    tag = language_tag(name) if rest else None
    if not tag:
        return None
    region = _region(rest[0])
    return f"{tag}-{region}" if region else tag


def language_code(language: str) -> str:
    """`en-us`, `en_GB`, `eng` and `English` are all `en`. An unknown name comes back without its region."""
    return re.split(r"[-_\s(]", language_tag(language) or language.strip().lower(), maxsplit=1)[0]


def language_name(language: str) -> str:
    """Its name in English, for messages."""
    from babel import Locale

    return Locale(ENGLISH).languages.get(language_code(language), language)


class Detection(NamedTuple):
    language: str
    """A `language_code`."""
    confidence: float
    """From 0 to 1. A few words get little, and a few sentences of one language get over 0.9."""


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def detect_language(texts: Iterable[str]) -> Detection:
    """The likeliest language of the first few hundred of `texts`, taken together."""
    sample = " ".join(dict.fromkeys(islice(texts, _SAMPLE_TEXTS)))[:_SAMPLE_CHARACTERS]
    if not regex.search(r"\p{L}", sample):
        return Detection(ENGLISH, 0.0)
    code, confidence = _identifier().classify(sample)
    return Detection(ENGLISH, 0.0) if code == "zxx" else Detection(_ALIASES.get(code, code), float(confidence))


def is_sayable(text: str) -> bool:
    """Whether it has a letter, a number or a tag."""
    return _SAYABLE.search(text) is not None


def word_table(text: str) -> dict[str, str]:
    """A table of short forms, from `short words, short words, ...`."""
    return dict(entry.strip().split(" ", 1) for entry in text.split(",") if entry)
