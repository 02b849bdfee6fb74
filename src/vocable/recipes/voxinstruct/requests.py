"""A list of things to say, in upstream's form: `name|language|instruction|speech prompt`, one to a line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vocable.data.readers.cells import is_quoted, unquote
from vocable.data.text_files import read_lines
from vocable.errors import UserError

_FORM = "name|language|instruction|speech prompt, where the language and the prompt may be empty"


@dataclass(frozen=True)
class ListedRequest:
    where: str
    name: str
    """Safe as a file name."""
    language: str | None
    instruction: str
    prompt: Path | None


def _prompt_path(name: str, folder: Path, where: str) -> Path:
    for spelling in (name, name.replace("\\", "/")):
        for path in (folder / spelling, Path(spelling)):
            if path.is_file():
                return path
    raise UserError(f"{where}: the speech prompt {name} was not found, next to the list or in the working directory.")


def _fields(line: str, where: str) -> list[str]:
    """The four fields. A spreadsheet may have used tabs, added empty cells, or put its own quotes around some."""
    separator = "|" if "|" in line else "\t"
    cells = line.split(separator)
    while len(cells) > 4 and not (cells[-1] + cells[-2]).strip():
        cells.pop()
    if len(cells) < 3:
        raise UserError(f"{where}: expected {_FORM}.")
    rest = [cells[2], ""] if len(cells) == 3 else [separator.join(cells[2:-1]), cells[-1]]
    return [unquote(cell, separator, quoting=is_quoted(cells[0])) for cell in (*cells[:2], *rest)]


def read_requests(path: Path, languages: Sequence[str]) -> list[ListedRequest]:
    """A language is a code, or its number in `languages`. An instruction may hold `|` if a last one follows it."""
    requests: dict[str, ListedRequest] = {}
    for number, line in read_lines(path):
        if not line.replace("|", "").strip():
            continue
        where = f"{path}:{number}"
        name, language, instruction, prompt = _fields(line, where)
        name = re.sub(r'[\x00-\x1f/\\:*?"<>]', "_", name.removesuffix(".wav"))
        if not name or not instruction:
            raise UserError(f"{where}: the {'instruction' if name else 'name'} is empty. Expected {_FORM}.")
        if (earlier := requests.get(name.casefold())) is not None:
            raise UserError(f"{where}: the name '{name}' is taken by {earlier.where}. Give each line its own.")
        if (digits := language.removesuffix(".0")).isdecimal() and len(digits) < 4 and int(digits) < len(languages):
            language = languages[int(digits)]
        audio = _prompt_path(prompt, path.parent, where) if prompt else None
        requests[name.casefold()] = ListedRequest(where, name, language or None, instruction, audio)
    if not requests:
        raise UserError(f"{path} lists no requests. Each line is {_FORM}.")
    return list(requests.values())
