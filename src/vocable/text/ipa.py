"""Pronunciations given in IPA. In spoken text, `⟦ʃəvɔn⟧` is one word of phonemes."""

import re
import unicodedata
from collections.abc import Iterable

INLINE = re.compile(r"⟦([^⟦⟧\s]+)⟧")
VOWELS = "aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻ"

_ONLY_IPA = re.compile("[ˈˌːɐɑɒɚɜɝɡɪɫɹɾʁʃʊʌʎʏʒʔʤʧᵻ]")
"""Not ə, ɛ, ɔ, ð, θ or æ, which ordinary alphabets have."""
_WORD = re.compile(r"[^\s.,;:!?¡¿…—\"«»“”()\[\]/⟦⟧]+(?:\.[^\s.,;:!?¡¿…—\"«»“”()\[\]/⟦⟧]+)*")
_TYPED = str.maketrans({"g": "ɡ", "'": "ˈ", "’": "ˈ", ":": "ː", "ʤ": "dʒ", "ʧ": "tʃ", "ʦ": "ts", "ʣ": "dz"})
_MODIFIERS = "[ːˑʰʲʷˠˤʼᵝ\u0300-\u035b0-9]*"
_COMPOUNDS = {
    "": "tʃ|dʒ|aɪ|aʊ|eɪ|oʊ|ɔɪ",
    "en": f"aɪɚ|(?:ɑː|ɔː|oː|ɛ|ɪ|ʊ)ɹ(?![{VOWELS}])|əl(?![{VOWELS}])|əʊ|iə|eə|ʊə",
    "de": "pf|ts|ɔø", "it": "ts|dz", "nl": "ɛɪ|œy|ʌʊ", "pl": "tɕ|dʑ|ts|dz", "ru": "ts", "cs": "ts",
}  # fmt: skip
"""The sequences that espeak-ng counts as one phoneme, in all languages and in some."""
_ENGLISH = (
    ("r", "ɹ"), ("ɫ", "l"), ("l̩", "əl"), ("ɝː?", "ɜː"), (f"ɜː?ɹ(?![{VOWELS}])", "ɜː"), (f"əɹ(?![{VOWELS}])", "ɚ"),
    ("e(?![ɪə])", "ɛ"), ("ɛə(?=ɹ)", "ɛ"), ("ɪə(?=ɹ)", "ɪ"), ("([ɑu]|ɔ(?!ɪ))(?!ː)", r"\1ː"),
    (f"(ˈ[^{VOWELS}]*i)(?![ːə])", r"\1ː"),
)  # fmt: skip
"""From the habits of dictionaries to those of espeak-ng."""
_AMERICAN, _BRITISH = (("əʊ", "oʊ"), ("ɒ", "ɑː")), (("oʊ", "əʊ"), ("æ", "a"), ("ɚ", "ə"))


def is_ipa(texts: Iterable[str]) -> bool:
    """Whether the texts are transcriptions in IPA, and not spelling."""
    text = " ".join(texts)
    if text.isascii():
        return False
    words = INLINE.sub("", text).split()
    return 3 * sum(_ONLY_IPA.search(word) is not None for word in words) > len(words)


def inline(ipa: str) -> str:
    """A pronunciation as spoken text. If it marks no stress, each word's first syllable is stressed."""
    words = _WORD.findall(ipa.translate(_TYPED).replace("(", "").replace(")", ""))
    stress = "" if any("ˈ" in word for word in words) else "ˈ"
    return " ".join(f"⟦{stress}{word}⟧" for word in words)


def inline_transcript(text: str) -> str:
    """A text that `is_ipa` as spoken text, with its punctuation."""
    return _WORD.sub(r"⟦\g<0>⟧", INLINE.sub(r"\1", text))


def with_possessives(text: str) -> str:
    """English text with the `'s` or the `s` after an inline word moved into it."""

    def joined(word: re.Match[str]) -> str:
        last = word[1][-1]
        return f"⟦{word[1]}{'ᵻz' if last in 'szʃʒ' else 's' if last in 'ptkfθ' else 'z'}⟧"

    return re.sub(rf"{INLINE.pattern}['’]?s\b", joined, text)


def phones(word: str, voice: str) -> list[str]:
    """One word of IPA as the phonemes that espeak-ng's `voice` would give, with each stress mark on its vowel."""
    code = voice.partition("-")[0]
    word = re.sub("[\u032f\u035c\u0361‿.-]", "", unicodedata.normalize("NFD", word.lower().translate(_TYPED)))
    if code == "en":
        for written, own in (*_ENGLISH, *(_AMERICAN if voice.startswith("en-us") else _BRITISH)):
            word = re.sub(written, own, word)
    compounds = "|".join(filter(None, [_COMPOUNDS.get(code), _COMPOUNDS[""]]))
    result = []
    stress = ""
    for phone in re.findall(rf"[ˈˌ]|(?:{compounds}|[^\W\d_]){_MODIFIERS}", word):
        if phone in "ˈˌ":
            stress = phone
        elif phone[0] in VOWELS:
            result.append(stress + phone)
            stress = ""
        else:
            result.append(phone.replace("c\u0327", "ç"))
    return result
