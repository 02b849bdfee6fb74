"""Text that arrives as it is written, turned into parts as soon as each sentence is whole.

The recent text is read again as it grows, by the front end that reads whole texts, so it knows no rule of its own about
numbers, abbreviations or Markdown. A sentence is whole if it ends at the same place whatever word comes next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import regex

from vocable.errors import UserError
from vocable.speaking import ssml
from vocable.speaking.model_text import ScriptPart
from vocable.speaking.reading import Reading
from vocable.text.front_end import NothingToSay
from vocable.text.languages import ENGLISH, UNSPACED, language_code
from vocable.text.markup import visible
from vocable.text.parts import Word

_UNFINISHED_TAG = regex.compile(
    r"\A\s*(?:<[?!][^<>]*>\s*)+(?:<[^<>]*)?\Z"  # What may come before <speak>.
    r"|<(?:[\p{L}/?!][^<>]{0,500})?\Z|&#?\w{0,10}\Z"
)
_UNFINISHED_WORD = regex.compile(rf"[^\s{UNSPACED}。！？]+\Z", regex.REVERSE)
_UNFINISHED_MARKUP = regex.compile(
    r"\[[^\[\]\n]{0,500}(?:\](?:\([^)\n]*)?)?\Z"  # A link.
    r"|(?<![\w*])[*_]+\w[^*_\n]{0,60}\Z"  # Stressed words.
    r"|(?<=\A|\n\n)\|(?:.+\n?)?\Z"  # A table's header.
    r"|\A---\n(?:(?!---).*\n)*.*\Z"  # Front matter.
    r"|<!--(?:(?!-->)[\s\S]){0,2000}\Z"
)
_POSSIBLE_END = regex.compile(r"[\p{Sentence_Terminal}…\n\r>\p{Thai}\p{Lao}\p{Khmer}\p{Tibetan}]")
_LIKELY_END = regex.compile(r"(?:(?<!\.)\p{Sentence_Terminal}[*_]*\s*|[\p{Sentence_Terminal}…]\S{0,4}\s*\n\s*)\Z")
_POSSIBLE_ORDINAL = regex.compile(r"\b\d{1,3}\. +\Z")
_PUNCTUATION = regex.compile(r"[\p{P}\s]+")
_MARKUP_CHARACTERS = 5000
_CONTEXT_CHARACTERS = 300
"""The text before these is forgotten at a paragraph's end."""
_LONGEST_CONTEXT = 1500
"""The text before these is forgotten inside a paragraph too."""


def _whole_words(text: str) -> str:
    unfinished = _UNFINISHED_WORD.match(text)
    return text[: unfinished.start()] if unfinished else text


def _length(word: Word) -> int:
    """Count its characters, but for punctuation, which may still come."""
    return max(len(_PUNCTUATION.sub("", word.written)), 1) if word.written else 0


def _total_length(parts: Sequence[ScriptPart]) -> int:
    return sum(_length(word) for part in parts for word in part.words)


def _after(parts: Sequence[ScriptPart], length: int) -> list[ScriptPart]:
    """Return what is left of the parts without their first words, of that `_length` in all."""
    for number, part in enumerate(parts):
        for place, word in enumerate(part.words):
            length -= _length(word)
            if length < 0:
                if place:  # The sentence seemed to have ended, and went on.
                    rest = {"words": part.words[place:], "delivery": part.delivery[place:]}
                    part = replace(part, **rest, follows="sentence", break_before=None)  # type: ignore[arg-type]
                return [part, *parts[number + 1 :]]
    return []


class ArrivingText:
    """It extends the script of a reading that is `arriving`."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._front_end = reading.reader.text.front_end
        self._text = ""
        self._may_have_ended = False
        """Whether a mark that can end a sentence is still to be judged."""
        self._judged = 0
        """The characters of settled text in which sentences have been looked for."""
        self._start = 0
        """The character from which it is read again."""
        self._released = 0
        """The `_length` of the words since then that have been handed out."""

    def _document(self, text: str, whole: bool) -> ssml.Document:
        return ssml.parse(text, self._front_end, whole) or ssml.Document(visible(text))

    def _script_of(self, document: ssml.Document) -> list[ScriptPart]:
        reader = self._reading.reader
        share = self._reading.wording.share or 1.0
        return reader.text.sentences(document, share, reader.options, reader.backend.supports)

    def _script(self, document: ssml.Document, start: int, next_word: str) -> list[ScriptPart]:
        recent = document.since(start)
        try:
            return self._script_of(replace(recent, text=recent.text + next_word))
        except NothingToSay:
            return []

    def _settled(self) -> ssml.Document:
        """Return the text as far as no later piece can change its words."""
        tag = _UNFINISHED_TAG.search(self._text, max(len(self._text) - _MARKUP_CHARACTERS, 0))
        document = self._document(self._text[: tag.start() if tag else None], whole=False)
        text = _whole_words(document.text)
        markup = _UNFINISHED_MARKUP.search(text, max(len(text) - _MARKUP_CHARACTERS, 0))
        if markup:
            text = _whole_words(text[: markup.start()])
        last_word_end = max(len(text.rstrip()) - 4, 0)
        self._may_have_ended = bool(tag or _POSSIBLE_END.search(document.text, last_word_end))
        return replace(document, text=text)

    def _next_words(self, text: str) -> tuple[str, ...]:
        """A word in lower case would continue any sentence, so it is not tried after a likely end."""
        ending = text[-20:]
        is_ordinal = language_code(self._front_end.language) != ENGLISH and _POSSIBLE_ORDINAL.search(ending)
        return ("Smith", "5 ") if _LIKELY_END.search(ending) and not is_ordinal else ("and",)

    def _forget(self, document: ssml.Document, next_word: str, waiting: Sequence[ScriptPart]) -> None:
        """Start later from now on, if what is still `waiting` reads the same from there."""
        text = document.text
        start = text.rfind("\n\n", self._start + 1, max(len(text) - _CONTEXT_CHARACTERS, 0))
        if start < 0 and len(text) - self._start > 2 * _LONGEST_CONTEXT:
            start = text.rfind(" ", self._start + 1, len(text) - _LONGEST_CONTEXT)
        if start < 0 or text.count("```", self._start, start) % 2:
            return
        script = self._script(document, start, next_word)
        released = _total_length(script) - _total_length(waiting)
        if released > 0 and _after(script, released) == waiting:
            self._start = start
            self._released = released

    def add(self, piece: str) -> None:
        """Give the reading the sentences that `piece` completes."""
        if not isinstance(piece, str):
            raise UserError(f"A piece of the text is of type {type(piece).__name__}. Give strings.")
        self._text += piece
        if not self._may_have_ended and not _POSSIBLE_END.search(piece):
            return
        document = self._settled()
        if len(document.text) == self._judged:
            return
        self._judged = len(document.text)
        next_words = self._next_words(document.text)
        scripts = [_after(self._script(document, self._start, word), self._released) for word in next_words]
        whole = 0
        for count, parts in enumerate(zip(*(script[:-1] for script in scripts), strict=False), 1):
            if any(part.words != parts[0].words for part in parts):
                break
            if all(part.pause != "clause" for part in parts):
                whole = count
        if whole:
            self._released += _total_length(scripts[0][:whole])
            self._forget(document, next_words[0], scripts[0][whole:])
            self._reading.extend(scripts[0][:whole])

    def end(self) -> None:
        """Give the reading the rest. A text that had nothing to say is refused now."""
        script = self._script_of(self._document(self._text, whole=True).since(self._start))
        rest = _after(script, self._released)
        self._reading.extend(rest)
        if not rest:
            self._reading.final_break = script[-1].break_after


def as_text_arrives(reading: Reading, pieces: Iterable[str]) -> Iterator[None]:
    """Yield whenever the reading has more to speak."""
    text = ArrivingText(reading)
    for piece in pieces:
        text.add(piece)
        if not reading.done:
            yield
    text.end()
    yield
