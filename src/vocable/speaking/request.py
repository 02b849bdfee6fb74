"""What a speech model is asked, apart from settings and a seed, the checks of it, and its prompts.

The readers of files are imported where they are used, so that a mistake is refused about as fast as --help prints.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from vocable.config import Config, merge, nest, validate
from vocable.data.records import DEFAULT_SPEAKER, Clip, speaker_name
from vocable.errors import UserError
from vocable.files import head_of
from vocable.models import flag
from vocable.speaking.backend import ContextTurn, Prompt, Supports, Take
from vocable.speaking.model_text import ModelText, ReadingConfig, Wording
from vocable.text.front_end import FrontEnd
from vocable.text.languages import language_tag

LONGEST_REFERENCE_SECONDS = 60
_ASR_SETTINGS = {"max_wer", "retries"}


class Line(NamedTuple):
    """One thing to say. The last three are what `SpeechRequest.arguments` names."""

    name: str
    where: str
    """Empty unless it is one of a list."""
    choice: Any
    text: Any
    source: Any


@contextmanager
def naming(line: Line) -> Iterator[None]:
    """An error in one of a list says which."""
    try:
        yield
    except UserError as error:
        if not line.where:
            raise
        raise UserError(f"{line.where}: {error}") from None


def choose_speaker(name: str | int | None, speakers: Sequence[str] | None) -> str | None:
    """Return the speaker that `name` stands for, checked. A published model lists no `speakers`, and takes any."""
    if speakers is None:
        return None if name is None else speaker_name(name)
    if name is None and len(speakers) == 1:
        return speakers[0]
    if name is None or speaker_name(name) not in speakers:
        fault = "Choose a speaker with --speaker" if name is None else f"Unknown speaker '{name}'"
        raise UserError(f"{fault}. This model knows: {', '.join(speakers)}.")
    return speaker_name(name)


def reading_options(settings: Mapping[str, Any]) -> tuple[ReadingConfig, dict[str, Any]]:
    """The settings of getting through a text, checked, and the others, which are the model's."""
    reading = {key: value for key, value in settings.items() if key in ReadingConfig.model_fields}
    options = validate(ReadingConfig, reading)
    unused = sorted(reading.keys() & _ASR_SETTINGS)
    if options.asr is None and unused:
        raise UserError(f"{unused[0]} is for the check by Whisper. Turn that on, as with asr=openai/whisper-base.")
    return options, nest({key: value for key, value in settings.items() if key not in reading})


def check_settings(sampling: type[Config], settings: Mapping[str, Any]) -> ReadingConfig:
    """Check the settings of a model whose `generate` section is a `sampling`, and return those of reading."""
    validate(type("Settings", (ReadingConfig, sampling), {}), settings)  # A mistyped key may be of either.
    options = reading_options(settings)[0]
    check_language(options, sampling)
    return options


def check_language(options: ReadingConfig, sampling: type[Config]) -> None:
    """A model with a `language` setting of its own checks that itself."""
    if options.language and "language" not in sampling.model_fields and not language_tag(options.language):
        raise UserError(f"language={options.language} is no language. Give a code or a name, such as de or German.")


def _is_bare_audio(path: str | PathLike[str]) -> bool:
    """Whether it names a recording with no transcript beside it."""
    from vocable.audio.headers import audio_format

    file = Path(path).expanduser()
    if not audio_format(head_of(file)):
        return False
    return not any(other != file and other.name.startswith(f"{file.stem}.") for other in file.parent.iterdir())


@dataclass(frozen=True)
class SpeechRequest:
    arguments: ClassVar[tuple[str, str, str]] = ("speaker", "text", "context")
    """The cells of a request list: a choice, what to say, and a path."""

    text: Any = None
    """One text, an iterator of its pieces, or a list of texts or of dicts."""
    speaker: str | int | None = None
    context: Any = None
    voice: Any = None
    """A recording to clone."""
    voice_text: str | None = None
    requests: str | PathLike[str] | None = None

    def cells(self) -> tuple[Any, Any, Any]:
        """The values of `arguments`."""
        return self.speaker, self.text, self.context

    def split_off_pieces(self) -> tuple[Self, Iterator[str] | None]:
        """Return the request with an empty text, and the iterator, if its text is still to arrive."""
        return (replace(self, text=""), self.text) if isinstance(self.text, Iterator) else (self, None)

    @property
    def is_list(self) -> bool:
        return self.requests is not None or isinstance(self.cells()[1], list | tuple)

    def check(self, supports: Supports, model: Mapping[str, Any]) -> None:
        """`model` is the content of its vocable.json, or empty."""
        _, text, source = self.cells()
        _, text_name, source_name = self.arguments
        if self.requests is not None and text is not None:
            raise UserError(f"--requests takes the place of {flag(text_name)}. Leave that out.")
        if self.requests is None and text is None:
            raise UserError(f"There is nothing to say. {self.advice(model.get('speakers') or ())}")
        if text is not None and not isinstance(text, str | list | tuple):
            raise UserError(f"The {text_name} is of type {type(text).__name__}. Give a string, or a list of them.")
        if self.voice is None and self.voice_text is not None:
            raise UserError("--voice-text is the transcript of --voice. Give that recording too.")
        if not supports.context and (source is not None or self.voice is not None):
            raise UserError(
                "This model takes no context, and cannot clone a voice. Choose one of its voices with --speaker, or "
                "fine-tune it on the new voice with model.base."
            )
        if self.voice is not None:
            if source is not None:
                raise UserError(f"--voice takes the place of {flag(source_name)}. Give one of them.")
            self._check_voice(model)
        elif source_name == "context" and isinstance(source, str | PathLike) and _is_bare_audio(source):
            raise UserError(f"--context takes a data file, and {source} is a recording. To clone it, use --voice.")

    def _check_voice(self, model: Mapping[str, Any]) -> None:
        if not model.get("knows_context", True):
            raise UserError(
                "This model never trained on context, so it cannot clone a voice. Fine-tune it with each clip after "
                f"another of its speaker: vocable train {model.get('recipe')} --data DATA --out NEW model.base=MODEL "
                "data.speaker_context=true"
            )
        if self.voice_text is not None and not any(map(str.isalnum, str(self.voice_text))):
            raise UserError("--voice-text has no words. Give what the recording says, or leave it out.")
        if isinstance(self.voice, str | PathLike):
            check_reference(Path(self.voice).expanduser())

    def advice(self, speakers: Collection[str]) -> str:
        return "Give it with --text."

    def _item(self, number: int, item: Any) -> tuple[str, Mapping[str, Any]]:
        """The name and the cells of an item of a list in Python."""
        cells = dict(item) if isinstance(item, Mapping) else {self.arguments[1]: item}
        name = str(cells.pop("name", f"{number:04}"))
        unknown = [key for key in cells if key not in self.arguments]
        if unknown:
            raise UserError(f"item {number}: unknown key {unknown[0]!r}. Use: name, {', '.join(self.arguments)}.")
        if not isinstance(cells.get(self.arguments[1]), str):
            raise UserError(f"item {number}: give a string, or a dict whose {self.arguments[1]} is one.")
        if not name or not name.isprintable() or name != os.path.basename(name.replace("\\", "/")):
            raise UserError(f"item {number}: the name {name!r} cannot be a file's. Give another.")
        return name, cells

    def lines(self) -> list[Line]:
        choice, text, source = self.cells()
        if self.requests is not None:
            from vocable.speaking.request_list import read_requests

            listed = read_requests(Path(self.requests).expanduser(), self.arguments)
            rows = [(line.name, line.where, line.arguments) for line in listed]
        elif self.is_list:
            items = (self._item(number, item) for number, item in enumerate(text, 1))
            rows = [(name, f"item {number}", cells) for number, (name, cells) in enumerate(items, 1)]
            if not rows or len({name.casefold() for name, _, _ in rows}) < len(rows):
                raise UserError("The list needs at least one item, and a name of its own for each.")
        else:
            return [Line("", "", choice, text, source)]
        choice_name, text_name, source_name = self.arguments
        return [
            Line(name, where, cells.get(choice_name, choice), cells.get(text_name), cells.get(source_name, source))
            for name, where, cells in rows
        ]

    def with_first_voice(self, line: Line, text: ModelText) -> Line:
        """SSML that names the speaker of every word needs no other."""
        if line.choice is not None or self.arguments[0] != "speaker":
            return line
        document = text.ssml(line.text)
        return line if document is None else line._replace(choice=document.first_voice())

    def wording(self, line: Line, speakers: Collection[str]) -> Wording:
        """What `Prompter.wording` gives for its prompt."""
        return Wording(line.text)

    def check_choice(self, line: Line, speakers: Collection[str]) -> None:
        if speakers and line.source is None and self.voice is None:
            choose_speaker(line.choice, sorted(speakers))


def check_reference(path: Path) -> None:
    from vocable.audio.decode import span_of

    if not os.path.isfile(path):
        raise UserError(f"--voice takes a recording, and {path} is not a file. For a voice's name, use --speaker.")
    seconds = span_of(Clip(path))[1]
    if seconds > LONGEST_REFERENCE_SECONDS:
        raise UserError(
            f"The voice to clone is {seconds:.0f} s long, over the limit of {LONGEST_REFERENCE_SECONDS}. "
            "Cut it to a sentence or two."
        )


def is_empty(context: object) -> bool:
    return context is None or (isinstance(context, Sized) and not len(context))


class Prompter:
    """Turns requests into a backend's prompts. This one suits a backend that is given a text and a speaker.

    A backend that also takes context, a voice to clone or instructions is a subclass of this, and is its own prompter.
    """

    def __init__(self, speakers: Sequence[str] | None, defaults: Config) -> None:
        self.speakers = None if speakers is None else list(speakers)
        self.defaults = defaults
        self.text = ModelText()
        """Set by whoever knows what the model trained on. The prompts that `synthesize` gets have been through it."""

    def read_source(self, context: Any) -> Any:
        """Read the last cell of a request, into the form that `request` takes."""
        if not is_empty(context):
            raise UserError("This model takes no context. Leave it out, and choose a voice with --speaker.")
        return []

    def read_voice(self, path: Path, text: str) -> Any:
        """Read a recording to clone and its words, in place of what `read_source` gives."""
        raise UserError("This model cannot clone a voice. Choose one of its voices with --speaker.")

    @property
    def front_end(self) -> FrontEnd:
        return self.text.front_end

    def config(self, settings: Mapping[str, Any]) -> Any:
        """The model's `generate` section, with `settings` on top."""
        return validate(type(self.defaults), merge(self.defaults.model_dump(), nest(settings)))

    def speaker(self, name: str | int | None, context: Sequence[ContextTurn] = ()) -> str | None:
        """The speaker that `name` stands for, checked."""
        return choose_speaker(name, self.speakers)

    def voices(self) -> list[str]:
        """Return the names that the server offers. With none, any name is passed on to the model."""
        return self.speakers or []

    def request(self, choice: Any, text: str, source: Any, seed: int) -> Prompt:
        """The prompt for all of a text, as the user wrote it."""
        if source and source[-1].cloned:  # Training names no speaker where the voice is to come from the context.
            return Prompt(text, speaker_name(choice), seed, [replace(source[-1], speaker=speaker_name(choice))])
        return Prompt(text, self.speaker(choice, source), seed, source)

    def served_request(self, text: str, voice: str | None, manner: str | None, seed: int) -> Prompt:
        """Return the `request` for the server's fields. Only a model that takes instructions heeds `manner`."""
        return self.request(voice, text, (), seed)

    def with_speaker(self, request: Prompt, name: str) -> Prompt:
        """The prompt in which another speaks, for SSML's `voice`."""
        if request.context and not request.context[-1].cloned:
            return replace(request, speaker=self.speaker(name, request.context))
        return self.served_request("", choose_speaker(name, self.voices() or None), None, request.seed)

    def wording(self, request: Any) -> Wording:
        return Wording(request.text)

    def has_voice(self, request: Prompt) -> bool:
        """Whether the request gives the same voice whatever its text and seed."""
        in_context = (turn.speaker for turn in request.context)
        return (request.speaker or DEFAULT_SPEAKER) in (*(self.speakers or ()), *in_context)

    def part(self, request: Any, text: str, first: tuple[str, Take] | None) -> Prompt:
        """The prompt for a part. If the request leaves the voice to chance, it follows the `first` part's take."""
        if first is None or not len(first[1].codes) or self.has_voice(request):
            return replace(request, text=text)
        turn = ContextTurn(request.speaker or DEFAULT_SPEAKER, first[0], first[1].codes)
        return replace(request, text=text, context=[*request.context, turn])
