"""Reading texts aloud: a prompt for each part, and the takes joined, with their pauses and word times."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vocable import console
from vocable.audio.encoding import fade_in, finite
from vocable.errors import CutOffError, UserError
from vocable.speaking.backend import BATCH_SIZE, END, Backend, Prompt, Take, Word
from vocable.speaking.breaks import speech_span, with_breaks
from vocable.speaking.model_text import ModelText, ReadingConfig, ScriptPart, size_of
from vocable.speaking.request import Prompter
from vocable.speaking.results import Part, Speech, summary_of

_PAUSE_SECONDS = {None: 0.0, "clause": 0.2, "sentence": 0.2, "paragraph": 0.7}
_UNKNOWN_WORDS = ScriptPart((), "paragraph")
"""The one part of an instruction that does not say which of its words are to be spoken."""
_TIME_LIMITS = ("max_seconds", "units_unfinished")
_FAULTS_NAMED = 5


class Asr(NamedTuple):
    """A speech recogniser, and the score of its transcripts."""

    transcribe: Callable[[Sequence[np.ndarray], int], list[str]]
    """It takes waveforms and their sample rate."""
    word_error_rate: Callable[[Sequence[str], Sequence[str], str | None, tuple[str, ...]], float]
    """It takes references, transcripts, their language, and the tags to leave out."""


OpenAsr = Callable[[str, str | None], Asr]
"""It takes a model's name and a language."""


@dataclass(frozen=True)
class Reader:
    """A model with its settings, checked."""

    backend: Backend
    prompter: Prompter
    config: Any
    """The backend's `generate` section."""
    options: ReadingConfig
    text: ModelText
    asr_language: str | None
    asr: Asr | None
    """The ASR model that checks each part."""

    def is_cut_off(self, stop_reason: str) -> bool:
        """Whether speech stopped at a limit that the user did not set."""
        if stop_reason in _TIME_LIMITS:
            return getattr(self.config, "max_seconds", None) is None
        return stop_reason == "context_full"

    def fault(self, take: Take, wer: float | None) -> str | None:
        """Say what is wrong with a take, if anything is."""
        if take.stop_reason != END:
            seconds = len(take.audio) / self.backend.sample_rate
            return (
                f"did not end by itself ({take.stop_reason}, after {seconds:.1f} s). "
                "Try another seed, a shorter part_length or a larger max_seconds."
            )
        if wer is not None and wer > self.options.max_wer:
            return f"has a word error rate of {wer:.0%} at best. Try another seed or more retries."
        return None


class Passage(NamedTuple):
    """One part of the text, spoken: the audio with the pause before it, and what `Reading.resume` takes."""

    audio: np.ndarray
    progress: dict[str, Any]


class _Counts(NamedTuple):
    passages: int = 0
    samples: int = 0
    parts: int = 0
    words: int = 0


def _written_words(part: ScriptPart, spoken: Sequence[Word], offset: float) -> Iterator[Word]:
    """Time the user's words, `offset` seconds later: "$4.50" lasts as long as "four dollars fifty cents"."""
    assert len(spoken) == len(part.spoken.split()), "a backend times each word of its prompt"
    first = 0
    for word in part.words:
        last = first + len(word.spoken.split()) - 1
        start = float(spoken[first].start) + offset
        end = float(spoken[last].end) + offset
        yield Word(word.written, round(start, 3), round(end, 3))
        first = last + 1


class Reading:
    """One request on its way: `prompt` says what to speak next, and `judge` is told what came of it.

    Batches and streams both go through it, so they sound the same. It keeps every take: `RetryingReading` does not.
    """

    def __init__(self, reader: Reader, request: Prompt, name: str = "", arriving: bool = False) -> None:
        """If its text is `arriving`, the request has none, and an `ArrivingText` brings it."""
        self.reader = reader
        self.request = request
        self.name = name
        self.arriving = arriving
        self.rate = reader.backend.sample_rate
        self.wording = reader.prompter.wording(request)
        self.script: list[ScriptPart] = []
        self.text_bytes = 0
        self.final_break: float | None = None
        """Seconds of a break that arrived after the last part had been spoken."""
        self.passages = 0
        """The number of the script's parts that have been spoken."""
        self.samples = 0
        self.parts: list[Part] = []
        self.words: list[Word] = []
        self._spans: list[Word] = []
        """`words`, with one that runs over two parts still in pieces."""
        self._sounds: list[np.ndarray] = []
        """The audio of the passage that is under way."""
        self._handed_out = _Counts()
        self._silent_tail = 0
        """The samples of silence that the last part ended with, if it was spoken before a break was known to follow."""
        self.voice_prompt: tuple[str, Take] | None = None
        """The text and the take whose voice the later parts continue."""

        if (reader.asr or arriving) and not self.wording.is_divisible:
            need = "A text that arrives in pieces" if arriving else "asr"
            raise UserError(f"{need} needs known words. Put them in double quotes, and give no speech prompt.")
        if not arriving:
            self.extend(reader.text.parts(self.wording, reader.options, reader.backend.supports) or [_UNKNOWN_WORDS])

    def extend(self, parts: Sequence[ScriptPart]) -> None:
        for speaker in dict.fromkeys(part.speaker for part in parts if part.speaker):
            self.reader.prompter.with_speaker(self.request, speaker)  # It refuses an unknown one.
        self.script += parts
        self.text_bytes += sum(map(size_of, parts))

    @property
    def done(self) -> bool:
        """Whether all of the text that is known so far has been spoken."""
        return self.passages >= len(self.script)

    def next_part(self) -> ScriptPart:
        return self.script[self.passages]

    def attempt_key(self) -> tuple[int, ...]:
        """Return what tells this attempt at the part from others, for its seed."""
        return (0,)

    def prompt(self) -> Prompt:
        reader = self.reader
        part = self.next_part()
        prompt = self.request
        if part.speaker:
            prompt = reader.prompter.with_speaker(prompt, part.speaker)
        if part.words:
            prompt = reader.prompter.part(prompt, part.spoken, None if part.speaker else self.voice_prompt)
        if part.delivery:
            prompt = replace(prompt, delivery=part.spoken_delivery())
        if reader.options.language and reader.text.front_end.phonemes:
            prompt = replace(prompt, language=reader.text.front_end.language)
        key = (self.passages, *self.attempt_key())
        seed = int(np.random.default_rng([prompt.seed, *key]).integers(2**63)) if any(key) else prompt.seed
        return replace(prompt, seed=seed)

    def _break(self, seconds: float) -> np.ndarray:
        return np.zeros(max(round(seconds * self.rate) - self._silent_tail, 0), np.float32)

    def pause(self) -> np.ndarray:
        """Return the silence that comes before the next part."""
        part = self.next_part()
        if part.break_before is not None:
            return self._break(part.break_before)
        return np.zeros(round(_PAUSE_SECONDS[part.follows] * self.rate), np.float32)

    def judge(self, take: Take, sent: bool = False) -> Take | None:
        """Return the take as it is heard, or None if its part is to be tried again. One that was `sent` is kept."""
        finite(take.audio)
        heard = self.accept(take)
        self.passages += 1
        return heard

    def accept(self, take: Take, attempts: int = 1, wer: float | None = None) -> Take:
        """Add a take of the next part to the speech, and return it as it is heard."""
        part = self.next_part()
        fault = self.reader.fault(take, wer)
        if fault and not self.reader.is_cut_off(take.stop_reason):
            console.warn(f"{self._place(len(self.parts))} {fault}")
        if part.has_breaks:
            take = with_breaks(take, self.rate, part.break_before is not None, part.break_after, part.spoken_delivery())
        else:
            take = replace(take, audio=fade_in(take.audio, self.rate))
        start = self.samples + len(self.pause())
        self.samples = start + len(take.audio)
        if self.arriving:
            self._silent_tail = len(take.audio) - speech_span(take, self.rate)[1]
        if part.words and take.words:
            self._add_words(_written_words(part, take.words, start / self.rate))
        written = part.written if part.words else self.request.text
        spoken = part.spoken if part.words else self.request.text
        self.parts.append(Part(written, len(take.audio) / self.rate, take.stop_reason, attempts, wer, spoken))
        return take

    def _add_words(self, spans: Iterable[Word]) -> None:
        for span in spans:
            self._spans.append(span)
            if span.text:
                self.words.append(span)
            elif self.words:
                self.words[-1] = self.words[-1]._replace(end=span.end)

    def keep(self, take: Take) -> Passage | None:
        """Judge a take that has gone nowhere yet, and return the passage that it completes."""
        pause = self.pause()
        passages = self.passages
        if heard := self.judge(take):
            self._sounds += [pause, heard.audio]
        return self._hand_out() if self.passages > passages else None

    def closing_silence(self) -> Passage | None:
        """Return the `final_break`, once."""
        if self.final_break is None:
            return None
        silence = self._break(self.final_break)
        self.final_break = None
        self.samples += len(silence)
        if not len(silence):
            return None
        self._sounds.append(silence)
        return self._hand_out()

    def _counts(self) -> _Counts:
        return _Counts(self.passages, self.samples, len(self.parts), len(self._spans))

    def _hand_out(self) -> Passage:
        passage = Passage(np.concatenate(self._sounds), self.progress(self._handed_out))
        self._sounds = []
        self._handed_out = self._counts()
        return passage

    def progress(self, since: _Counts | None = None) -> dict[str, Any]:
        """Return what has been spoken, as JSON."""
        since = since or _Counts()
        return {
            "passages": self.passages - since.passages,
            "samples": self.samples - since.samples,
            "parts": [asdict(part) for part in self.parts[since.parts :]],
            "words": self._spans[since.words :],
        }

    def resume(self, progress: Mapping[str, Any]) -> None:
        """Skip what an earlier reading of the same request has spoken."""
        self.passages += progress["passages"]
        self.samples += progress["samples"]
        self.parts += [Part(**part) for part in progress["parts"]]
        self._add_words(Word(*word) for word in progress["words"])
        self._handed_out = self._counts()

    @property
    def stop_reason(self) -> str:
        return next((part.stop_reason for part in self.parts if part.stop_reason != END), END)

    def _place(self, index: int) -> str:
        several = len(self.script) > 1 or len(self.parts) > 1
        return (f"part {index + 1} of " if several else "") + (self.name or "the speech")

    def cut_offs(self) -> list[str]:
        return [
            f"{self._place(index)} ({part.stop_reason}, after {part.seconds:.1f} s)"
            for index, part in enumerate(self.parts)
            if self.reader.is_cut_off(part.stop_reason)
        ]

    def _skip_reason(self, speakers: set[str | None]) -> str | None:
        """Say why the speech is no example to train on."""
        if not self.wording.is_divisible:
            return "its words are not known"
        if self.stop_reason != END:
            return "it is cut off"
        if any(part.wer is not None and part.wer > self.reader.options.max_wer for part in self.parts):
            return "it failed the check by ASR"
        return "it has several speakers" if len(speakers) > 1 else None

    def labels(self) -> dict[str, Any]:
        """Return what a manifest says of the speech, for training on it."""
        reader = self.reader
        speakers = {part.speaker or self.request.speaker for part in self.script}
        front_end = reader.text.front_end
        # Each of several speakers may have a language of their own.
        knows_language = reader.options.language or (front_end.normalizer and len(reader.backend.speakers or ()) == 1)
        labels = {
            "text": " ".join(part.text for part in self.parts if part.text),
            "speaker": next(iter(speakers)) if len(speakers) == 1 else None,
            "language": front_end.language if knows_language else None,
            "unusable": self._skip_reason(speakers),
        }
        return {key: value for key, value in labels.items() if value is not None}

    def speech(self, audio: np.ndarray) -> Speech:
        seed = self.request.seed
        return Speech(audio, self.rate, self.stop_reason, seed, tuple(self.parts), tuple(self.words), self.labels())

    def summary(self) -> dict[str, Any]:
        return summary_of(self.samples / self.rate, self.stop_reason, self.request.seed, self.parts, self.words)


def refuse_cut_offs(readings: Sequence[Reading], result: Any, outcome: str) -> None:
    """`outcome` says what has become of the audio."""
    faults = [fault for reading in readings for fault in reading.cut_offs()]
    if not faults:
        return
    more = f" and {len(faults) - _FAULTS_NAMED} more" if len(faults) > _FAULTS_NAMED else ""
    raise CutOffError(
        f"The model did not end {', '.join(faults[:_FAULTS_NAMED])}{more}, so it is cut off. {outcome}\n"
        "Try another seed or a shorter part_length, or train the model for longer. "
        "To accept speech that is cut off, set max_seconds.",
        result,
    )


def read_together(readings: Sequence[Reading]) -> Iterator[tuple[Reading, Passage]]:
    """A batch has one part of each text. A text alone is then spoken exactly as its stream is, on any device."""
    reader = readings[0].reader
    waiting = [reading for reading in readings if not reading.done]
    waiting.sort(key=lambda reading: -len(reading.request.text))  # Like lengths end together.
    while waiting:
        batch = waiting[:BATCH_SIZE]
        takes = reader.backend.synthesize([reading.prompt() for reading in batch], reader.config)
        for reading, take in zip(batch, takes, strict=True):
            if passage := reading.keep(take):
                yield reading, passage
        waiting[:BATCH_SIZE] = [reading for reading in batch if not reading.done]


def read_with_progress(readings: Sequence[Reading]) -> Iterator[tuple[Reading, Passage]]:
    done = sum(reading.passages for reading in readings)
    total = sum(len(reading.script) for reading in readings)
    if total == 1 or done == total:
        yield from read_together(readings)
        return
    with console.progress("Speaking", total, done) as report:
        for number, spoken in enumerate(read_together(readings), done + 1):
            yield spoken
            report(number)
