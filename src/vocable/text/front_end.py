"""The one way from written text to spoken text, for training, generation, serving and scoring."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, chain
from os import PathLike
from typing import Any, Final, Literal, Self

import regex
from pydantic import Field, ValidationError, field_validator

from vocable.config import Config, validate
from vocable.console import warn
from vocable.errors import UserError
from vocable.text import ipa
from vocable.text.english.normalizer import read_english
from vocable.text.languages import ENGLISH, HELD, is_sayable, language_code
from vocable.text.latex import without_latex
from vocable.text.layout import joined_words
from vocable.text.lexicon import Lexicon, checked_entry, ipa_of, read_lexicon
from vocable.text.markup import STRESS_END, STRESS_START, Block, blocks, visible
from vocable.text.numbers import has_numbers
from vocable.text.parts import TextPart, Word, merged, parts_of, pause_after, sentences, with_sound
from vocable.text.readable import reading_advice, unreadable_share, unreadable_words, without_unreadable
from vocable.text.spelling import name_of
from vocable.text.symbols import in_ipa

NORMALIZER: Final = "v1"
"""The name that settings and models have for the normaliser. There is only one, and releases mend it in place."""

_HELD = re.compile(f"[{HELD}]")
_STYLED = re.compile("[ﬀ-ﬆ０-９Ａ-Ｚａ-ｚⅠ-Ⅻ₀-₉\U0001d400-\U0001d7ff]+")
_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_THAI_GAP = regex.compile(r"[\p{Thai}\p{Lao}]")
_PROSE = re.compile(r"[A-Za-z]++(?:(?:['’-]|[,.;:!?]? )[A-Za-z]++)*+[.!?]?")
"""One line of words and everyday punctuation, which has no markup to remove."""
_DAY_FIRST = re.compile(r"(?i)en[-_](?!us|ca|ph)")


class NothingToSay(UserError):
    """The text has no words: only marks, emoji or spaces."""


_bare_word = lru_cache(4096)(Word)
"""A text is mostly the same few words, and a frozen dataclass is slow to make."""


class _Held:
    """Tags and the lexicon's words, each held as one private-use character, which no rule reads or cuts."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[str, str], str] = {}
        self._meanings: dict[str, tuple[str, str]] = {}

    def hold(self, written: str, spoken: str) -> str:
        if (written, spoken) not in self._symbols:
            if len(self._symbols) > 0xFFF0:
                raise UserError("The text has too many spellings of the lexicon's words. Speak it in several pieces.")
            symbol = chr(0xF0000 + len(self._symbols))
            self._symbols[written, spoken] = symbol
            self._meanings[symbol] = written, spoken
        return self._symbols[written, spoken]

    def word(self, written: str, spoken: str, tags: tuple[str, ...]) -> Word:
        if written.isalpha() and written.isascii():
            return _bare_word(written, spoken)
        if self._meanings and _HELD.search(written):
            written = _HELD.sub(lambda held: self._meanings[held[0]][0], written)
            spoken = _HELD.sub(lambda held: self._meanings[held[0]][1], spoken)
        pause = "clause" if _THAI_GAP.match(written[-1]) else pause_after(written)
        inline = dict.fromkeys(word[0] for word in ipa.INLINE.finditer(spoken)) if "⟦" in spoken else ()
        return Word(written, spoken, pause, tags=(*(tag for tag in tags if tag in spoken), *inline))


class _Stress:
    """A block's text without its marks of emphasis, and where they were."""

    def __init__(self, marked: str) -> None:
        pieces = re.split(f"[{STRESS_START}{STRESS_END}]", marked)
        self.text = "".join(pieces)
        self._line = self.text.replace("\n", " ")
        self._edges = list(accumulate(map(len, pieces[:-1])))
        self._place = 0

    def covers(self, written: str) -> bool:
        """Whether the next word, `written`, has emphasis."""
        if not self._edges:
            return False
        start = self._line.find(written, self._place)
        self._place = start + len(written)
        passed = bisect_right(self._edges, start)
        return passed % 2 == 1 or passed < bisect_left(self._edges, self._place)


@lru_cache(8)
def _lexicon(entries: tuple[tuple[str, str], ...]) -> Lexicon:
    return Lexicon(dict(entries))


def _readable(sentences: list[list[Word]], language: str) -> Iterator[list[Word]]:
    """The sentences without the words that espeak-ng cannot read. If those are most of them, they are refused."""
    texts = [merged(words).spoken for words in sentences]
    unreadable = [unreadable_words(text, language) for text in texts]
    if any(unreadable):
        if unreadable_share(texts, language) > 0.5:
            raise UserError(f"This voice cannot say {' '.join(texts)[:40]!r}. {reading_advice(texts, language)}")
        names = list(dict.fromkeys(word[:40] for word in chain.from_iterable(unreadable)))
        warn(
            f"Left out what espeak-ng cannot read as {language}: {', '.join(names[:10])}"
            f"{', and more' * (len(names) > 10)}. A lexicon can say how to pronounce a word."
        )
    for words, left_out in zip(sentences, unreadable, strict=True):
        if left_out:
            words = [replace(word, spoken=without_unreadable(word.spoken, language).strip()) for word in words]
        if any(is_sayable(word.spoken) or word.tags for word in words):
            yield with_sound(words) if left_out else words


class FrontEnd(Config):
    """How a model's text is read. With no arguments, that of a model that was trained on text as it was written."""

    normalizer: Literal["v1"] | None = None
    language: str = ENGLISH
    lexicon: dict[str, str] = {}
    tags: tuple[str, ...] = ()
    g2p: bool = False
    """Whether the model's tokenizer is given IPA."""
    phonemes: bool = Field(False, exclude=True)
    """Whether the model reads phonemes. It is a fact of the model, so it is not saved here."""

    @field_validator("lexicon")
    @classmethod
    def _entries(cls, lexicon: dict[str, str]) -> dict[str, str]:
        return dict(checked_entry(visible(written), visible(spoken)) for written, spoken in lexicon.items())

    @field_validator("tags")
    @classmethod
    def _tags(cls, tags: tuple[str, ...]) -> tuple[str, ...]:
        if any(not tag or tag != " ".join(visible(tag).split()) for tag in tags):
            raise ValueError("a tag is visible text on one line, such as <laugh>")
        return tuple(dict.fromkeys(tags))

    def saved(self) -> dict[str, Any]:
        """Stored alignments and interrupted speech are found by a hash of this, so `g2p` is in it only when set."""
        return self.model_dump(mode="json", exclude=None if self.g2p else {"g2p"})

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any] | None, where: str) -> Self:
        try:
            return cls.model_validate(saved or {})
        except ValidationError as error:
            key = ".".join(map(str, ["text", *error.errors()[0]["loc"]]))
            raise UserError(
                f"{where}: this version of Vocable cannot read its {key}. Upgrade Vocable, or copy the model again."
            ) from None

    def for_phonemes(self, phonemes: bool = True) -> Self:
        """For a model that reads phonemes: the lexicon's IPA becomes `⟦ipa⟧`, and unreadable words are left out."""
        return self.model_copy(update={"phonemes": phonemes})

    def with_lexicon(self, lexicon: Mapping[str, str] | str | PathLike[str] | None) -> Self:
        """With further entries, or a file of them, which win over its own."""
        if lexicon is None:
            return self
        added = lexicon if isinstance(lexicon, Mapping) else read_lexicon(lexicon)
        covered = {str(written) for written in added}
        kept = {written: spoken for written, spoken in self.lexicon.items() if written.lower() not in covered}
        return validate(type(self), {**self.saved(), "lexicon": {**kept, **added}, "phonemes": self.phonemes})

    def transcript(self, text: str, language: str | None = None) -> str:
        """What a model is trained on for a recording of `text`. One with no words stays as it is."""
        if self.normalizer is None and not self.lexicon:
            return text
        try:
            sentences = list(self._sentences(text, language or self.language))
        except UserError:
            return text
        return next(parts_of(sentences, None, True)).spoken if sentences else text

    def model_input(self, spoken: str, language: str | None = None) -> str:
        """What the model's tokenizer is given for a spoken text. Tags stay as they are."""
        if not self.g2p:
            return spoken
        pieces = re.split(f"({self._any_tag})", spoken) if self.tags else [spoken]
        pieces[::2] = [in_ipa(piece, language or self.language) for piece in pieces[::2]]
        return " ".join(filter(None, pieces))

    @property
    def _any_tag(self) -> str:
        return "|".join(map(re.escape, sorted(self.tags, key=len, reverse=True)))

    def parts(
        self, text: str, limit: int | None, *, pack: bool = True, language: str | None = None
    ) -> Iterator[TextPart]:
        """The parts to speak, made as they are asked for. A text that cannot be spoken is refused at once.

        `limit` is in UTF-8 bytes of spoken text. With `pack`, a part has as many of a paragraph's sentences as fit,
        and with no limit either, all of the text. Without it, a part never has more than one sentence.
        """
        try:
            text.encode()
        except UnicodeError:
            raise UserError("The text is not valid Unicode. Check the terminal's encoding.") from None
        language = language or self.language
        spoken = self._sentences(text, language)
        alone = text.strip()
        if len(alone) == 1 and alone not in (*self.lexicon, *self.tags):
            name = name_of(alone, language)
            if name:
                spoken = iter([[Word(alone, name, "paragraph")]])
        if self.phonemes and not text.isascii():
            spoken = _readable(list(spoken), language)
        first = next(spoken, None)
        if first is None:
            raise NothingToSay("There is nothing to say: the text has no words, only marks, emoji or spaces.")
        return parts_of(chain([first], spoken), limit, pack)

    def _read(self, sentence: str, language: str) -> Iterable[tuple[str, str]]:
        code = language_code(language)
        if not sentence.isascii() and ipa.is_ipa([sentence]):
            return ((word, word) for word in sentence.split())
        if self.normalizer and code == ENGLISH:
            if _LATIN.search(sentence) or not _LETTER.search(sentence):  # Else it is plainly another language.
                return read_english(sentence, bool(_DAY_FIRST.match(language)))
        elif self.normalizer and has_numbers(code):
            from vocable.text.multilingual.normalizer import read_sentence

            return read_sentence(sentence, language)
        return ((word, word) for word in sentence.split())

    def _words(self, sentence: str, spaced: bool, language: str, held: _Held, stress: _Stress) -> list[Word]:
        words = []
        place = 0
        for written, spoken in self._read(sentence.replace("\n", " "), language):
            word = held.word(written, " ".join(spoken.split()), self.tags)
            if stress.covers(written):
                word = replace(word, stressed=True)
            place += len(written) + 1
            # A line that goes on in lower case was only wrapped.
            ends_line = sentence[place - 1 : place] == "\n" and not sentence[place : place + 1].islower()
            words.append(replace(word, pause="clause") if ends_line else word)
        return [*words[:-1], replace(words[-1], pause="sentence", joined=not spaced)] if words else []

    def _blocks(self, text: str, language: str, held: _Held) -> Iterable[Block]:
        """The text without its markup, and with its tags and its inline IPA held."""
        if not self.tags and _PROSE.fullmatch(text.rstrip()):
            return [Block(text.rstrip(), True)]
        text = ipa.INLINE.sub(lambda word: held.hold(word[0], word[0]), visible(text))
        if self.tags:
            text = re.sub(self._any_tag, lambda tag: held.hold(tag[0], tag[0]), text)
        if self.normalizer or self.lexicon:
            text = unicodedata.normalize("NFC", text)
        if self.normalizer:
            text = _STYLED.sub(lambda styled: unicodedata.normalize("NFKC", styled[0]), text)
        is_english = language_code(language) == ENGLISH
        return blocks(without_latex(joined_words(text, is_english), is_english))

    def _with_entries_held(self, text: str, lexicon: Lexicon, language: str, held: _Held) -> str:
        def hold(written: str, spoken: str) -> str:
            pronunciation = ipa_of(spoken)
            if pronunciation and self.phonemes:
                return held.hold(written, ipa.inline(pronunciation))
            words = self._read(written if pronunciation else spoken, language)
            return held.hold(written, " ".join(said for _, said in words))

        return lexicon.replace(text, hold)

    def _sentences(self, text: str, language: str) -> Iterator[list[Word]]:
        held = _Held()
        lexicon = _lexicon(tuple(self.lexicon.items())) if self.lexicon else None
        waiting: list[Word] = []  # A sentence is held back until what follows it is known.
        for block in self._blocks(text, language, held):
            begun = False
            stress = _Stress(self._with_entries_held(block.text, lexicon, language, held) if lexicon else block.text)
            for sentence, spaced in sentences(stress.text, language_code(language)):
                words = self._words(sentence, spaced, language, held, stress)
                if is_sayable(sentence) and any(word.tags or is_sayable(word.spoken) for word in words):
                    if waiting:
                        yield with_sound(waiting)
                    waiting = words
                    begun = True
                elif begun:
                    waiting += words
            if waiting and block.ends_paragraph:
                waiting[-1] = replace(waiting[-1], pause="paragraph")
        if waiting:
            yield with_sound([*waiting[:-1], replace(waiting[-1], pause="paragraph")])
