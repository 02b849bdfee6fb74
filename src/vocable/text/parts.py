"""Splitting: a block of text into sentences, in any script, and their spoken words into parts for a model.

Lengths are in UTF-8 bytes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from math import ceil
from typing import Literal

import regex

from vocable.text.english import words as en
from vocable.text.languages import ENGLISH, HELD, UNSPACED, is_sayable

Pause = Literal["clause", "sentence", "paragraph"]

_LONGEST_WORD = 100
"""Up to this length, a word of a spaced script stays whole whatever the limit."""
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_CLUSTER = regex.compile(r"[\p{Ps}\p{Pi}เ-ไເ-ໄ]{0,4}\X(?:(?=[\p{P}\p{M}ะาๆะາーっゃゅょ])\X){0,8}")
"""A grapheme, with what cannot end a part before it and what cannot start one after it."""

_END = regex.compile(
    r"(?P<stop>[\p{Sentence_Terminal}…។།]++)(?P<closers>(?:[\p{Pe}\p{Pf}\"'“]| [»!?])*+)(?!\p{M})(?P<gap>\s?)"
    # Thai and Lao end a sentence with a space. One after a few letters only sets off a name or a number.
    r"|(?<=[\p{Thai}\p{Lao}]{12})(?P<gap>\s)(?=[\p{Thai}\p{Lao}])(?![ๆฯໆ\p{M}])"
)
_LAST_WORD = regex.compile(r"[\p{L}\p{M}\p{N}.'’]{1,20}", regex.REVERSE)
_NEXT_WORD = regex.compile(rf"[^\p{{L}}\p{{N}}{HELD}]{{0,4}}([\p{{L}}\p{{M}}\p{{N}}{HELD}]{{0,20}})")
_LIST_NUMBER = regex.compile(r"\d{1,3}(?:\.\d{1,3})*|[IVX]{2,6}|[ivx]{1,6}|[A-Za-z]")
_ANSWERS = ("said ", "say ", "says ", "or ", ", ", "oh ", "Oh ")
"""Before a "no" that is not short for "number"."""
_INITIALS = regex.compile(r"\p{Lu}|(?:\p{L}{1,2}\.)+\p{L}")


def _is_abbreviation(before: str, word: str, following: str, language: str) -> bool:
    """Whether the full stop between the two words belongs to the first, and the sentence goes on."""
    english = language == ENGLISH
    short = word.lower()
    if word.capitalize() in en.TITLES and word[0].isupper() and word.capitalize() not in en.STREETS:
        return True
    if word.capitalize() in en.STREETS and word[0].isupper():
        return following not in en.STARTERS
    is_label = before in en.STARTERS or before in en.REGNAL_NAMES or before.lower() in en.NUMBERED
    if _INITIALS.fullmatch(word) and (word != "I" or (english and before.istitle() and not is_label)):
        if english and len(word) == 1 and before.lower() in en.LETTERED:
            return False
        return short in en.NEVER_LAST or following not in en.STARTERS
    if english:
        if short in en.NEVER_LAST:
            return True
        if short in en.ABBREVIATIONS or short == "al":
            return following not in en.STARTERS
        if short in (*en.BEFORE_NUMBERS, "rs") or word.capitalize() in en.SHORT_MONTHS or word in en.SHORT_DAYS:
            return following[:1].isdigit() or following in (*en.MONTHS, *en.SHORT_MONTHS) or _is_numeral(following)
        return False
    import sentencex

    from vocable.text.multilingual.language import is_dotted_word

    if is_dotted_word(before, word, following, language):
        return True
    return word.isalnum() and following.isalnum() and len(sentencex.segment(language, f"{word}. {following}")) == 1


def _is_numeral(word: str) -> bool:
    return len(word) > 1 and not word.strip("IVX")


def sentences(text: str, language: str) -> Iterator[tuple[str, bool]]:
    """Each sentence of a block, and whether a space follows it."""
    start = 0
    listed = 0  # The number of the last item of a list.
    checked = 0  # The last place that is known to have words before it.
    for end in _END.finditer(text):
        place = end.start()
        stop = end["stop"] or ""
        if end.end() == len(text):
            break
        if text.startswith(("> ", "→ "), end.end()):  # A path through menus goes on.
            continue
        if checked <= start:  # Marks with no words before them open the next sentence.
            if not is_sayable(text[max(start, place - 200) : place]):
                continue
            checked = place
        following = _NEXT_WORD.match(text, end.end())[1]
        if not end["gap"]:
            before = text[place - 1]
            after = text[end.end()]
            if stop.isascii() or stop[0] == "…":
                if not (_UNSPACED.match(before) and _UNSPACED.match(after)) or stop[0] in ".…":
                    continue
            elif (before.isdigit() and after.isdigit()) or (end["closers"] and after in "とっ"):
                continue
        if following[:1].islower() and not text[start].islower() and (end["closers"] or stop[-1:] in (".", "…")):
            continue
        last = _LAST_WORD.match(text, max(start, place - 20), place)
        if last and stop == "." and not end["closers"]:
            word = last[0].lstrip("'’.")
            opens = last.start() == start or text[max(0, last.start() - 2) : last.start()].endswith(("\n", ": "))
            if word.isdecimal() and listed and int(word) == listed + 1:
                opens = True
            if opens and _LIST_NUMBER.fullmatch(word):
                listed = int(word) if word.isdecimal() else 0
                continue
            is_answer = word == "no" and text.endswith(_ANSWERS, 0, last.start())
            before = text[max(start, last.start() - 20) : last.start()].rstrip().rpartition(" ")[2]
            if word and not is_answer and _is_abbreviation(before, word, following, language):
                continue
        cut = end.start("gap")
        if not end["gap"] and text[cut - 1] == "“":  # It closes a quotation in German, and opens one in Chinese.
            cut -= 1
        yield text[start:cut], bool(end["gap"])
        start = end.end() if end["gap"] else cut
    yield text[start:], True


@dataclass(frozen=True)
class Word:
    written: str
    """The user's word, without its Markdown. Empty where a part goes on with the last word of the part before."""
    spoken: str
    pause: Pause | None = field(default=None, compare=False, repr=False)
    joined: bool = field(default=False, compare=False, repr=False)
    """No space follows it."""
    tags: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Those in `spoken`, which are never cut."""
    stressed: bool = field(default=False, compare=False, repr=False)
    """It was written with emphasis, as Markdown's `*word*`."""


@dataclass(frozen=True)
class TextPart:
    words: tuple[Word, ...]
    pause: Pause
    """What follows it."""

    @property
    def spoken(self) -> str:
        return " ".join(word.spoken for word in self.words)

    @property
    def written(self) -> str:
        return " ".join(word.written for word in self.words if word.written)

    def split(self, limit: int) -> list["TextPart"]:
        """The same words in smaller parts."""
        *parts, last = map(part_of, _fitted(self.words, limit))
        return [*parts, replace(last, pause=self.pause)]


def merged(words: Sequence[Word]) -> Word:
    """One word that stands for several."""
    if len(words) == 1:
        return words[0]
    written = "".join(word.written + " " * (bool(word.written) and not word.joined) for word in words)
    spoken = "".join(word.spoken + " " * (bool(word.spoken) and not word.joined) for word in words)
    tags = tuple({tag for word in words for tag in word.tags})
    return Word(
        written.strip(), spoken.strip(), words[-1].pause, words[-1].joined, tags, any(word.stressed for word in words)
    )


def _groups(words: Iterable[Word], ends: Callable[[Word], object]) -> Iterator[list[Word]]:
    group = []
    for word in words:
        group.append(word)
        if ends(word):
            yield group
            group = []
    if group:
        yield group


def part_of(words: Sequence[Word]) -> TextPart:
    return TextPart(tuple(map(merged, _groups(words, lambda word: not word.joined))), words[-1].pause or "clause")


def _size(words: Sequence[Word]) -> int:
    return sum(len(word.spoken.encode()) + (not word.joined) for word in words) - (not words[-1].joined)


def _packed(runs: Iterable[Sequence[Word]], limit: int, enough: float) -> Iterator[list[Word]]:
    """Runs joined up to `limit`. A part that has reached `enough` takes no more."""
    part: list[Word] = []
    size = 0
    for run in runs:
        run_size = _size(run)
        if part and (size + run_size > limit or size > enough):
            yield part
            part = []
            size = 0
        part += run
        size += run_size + (not run[-1].joined)
        if run[-1].pause == "paragraph":
            yield part
            part = []
            size = 0
    if part:
        yield part


def _pieces(word: Word) -> list[Word]:
    """A word that is over the limit, cut at its spoken spaces, or else between graphemes."""
    whole = "".join(f"{regex.escape(tag)}|" for tag in sorted(word.tags, key=len, reverse=True))
    texts = [(text, False) for text in regex.findall(rf"(?:{whole}\S)+", word.spoken)]
    if len(texts) == 1 and (len(word.spoken.encode()) > _LONGEST_WORD or _UNSPACED.search(word.spoken)):
        clusters = regex.findall(whole + _CLUSTER.pattern, word.spoken)
        texts = [(cluster, True) for cluster in clusters]
    written = [text for text, _ in texts] if word.written == word.spoken else [word.written]
    pieces = [
        Word(written_form or "", text, pause_after(text) if joined else None, joined, word.tags, word.stressed)
        for (text, joined), written_form in zip_longest(texts, written)
    ]
    return with_sound([*pieces[:-1], replace(pieces[-1], pause=word.pause, joined=word.joined)])


_CLAUSE_END = regex.compile(
    r"(?:[\p{Terminal_Punctuation}--[.]]|[…—–)]|--|\.\.\.| -)[\p{Pe}\p{Pf}\"']*", regex.V1 | regex.R
)


def pause_after(word: str) -> Pause | None:
    """By its punctuation, for a word inside a sentence."""
    return "clause" if not word[-1:].isalnum() and _CLAUSE_END.match(word) else None


def with_sound(words: Sequence[Word]) -> list[Word]:
    """Each with something to say: a mark that stands alone joins the word before it, or else the one after."""
    groups: list[list[Word]] = [[]]
    sounds = False
    for word in words:
        sayable = is_sayable(word.spoken) or bool(word.tags and any(tag in word.spoken for tag in word.tags))
        if sounds and (sayable or word.spoken in ("«", "“", "(", "¿", "¡")):
            groups.append([])
            sounds = False
        groups[-1].append(word)
        sounds = sounds or sayable
    if not sounds and len(groups) > 1:
        rest = groups.pop()
        groups[-1] += rest
    return [merged(group) for group in groups if group]


_BREAKS: tuple[Callable[[Word], object], ...] = (
    lambda word: word.pause in ("sentence", "paragraph"),
    lambda word: word.pause,
    lambda word: not word.written.endswith(".") and not word.joined,  # Not after an abbreviation or a list's number.
    lambda word: True,
)


def _fitted(words: Sequence[Word], limit: int, level: int = 0) -> Iterator[Sequence[Word]]:
    """`words` whole if they fit; else cut at sentences, then clauses, then spaces, and last inside a word."""
    size = _size(words)
    if size <= limit:
        yield words
    elif level < len(_BREAKS):
        runs = (run for group in _groups(words, _BREAKS[level]) for run in _fitted(group, limit, level + 1))
        # Parts of like length, so that a sentence's last word is not left alone.
        yield from _packed(runs, limit, size / ceil(size / limit) if level > 1 else limit)
    else:
        pieces = _pieces(words[0])
        yield from _fitted(pieces, limit, 1) if len(pieces) > 1 else [words]


def parts_of(sentences: Iterable[Sequence[Word]], limit: int | None, pack: bool) -> Iterator[TextPart]:
    """The last word of each sentence has its pause."""
    if limit is None:
        return map(part_of, [[word for sentence in sentences for word in sentence]] if pack else sentences)
    runs = (run for sentence in sentences for run in _fitted(sentence, limit, 1))
    return map(part_of, _packed(runs, limit, limit) if pack else runs)
