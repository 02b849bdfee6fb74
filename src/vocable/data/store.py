"""The store: rows of tokens in uncompressed Arrow files, memory-mapped and written atomically.

STORE/store.json      format version, kind, and whatever the kind needs
STORE/shards/*.arrow  rows of (key, values); a key names the content that its values were made from
STORE/index.arrow     the data set: a row per record, which points into the shards

Each Arrow file holds the CRC-32 of its own bytes, in its footer's copy of the schema. The first stores had none.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocable.console import warn
from vocable.errors import UserError
from vocable.files import LOCK_FILE, atomic, checksum, partial_path, read_metadata, write_metadata

METADATA = "store.json"
INDEX = "index.arrow"
_CHECKSUM = b"vocable-crc32:"
_DIGITS = 8
_LARGEST_UNMAPPED_BYTES = 128 << 20
"""An index is read into memory up to this size, as Windows can neither replace nor delete a mapped file."""


def is_store(path: str | Path) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(path), METADATA))


def check_claimable(folder: Path) -> None:
    """Refuse a folder that holds someone else's files."""
    ours = {LOCK_FILE, partial_path(folder / METADATA).name}
    if folder.exists() and not is_store(folder) and (not folder.is_dir() or set(os.listdir(folder)) - ours):
        raise UserError(f"{folder} exists and is not a store. Choose a new or empty folder for --out.")


def _checksum_place(path: Path) -> int | None:
    """The offset of the checksum's digits. An Arrow file ends with its footer, that one's length, and six letters."""
    with path.open("rb") as file:
        end = file.seek(max(path.stat().st_size - 10, 0))
        start = file.seek(max(end - min(int.from_bytes(file.read(4), "little"), 1 << 26), 0))
        position = file.read(end - start).rfind(_CHECKSUM)
    return None if position < 0 else start + position + len(_CHECKSUM)


def _digits(path: Path, place: int) -> bytes:
    return b"%08x" % checksum(path, place + _DIGITS, before=checksum(path, stop=place))


def _passes_checksum(path: Path) -> bool:
    if (place := _checksum_place(path)) is None:  # The first release wrote none, but it did write a footer.
        try:
            with pa.OSFile(str(path)) as source:
                pa.ipc.open_file(source)
        except (OSError, pa.ArrowException):
            return False
        return True
    with path.open("rb") as file:
        file.seek(place)
        return file.read(_DIGITS) == _digits(path, place)


@lru_cache(maxsize=1 << 16)
def _shard_passes(path: Path, *version: int) -> bool:
    return _passes_checksum(path)


def _is_intact(path: Path) -> bool:
    """A shard is opened several times in a command, and is read through only once."""
    if path.parent.name != "shards":
        return _passes_checksum(path)
    status = path.stat()
    return _shard_passes(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is missing or damaged. Run `vocable prepare` again to mend the store.")


def write_tables(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """One after another, so that they need not be in memory together."""
    schema = schema.with_metadata({**(schema.metadata or {}), b"checksum": _CHECKSUM + b"0" * _DIGITS})
    with atomic(path) as partial:
        with pa.OSFile(str(partial), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
            for table in tables:
                writer.write_table(table)
        place = _checksum_place(partial)
        assert place is not None
        with partial.open("r+b") as file:
            file.seek(place)
            file.write(_digits(partial, place))


def write_table(path: Path, table: pa.Table) -> None:
    write_tables(path, table.schema, [table])


def read_table(path: Path) -> pa.Table:
    try:
        if not _is_intact(path):
            raise _damaged(path)
        if path.parent.name == "shards" or path.stat().st_size > _LARGEST_UNMAPPED_BYTES:
            return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).read_all()
    except (OSError, pa.ArrowException) as error:
        raise _damaged(path) from error


class Store:
    """A store's folder. `kind` says what its rows are; recipes that read the same kind share stores."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder = folder
        self.kind = kind
        self._shards: dict[str, pa.ChunkedArray] = {}
        self.metadata = read_metadata(folder / METADATA) if is_store(folder) else {}
        if self.metadata.get("kind", kind) != kind:
            raise UserError(f"{folder} is a store of {self.metadata['kind']} data, and {kind} data is needed here.")

    def claim(self) -> None:
        """Make the folder a store, unless it holds someone else's files."""
        if self.metadata:
            return
        check_claimable(self.folder)
        self.update({})

    def update(self, metadata: Mapping[str, Any]) -> None:
        self.metadata = {**self.metadata, "kind": self.kind, **metadata}
        write_metadata(self.folder / METADATA, self.metadata)

    def add(self, keys: Sequence[bytes], values: Sequence[np.ndarray]) -> str:
        """Write one new shard, and return its name. Each array is flattened; all have the type of the first."""
        offsets = np.cumsum([0] + [array.size for array in values], dtype=np.int64)
        column = pa.LargeListArray.from_arrays(offsets, np.concatenate([array.ravel() for array in values]))
        table = pa.table({"key": pa.array(keys, pa.binary()), "values": column})
        shard = uuid.uuid4().hex
        write_table(self.folder / "shards" / f"{shard}.arrow", table)
        return shard

    def shards(self) -> Iterator[tuple[str, list[bytes], np.ndarray]]:
        """(shard, its keys, the number of values of each). For whoever prepares: a damaged shard is dropped."""
        for path in sorted((self.folder / "shards").glob("*.arrow")):
            try:
                table = read_table(path)
            except UserError as error:
                if getattr(error.__cause__, "errno", None):  # Such as no permission: the file may be sound.
                    raise
                warn(f"{path} is damaged; what it held is made again.")
                path.unlink(missing_ok=True)
                continue
            yield path.stem, table["key"].to_pylist(), pc.list_value_length(table["values"]).to_numpy()

    def entries(self) -> Iterator[tuple[bytes, str, int, int]]:
        """(key, shard, row, number of values) of all that is stored."""
        for shard, keys, sizes in self.shards():
            yield from ((key, shard, row, int(sizes[row])) for row, key in enumerate(keys))

    def values(self, shard: str, row: int) -> np.ndarray:
        if shard not in self._shards:
            self._shards[shard] = read_table(self.folder / "shards" / f"{shard}.arrow")["values"]
        return self._shards[shard][row].values.to_numpy()

    def write_index(self, index: pa.Table) -> None:
        write_table(self.folder / INDEX, index)

    def drop_index(self) -> None:
        (self.folder / INDEX).unlink(missing_ok=True)

    def intact_shards(self) -> set[str]:
        return {path.stem for path in (self.folder / "shards").glob("*.arrow") if path.is_file() and _is_intact(path)}

    def read_index(self, verify: bool = True) -> pa.Table:
        """With `verify`, a damaged shard is refused now, and not in the middle of training."""
        if not (self.folder / INDEX).is_file():
            raise UserError(f"{self.folder} was not prepared to the end. Run the same `vocable prepare` again.")
        for path in (self.folder / "shards").glob("*.arrow") if verify else ():
            try:
                if not _is_intact(path):
                    raise _damaged(path)
            except OSError as error:
                raise _damaged(path) from error
        return read_table(self.folder / INDEX)
