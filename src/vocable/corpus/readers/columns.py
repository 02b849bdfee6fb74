"""From a row of named values, in any file format, to a record."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from vocable.audio.decode import MAX_RECORDING_SECONDS, span_of
from vocable.data.config import ColumnsConfig
from vocable.data.finder import AudioFinder
from vocable.data.problems import Problem, Untranscribed
from vocable.data.records import Clip, Record, Turn, speaker_name
from vocable.data.tables import clean_text, plain_name
from vocable.errors import UserError
from vocable.text_files import read_text

_NAMES = {
    "audio": "audio audiofilepath filename path audiopath audiofile filepath file wav wavpath wavfilename "
    "audiofilename wavfile basename id",
    "text": "normalizedtext textnormalized normalizedtranscription normalizedtranscript normalized "
    "text sentence transcript transcription textscribe txt wrd",
    "text_file": "textfilepath",
    "speaker": "speaker speakerid speakername spk clientid spkid spkr spkrid spkname speakerlabel readerid source",
    "instruction": "instruction instructions",
    "language": "language lang locale langid languagecode sourcelang",
    "offset": "offset",
    "start": "start starttime begin begintime onset tmin starts startsec startseconds startms starttimems startsample",
    "end": "end endtime stop stoptime tmax ends endsec endseconds endms endtimems endsample",
    "duration": "duration dur durations durationsec durationseconds durationms",
    "channel": "audiochannel",
    "synthetic": "synthetic",
    "messages": "messages",
    "training_mask": "trainingmask",
    "input_ids": "inputids",
}
"""For each role, the names of columns that fill it, best first, in lower case and with only letters."""

Roles = dict[str, list[str]]


_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d*)?)")
_SLACK_SECONDS, _PADDING_SECONDS = 0.03, 0.25


@lru_cache(maxsize=64)
def roles_of(names: tuple[str, ...], columns: ColumnsConfig) -> Roles:
    """For each role that a row with these `names` can fill, its columns, best first."""
    chosen = {role: plain_name(name) for role, name in columns if name is not None}
    plain = [plain_name(name) for name in names]
    roles = {}
    for role, usual in _NAMES.items():
        if role in chosen:  # The standard name stays good, for a run's other manifests.
            wanted = [chosen[role] if chosen[role] in plain else role]
        else:
            wanted = [name for name in usual.split() if name not in chosen.values()]
        if matches := [name for key in wanted for name, spelled in zip(names, plain, strict=True) if spelled == key]:
            roles[role] = matches if role in ("audio", "text") else matches[:1]
    return roles


def check_columns(names: Iterable[str], roles: Roles, columns: ColumnsConfig) -> None:
    """Refuse rows that are no speech, or lack a column that the user named."""
    if "messages" in roles:
        return
    if "input_ids" in roles and not ("audio" in roles and "text" in roles):
        raise UserError(
            "this is pre-tokenised data (input_ids), with no audio. Only the orpheus recipe trains on it; "
            "here, give audio and its transcripts."
        )
    listing = ", ".join(name for name in names if name)[:300] or "none"
    for role, name in columns:
        if name is not None and role not in roles:
            raise UserError(f"data.columns.{role}={name}, but there is no such column. There are: {listing}.")
    if "audio" not in roles:
        raise UserError(f"no column names the audio; there are: {listing}. Call it audio, or set data.columns.audio.")


def number(value: Any, what: str) -> float | None:
    """Seconds, or another small quantity. None if the value is empty."""
    if not (text := clean_text(value, what)):
        return None
    try:
        result = float(text.replace(",", "."))
    except ValueError:
        result = math.nan
    if not abs(result) <= MAX_RECORDING_SECONDS:
        raise UserError(f"{what} is {text[:40]!r}. Give a plain number, with times in seconds and under 24 hours.")
    return result


def _seconds(row: Mapping[str, Any], roles: Roles, role: str, sample_rate: int) -> float | None:
    """A time as a clock shows it, or in the unit that ends its column's name."""
    text = clean_text(value_of(row, roles, role), f"the {role}")
    if clock := _CLOCK.fullmatch(text):
        text = str(sum(float((part or "0").replace(",", ".")) * 60**n for n, part in enumerate(clock.groups()[::-1])))
    elif re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        name = plain_name(roles[role][0])
        text = str(float(text) / (1000 if name.endswith("ms") else sample_rate if name.endswith("sample") else 1))
    return number(text, f"the {role}")


@lru_cache(maxsize=16)
def _whole(path: Path, changed: int) -> tuple[float, int]:
    return span_of(Clip(path))[1:]


def _marked_part(path: Path, row: Mapping[str, Any], roles: Roles) -> tuple[float, float | None]:
    """(offset, duration) of a row that has a start or an end."""
    whole, rate = _whole(path, path.stat().st_ctime_ns)
    marks = [str(value_of(row, roles, role)).strip() for role in ("start", "end")]
    in_samples = all(mark.isdecimal() and len(mark) < 15 for mark in marks) and int(marks[1]) > whole + 1
    if in_samples and plain_name(roles["end"][0]) == "stop":  # SpeechBrain counts samples.
        start, end = int(marks[0]) / rate, int(marks[1]) / rate
    else:
        start = _seconds(row, roles, "start", rate) or number(value_of(row, roles, "offset"), "the offset") or 0.0
        end_seconds = _seconds(row, roles, "end", rate)
        if end_seconds is None and not (duration := _seconds(row, roles, "duration", rate)):
            return start, None
        end = start + (duration or 0.0) if end_seconds is None else end_seconds
    if end <= start:
        raise UserError(f"the end ({end:g} s) is not after the start ({start:g} s). Correct them.")
    # A file that is as long as the part is cut already, and the times tell where from.
    if abs(end - start - whole) <= (_SLACK_SECONDS if start < whole else _PADDING_SECONDS):
        return 0.0, None
    if in_samples and end > whole + 1:
        raise UserError(
            f"the end is {marks[1]}, and {path} lasts {whole:.2f} s. "
            "Give seconds, or call the columns start_ms and end_ms, or start_sample and end_sample."
        )
    return start, round(end - start, 8)


def clip_of(source: Any, row: Mapping[str, Any], roles: Roles, finder: AudioFinder, conversation: bool = False) -> Clip:
    """The audio `source`, or the part of it that the row marks."""
    if isinstance(source, Clip):
        return source  # Beside embedded audio, times tell where it was cut from.
    if isinstance(source, dict):
        if not source.get("path"):
            raise UserError('the audio has no "path". In JSON, name a file; embedded audio belongs in Parquet.')
        source = source["path"]
    if isinstance(source, bool) or not isinstance(source, str | int) or not str(source).strip():
        raise UserError('no audio path. Give one under "audio" (in a conversation, under "url" or "path").')
    path = finder.find(str(source).strip(), working_directory_first=conversation)
    if not roles.keys() & {"offset", "start", "end", "channel"} and not duration_cuts(roles):
        return Clip(path)
    offset, channel = (number(value_of(row, roles, role), f"the {role}") for role in ("offset", "channel"))
    # Beside an offset and a duration, a start and an end only say the same again, or tell of another file.
    settled = offset is not None and value_of(row, roles, "duration") is not None
    if not settled and any(value_of(row, roles, role) is not None for role in ("start", "end")):
        offset, duration = _marked_part(path, row, roles)
    else:
        duration = _seconds(row, roles, "duration", 1) if offset is not None or duration_cuts(roles) else None
    if min(offset or 0, duration or 0, channel or 0) < 0:
        raise UserError("the start, duration or channel is negative. Correct it.")
    return Clip(path, offset or 0.0, duration or None, None if channel is None else int(channel))


def duration_cuts(roles: Roles) -> bool:
    """With no start, a duration only describes the file, except to NeMo."""
    return "duration" in roles and "audiofilepath" in map(plain_name, roles.get("audio", ()))


def value_of(row: Mapping[str, Any], roles: Roles, role: str) -> Any:
    """The first of the role's columns that is not empty."""
    values = (row.get(name) for name in roles.get(role, ()))
    return next(
        (value for value in values if value is not None and (not isinstance(value, str) or value.strip())), None
    )


def instructions_of(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and re.fullmatch(r'\s*\[\s*("[^\n]*")?\s*\]\s*', value):  # A list in a CSV cell.
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    texts = (clean_text(item, "the instruction") for item in (value if isinstance(value, list) else [value]))
    return tuple(filter(None, texts))


def single_turn(
    where: str, clip: Clip, values: Mapping[str, Any], hint: str = "", row: Mapping[str, Any] | None = None
) -> Record | Problem:
    """`values` has any of text, speaker, instruction, language and synthetic. `hint` says why there may be no text."""
    text = clean_text(values.get("text"))
    speaker = speaker_name(clean_text(values.get("speaker"), "the speaker"))
    language = clean_text(values.get("language"), "the language") or None
    synthetic = str(values.get("synthetic")).lower() in ("true", "1", "yes")
    turn = Turn(speaker, text, (clip,), True, instructions_of(values.get("instruction")), language, synthetic)
    record = Record(where, (turn,), row or {})
    if text:
        return record
    cause = hint or "the text is empty. Write its transcript"
    return Untranscribed("error", where, f"{cause}, or set data.transcribe=openai/whisper-base.", record)


_NO_TEXT = 'the text is empty. Give the transcript in an item of type "text".'


def _conversation(row: Mapping[str, Any], roles: Roles, finder: AudioFinder) -> tuple[Turn, ...]:
    messages, mask = value_of(row, roles, "messages"), value_of(row, roles, "training_mask")
    if not isinstance(messages, list) or not messages or not all(isinstance(item, dict) for item in messages):
        raise UserError('"messages" should be a list of objects with "role" and "content".')
    mask = [True] * len(messages) if mask is None else mask
    flags = [str(flag).lower() for flag in mask] if isinstance(mask, list) else []
    if len(flags) != len(messages) or not set(flags) <= {"true", "false", "1", "0"}:
        raise UserError(f'"training_mask" should hold one true or false for each of the {len(messages)} messages.')
    turns = []
    for index, (message, flag) in enumerate(zip(map(_lower_keys, messages), flags, strict=True), 1):
        try:
            text, clips = _content(message.get("content"), finder)
            role = speaker_name(clean_text(message.get("role"), "the role"))
            instructions = instructions_of(message.get("instruction") or value_of(row, roles, "instruction"))
            language = clean_text(message.get("language") or value_of(row, roles, "language"), "the language")
        except UserError as error:
            raise UserError(f"message {index}: {error}") from error
        numbered = re.fullmatch(r".*_([0-9]+)", role)
        speaker = numbered[1] if numbered else role
        turns.append(Turn(speaker, text, clips, flag in ("true", "1"), instructions, language or None))
    learnt = {index: turn.text for index, turn in enumerate(turns, 1) if turn.target and turn.clips}
    if learnt and not any(learnt.values()):
        raise UserError(f"message {min(learnt)}: {_NO_TEXT}")
    return tuple(turns)


def _lower_keys(item: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in item.items()}


def _content(content: Any, finder: AudioFinder) -> tuple[str, tuple[Clip, ...]]:
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    texts, clips = [], []
    for item in content if isinstance(content, list) else [None]:
        item = _lower_keys(item) if isinstance(item, dict) else {}
        if (kind := str(item.get("type")).strip().lower()) == "text":
            texts.append(clean_text(item.get("text")))
        elif kind == "audio":
            source = item.get("url") or item.get("path") or item.get("audio")
            clips.append(clip_of(source, item, roles_of(tuple(item), ColumnsConfig()), finder, conversation=True))
        else:
            raise UserError('"content" should be a list of items whose "type" is "text" or "audio".')
    if not any(texts) and not clips:
        raise UserError(_NO_TEXT)
    return " ".join(filter(None, texts)), tuple(clips)


def record_of(where: str, row: Mapping[str, Any], roles: Roles, finder: AudioFinder) -> Record | Problem:
    try:
        if "messages" in roles and (value_of(row, roles, "messages") is not None or "audio" not in roles):
            return Record(where, _conversation(row, roles, finder), row)
        clip = clip_of(value_of(row, roles, "audio"), row, roles, finder)
        values = {
            role: value_of(row, roles, role) for role in ("text", "speaker", "instruction", "language", "synthetic")
        }
        if values["text"] is None and (name := clean_text(value_of(row, roles, "text_file"), "the text's file")):
            if not finder.finds(name, by_ending=True):
                raise UserError(f"the text's file {name[:200]} was not found. Correct the path.")
            values["text"] = read_text(finder.find(name))
        hint = "" if "text" in roles else "no column holds the text. Call it text, name it in data.columns.text"
        return single_turn(where, clip, values, hint, row)
    except UserError as error:
        return Problem("error", where, str(error))
