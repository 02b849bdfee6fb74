"""A first pass over a speech data set, with no model: which records are usable, and what their clips are."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from vocable.data import audio
from vocable.data.config import SpeechDataConfig
from vocable.data.problems import Problem
from vocable.data.readers import read_speech
from vocable.data.records import Clip, Record
from vocable.errors import UserError


@dataclass(frozen=True)
class ScannedClip:
    clip: Clip
    content: bytes
    """A hash of the audio, whatever the file is called."""
    seconds: float
    sample_rate: int


@dataclass(frozen=True)
class ScannedRecord:
    record: Record
    clips: tuple[tuple[ScannedClip, ...], ...]
    """For each turn."""

    def all_clips(self) -> Iterator[ScannedClip]:
        return (clip for turn in self.clips for clip in turn)

    def digest(self) -> int:
        turns = [
            (turn.speaker, turn.text, turn.target, turn.instructions, turn.language, [c.content.hex() for c in clips])
            for turn, clips in zip(self.record.turns, self.clips, strict=True)
        ]
        return int.from_bytes(hashlib.sha256(json.dumps(turns).encode()).digest()[:8])


@lru_cache(maxsize=16)  # Many clips may be cut from one long file.
def _file_hash(path: Path, size: int, modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _scan_clip(clip: Clip) -> ScannedClip:
    info = audio.probe(clip)
    if info.seconds <= 0:
        raise UserError(f"{clip} holds no audio. Replace the file or remove the record.")
    status = clip.path.stat()
    whole = _file_hash(clip.path, status.st_size, status.st_mtime_ns)
    content = hashlib.sha256(whole + repr((clip.offset, clip.duration)).encode()).digest()[:16]
    return ScannedClip(clip, content, info.seconds, info.sample_rate)


def _scan_record(record: Record, max_seconds: float) -> ScannedRecord:
    clips = tuple(tuple(map(_scan_clip, turn.clips)) for turn in record.turns)
    for turn in clips:
        if (seconds := sum(clip.seconds for clip in turn)) > max_seconds:
            raise UserError(
                f"{turn[0].clip} is {seconds:.1f} s, over data.max_seconds={max_seconds:g}. "
                "Split the clip or raise data.max_seconds."
            )
    if not any(turn.target and turn.clips for turn in record.turns):
        raise UserError("nothing to learn: no turn has audio and a true training_mask.")
    return ScannedRecord(record, clips)


def scan_records(items: Iterable[Record | Problem], config: SpeechDataConfig) -> Iterator[ScannedRecord | Problem]:
    for item in items:
        try:
            yield item if isinstance(item, Problem) else _scan_record(item, config.max_seconds)
        except UserError as error:
            yield Problem("error", item.where, str(error))


def scan(data: str, config: SpeechDataConfig) -> Iterator[ScannedRecord | Problem]:
    return scan_records(read_speech(data), config)
