"""What a speech stage says at each evaluation, and how that is scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from vocable import hub
from vocable.console import note_once, warn
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.records import DEFAULT_SPEAKER
from vocable.engine.stage import Evaluation, Media, Sound
from vocable.errors import UserError
from vocable.metrics.wer import error_unit
from vocable.nn.host_memory import release_freed_memory
from vocable.reporting import REFERENCES
from vocable.speaking.backend import END, Take
from vocable.speaking.model_text import ReadingConfig
from vocable.text.front_end import FrontEnd
from vocable.tts.codec_backend import CodecBackend
from vocable.tts.config import ListenConfig, SpeechSettings
from vocable.tts.evaluation import stop_rate
from vocable.tts.final_scores import final_scores
from vocable.tts.scoring import CODEC, REAL, SIMILARITY, WER, Clips, SpeechScorer, reference_clips

STOP_RATE = "stop_rate"
MAXIMIZED = (STOP_RATE, SIMILARITY)

_LABELS = {REAL: "recording", CODEC: "round_trip"}
_PAUSE_SECONDS = 0.2


class Attempt(NamedTuple):
    """What the model made in place of a real turn."""

    turn: StoredTurn
    title: str
    audio: np.ndarray
    remark: str = ""


def _checked(config: ListenConfig, needs_wer: bool) -> ListenConfig:
    """Download and try the models now, so that a fault shows before training and not in its middle."""
    try:
        asr = config.asr and str(hub.fetch_weights(config.asr))
    except UserError as error:
        if needs_wer or config.asr != ListenConfig().asr:
            raise UserError(f"listen.asr: {error}") from error
        warn(f"Samples get no word error rate. Set listen.asr to a Whisper folder, or to null.\n{error}")
        asr = None
    speaker_model = config.speaker_model and str(hub.fetch_weights(config.speaker_model))
    checked = ListenConfig(asr=asr, language=config.language, speaker_model=speaker_model)
    SpeechScorer(checked, torch.device("cpu"), FrontEnd())
    return checked


def _title(speaker: str | None, text: str) -> str:
    return text if speaker in (None, DEFAULT_SPEAKER) else f"{speaker}: {text}"


def _remark(takes: Sequence[Take]) -> str:
    return next((f"Did not end ({take.stop_reason})." for take in takes if take.stop_reason != END), "")


def _clip_media(stem: str, clip: np.ndarray, rate: int, remark: str, heard: Sequence[str]) -> dict[str, Media]:
    """`heard` has the clip's transcript, if there is one."""
    caption = "\n".join([remark, *(f"Heard: {text}" for text in heard)]).strip()
    return {f"{stem}.wav": Sound(clip, rate), **({f"{stem}.txt": caption} if caption else {})}


def _read_sentence(sentence: str, backend: CodecBackend, seed: int) -> tuple[str, list[Take]]:
    """Its title, and a take of each part. It is the first speaker's, unless it starts with another's name."""
    voices = backend.voices()
    name, _, text = sentence.partition(":")
    speaker, text = (name, text.strip()) if name in voices and text.strip() else (next(iter(voices), None), sentence)
    request = backend.served_request(text, speaker, None, seed)
    parts = backend.text.parts(backend.wording(request), ReadingConfig(), backend.supports)
    prompts = [backend.part(request, part.spoken, None) for part in parts] or [request]
    return _title(speaker, text), backend.synthesize_all(prompts, backend.defaults)


class Samples:
    """The same prompts and seeds at each evaluation, beside the real recordings and the codec's round trip."""

    def __init__(self, settings: SpeechSettings | None = None) -> None:
        """With no `settings`, there are no samples."""
        self.count = settings.samples if settings else 0
        self.sentences = settings.test_sentences if settings else ()
        self.held_out = True
        """False where the samples are of training records, as there are no others. Their names then say so."""
        for sentence in self.sentences:
            try:
                FrontEnd().parts(sentence, None)
            except UserError as error:
                raise UserError(f"test_sentences: {sentence!r}: {error}") from None
        self._listen = ListenConfig(asr=None)
        if settings and (self.count or self.sentences):
            key = {WER: "asr", SIMILARITY: "speaker_model"}.get(settings.train.selected or "")
            if key and getattr(settings.listen, key) is None:
                raise UserError(f"train.select={settings.train.select} needs a model. Name one with listen.{key}.")
            self._listen = _checked(settings.listen, settings.train.selected == WER)
        self._references: dict[str, tuple[dict[str, Clips], Evaluation]] = {}

    @property
    def listening_scores(self) -> tuple[str, ...]:
        """The names of what `compare` reports, besides the bounds, which never change."""
        names = (WER,) * bool(self._listen.asr) + (SIMILARITY,) * bool(self._listen.speaker_model)
        return names if self.count else ()

    @property
    def scores(self) -> tuple[str, ...]:
        """The same for `speak`."""
        return (STOP_RATE, *self.listening_scores) if self.count else ()

    def _scorer(self, backend: CodecBackend) -> SpeechScorer:
        """Loaded anew each time, so that its models hold none of the device's memory during training."""
        release_freed_memory()
        return SpeechScorer(self._listen, backend.device, backend.front_end)

    def _speak_sentences(self, backend: CodecBackend) -> dict[str, Media]:
        """The user's own. They have no recording, and count in no score."""
        media: dict[str, Media] = {}
        scorer, rate = self._scorer(backend), backend.sample_rate
        for number, sentence in enumerate(self.sentences):
            try:
                title, takes = _read_sentence(sentence, backend, number)
            except UserError as error:
                note_once(f"warning: The test sentence {sentence!r} is left out. {error}")
                continue
            pause = np.zeros(round(_PAUSE_SECONDS * rate), np.float32)
            clip = np.concatenate([sound for take in takes for sound in (pause, take.audio)][1:])
            with torch.autocast(backend.device.type, enabled=False):
                heard = scorer.transcribe([clip], [None], rate)
            media[f"{REFERENCES}/sentence-{number}.txt"] = title
            media |= _clip_media(f"sentence-{number}", clip, rate, _remark(takes), heard)
        return media

    def speak(self, backend: CodecBackend, corpus: SpeechCorpus) -> Evaluation:
        media = self._speak_sentences(backend) if self.sentences else {}
        prompts, turns = backend.prompts(corpus, self.count, 0)
        takes = backend.synthesize_all(prompts, backend.defaults)
        if not takes:
            return Evaluation({}, media)
        attempts = [
            Attempt(turn, _title(prompt.speaker, prompt.text), take.audio, _remark([take]))
            for prompt, turn, take in zip(prompts, turns, takes, strict=True)
        ]
        result = self.compare("sample", attempts, corpus, backend)
        return Evaluation({STOP_RATE: stop_rate(takes), **result.scores}, {**media, **result.media})

    def final_scores(self, backend: CodecBackend, corpus: SpeechCorpus) -> dict[str, float]:
        """Return the word error rate over many more records than the samples."""
        return final_scores(backend, corpus, self._scorer(backend))

    def compare(
        self, name: str, attempts: Sequence[Attempt], corpus: SpeechCorpus, backend: CodecBackend
    ) -> Evaluation:
        """Media called `name`-0 and so on, and their scores. A `name` must always come with the same turns."""
        scorer, rate = self._scorer(backend), backend.sample_rate
        turns = [attempt.turn for attempt in attempts]
        name = name if self.held_out else f"train-{name}"

        def judge(clips: Clips, real: Clips | None, stem: str, remarks: Sequence[str]) -> Evaluation:
            with torch.autocast(backend.device.type, enabled=False):  # As in `vocable evaluate`.
                hearing = scorer.hear(clips, turns, real, rate)
            media: dict[str, Media] = {}
            for index, (clip, remark) in enumerate(zip(clips, remarks, strict=True)):
                media |= _clip_media(stem.format(index), clip, rate, remark, hearing.transcripts[index : index + 1])
            return Evaluation(scorer.scores(hearing), media)

        if name not in self._references:
            if not self.held_out:
                note_once("No speech is held out, so the samples are of training records: their scores are too good.")
            if self._listen.asr and error_unit([turn.text for turn in turns]) != "word":
                note_once("In scripts that put no spaces between words, wer counts characters.")
            references = reference_clips(turns, corpus, backend.codec)
            scores: dict[str, float] = {}
            media: dict[str, Media] = {
                f"{REFERENCES}/{name}-{n}.txt": attempt.title for n, attempt in enumerate(attempts)
            }
            for kind, clips in references.items():
                bound = judge(
                    clips, references.get(REAL), f"{REFERENCES}/{name}-{{}}.{_LABELS[kind]}", [""] * len(clips)
                )
                scores |= {f"{score}_{kind}": value for score, value in bound.scores.items()}
                media |= bound.media
            self._references[name] = references, Evaluation(scores, media)
        references, fixed = self._references[name]
        clips, remarks = [attempt.audio for attempt in attempts], [attempt.remark for attempt in attempts]
        evaluation = judge(clips, references.get(REAL), f"{name}-{{}}", remarks)
        return Evaluation({**evaluation.scores, **fixed.scores}, {**fixed.media, **evaluation.media})
