"""Scores of a speech model on data, beside those that bound them: the real recordings' and the codec's."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.config import nest, validate
from vocable.console import note, note_once, progress, warn
from vocable.corpus.prepared import SpeechCorpus, StoredRecord
from vocable.corpus.readers import read_speech
from vocable.corpus.readers.source import Reading
from vocable.data.config import SpeechDataConfig
from vocable.data.in_memory import Data, data_path
from vocable.data.record_table import OPTION, check_table, write_table
from vocable.data.records import Record, clip_from_fields
from vocable.data.sources import find_store
from vocable.errors import UserError
from vocable.files import check_output
from vocable.metrics.wer import error_unit
from vocable.nn.precision import by_dtype, decoding_dtype
from vocable.speaking.backend import END, Take
from vocable.speaking.outputs import check_replaceable, remember_generated
from vocable.tts.codec_backend import CodecBackend
from vocable.tts.config import SpeechEvaluateConfig
from vocable.tts.scoring import REAL, WER, Hearing, SpeechScorer, recording, reference_clips

_RATE = 16000
_CHUNK_RECORDS = 8


def _stored_columns(record: StoredRecord) -> dict[str, Any]:
    """What is known of a record that has no row of its own: one of a store, or of a folder of audio."""
    columns = {
        "audio": [str(clip_from_fields(clip)) for turn in record.turns for clip in turn.clips if clip["path"]],
        "text": [turn.text for turn in record.turns],
        "speaker": [turn.speaker for turn in record.turns],
        "language": [turn.language for turn in record.turns if turn.language],
    }
    stored = {name: values[0] if len(values) == 1 else values for name, values in columns.items() if values}
    return stored if "audio" in stored else {"record": record.where, **stored}


def own_columns(corpus: SpeechCorpus, data: str, config: SpeechDataConfig, table: Path) -> list[Mapping[str, Any]]:
    """Each record as the user wrote it. Refuses a `table` that is one of the files that the records came from."""
    rows: dict[str, Mapping[str, Any]] = {}
    with suppress(UserError):  # A store, or a recipe's own form of data. Any real fault has been reported by now.
        quiet = Reading(report=lambda problem: None)
        for record in read_speech(data, config.columns, config.encoding, quiet, config.max_seconds, config.audio_cache):
            if isinstance(record, Record):  # A place that holds several records does not tell them apart.
                rows[record.where] = {} if record.where in rows else record.columns
    written = list(SpeechCorpus(corpus.folder))  # `corpus` has the texts as they are spoken.
    files = {clip["path"] for record in written for turn in record.turns for clip in turn.clips}
    check_output(table, files | {record.where.rpartition(":")[0] or None for record in written}, OPTION)
    return [rows.get(record.where) or _stored_columns(record) for record in written]


def _heard(records: list[StoredRecord], scorer: SpeechScorer) -> Iterator[dict[str, Any]]:
    turns = [[turn for turn in record.turns if turn.target and turn.clips] for record in records]
    clips = []
    for record_turns in turns:
        try:
            clips += [recording(turn, _RATE) for turn in record_turns]
        except UserError as error:
            note_once(f"warning: A record whose recording cannot be read gets no wer. {error}")
            record_turns.clear()
    transcripts = iter(
        scorer.transcribe(clips, [turn.language for record_turns in turns for turn in record_turns], _RATE)
    )
    for record_turns in turns:
        heard = list(islice(transcripts, len(record_turns)))
        yield {WER: scorer.error_rate(record_turns, heard), "heard": " ".join(heard)}


def record_scores(
    corpus: SpeechCorpus, loss: Callable[[np.ndarray], float | None], scorer: SpeechScorer | None
) -> list[dict[str, Any]]:
    """Each record's `loss`; and with a `scorer`, what is `heard` in its recording, and the `wer` of that."""
    scores: list[dict[str, Any]] = []
    records = iter(corpus)
    with progress("Scoring each record", len(corpus)) as update:
        while chunk := list(islice(records, _CHUNK_RECORDS)):
            for heard in _heard(chunk, scorer) if scorer else [{WER: None, "heard": None}] * len(chunk):
                scores.append({"loss": loss(np.array([len(scores)])), **heard})
            update(len(scores))
    return scores


Losses = Callable[[Any, SpeechDataConfig, torch.dtype], dict[str, float]]
"""A model's losses on what its backend's `read_corpus` gives, or on some records of that, at a `decoding_dtype`."""


def stage_losses(backend: Any, make_stage: Callable[[Any, SpeechDataConfig], Any]) -> Losses:
    """Return the `Losses` of `backend.model`. `make_stage` makes a `SpeechStage` that validates on a corpus."""
    models = by_dtype(backend.model)
    return lambda corpus, data, dtype: make_stage(corpus, data).losses(models(dtype), backend.device)


def stop_rate(takes: Sequence[Take]) -> float:
    return sum(take.stop_reason == END for take in takes) / len(takes)


def _open_scorer(config: SpeechEvaluateConfig, backend: CodecBackend) -> tuple[SpeechScorer, SpeechEvaluateConfig]:
    """And `config`, less the default Whisper if that cannot be had."""
    try:
        return SpeechScorer(config, backend.device, backend.front_end, config.mos), config
    except UserError as error:
        if {"asr", "language"} & config.model_fields_set:
            raise
        config = config.model_copy(update={"asr": None})
        scorer = SpeechScorer(config, backend.device, backend.front_end, config.mos)
        warn(f"Word error rates are left out. Set asr= to a Whisper folder to get them.\n{error}")
        return scorer, config


def _speaker_rows(corpus: SpeechCorpus) -> dict[str, list[int]]:
    """Each speaker's records: those in which nobody else is trained on."""
    rows: dict[str, list[int]] = {}
    for number, record in enumerate(corpus):
        speakers = {turn.speaker for turn in record.turns if turn.target and turn.frames}
        for speaker in speakers:
            rows.setdefault(speaker, []).extend([number] * (len(speakers) == 1))
    return dict(sorted(rows.items()))


def _spoken_scores(
    backend: CodecBackend, corpus: SpeechCorpus, config: SpeechEvaluateConfig, scorer: SpeechScorer, by_speaker: bool
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the scores of the model's attempts at some records: over all of them, and `by_speaker`."""
    prompts, turns = backend.prompts(corpus, config.prompts, config.seed)
    if not prompts:
        return {}, {}
    takes = backend.synthesize_all(prompts, backend.config(config.generation))
    about: dict[str, Any] = {key: name for key in ("asr", "speaker_model") if (name := getattr(config, key))}
    hearings: dict[str, Hearing] = {}
    if judges := [*about.values(), *["Distill-MOS"] * config.mos]:
        references = reference_clips(turns, corpus, backend.codec)
        sets = {"": [take.audio for take in takes], **{f"_{kind}": clips for kind, clips in references.items()}}
        note(f"Listening to {len(turns) * len(sets)} clips with {' and '.join(judges)}.")
        for suffix, clips in sets.items():
            hearings[suffix] = scorer.hear(clips, turns, references.get(REAL), backend.sample_rate)

    def scores(chosen: Sequence[int]) -> dict[str, Any]:
        results: dict[str, Any] = {"prompts": len(chosen), "stop_rate": stop_rate([takes[n] for n in chosen])}
        for suffix, hearing in hearings.items():
            results |= {name + suffix: score for name, score in scorer.scores(hearing, chosen).items()}
        return results | ({"wer_unit": error_unit([turns[n].text for n in chosen])} if config.asr else {})

    speakers: dict[str, list[int]] = {}
    for number, turn in enumerate(turns if by_speaker else ()):
        speakers.setdefault(turn.speaker, []).append(number)
    return scores(range(len(turns))) | about, {speaker: scores(chosen) for speaker, chosen in speakers.items()}


def evaluate_speech(
    backend: CodecBackend,
    losses: Losses,
    data: Data,
    settings: Mapping[str, Any],
    per_record: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    config = validate(SpeechEvaluateConfig, nest(settings))
    path = find_store(data_path(data))
    dtype = decoding_dtype(getattr(backend.config(config.generation), "precision", "auto"), backend.device)
    stated = {"precision": "int8"} if dtype == torch.int8 else {}
    if table := None if per_record is None else Path(per_record).expanduser():
        check_table(table, path)
        check_replaceable(table, overwrite)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        corpus = backend.read_corpus(path, config.data, Path(scratch))
        if not isinstance(corpus, SpeechCorpus):
            if table:
                raise UserError(f"{path} holds rows of tokens, and {OPTION} needs recordings. Leave it out.")
            return {"records": len(corpus), **stated, **losses(corpus, config.data, dtype)}
        for speaker in corpus.speakers():
            backend.speaker(speaker)
        columns = own_columns(corpus, path, config.data, table) if table else []
        if config.prompts == 0:
            config = config.model_copy(update={"asr": config.asr if table else None, "speaker_model": None})
        scorer, config = _open_scorer(config, backend)
        result: dict[str, Any] = {"records": len(corpus), **stated, **losses(corpus, config.data, dtype)}

        def loss(rows: Any) -> float | None:
            try:
                return losses(corpus.select(np.asarray(rows)), config.data, dtype)["loss"] if len(rows) else None
            except UserError:  # None of them fits the model, as the pass over all has said.
                return None

        speakers = _speaker_rows(corpus)
        overall, spoken = _spoken_scores(backend, corpus, config, scorer, len(speakers) > 1)
        result |= overall
        if len(speakers) > 1:
            result["speakers"] = {
                speaker: {"records": len(rows), "loss": loss(rows), **spoken.get(speaker, {})}
                for speaker, rows in speakers.items()
            }
        if table:
            write_table(table, columns, record_scores(corpus, loss, scorer if config.asr else None))
            remember_generated(table)
            result["per_record"] = str(table)
        return result
