"""Tables in text: CSV, TSV, Common Voice, audiofolder metadata, LJSpeech and the lists of other trainers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from vocable.corpus.readers.columns import check_columns, roles_of, value_of
from vocable.corpus.readers.headerless import language_code, name_columns
from vocable.corpus.readers.source import Items, Layout, Source
from vocable.data import tables
from vocable.data.config import ColumnsConfig
from vocable.data.locate import AUDIO_SUFFIXES
from vocable.data.problems import Problem, title_line
from vocable.data.tables import DELIMITERS, SAMPLE_LINES, TITLE_LINES, Header, Line, cells_of
from vocable.errors import UserError

_IN_ONE_CELL = re.compile(r'"[^"|]+\|([^"]|"")*"[,;\s]*')
"""A line of a list with bars, as a spreadsheet saves it when it was typed in one column."""


def names_audio(cell: str, source: Source) -> bool:
    whole = not any(mark in cell for mark in "|\t;")
    return whole and (cell.lower().endswith(AUDIO_SUFFIXES) or source.finder.finds(cell))


def roles_in(names: Sequence[str], source: Source) -> set[str]:
    return {*roles_of(tuple(names), source.columns), *roles_of(tuple(names), ColumnsConfig())}


def _unwrapped(lines: Iterator[Line]) -> Iterator[Line]:
    for number, line in lines:
        yield number, cells_of(line.rstrip(",; \t"), ",")[0] if _IN_ONE_CELL.fullmatch(line) else line


def _first_row(lines: Sequence[Line], source: Source) -> Header | None:
    """Where a list with no header starts. Rows whose audio is missing may come before the first that is found."""

    def is_row(cells: list[str]) -> bool:
        is_text_first = " " in cells[0] and cells[-1].lower().endswith(AUDIO_SUFFIXES)
        return any(cells[1:]) and names_audio(cells[-1] if is_text_first else cells[0], source)

    if not (header_row := tables.find_header(lines, is_row)):
        return None
    first = header_row.number
    for number, line in reversed([item for item in lines if item[0] < first]):
        if not any((cells := cells_of(line, header_row.delimiter))[1:]) or " " in cells[0]:
            break
        first = number
    return Header(first, header_row.delimiter, [])


def _find_start(lines: Sequence[Line], source: Source) -> Header | None:
    """The header or, with no names, the first row of a list that has none. None if this is no table of speech."""

    def is_whole(names: list[str]) -> bool:
        return {"audio", "text"} <= (roles := roles_in(names, source)) or "input_ids" in roles

    if header := tables.find_header(lines, is_whole):
        return header
    row = _first_row(lines, source)
    above = [item for item in lines[:TITLE_LINES] if row is None or item[0] <= row.number]
    for item, below in zip(above, lines[1:], strict=False):
        header = tables.find_header([item], lambda names: bool(roles_in(names, source) & {"audio", "text"}))
        fits = header and len(header.names) == len(cells_of(below[1], header.delimiter))
        if header and fits and not names_audio(header.names[0], source):
            return header
    piped = [number for number, line in lines if "|" in line.strip("|")]
    return row or (Header(piped[0], "|", []) if len(piped) * 2 > len(lines) else None)


def _lists_audio(source: Source) -> bool:
    """Whether this is a manifest, and not some other table or prose."""
    lines = list(_unwrapped(iter(source.opening)))
    if (start := _find_start(lines, source)) is None or start.names:
        return start is not None and {"audio", "text"} <= roles_of(tuple(start.names), source.columns).keys()
    rows = [line for number, line in lines if number >= start.number][:TITLE_LINES]
    return any(source.finder.finds(cells_of(row, start.delimiter)[0], by_ending=True) for row in rows)


def read_rows(source: Source, header: Header, rows: Iterator[tuple[int, list[str]]]) -> Items:
    """The records of a table's rows. A `header` with no names is given the ones that the rows imply."""
    if not (opening := list(islice(rows, SAMPLE_LINES))):
        return
    try:
        names = header.names
        if not names:
            layout, names = name_columns([cells[: tables.MAX_COLUMNS] for _, cells in opening], header.delimiter)
            source.reading.note_layout(layout)
        check_columns(names, roles := roles_of(tuple(names), source.columns), source.columns)
    except UserError as error:
        raise UserError(f"{source.path}:{header.number}: {error}") from error
    used = list(chain(*roles.values()))
    speaker = roles["speaker"][0] if "speaker" in roles else None
    place = names.index(speaker) if speaker else len(names)
    example = next(((number, cells[place]) for number, cells in opening if any(cells[place : place + 1])), None)
    for item in tables.named_rows(source.path, header._replace(names=names), chain(opening, rows), used):
        if not isinstance(item, Problem) and not header.names and "language" in names:
            item[1]["language"] = language_code(item[1]["language"])
        if isinstance(item, Problem):
            yield item
        elif speaker and not item[1][speaker] and example and value_of(item[1], roles, "audio"):
            fault = f'the speaker is empty, though line {example[0]} has "{example[1][:60]}". Write one in every row.'
            yield Problem("error", item[0], f"{fault} If that is a part of its text, put the text in quotes.")
        else:
            yield source.record(*item)


def _read(source: Source) -> Items:
    path, lines = source.path, _unwrapped(source.lines())
    if not (sample := list(islice(lines, SAMPLE_LINES))):
        return
    if (header := _find_start(sample, source)) is None:
        raise UserError(
            f"{path}:{sample[0][0]}: this is not a manifest that we know: it begins {sample[0][1][:80]!r}. "
            "A table needs columns called audio and text, or their names in data.columns.audio and data.columns.text."
        )
    first, delimiter, names = header
    body = [item for item in sample if item[0] >= first + bool(names)]
    for number, line in sample if not names else ():
        if number < first and line.strip(DELIMITERS + ' "') and not line.startswith(("# ", "sep=")):
            yield title_line(f"{path}:{number}")
    width = len(names) or Counter(len(cells_of(line, delimiter)) for _, line in body).most_common(1)[0][0]
    audio = names.index(role_columns[0]) if (role_columns := roles_of(tuple(names), source.columns).get("audio")) else 0

    def is_row(cells: list[str]) -> bool:
        return len(cells) >= max(2, min(width, audio + 2)) and names_audio(cells[audio], source)

    rows = tables.split_rows(chain(body, lines), delimiter, width, is_row=is_row)
    yield from read_rows(source, header, (row for row in rows if not row[1][0].startswith("# ") or is_row(row[1])))


DELIMITED = Layout("delimited text", lambda source: source.head is not None, _read, r"metadata\..*", _lists_audio)
