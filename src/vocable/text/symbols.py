"""Spoken text as symbols, and symbols as the ids that a voice takes.

Symbols are phonemes or letters, with a pause before, between and after the words. A pause is named by the punctuation
that stands there, and may last no time. The aligner numbers whole phones, by an `Inventory`. A voice's graph takes an
id for each code point, by an `Alphabet` in Piper's numbering, so that every runtime agrees.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import chain, groupby
from typing import Literal, NamedTuple

import numpy as np

from vocable.text import espeak, ipa
from vocable.text.english.pronunciation import with_pronunciations
from vocable.text.readable import without_unreadable

Units = Literal["phonemes", "letters"]

START, GAP, FINAL = "<start>", "<gap>", "<end>"
"""A mark that ends the text is a symbol of its own, such as `?<end>`."""
_STRESS = {"ˈ": 1, "ˌ": 2}
_NO_STRESS = dict.fromkeys(map(ord, _STRESS))
_STAND_INS = ("momolom", "omolom")
"""For an inline word that starts with a consonant, and for one that starts with a vowel."""
STRESS_LEVELS = 1 + len(_STRESS)
_MARK_FORMS = {
    "?": "?？؟፧‽",
    "!": "!！",
    "…": "…",
    ".": ".。।॥۔።։។။",
    ";": ";；؛፤",
    ":": ":：፥",
    "—": "—–―()[]（）",
    ",": ",，、،፣",
}
"""With the marks of other scripts that mean the same. Of several in a row, the first of these counts."""
_CLOSERS = "\"'”’»›」』"
_ANY_MARK = re.escape("".join(_MARK_FORMS.values()))
_BREAK = re.compile(
    rf"((?:[.,:](?=[{_ANY_MARK}{_CLOSERS}]*(?:\s|$))|\.{{2,}}|-{{2,}}|(?<=\s)-(?=\s)|(?![.,:])[{_ANY_MARK}])+)"
)
"""A point, comma or colon inside a word, as in 3.5 or 7:45, is none."""


class Symbol(NamedTuple):
    name: str
    stress: int = 0

    @property
    def is_pause(self) -> bool:
        return is_pause(self.name)


def is_pause(name: str) -> bool:
    return name in (START, GAP) or name.removesuffix(FINAL) in _MARK_FORMS


def _mark(punctuation: str) -> str:
    punctuation = re.sub(r"\.{2,}", "…", punctuation).replace("-", "—")
    return next(mark for mark, forms in _MARK_FORMS.items() if any(form in punctuation for form in forms))


def _read(text: str, voice: str) -> list[list[str]]:
    """The phonemes of each word."""
    [line] = espeak.phonemize([text], voice, with_stress=True)
    return [word.split() for word in line.split(";eword") if word.strip()]


def _unstressed(phones: Iterable[str]) -> list[str]:
    return [phone.translate(_NO_STRESS) for phone in phones]


def _read_around(pieces: Sequence[str], inline: Sequence[list[str]], voice: str) -> list[list[str]]:
    """The words of `pieces`, with a word of `inline` between each two.

    espeak-ng reads a stand-in for each, so that the words beside it keep their weak forms and liaisons.
    """
    stand_ins = [_STAND_INS[any(phone[0] in ipa.VOWELS for phone in _unstressed(word[:1]))] for word in inline]
    text = " ".join(chain.from_iterable(zip(pieces, [*stand_ins, ""], strict=True)))
    sounds = [_unstressed(word) for word in _read(" ".join(_STAND_INS), voice)]
    words = _read(text, voice)
    places = [place for place, word in enumerate(words) if _unstressed(word) in sounds]
    if len(places) != len(inline):
        runs = ([*_read(piece, voice), word] for piece, word in zip(pieces, [*inline, []], strict=True))
        return list(chain.from_iterable(runs))
    for place, word in zip(places, inline, strict=True):
        words[place] = word
    return words


def _phonemes(clause: str, voice: str) -> list[list[Symbol]]:
    pieces = ipa.INLINE.split(clause)
    inline = [ipa.phones(word, voice) for word in pieces[1::2]]
    words = _read_around(pieces[::2], inline, voice) if inline else _read(clause, voice)
    return [
        [
            Symbol(name, max(_STRESS.get(letter, 0) for letter in phone))
            for phone, name in zip(word, _unstressed(word), strict=True)
            if name
        ]
        for word in words
    ]


def _for_espeak(text: str, voice: str) -> str:
    is_english = voice.startswith("en")
    if not text.isascii():  # It may have IPA, or a script that espeak-ng cannot read.
        if ipa.is_ipa([text]):
            return ipa.inline_transcript(text)
        text = without_unreadable(text, voice)
        if is_english:
            text = ipa.with_possessives(text)
    return with_pronunciations(text, voice) if is_english else text


def _letters(clause: str) -> list[list[Symbol]]:
    """Hangul comes apart into its letters. Signs such as & and % stay, since they are said."""
    letters = (
        part
        for letter in unicodedata.normalize("NFKC", clause).lower()
        if letter not in "'’"
        for part in (unicodedata.normalize("NFD", letter) if "가" <= letter <= "힣" else letter)
    )
    words = groupby(letters, lambda letter: unicodedata.category(letter)[0] in "LMNS" or letter in "&%@#")
    return [[Symbol(letter) for letter in word] for is_said, word in words if is_said]


def to_symbols(text: str, units: Units, language: str) -> list[Symbol]:
    """Empty if `text` has nothing to say. As phonemes, IPA is taken as it is, and unreadable words are left out."""
    if units == "phonemes":
        language = espeak.voice_for(language)
        text = _for_espeak(text, language)
    pieces = _BREAK.split(" ".join(text.split()))
    symbols = [Symbol(START)]
    for clause, punctuation in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        if clause.strip(f" {_CLOSERS}"):
            for word in filter(None, _phonemes(clause, language) if units == "phonemes" else _letters(clause)):
                symbols += [*word, Symbol(GAP)]
        if punctuation and len(symbols) > 1:
            symbols[-1] = Symbol(_mark(punctuation + (symbols[-1].name if symbols[-1].name in _MARK_FORMS else "")))
    if len(symbols) == 1:
        return []
    return [*symbols[:-1], Symbol(("." if symbols[-1].name == GAP else symbols[-1].name) + FINAL)]


@lru_cache(4096)
def _said_alone(word: str, units: Units, language: str) -> tuple[str, ...]:
    return tuple(symbol.name for symbol in to_symbols(word, units, language) if not symbol.is_pause)


def word_spans(words: Sequence[str], symbols: Sequence[Symbol], units: Units, language: str) -> list[tuple[int, int]]:
    """Each word's first symbol, and the one after its last. A word that is not said gets an empty span.

    espeak-ng joins and splits words, so the symbols are matched with those that each word has when it stands alone.
    """
    places = [place for place, symbol in enumerate(symbols) if not symbol.is_pause]
    alone = [_said_alone(word, units, language) for word in words]
    flat = [name for word in alone for name in word]
    matcher = SequenceMatcher(None, flat, [symbols[place].name for place in places], autojunk=False)
    changes = matcher.get_opcodes()
    begins_word = {number for number, place in enumerate(places) if symbols[place - 1].is_pause} | {len(places)}

    def boundary(position: int) -> int:
        """Inside a stretch that differs, one of espeak-ng's own boundaries wins if there is any."""
        reach: list[int] = []
        for kind, start, end, own_start, own_end in changes:
            if start <= position <= end:
                guess = own_start + round((position - start) * (own_end - own_start) / max(end - start, 1))
                is_open = kind == "insert" or (kind == "replace" and start < position < end)
                reach += [guess, *range(own_start, own_end + 1)] if is_open else [guess]
        return min(reach, key=lambda number: (number not in begins_word, abs(number - reach[0])), default=0)

    spans = []
    position = first = 0
    previous_end = 1
    for word in alone:
        position += len(word)
        end = len(places) if position == len(flat) else max(boundary(position), first) if word else first
        spans.append((places[first], places[end - 1] + 1) if end > first else (previous_end, previous_end))
        first = end
        previous_end = spans[-1][1]
    return spans


FEWEST_MARKS = 8
"""The fewest occurrences of a punctuation mark, for a model to learn how it sounds."""
_NEARER_MARKS = {"?": ".", "!": ".", "…": ".", ".": ";", ":": ";", "—": ";", ";": ",", ",": GAP}
_NEAR_SOUNDS = (
    "iɪɨyʏᵻje", "eɛæøœɪəa", "aɑɐæʌɒə", "əɐɜɚɘʌᵻɛ", "oɔɒʊɑu", "uʊɯʉwo", "ɹrɾɻʁʀl", "lɫɬʎɭɹ", "nŋɲɳm", "tʈɾʔd", "dɖðt",
    "kcqxg", "gɡɣɟk", "hxχçɦħk", "ʃʒɕʂs", "ʒʑʐz", "sθzß", "fɸθv", "vβʋwb", "pb",
)  # fmt: skip


@dataclass(frozen=True)
class Inventory:
    names: tuple[str, ...] = (START, GAP, "." + FINAL)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def pauses(self) -> np.ndarray:
        """Whether each id is a pause."""
        return np.array([is_pause(name) for name in self.names])

    def extended(self, texts: Iterable[Sequence[Symbol]]) -> "Inventory":
        """With the new symbols of `texts` after the known ones, which keep their ids."""
        counts = Counter(symbol.name for symbols in texts for symbol in symbols if symbol.name not in self.ids)
        new = (name for name, count in counts.items() if count >= FEWEST_MARKS or not is_pause(name))
        return Inventory((*self.names, *sorted(new)))

    def _nearest_pause(self, name: str) -> str:
        if name.endswith(FINAL):  # A clause that is spoken alone goes on, if the model knows how.
            continues = name.removesuffix(FINAL) in ",;:—" and "," + FINAL in self.ids
            return ("," if continues else ".") + FINAL
        while name not in self.ids:
            name = _NEARER_MARKS[name]
        return name

    def _nearest_sounds(self, name: str) -> list[str]:
        """The longest known pieces of a compound, without the accents and lengths that are not known."""
        nearest = []
        rest = "".join(part for part in unicodedata.normalize("NFD", name) if not unicodedata.combining(part))
        while rest:
            piece = next((rest[:end] for end in range(len(rest), 0, -1) if rest[:end] in self.ids), rest[0])
            alike = [piece[0], *(sound for group in _NEAR_SOUNDS if piece in group for sound in group)]
            choices = (choice for sound in (piece, *alike) for choice in (sound, sound + "ː"))
            known = next((choice for choice in choices if choice in self.ids and not is_pause(choice)), None)
            if known:
                nearest.append(known)
            rest = rest[len(piece) :]
        return nearest

    def known(self, symbols: Sequence[Symbol]) -> tuple[list[Symbol], list[int], dict[str, str]]:
        """`symbols` as known ones, the place in `symbols` of each, and what took the place of each unknown sound."""
        result: list[Symbol] = []
        origins: list[int] = []
        replaced = {}
        for place, symbol in enumerate(symbols):
            names = [symbol.name]
            if symbol.name not in self.ids and symbol.is_pause:
                names = [self._nearest_pause(symbol.name)]
            elif symbol.name not in self.ids:
                names = self._nearest_sounds(symbol.name)
                replaced[symbol.name] = " ".join(names)
            if symbol.is_pause and result and result[-1].is_pause:  # The word between them has no known sound.
                if len(result) == 1 or symbol.name == GAP:
                    continue
                del result[-1], origins[-1]
            result += [Symbol(name, symbol.stress) for name in names]
            origins += [place] * len(names)
        return result, origins, replaced

    def encode(self, symbols: Sequence[Symbol]) -> np.ndarray:
        """[symbols, 2]: the id and the stress of known symbols."""
        return np.array([(self.ids[symbol.name], symbol.stress) for symbol in symbols], np.int64).reshape(-1, 2)


PAD, BEGIN, END, SPACE = "_^$ "
STRESS_MARKS = "ˈˌ"
MARKS = ".?!…;:—,"
MOST_MODIFIERS = 2
"""A sound's further modifiers are passed over."""

_PIPER = (
    "_^$ !'(),-.:;?abcdefhijklmnopqrstuvwxyzæçðøħŋœǀǁǂǃɐɑɒɓɔɕɖɗɘəɚɛɜɞɟɠɡɢɣɤɥɦɧɨɪɫɬɭɮɯɰɱɲɳɴɵɶɸɹɺɻɽɾʀʁʂʃʄʈʉʊʋʌʍʎʏʐʑʒʔʕ"
    'ʘʙʛʜʝʟʡʢʲˈˌːˑ˞βθχᵻⱱ0123456789\u0327\u0303\u032a\u032f\u0329ʰˤε↓#"↑\u033a\u033bgʦX\u031d\u030aɝʷ'
)
"""The code point of each id in Piper's voices. One runtime ignores a voice's own map, and sends these."""
_SILENT = PAD + BEGIN + END + "'\"-()"


def is_modifier(point: str, units: Units) -> bool:
    """Whether it changes the sound before it: an accent or, among phonemes, a length mark or a tone's digit too."""
    if units == "letters":
        return "\u0300" <= point <= "\u036f"
    return point not in STRESS_MARKS and (unicodedata.category(point) in ("Mn", "Lm", "Sk") or point.isdigit())


def split_sounds(symbols: Iterable[Symbol], units: Units) -> tuple[list[Symbol], list[int]]:
    """Take whole phones apart into sounds, and return the place of each one's phone too. The first keeps the stress.

    A sound is a base letter, with a stress mark before it and modifiers after it. A diphthong is two sounds.
    """
    sounds: list[Symbol] = []
    origins: list[int] = []
    for place, symbol in enumerate(symbols):
        stress = symbol.stress
        for point in [symbol.name] if symbol.is_pause else unicodedata.normalize("NFD", symbol.name):
            if not symbol.is_pause and point in _SILENT + MARKS + STRESS_MARKS:
                continue
            if symbol.is_pause or not is_modifier(point, units):
                sounds.append(Symbol(point, stress))
                origins.append(place)
                stress = 0
            elif sounds and not sounds[-1].is_pause:
                sounds[-1] = sounds[-1]._replace(name=sounds[-1].name + point)
    return sounds, origins


def spelling(symbol: Symbol) -> str:
    """Return the code points of a sound or a pause, as espeak-ng writes them for Piper."""
    if symbol.name in (START, GAP):
        return BEGIN if symbol.name == START else SPACE
    if symbol.is_pause:
        return symbol.name[0] + (END if symbol.name.endswith(FINAL) else SPACE)
    return ("", *STRESS_MARKS)[symbol.stress] + symbol.name


def in_ipa(text: str, language: str) -> str:
    """Return a spoken text's phonemes, with its punctuation."""
    return "".join(map(spelling, to_symbols(text, "phonemes", language))).strip(BEGIN + END)


def ipa_tokens() -> list[str]:
    """Return the tokens that keep IPA about as short as spelling: its letters, and its vowels with their stress."""
    stressed = [mark + vowel for mark in STRESS_MARKS for vowel in ipa.VOWELS]
    return [*(point for point in _PIPER if not point.isascii()), *stressed]


@dataclass(frozen=True)
class Alphabet:
    points: str = _PIPER + "…—"
    """The code point of each id."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {point: number for number, point in enumerate(self.points)}

    def extended(self, names: Iterable[str]) -> "Alphabet":
        """Return one that also has the code points of these symbols, after the known ones."""
        new = {point for name in names if not is_pause(name) for point in name} - set(self.points)
        return Alphabet(self.points + "".join(sorted(new)))

    def encode(self, text: str) -> list[int]:
        return [self.ids[point] for point in text]
