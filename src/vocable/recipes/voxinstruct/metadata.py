"""Upstream's data: a JSON object keyed by utterance, beside `acoustic/` and `hubert/` folders of `.npy` arrays."""

import hashlib
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vocable.audio.waveform import AudioPreprocessing
from vocable.corpus.prepared import INDEX_SCHEMA, KIND, SpeechCorpus
from vocable.corpus.readers.columns import instructions_of, roles_of
from vocable.data.config import ColumnsConfig, SpeechDataConfig
from vocable.data.problems import Problem, guessed_encoding, raise_or_warn
from vocable.data.records import Turn, speaker_name
from vocable.data.store import Store
from vocable.data.tables import clean_text
from vocable.errors import UserError
from vocable.files import atomic, checksum, read_metadata, write_metadata
from vocable.recipes.voxinstruct.units.runs import UNITS_FOLDER, collapse
from vocable.speech.codecs.base import CODEC_FOLDER, Codec
from vocable.text_files import OnGuess, open_text, peek_text, warn_of_guess

_CODES, _UNITS = "acoustic", "hubert"
_SHARD_ROWS = 4096
_RECORD = "imported.json"
"""In a store: what it was imported from, and the problems that were found."""
_FIRST_KEY = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\{)')


@dataclass(frozen=True)
class Expected:
    """What the arrays must fit, by default EnCodec. With no `units`, that folder is not read."""

    max_seconds: float
    units: int | None
    codebooks: int
    codebook_size: int = 1024
    frame_rate: float = 75.0


@dataclass(frozen=True)
class Entry:
    where: str
    turn: Turn
    codes: np.ndarray  # [frames, codebooks]
    units: np.ndarray  # [units], collapsed

    def digest(self) -> int:
        """Checkpoints know their data by this, so its fields are part of their format."""
        names = ("speaker", "text", "clips", "target", "instructions", "language")
        fields = json.dumps({name: getattr(self.turn, name) for name in names})
        content = fields.encode() + self.codes.tobytes() + self.units.tobytes()
        return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _is_metadata(path: Path) -> bool:
    """Whether the file opens with an utterance's key and then its fields, as no manifest does."""
    text = (peek_text(path) or "") if os.path.isfile(path) else ""
    if (opening := _FIRST_KEY.match(text)) is None:
        return False
    try:
        fields = json.JSONDecoder().raw_decode(text, opening.end())[0]
    except (ValueError, RecursionError):
        fields = {}
    names_audio = "audio" in roles_of(tuple(key for key in fields if key.lower() != "id"), ColumnsConfig())
    return ("transcript" in fields and not names_audio) or (path.parent / _CODES).is_dir()


def find_metadata(data: str) -> Path | None:
    """The metadata file that `data` is, or that it holds beside an `acoustic` folder; None for other data."""
    path = Path(data).expanduser()
    if not (data and os.path.isdir(path / _CODES)):
        return path if _is_metadata(path) else None
    candidates = [file for file in sorted(path.glob("*.json")) if _is_metadata(file)]
    if len(candidates) > 1:
        raise UserError(f"{path} has several metadata files ({', '.join(file.name for file in candidates)}). Name one.")
    return candidates[0] if candidates else None


def read_pairs(
    path: Path, encoding: str | None = None, on_guess: OnGuess = warn_of_guess
) -> tuple[tuple[str, Any], ...]:
    """Objects become tuples of pairs, so that a key that is given twice is seen."""
    try:
        with open_text(path, encoding, on_guess) as file:
            return json.load(file, object_pairs_hook=tuple, parse_float=str, strict=False)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON ({error.msg}, column {error.colno}).") from error
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be metadata.") from None


def _turn(pairs: Any) -> Turn:
    if not isinstance(pairs, tuple):
        raise UserError('expected an object with "transcript", "language" and "instruction".')
    fields = {name.strip().lower(): value for name, value in pairs}
    if not (text := clean_text(fields.get("transcript"), '"transcript"')):
        raise UserError('"transcript" is missing or empty. Give the words that are spoken.')
    instructions = instructions_of(fields.get("instruction") or fields.get("instructions"))
    speaker, language = (clean_text(fields.get(name), f'"{name}"') for name in ("speaker", "language"))
    return Turn(speaker_name(speaker), text, (), True, instructions, language or None)


def _spellings(folder: Path, key: str) -> list[Path]:
    name = key.strip().replace("\\", "/").removesuffix(".wav")
    names = dict.fromkeys(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return [folder / f"{spelling}.npy" for spelling in names]


def _array(folder: Path, key: str, limit: int, remedy: str) -> np.ndarray:
    spellings = _spellings(folder, key)
    try:
        path = next((path for path in spellings if path.is_file()), None)
        if path is None:
            raise UserError(f"{spellings[0]} is missing. {remedy}")
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, MemoryError) as error:
        raise UserError(f"{spellings[0]} is not a plain NumPy array ({error}). Extract it again.") from error
    if array.dtype.kind not in "iu" or not array.size:
        raise UserError(f"{path} should hold integers, and has {array.size} of {array.dtype}. Extract it again.")
    if array.min() < 0 or array.max() >= limit:
        raise UserError(
            f"{path} has values from {array.min()} to {array.max()}, outside 0 to {limit - 1}. "
            "Save them with no offset, and check codec_path and units.count."
        )
    return array.astype(np.int16)


def _entry(path: Path, key: str, fields: Any, expected: Expected, where: str) -> Entry:
    turn = _turn(fields)
    codes = _array(path.parent / _CODES, key, expected.codebook_size, "Extract it, or remove the entry.")
    codes = codes[0] if codes.ndim == 3 and len(codes) == 1 else codes
    if codes.ndim != 2 or not expected.codebooks <= len(codes) <= max(32, expected.codebooks):
        raise UserError(f"its codes have shape {list(codes.shape)}. Save them as [{expected.codebooks}, frames].")
    if (seconds := codes.shape[1] / expected.frame_rate) > expected.max_seconds:
        raise UserError(
            f"it is {seconds:.1f} s, over data.max_seconds={expected.max_seconds:g}. Split it or raise that."
        )
    units = np.zeros(0, np.int16)
    if expected.units is not None:
        units = _array(path.parent / _UNITS, key, expected.units, "Extract it, or set units.base=null.")
        if units.size != max(units.shape, default=0):
            raise UserError(f"its units have shape {list(units.shape)}. Save them as [frames].")
    return Entry(where, turn, codes[: expected.codebooks].T, collapse(units.ravel()))


def read_entries(path: Path, expected: Expected, encoding: str | None = None) -> Iterator[Entry | Problem]:
    seen, guesses = set(), list[Problem]()
    pairs = read_pairs(path, encoding, lambda *guess: guesses.append(guessed_encoding(*guess)))
    yield from guesses
    for key, fields in pairs:
        where = f"{path}:{key}"
        try:
            if key in seen:
                raise UserError("this key is given twice. Remove one of the entries.")
            seen.add(key)
            yield _entry(path, key, fields, expected, where)
        except UserError as error:
            yield Problem("error", where, str(error))


def check_metadata(path: Path, expected: Expected, encoding: str | None = None) -> dict[str, Any]:
    speakers: Counter[str] = Counter()
    frames, instructed, problems = 0, 0, []
    for item in read_entries(path, expected, encoding):
        if isinstance(item, Problem):
            problems.append(asdict(item))
            continue
        speakers[item.turn.speaker] += 1
        frames += len(item.codes)
        instructed += bool(item.turn.instructions)
    summary = {"records": speakers.total(), "seconds": frames / expected.frame_rate, "speakers": dict(speakers)}
    return {**summary, "with_instructions": instructed, "problems": problems}


def _save_codec(folder: Path, codec: Codec) -> None:
    with atomic(folder / CODEC_FOLDER) as partial:
        codec.save(partial)


class _StoreWriter:
    """Puts ready-made codes in a speech store. What the store holds already is not written again."""

    def __init__(self, folder: Path, codec: Codec) -> None:
        self._store = Store(folder, KIND)
        self._store.claim()
        self._store.drop_index()
        _save_codec(folder, codec)
        described = {
            "codec": codec.identity,
            "codebooks": codec.codebooks,
            "conditioning": asdict(AudioPreprocessing()),
        }
        self._store.update({**described, "frame_rate": codec.frame_rate})
        self._places = {key: (shard, row) for key, shard, row, _ in self._store.entries()}
        self._pending: dict[bytes, np.ndarray] = {}
        self._rows: list[dict[str, Any]] = []
        self._tables: list[pa.Table] = []

    def _flush(self) -> None:
        """Rows become Arrow at once, as millions of them would not fit in memory as dictionaries."""
        if self._pending:
            shard = self._store.add(list(self._pending), list(self._pending.values()))
            self._places |= {key: (shard, row) for row, key in enumerate(self._pending)}
        for clip in (row["turns"][0]["clips"][0] for row in self._rows):
            clip["shard"], clip["row"] = self._places[clip["key"]]
        self._tables.append(pa.Table.from_pylist(self._rows, INDEX_SCHEMA))
        self._pending = {}
        self._rows = []

    def add(self, entry: Entry, digest: int, codes: np.ndarray) -> None:
        key = hashlib.sha256(codes.tobytes()).digest()[:16]
        if key not in self._places:
            self._pending[key] = codes
        turn = {**vars(entry.turn), "frames": len(codes), "clips": [{"key": key}]}
        self._rows.append({"where": entry.where, "digest": digest, "turns": [turn]})
        if len(self._rows) >= _SHARD_ROWS:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._store.write_index(pa.concat_tables(self._tables))


def _stamp(path: Path, expected: Expected, encoding: str | None) -> str:
    """Changes when the metadata or one of its arrays does, or what they must fit. No array is opened."""
    stamp = hashlib.sha256(repr((str(path), checksum(path), expected, encoding)).encode())
    folders = [path.parent / _CODES] + [path.parent / _UNITS] * (expected.units is not None)
    for key, _ in read_pairs(path, encoding, lambda *_: None):
        for file in (file for folder in folders for file in _spellings(folder, key)):
            with suppress(OSError, ValueError):
                status = file.stat()
                stamp.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return stamp.hexdigest()


def _contents(folders: Iterable[Path]) -> list[list[str]]:
    """Of each store, its sound shards and its fingerprint."""
    return [
        [*(shard for shard, *_ in Store(folder, KIND).shards()), SpeechCorpus(folder).fingerprint()]
        for folder in folders
    ]


def _earlier_problems(record: Path, stamp: str, codecs: Mapping[Path, Codec]) -> list[Problem] | None:
    """Those of the last import, or None unless the stores hold just what another would give."""
    try:
        saved = read_metadata(record)
        if saved["stamp"] != stamp or saved["contents"] != _contents(codecs):
            return None
    except UserError:  # Absent, unfinished or damaged, which importing mends.
        return None
    if saved["codecs"] != [codec.identity for codec in codecs.values()]:
        return None
    return [Problem(**fields) for fields in saved["problems"]]


def import_metadata(
    path: Path, folder: Path, codec: Codec, units: Codec | None, config: SpeechDataConfig
) -> SpeechCorpus:
    """Make `folder` the store of the metadata in `path`, whose arrays are taken to be `codec`'s and `units`'.

    If none of those files has changed since the last time, no array is read.
    """
    count = units.codebook_size if units else None
    expected = Expected(config.max_seconds, count, codec.codebooks, codec.codebook_size, codec.frame_rate)
    codecs = {folder: codec} | ({folder / UNITS_FOLDER: units} if units else {})
    stamp = _stamp(path, expected, config.encoding)
    if (problems := _earlier_problems(folder / _RECORD, stamp, codecs)) is not None:
        raise_or_warn(problems, config.skip_bad)
        for store, saved in codecs.items():  # The same codes may now have another source to be decoded with.
            _save_codec(store, saved)
        return SpeechCorpus(folder)
    writers = [_StoreWriter(*pair) for pair in codecs.items()]
    problems, usable = [], 0
    for item in read_entries(path, expected, config.encoding):
        if isinstance(item, Problem):
            problems.append(item)
            continue
        usable += 1
        digest = item.digest()
        for writer, codes in zip(writers, (item.codes, item.units), strict=False):
            writer.add(item, digest, codes)
    raise_or_warn(problems, config.skip_bad)
    if not usable:
        raise UserError(f"{path} has no usable records.")
    for writer in reversed(writers):
        writer.finish()
    record = {
        "stamp": stamp,
        "codecs": [saved.identity for saved in codecs.values()],
        "contents": _contents(codecs),
        "problems": [problem.summary() for problem in problems],
    }
    write_metadata(folder / _RECORD, record)
    return SpeechCorpus(folder)
