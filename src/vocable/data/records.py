"""The typed records that every speech reader yields and every speech recipe consumes."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

DEFAULT_SPEAKER = "0"
"""The name of the speaker of records that do not give one."""


def speaker_name(value: object) -> str:
    """The one spelling of a speaker: `3`, `"3"` and `"speaker_3"` are all "3"."""
    name = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    numbered = re.fullmatch(r"speaker_([0-9]+)", name)
    return numbered[1] if numbered else name or DEFAULT_SPEAKER


@dataclass(frozen=True)
class Clip:
    """An audio file, or `duration` seconds of it from `offset` on."""

    path: Path
    offset: float = 0.0
    duration: float | None = None

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Turn:
    """One speaker's text and its audio. A turn that is not a `target` is context only."""

    speaker: str
    text: str
    clips: tuple[Clip, ...]
    target: bool = True
    instructions: tuple[str, ...] = ()
    """Free-form descriptions of the turn, for recipes that follow instructions."""
    language: str | None = None


@dataclass(frozen=True)
class Record:
    """A conversation. A line of a plain manifest is a conversation of one turn."""

    where: str
    """The file and line that it came from, for messages."""
    turns: tuple[Turn, ...]
