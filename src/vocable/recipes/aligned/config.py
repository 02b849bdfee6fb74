"""Settings and presets of the aligned recipe."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from vocable.config import Config, MayChangeOnResume, Overrides
from vocable.console import warn
from vocable.errors import UserError
from vocable.speaking.backend import Supports
from vocable.speaking.onnx_backend import AlignedSpeakConfig
from vocable.text.symbols import Units
from vocable.tts.config import SpeechSettings

BUILTIN_FOLDER = Path(__file__).with_name("base")
SUPPORTS = Supports(context=False, speed=True, word_times=True, longer_texts=True, always_ends=True)
_SECONDS_FROM_SCRATCH, _SECONDS_WITH_BASE = (60, 600), (15, 180)
"""The least speech that is accepted, and the least that is advised."""
_SCRATCH_STEPS, _ADAPTING_STEPS, _LATENT_STEPS = 120, 50, 60
"""The default steps, for each square root of the seconds of speech. A new vocoder needs the most."""
_MOST_STEPS = 40_000


class Shapes(Config):
    width: int = Field(160, ge=8)
    """The width of the encoder, the decoder and the vocoder."""
    encoder_layers: int = Field(3, ge=1)
    """ConvNeXt blocks over the symbols."""
    decoder_layers: int = Field(4, ge=1)
    """ConvNeXt blocks over time."""


class VocoderArchitecture(Shapes):
    """The shapes of a model with its own vocoder, as saved in its config.json."""

    vocoder_layers: int = Field(ge=1)
    units: Units
    alphabet: str
    """The code point of each id."""
    speakers: int = Field(ge=1)


class LatentArchitecture(Shapes):
    """The shapes of a model that predicts a codec's latents, as saved in its config.json."""

    symbols: int = Field(ge=1)
    speakers: int = Field(ge=1)
    frame_hops: int = Field(ge=1)
    """The hops of 10 ms in one of the codec's frames."""
    latent_size: int = Field(ge=1)
    has_phase: bool
    """Whether the codec's latents hold the phase of the waveform. A spectrogram does not."""


class ModelConfig(Shapes):
    when_absent: ClassVar[Overrides] = {"vocoder_layers": None}

    base: str | None = None
    """`builtin` unless set, or a run, model folder or hub id to start from. It brings its shapes, symbols and codec."""
    vocoder_layers: int | None = Field(4, ge=1)
    """ConvNeXt blocks of the vocoder, at 100 frames a second. With `null` there is none, and the codec is Mimi."""
    units: Units | None = None
    """What the model reads. By default phonemes; with a preset, letters where espeak-ng is missing."""
    dropout: float = Field(0.15, ge=0, le=0.3)
    """The dropout of the prosody predictor's input. The other networks' follows from it."""


class AlignedSettings(SpeechSettings):
    model: ModelConfig = ModelConfig()
    generate: Annotated[AlignedSpeakConfig, MayChangeOnResume] = AlignedSpeakConfig()
    """Saved with the model as its defaults."""


DEFAULTS: Overrides = {
    "builtin": {"frame_rate": 25},
    "data": {"normalize_loudness": True},
    "train": {
        "optimizer": "soap",
        "lr": 3e-3,
        "schedule": "linear",
        "warmup_steps": 50,
        "betas": [0.8, 0.98],
        "weight_decay": 0.05,
        "max_grad_norm": 2.0,
        "tokens_per_step": 1024,
    },
}
ADAPTING_DEFAULTS: Overrides = {"train": {"lr": 2e-3, "warmup_steps": 20}}
"""On top of those, for a voice with a vocoder that starts from a base."""
LATENT_DEFAULTS: Overrides = {
    "train": {
        "optimizer": "adamw",
        "betas": [0.9, 0.98],
        "weight_decay": 0.5,
        "max_grad_norm": 1.0,
        "tokens_per_step": 256,
    }
}
"""On top of those, for a model that predicts a codec's latents."""

PRESETS: dict[str, Overrides] = {
    "tiny": {"model": {"width": 96, "encoder_layers": 2, "decoder_layers": 2, "vocoder_layers": 2}}
}


def needed_seconds(settings: AlignedSettings) -> tuple[int, int]:
    return _SECONDS_WITH_BASE if settings.model.base else _SECONDS_FROM_SCRATCH


def check_amount(seconds: float, settings: AlignedSettings) -> None:
    """A preset is for trying things out, so with one any amount will do."""
    least, enough = needed_seconds(settings)
    advice = f"Record {enough // 60} minutes or more"
    advice += "." if settings.model.base else ", or start from a base, as with model.base=builtin."
    if seconds < least and settings.preset is None:
        raise UserError(
            f"{settings.data.train} has {seconds:.0f} s of speech, too little to learn a voice from. {advice} "
            "To try the recipe all the same, add preset=tiny."
        )
    if seconds < enough:
        warn(f"There are only {seconds / 60:.1f} minutes of speech, so expect some words to be unclear. {advice}")


def default_steps(seconds: float, has_vocoder: bool, has_base: bool) -> int:
    """More speech needs more steps, but fewer passes."""
    factor = (_ADAPTING_STEPS if has_base else _SCRATCH_STEPS) if has_vocoder else _LATENT_STEPS
    return min(round(factor * seconds**0.5), _MOST_STEPS)
