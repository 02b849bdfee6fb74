"""`check` for speech: a summary of the data and each of its problems. It loads a model only on request."""

import bisect
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.audio.waveform import AudioPreprocessing, write_wav
from vocable.corpus.curation.dnsmos import Dnsmos
from vocable.corpus.curation.turns import spoken_turns
from vocable.corpus.language import corpus_language, language_warnings
from vocable.corpus.manifests import check_writable, write_manifest
from vocable.corpus.prepare import SHORTFALL_SECONDS
from vocable.corpus.prepared import KIND, SpeechCorpus
from vocable.corpus.preview import preview
from vocable.corpus.readers.source import Reading
from vocable.corpus.scan import collect
from vocable.corpus.scanned import ScannedRecords
from vocable.corpus.screening.verdict import screen
from vocable.corpus.sufficiency import sufficiency
from vocable.data.config import CheckConfig, SpeechDataConfig
from vocable.data.problems import Problem
from vocable.data.records import DEFAULT_SPEAKER
from vocable.data.store import Store, is_store
from vocable.errors import UserError
from vocable.speech.codecs.base import Codec, saved_codec
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.languages import ENGLISH, language_tag

if TYPE_CHECKING:
    from vocable.corpus.curation.findings import Finding

_ROUND_TRIPS = 4
_MEASURING_RATE = 24000
_EDGES = (1, 2, 4, 8, 15, 30)
_BINS = (f"under {_EDGES[0]} s", *(f"{low}-{high} s" for low, high in pairwise(_EDGES)), f"{_EDGES[-1]} s and over")


def write_round_trips(
    records: ScannedRecords, codec: Codec, preprocessing: AudioPreprocessing, folder: Path
) -> list[str]:
    """A few evenly spaced clips as the codec gets them and as it gives them back. No model will sound better."""
    written = []
    spaced = islice(records, 0, None, max(1, len(records) // _ROUND_TRIPS))
    for scanned in islice(spaced, _ROUND_TRIPS):
        _, clip = next(scanned.targets())
        waveform = preprocessing.load(clip.clip, codec.sample_rate)
        for kind, audio in (("original", waveform), (codec.name, codec.decode(codec.encode([waveform])[0]))):
            path = folder / f"{clip.clip.path.stem[:80]}-{clip.content.hex()[:8]}-{kind}.wav"
            write_wav(path, audio, codec.sample_rate)
            written.append(str(path))
    return written


def _summary(records: int, turns: Iterable[tuple[str, float]]) -> dict[str, Any]:
    """`turns` are (speaker, seconds). Speakers and lengths count turns."""
    speakers: Counter[str] = Counter()
    lengths, total = dict.fromkeys(_BINS, 0), 0.0
    for speaker, seconds in turns:
        speakers[speaker] += 1
        lengths[_BINS[bisect.bisect(_EDGES, seconds)]] += seconds > 0
        total += seconds
    counts = {"speakers": dict(speakers.most_common()), "lengths": lengths}
    return {"records": records, "seconds": total, "hours": total / 3600, **counts}


def _alike_speakers(data: str, speakers: Collection[str]) -> Iterator[Problem]:
    """Names are kept as they are written, so a slip of the keyboard makes a second voice."""
    first: dict[str, str] = {}
    if DEFAULT_SPEAKER in speakers and sum(map(str.isdigit, speakers)) == 1 < len(speakers):
        fault = f'records that name no speaker are learned as a voice of their own, "{DEFAULT_SPEAKER}". Name theirs.'
        yield Problem("warning", data, fault)
    for name in speakers:
        if (other := first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            fault = f'the speakers "{other}" and "{name}" are learned as two voices. If they are one, use one spelling.'
            yield Problem("warning", data, fault)


def _shortened(corpus: SpeechCorpus, frame_rate: float) -> Iterator[Problem]:
    """The first release read only the start of some MP3 files."""
    for record in corpus:
        for turn in record.turns:
            is_mp3 = any(str(clip["path"]).lower().endswith(".mp3") for clip in turn.clips)
            clips = turn.recordings() if is_mp3 else []
            seconds = sum(len(corpus.preprocessing.load(clip, _MEASURING_RATE)) for clip in clips) / _MEASURING_RATE
            if turn.frames / frame_rate < seconds - SHORTFALL_SECONDS:
                fault = f"its codes hold only {turn.frames / frame_rate:.1f} s of the {seconds:.1f} s of {clips[0]}."
                yield Problem("error", record.where, f"{fault} Run `vocable prepare` again, with a new --out.")
                break


def _check_store(folder: Path) -> dict[str, Any]:
    corpus, store = SpeechCorpus(folder, verify=False), Store(folder, KIND)
    sound = store.intact_shards()
    fault = "its codes are missing or damaged. Run `vocable prepare` again to mend the store."
    problems = [
        Problem("error", record.where, fault)
        for record in corpus
        if any(clip["shard"] not in sound for turn in record.turns for clip in turn.clips)
    ]
    if not (frame_rate := store.metadata.get("frame_rate")):
        raise UserError(f"{folder} does not state its frame rate. Run `vocable prepare` again to mend the store.")
    problems = problems or list(_shortened(corpus, frame_rate))
    turns = ((turn.speaker, turn.frames / frame_rate) for record in corpus for turn in record.turns)
    codec = {"codec": (saved_codec(folder) or {}).get("name"), "codebooks": corpus.codebooks, "frame_rate": frame_rate}
    return {**_summary(len(corpus) - len(problems), turns), **codec, "problems": [vars(item) for item in problems]}


def check_speech(
    data: str,
    config: SpeechDataConfig,
    manifest: Path | None,
    wanted: CheckConfig | None = None,
    codec_for: Callable[[ScannedRecords], Codec] | None = None,
    front_end: FrontEnd | None = None,
    reads_phonemes: bool = False,
    needed_seconds: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """`config.valid` is checked too, and compared with `data`.

    `codec_for` is called for round trips only. `front_end` turns the texts into what `wanted.quality` listens for.
    With `needed_seconds`, the least speech that the recipe accepts and advises, it says whether the data is enough.
    """
    wanted = wanted or CheckConfig()
    if is_store(data):
        if manifest is not None or wanted != CheckConfig():
            fix = "For --manifest, --report or check.*, give the audio."
            raise UserError(f"{data} is a store, which holds no audio. {fix}")
        return _check_store(Path(data).expanduser())
    if wanted.exclude and not (wanted.quality and manifest):
        raise UserError("check.exclude leaves clips out of a manifest. Give check.quality=true and --manifest too.")
    if manifest is not None:
        check_writable(manifest)
    if page := Path(wanted.report).expanduser() if wanted.report is not None else None:
        from vocable.corpus.curation.report import check_report_path, write_check_report

        check_report_path(page, [data, config.valid], manifest)
    predictor = Dnsmos() if wanted.quality else None
    findings: list[Finding] = []
    problems: list[Problem] = []
    reading = Reading(problems.append)
    records = collect(data, config, problems.append, reading=reading)
    screening = screen(data, records, config, reads_phonemes)
    rates: Counter[int] = Counter()

    def turns() -> Iterable[tuple[str, float]]:
        for scanned in records:
            rates.update(clip.sample_rate for clip in scanned.all_clips())
            for turn, clips in zip(scanned.record.turns, scanned.clips, strict=True):
                yield turn.speaker, sum(clip.seconds for clip in clips)

    report = preview(reading, records) | _summary(len(records), turns())
    report["sample_rates"] = {str(rate): rates[rate] for rate in sorted(rates)}
    problems += _alike_speakers(data, report["speakers"])
    if config.valid and not is_store(config.valid):
        valid = collect(config.valid, config, problems.append)
        problems += records.overlap(valid)
        problems += screen(config.valid, valid, config, reads_phonemes).problems()
        report["valid_records"] = len(valid)
    if not len(records):
        if all(problem.severity != "error" for problem in problems):
            problems.append(Problem("error", data, "there are no records. Add audio and its transcripts."))
    else:
        language = corpus_language(spoken_turns(records), config)
        report |= {"language": language_tag(language.code) or language.code} | (
            {"language_note": language.note} if language.note else {}
        )
        problems += language_warnings(data, records, language, reads_phonemes)
        if predictor:
            from vocable.corpus.curation.findings import curate

            front_end = front_end or FrontEnd(normalizer=NORMALIZER)
            is_found = language.note and language.code != ENGLISH
            in_language = config.model_copy(update={"language": language.code}) if is_found else config
            findings, general, report["quality"] = curate(data, records, in_language, front_end, predictor)
            problems += [*general, *(finding.problem for finding in findings)]
        doubted = {finding.turn.record for finding in findings}
        problems += [problem for place, problem in screening.left_out.items() if place not in doubted]
        problems += filter(None, [screening.refusal])
        report |= {"left_out": len(screening.left_out)} if screening.left_out else {}
        if manifest is not None:
            named = doubted | screening.left_out.keys() if wanted.exclude else set()
            write_manifest(manifest, (scanned.record for place, scanned in enumerate(records) if place not in named))
            report |= {"manifest": str(manifest)} | ({"excluded": len(named)} if wanted.exclude else {})
        if wanted.asr:
            from vocable.corpus.transcription.compare import compare_with_whisper

            report["wer"] = compare_with_whisper(records, wanted.asr, config.whisper_language, problems.append)
        if wanted.round_trips and codec_for:
            preprocessing = AudioPreprocessing.of(config)
            folder = Path(wanted.round_trips).expanduser()
            report["round_trips"] = write_round_trips(records, codec_for(records), preprocessing, folder)
        if needed_seconds and not screening.refusal:
            report["enough"] = sufficiency(screening.apply(records), language.code, reads_phonemes, *needed_seconds)
    if page:
        write_check_report(page, data, report, records, findings, problems)
        report["report"] = str(page)
    return {**report, "problems": [problem.summary() for problem in problems]}
