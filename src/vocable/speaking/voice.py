"""A loaded text-to-speech model, which `vocable.load` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vocable.errors import UserError
from vocable.models import LoadedModel, pick_seed, saved_metadata
from vocable.speaking.backend import Backend, Prompt
from vocable.speaking.model_text import ModelText
from vocable.speaking.reading import Asr, OpenAsr, Reader, Reading, read_with_progress, refuse_cut_offs
from vocable.speaking.request import Line, Prompter, SpeechRequest, check_language, naming, reading_options
from vocable.speaking.results import Speech, Speeches
from vocable.speaking.retries import RetryingReading
from vocable.speaking.streaming import SpeechStream

if TYPE_CHECKING:
    from vocable.data.in_memory import Data

AnyPath = str | PathLike[str]
Recording = AnyPath | tuple[Any, int] | Mapping[str, Any] | Speech
"""A file; samples and their rate, as a pair or as `array` and `sampling_rate`; or what `generate` gave."""
Context = AnyPath | Sequence[Mapping[str, Any]] | None
Evaluator = Callable[..., dict[str, Any]]
"""It takes the arguments of `Voice.evaluate`."""


def _reading(reader: Reader, prompt: Prompt, name: str, arriving: bool) -> Reading:
    may_fail = reader.asr is not None or not reader.backend.supports.always_ends
    return (RetryingReading if may_fail else Reading)(reader, prompt, name, arriving)


class Voice(LoadedModel):
    request_class: ClassVar[type[SpeechRequest]] = SpeechRequest

    def __init__(
        self,
        backend: Backend,
        folder: Path | None = None,
        open_asr: OpenAsr | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        """`folder` is the model's.

        `open_asr` and `evaluator` need torch, so the loader supplies them, and imports their code at the first call.
        """
        self.backend = backend
        self.prompter = backend if isinstance(backend, Prompter) else Prompter(backend.speakers, backend.defaults)
        self._open_asr = None if open_asr is None else cache(open_asr)
        self._evaluator = evaluator
        self._saved: dict[str, Any] = {}
        if folder is not None:
            self.prompter.text = ModelText.read(folder)
            self._saved = saved_metadata(folder)

    @property
    def speakers(self) -> list[str] | None:
        """The voices that it knows, or None for a published model, which lists none."""
        return self.backend.speakers

    def _asr(self, name: str, language: str | None) -> Asr:
        if self._open_asr is None:
            raise UserError("This voice has no speech recogniser. Open it with `vocable.load`.")
        return self._open_asr(name, language)

    @cached_property
    def reads_phonemes(self) -> bool:
        return self.backend.phonemes(Prompt("a", None, 0)) is not None

    def _reader(self, settings: Mapping[str, Any]) -> Reader:
        options, sampling = reading_options(settings)
        sampling_class = type(self.prompter.defaults)
        check_language(options, sampling_class)
        if options.language and "language" in sampling_class.model_fields:
            sampling["language"] = options.language
        config = self.prompter.config(sampling)
        text = self.prompter.text.with_options(options).for_phonemes(self.reads_phonemes)
        language = options.asr_language if "asr_language" in options.model_fields_set else text.front_end.language
        asr = None if options.asr is None else self._asr(options.asr, language)
        return Reader(self.backend, self.prompter, config, options, text, language, asr)

    def readings(
        self,
        request: SpeechRequest,
        lines: Sequence[Line],
        seed: object,
        settings: Mapping[str, Any],
        arriving: bool = False,
    ) -> list[Reading]:
        """Return a reading of each line, with seeds that count up. All are checked before any is spoken."""
        reader = self._reader(settings)
        first_seed = pick_seed(seed)
        sources: dict[object, Any] = {}  # Lines may share a context, which is read once.
        if request.voice is not None:
            from vocable.speaking.cloning import read_reference

            sources[None] = read_reference(request, reader, self._asr)
        readings = []
        for number, line in enumerate(lines):
            with naming(line):
                key = line.source if isinstance(line.source, str | None) else id(line.source)
                if key not in sources:
                    sources[key] = self.prompter.read_source(line.source)
                choice = request.with_first_voice(line, reader.text).choice
                prompt = self.prompter.request(choice, line.text, sources[key], first_seed + number)
                reading = _reading(reader, prompt, line.name, arriving)
                if request.is_list:
                    self.backend.check(reading.prompt(), reader.config)
                readings.append(reading)
        return readings

    def speak(self, request: SpeechRequest, seed: object, settings: Mapping[str, Any]) -> Speech | Speeches:
        request.check(self.backend.supports, self._saved)
        readings = self.readings(request, request.lines(), seed, settings)
        sounds: dict[Reading, list[np.ndarray]] = {reading: [] for reading in readings}
        for reading, passage in read_with_progress(readings):
            sounds[reading].append(passage.audio)
        by_name = {reading.name: reading.speech(np.concatenate(sounds.pop(reading))) for reading in readings}
        result = Speeches(by_name) if request.is_list else by_name[""]
        refuse_cut_offs(readings, result, "The error's `result` has the audio.")
        return result

    def speak_as_stream(self, request: SpeechRequest, seed: object, settings: Mapping[str, Any]) -> SpeechStream:
        if request.is_list:
            raise UserError("A stream takes one text. Give a list to `generate`.")
        request, pieces = request.split_off_pieces()
        request.check(self.backend.supports, self._saved)
        [reading] = self.readings(request, request.lines(), seed, settings, arriving=pieces is not None)
        return SpeechStream(reading, pieces)

    def served_reading(self, request: Prompt, settings: Mapping[str, Any], arriving: bool = False) -> Reading:
        """`request` is from `prompter.served_request`. It has an empty text if that is still `arriving`."""
        return _reading(self._reader(settings), request, "", arriving)

    def generate(
        self,
        text: str | Sequence[str | Mapping[str, Any]] | None = None,
        *,
        speaker: str | int | None = None,
        context: Context = None,
        voice: Recording | None = None,
        voice_text: str | None = None,
        requests: AnyPath | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Speech | Speeches:
        """Speak `text`; or each item of a list, or each line of the file `requests`, in batches.

        `context` is the turns before it: a data file, or dicts of `audio`, `text` and `speaker`. `voice` is a
        recording to clone, and `voice_text` what it says. `settings` are those of the `generate` section, such as
        `temperature`. With no `seed`, one is drawn; the seeds of a list count up from it.
        """
        return self.speak(SpeechRequest(text, speaker, context, voice, voice_text, requests), seed, settings)

    def stream(
        self,
        text: str | Iterator[str] | None = None,
        *,
        speaker: str | int | None = None,
        context: Context = None,
        voice: Recording | None = None,
        voice_text: str | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> SpeechStream:
        """What `generate` gives, in chunks of samples as they are made.

        `text` may be an iterator of its pieces, such as a language model's tokens. Each sentence is spoken once whole.
        """
        return self.speak_as_stream(SpeechRequest(text, speaker, context, voice, voice_text), seed, settings)

    def evaluate(
        self,
        data: "Data",
        *,
        settings: Mapping[str, Any] | None = None,
        per_record: AnyPath | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Losses over all of `data`; for a sample of its speech, the stop rate and word error rates (as fractions).

        `per_record` names a CSV file, which gets each record's own columns and its scores. It replaces a file
        that Vocable did not generate only with `overwrite`.
        """
        if self._evaluator is None:
            raise UserError("This voice cannot be evaluated. Open it with `vocable.load`.")
        return self._evaluator(data, settings=settings or {}, per_record=per_record, overwrite=overwrite)
