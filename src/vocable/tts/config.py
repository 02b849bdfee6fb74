"""Settings of every text-to-speech recipe: training, sampling and evaluation."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from vocable.config import Config, MayChangeOnResume, Overrides, nest, validate
from vocable.data.config import CheckConfig, SpeechDataConfig
from vocable.data.locate import locate
from vocable.errors import require
from vocable.nn.config import SamplingConfig
from vocable.settings import Settings, TrainConfig
from vocable.speaking.model_text import DEFAULT_ASR, TextConfig
from vocable.text_files import open_text

Precision = Literal["auto", "fp32", "int8"]

MODEL_LANGUAGE = "model"
BUILTIN_CODEC_PRESETS = ("tiny", "reader")


class ListenConfig(Config):
    """The models that score generated speech. Each is a hub id or a folder."""

    asr: str | None = DEFAULT_ASR
    """The ASR model, a Whisper. `null` leaves the word error rates out."""
    language: str | None = MODEL_LANGUAGE
    """What Whisper listens for where a record names no language: a code, or the `model`'s. `null` lets it guess."""
    speaker_model: str | None = None
    """A speaker-verification model, such as microsoft/wavlm-base-plus-sv."""


class SpeechEvaluateConfig(ListenConfig):
    prompts: int | None = Field(64, ge=0)
    """How many records to speak, shared evenly among the speakers. `null` speaks all. Losses always cover all."""
    seed: int = Field(0, ge=0)
    """The seed of the first prompt. The others count up from it."""
    mos: bool = False
    """Adds naturalness as Distill-MOS predicts it, from 1 to 5. Needs the `mos` extra."""
    precision: Precision | None = None
    """Short for `generate.precision`. With `int8`, the losses too are those of the int8 layers."""
    data: SpeechDataConfig = SpeechDataConfig()
    generate: dict[str, str | float | bool | None] = {}
    """Generation settings, such as `generate.temperature`, on top of the model's."""

    @property
    def generation(self) -> dict[str, Any]:
        return self.generate | ({"precision": self.precision} if self.precision else {})


def check_evaluation(data: str, settings: Mapping[str, Any], generate: Any) -> None:
    """Refuse what needs no model to refuse. `generate` is the class of the recipe's section of that name."""
    config = validate(SpeechEvaluateConfig, nest(settings))
    validate(generate, config.generation)
    if config.mos and find_spec("distillmos") is None:
        require("distillmos", "mos", "Predicting naturalness")
    locate(data)


class SpeakConfig(SamplingConfig):
    max_seconds: float | None = Field(None, gt=0, le=3600)
    """The longest that a part's speech may be. By default it follows from the length of the text."""
    precision: Precision = "auto"
    """`int8` decodes several times faster on a CPU, a little less exactly. `auto` is 16 bits on CUDA, else fp32."""

    def seconds_for(self, text: str) -> float:
        """About twice what slow speech takes. Counted in bytes, as scripts with fewer letters say more with each."""
        return self.max_seconds or 3.0 + 0.2 * len(text.encode())


SCRATCH_HINT = (
    "With no account, you can train a voice from scratch on a CPU: `vocable train aligned` learns to read from an "
    "hour of recordings, and this recipe learns a few dozen phrases with preset=tiny model.base=null."
)
READER: Overrides = {
    "codebooks": 3,
    "builtin": {"frame_rate": 25, "codebook_size": 1024, "lifter": True, "postfilter": True},
    "text": {"g2p": True},
    "model": {"guided_attention": 1.0, "init_from_codec": True},
    "data": {"trim_silence": True, "normalize_loudness": True},
    "train": {
        "epochs": 15,
        "optimizer": "soap",
        "lr": 5e-3,
        "schedule": "linear",
        "warmup_fraction": 0.02,
        "betas": [0.9, 0.95],
        "max_grad_norm": 1.0,
        "weight_decay": 0.05,
        "tokens_per_step": 2048,
    },
}
"""What the `reader` presets share. They are for learning to read from scratch, on a CPU, from hours of speech."""
_MOST_TEST_SENTENCES = 100


class BuiltinCodecConfig(Config):
    """Used when the builtin codec is fitted, and not when it is inherited."""

    frame_rate: Annotated[Literal[25, 50], BeforeValidator(lambda rate: int(str(rate)))] = 50
    """Frames a second of the builtin codec: 25 or 50."""
    codebook_size: int = Field(256, ge=2, le=4096)
    """The codes of each codebook. With more, fewer codebooks carry the words."""
    lifter: bool = False
    """Spend the codes on formants more than on level and pitch, so that fewer of them carry the words."""
    postfilter: bool = False
    """Correct each decoded frame from its neighbours, by a linear filter that is fitted with the codes."""


class ContextDataConfig(SpeechDataConfig):
    """For a recipe whose model reads the turns before a line."""

    speaker_context: bool = False
    """Give each training clip another of its speaker as context, so that the model learns to copy a voice."""


class SpeechSettings(Settings):
    data: SpeechDataConfig = SpeechDataConfig()
    check: Annotated[CheckConfig, MayChangeOnResume] = CheckConfig()
    text: TextConfig = TextConfig()
    codec: Literal["builtin", "encodec", "mimi", "pcm", "qwen3", "snac"] | None = None
    """By default that of the base model or the store; else `builtin` in the presets for a CPU; else the recipe's."""
    codec_path: str | None = None
    """A hub id or folder with the codec's weights, or a store or model whose codec to use."""
    codebooks: int | None = Field(None, ge=1, le=64)
    """How many of the codec's codebooks to use. By default the recipe's choice."""
    builtin: BuiltinCodecConfig = BuiltinCodecConfig()
    samples: Annotated[int, MayChangeOnResume] = Field(4, ge=0)
    """Validation prompts to speak at each evaluation."""
    test_sentences: Annotated[tuple[str, ...], MayChangeOnResume] = ()
    """Your own sentences, spoken at each evaluation: a list, or a text file with one on each line."""
    listen: Annotated[ListenConfig, MayChangeOnResume] = Field(ListenConfig(), validate_default=True)
    """Scores the samples."""

    @field_validator("test_sentences", mode="before")
    @classmethod
    def _read_sentences(cls, sentences: Any) -> Any:
        """The saved settings hold the sentences themselves, so a run does not depend on the file."""
        if isinstance(sentences, str) and os.path.isfile(path := os.path.expanduser(sentences)):
            with open_text(Path(path)) as file:
                sentences = list(islice(filter(None, map(str.strip, file)), _MOST_TEST_SENTENCES + 1))
            if not sentences:
                raise ValueError("the file is empty. Write one sentence on each line")
        elif isinstance(sentences, str):
            if re.fullmatch(r"\S*/\S*|.*\.(txt|csv|md)", sentences, re.IGNORECASE):
                raise ValueError("there is no such file. Check the path")
            sentences = [sentences]
        if isinstance(sentences, list | tuple) and len(sentences) > _MOST_TEST_SENTENCES:
            raise ValueError(f"all are spoken at each evaluation, so give at most {_MOST_TEST_SENTENCES}")
        return () if sentences is None else sentences

    @field_validator("listen")
    @classmethod
    def _tiny_downloads_nothing(cls, listen: ListenConfig, info: ValidationInfo) -> ListenConfig:
        """Unless the user sets `asr`, or selects by it."""
        needs_asr = "asr" in listen.model_fields_set or info.data.get("train", TrainConfig()).selected == "wer"
        if info.data.get("preset") == "tiny" and not needs_asr:
            return listen.model_copy(update={"asr": None})
        return listen
