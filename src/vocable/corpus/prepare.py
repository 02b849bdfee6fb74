"""Encoding a speech data set into a store: each clip once, in batches, shared among ranks, and resumable.

Records are streamed. Memory holds a few dozen bytes for each clip, and one window of audio.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import compress, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vocable.audio.waveform import AudioPreprocessing
from vocable.console import note, progress
from vocable.corpus.prepared import INDEX_SCHEMA, KIND, SpeechCorpus, clip_key, key_salt
from vocable.corpus.scan import collect
from vocable.corpus.scanned import ScannedClip, ScannedRecord, ScannedRecords
from vocable.corpus.screening.verdict import screen
from vocable.data.arrow import with_data
from vocable.data.config import SpeechDataConfig
from vocable.data.problems import Problem, Tally
from vocable.data.records import Clip, clip_fields
from vocable.data.store import INDEX, Store, write_tables
from vocable.errors import UserError
from vocable.files import atomic
from vocable.ranks import Ranks, worker_count
from vocable.speech.codecs.base import CODEC_FOLDER, Codec

_BATCH_SECONDS = 120.0
"""The most seconds of padded audio in one call to the codec."""
_LEAST_FILL = 0.75
"""A clip that is shorter than this share of its batch's longest starts a new batch."""
_WINDOW_CLIPS, _WINDOW_SECONDS = 512, 1200.0
"""Clips are sorted by length among this many, so that batches need little padding. A table's are held in memory."""
_SHARD_WORK_SECONDS = 10.0
"""A shard is written this often, so a killed run loses no more."""
_SHARD_CLIPS = 2048
_INDEX_BATCH_RECORDS = 1024
_FIT_SECONDS = 1200.0
_KEY = "S16"
SHORTFALL_SECONDS = 0.2
"""Codes that fall short of their audio by more than this are of only a part of it."""

Batch = list[tuple[bytes, Clip]]
KeyOf = Callable[[ScannedClip], bytes]


def usable_records(data: str, config: SpeechDataConfig, ranks: Ranks | None = None) -> ScannedRecords:
    """Read and check `data`, before any model is loaded. With `ranks`, all of them must call it."""
    tally = Tally()
    records = collect(data, config, tally.add, ranks)
    tally.raise_or_warn(config.skip_bad)
    if not len(records):
        raise UserError(f"{data} has no usable records.")
    return records


def training_records(data: str, config: SpeechDataConfig, ranks: Ranks, reads_phonemes: bool) -> ScannedRecords:
    """The usable records, less those that are no speech or do not say their texts."""
    records = usable_records(data, config, ranks)
    screening = ranks.first(lambda: screen(data, records, config, reads_phonemes))
    Tally(screening.left_out.values()).raise_or_warn(skip_bad=False)
    if screening.refusal:
        raise UserError(str(screening.refusal))
    return screening.apply(records)


def _clips(records: Iterable[ScannedRecord]) -> Iterator[ScannedClip]:
    return (clip for record in records for clip in record.all_clips())


def fit_sample(records: Iterable[ScannedRecord]) -> tuple[list[ScannedClip], int]:
    """The clips with the lowest hashes that fill the time, in the data's order, and the highest rate of all."""
    chosen: dict[bytes, ScannedClip] = {}
    highest_first: list[tuple[int, int, bytes]] = []
    spare, rate = -round(_FIT_SECONDS * 1000), 0  # In whole milliseconds, whose sum does not depend on order.
    for clip in _clips(records):
        rate = max(rate, clip.sample_rate)
        if clip.content not in chosen:
            chosen[clip.content], length = clip, round(clip.seconds * 1000)
            heapq.heappush(highest_first, (-int.from_bytes(clip.content), length, clip.content))
            spare += length
            while spare >= highest_first[0][1]:
                _, length, content = heapq.heappop(highest_first)
                spare -= length
                del chosen[content]
    return list(chosen.values()), rate


def fit_builtin(records: Iterable[ScannedRecord], preprocessing: AudioPreprocessing, **shape: Any) -> Codec:
    """Fit the builtin codec on up to 20 minutes of the records, drawn by content so that order does not matter."""
    from vocable.speech.codecs.builtin import BuiltinCodec

    clips, highest_rate = fit_sample(records)
    rate = BuiltinCodec.rate_for(highest_rate)
    note(f"Fitting the builtin codec on {sum(clip.seconds for clip in clips) / 60:.1f} minutes of audio.")
    waveforms = {clip.content: preprocessing.load(clip.clip, rate) for clip in clips}
    return BuiltinCodec.fit([waveforms[content] for content in sorted(waveforms)], rate, **shape)


def clip_keys(codec: Codec, preprocessing: AudioPreprocessing) -> KeyOf:
    salt = key_salt(codec.identity, preprocessing)
    return lambda clip: clip_key(salt, clip.content)


def _keys(keys: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(keys, _KEY)


def _missing(
    records: Iterable[ScannedRecord], key_of: KeyOf, store: Store, values_per_second: float
) -> tuple[np.ndarray, int]:
    """For each clip in order, whether it is the first with a key whose codes are not stored; and the number of keys.

    The first release read only the start of some MP3 files, so codes that are too few for one do not count.
    """
    keys = _keys(map(key_of, _clips(records)))
    distinct, first = np.unique(keys, return_index=True)
    lengths = (clip.seconds * (clip.clip.path.suffix.lower() == ".mp3") for clip in _clips(records))
    fewest = (np.fromiter(lengths, float)[first] - SHORTFALL_SECONDS) * values_per_second
    sizes = _Places(store).sizes(distinct)
    missing = np.zeros(len(keys), bool)
    missing[first[(sizes < 0) | (sizes < fewest)]] = True
    return missing, len(distinct)


def _window(clips: Iterator[ScannedClip]) -> list[ScannedClip]:
    window, seconds = [], 0.0
    for clip in islice(clips, _WINDOW_CLIPS):
        window.append(clip)
        if (seconds := seconds + clip.seconds) >= _WINDOW_SECONDS:
            break
    return window


def _batches(clips: Iterator[ScannedClip], key_of: KeyOf, ranks: Ranks) -> Iterator[tuple[Batch, int]]:
    """This rank's batches, each with the clips dealt so far. Batches are the same for any number of ranks."""
    turns, dealt = count(), 0
    while window := _window(clips):
        groups: list[list[int]] = []
        for index in sorted(range(len(window)), key=lambda index: -window[index].seconds):
            longest = window[groups[-1][0]].seconds if groups else math.inf
            if window[index].seconds < _LEAST_FILL * longest or (len(groups[-1]) + 1) * longest > _BATCH_SECONDS:
                groups.append([])
            groups[-1].append(index)
        owned = [next(turns) % ranks.size == ranks.rank for _ in groups]
        # Tables are read in their own order, as going back in one is slow.
        rank_indices = sorted(index for group in compress(groups, owned) for index in group)
        ready = {index: replace(window[index], clip=with_data(window[index].clip)) for index in rank_indices}
        for group, mine in zip(groups, owned, strict=True):
            dealt += len(group)
            if mine:
                yield [(key_of(ready[index]), ready[index].clip) for index in group], dealt


def _encode(
    batches: Iterator[tuple[Batch, int]], total: int, codec: Codec, preprocessing: AudioPreprocessing, store: Store
) -> dict[bytes, str]:
    """Add the clips to the store. Returns the reason for each that can no longer be decoded."""
    failures: dict[bytes, str] = {}
    pending: dict[bytes, np.ndarray] = {}

    def load(item: tuple[bytes, Clip]) -> np.ndarray | None:
        try:
            return preprocessing.load(item[1], codec.sample_rate)
        except UserError as error:
            failures[item[0]] = str(error)
            return None

    written = time.monotonic()
    with ThreadPoolExecutor(worker_count()) as pool, progress("Encoding clips", total) as update:
        batch, dealt = next(batches, ([], 0))
        loading = pool.map(load, batch)
        while batch:
            loaded = {key: wave for (key, _), wave in zip(batch, loading, strict=True) if wave is not None}
            done, (batch, dealt) = dealt, next(batches, ([], 0))
            loading = pool.map(load, batch)  # The next batch is decoded while the codec works on this one.
            if loaded:
                encoded = codec.encode(list(loaded.values()))
                pending.update((key, codes.astype(np.int16)) for key, codes in zip(loaded, encoded, strict=True))
            due = len(pending) >= _SHARD_CLIPS or time.monotonic() - written > _SHARD_WORK_SECONDS
            if pending and (due or not batch):
                store.add(list(pending), list(pending.values()))
                pending, written = {}, time.monotonic()
            update(done if batch else total)
    return failures


class _Places:
    """Where in a store each key lies."""

    def __init__(self, store: Store) -> None:
        self._shards, keys, places = [], [_keys([])], [np.zeros((0, 3), np.int32)]
        for number, (shard, held, sizes) in enumerate(store.shards()):
            self._shards.append(shard)
            keys.append(_keys(held))
            places.append(np.stack([np.full(len(held), number), np.arange(len(held)), sizes], 1).astype(np.int32))
        all_keys, all_places = np.concatenate(keys), np.concatenate(places)
        order = np.lexsort((-all_places[:, 2], all_keys))  # Of two rows with one key, the longer is found.
        self._keys, self._places = all_keys[order], all_places[order]

    def sizes(self, keys: np.ndarray) -> np.ndarray:
        """The number of values under each key; -1 where there is none."""
        sizes, is_stored = np.full(len(keys), -1), np.isin(keys, self._keys)
        sizes[is_stored] = self._places[self._keys.searchsorted(keys[is_stored]), 2]
        return sizes

    def __getitem__(self, key: bytes) -> tuple[str, int, int]:
        """(shard, row, number of values)"""
        index = self._keys.searchsorted(wanted := np.array(key, _KEY))
        if index == len(self._keys) or self._keys[index] != wanted:
            raise UserError("The store lost a shard while it was prepared. Run the same command again.")
        shard, row, size = self._places[index].tolist()
        return self._shards[shard], row, size


def _index_row(scanned: ScannedRecord, key_of: KeyOf, places: _Places, codebooks: int) -> dict[str, Any]:
    turns = []
    for turn, clips in zip(scanned.record.turns, scanned.clips, strict=True):
        entries, values = [], 0
        for clip in clips:
            shard, row, size = places[key := key_of(clip)]
            entries.append({"key": key, "shard": shard, "row": row, **clip_fields(clip.clip)})
            values += size
        turns.append({**vars(turn), "clips": entries, "frames": values // codebooks})
    synthetic = any(turn.synthetic for turn in scanned.record.turns)
    return {"where": scanned.record.where, "digest": scanned.digest(), "turns": turns, "synthetic": synthetic}


def _index_tables(
    records: Iterable[ScannedRecord], key_of: KeyOf, store: Store, failures: dict[bytes, str], skip_bad: bool
) -> Iterator[pa.Table]:
    places, tally, rest, kept = _Places(store), Tally(), iter(records), 0
    while chunk := list(islice(rest, _INDEX_BATCH_RECORDS)):
        rows = []
        for scanned in chunk:
            if reasons := failures and [failures[key] for key in map(key_of, scanned.all_clips()) if key in failures]:
                tally.add(Problem("error", scanned.record.where, reasons[0]))
            else:
                rows.append(_index_row(scanned, key_of, places, store.metadata["codebooks"]))
        kept += len(rows)
        yield pa.Table.from_pylist(rows, INDEX_SCHEMA)
    tally.raise_or_warn(skip_bad)
    if not kept:
        raise UserError("No record is left to train on.")


def prepare_speech(
    records: Iterable[ScannedRecord],
    folder: Path,
    codec: Codec,
    preprocessing: AudioPreprocessing,
    *,
    skip_bad: bool,
    ranks: Ranks,
) -> SpeechCorpus:
    """Make `folder` the store of `records`, which are gone through several times. Only new clips are encoded."""
    key_of = clip_keys(codec, preprocessing)

    def begin() -> tuple[np.ndarray, int]:
        store = Store(folder, KIND)
        store.claim()
        wanted = {"codec": codec.identity, "codebooks": codec.codebooks, "conditioning": asdict(preprocessing)}
        if any(store.metadata.get(name) != value for name, value in wanted.items()):
            store.drop_index()
            with atomic(folder / CODEC_FOLDER) as partial:
                codec.save(partial)
        store.update({**wanted, "frame_rate": codec.frame_rate})
        return _missing(records, key_of, store, 0 if preprocessing.trim_silence else codec.frame_rate * codec.codebooks)

    missing, distinct = ranks.first(begin)
    store, failures = Store(folder, KIND), {}
    if total := int(missing.sum()):
        note(f"Encoding {total} of {distinct} clips with the {codec.name} codec.")
        batches = _batches(compress(_clips(records), missing), key_of, ranks)
        for share in ranks.each(lambda: _encode(batches, total, codec, preprocessing, store)):
            failures.update(share)
    tables = _index_tables(records, key_of, store, failures, skip_bad)
    ranks.first(lambda: write_tables(folder / INDEX, INDEX_SCHEMA, tables))
    return SpeechCorpus(folder)
