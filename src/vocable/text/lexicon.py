"""A user's own words and how to say them."""

import csv
import unicodedata
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

import regex

from vocable.console import note
from vocable.data.tables import clean_text
from vocable.errors import UserError
from vocable.text.ipa import INLINE, is_ipa
from vocable.text.languages import UNSPACED, is_sayable
from vocable.text_files import read_lines

MAX_ENTRIES = 20_000
MAX_ENTRY_CHARACTERS = 200

_LONGEST_LINE = 10_000
_SEPARATORS = "\t=|;,:"
_HEADINGS = (
    regex.compile(
        r"(?:words?|written|terms?|text|graphemes?|names?|original|from|find|spelling|phrase|abbreviation)"
        r"(?: (?:or|form|word|text|name|phrase))*"
    ),
    regex.compile(
        r"(?:how to )?(?:spoken|say|said|pronounced?|pronunciations?|alias|replace(?:ment)?|to|ipa|phonemes?|phonetics?"
        r"|respelling|sounds|reading|read)(?: (?:as|it|like|with|form|text|spelling|ipa))*"
    ),
)
"""The names of the two columns."""
_MOST_TITLE_LINES = 5
_COMMENT = regex.compile(
    r'("[^"]*")|(?<=[^\s=|;,:])\s+(?:#(?!\d)|// ).*|^\s*(?:#+(?: |$)|#[^\t=|;,:]*$|// |```|sep=).*'
)
_APOSTROPHES = str.maketrans("’ʼ‘", "'''")
_UNIT = regex.compile(rf"(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])+|\S")
_IN_WORD = regex.compile(rf"(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}]){{2}}")


def checked_entry(written: str, spoken: str) -> tuple[str, str]:
    written, spoken = (" ".join(unicodedata.normalize("NFC", side).split()) for side in (written, spoken))
    if not written or not is_sayable(spoken):
        raise ValueError("an entry needs a word and how to say it, as in: Nguyen = win")
    if max(len(written), len(spoken)) > MAX_ENTRY_CHARACTERS:
        raise ValueError(f"an entry is over {MAX_ENTRY_CHARACTERS} characters long. Give one word or name a line")
    return written, spoken


def ipa_of(spoken: str) -> str | None:
    """The IPA of an entry's side, if it is between slashes or has IPA's own letters."""
    if spoken[0] == spoken[-1] == "/":
        return spoken[1:-1]
    return spoken if is_ipa([spoken]) and not INLINE.search(spoken) else None


def _named_columns(cells: list[str]) -> list[int]:
    """The places of the word and of how to say it, if `cells` are a header."""
    names = [" ".join(regex.findall(r"\p{L}+", cell.lower())) for cell in cells]
    columns = [[place for place, name in enumerate(names) if heading.fullmatch(name)] for heading in _HEADINGS]
    return [places[0] for places in columns] if all(columns) else []


def _rows(path: Path) -> tuple[list[tuple[int, list[str]]], str]:
    """The number and the cells of each line that is no comment, and the mark between the cells."""
    lines = []
    for number, line in read_lines(path):
        if len(line) > _LONGEST_LINE:
            raise UserError(
                f"{path}:{number}: the line is over {_LONGEST_LINE:,} characters long. Give one word a line."
            )
        line = _COMMENT.sub(lambda comment: comment[1] or "", line)
        if line.strip(' "' + _SEPARATORS):
            lines.append((number, line))
        if len(lines) > MAX_ENTRIES:
            raise UserError(f"{path} has over {MAX_ENTRIES:,} entries. Keep only the words that are said wrongly.")
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for _, line in lines))
    rows = [(number, next(csv.reader([line], delimiter=separator, skipinitialspace=True))) for number, line in lines]
    return rows, separator


def read_lexicon(path: str | PathLike[str]) -> dict[str, str]:
    """Lines of `word = how to say it`, or a table of those two columns."""
    path = Path(path).expanduser()
    rows, separator = _rows(path)
    header = next((place for place, row in enumerate(rows[:_MOST_TITLE_LINES]) if _named_columns(row[1])), None)
    columns = [] if header is None else _named_columns(rows[header][1])
    has_title = header is None and len(rows) > 1 and len([cell for cell in rows[0][1] if cell.strip()]) == 1
    for number, cells in rows[: header or has_title]:
        note(f"{path}:{number}: '{' '.join(cells).strip()[:60]}' is taken as a title, and not as an entry.")
    entries: dict[str, str] = {}
    for number, cells in rows[int(has_title) if header is None else header + 1 :]:
        cells = [cell for place in columns for cell in cells[place : place + 1]] if columns else cells
        cells = [cell for cell in cells if cell.strip()]
        try:
            if len(cells) != 2:
                shown = "a tab" if separator == "\t" else f"'{separator}'"
                raise ValueError(
                    f"expected a word and how to say it, with {shown} between them. "
                    "Put a side that holds that mark in double quotes, and '# ' before a comment"
                )
            written, spoken = checked_entry(*(clean_text(cell, "the entry") for cell in cells))
            if entries.setdefault(written, spoken) != spoken:
                raise ValueError(f"{written} is already said as '{entries[written]}'. Keep one of the two lines")
        except ValueError as error:
            raise UserError(f"{path}:{number}: {error}.") from None
        except UserError as error:
            raise UserError(f"{path}:{number}: {error}") from None
    return entries


class Lexicon:
    """Finds entries as whole words, the longest first. One in lower case matches any case. Apostrophes are alike."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        entries = {written.translate(_APOSTROPHES): spoken for written, spoken in entries.items()}
        self._entries = {written.upper(): spoken for written, spoken in entries.items() if not written.islower()}
        self._entries |= entries
        self._lengths: dict[str, set[int]] = {}
        for written in self._entries:
            self._lengths.setdefault(_UNIT.match(written)[0].lower(), set()).add(len(written))

    def replace(self, text: str, hold: Callable[[str, str], str]) -> str:
        """`text` with `hold(written, spoken)` in place of each entry."""
        pieces = []
        done = 0
        plain = text.translate(_APOSTROPHES)
        for unit in _UNIT.finditer(plain):
            lengths = self._lengths.get(unit[0].lower())
            start = unit.start()
            if not lengths or start < done:
                continue
            for length in sorted(lengths, reverse=True):
                end = start + length
                written = text[start:end].replace("\n", " ")
                key = written.translate(_APOSTROPHES)
                spoken = self._entries.get(key) or self._entries.get(key.lower())
                if spoken and not _IN_WORD.match(text, end - 1):
                    pieces += [text[done:start], hold(written, spoken)]
                    done = end
                    break
        return "".join([*pieces, text[done:]])
