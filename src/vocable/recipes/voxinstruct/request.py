"""Requests whose words stand in quotes in an instruction, and the `Voice` that takes them. It needs no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vocable.data.records import speaker_name
from vocable.errors import UserError
from vocable.recipes.voxinstruct.layout import quoted, says
from vocable.speaking.backend import Supports
from vocable.speaking.model_text import WORDS, Wording
from vocable.speaking.request import Line, SpeechRequest, choose_speaker
from vocable.speaking.results import Speech, Speeches
from vocable.speaking.streaming import SpeechStream
from vocable.speaking.voice import AnyPath, Recording, Voice


def names_a_speaker(instruction: str, speakers: Collection[str]) -> bool:
    return any(instruction.strip().lower().startswith(says(name, "")[:-2].lower()) for name in speakers)


def wording_of(instruction: str, speakers: Collection[str], prompted: bool, cloned: bool) -> Wording:
    """After a speech prompt, an unknown share of the words has been said already, so they cannot be split.

    A voice that is only described is carried on by the first part, which then shares a row with each later one.
    """
    if not (words := WORDS.search(instruction)):
        if cloned:
            raise UserError("To clone a voice, put the words in double quotes, or give them with --text.")
        return Wording(None)
    if prompted and not cloned:
        return Wording(words[1], None)
    return Wording(words[1], 1.0 if names_a_speaker(instruction, speakers) else 0.5)


def advice_for(speakers: Collection[str]) -> str:
    example = says(next(iter(speakers), "A calm woman"), "Good night.")
    return f"Give it with --text, or with --instruction, such as '{example}'."


@dataclass(frozen=True)
class InstructedRequest(SpeechRequest):
    """A `text` and a `speaker` stand for the instruction that training makes of them."""

    arguments = ("language", "instruction", "prompt")

    instruction: Any = None
    language: str | None = None
    prompt: Any = None

    def _instruction(self, text: Any) -> Any:
        if isinstance(text, list | tuple):
            return [self._instruction(item) for item in text]
        if not isinstance(text, str):
            return text
        return quoted(text)[0] if self.speaker is None else says(speaker_name(self.speaker), text)

    def cells(self) -> tuple[Any, Any, Any]:
        return self.language, self.instruction if self.text is None else self._instruction(self.text), self.prompt

    def check(self, supports: Supports, model: Any) -> None:
        if self.text is not None and self.instruction is not None:
            raise UserError("--instruction holds the words, in double quotes. Leave --text out.")
        if self.speaker is not None:
            if self.text is None:
                raise UserError("--speaker goes with --text. An instruction names its speaker itself.")
            choose_speaker(self.speaker, model.get("speakers") or None)
        super().check(supports, model)

    def advice(self, speakers: Collection[str]) -> str:
        return advice_for(speakers)

    def wording(self, line: Line, speakers: Collection[str]) -> Wording:
        prompted = line.source is not None
        return wording_of(line.text, speakers, prompted, self.voice is not None and not prompted)

    def check_choice(self, line: Line, speakers: Collection[str]) -> None:
        """The choice is a language, which the model checks."""


class InstructedVoice(Voice):
    request_class = InstructedRequest

    def generate(  # type: ignore[override]
        self,
        instruction: str | Sequence[str | Mapping[str, Any]] | None = None,
        *,
        language: str | None = None,
        prompt: AnyPath | None = None,
        text: str | Sequence[str] | None = None,
        speaker: str | int | None = None,
        voice: Recording | None = None,
        voice_text: str | None = None,
        requests: AnyPath | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Speech | Speeches:
        """Speak what `instruction` asks for; or each item of a list, or each line of the file `requests`.

        `prompt` is an audio file whose voice is continued; the instruction's words must begin with its transcript.
        With no `language`, the model picks the likeliest. The other arguments are those of any speech model.
        """
        request = InstructedRequest(text, speaker, None, voice, voice_text, requests, instruction, language, prompt)
        return self.speak(request, seed, settings)

    def stream(  # type: ignore[override]
        self,
        instruction: str | None = None,
        *,
        language: str | None = None,
        prompt: AnyPath | None = None,
        text: str | None = None,
        speaker: str | int | None = None,
        voice: Recording | None = None,
        voice_text: str | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> SpeechStream:
        """What `generate` gives, a part at a time."""
        request = InstructedRequest(text, speaker, None, voice, voice_text, None, instruction, language, prompt)
        return self.speak_as_stream(request, seed, settings)
