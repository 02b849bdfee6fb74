"""Encoding a speech data set into a store: each clip once, in batches, shared among ranks, and resumable."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from vocable.console import note, progress
from vocable.data.audio import Conditioning
from vocable.data.config import SpeechDataConfig
from vocable.data.corpus import INDEX_SCHEMA, KIND, SpeechCorpus
from vocable.data.problems import Problem, settle
from vocable.data.scan import ScannedClip, ScannedRecord, scan
from vocable.data.store import Store
from vocable.errors import UserError
from vocable.files import atomic
from vocable.ranks import Ranks
from vocable.tokens.codec import CODEC_FOLDER, Codec

_BATCH_SECONDS = 120.0
"""Of padded audio in one call to the codec."""
_SHARD_WORK_SECONDS = 10.0
"""A shard is written this often, so a killed run loses no more."""
_FIT_SECONDS = 1200.0


def usable_records(data: str, config: SpeechDataConfig) -> list[ScannedRecord]:
    """Read and check `data`, before any model is loaded."""
    items = list(scan(data, config))
    settle([item for item in items if isinstance(item, Problem)], config.skip_bad)
    records = [item for item in items if isinstance(item, ScannedRecord)]
    if not records:
        raise UserError(f"{data} has no usable records.")
    return records


def fit_builtin(records: Sequence[ScannedRecord], conditioning: Conditioning, frame_rate: int, codebooks: int) -> Codec:
    """Fit the builtin codec on up to 20 minutes of the records, drawn by content so that order does not matter."""
    from vocable.tokens.builtin import BuiltinCodec

    clips = sorted({clip.content: clip for record in records for clip in record.all_clips()}.items())
    sample_rate = BuiltinCodec.rate_for(max(clip.sample_rate for _, clip in clips))
    waveforms, seconds = [], 0.0
    for _, clip in clips:
        try:
            waveforms.append(conditioning.load(clip.clip, sample_rate))
        except UserError:
            continue  # Encoding meets it again, and reports it with its record.
        if (seconds := seconds + clip.seconds) >= _FIT_SECONDS:
            break
    if not waveforms:
        raise UserError(f"{records[0].record.where}: no clip can be decoded. `vocable check` lists the causes.")
    note(f"Fitting the builtin codec on {seconds / 60:.1f} minutes of audio.")
    return BuiltinCodec.fit(waveforms, sample_rate, frame_rate, codebooks)


def _batches(clips: Sequence[tuple[bytes, ScannedClip]]) -> Iterator[list[tuple[bytes, ScannedClip]]]:
    batch: list[tuple[bytes, ScannedClip]] = []
    for item in sorted(clips, key=lambda item: -item[1].seconds):
        if batch and (len(batch) + 1) * batch[0][1].seconds > _BATCH_SECONDS:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _encode(
    clips: Sequence[tuple[bytes, ScannedClip]], codec: Codec, conditioning: Conditioning, store: Store
) -> dict[bytes, str]:
    """Add `clips` to the store. Returns the reason for each that could not be decoded."""
    failures: dict[bytes, str] = {}
    pending: dict[bytes, np.ndarray] = {}

    def load(item: tuple[bytes, ScannedClip]) -> np.ndarray | None:
        try:
            return conditioning.load(item[1].clip, codec.sample_rate)
        except UserError as error:
            failures[item[0]] = str(error)
            return None

    done, written = 0, time.monotonic()
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool, progress("Encoding clips", len(clips)) as update:
        batches = _batches(clips)
        batch = next(batches, [])
        loading = pool.map(load, batch)
        while batch:
            loaded = {key: wave for (key, _), wave in zip(batch, loading, strict=True) if wave is not None}
            done += len(batch)
            batch = next(batches, [])
            loading = pool.map(load, batch)  # The next batch is decoded while the codec works on this one.
            if loaded:
                pending.update(zip(loaded, codec.encode(list(loaded.values())), strict=True))
            if pending and (not batch or time.monotonic() - written > _SHARD_WORK_SECONDS):
                store.add(list(pending), [codes.astype(np.int16) for codes in pending.values()])
                pending, written = {}, time.monotonic()
            update(done)
    return failures


def prepare_speech(
    records: Sequence[ScannedRecord],
    folder: Path,
    codec: Codec,
    conditioning: Conditioning,
    *,
    skip_bad: bool,
    ranks: Ranks,
) -> SpeechCorpus:
    """Make `folder` the store of `records`, encoding only the clips that it does not hold yet."""
    salt = f"{codec.identity}{sorted(asdict(conditioning).items())}".encode()

    def key_of(clip: ScannedClip) -> bytes:
        return hashlib.sha256(salt + clip.content).digest()[:16]

    def begin() -> set[bytes]:
        store = Store(folder, KIND)
        store.claim()
        wanted = {"codec": codec.identity, "codebooks": codec.codebooks, "conditioning": asdict(conditioning)}
        if any(store.metadata.get(name) != value for name, value in wanted.items()):
            store.drop_index()
            with atomic(folder / CODEC_FOLDER) as partial:
                codec.save(partial)
            store.update(wanted)
        return {entry[0] for entry in store.entries()}

    stored = ranks.first(begin)
    store = Store(folder, KIND)
    clips = {key_of(clip): clip for record in records for clip in record.all_clips()}
    missing = [(key, clip) for key, clip in clips.items() if key not in stored]
    if missing:
        note(f"Encoding {len(missing)} of {len(clips)} clips with the {codec.name} codec.")
    shares = ranks.each(lambda: _encode(missing[ranks.rank :: ranks.size], codec, conditioning, store))
    failures = {key: reason for share in shares for key, reason in share.items()}

    def finish() -> None:
        places = {key: place for key, *place in store.entries()}
        rows, problems = [], []
        for scanned in records:
            if reasons := [failures[key] for key in map(key_of, scanned.all_clips()) if key in failures]:
                problems.append(Problem("error", scanned.record.where, reasons[0]))
                continue
            turns = []
            for turn, turn_clips in zip(scanned.record.turns, scanned.clips, strict=True):
                entries, values = [], 0
                for clip in turn_clips:
                    shard, row, size = places[key := key_of(clip)]
                    source = {"path": str(clip.clip.path), "offset": clip.clip.offset, "duration": clip.clip.duration}
                    entries.append({"key": key, "shard": shard, "row": row, **source})
                    values += int(size)
                turns.append({**vars(turn), "clips": entries, "frames": values // codec.codebooks})
            rows.append({"where": scanned.record.where, "digest": scanned.digest(), "turns": turns})
        settle(problems, skip_bad)
        if not rows:
            raise UserError("No record is left to train on.")
        store.write_index(pa.Table.from_pylist(rows, INDEX_SCHEMA))

    ranks.first(finish)
    return SpeechCorpus(folder)
