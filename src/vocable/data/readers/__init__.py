"""One reader per format, each yielding the same typed records."""

from collections.abc import Iterator
from pathlib import Path

from vocable.data.problems import Problem
from vocable.data.readers.manifest import read_manifest
from vocable.data.records import Record


def read_speech(data: str) -> Iterator[Record | Problem]:
    """Stream the records of a user's data set, with a `Problem` in the place of each that cannot be read."""
    return read_manifest(Path(data).expanduser())
