"""The free words of `vocable train`: a recipe or a file, settings, and the flags of other projects' trainers."""

import os
import re
from collections.abc import Sequence
from typing import Any

from vocable.config import read_assignment

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"[+~]*\w[\w.-]*=.*|~\w[\w.]*", re.DOTALL)
_SUBCOMMANDS = ("train", "resume")
"""These are subcommands of the MIDI trainer. Its flags say which is meant."""


def _flag_value(values: list[str]) -> Any:
    if len(values) == 1 and values[0].startswith("{"):
        return read_assignment(f"flag={values[0]}")[1]
    return values[0] if len(values) == 1 else values or True


def split_words(words: Sequence[str]) -> tuple[str | None, dict[str, Any]]:
    """The recipe or file if there is one, and the rest by key. A flag's key keeps its dashes."""
    source = None
    settings = {}
    flags: dict[str, list[str]] = {}
    values: list[str] | None = None
    for place, word in enumerate(words):
        if flag := _FLAG.fullmatch(word):
            flags[flag[1]] = [] if flag[2] is None else [flag[2]]
            values = flags[flag[1]] if flag[2] is None else None
        elif place < 2 and values is None and word in _SUBCOMMANDS:
            continue
        elif not place and (not _ASSIGNMENT.fullmatch(word) or os.path.isfile(word)):
            source = word
        elif values is not None and (not _ASSIGNMENT.fullmatch(word) or (not values and os.path.exists(word))):
            values.append(word)
        else:
            key, value = read_assignment(f"{word}=" if word.startswith("~") and "=" not in word else word)
            settings[key] = value
            values = None
    return source, settings | {flag: _flag_value(values) for flag, values in flags.items()}
