"""Finding the audio file that a manifest names."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from vocable.errors import UserError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".webm", ".aiff", ".aif", ".oga", ".sph")
_AUDIO_FOLDERS = ("wavs", "clips", "audio", "wav")


def fold(name: str) -> str:
    """Equal for file names that macOS or Windows would take to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def _list(folder: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    try:
        for name in sorted(os.listdir(folder)):
            names.setdefault(fold(name), []).append(name)
    except (OSError, ValueError):
        pass
    return names


class AudioFinder:
    """Looks beside a manifest, in the working directory, then in the folders where corpora keep their audio."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._listing = lru_cache(maxsize=64)(_list)
        self._here = os.getcwd()
        homes = [str(folder.absolute()) for folder in folders]
        inner = [os.path.join(home, name) for home in homes for name in _subfolders(home)]
        self._roots = list(dict.fromkeys([*homes, self._here, *inner]))

    def _loosely(self, root: str, name: str) -> str | None:
        """`name` under `root`, in another letter case or Unicode form, if only one file fits."""
        place = os.sep if name.startswith("/") else root
        for part in filter(None, name.split("/")):
            if not os.path.exists(os.path.join(place, part)):
                found = self._listing(place).get(fold(part), [])
                if len(found) != 1:
                    return None
                part = found[0]
            place = os.path.join(place, part)
        return place

    def _candidates(self, name: str, roots: Sequence[str]) -> Iterator[str | None]:
        slashed = name.replace("\\", "/")
        names = list(dict.fromkeys([name, slashed, *([os.path.expanduser(slashed)] if "\0" not in name else [])]))
        if not slashed.lower().endswith(AUDIO_SUFFIXES):
            names += [slashed + suffix for suffix in AUDIO_SUFFIXES]
        yield from (os.path.join(root, name) for name in names for root in roots)
        yield from (self._loosely(root, name) for name in names for root in roots)

    def find(self, name: str, *, working_directory_first: bool = False) -> Path:
        if name.startswith("file://"):
            name = unquote(name.removeprefix("file://"))
        elif "://" in name:
            raise UserError(f"the audio {name[:200]} is an address. Download it, and give the path of the file.")
        roots = [self._here, *self._roots] if working_directory_first else self._roots
        for place in self._candidates(name, roots) if len(name) <= 4096 else ():
            if place and os.path.isfile(place):
                return Path(place).resolve() if ".." in Path(place).parts else Path(place)
        raise UserError(
            f"audio file {name[:200]} was not found, next to the manifest or in the working directory. "
            "Correct the path or remove the record."
        )

    def finds(self, name: str) -> bool:
        try:
            return bool(name and self.find(name))
        except UserError:
            return False


def _subfolders(home: str) -> list[str]:
    spellings = (spelling for name in _AUDIO_FOLDERS for spelling in (name, name.title(), name.upper()))
    return [name for name in spellings if os.path.isdir(os.path.join(home, name))]
