"""Scoring speech: word error rate by ASR, speaker similarity, and how natural it sounds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vocable.audio import waveform
from vocable.console import warn
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.errors import UserError
from vocable.metrics.mos import Naturalness
from vocable.metrics.speaker import SpeakerVerifier
from vocable.metrics.wer import word_error_rate
from vocable.metrics.whisper import Transcriber
from vocable.speech.codecs.base import Codec
from vocable.text.front_end import FrontEnd
from vocable.tts.config import MODEL_LANGUAGE, ListenConfig

WER, SIMILARITY, MOS = "wer", "speaker_similarity", "mos"
REAL, CODEC = "real", "codec"

Clips = Sequence[np.ndarray]


def recording(turn: StoredTurn, sample_rate: int) -> np.ndarray:
    if not (clips := turn.recordings()):
        raise UserError("The store does not lead to its recordings.")
    return np.concatenate([waveform.load(clip, sample_rate) for clip in clips])


def reference_clips(turns: Sequence[StoredTurn], corpus: SpeechCorpus, codec: Codec) -> dict[str, Clips]:
    """Each turn's round trip through the codec, and its recording, if those are still there."""
    if not all(turn.clips for turn in turns):  # The prompts of rows that came as tokens.
        return {}
    sets: dict[str, Clips] = {CODEC: [codec.decode(corpus.codes(turn)) for turn in turns]}
    try:
        sets[REAL] = [recording(turn, codec.sample_rate) for turn in turns]
    except UserError as error:
        warn(f"The real recordings are left out, and so are wer_real and {SIMILARITY}. {error}")
    if codec.is_lossless and REAL in sets:
        del sets[CODEC]
    return sets


@dataclass(frozen=True)
class Hearing:
    """What was found of each clip. A list is empty if its model was not asked for."""

    clips: Clips
    sample_rate: int
    turns: Sequence[StoredTurn]
    transcripts: Sequence[str]
    similarities: Sequence[float]


class SpeechScorer:
    """The models that `config` names, loaded."""

    def __init__(self, config: ListenConfig, device: torch.device, front_end: FrontEnd, mos: bool = False) -> None:
        chosen_language = None if config.language == MODEL_LANGUAGE else config.language
        self._front_end = front_end
        self._language = front_end.language if config.language == MODEL_LANGUAGE else chosen_language
        self._transcriber = Transcriber(config.asr, device, chosen_language) if config.asr else None
        self._verifier = SpeakerVerifier(config.speaker_model, device) if config.speaker_model else None
        self._naturalness = Naturalness(device) if mos else None

    def transcribe(self, clips: Clips, languages: Sequence[str | None], sample_rate: int) -> list[str]:
        """`languages` are the records' own."""
        if self._transcriber is None:
            return []
        return self._transcriber.transcribe(
            clips, sample_rate, [clip_language or self._language for clip_language in languages]
        )

    def error_rate(self, turns: Sequence[StoredTurn], transcripts: Sequence[str]) -> float:
        """A turn's text has been through the model's lexicon, so what is heard goes through it too."""
        front_end = self._front_end
        languages = [turn.language or self._language or front_end.language for turn in turns]
        heard = list(map(front_end.transcript, transcripts, languages)) if front_end.lexicon else transcripts
        return word_error_rate([turn.text for turn in turns], heard, languages, front_end.tags)

    def hear(self, clips: Clips, turns: Sequence[StoredTurn], real: Clips | None, sample_rate: int) -> Hearing:
        """`clips` should say `turns` in the voices of `real`."""
        similarities = []
        if self._verifier and real is not None and clips is not real:
            pairs = zip(clips, real, strict=True)
            similarities = [self._verifier.similarity([clip], [reference], sample_rate) for clip, reference in pairs]
        transcripts = self.transcribe(clips, [turn.language for turn in turns], sample_rate)
        return Hearing(clips, sample_rate, turns, transcripts, similarities)

    def scores(self, hearing: Hearing, chosen: Sequence[int] | None = None) -> dict[str, float]:
        """Over the `chosen` clips, or all."""
        chosen = range(len(hearing.clips)) if chosen is None else chosen
        scores = {}
        if hearing.transcripts:
            scores[WER] = self.error_rate([hearing.turns[n] for n in chosen], [hearing.transcripts[n] for n in chosen])
        if hearing.similarities:
            scores[SIMILARITY] = float(np.mean([hearing.similarities[n] for n in chosen]))
        if self._naturalness:
            scores[MOS] = self._naturalness.score([hearing.clips[n] for n in chosen], hearing.sample_rate)
        return scores
