"""Writing records as a clean JSONL manifest, which reads back as the same records."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vocable.audio.headers import audio_format
from vocable.data.arrow import with_data
from vocable.data.records import Clip, Record, Turn
from vocable.errors import UserError
from vocable.files import atomic, write_text

TRANSCRIPTS_SUFFIX = ".transcripts.jsonl"
STUDIO_MANIFEST = "studio.jsonl"


def _file_of(clip: Clip, manifest: Path) -> Path:
    """Embedded audio is written out as it is, to a folder beside the manifest."""
    if (data := with_data(clip).data) is None:
        return clip.path
    name = f"{hashlib.sha256(data).hexdigest()[:24]}.{audio_format(data[:64]) or 'audio'}"
    path = manifest.absolute().with_name(f"{manifest.stem}-audio") / name
    if not path.is_file():
        with atomic(path) as partial:
            partial.write_bytes(data)
    return path


def _audio(clip: Clip, manifest: Path, key: str, relative: bool) -> dict[str, Any]:
    path, folder = _file_of(clip, manifest), manifest.absolute().parent
    name = path.relative_to(folder).as_posix() if relative and path.is_relative_to(folder) else os.fspath(path)
    part = {"offset": clip.offset, "duration": clip.duration} if clip.offset or clip.duration else {}
    return {key: name, **part, **({} if clip.channel is None else {"audio_channel": clip.channel})}


def _extras(turn: Turn) -> dict[str, Any]:
    extras = {"instruction": list(turn.instructions), "language": turn.language, "synthetic": turn.synthetic}
    return {key: value for key, value in extras.items() if value}


def row_of(record: Record, manifest: Path, relative: bool = False) -> dict[str, Any]:
    """With `relative`, audio under the manifest's folder is named from there."""
    turn = record.turns[0]
    if len(record.turns) == 1 and len(turn.clips) == 1 and turn.target:
        audio = _audio(turn.clips[0], manifest, "audio", relative)
        return {**audio, "text": turn.text, "speaker": turn.speaker, **_extras(turn)}
    messages = []
    for turn in record.turns:
        clips = [{"type": "audio", **_audio(clip, manifest, "path", False)} for clip in turn.clips]
        content = [{"type": "text", "text": turn.text}, *clips]
        messages.append({"role": turn.speaker, "content": content, **_extras(turn)})
    return {"messages": messages, "training_mask": [turn.target for turn in record.turns]}


def line_of(row: dict[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def _seal(manifest: Path) -> Path:
    return manifest.with_name(f".{manifest.name}.sha256")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_as_written(manifest: Path) -> bool:
    """Whether `write_manifest` wrote this file, and nobody has changed it since."""
    return os.path.isfile(_seal(manifest)) and _seal(manifest).read_bytes() == _digest(manifest).encode()


def check_writable(manifest: Path) -> None:
    if manifest.exists() and not (manifest.is_file() and (not manifest.stat().st_size or is_as_written(manifest))):
        raise UserError(
            f"{manifest} exists, and is not a manifest as `vocable check` left it, so it is not overwritten. "
            "Choose another --manifest, or remove it."
        )


def write_manifest(manifest: Path, records: Iterable[Record]) -> None:
    check_writable(manifest)
    with atomic(manifest) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(line_of(row_of(record, manifest)) for record in records)
    write_text(_seal(manifest), _digest(manifest))
