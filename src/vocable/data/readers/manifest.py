"""JSONL manifests (`audio`, `text`, `speaker`) and CSM conversations (`messages`, `training_mask`)."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vocable.data.problems import Problem
from vocable.data.records import Clip, Record, Turn, speaker_name
from vocable.data.text_files import read_lines
from vocable.errors import UserError


def _clip(value: Any, folder: Path) -> Clip:
    if not isinstance(value, str) or not value.strip():
        raise UserError('no audio path. Give one under "audio" (in a conversation, under "url" or "path").')
    for name in (value, value.replace("\\", "/")):
        for path in (folder / name, Path(name)):
            if path.is_file():
                return Clip(path.absolute())
    raise UserError(f"audio file {value} was not found, next to the manifest or in the working directory.")


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise UserError('the text is empty. Give the transcript under "text".')
    return str(value).strip()


def _conversation(row: dict[str, Any], folder: Path) -> tuple[Turn, ...]:
    messages = row["messages"]
    if not isinstance(messages, list) or not messages or not all(isinstance(item, dict) for item in messages):
        raise UserError('"messages" should be a list of objects with "role" and "content".')
    mask = row.get("training_mask")
    mask = [True] * len(messages) if mask is None else mask
    if not isinstance(mask, list) or len(mask) != len(messages) or any(flag not in (True, False) for flag in mask):
        raise UserError(f'"training_mask" should hold one true or false for each of the {len(messages)} messages.')
    turns = []
    for message, target in zip(messages, mask, strict=True):
        content = message.get("content")
        if not isinstance(content, list) or not all(
            isinstance(item, dict) and item.get("type") in ("text", "audio") for item in content
        ):
            raise UserError('"content" should be a list of items whose "type" is "text" or "audio".')
        text = _text(" ".join(_text(item.get("text")) for item in content if item["type"] == "text"))
        clips = [_clip(item.get("url") or item.get("path"), folder) for item in content if item["type"] == "audio"]
        role = speaker_name(message.get("role"))
        numbered = re.fullmatch(r".*_([0-9]+)", role)
        turns.append(Turn(numbered[1] if numbered else role, text, tuple(clips), bool(target)))
    return tuple(turns)


def read_manifest(path: Path) -> Iterator[Record | Problem]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        where = f"{path}:{number}"
        try:
            row = json.loads(line)
            if not isinstance(row, dict):
                raise UserError("expected one JSON object per line.")
            if "messages" in row:
                turns = _conversation(row, path.parent)
            else:
                clip = _clip(row.get("audio"), path.parent)
                given = row.get("instruction") or []
                instructions = tuple(map(_text, given if isinstance(given, list) else [given]))
                speaker, language = speaker_name(row.get("speaker")), row.get("language")
                turns = (Turn(speaker, _text(row.get("text")), (clip,), True, instructions, language),)
        except json.JSONDecodeError as error:
            yield Problem("error", where, f"not valid JSON ({error.msg}, column {error.colno}).")
        except UserError as error:
            yield Problem("error", where, str(error))
        else:
            yield Record(where, turns)
