"""A loaded text-to-speech model, which `vocable.load` returns; and the `generate` command for one."""

import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vocable.audio.encoding import check_format
from vocable.config import Config
from vocable.console import note
from vocable.errors import UserError
from vocable.files import check_not_input, is_pipe, output_file
from vocable.models import STDOUT, GenerateCall, LoadedModel, is_checkpoint, pick_seed, saved_metadata
from vocable.speaking.backend import Backend, Prompt, Supports
from vocable.speaking.long_form import (
    Asr,
    Reader,
    Reading,
    as_text_arrives,
    read_as_stream,
    read_with_progress,
    refuse_cut_offs,
)
from vocable.speaking.model_text import DEFAULT_ASR, ModelText, ScriptPart
from vocable.speaking.outputs import TakeFolder, check_replaceable
from vocable.speaking.request import (
    Line,
    Prompter,
    SpeechRequest,
    check_language,
    check_reference,
    check_settings,
    naming,
    reading_options,
)
from vocable.speaking.results import NO_WORD_TIMES, Speech, Speeches, SpeechStream
from vocable.speaking.writing import Writer

if TYPE_CHECKING:
    from vocable.data.in_memory import Data

AnyPath = str | PathLike[str]
Recording = AnyPath | tuple[Any, int] | Mapping[str, Any] | Speech
"""A file; samples and their rate, as a pair or as `array` and `sampling_rate`; or what `generate` gave."""
Context = AnyPath | Sequence[Mapping[str, Any]] | None
Evaluator = Callable[..., dict[str, Any]]
"""It takes the arguments of `Voice.evaluate`."""

_INPUT_FILES = {
    "context": "the context",
    "voice": "the voice to clone",
    "prompt": "the prompt",
    "lexicon": "the lexicon",
}


def _recording_file(recording: Recording, scratch: Path) -> Path:
    from vocable.data.embedded import samples_as_file

    if isinstance(recording, str | PathLike):
        return Path(recording).expanduser()
    if isinstance(recording, Speech):
        recording = recording.audio, recording.sample_rate
    elif isinstance(recording, Mapping):
        recording = recording.get("array"), recording.get("sampling_rate", 0)
    if not isinstance(recording, tuple) or len(recording) != 2 or not isinstance(recording[1], int | float | np.number):
        raise UserError("Give the voice to clone as a file's path, or as a pair of its samples and their rate.")
    (path := scratch / "voice.au").write_bytes(samples_as_file(np.asarray(recording[0]), float(recording[1])))
    check_reference(path)
    return path


def _with_first_voice(line: Line, request: SpeechRequest, text: ModelText) -> Line:
    """SSML that names the speaker of every word needs no other."""
    if line.choice is not None or request.arguments[0] != "speaker" or (document := text.ssml(line.text)) is None:
        return line
    return line._replace(choice=document.first_voice())


class Voice(LoadedModel):
    request_class: ClassVar[type[SpeechRequest]] = SpeechRequest

    def __init__(
        self,
        backend: Backend,
        folder: Path | None = None,
        open_asr: Callable[[str, str | None], Asr] | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        """`folder` is the model's. `open_asr` takes a model's name and a language.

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
        text = self.prompter.text.with_lexicon(options)
        text = replace(text, front_end=text.front_end.for_phonemes(self.reads_phonemes))
        language = options.asr_language if "asr_language" in options.model_fields_set else text.front_end.language
        asr = None if options.asr is None else self._asr(options.asr, language)
        return Reader(self.backend, self.prompter, config, options, text, language, asr)

    def _transcribe(self, waveform: np.ndarray, reader: Reader) -> str:
        try:
            asr = reader.asr or self._asr(DEFAULT_ASR, reader.language)
        except UserError as error:
            raise UserError(f"{error}\nOr give what the recording says with --voice-text.") from None
        [text] = asr.transcribe([waveform], self.backend.sample_rate)
        if not any(map(str.isalnum, text)):
            raise UserError("Whisper heard no words in the voice to clone. Give what it says with --voice-text.")
        note(f"The voice to clone was heard as: {text}\nIf that is wrong, give its text with --voice-text.")
        return text

    def _cloned(self, request: SpeechRequest, reader: Reader) -> Any:
        import tempfile

        from vocable.audio.waveform import SILENT_RMS, load, window_rms
        from vocable.data.records import Clip

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            path, rate = _recording_file(request.voice, Path(scratch)), self.backend.sample_rate
            waveform = load(Clip(path), rate)
            if window_rms(waveform, rate)[0].max() < SILENT_RMS:
                raise UserError("The voice to clone is silent. Give a recording of a sentence or two.")
            text = request.voice_text or self._transcribe(waveform, reader)
            return self.prompter.read_voice(path, reader.text.front_end.transcript(" ".join(text.split())))

    def readings(
        self,
        request: SpeechRequest,
        lines: Sequence[Line],
        seed: object,
        settings: Mapping[str, Any],
        arriving: bool = False,
    ) -> list[Reading]:
        """One for each of the request's `lines`, with seeds that count up. All are checked before any is spoken."""
        reader = self._reader(settings)
        first = pick_seed(seed)
        sources: dict[object, Any] = {} if request.voice is None else {None: self._cloned(request, reader)}
        readings = []
        for number, line in enumerate(lines):
            with naming(line):
                if (key := line.source if isinstance(line.source, str | None) else id(line.source)) not in sources:
                    sources[key] = self.prompter.read_source(line.source)
                line = _with_first_voice(line, request, reader.text)
                prompt = self.prompter.request(line.choice, line.text, sources[key], first + number)
                readings.append(Reading(reader, prompt, line.name, arriving))
                if request.is_list:
                    self.backend.check(readings[-1].prompt(), reader.config)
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
        from vocable.speaking.scheduler import scheduler_for

        request, pieces = request.split_off_pieces()
        request.check(self.backend.supports, self._saved)
        [reading] = self.readings(request, request.lines(), seed, settings, arriving=pieces is not None)
        scheduler = scheduler_for(self.backend, 1)

        def chunks() -> Generator[np.ndarray, None, str]:
            for _ in as_text_arrives(reading, pieces):
                stop_reason = yield from scheduler.drive(read_as_stream(reading, scheduler))
            return stop_reason

        return SpeechStream(chunks(), reading.rate, reading.request.seed, reading.words)

    def served_reading(self, request: Prompt, settings: Mapping[str, Any], arriving: bool = False) -> Reading:
        """For a prompt from `prompter.served_request`. It has an empty text if that is still `arriving`."""
        return Reading(self._reader(settings), request, arriving=arriving)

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


class SpeechPlan:
    """A call of `generate` for a speech model, after every check that needs no weights."""

    def __init__(
        self, call: GenerateCall, request_class: type[SpeechRequest], supports: Supports, sampling: type[Config]
    ) -> None:
        """`sampling` is the class of the model's `generate` section."""
        if "subtitles" in call.options and not supports.word_times:
            raise UserError(NO_WORD_TIMES)
        arguments = [field.name for field in fields(request_class)]
        if request_class.arguments[2] != "context":
            arguments.remove("context")
        if "language" in call.options and "language" not in arguments:
            options = {name: value for name, value in call.options.items() if name != "language"}
            call = replace(call, options=options, settings={**call.settings, "language": call.options["language"]})
        call.check_options([*arguments, "play", *["subtitles"] * supports.word_times])
        self._call = call
        self._supports = supports
        self._play = "play" in call.options
        request = request_class(**{name: value for name, value in call.options.items() if name in arguments})
        self._request, self._pieces = request.split_off_pieces()
        saved = saved_metadata(call.folder)
        self._speakers = saved.get("speakers") or ()
        self._request.check(supports, saved)
        pick_seed(call.seed)
        self._options = check_settings(sampling, call.settings)
        self._check_outputs()
        self._text = ModelText.read(call.folder).with_lexicon(self._options)
        is_live = self._play or (call.out is not None and (call.out == STDOUT or is_pipe(Path(call.out))))
        if self._pieces is not None and not is_live:  # Nobody waits for it, and a whole text can be resumed.
            self._request = replace(self._request, text="".join(self._pieces))
            self._pieces = None
        self._lines = self._request.lines()
        for line in self._lines if self._pieces is None else ():
            with naming(line):
                self._check_words(line)

    def _check_words(self, line: Line) -> None:
        words = self._request.wording(line, self._speakers).text
        if words is not None:
            # Phonemes are allowed for, as only the loaded model can say that it reads none.
            document = replace(self._text, front_end=self._text.front_end.for_phonemes()).ssml(words)
            self._text.front_end.parts(document.text if document else words, None)  # It refuses a text of no words.

    def _check_outputs(self) -> None:
        call = self._call
        subtitles = call.options.get("subtitles")
        if self._request.is_list:
            if call.out == STDOUT or subtitles is not None or self._play:
                option = "--out -" if call.out == STDOUT else "--play" if self._play else "--subtitles"
                raise UserError(f"{option} takes one text. With a list of requests, give only a folder as --out.")
            if call.out is not None:
                TakeFolder(call.out)
            return
        written = None
        if call.out == STDOUT:
            if sys.stdout.isatty():
                raise UserError("--out - writes a WAV to stdout, which is a terminal. Pipe it, or give a file name.")
        elif call.out is not None:
            check_format(call.out)
            written = output_file(call.out, call.input_files(_INPUT_FILES))
        if subtitles is not None and (
            subtitles == STDOUT or output_file(subtitles, call.input_files(_INPUT_FILES), "--subtitles") == written
        ):
            raise UserError("--subtitles needs a file of its own, such as speech.srt.")
        if "context" not in call.options:  # Its recordings, which not even --overwrite may replace, are known later.
            self._check_replaceable({})
        if self._play:
            from vocable.speaking.playback import check_playback

            check_playback()

    def _check_replaceable(self, inputs: Mapping[Path, str]) -> None:
        for path in (self._call.out, self._call.options.get("subtitles")):
            if path is not None and path != STDOUT:
                check_not_input(path, inputs)
                check_replaceable(path, self._call.overwrite)

    def _part_facts(self, part: ScriptPart, line: Line, voice: Voice | None) -> dict[str, Any]:
        facts = {"spoken": part.spoken, "text": part.written, "pause": part.pause}
        marks = {"speaker": part.speaker, "break_before": part.break_before}
        if voice is not None:
            speaker = part.speaker or line.choice
            language = self._text.front_end.language if self._options.language else None
            prompt = Prompt(
                part.spoken, None if speaker is None else voice.prompter.speaker(speaker), 0, language=language
            )
            marks["phonemes"] = voice.backend.phonemes(prompt)
        return facts | {key: value for key, value in marks.items() if value is not None}

    def dry_run(self, load: Callable[[], Any]) -> dict[str, Any]:
        """Only a model that times its words has symbols of its own, so only that kind is loaded."""
        voice = load() if self._supports.word_times else None
        supports = self._supports if voice is None else voice.backend.supports
        text = replace(
            self._text, front_end=self._text.front_end.for_phonemes(voice is not None and voice.reads_phonemes)
        )
        parts = []
        for line in self._lines:
            with naming(line):
                script = text.parts(self._request.wording(line, self._speakers), self._options, supports)
                line_parts = [self._part_facts(part, line, voice) for part in script]
            for part in line_parts or [{"spoken": line.text, "text": line.text, "pause": "paragraph"}]:
                parts.append({"name": line.name, **part} if line.name else part)
        return {"parts": parts}

    def run(self, load: Callable[[], Any], keep_audio: bool) -> Any:
        """Load the model, speak and write. Without `keep_audio`, the result only has `summary()`."""
        call = self._call
        subtitles = call.options.get("subtitles")
        text = replace(self._text, front_end=self._text.front_end.for_phonemes())
        for line in self._lines:
            with naming(line):
                self._request.check_choice(_with_first_voice(line, self._request, text), self._speakers)
        voice: Voice = load()
        if call.out is None and subtitles is None and not self._play:
            return voice.speak(self._request, call.seed, call.settings)

        readings = voice.readings(self._request, self._lines, call.seed, call.settings, self._pieces is not None)
        # A checkpoint may have been opened in a temporary folder, which is another each time.
        source = named if is_checkpoint(named := Path(call.model).expanduser()) else call.folder
        writer = Writer(source, readings, None if call.seed is None else pick_seed(call.seed), keep_audio)
        if self._request.is_list and call.out is not None:
            return writer.write_list(TakeFolder(call.out), str(self._request.requests))
        recordings = {file: "a recording of the context" for turn in readings[0].request.context for file in turn.files}
        self._check_replaceable(recordings)
        return writer.write_one(call.out, subtitles, self._pieces, self._play)
