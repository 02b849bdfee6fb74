"""A first pass over a speech data set: every clip is decoded, to learn which records are usable.

`check` and `train` share it, so they find the same problems.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from vocable.audio.decode import decode, decode_if_short, span_of
from vocable.console import note, progress
from vocable.corpus.content import content_hash
from vocable.corpus.preview import FIRST_RECORDS, preview, preview_lines
from vocable.corpus.quality import inspect_audio, levels_of, speaking_rate_warning
from vocable.corpus.readers import read_speech
from vocable.corpus.readers.source import Reading
from vocable.corpus.scanned import ScannedClip, ScannedRecord, ScannedRecords
from vocable.corpus.transcription.recordings import check_script, transcribe
from vocable.corpus.transcription.transcripts import Transcripts, lone_turn
from vocable.data.config import AUTO, SpeechDataConfig
from vocable.data.problems import Orphan, Problem, Report, TooLong, Untranscribed
from vocable.data.records import Record, Turn
from vocable.errors import UserError
from vocable.ranks import Ranks, worker_count

MIN_CLIP_SECONDS = 0.02
_CHUNK_RECORDS = 128
_COUNTED_RECORDS = 20_000
"""So many are read ahead, for the progress bar to know its end."""

Scanned = ScannedRecord | Problem


class _TooLongError(UserError):
    pass


def _scan_turn(turn: Turn, max_seconds: float, can_split: bool) -> tuple[tuple[ScannedClip, ...], list[str]]:
    spans, seconds = [], 0.0
    for clip in turn.clips:
        spans.append(decode_if_short(clip, max_seconds + 1e-6 - seconds))
        seconds += spans[-1][1]
    if any(samples is None for *_, samples in spans):
        fix = "Set data.transcribe=openai/whisper-base to split it at pauses," if can_split else "Split the turn,"
        raise _TooLongError(
            f"{turn.clips[0]} is {seconds:.1f} s, over data.max_seconds={max_seconds:g}. "
            f"{fix} or raise data.max_seconds."
        )
    warnings: list[str] = []
    clips, sounding = [], 0.0
    for clip, _, rate, samples in spans:
        assert samples is not None
        if (length := len(samples) / rate) < MIN_CLIP_SECONDS:
            raise UserError(f"{clip} is only {length * 1000:.0f} ms long. Replace the file or remove the record.")
        signs, seconds_of_sound = inspect_audio(samples, rate)
        warnings, sounding = warnings + [f"{clip} {warning}" for warning in signs], sounding + seconds_of_sound
        clips.append(ScannedClip(replace(clip, data=None), content_hash(clip), length, rate, levels_of(samples, rate)))
    if sounding and turn.text and (warning := speaking_rate_warning(turn.text, seconds, sounding)):
        warnings.append(warning)
    return tuple(clips), warnings


def _check_names(record: Record) -> None:
    for name in (record.where, *(str(clip.path) for turn in record.turns for clip in turn.clips)):
        if not name.isascii() and any("\ud800" <= symbol <= "\udfff" for symbol in name):
            raise UserError(f"the name {name!a} is not valid Unicode. Rename the file or its folder.")


def _problem(severity: Literal["error", "warning"], where: str, message: str) -> Problem:
    """Printable whatever a file's name holds, and with that name said once."""
    if message.startswith(f"{where} "):
        message = "the file" + message.removeprefix(where)
    return Problem(severity, *(text.encode(errors="backslashreplace").decode() for text in (where, message)))


def _waiting(kind: type[Untranscribed], record: Record, message: str) -> Untranscribed:
    """Without its audio or its row, as many may wait."""
    _check_names(record)
    turn = record.turns[0]
    light = Record(record.where, (replace(turn, clips=(replace(turn.clips[0], data=None),)),))
    return kind("error", record.where, _problem("error", record.where, message).message, light)


def _scan_item(item: Record | Problem, max_seconds: float) -> list[Scanned]:
    try:
        if isinstance(item, Untranscribed):  # If its audio is broken too, a transcript would be no cure.
            clip, seconds, _ = span_of(item.record.turns[0].clips[0])
            decode(clip if seconds <= max_seconds else replace(clip, duration=1.0))
            return [_waiting(Untranscribed if seconds <= max_seconds else TooLong, item.record, item.message)]
        if isinstance(item, Problem):
            return [type(item)(**vars(_problem(item.severity, item.where, item.message)))]
        _check_names(item)
        if not any(turn.target and turn.clips for turn in item.turns):
            raise UserError("nothing to learn: no turn has audio and a true training_mask.")
        results = [_scan_turn(turn, max_seconds, lone_turn(item) is not None) for turn in item.turns]
    except UserError as error:
        if isinstance(error, _TooLongError) and (record := lone_turn(item)):
            return [_waiting(TooLong, record, str(error))]
        return [_problem("error", item.where, str(error))]
    clips = tuple(scanned_clip for scanned_clip, _ in results)
    turns = (
        replace(turn, clips=tuple(clip.clip for clip in scanned_clip), target=turn.target and bool(turn.text))
        for turn, scanned_clip in zip(item.turns, clips, strict=True)
    )
    warnings = [_problem("warning", item.where, warning) for _, clip_warnings in results for warning in clip_warnings]
    for number, turn in enumerate(item.turns, 1):
        if turn.target and not turn.text:
            fault = f"message {number} has no text, so its audio is context, and is not learnt."
            warnings.append(_problem("warning", item.where, f"{fault} Give its transcript, or a false training_mask."))
    return [ScannedRecord(Record(item.where, tuple(turns)), clips), *warnings]


def _counted(items: Iterable[Record | Problem]) -> tuple[Iterator[Record | Problem], int | None]:
    """`items`, and their number if they are few enough to hold. Records that carry their audio are not."""
    rest, ahead = iter(items), []
    for item in rest:
        ahead.append(item)
        record = item.record if isinstance(item, Untranscribed) else item
        if isinstance(record, Record):
            if len(ahead) > _COUNTED_RECORDS or any(clip.data for turn in record.turns for clip in turn.clips):
                return chain(iter(ahead), rest), None
            ahead[-1] = Record(record.where, record.turns) if record is item else item  # Its row may be large.
    return iter(ahead), len(ahead)


def scan_records(
    items: Iterable[Record | Problem], config: SpeechDataConfig, ranks: Ranks | None = None
) -> Iterator[Scanned]:
    """In order. Ranks and their threads share the decoding, and every rank gets all of the results."""
    ranks, (rest, total), done = ranks or Ranks(), _counted(items), 0
    with ThreadPoolExecutor(worker_count()) as pool, progress("Checking records", total) as update:

        def scan_share(chunk: Sequence[Record | Problem]) -> list[list[Scanned]]:
            return list(pool.map(partial(_scan_item, max_seconds=config.max_seconds), chunk[ranks.rank :: ranks.size]))

        while chunk := list(islice(rest, max(_CHUNK_RECORDS, 16 * ranks.size))):
            shares = ranks.each(partial(scan_share, chunk))
            for index in range(len(chunk)):
                yield from shares[index % ranks.size][index // ranks.size]
            update(done := done + len(chunk))


def scan(
    data: str, config: SpeechDataConfig, ranks: Ranks | None = None, reading: Reading | None = None
) -> Iterator[Scanned]:
    """Recordings that need Whisper wait until all others are done, and their parts come last."""
    ranks, reading, transcripts = ranks or Ranks(), reading or Reading(), Transcripts(data)
    if config.script is not None:
        check_script(Path(config.script).expanduser())
    items = transcripts.pending(
        read_speech(data, config.columns, config.encoding, reading, config.max_seconds, config.audio_cache)
    )
    waiting, orphans, has_texts = list[Untranscribed](), list[Orphan](), False
    for item in scan_records(items, config, ranks):
        is_asked = config.transcribe != AUTO or config.script is not None
        may_transcribe = config.transcribe is not None and (is_asked or reading.is_of_files)
        if isinstance(item, Untranscribed) and may_transcribe:
            waiting.append(item)
        elif isinstance(item, Orphan) and may_transcribe:
            orphans.append(item)
        else:
            has_texts |= isinstance(item, ScannedRecord)
            yield item
    live = transcripts.live
    if waiting or orphans or (config.script and transcripts.transcribed):
        outcome = ranks.first(lambda: transcribe(waiting, orphans, has_texts, config, transcripts))
        yield from outcome.problems
        live = outcome.live
    elif config.script and not live and config.train in (None, data):
        yield Problem("warning", config.script, "the script is not used, as every recording has a transcript.")
    yield from scan_records(transcripts.lines(live), config, ranks)


def collect(
    data: str, config: SpeechDataConfig, report: Report, ranks: Ranks | None = None, reading: Reading | None = None
) -> ScannedRecords:
    """The usable records. Each problem goes to `report`.

    How the data is understood is printed as soon as it is known, unless the caller gives a `reading` to show itself.
    """
    records, shown, reading = ScannedRecords(), reading is not None, reading or Reading(report)

    def show() -> None:
        note("\n  ".join([f"The data in {data}:", *preview_lines(preview(reading, records))]))

    for item in scan(data, config, ranks, reading):
        if isinstance(item, Problem):
            report(item)
            continue
        records.append(item)
        if len(records) == FIRST_RECORDS and not shown:
            show()
    if len(records) < FIRST_RECORDS and not shown:
        show()
    for problem in records.duplicates():
        report(problem)
    return records
