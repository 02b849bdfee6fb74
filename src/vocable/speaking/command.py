"""The `generate` command for a speech model: all checks first, then speech that is written as it is made.

An interrupted command resumes where it stopped.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vocable.audio.encoding import check_format
from vocable.config import Config
from vocable.console import note
from vocable.errors import UserError
from vocable.files import check_not_input, is_pipe, output_file, write_errors, write_text
from vocable.models import STDOUT, GenerateCall, is_checkpoint, pick_seed, saved_metadata
from vocable.speaking.backend import Prompt, Supports
from vocable.speaking.model_text import ModelText, ScriptPart
from vocable.speaking.outputs import PipedWav, Spool, TakeFolder, check_replaceable, read_entries
from vocable.speaking.reading import Passage, Reading, read_together, read_with_progress, refuse_cut_offs
from vocable.speaking.request import Line, SpeechRequest, check_settings, naming
from vocable.speaking.results import NO_WORD_TIMES, Speeches, write_subtitles
from vocable.speaking.voice import Voice

_INPUT_FILES = {
    "context": "the context",
    "voice": "the voice to clone",
    "prompt": "the prompt",
    "lexicon": "the lexicon",
}
_HOW_TO_RESUME = " Run the same command to resume."
_NEUTRAL_SETTINGS = {"pitch": 0, "volume": 1}
"""At these values they are no part of a request's hash, so that speech from before they existed resumes."""


class SpeechCommand:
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
        self._text = ModelText.read(call.folder).with_options(self._options)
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
            document = self._text.for_phonemes().ssml(words)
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
        if subtitles is not None:
            is_stdout = subtitles == STDOUT
            if is_stdout or output_file(subtitles, call.input_files(_INPUT_FILES), "--subtitles") == written:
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
        elif self._text.front_end.g2p:
            marks["phonemes"] = self._text.front_end.model_input(part.spoken)
        return facts | {key: value for key, value in marks.items() if value is not None}

    def dry_run(self, load: Callable[[], Any]) -> dict[str, Any]:
        """Only a model that times its words has symbols of its own, so only that kind is loaded."""
        voice = load() if self._supports.word_times else None
        supports = self._supports if voice is None else voice.backend.supports
        text = self._text.for_phonemes(self._text.front_end.g2p if voice is None else voice.reads_phonemes)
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
        text = self._text.for_phonemes()
        for line in self._lines:
            with naming(line):
                self._request.check_choice(self._request.with_first_voice(line, text), self._speakers)
        voice: Voice = load()
        if call.out is None and subtitles is None and not self._play:
            return voice.speak(self._request, call.seed, call.settings)

        readings = voice.readings(self._request, self._lines, call.seed, call.settings, self._pieces is not None)
        # A checkpoint may have been opened in a temporary folder, which is another each time.
        named = Path(call.model).expanduser()
        source = named if is_checkpoint(named) else call.folder
        writer = _Writer(source, readings, None if call.seed is None else pick_seed(call.seed), keep_audio)
        if self._request.is_list and call.out is not None:
            return writer.write_list(TakeFolder(call.out), str(self._request.requests))
        recordings = {file: "a recording of the context" for turn in readings[0].request.context for file in turn.files}
        self._check_replaceable(recordings)
        return writer.write_one(call.out, subtitles, self._pieces, self._play)


class _Written(NamedTuple):
    """A result whose audio is on disk alone."""

    facts: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return self.facts


def _samples_of(take: Path, rate: int) -> Iterator[np.ndarray]:
    """The user may have edited the file, so it is decoded as any recording is."""
    from vocable.audio.waveform import load
    from vocable.data.records import Clip

    yield load(Clip(take), rate)


def _hash(*values: Any) -> str:
    def plain(value: Any) -> Any:
        if is_dataclass(value):  # A request's keyword-only fields are empty: they are filled in for each part.
            return [getattr(value, field.name) for field in fields(value) if field.compare and not field.kw_only]
        return hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(values, default=plain).encode()).hexdigest()[:20]


@contextmanager
def _telling_what_is_kept(kept: Callable[[], str | None]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if message := kept():
            note(f"Stopped. {message}")
        raise


def _read(reading: Reading, pieces: Iterator[str] | None) -> Iterator[Passage]:
    if pieces is None:
        yield from (passage for _, passage in read_with_progress([reading]))
        return
    from vocable.speaking.arriving import as_text_arrives

    for _ in as_text_arrives(reading, pieces):
        yield from (passage for _, passage in read_together([reading]))
    if silence := reading.closing_silence():
        yield silence


class _Writer:
    """It speaks the readings into a file, a pipe or a folder, after what an earlier run has left there."""

    def __init__(self, model: Path, readings: Sequence[Reading], seed: int | None, keep_audio: bool) -> None:
        """`readings` are of the model in the folder `model`. `seed` is the user's, if they gave one."""
        self._readings = readings
        self._seed = seed
        self._rate = readings[0].rate
        self._sounds: dict[Reading, list[np.ndarray]] | None = {one: [] for one in readings} if keep_audio else None
        reader = readings[0].reader
        files = [
            path
            for path in sorted([*model.iterdir(), *model.glob("*/*")])
            if path.suffix in (".safetensors", ".bin", ".pt", ".onnx")
        ]
        settings = reader.config.model_dump(mode="json")
        self._setup = _hash(
            str(model.resolve()),
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files],
            {key: value for key, value in settings.items() if (key, value) not in _NEUTRAL_SETTINGS.items()},
            reader.options.model_dump(mode="json", exclude={"lexicon"}, exclude_unset=True),
            reader.text.front_end.saved(),
        )

    def _key(self, reading: Reading, *more: object) -> str:
        """Return a hash of all that decides the speech, but for its seed."""
        texts = [part.spoken for part in reading.script if part.words]
        return _hash(self._setup, reading.name, replace(reading.request, seed=0), texts, *more)

    def _keep(self, reading: Reading, sounds: Iterable[np.ndarray]) -> None:
        """A generator of `sounds` is run only if they are wanted."""
        if self._sounds is not None:
            self._sounds[reading] += sounds

    def _speech(self, reading: Reading) -> Any:
        if self._sounds is None:
            return _Written(reading.summary())
        return reading.speech(np.concatenate([np.zeros(0, np.float32), *self._sounds[reading]]))

    def _resume(self, reading: Reading, spool: Spool) -> None:
        for entry in spool.earlier():
            reading.request = replace(reading.request, seed=entry["seed"])
            reading.resume(entry)
        self._keep(reading, spool.blocks())

    def _add(self, reading: Reading, passage: Passage, spool: Spool) -> None:
        spool.add(passage.audio, {"seed": reading.request.seed, **passage.progress})
        self._keep(reading, [passage.audio])

    def _passages(self, reading: Reading, pieces: Iterator[str] | None, play: bool) -> Generator[Passage, None, None]:
        with ExitStack() as stack:
            if play:
                from vocable.speaking.playback import playing

                queue = stack.enter_context(playing(self._rate))
            for passage in _read(reading, pieces):
                yield passage
                if play:
                    queue(passage.audio)

    def _into_pipe(self, reading: Reading, passages: Iterable[Passage], out: str) -> None:
        with write_errors(Path(out)), nullcontext(sys.stdout.buffer) if out == STDOUT else open(out, "wb") as file:
            wav = PipedWav(file, "stdout" if out == STDOUT else out, self._rate)
            for passage in passages:
                wav.add(passage.audio, reading.done and not reading.arriving)
                self._keep(reading, [passage.audio])
            wav.finish()

    def _into_file(self, reading: Reading, passages: Iterable[Passage], out: str) -> None:
        path = output_file(out)
        # A text that is still arriving cannot be told from another, so it is never resumed.
        key = os.urandom(10).hex() if reading.arriving else self._key(reading, path.name, self._seed)
        spool = Spool(path, key, self._rate)
        self._resume(reading, spool)
        if reading.passages:
            note(f"Resuming after part {reading.passages} of {len(reading.script)}, from {spool.path}.")
        kept = f"The speech so far is in {spool.path}." + ("" if reading.arriving else _HOW_TO_RESUME)
        with _telling_what_is_kept(lambda: kept if spool.samples else None):
            for passage in passages:
                self._add(reading, passage, spool)
            spool.finish(path, Path(out).suffix)

    def write_one(self, out: str | None, subtitles: str | None, pieces: Iterator[str] | None, play: bool) -> Any:
        """`pieces` are those of a text that is still arriving."""
        [reading] = self._readings
        with closing(self._passages(reading, pieces, play)) as passages:
            if out is None:
                for passage in passages:
                    self._keep(reading, [passage.audio])
            elif out == STDOUT or is_pipe(Path(out)):
                self._into_pipe(reading, passages, out)
            else:
                self._into_file(reading, passages, out)
        if subtitles is not None:
            write_subtitles(output_file(subtitles), reading.words)
        result = self._speech(reading)
        kept = "The audio is kept as it is." if out else "" if play else "The error's `result` has the audio."
        refuse_cut_offs([reading], result, kept)
        return result

    def write_list(self, takes: TakeFolder, source: str) -> Any:
        """`source` names the list. Its first seed is remembered until all of it has been spoken."""
        readings = self._readings
        earlier = takes.earlier()
        unfinished = takes.path / f".unfinished-{_hash(self._setup, source, self._seed)}"
        seed = next((entry["seed"] for entry in read_entries(unfinished)), readings[0].request.seed)
        keys: dict[Reading, str] = {}
        spools: dict[Reading, Spool] = {}
        files: dict[Reading, str] = {}

        def finish(reading: Reading) -> None:
            path = takes.free_path(reading.name)
            spools.pop(reading).finish(path, ".wav")
            facts = {**reading.labels(), "seed": reading.request.seed, "request": keys[reading]}
            takes.record(reading.name, path, facts | {"progress": reading.progress()})
            files[reading] = path.name

        for number, reading in enumerate(readings):
            reading.request = replace(reading.request, seed=seed + number)
            keys[reading] = self._key(reading)
            if entry := earlier.get((keys[reading], seed + number)):
                reading.resume(entry["progress"])
                files[reading] = entry["audio"]
                self._keep(reading, _samples_of(takes.path / entry["audio"], self._rate))
                continue
            spools[reading] = Spool(takes.path / f"{reading.name}.wav", _hash(keys[reading], seed + number), self._rate)
            self._resume(reading, spools[reading])
            if reading.done:
                finish(reading)
        if files:
            note(f"{len(files)} of {len(readings)} takes are in {takes.path} already, and are not spoken again.")
        with _telling_what_is_kept(
            lambda: f"{len(files)} of {len(readings)} takes are in {takes.path}.{_HOW_TO_RESUME}"
        ):
            for reading, passage in read_with_progress(readings):
                if self._seed is None and not unfinished.exists():
                    write_text(unfinished, json.dumps({"seed": seed}))
                self._add(reading, passage, spools[reading])
                if reading.done:
                    finish(reading)
        unfinished.unlink(missing_ok=True)
        renamed = [file for reading, file in files.items() if file != f"{reading.name}.wav"]
        if renamed:
            note(f"Earlier takes are kept: {len(renamed)} new one(s) have other names, such as {renamed[0]}.")
        summaries = {reading.name: {**reading.summary(), "file": files[reading]} for reading in readings}
        result: Any = _Written({"speech": summaries})
        if self._sounds is not None:
            result = Speeches({reading.name: self._speech(reading) for reading in readings})
        refuse_cut_offs(readings, result, "The audio is kept as it is.")
        return result
