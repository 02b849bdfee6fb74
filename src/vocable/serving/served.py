"""A speech model as the server offers it: its voices, the fields that it heeds, and its answer to a request."""

import base64
import json
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Final, Literal, get_args

import numpy as np

from vocable.audio.encoding import encode, has_ffmpeg
from vocable.data.records import DEFAULT_SPEAKER, speaker_name
from vocable.errors import CutOffError, UserError
from vocable.files import read_metadata
from vocable.serving.config import FASTEST, SLOWEST, Format, SpeechRequest
from vocable.speaking.arriving import ArrivingText
from vocable.speaking.backend import Prompt
from vocable.speaking.request import choose_speaker, reading_options
from vocable.speaking.scheduler import Scheduler, scheduler_for
from vocable.speaking.streaming import read_as_stream
from vocable.speaking.voice import Voice
from vocable.text.front_end import NothingToSay
from vocable.text.languages import language_code

_STOCK_VOICES = {
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
}
"""OpenAI's, which clients send until they are told otherwise."""
_SILENCE_SECONDS = 0.25
_LEFT_OVER = frozenset("\"'”’»)]*_`")
"""What a chat program sends alone when it cuts a reply at a full stop. Any other lone mark is named."""
_GREETINGS = ("Hello.", "Привет.", "Γεια.", "مرحبا", "שלום", "नमस्ते", "你好", "はい", "안녕", "สวัสดี", "ሰላም")
"""For the warm-up. A model that reads letters may know only one script."""
_MARKED_UP = "# Warm-up\n\nOn May 3rd, *Dr. Lane* paid $4.50 for 21 of them. It was 1999."
_EVENT_BYTES = 24_000
"""Some clients refuse a line of over 64 KiB."""
_WARM_CHUNKS = 3
"""A decoder's first call differs from those that carry its state on."""


NEEDS_TEXT: Final = "needs text"
Work = Generator[np.ndarray | Literal["needs text"] | None, None, None]
"""Samples, with None where they wait for a step of the scheduler, and `NEEDS_TEXT` where they wait for the client."""


class TextPieces:
    """The pieces of a text, on their way from a connection to the model's thread."""

    def __init__(self) -> None:
        self._pieces: SimpleQueue[str | None] = SimpleQueue()

    def add(self, piece: str) -> None:
        self._pieces.put(piece)

    def end(self) -> None:
        self._pieces.put(None)

    def __iter__(self) -> Iterator[str | None]:
        """Yield the pieces without ever blocking: None stands for one that has not come yet."""
        while True:
            if self._pieces.empty():
                yield None
            elif (piece := self._pieces.get()) is None:
                return
            else:
                yield piece


def _run_folder(name: str) -> Path:
    """The run or checkpoint whose model `name` is, or else the folder itself."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    return path.parent if path.name == "model" and (path.parent / "config.yaml").is_file() else path


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def model_name(name: str) -> str:
    """The last part of a path or a hub id, with the run's name where that part alone would say little."""
    path = _run_folder(name)
    return _printable(f"{path.parent.parent.name}-{path.name}" if path.parent.name == "checkpoints" else path.name)


def _source(name: str) -> dict[str, Any]:
    """What tells a model from others of its name: the folders above it, and the step that a run's model is from."""
    path = _run_folder(name)
    if not path.is_dir():
        return {"parents": name.split("/")[:-1], "step": None}
    above = path.parent.parent.parent if path.parent.name == "checkpoints" else path.parent
    stages = read_metadata(path / "run.json").get("stages", {}) if (path / "run.json").is_file() else {}
    steps = [stage.get("model_step", stage.get("steps")) for stage in stages.values()]
    return {"parents": [_printable(part) for part in above.parts[1:]], "step": steps[-1] if steps else None}


def _as_events(contents: Iterable[bytes]) -> Iterator[bytes]:
    """The pieces of a file as OpenAI's server-sent events. No tokens are counted."""

    def event(kind: str, **fields: Any) -> bytes:
        return f"data: {json.dumps({'type': f'speech.audio.{kind}', **fields})}\n\n".encode()

    for content in contents:
        for start in range(0, len(content), _EVENT_BYTES):
            yield event("delta", audio=base64.b64encode(content[start : start + _EVENT_BYTES]).decode())
    yield event("done", usage={"input_tokens": 0, "output_tokens": 0, "total_tokens": 0})


class ServedModel:
    """Only `speak` and `warm_up` touch the network, so only they are bound to one thread."""

    def __init__(
        self, model: Voice, name: str, speaker: str | None, aliases: Mapping[str, str], settings: Mapping[str, Any]
    ) -> None:
        self.name = model_name(name)
        self.source = _source(name)
        self.sample_rate = model.backend.sample_rate
        self._model = model
        self._backend = model.backend
        self.voices = self._model.prompter.voices()
        if speaker is None and self.voices:
            speaker = DEFAULT_SPEAKER if DEFAULT_SPEAKER in self.voices else self.voices[0]
        self.default_voice = choose_speaker(speaker, self.voices or None)
        self._aliases = {
            speaker_name(alias).casefold(): choose_speaker(voice, self.voices or None)
            for alias, voice in aliases.items()
        }
        self._config = self._model.prompter.config(reading_options(settings)[1])
        may_not_end = not self._backend.supports.always_ends and getattr(self._config, "max_seconds", None) is None
        self._settings = {"whole_parts": may_not_end, **settings}

    def _prompt(self, text: str, voice: str | None, manner: str | None = None, seed: int = 0) -> Prompt:
        return self._model.prompter.served_request(text, voice, manner, seed)

    def description(self) -> dict[str, Any]:
        """`fields` has each optional field of a request that makes a difference to this model, with its default.

        `speed` is the server's own, which that of a request multiplies.
        """
        plain = self._prompt("a", self.default_voice)
        fields: dict[str, Any] = {"seed": None, "speed": 1.0}
        other = self._prompt("a", self.voices[0] if self.voices else f"not {self.default_voice}")
        if self.voices or (other.text, other.speaker) != (plain.text, plain.speaker):
            fields["voice"] = self.default_voice
        if self._prompt("a", self.default_voice, "Slowly").text != plain.text:
            fields["instructions"] = None
        if hasattr(self._config, "temperature"):
            fields["temperature"] = self._config.temperature
        if self._backend.supports.delivery:
            fields |= {"pitch": self._config.pitch, "volume": self._config.volume}
        speed = self._config.speed if self._backend.supports.speed else 1.0
        return {"id": self.name, "name": self.name, "fields": fields, "speed": speed}

    def language(self, voice: str | None) -> str:
        """The code, with no region, of the language that a voice reads unless a request names another."""
        transcriber = getattr(self._backend, "transcriber", None)  # With one, each speaker has a language.
        spoken = transcriber and transcriber.languages.get(voice)
        return language_code(self._settings.get("language") or spoken or self._model.prompter.front_end.language)

    def voice_for(self, asked: str | None) -> str | None:
        if not (asked or "").strip():
            return self.default_voice
        voice = speaker_name(asked)
        if voice.casefold() in self._aliases:
            return self._aliases[voice.casefold()]
        if voice in self.voices:
            return voice
        if voice.lower() in _STOCK_VOICES:
            return next((name for name in self.voices if name.lower() == voice.lower()), self.default_voice)
        if self.voices:
            raise UserError(f"Unknown voice '{voice}'. The voices are: {', '.join(self.voices)}.")
        return voice

    def _tuned(self, request: SpeechRequest) -> tuple[dict[str, Any], float]:
        """The settings for a request, and the speed that is left to get by stretching the audio."""
        settings, stretch = dict(self._settings), request.speed
        if request.temperature is not None and hasattr(self._config, "temperature"):
            settings["temperature"] = request.temperature
        if request.language not in (None, "", "auto"):
            settings["language"] = request.language
        if self._backend.supports.delivery:
            settings |= request.model_dump(include={"pitch", "volume"}, exclude_none=True)
        if self._backend.supports.speed:
            wanted = self._config.speed * request.speed
            settings["speed"] = min(max(wanted, SLOWEST), FASTEST)
            stretch = wanted / settings["speed"]
        return settings, stretch

    def _silence(self) -> list[np.ndarray]:
        return [np.zeros(round(_SILENCE_SECONDS * self.sample_rate), np.float32)]

    def scheduler(self, size: int) -> Scheduler:
        return scheduler_for(self._backend, size)

    def speak(self, request: SpeechRequest, seed: int, scheduler: Scheduler, text: TextPieces | None) -> Work:
        try:
            written = "" if request.input.strip() in _LEFT_OVER else request.input
            prompt = self._prompt(written, request.voice, request.instructions, seed)
            reading = self._model.served_reading(prompt, self._tuned(request)[0], arriving=text is not None)
            if text is not None:
                arriving = ArrivingText(reading)
                for piece in text:
                    if piece is None:
                        yield NEEDS_TEXT
                    else:
                        arriving.add(piece)
                        yield from read_as_stream(reading, scheduler)
                arriving.end()
        except NothingToSay:  # Chat programs send pieces of a reply, and some are only a rule or an emoji.
            yield from self._silence()
            return
        yield from read_as_stream(reading, scheduler)

    def encoded(self, request: SpeechRequest, chunks: Iterable[np.ndarray]) -> Iterator[bytes]:
        """The audio file of what `speak` gave, piece by piece."""
        contents = encode(chunks, self.sample_rate, request.response_format, self._tuned(request)[1])
        return _as_events(contents) if request.stream_format == "sse" else contents

    def _greeting(self, voice: str | None) -> Prompt | None:
        for text in _GREETINGS:
            with suppress(UserError):
                self._backend.check(prompt := self._prompt(text, voice), self._config)
                return prompt
        return None

    def warm_up(self, scheduler: Scheduler) -> None:
        """Find bad settings before any client does, and load all that a first request would wait for."""
        settings = self._settings | {"whole_parts": False}
        self._model.served_reading(self._prompt(_MARKED_UP, self.default_voice), settings)
        greetings = [self._greeting(voice) for voice in (self.default_voice, *self.voices)]  # Languages may differ.
        if prompt := next(filter(None, greetings), None):
            work = read_as_stream(self._model.served_reading(prompt, settings), scheduler)
            with suppress(CutOffError), closing(scheduler.drive(work)) as stream:
                list(islice(stream, _WARM_CHUNKS))
        for format in get_args(Format):
            with suppress(UserError):  # The light install has no AAC.
                list(encode(self._silence(), self.sample_rate, format, FASTEST if has_ffmpeg() else 1))
