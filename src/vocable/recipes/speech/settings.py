"""Settings of every speech recipe."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from vocable.config import Config, Free
from vocable.data.config import CheckConfig, SpeechDataConfig
from vocable.nn.config import SamplingConfig
from vocable.recipes.base import Settings


class BuiltinCodecConfig(Config):
    """Used when the builtin codec is fitted, and not when it is inherited."""

    frame_rate: Annotated[Literal[25, 50], BeforeValidator(lambda rate: int(str(rate)))] = 50


class SpeechSettings(Settings):
    data: SpeechDataConfig = SpeechDataConfig()
    check: Annotated[CheckConfig, Free] = CheckConfig()
    codec: Literal["builtin", "encodec", "mimi", "snac"] | None = None
    """By default that of the base model or the store; else `builtin` in the tiny preset; else the recipe's own."""
    codec_path: str | None = None
    """A hub id or folder with the codec's weights, or a store or model whose codec to use."""
    codebooks: int | None = Field(None, ge=1, le=64)
    builtin: BuiltinCodecConfig = BuiltinCodecConfig()
    samples: Annotated[int, Free] = Field(4, ge=0)
    """Validation prompts to speak at each evaluation."""


class SpeakConfig(SamplingConfig):
    max_seconds: float | None = Field(None, gt=0, le=3600)
    """By default it follows from the length of the text."""

    def seconds_for(self, text: str) -> float:
        """About twice what slow speech takes. Counted in bytes, as scripts with fewer letters say more with each."""
        return self.max_seconds or 3.0 + 0.2 * len(text.encode())


class ReadingConfig(Config):
    """How `generate`, `stream` and `serve` get through a text."""

    part_length: int | None = Field(200, ge=1)
    """Longer text is split at sentences. In UTF-8 bytes, which is letters in English. `null` never splits."""
    asr: str | None = None
    """A Whisper model, to check each part."""
    asr_language: str | None = "en"
    max_wer: float = Field(0.2, ge=0)
    retries: int = Field(2, ge=0, le=100)
    """Further attempts at a part that fails the check. The best one is kept."""


class SpeechEvaluateConfig(Config):
    asr: str | None = "openai/whisper-base"
    """The Whisper model that listens. `null` leaves the word error rates out."""
    language: str | None = "en"
    prompts: int | None = Field(64, ge=0)
    """How many records to speak, evenly spaced. `null` speaks all. Losses always cover all."""
    seed: int = Field(0, ge=0)
    data: SpeechDataConfig = SpeechDataConfig()
    generate: dict[str, str | float | bool | None] = {}
