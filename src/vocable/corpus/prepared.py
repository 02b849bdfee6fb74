"""A prepared speech data set: conversations whose clips are codes in a store."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocable.audio.waveform import AudioPreprocessing
from vocable.console import note_once
from vocable.corpus.content import content_hash
from vocable.data.records import Clip, clip_from_fields
from vocable.data.store import Store
from vocable.errors import UserError
from vocable.text.front_end import FrontEnd

KIND = "speech"

_CLIP = pa.struct(
    [
        ("key", pa.binary()),
        ("shard", pa.string()),
        ("row", pa.int32()),
        ("path", pa.string()),
        ("offset", pa.float64()),
        ("duration", pa.float64()),
        ("channel", pa.int32()),
        ("cell_column", pa.string()),
        ("cell_row", pa.int64()),
    ]
)
_TURN = pa.struct(
    [
        ("speaker", pa.string()),
        ("text", pa.string()),
        ("target", pa.bool_()),
        ("instructions", pa.list_(pa.string())),
        ("language", pa.string()),
        ("frames", pa.int32()),
        ("clips", pa.list_(_CLIP)),
    ]
)
INDEX_SCHEMA = pa.schema(
    [("where", pa.string()), ("digest", pa.uint64()), ("turns", pa.list_(_TURN)), ("synthetic", pa.bool_())]
)
"""`digest` is a hash of a record's text and audio, wherever its files lie."""

MOST_HELD_OUT = 500


def key_salt(codec_identity: str, preprocessing: AudioPreprocessing) -> bytes:
    return f"{codec_identity}{sorted(asdict(preprocessing).items())}".encode()


def clip_key(salt: bytes, content: bytes) -> bytes:
    """What a store files a clip's codes under."""
    return hashlib.sha256(salt + content).digest()[:16]


@dataclass(frozen=True)
class StoredTurn:
    speaker: str
    text: str
    target: bool
    instructions: Sequence[str]
    language: str | None
    frames: int
    clips: Sequence[dict[str, Any]]
    salt: bytes = field(default=b"", compare=False, repr=False)
    """The `key_salt` of its store."""

    def recordings(self) -> list[Clip]:
        """The audio that the codes were made from; empty if any of it is gone, or has been replaced."""
        if not all(clip["path"] and os.path.isfile(clip["path"]) for clip in self.clips):
            return []
        clips = [clip_from_fields(clip) for clip in self.clips]
        try:
            keys = [clip_key(self.salt, content_hash(clip)) for clip in clips]
        except UserError:
            return []
        if keys == [clip["key"] for clip in self.clips]:
            return clips
        note_once("Some recordings have changed since their store was prepared, so its codes stand in for them.")
        return []


@dataclass(frozen=True)
class StoredRecord:
    where: str
    turns: Sequence[StoredTurn]


class SpeechCorpus:
    front_end = FrontEnd()
    """What its texts have been through."""

    def __init__(self, folder: Path, verify: bool = True) -> None:
        self.folder = folder
        self._store = Store(folder, KIND)
        self.index = self._store.read_index(verify)
        if "synthetic" not in self.index.column_names:  # As in the stores of format 1.
            self.index = self.index.append_column("synthetic", pa.nulls(len(self.index), pa.bool_()))
        self.codec_identity: str = self._store.metadata["codec"]
        self.codebooks: int = self._store.metadata["codebooks"]
        self.preprocessing = AudioPreprocessing(**self._store.metadata["conditioning"])
        self._salt = key_salt(self.codec_identity, self.preprocessing)

    def _record(self, row: dict[str, Any]) -> StoredRecord:
        return StoredRecord(row["where"], [StoredTurn(**turn, salt=self._salt) for turn in row["turns"]])

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, index: int) -> StoredRecord:
        return self._record(self.index.slice(index, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[StoredRecord]:
        for batch in self.index.to_batches(4096):
            yield from map(self._record, batch.to_pylist())

    def codes(self, turn: StoredTurn) -> np.ndarray:
        """[frames, codebooks]: the turn's clips, one after another."""
        parts = [self._store.values(clip["shard"], clip["row"]) for clip in turn.clips]
        return np.concatenate([np.zeros(0, np.int64), *parts]).reshape(-1, self.codebooks)

    def speakers(self) -> list[str]:
        return sorted(pc.unique(pc.struct_field(pc.list_flatten(self.index["turns"]), "speaker")).to_pylist())

    def frames(self) -> int:
        return pc.sum(pc.struct_field(pc.list_flatten(self.index["turns"]), "frames")).as_py() or 0

    def synthetic_records(self) -> int:
        return pc.sum(self.index["synthetic"]).as_py() or 0

    def trained_turns(self) -> pa.Table:
        """A row for each turn that is learnt: the number of its `record`, and its fields."""
        turns = self.index["turns"]
        table = pa.Table.from_struct_array(pc.list_flatten(turns).combine_chunks())
        table = table.append_column("record", pc.list_parent_indices(turns))
        return table.filter(pc.and_(table["target"], pc.greater(table["frames"], 0)))

    def trained_clips(self) -> pa.Table:
        """A row for each clip of those turns: the number of its `record`, and its `key`."""
        turns = self.trained_turns()
        records = turns["record"].take(pc.list_parent_indices(turns["clips"]))
        return pa.table({"record": records, "key": pc.struct_field(pc.list_flatten(turns["clips"]), "key")})

    def digests(self) -> np.ndarray:
        return self.index["digest"].to_numpy()

    def fingerprint(self) -> str:
        """Changes when the records, their order or their codes do."""
        # Checkpoints hold this hash, so its text is part of their format.
        steps = ", ".join(f"{name}={value}" for name, value in vars(self.preprocessing).items())
        return hashlib.sha256(f"{self.codec_identity}Conditioning({steps})".encode() + self.digests().data).hexdigest()

    def reworded(self, front_end: FrontEnd, reword: Callable[[StoredTurn], StoredTurn]) -> Self:
        """With each turn as `reword` gives it. The digests stay those of the texts as they were written."""

        def reworded(fields: dict[str, Any]) -> dict[str, Any]:
            turn = reword(StoredTurn(**fields))
            return {name: getattr(turn, name) for name in fields}

        batches = self.index.to_batches(4096)
        for number, batch in enumerate(batches):
            rows = batch.to_pylist()
            changed = [{**row, "turns": [reworded(turn) for turn in row["turns"]]} for row in rows]
            if changed != rows:
                batches[number] = pa.RecordBatch.from_pylist(changed, batch.schema)
        part = copy(self)
        part.front_end, part.index = front_end, pa.Table.from_batches(batches, self.index.schema)
        return part

    def select(self, rows: np.ndarray) -> Self:
        part = copy(self)
        part.index = self.index.take(rows)
        return part

    def split(self, fraction: float) -> tuple[Self, Self | None]:
        """(training, held out), by record. Chosen by content, so copies stay on one side, whatever the seed.

        A speaker's last record is never held out: the model must learn every voice that it is asked for.
        """
        digests = self.digests()
        distinct = np.unique(digests)
        count = min(max(1, round(len(distinct) * fraction)), MOST_HELD_OUT, len(distinct) - 1) if fraction else 0
        held = np.isin(digests, distinct[:count])
        trained = set(self.select(np.flatnonzero(~held)).speakers())
        for row in np.flatnonzero(held).tolist():
            speakers = {turn.speaker for turn in self[row].turns}
            if not speakers <= trained:
                held[digests == digests[row]] = False
                trained |= speakers
        if not held.any():
            return self, None
        return self.select(np.flatnonzero(~held)), self.select(np.flatnonzero(held))
