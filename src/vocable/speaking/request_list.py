"""A list of things to say, one to a line: plain text, cells between bars, a table with a header, or JSON objects."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vocable.console import warn
from vocable.data import tables
from vocable.data.problems import Problem
from vocable.data.tables import clean_text, plain_name
from vocable.errors import UserError

Rows = Iterator[tuple[str, list[str]]]
"""Each request's place, and its four cells."""

_OTHER_NAMES = dict.fromkeys(("id", "filename"), "name") | dict.fromkeys(("sentence", "transcript", "input"), "text")
_OTHER_NAMES |= dict.fromkeys(("voice", "speakerid", "speakername", "spk", "spkid"), "speaker") | {"lang": "language"}
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class ListedRequest:
    where: str
    name: str
    """Safe as a file name."""
    arguments: Mapping[str, str]
    """The arguments of `generate`, by name. Those that the line leaves empty are absent."""


def _key(name: str) -> str:
    return _OTHER_NAMES.get(plain_name(name), plain_name(name))


def _named_rows(items: Iterable[tuple[str, Any] | Problem], keys: Sequence[str], path: Path) -> Rows:
    unused: dict[str, None] = {}
    for item in items:
        if isinstance(item, Problem):
            if item.severity == "error":
                raise UserError(str(item))
            warn(str(item))
            continue
        where = item[0]
        row = item[1] if isinstance(item[1], dict) else {}
        names = {_key(name): name for name in sorted(row, key=lambda name: plain_name(name) in keys)}
        cells = [row[names[key]] if key in names else None for key in keys]
        if keys[2] not in names:
            raise UserError(f"{where}: no column is called {keys[2]}; there are: {', '.join(row)}. Rename one.")
        if any(isinstance(cell, list | dict) for cell in cells):
            raise UserError(f"{where}: each of {', '.join(keys)} must be a single value.")
        unused |= dict.fromkeys(name for name in row if name and name not in map(names.get, keys))
        yield where, ["" if cell is None else str(cell).strip() for cell in cells]
    if unused:
        warn(f"{path}: these columns are not used: {', '.join(unused)}. A request has {', '.join(keys)}.")


def _barred_rows(lines: Iterable[tables.Line], keys: Sequence[str], path: Path) -> Rows:
    """A spreadsheet may have used tabs, added empty cells, or put its own quotes around some."""
    for number, line in lines:
        separator = "|" if "|" in line else "\t"
        cells = tables.cells_of(line, separator, line.startswith('"'))
        while len(cells) > 4 and not cells[-1] + cells[-2]:
            cells.pop()
        if len(cells) < 2:
            raise UserError(f"{path}:{number}: expected {'|'.join(keys)}, as on the other lines.")
        if len(cells) == 2:
            cells.insert(1, "")
        rest = [cells[2], ""] if len(cells) == 3 else [separator.join(cells[2:-1]), cells[-1]]
        yield f"{path}:{number}", [*cells[:2], *rest]


def _header(lines: Sequence[tables.Line], keys: Sequence[str], path: Path) -> tables.Header | None:
    """A line with two names that we know; or a first line of bare names, if it has one or the file is a CSV."""
    known = {*keys, "audio", "path"}
    header = tables.find_header(lines[:3], lambda names: len(known & set(map(_key, names))) > 1)
    if header:
        return header
    if not lines or not re.fullmatch(r'(?!.*, )[\w ,;|\t"-]+', lines[0][1]):
        return None
    is_csv = path.suffix.lower() == ".csv" and "|" not in lines[0][1]
    return tables.find_header(
        lines[:1], lambda names: keys[2] in map(_key, names) or (is_csv and len(list(filter(None, names))) > 1)
    )


def _plain_rows(lines: Sequence[tables.Line], keys: Sequence[str], path: Path) -> Rows:
    """Each line is a text. A table without its header is refused, as nothing says which of its cells is which."""
    is_csv = path.suffix.lower() == ".csv"
    for delimiter in ",;":
        rows = [list(filter(None, tables.cells_of(line, delimiter))) for _, line in lines]
        labelled = [bool(re.match(rf'"?[\w.-]+"?{delimiter}(?!\s|\d{{3}}\b)', line, re.ASCII)) for _, line in lines]
        split = [len(cells) > 1 and (is_csv or is_labelled) for cells, is_labelled in zip(rows, labelled, strict=True)]
        if 2 * sum(split) > len(split):
            number, line = lines[split.index(True)]
            raise UserError(
                f"{path}:{number}: {line[:60]!r} looks like a row of a table, but no header names its columns. Add a "
                f"first line such as name{delimiter}{keys[2]}. If each whole line is to be spoken, make it: {keys[2]}"
            )
    if is_csv:  # A spreadsheet quotes a cell that has a comma, and may add empty ones.
        lines = [(number, line.rstrip(",; ")) for number, line in lines]
        rows_of_one = tables.split_rows(lines, tables.ONE_COLUMN, 1, quoted=True)
        return ((f"{path}:{number}", ["", "", cells[0], ""]) for number, cells in rows_of_one)
    return ((f"{path}:{number}", ["", "", line.strip(), ""]) for number, line in lines)


def _check_commas(header: tables.Header, lines: Sequence[tables.Line], keys: Sequence[str], path: Path) -> None:
    """Refuse a text whose own comma, left unquoted, would move its end into the next column."""
    columns = list(map(_key, header.names))
    if (
        header.delimiter not in ",;"
        or keys[2] not in columns[:-1]
        or f"{header.delimiter} " in dict(lines)[header.number]
    ):
        return
    text = columns.index(keys[2])
    for number, line in lines:
        cells = line.split(header.delimiter)
        if number > header.number and '"' not in line and re.match(r" \S", "".join(cells[text + 1 : text + 2])):
            raise UserError(
                f"{path}:{number}: {cells[text + 1].strip()[:40]!r} may be the rest of the {keys[2]}, or the "
                f"{header.names[text + 1]}. Put the {keys[2]} in double quotes, or remove the space before that cell."
            )


def _rows(path: Path, keys: Sequence[str]) -> Rows:
    lines = [item for item in tables.content_lines(path) if item[1].strip("|,; \t\xa0\u3000\0")]
    uncommented = [line for _, line in lines[: tables.TITLE_LINES] if not line.lstrip().startswith(("#", "//"))]
    if re.match(r'\s*\[?\s*\{\s*"', "".join(uncommented[:3])):
        return _named_rows(tables.json_values(path, lines), keys, path)
    if header := _header(lines, keys, path):
        body = [item for item in lines if item[0] > header.number]
        skipped = len(lines) - len(body) - 1
        if skipped:
            warn(f"{path}: the {skipped} line(s) above the header are left out.")
        _check_commas(header, lines, keys, path)
        quoted = header.delimiter not in "|\t" or lines[skipped][1].startswith('"')
        rows = tables.split_rows(body, header.delimiter, len(header.names), quoted)
        return _named_rows(tables.named_rows(path, header, rows, list(filter(None, header.names))), keys, path)
    if any("|" in line or "\t" in line.strip() for _, line in lines):
        return _barred_rows(lines, keys, path)
    return _plain_rows(lines, keys, path)


def _existing(name: str, folder: Path, what: str) -> str:
    for spelling in (name, name.replace("\\", "/")):
        for path in (folder / spelling, Path(spelling)):
            if os.path.exists(path):
                return str(path)
    raise UserError(f"{what} {name} was not found, next to the list or in the working directory.")


def read_requests(path: Path, arguments: Sequence[str]) -> list[ListedRequest]:
    """`arguments` names the cells after the name: a choice, what to say, and a path. Unnamed lines are numbered."""
    keys = ["name", *arguments]
    requests: dict[str, ListedRequest] = {}
    for where, (name, choice, text, file) in _rows(path, keys):
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]', "_", name.removesuffix(".wav"))
        name = name or f"{len(requests) + 1:04}"
        text = clean_text(text, f"{where}: the {keys[2]}")
        if not text:
            raise UserError(f"{where}: the {keys[2]} is empty. Each request has {'|'.join(keys)}.")
        if len(name.encode()) > _LONGEST_NAME_BYTES:
            raise UserError(f"{where}: the name is too long for a file. Each request has {'|'.join(keys)}.")
        earlier = requests.get(name.casefold())
        if earlier is not None:
            raise UserError(f"{where}: the name '{name}' is taken by {earlier.where}. Give each line its own.")
        file = file and _existing(file, path.parent, f"{where}: the {keys[3]}")
        filled = {key: cell for key, cell in zip(arguments, (choice, text, file), strict=True) if cell}
        requests[name.casefold()] = ListedRequest(where, name, filled)
    if not requests:
        raise UserError(f"{path} lists no requests. Each line is the {keys[2]}, or {'|'.join(keys)}.")
    return list(requests.values())
