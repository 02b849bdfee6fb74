"""Grapheme-to-phoneme conversion (G2P), through espeak-ng's C library."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Sequence
from functools import cache
from itertools import takewhile

from vocable.errors import UserError
from vocable.text.languages import language_tag

INSTALL_HINT = (
    "Install espeak-ng: `apt install espeak-ng`, `brew install espeak-ng`, or its installer for Windows. "
    "If it is in an unusual place, set PHONEMIZER_ESPEAK_LIBRARY to its library's file."
)
_LIBRARIES = {
    "darwin": ("libespeak-ng.dylib", "/opt/homebrew/lib/libespeak-ng.dylib", "/usr/local/lib/libespeak-ng.dylib"),
    "win32": ("libespeak-ng.dll", r"$ProgramFiles\eSpeak NG\libespeak-ng.dll"),
}
_VOICES = {
    "en": "en-us", "en-ca": "en-us", "en-ph": "en-us", "en-pr": "en-us", "en-jm": "en-029", "en-tt": "en-029",
    "es-es": "es", "es-gq": "es", "fr": "fr-fr", "no": "nb", "nn": "nb", "zh-hk": "yue", "zh-mo": "yue",
    "zh-yue": "yue", "zh": "cmn-latn-pinyin", "chr": "chr-us-qaaa-x-west",
}  # fmt: skip
"""For the language tags that are no voice's name. The plain Mandarin voice reads tones as English numerals."""
_OTHER_REGIONS = {"en": "en-gb", "es": "es-419"}
_TONAL = ("cmn", "hak", "shn", "vi", "yue")
_TONE_TESTS = {"th": ("ขา", "ข่า", "ข้า"), "my": ("မ", "မာ", "မား"), "shn": ("ၼႃ", "ၼႃႇ", "ၼႃႈ")}
"""Syllables that differ only in tone, in the languages whose tone marks espeak-ng 1.51 cannot read."""
_JYUTPING = re.compile(r"(?:[^a-z]|[a-z]++[1-6])*+", re.IGNORECASE)
_IPA, _MNEMONICS = 2, 0
_PUNCTUATION = re.compile(r'(?:[;:!?¡¿—…"«»“”(){}\[\]\0-\x08\s]|(?<![0-9])[.,]|[.,](?![0-9]))+')
_BY_MNEMONICS = re.compile("\ue010([^\ue011]*)\ue011")
LANGUAGE_FLAG = re.compile(r"\(([a-z]{2,3}(?:-[a-z0-9]+)*)\)")
"""As in `(en)`: espeak-ng reads on in that language."""
_LOCK = threading.RLock()
"""espeak-ng keeps its state in globals, so concurrent calls would mix their phonemes."""


class _Voice(ctypes.Structure):
    """The first fields of espeak_VOICE."""

    _fields_ = (("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("identifier", ctypes.c_char_p))


class _Library:
    def __init__(self, path: str) -> None:
        self._calls = ctypes.CDLL(path)
        self._calls.espeak_Info.restype = ctypes.c_char_p
        self._calls.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self._calls.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
        data = os.environ.get("PHONEMIZER_ESPEAK_DATA_PATH")
        self._calls.espeak_ng_InitializePath(os.fsencode(data) if data else None)
        if self._calls.espeak_ng_Initialize(None):
            raise OSError("espeak-ng cannot find its data")
        self.version: str = self._calls.espeak_Info(None).decode().split()[0]
        self.voices: dict[str, bytes] = {}
        """The file of each voice, by its name in lower case."""
        for voice in takewhile(bool, self._calls.espeak_ListVoices(None)):
            self.voices.setdefault(voice.contents.languages[1:].decode().lower(), voice.contents.identifier)
        self._voice = ""

    def read(self, text: str, voice: str, alphabet: int) -> str:
        """The phonemes of `text`, with `_` between them."""
        if voice != self._voice:
            if self._calls.espeak_SetVoiceByName(self.voices.get(voice, voice.encode())):
                raise UserError(f"espeak-ng has no voice {voice}. Install version 1.51 or later.")
            self._voice = voice
        rest = ctypes.pointer(ctypes.c_char_p(text.encode()))
        clauses = []
        while rest.contents.value is not None:  # Each call reads one clause, and moves the pointer past it.
            clauses.append(self._calls.espeak_TextToPhonemes(rest, 1, ord("_") << 8 | alphabet))
        return b" ".join(filter(None, clauses)).decode()


@cache
def _load() -> _Library | None:
    chosen = os.environ.get("PHONEMIZER_ESPEAK_LIBRARY")
    for path in [chosen] if chosen else _LIBRARIES.get(sys.platform, ["libespeak-ng.so.1"]):
        try:
            return _Library(os.path.expandvars(path))
        except OSError:
            continue
    return None


def is_available() -> bool:
    with _LOCK:
        return _load() is not None


def _library() -> _Library:
    with _LOCK:
        library = _load()
        if library is None:
            raise UserError(f"Turning text into phonemes needs espeak-ng. {INSTALL_HINT}")
        return library


def version() -> str:
    """The version of the installed espeak-ng, such as 1.51. Versions differ in the phonemes of some words."""
    return _library().version


def voices() -> frozenset[str]:
    return frozenset(_library().voices)


@cache
def voice_for(language: str) -> str:
    """espeak-ng's voice for a language's code or name. A region that has none gets the nearest."""
    known = voices()
    if language.lower() in known and language.lower() != "cmn":
        return language.lower()
    tag = language_tag(language) or language
    code, *subtags = tag.split("-")
    regional = [f"{code}-{subtag}" for subtag in subtags]
    for name in (tag, *regional, _OTHER_REGIONS.get(code, code) if subtags else code):
        voice = _VOICES.get(name, name)
        if voice in known:
            return voice
    raise UserError(f"espeak-ng has no language '{language}'. Choose one from `espeak-ng --voices`, such as en-us.")


def by_mnemonics(phonemes: str) -> str:
    """A word for `phonemize` that is given in espeak-ng's own phoneme names, which each accent says in its way."""
    phonemes = re.sub(r":(?!\w)", ":|", phonemes)  # Else the colon of a long vowel would end the clause.
    return f"\ue010{phonemes}\ue011"


def _with_tones(text: str, voice: str) -> str:
    """espeak-ng's IPA has only a tone's first digit, and a 3 as ɜ, so Mandarin's 55 and 51 would be one tone.

    Its own phoneme names have the whole tone.
    """
    if voice == "yue" and _JYUTPING.fullmatch(text):
        voice = "yue-latn-jyutping"
    ipa, names = (_library().read(text, voice, alphabet) for alphabet in (_IPA, _MNEMONICS))
    tones = iter(re.findall(r"(?<=[^\s_',])[1-9]\d*(?![^\s_])", names))
    return re.sub(r"(?<=[^\s_ˈˌ])[1-9ɜ](?![^\s_])", lambda first: next(tones, first[0]), ipa)


def _line(text: str, voice: str, with_stress: bool, keep_flags: bool) -> str:
    pieces = _BY_MNEMONICS.split(text)
    pieces[::2] = [_PUNCTUATION.sub(" ", piece) for piece in pieces[::2]]
    pieces[1::2] = [f"[\x02{phonemes}]]" for phonemes in pieces[1::2]]  # As [[ ]] in espeak-ng's command.
    text = "".join(pieces).strip()
    line = _with_tones(text, voice) if voice.partition("-")[0] in _TONAL else _library().read(text, voice, _IPA)
    line = line if keep_flags else LANGUAGE_FLAG.sub("", line)
    line = line if with_stress else re.sub("[ˈˌ'-]", "", line)
    words = (word.replace("_", " ").split() for word in line.split())
    return "".join(f"{' '.join(phones)} ;eword " for phones in words if phones)


def phonemize(lines: Sequence[str], language: str, with_stress: bool = False, keep_flags: bool = False) -> list[str]:
    """A line in wordseg's notation for each of `lines`. A tone follows its vowel, as digits.

    espeak-ng joins some short words, and splits others. `keep_flags` keeps each `LANGUAGE_FLAG`.
    """
    voice = voice_for(language)
    with _LOCK:
        return [_line(line, voice, with_stress, keep_flags) for line in lines]


@cache
def loses_tones(language: str) -> bool:
    syllables = _TONE_TESTS.get(voice_for(language), ())
    return len(set(phonemize(syllables, language))) < len(syllables) if syllables else False
