"""Settings and presets of the csm recipe."""

from typing import Annotated

from pydantic import Field

from vocable.config import Config, MayChangeOnResume, Overrides, merge
from vocable.nn.config import LoraConfig
from vocable.nn.stack import StackConfig
from vocable.speaking.model_text import TokenTextConfig
from vocable.tts.config import READER, ContextDataConfig, SpeakConfig, SpeechSettings

_LLAMA3_ROPE: dict[str, int | float | str] = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
BACKBONE_1B = StackConfig(layers=16, width=2048, heads=32, kv_heads=8, ffn=8192, rope=_LLAMA3_ROPE)
DECODER_100M = StackConfig(layers=4, width=1024, heads=8, kv_heads=2, ffn=8192, rope=_LLAMA3_ROPE)
LLAMA_TOKENIZER = "meta-llama/Llama-3.2-1B"


class Architecture(Config):
    """A model's shapes, as saved in its config.json."""

    backbone: StackConfig
    decoder: StackConfig
    text_vocab_size: int
    audio_vocab_size: int
    codebooks: int = Field(ge=2)
    max_positions: int = 2048


class ModelConfig(Config):
    base: str | None = None
    """A hub id, model folder or run to start from. It brings its shapes, tokenizer and codec."""
    tokenizer: str | None = None
    """A hub id or folder with a tokenizer.json. From scratch, the default is one token per byte."""
    backbone: StackConfig | None = None
    decoder: StackConfig | None = None
    max_positions: int = Field(2048, ge=8)
    """From scratch: the longest sequence. Longer conversations are split between turns."""
    decoder_fraction: float = Field(1 / 16, gt=0, le=1)
    """The share of a sequence's frames that train the depth decoder, drawn anew on each visit."""
    history_noise: float = Field(0.0, ge=0, le=1)
    """In training, up to this share of the codes that the backbone reads are random, so that it heeds the text."""
    guided_attention: float = Field(0.0, ge=0)
    """The weight of a loss that points attention along the text. From scratch, the model then reads much sooner."""
    init_from_codec: bool = False
    """From scratch: start the codes' embeddings and heads from the builtin codec's vectors, and not at random."""


class CsmSpeakConfig(SpeakConfig):
    reference: bool | None = None
    """Put the speaker's saved clip before the text. By default, if the model was ever trained on several turns."""


class CsmSettings(SpeechSettings):
    data: ContextDataConfig = ContextDataConfig()
    text: TokenTextConfig = TokenTextConfig()
    model: ModelConfig = ModelConfig()
    lora: LoraConfig = LoraConfig()
    generate: Annotated[CsmSpeakConfig, MayChangeOnResume] = CsmSpeakConfig()
    """Saved with the model as its defaults."""


DEFAULTS: Overrides = {"train": {"epochs": 3, "lr": 2e-5, "tokens_per_step": 4096}}

PRESETS: dict[str, Overrides] = {
    "tiny": {
        "model": {
            "backbone": {"layers": 3, "width": 128, "heads": 4, "ffn": 384},
            "decoder": {"layers": 1, "width": 96, "heads": 2, "ffn": 192},
            "decoder_fraction": 0.5,
            "history_noise": 1.0,
        },
        "builtin": {"frame_rate": 25},
        "data": {"trim_silence": True, "normalize_loudness": True},
        "train": {"epochs": 40, "lr": 2e-3, "tokens_per_step": 512, "weight_decay": 0.1},
        "generate": {"temperature": 0.6, "top_k": 20},
    },
    "reader": merge(
        READER,
        {
            "model": {
                "backbone": {"layers": 6, "width": 128, "heads": 4, "ffn": 256},
                "decoder": {"layers": 1, "width": 96, "heads": 2, "ffn": 192},
                "decoder_fraction": 0.5,
                "history_noise": 0.15,
            },
            "generate": {"temperature": 0.2, "top_k": 20},
        },
    ),
    "small": {
        "model": {
            "backbone": {"layers": 12, "width": 768, "heads": 12, "kv_heads": 4, "ffn": 2048},
            "decoder": {"layers": 2, "width": 512, "heads": 8, "kv_heads": 2, "ffn": 1536},
            "decoder_fraction": 1 / 8,
        },
        "train": {"epochs": 20, "lr": 6e-4, "tokens_per_step": 16384, "weight_decay": 0.1},
    },
    "1b": {
        "model": {
            "backbone": BACKBONE_1B.model_dump(),
            "decoder": DECODER_100M.model_dump(),
            "tokenizer": LLAMA_TOKENIZER,
        },
        "train": {"epochs": 5, "lr": 3e-4, "tokens_per_step": 131072, "weight_decay": 0.1},
    },
}
