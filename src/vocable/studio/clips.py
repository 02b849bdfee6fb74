"""The studio's clips. Those in use are an ordinary manifest, and those left out wait in a hidden one."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from vocable.corpus.manifests import line_of
from vocable.data.problems import Problem
from vocable.data.records import Clip
from vocable.data.tables import content_lines, json_values
from vocable.errors import UserError
from vocable.files import write_text


class Row(BaseModel):
    """A line of the manifest. Columns that the user added are kept."""

    model_config = ConfigDict(extra="allow", frozen=True)

    audio: str
    text: str
    speaker: str | None = None
    language: str | None = None
    offset: float | None = None
    duration: float | None = None
    audio_channel: int | None = None
    digest: str | None = None
    """Of the audio, so that nothing is added twice."""
    doubts: tuple[str, ...] = ()
    reviewed: bool = False
    """Whether the user has decided about its doubts."""
    original_text: str | None = None
    """The text before the user corrected it."""
    replaced_by: str | None = None
    """The key of the take that was recorded in its place."""
    left_out: bool = False

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(ascii((self.audio, self.offset or 0.0)).encode()).hexdigest()[:16]

    @property
    def is_doubtful(self) -> bool:
        return bool(self.doubts) and not self.reviewed

    @property
    def is_kept(self) -> bool:
        """Whether the user wants it trained on although it seems wrong."""
        return bool(self.doubts) and self.reviewed

    def clip(self, folder: Path) -> Clip:
        """A duration with no offset only describes the file."""
        duration = None if self.offset is None else self.duration
        return Clip(folder / self.audio, self.offset or 0.0, duration, self.audio_channel)

    def changed(self, **fields: Any) -> "Row":
        return Row(**self.model_dump() | fields)

    @cached_property
    def line(self) -> str:
        return line_of(self.model_dump(exclude_defaults=True))


def read_rows(path: Path) -> Iterator[Row]:
    for item in json_values(path, content_lines(path)) if path.exists() else ():
        if isinstance(item, Problem):
            raise UserError(f"{item}")
        try:
            yield Row.model_validate(item[1])
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{item[0]}: {fault['loc']}: {fault['msg']}. Correct the line, or delete it.") from None


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    write_text(path, "".join(row.line for row in rows))


class ClipList:
    """Threads may share one. A manifest that is edited by hand meanwhile is read again."""

    def __init__(self, manifest: Path, left_out: Path) -> None:
        self._manifest = manifest
        self._left_out = left_out
        self._lock = threading.RLock()
        self._rows: dict[str, Row] = {}
        self._stamps: object = None

    def _stamp_files(self) -> list[tuple[int, int]]:
        statuses = [path.stat() for path in (self._manifest, self._left_out) if path.exists()]
        return [(status.st_mtime_ns, status.st_size) for status in statuses]

    def rows(self) -> dict[str, Row]:
        """By key, the oldest first. Do not change the result."""
        with self._lock:
            if (stamps := self._stamp_files()) != self._stamps:
                rows = {row.key: row for row in read_rows(self._manifest)}
                self._rows = rows | {row.key: row for row in read_rows(self._left_out) if row.key not in rows}
                self._stamps = stamps
            return self._rows

    def in_use(self) -> list[Row]:
        return [row for row in self.rows().values() if not row.left_out]

    @contextmanager
    def editing(self) -> Iterator[dict[str, Row]]:
        """Yield a copy of `rows`, which is on disk when the block ends. A kill at any moment loses no row."""
        with self._lock:
            before = self.rows()
            rows = dict(before)
            yield rows
            left_out = [row for row in rows.values() if row.left_out]
            returning = [row for key, row in before.items() if row.left_out and not rows[key].left_out]
            write_rows(self._left_out, [*left_out, *returning])
            write_rows(self._manifest, (row for row in rows.values() if not row.left_out))
            if returning:
                write_rows(self._left_out, left_out)
            self._rows = rows
            self._stamps = self._stamp_files()
