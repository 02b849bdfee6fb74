"""`check.asr`: comparing each transcript with what Whisper hears. What it has heard is kept, so a check resumes."""

import hashlib
import json
import os
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from pathlib import Path

from vocable.console import note, progress
from vocable.corpus.scanned import ScannedClip, ScannedRecords
from vocable.corpus.transcription import whisper
from vocable.corpus.transcription.script import plain_letters
from vocable.data.cache import cache_folder
from vocable.data.problems import Problem, Report
from vocable.metrics.wer import normalize_words, word_error_rate

_CHUNK_RECORDS = 8
_LEAST_LIKENESS = 0.6
_FEWEST_LETTERS = 12
"""Whisper often mishears a lone word, so shorter texts count in the error rate and get no warning."""


class CachedWhisper:
    """Hears each clip once for a model and a language, whatever its file is called. The model loads when needed."""

    def __init__(self, model: str, language: str | None) -> None:
        self._model, self._language = model, language
        files = sorted(Path(model).expanduser().glob("*")) if os.path.isdir(os.path.expanduser(model)) else []
        stamp = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        name = hashlib.sha256(json.dumps([stamp or model, language]).encode()).hexdigest()[:24]
        self.path, self.reused = cache_folder("heard") / f"{name}.jsonl", 0
        self._file = whisper.HeardFile(self.path)

    @cached_property
    def _listen(self) -> whisper.Transcribe:
        return whisper.open_whisper(self._model, self._language)

    def hear(self, clips: Sequence[tuple[ScannedClip, str | None]]) -> list[str]:
        """Each clip comes with its record's language."""
        keys = [f"{clip.content.hex()} {language or ''}" for clip, language in clips]
        new = {key: item for key, item in zip(keys, clips, strict=True) if key not in self._file.texts}
        self.reused += len(keys) - len(new)
        if new:
            languages = [language for _, language in new.values()]
            texts = whisper.hear(self._listen, [clip.clip for clip, _ in new.values()], languages)
            self._file.add(dict(zip(new, texts, strict=True)))
        return [self._file.texts[key] for key in keys]


def likeness(text: str, heard: str) -> float:
    """From 0 to 1, by letters, so that spelling and spacing count for little."""
    return SequenceMatcher(None, plain_letters(text), plain_letters(heard), autojunk=False).ratio()


def compare_with_whisper(records: ScannedRecords, model: str, language: str | None, report: Report) -> float:
    """Report the transcripts that are far from what is heard. Returns the word error rate of all."""
    asr, rest, done, errors, words = CachedWhisper(model, language), iter(records), 0, 0.0, 0
    with progress(f"Listening with {model}", len(records)) as update:
        while chunk := list(islice(rest, _CHUNK_RECORDS)):
            turns = [
                (item.record.where, turn, clips)
                for item in chunk
                for turn, clips in zip(item.record.turns, item.clips, strict=True)
                if clips and turn.text
            ]
            texts = iter(asr.hear([(clip, turn.language) for _, turn, clips in turns for clip in clips]))
            for where, turn, clips in turns:
                heard, spoken_in = " ".join(islice(texts, len(clips))), turn.language or language
                plain = normalize_words(turn.text, spoken_in), normalize_words(heard, spoken_in)
                if count := len(plain[0].split()):
                    errors, words = errors + word_error_rate([turn.text], [heard], spoken_in) * count, words + count
                if max(map(len, plain)) >= _FEWEST_LETTERS and likeness(*plain) < _LEAST_LIKENESS:
                    fault = f'the text is "{turn.text}", but "{heard}" is heard. Listen, and correct the text.'
                    report(Problem("warning", where, fault))
            update(done := done + len(chunk))
    if asr.reused:
        note(f"{asr.reused} clip(s) had been heard before, and their transcripts were taken from {asr.path}.")
    return errors / words if words else float("nan")
