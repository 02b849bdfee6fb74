"""Settings and presets of the orpheus recipe."""

from typing import Annotated, Literal

from pydantic import Field

from vocable.config import Config, MayChangeOnResume, Overrides, merge
from vocable.nn.config import LoraConfig
from vocable.nn.stack import StackConfig
from vocable.speaking.model_text import TokenTextConfig
from vocable.tts.config import READER, ContextDataConfig, SpeakConfig, SpeechSettings

Dedupe = Literal["frame", "first_code"]


class OrpheusDataConfig(ContextDataConfig):
    dedupe: Dedupe | None = None
    """Drop a frame that equals the one before it, or whose first code does. It shortens the speech for good."""


class ModelConfig(Config):
    base: str | None = None
    """A hub id, model folder or run to start from: any causal language model, or one that speaks already."""
    tokenizer: str | None = None
    """A hub id or folder. By default the base's; from scratch, one token per byte."""
    backbone: StackConfig | None = None
    """From scratch: the shapes of a Llama."""
    max_positions: int = Field(4096, ge=16)
    """From scratch: the longest sequence."""
    history_noise: float = Field(0.0, ge=0, le=1)
    """In training, up to this share of the codes that the model reads are random, so that it heeds the text."""
    guided_attention: float = Field(0.0, ge=0)
    """The weight of a loss that points attention along the text. From scratch, the model then reads much sooner."""
    init_from_codec: bool = False
    """From scratch: start the codes' embeddings and heads from the builtin codec's vectors, and not at random."""


class LossConfig(Config):
    prompt: bool = False
    """Learn to predict the prompt too."""
    codebook_weights: list[Annotated[float, Field(ge=0)]] | None = None
    """A weight in the loss for each codebook. Every other token weighs 1."""


class OrpheusSpeakConfig(SpeakConfig):
    temperature: float = Field(0.6, ge=0)
    top_k: int | None = Field(None, ge=1)
    top_p: float = Field(0.95, gt=0, le=1)
    repetition_penalty: float = Field(1.1, gt=0)
    """As in transformers: it lowers the score of each token that the sequence already holds. 1 is off."""
    constrained: bool = True
    """Allow only the next codebook's codes, and the end only after a whole frame."""


class OrpheusSettings(SpeechSettings):
    data: OrpheusDataConfig = OrpheusDataConfig()
    text: TokenTextConfig = TokenTextConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    lora: LoraConfig = LoraConfig()
    generate: Annotated[OrpheusSpeakConfig, MayChangeOnResume] = OrpheusSpeakConfig()
    """Saved with the model as its defaults."""


DEFAULT_CODEBOOKS = {"snac": 7, "mimi": 8, "builtin": 4}

DEFAULTS: Overrides = {"train": {"epochs": 3, "lr": 5e-5, "tokens_per_step": 8192}}

PRESETS: dict[str, Overrides] = {
    "tiny": {
        "model": {"backbone": {"layers": 4, "width": 128, "heads": 4, "ffn": 384}, "history_noise": 0.6},
        "builtin": {"frame_rate": 25},
        "data": {"trim_silence": True, "normalize_loudness": True},
        "train": {"epochs": 30, "lr": 3e-3, "tokens_per_step": 1024, "weight_decay": 0.1},
        "generate": {"top_k": 20, "top_p": 1.0, "repetition_penalty": 1.0},
    },
    "reader": merge(
        READER,
        {
            "model": {
                "backbone": {"layers": 6, "width": 128, "heads": 4, "ffn": 256},
                "history_noise": 0.15,
            },
            "generate": {"temperature": 0.4, "top_k": 20, "top_p": 1.0, "repetition_penalty": 1.0},
        },
    ),
    "small": {
        "model": {"backbone": {"layers": 12, "width": 768, "heads": 12, "kv_heads": 4, "ffn": 2048}},
        "train": {"epochs": 20, "lr": 6e-4, "tokens_per_step": 32768, "weight_decay": 0.1},
    },
}
