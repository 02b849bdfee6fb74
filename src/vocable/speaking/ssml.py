"""SSML: the plain text in it, and what its tags say of each word.

Expat parses it inside a root element of ours. No DTD can follow there, so it has no entities and fetches nothing.
"""

import html
import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self
from xml.parsers import expat

from vocable.console import note_once
from vocable.errors import UserError
from vocable.speaking.backend import STRESSED, Delivery
from vocable.text import ipa
from vocable.text.front_end import FrontEnd
from vocable.text.markup import visible
from vocable.text.parts import Word
from vocable.text.spelling import say_as

LONGEST_BREAK_SECONDS = 10
_BREAK_SECONDS = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
_EMPHASIS = {
    "strong": Delivery(pitch=3.0, rate=0.75, volume=4.0),
    "moderate": STRESSED,
    "none": Delivery(),
    "reduced": Delivery(pitch=-1.0, rate=1.1, volume=-3.0),
}
_RATES = {"x-slow": 0.5, "slow": 0.75, "medium": 1.0, "fast": 1.3, "x-fast": 1.75, "default": 1.0}
_SEMITONES = {"x-low": -4.0, "low": -2.0, "medium": 0.0, "high": 2.0, "x-high": 4.0, "default": 0.0}
_SILENT = -100.0
_DECIBELS = {
    "silent": _SILENT,
    "x-soft": -12.0,
    "soft": -6.0,
    "medium": 0.0,
    "loud": 3.0,
    "x-loud": 6.0,
    "default": 0.0,
}
_REPLACED = ("sub", "say-as", "phoneme", "desc", "metadata")
"""The elements whose content is not read as it stands."""
_ROOT = "vocable"
_SEARCH_LETTERS = 500
"""The most text that the front end may have left out between two words, such as a link's address."""

_ATTRIBUTES = r"""(?:\s+[\w:.-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'))*\s*"""
_PROLOG = re.compile(r"\s*(?:<\?xml[^<>]*>\s*)?(?:<!DOCTYPE[^<>\[]*>\s*)?")
_DOCUMENT = re.compile(r"\s*(?:<\?xml[^<>]*>\s*)?(?:<!--[^<>]*-->\s*)*<(?:!DOCTYPE\s+)?speak(?![\w-])")
_SSML_TAG = re.compile(
    rf"<(?:speak|break|emphasis|prosody|phoneme|say-as|voice|sub(?=\s+alias)){_ATTRIBUTES}/?>"
    r"|</(?:speak|break|emphasis|prosody|phoneme|say-as|voice)\s*>"
)
"""The tags of SSML that HTML does not have."""
_BREAK_TAG = re.compile(rf"(<break{_ATTRIBUTES})/?>|</break\s*>")
_BARE_AMPERSAND = r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)"
_AMOUNT = re.compile(r"(?P<sign>[+-]?)(?:\d{1,9}(?:\.\d*)?|\.\d+)(?=\s*(?P<unit>[a-z%]*)$)")


class Style(NamedTuple):
    delivery: Delivery = Delivery()
    speaker: str | None = None


class MarkedWord(NamedTuple):
    word: Word
    style: Style
    break_before: float | None
    only_a_sentence: bool
    """It starts an `s` element, and not the paragraph that the front end takes that for."""


def _letters(text: str) -> str:
    """Return what the front end keeps of a text, whatever it does to spaces and marks."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text)))


@dataclass
class Document:
    """Plain text or Markdown, with what the tags said. Each mark's place is a count of the `_letters` before it."""

    text: str = ""
    styles: list[tuple[int, Style]] = field(default_factory=lambda: [(0, Style())])
    breaks: list[tuple[int, float]] = field(default_factory=list)
    sentence_starts: set[int] = field(default_factory=set)
    spellings: dict[str, str] = field(default_factory=dict)
    """The written word for each inline pronunciation."""

    def since(self, start: int) -> Self:
        """Return the rest of it, from the character `start` on."""
        if not self.breaks and not self.sentence_starts and len(self.styles) == 1:
            return replace(self, text=self.text[start:])
        skipped = len(_letters(self.text[:start]))
        return replace(
            self,
            text=self.text[start:],
            styles=[(place - skipped, style) for place, style in self.styles],
            breaks=[(place - skipped, seconds) for place, seconds in self.breaks if place >= skipped],
            sentence_starts={place - skipped for place in self.sentence_starts},
        )

    def first_voice(self) -> str | None:
        """Return the first speaker, if every word is inside a `voice` element."""
        ends = [*(place for place, _ in self.styles[1:]), len(_letters(self.text))]
        speakers = [style.speaker for (start, style), end in zip(self.styles, ends, strict=True) if end > start]
        return speakers[0] if speakers and all(speakers) else None

    def _places(self, words: Sequence[Word]) -> Iterator[int]:
        letters = _letters(self.text)
        start = end = 0
        for word in words:
            if word.written:
                word_letters = _letters(word.written)
                place = letters.find(word_letters, end, end + len(word_letters) + _SEARCH_LETTERS)
                start, end = (place, place + len(word_letters)) if place >= 0 else (end, end)
            yield start

    def marked(self, words: Sequence[Word]) -> tuple[list[MarkedWord], float | None]:
        """Return the front end's `words` of this text with their marks, and the break after the last."""
        style_places = [place for place, _ in self.styles]
        break_places = [place for place, _ in self.breaks]
        marked = []
        passed = 0
        for word, place in zip(words, self._places(words), strict=True):
            reached = bisect_right(break_places, place)
            style = self.styles[bisect_right(style_places, place) - 1][1]
            written = ipa.INLINE.sub(lambda inline: self.spellings.get(inline[0], inline[0]), word.written)
            word = replace(word, written=written.strip() if _letters(written) or "⟦" not in word.written else "")
            marked.append(MarkedWord(word, style, self._pause(passed, reached), place in self.sentence_starts))
            passed = reached
        return marked, self._pause(passed, len(self.breaks))

    def _pause(self, first: int, stop: int) -> float | None:
        return sum(seconds for _, seconds in self.breaks[first:stop]) if stop > first else None


def _refusal(attribute: str, value: str, examples: str) -> UserError:
    return UserError(f'{attribute}="{value[:40]}" is not understood. Write it as {examples}.')


def _amount(value: str) -> tuple[float, str | None, bool]:
    """Return a number, its unit (None if it is no number), and whether it has a sign and so is a change."""
    match = _AMOUNT.match(value)
    return (float(match[0]), match["unit"], bool(match["sign"])) if match else (0.0, None, False)


def _factor(value: str) -> float | None:
    """Return the factor that `1.2`, `120%` and `+20%` all stand for."""
    number, unit, is_change = _amount(value)
    factor = number / 100 + is_change if unit == "%" else number
    return factor if factor > 0 and (unit == "%" or (unit == "" and not is_change)) else None


def _rate(value: str) -> float:
    rate = _RATES.get(value) or _factor(value)
    if rate is None:
        raise _refusal("rate", value, f"80%, +20%, or one of {', '.join(_RATES)}")
    return rate


def _pitch(value: str) -> float:
    number, unit, _ = _amount(value)
    if value in _SEMITONES or unit == "st":
        return _SEMITONES.get(value, number)
    if unit == "%" and number > -100:
        return 12 * math.log2(1 + number / 100)
    if unit == "hz":
        note_once("warning: SSML: a pitch in Hz is ignored. Give it in semitones, such as +2st.")
        return 0.0
    raise _refusal("pitch", value, f"+2st, -10%, or one of {', '.join(_SEMITONES)}")


def _volume(value: str) -> float:
    number, unit, is_change = _amount(value)
    if value in _DECIBELS or unit == "db":
        return _DECIBELS.get(value, number)
    if unit not in ("", "%"):
        raise _refusal("volume", value, f"+3dB, -20%, or one of {', '.join(_DECIBELS)}")
    factor = number / 100 + is_change  # SSML 1.0 counts from 0 to 100.
    return 20 * math.log10(factor) if factor > 0 else _SILENT


def _break_seconds(time: str | None, strength: str) -> float:
    if time is None:
        if strength not in _BREAK_SECONDS:
            raise _refusal("strength", strength, f"one of {', '.join(_BREAK_SECONDS)}")
        return _BREAK_SECONDS[strength]
    number, unit, _ = _amount(time)
    if number < 0 or unit is None or (number and unit not in ("s", "ms")):
        raise _refusal("time", time, "500ms or 1.5s")
    seconds = number / 1000 if unit == "ms" else number
    if seconds > LONGEST_BREAK_SECONDS:
        raise UserError(f"a break of {time} is over the limit of {LONGEST_BREAK_SECONDS} s. Write several in a row.")
    return seconds


class _Element(NamedTuple):
    name: str
    attributes: Mapping[str, str]
    style: Style


class _Builder:
    """It makes a `Document` of the parser's events."""

    def __init__(self, front_end: FrontEnd, keeps_lines: bool) -> None:
        self._front_end = front_end
        self._keeps_lines = keeps_lines
        self._document = Document()
        self._pieces: list[str] = []
        self._place = 0
        self._paragraph_starts: set[int] = set()
        self._content: list[str] = []
        """The text of the element that is being replaced."""
        self._replacing_at: int | None = None
        self.open: list[_Element] = []

    def _write(self, text: str) -> None:
        if text.strip() or self._keeps_lines or (text and self._pieces and not self._pieces[-1][-1].isspace()):
            self._pieces.append(text)
            self._place += len(_letters(text))

    def characters(self, text: str) -> None:
        if self._replacing_at is not None:
            self._content.append(text)
        elif text:
            self._write(text if self._keeps_lines else re.sub(r"\s+", " ", text))

    def _boundary(self, name: str) -> None:
        (self._document.sentence_starts if name == "s" else self._paragraph_starts).add(self._place)
        self._pieces.append("\n\n")

    def _style(self, name: str, attributes: Mapping[str, str], outer: Style) -> Style:
        values = {key: value.strip().lower() for key, value in attributes.items()}
        if name == "voice":
            return outer._replace(speaker=attributes.get("name", "").strip() or outer.speaker)
        if name == "emphasis":
            level = values.get("level", "moderate")
            if level not in _EMPHASIS:
                raise _refusal("level", level, f"one of {', '.join(_EMPHASIS)}")
            return outer._replace(delivery=outer.delivery.plus(_EMPHASIS[level]))
        if name == "prosody":
            if values.keys() - {"pitch", "rate", "volume"}:
                note_once("warning: SSML: of prosody's attributes, only pitch, rate and volume are heeded.")
            change = Delivery(
                pitch=_pitch(values.get("pitch", "default")),
                rate=_rate(values.get("rate", "default")),
                volume=_volume(values.get("volume", "default")),
            )
            return outer._replace(delivery=outer.delivery.plus(change))
        if name == "break":
            self._document.breaks.append(
                (self._place, _break_seconds(values.get("time"), values.get("strength", "medium")))
            )
            after_digit = "".join(self._pieces[-2:]).rstrip()[-1:].isdigit()
            self._pieces.append("\n\n" if after_digit else " ")  # Else it might fall inside one number or date.
        elif name not in ("speak", "p", "s", "mark", _ROOT, *_REPLACED):
            note_once("warning: SSML: an element that Vocable does not know is ignored, and the words in it are read.")
        return outer

    def _restyle(self, style: Style) -> None:
        earlier = self._document.styles[-1][1]
        if style != earlier:
            self._document.styles.append((self._place, style))
        if style.speaker != earlier.speaker:
            self._boundary("s")

    def start(self, name: str, attributes: Mapping[str, str]) -> None:
        style = self.open[-1].style if self.open else Style()
        if self._replacing_at is None:
            style = self._style(name, attributes, style)
            self._restyle(style)
            if name in ("speak", "p", "s"):
                self._boundary(name)
            if name in _REPLACED:
                self._replacing_at = len(self.open)
        self.open.append(_Element(name, attributes, style))

    def _pronounced(self, content: str, attributes: Mapping[str, str]) -> str:
        pronunciation = ipa.inline(attributes.get("ph", ""))
        if not pronunciation or not self._front_end.phonemes or attributes.get("alphabet", "ipa").lower() != "ipa":
            note_once("warning: SSML: phoneme needs IPA and a model that reads phonemes, so its word is read as spelt.")
            return content
        for number, word in enumerate(pronunciation.split()):
            self._document.spellings[word] = "" if number else content or word
        return pronunciation

    def _replacement(self, element: _Element, content: str) -> str:
        if element.name == "sub":
            return element.attributes.get("alias", content)
        if element.name == "say-as":
            kind = element.attributes.get("interpret-as", "")
            return say_as(content, kind, self._front_end.language, element.attributes.get("format"))
        return self._pronounced(content, element.attributes) if element.name == "phoneme" else ""

    def end(self, name: str) -> None:
        element = self.open.pop()
        if self._replacing_at == len(self.open):
            content = "".join(self._content)
            self._replacing_at = None
            self._content = []
            replacement = self._replacement(element, " ".join(content.split()))
            self.characters(" " * content[:1].isspace() + replacement + " " * content[-1:].isspace())
        elif self._replacing_at is None:
            if name in ("speak", "p", "s"):
                self._boundary(name)
            self._restyle(self.open[-1].style if self.open else Style())

    def document(self) -> Document:
        sentence_starts = self._document.sentence_starts - self._paragraph_starts
        return replace(self._document, text="".join(self._pieces), sentence_starts=sentence_starts)


def _document_as_xml(text: str, model_tags: Sequence[str]) -> str:
    """People write `R&D` and `x < 3` as they are, and a model's own tags, such as `<laugh>`, are text."""
    if re.search(r"<!ENTITY|<!DOCTYPE[^<>]*\[", text):
        raise UserError("SSML may not define entities. Remove its DOCTYPE.")
    prolog = _PROLOG.match(text)
    assert prolog is not None
    text = "\n" * prolog[0].count("\n") + text[prolog.end() :]
    loose = "|".join([*map(re.escape, model_tags), _BARE_AMPERSAND, r"<(?![^\W\d]|[/!?])"])
    return re.sub(
        rf"(<!\[CDATA\[.*?(?:\]\]>|\Z))|{loose}", lambda match: match[1] or html.escape(match[0]), text, flags=re.S
    )


def _fragment_as_xml(text: str) -> str:
    """All but SSML's own tags stays text, for the front end to read as Markdown or HTML."""
    pieces = []
    in_sub = False
    for number, piece in enumerate(re.split(f"({_SSML_TAG.pattern}|</sub>)", text)):
        is_tag = number % 2 and (in_sub or piece != "</sub>")
        if is_tag and piece.startswith(("<sub", "</sub")):
            in_sub = not piece.endswith(("/>", "</sub>"))
        pieces.append(re.sub(_BARE_AMPERSAND, "&amp;", piece) if is_tag else html.escape(piece))
    return "".join(pieces)


def parse(text: str, front_end: FrontEnd, whole: bool = True) -> Document | None:
    """Return None for a text that is not SSML. Unless it is `whole`, more may follow, and elements may be open."""
    is_document = _DOCUMENT.match(text.lstrip("\ufeff")) is not None
    if not is_document and not _SSML_TAG.search(text):
        return None
    text = visible(text)
    xml = _document_as_xml(text, front_end.tags) if is_document else _fragment_as_xml(text)
    xml = _BREAK_TAG.sub(lambda tag: f"{tag[1]}/>" if tag[1] else "", xml)  # Its slash is often forgotten.
    builder = _Builder(front_end, keeps_lines=not is_document)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.characters
    try:
        parser.Parse(f"<{_ROOT}>{xml}", False)
        if whole:
            unclosed = [] if is_document else reversed(builder.open[1:])
            parser.Parse("".join(f"</{element.name}>" for element in unclosed) + f"</{_ROOT}>", True)
    except expat.ExpatError as error:
        fault = expat.ErrorString(error.code)
        if error.code == expat.errors.codes[expat.errors.XML_ERROR_TAG_MISMATCH]:
            fault = f"<{builder.open[-1].name}> is not closed" if builder.open[1:] else "an end tag has no start"
        raise UserError(f"SSML, line {error.lineno}: {fault}. Close each tag, and quote each attribute.") from None
    except UnicodeError:
        raise UserError("The text is not valid Unicode. Check the terminal's encoding.") from None
    except UserError as error:
        raise UserError(f"SSML, line {parser.CurrentLineNumber}: {error}") from None
    return builder.document()
