"""The checks that need a model: what Whisper hears, and what the codec makes of a few clips."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from vocable.console import progress
from vocable.data.align import likeness
from vocable.data.audio import Conditioning, write_wav
from vocable.data.problems import Problem
from vocable.data.scanned import ScannedRecords
from vocable.data.transcribe import hear, open_whisper
from vocable.tokens.codec import Codec

_ROUND_TRIPS = 4
_CHUNK_RECORDS = 8
_LEAST_LIKENESS = 0.6
_FEWEST_LETTERS = 12
"""Whisper often mishears a lone word, so shorter texts count in the error rate and get no warning."""


def compare_with_whisper(
    records: ScannedRecords, model: str, language: str | None, report: Callable[[Problem], None]
) -> float:
    """Report the transcripts that are far from what is heard. Returns the word error rate of all."""
    from vocable.metrics.speech import normalize_words, word_error_rate

    listen, rest, done, errors, words = open_whisper(model, language), iter(records), 0, 0.0, 0
    with progress(f"Listening with {model}", len(records)) as update:
        while chunk := list(islice(rest, _CHUNK_RECORDS)):
            turns = [(item.record.where, turn) for item in chunk for turn in item.record.turns if turn.clips]
            texts = iter(hear(listen, [clip for _, turn in turns for clip in turn.clips]))
            for where, turn in turns:
                heard = " ".join(islice(texts, len(turn.clips)))
                plain = normalize_words(turn.text), normalize_words(heard)
                if count := len(plain[0].split()):
                    errors, words = errors + word_error_rate([turn.text], [heard]) * count, words + count
                if max(map(len, plain)) >= _FEWEST_LETTERS and likeness(*plain) < _LEAST_LIKENESS:
                    fault = f'the text is "{turn.text}", but "{heard}" is heard. Listen, and correct the text.'
                    report(Problem("warning", where, fault))
            update(done := done + len(chunk))
    return errors / words if words else float("nan")


def write_round_trips(records: ScannedRecords, codec: Codec, conditioning: Conditioning, folder: Path) -> list[str]:
    """A few evenly spaced clips as the codec gets them and as it gives them back. No model will sound better."""
    written = []
    spaced = islice(records, 0, None, max(1, len(records) // _ROUND_TRIPS))
    for scanned in islice(spaced, _ROUND_TRIPS):
        _, clip = next(scanned.targets())
        waveform = conditioning.load(clip.clip, codec.sample_rate)
        for kind, audio in (("original", waveform), (codec.name, codec.decode(codec.encode([waveform])[0]))):
            path = folder / f"{clip.clip.path.stem[:80]}-{clip.content.hex()[:8]}-{kind}.wav"
            write_wav(path, audio, codec.sample_rate)
            written.append(str(path))
    return written
