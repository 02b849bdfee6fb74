"""Reading text files in the encodings that people save them in."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from vocable.console import warn
from vocable.errors import UserError

MAX_LINE_CHARACTERS = 16 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4)
        for mark, name in _MARKS:
            if head.startswith(mark):
                return name
        file.seek(0)
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while chunk := file.read(1 << 20):
                decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            warn(f"{path} is not UTF-8, so it is read as Windows-1252. If letters look wrong, save it as UTF-8.")
            return "cp1252"
    return "utf-8"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream (line number from 1, line without its ending)."""
    try:
        with path.open(encoding=_encoding(path)) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long.")
                yield number, line.rstrip("\n")
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path}: not a text file in an encoding that we know. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    return "\n".join(line for _, line in read_lines(path))
