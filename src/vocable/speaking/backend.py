"""What a text-to-speech model implements. Long texts, request lists, streaming and serving are built on it."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from vocable.config import Config

ConfigT = TypeVar("ConfigT", bound=Config)


BATCH_SIZE = 16
"""The most prompts in one call of `synthesize`, outside the server."""
END = "end"
"""The stop reason of speech that the model ended itself."""


@dataclass(frozen=True)
class Supports:
    """What a family of speech models can do."""

    context: bool = True
    """Earlier turns, and so a voice to clone."""
    speed: bool = False
    """A `speed` setting of its own. The others' audio has to be stretched."""
    word_times: bool = False
    longer_texts: bool = False
    """It reads sentences that are longer than any it trained on, so that they need not be cut."""
    always_ends: bool = False
    """It is non-autoregressive, so its speech is never cut off and need not be tried again."""
    delivery: bool = False
    """It heeds `Prompt.delivery`, and has `pitch` and `volume` settings of its own."""


class Word(NamedTuple):
    """Times are in seconds from the start of the audio."""

    text: str
    start: float
    end: float

    def after(self, seconds: float) -> "Word":
        """The same word, in audio that has `seconds` more before it."""
        return Word(self.text, round(self.start + seconds, 3), round(self.end + seconds, 3))


@dataclass(frozen=True)
class ContextTurn:
    speaker: str
    text: str
    codes: np.ndarray
    """The turn's speech in the model's own tokens, a row for each frame."""
    cloned: bool = False
    """Whether it is the voice to clone, which cannot be left out."""
    files: Sequence[Path] = field(default=(), compare=False)
    """The recordings that it was read from."""


@dataclass(frozen=True)
class Delivery:
    """How one word is said, on top of the `speed`, `pitch` and `volume` settings."""

    pitch: float = 0.0
    """The F0 shift, in semitones."""
    rate: float = 1.0
    """The speaking rate, as a factor: at 2, the word takes half the time."""
    volume: float = 0.0
    """The gain, in dB."""
    pause: float | None = None
    """Seconds of silence between this word and the next, in place of the model's own. A part's last word has None."""

    def plus(self, change: "Delivery") -> "Delivery":
        """Return this with `change` on top, within what a voice can do."""
        return Delivery(
            pitch=min(max(self.pitch + change.pitch, -12.0), 12.0),
            rate=min(max(self.rate * change.rate, 0.25), 4.0),
            volume=min(self.volume + change.volume, 12.0),
        )


STRESSED = Delivery(pitch=2.0, rate=0.85, volume=3.0)


@dataclass(frozen=True)
class Prompt:
    """One part of a text. `context` is empty unless the backend `supports` it."""

    text: str
    speaker: str | None
    seed: int
    context: Sequence[ContextTurn] = ()
    language: str | None = field(default=None, kw_only=True)
    """The language that the user asked for. None is the speaker's own."""
    delivery: Sequence[Delivery] = field(default=(), kw_only=True)
    """Empty, or one for each whitespace-separated word of `text`. It is empty unless the backend `supports` it."""


@dataclass(frozen=True)
class Take:
    """One attempt at a prompt."""

    audio: np.ndarray
    stop_reason: str
    codes: np.ndarray = field(default_factory=partial(np.zeros, (0, 1), np.int64))
    """The speech in the model's own tokens, if a later part can take them as context. Others leave it empty."""
    words: Sequence[Word] = ()
    """One for each whitespace-separated word of the prompt's text, in a family that has word times."""


class Backend(Protocol[ConfigT]):
    """A model that turns normalised text into samples. A subclass need only set the attributes and `synthesize`."""

    supports: Supports
    sample_rate: int
    speakers: list[str] | None
    """The voices that it knows, or None for a published model, which lists none."""
    defaults: ConfigT
    """The model's saved `generate` section. Each `config` below is this with the user's settings on top."""

    @abstractmethod
    def synthesize(self, prompts: Sequence[Prompt], config: ConfigT) -> list[Take]:
        """Return a take of each prompt, the same as if it were alone."""

    def stream(self, prompt: Prompt, config: ConfigT) -> Generator[np.ndarray, None, Take]:
        """Yield the audio of `synthesize` as it is made, and return the take. Closing it stops the work."""
        [take] = self.synthesize([prompt], config)
        if len(take.audio):
            yield take.audio.copy()  # The caller may change it.
        return take

    def check(self, prompt: Prompt, config: ConfigT) -> None:
        """Refuse a prompt that `synthesize` would refuse, before any line of a request list is spoken."""
        return

    def phonemes(self, prompt: Prompt) -> str | None:
        """Return the IPA that the model is given for a prompt, or None if it reads letters or text tokens."""
        return None
