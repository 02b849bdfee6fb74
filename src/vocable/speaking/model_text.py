"""How a model reads text: its settings, the front end that training used, and parts as long as training's texts."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator

from vocable.config import Config, Overrides, validate
from vocable.console import note_once
from vocable.errors import UserError
from vocable.files import read_metadata, write_metadata
from vocable.speaking.backend import STRESSED, Delivery, Supports
from vocable.text.front_end import FrontEnd
from vocable.text.languages import language_tag
from vocable.text.lexicon import read_lexicon
from vocable.text.parts import Pause, TextPart
from vocable.text.symbols import ipa_tokens

if TYPE_CHECKING:
    from vocable.speaking.ssml import Document, MarkedWord

_LEXICON_LETTERS = 100_000
"""Its entries are saved in the run's config.yaml, whose size is limited."""


class TextConfig(Config):
    """How transcripts become what the model reads. It is saved with the model, and generation does the same."""

    when_absent: ClassVar[Overrides] = {"normalizer": None}

    normalizer: Literal["v1"] | None = "v1"
    """Text normalisation: numbers, dates and abbreviations become words. `null` leaves them as they are."""
    lexicon: tuple[tuple[str, str], ...] = ()
    """A file of words and how to say them. Its entries are saved with the run and the model."""
    tags: tuple[str, ...] = ()
    """Tags that pass through whole, such as `[<laugh>,<sigh>]`."""

    @field_validator("lexicon", mode="before")
    @classmethod
    def _entries(cls, lexicon: Any) -> Any:
        if isinstance(lexicon, str | PathLike):
            path = Path(lexicon).expanduser()
            lexicon = read_lexicon(path)
            if sum(len(word) + len(spoken) for word, spoken in lexicon.items()) > _LEXICON_LETTERS:
                raise UserError(
                    f"{path} has over {_LEXICON_LETTERS:,} letters, too many to save with a model. "
                    "Keep the words that your transcripts use, and give the rest to `generate` as lexicon=FILE."
                )
        return tuple(lexicon.items()) if isinstance(lexicon, Mapping) else lexicon or ()

    @field_validator("tags", mode="before")
    @classmethod
    def _tags(cls, tags: Any) -> Any:
        tags = tags.replace(",", " ").split() if isinstance(tags, str) else tags or ()
        return validate(FrontEnd, {"tags": tags}).tags

    def added_tokens(self) -> list[str]:
        """What a tokenizer of bytes, for a model from scratch, keeps whole."""
        return [*self.tags, *(ipa_tokens() if self.front_end().g2p else ())]

    def front_end(self) -> FrontEnd:
        """Its language is yet to be set, from the data."""
        return FrontEnd(**self.model_dump() | {"lexicon": dict(self.lexicon)})


class TokenTextConfig(TextConfig):
    """For a model whose tokenizer can be given either spelling or phonemes."""

    g2p: bool = False
    """The model reads espeak-ng's phonemes, in IPA, and not spelling. From scratch, it then needs far less speech."""


class ReadingConfig(Config):
    """How `generate`, `stream` and `serve` get through a text."""

    part_length: int | None = Field(200, ge=1)
    """The longest part, in UTF-8 bytes. Unless it is given, it follows the lengths that training saw."""
    lexicon: str | dict[str, str] | None = None
    """A file of words and how to say them, on top of the model's own."""
    language: str | None = None
    """The language of the text, such as `de`, if it is not the voice's own."""
    whole_parts: bool = False
    """A stream holds each part back until it is whole, so that one that is cut off can be tried again."""
    asr: str | None = None
    """A Whisper model, to check each part."""
    asr_language: str | None = "en"
    """The language that Whisper listens for. Unless it is given, it is the model's."""
    max_wer: float = Field(0.2, ge=0)
    """A part fails the check above this word error rate."""
    retries: int = Field(2, ge=0, le=100)
    """Further attempts at a part that fails the check. The best one is kept."""

    @field_validator("lexicon", mode="before")
    @classmethod
    def _path(cls, lexicon: Any) -> Any:
        return str(lexicon) if isinstance(lexicon, PathLike) else lexicon


DEFAULT_ASR = "openai/whisper-base"
TEXT_FILE = "text.json"
"""This file is in a speech model's folder. It holds no transcript."""
_LONGEST_SENTENCE = 200
"""A part's most bytes, where nothing is known of training, or training sets no limit."""
_LONGEST_PHRASE = 800
"""A part's most bytes, for a model that needs no short parts."""
_LONGEST_INNER_BREAK = 2.0
"""A break of more seconds than this ends a part."""


class Lengths(Config):
    """The lengths of the texts that training saw, in UTF-8 bytes."""

    median: int = Field(ge=1)
    longest: int = Field(ge=1)
    """It leaves out the longest one in 200, from which a model learns too little."""

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self | None:
        sizes = sorted(filter(None, (len(text.encode()) for text in texts)))
        return cls(median=sizes[len(sizes) // 2], longest=sizes[-1 - len(sizes) // 200]) if sizes else None


WORDS = re.compile('["“](.*)["”]', re.DOTALL)
"""The words that an instruction asks for."""


def with_words(instruction: str, change: Callable[[str], str]) -> str:
    return WORDS.sub(lambda words: words[0][0] + (words[1] and change(words[1])) + words[0][-1], instruction)


class Wording(NamedTuple):
    """The words of a request."""

    text: str | None
    """None if they are not known, as in an instruction with no quotes."""
    share: float | None = 1.0
    """The share of a part's length, if they do not fit one. None if they must be said in one go."""

    @property
    def is_divisible(self) -> bool:
        return self.text is not None and self.share is not None


@dataclass(frozen=True)
class ScriptPart(TextPart):
    """A part, with all that the text says of how to speak it."""

    follows: Pause | None = None
    """The pause after the part before it."""
    break_before: float | None = None
    """Seconds of silence in all, in place of that pause and of the silence that the two parts have there."""
    break_after: float | None = None
    """Seconds in place of the silence that it ends with. They are 0 if the next part has the break."""
    speaker: str | None = None
    """The speaker of an SSML `voice`, who takes the place of the request's."""
    delivery: tuple[Delivery, ...] = ()
    """It is empty, or has one entry for each of `words`."""

    @property
    def has_breaks(self) -> bool:
        """Whether a break lies in it or next to it, so that its own silence is to be trimmed."""
        is_at_break = self.break_before is not None or self.break_after is not None
        return is_at_break or any(word.pause for word in self.delivery)

    def spoken_delivery(self) -> tuple[Delivery, ...]:
        """Return one for each word of `spoken`, as a prompt has them."""
        spoken = []
        for word, delivery in zip(self.words, self.delivery, strict=False):
            spoken += [replace(delivery, pause=None)] * (len(word.spoken.split()) - 1) + [delivery]
        return tuple(spoken)


def size_of(part: TextPart) -> int:
    return len(part.spoken.encode())


def _packed(sentences: Iterable[TextPart], limit: float) -> Iterator[TextPart]:
    part = None
    for sentence in sentences:
        if part and part.pause == "sentence" and size_of(part) + 1 + size_of(sentence) <= limit:
            part = replace(sentence, words=(*part.words, *sentence.words))
            continue
        if part:
            yield part
        part = sentence
    if part:
        yield part


def _whole_phrases(parts: Iterable[TextPart]) -> Iterator[TextPart]:
    """Undo the cuts that fall where no punctuation is."""
    earlier = None
    for part in parts:
        if earlier:
            if earlier.words[-1].pause is None and size_of(earlier) + size_of(part) < _LONGEST_PHRASE:
                part = replace(part, words=(*earlier.words, *part.words))
            else:
                yield earlier
        earlier = part
    if earlier:
        yield earlier


def _runs(marked: Sequence["MarkedWord"], supports: Supports) -> Iterator[Sequence["MarkedWord"]]:
    """Cut a part where the speaker changes, and at each break that the model cannot make itself."""
    start = 0
    for place, word in enumerate(marked[1:], 1):
        seconds = word.break_before
        is_break = seconds is not None and (not supports.delivery or seconds > _LONGEST_INNER_BREAK)
        if is_break or word.style.speaker != marked[start].style.speaker:
            yield marked[start:place]
            start = place
    yield marked[start:]


def _with_marks(parts: Sequence[TextPart], document: "Document", supports: Supports) -> list[ScriptPart]:
    marked, last_break = document.marked([word for part in parts for word in part.words])
    if not supports.delivery and any(word.style.delivery != Delivery() for word in marked):
        note_once("warning: SSML: this model cannot change its delivery, so emphasis and prosody are ignored.")
    script: list[ScriptPart] = []
    start = 0
    for part in parts:
        for run in _runs(marked[start : start + len(part.words)], supports):
            first = run[0]
            if script and first.only_a_sentence and script[-1].pause == "paragraph":
                script[-1] = replace(script[-1], pause="sentence")
            if script and first.break_before is not None:
                script[-1] = replace(script[-1], break_after=0.0)
            pauses = [*(word.break_before for word in run[1:]), None]
            script.append(
                ScriptPart(
                    tuple(word.word for word in run),
                    run[-1].word.pause or "clause",
                    break_before=first.break_before,
                    speaker=first.style.speaker,
                    delivery=tuple(
                        replace(word.style.delivery, pause=pause) for word, pause in zip(run, pauses, strict=True)
                    ),
                )
            )
        start += len(part.words)
    return [*script[:-1], replace(script[-1], break_after=last_break)]


def _delivery(part: ScriptPart) -> tuple[Delivery, ...]:
    """Return that of its marks with Markdown's stress on top, or nothing if every word is said plainly."""
    plain = Delivery()
    words = zip(part.words, part.delivery or [plain] * len(part.words), strict=True)
    delivery = tuple(
        replace(marked.plus(STRESSED), pause=marked.pause) if word.stressed else marked for word, marked in words
    )
    return delivery if any(word != plain for word in delivery) else ()


def _script(parts: Sequence[TextPart], document: "Document | None", supports: Supports) -> list[ScriptPart]:
    script = _with_marks(parts, document, supports) if document else [ScriptPart(p.words, p.pause) for p in parts]
    return [
        replace(part, follows=follows, delivery=_delivery(part) if supports.delivery else ())
        for part, follows in zip(script, [None, *(part.pause for part in script)], strict=False)
    ]


@dataclass(frozen=True)
class ModelText:
    front_end: FrontEnd = field(default_factory=FrontEnd)
    lengths: Lengths | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A published model has no `TEXT_FILE`, nor has one of release 0.1."""
        path = folder / TEXT_FILE
        if not path.is_file():
            return cls()
        saved = read_metadata(path)
        try:
            lengths = None if saved.get("lengths") is None else validate(Lengths, saved["lengths"])
        except UserError:
            raise UserError(f"{path} has damaged lengths. Restore it from a copy.") from None
        return cls(FrontEnd.from_saved(saved.get("front_end"), str(path)), lengths)

    @classmethod
    def settings_in(cls, folder: Path) -> dict[str, Any]:
        """The training settings that give the model's front end, less those at their defaults.

        A model that records none gives none, so a run that starts from it normalises its text.
        """
        if not (folder / TEXT_FILE).is_file():
            return {}
        front_end = cls.read(folder).front_end
        config = TokenTextConfig(**front_end.model_dump(exclude={"language"}))
        return {f"text.{key}": value for key, value in config.model_dump(mode="json", exclude_defaults=True).items()}

    def write(self, folder: Path) -> None:
        lengths = None if self.lengths is None else self.lengths.model_dump()
        write_metadata(folder / TEXT_FILE, {"front_end": self.front_end.saved(), "lengths": lengths})

    def with_options(self, options: ReadingConfig) -> Self:
        """Return it with the user's lexicon and language."""
        front_end = self.front_end.with_lexicon(options.lexicon)
        language = options.language and language_tag(options.language)
        if language:
            front_end = front_end.model_copy(update={"language": language})
        return replace(self, front_end=front_end)

    def for_phonemes(self, phonemes: bool = True) -> Self:
        return replace(self, front_end=self.front_end.for_phonemes(phonemes))

    def ssml(self, text: str) -> "Document | None":
        """Return None if the text is not SSML."""
        if "<" not in text:
            return None
        from vocable.speaking.ssml import parse

        return parse(text, self.front_end)

    def _split(self, text: str, share: float, options: ReadingConfig, supports: Supports, pack: bool) -> list[TextPart]:
        """Unless the user gives a length, parts look like training's texts: short sentences are joined up to the
        median, and one is cut only if it is longer than the longest."""
        if "part_length" in options.model_fields_set:
            limit = options.part_length and max(int(options.part_length * share), 1)
            return list(self.front_end.parts(text, limit, pack=pack))
        if supports.delivery:  # Its intonation is that of a whole sentence.
            return list(self.front_end.parts(text, _LONGEST_PHRASE, pack=False))
        median = self.lengths.median if self.lengths else 0
        longest = self.lengths.longest if self.lengths else _LONGEST_SENTENCE
        if supports.longer_texts:
            longest = max(longest, _LONGEST_SENTENCE)
        parts = self.front_end.parts(text, max(int(longest * share), 1), pack=False)
        return list(_packed(_whole_phrases(parts) if supports.longer_texts else parts, median * share if pack else 0))

    def sentences(
        self, document: "Document", share: float, options: ReadingConfig, supports: Supports
    ) -> list[ScriptPart]:
        """Return parts of at most one sentence, for a text that is still arriving."""
        return _script(self._split(document.text, share, options, supports, pack=False), document, supports)

    def parts(self, wording: Wording, options: ReadingConfig, supports: Supports) -> list[ScriptPart]:
        """Return the parts to speak. There are none if the words are not known."""
        if wording.text is None:
            return []
        document = self.ssml(wording.text)
        text = wording.text if document is None else document.text
        if wording.share is None:
            return _script(list(self.front_end.parts(text, None)), None, supports)
        parts = self._split(text, 1.0, options, supports, pack=True)
        if len(parts) > 1 and wording.share < 1:
            parts = self._split(text, wording.share, options, supports, pack=True)
        return _script(parts, document, supports)
