"""Settings and presets of the voxinstruct recipe."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from vocable.config import Config, MayChangeOnResume, Overrides, merge
from vocable.nn.config import LoraConfig
from vocable.nn.stack import StackConfig
from vocable.speaking.model_text import TokenTextConfig
from vocable.tts.config import READER, SpeakConfig, SpeechSettings

STAGES = ("ar", "nar")
CODEBOOKS = 8
MT5 = "google/mt5-base"
HUBERT = "facebook/hubert-base-ls960"
PUBLISHED_STACK = StackConfig(layers=12, width=1024, heads=16, ffn=4096, norm_eps=1e-6)
CHECKPOINT_PATTERNS = ("*.pyt", "*/*.pyt", "*/checkpoints/*.pyt")
"""Where upstream's checkpoints are looked for, in the folder that is given as a model."""
NO_DOWNLOAD_HINT = "To train with no download, set preset=tiny."

Probability = Annotated[float, Field(ge=0, le=1)]


class Architecture(Config):
    """The shapes of both stages, as saved in config.json."""

    stack: StackConfig
    text_encoder: dict[str, Any]
    """transformers' config of a T5-family encoder."""
    text_encoder_base: str | None = None
    """Where its frozen weights came from. None for one that is trained from scratch."""
    text_slots: int | None = None
    """The fixed length of the text prefix, which published weights depend on. None gives a slot per token."""
    languages: tuple[str, ...] = ("en", "zh")
    units: int = Field(ge=0)
    codebooks: int = Field(ge=2)
    codebook_size: int
    max_text_tokens: int = 512
    max_positions: int = 2048
    """The most positions of a sequence, without its text prefix."""


class ModelConfig(Config):
    base: str | None = None
    """A run, a model or a folder of `.pyt` files to start from. It brings its shapes, text encoder, units and codec."""
    stack: StackConfig = PUBLISHED_STACK
    max_positions: int = Field(2048, ge=8)
    """The most units and frames in one utterance."""
    max_text_tokens: int = Field(512, ge=1)
    """The most tokens in one instruction."""
    pad_text: bool = False
    """Give every instruction `max_text_tokens` positions, as upstream does. That is slower, and an export needs it."""
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on attention weights. Upstream has 0.1, but the fast packed kernel has no dropout."""
    guided_attention: float = Field(0.0, ge=0)
    """The weight of a loss that points attention along the text. From scratch, the model then reads much sooner."""
    init_from_codec: bool = False
    """From scratch: start the codes' embeddings and heads from the builtin codec's vectors, and not at random."""


class TextEncoderConfig(Config):
    base: str | None = MT5
    """A T5-family model, which is frozen and given `lora` adapters. `null` trains one over bytes from scratch."""
    layers: int = Field(2, ge=1)
    """The layers of an encoder that is trained from scratch."""
    width: int = Field(128, ge=32, multiple_of=32)
    """The width of an encoder that is trained from scratch."""


class UnitsConfig(Config):
    base: str | None = HUBERT
    """A HuBERT or wav2vec2 model. `null` turns semantic units off."""
    layer: int = Field(9, ge=1)
    """The layer whose hidden states are clustered."""
    count: int = Field(500, ge=2, le=30000)
    """How many k-means clusters, and so units, there are."""
    centroids: Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().resolve()))] | None = None
    """A `.npy` array or a joblib k-means file. By default, centroids are fitted on the training data."""


class DropConfig(Config):
    """How often a training row goes without each condition. Guidance relies on it."""

    description: Probability = 0.1
    """The chance that the instruction is replaced by the quoted transcript."""
    ar_text: Probability = 0.1
    """The chance that the ar stage gets no instruction."""
    units: Probability = 0.1
    """The chance that the ar stage has its units blanked. They stay as targets."""
    nar_text: Probability = 0.25
    """The chance that the nar stage gets no instruction."""
    prompt: Probability = 0.3
    """The chance that the nar stage gets no acoustic prompt."""


class MaskConfig(Config):
    schedule: Literal["cosine", "full"] = "cosine"
    """How much of the target codebook is hidden and scored. `full` is all of it."""
    show_unscored: bool = True
    """Codes of the target codebook that are not scored are visible, as in decoding. Upstream hides them."""


class InstructSpeakConfig(SpeakConfig):
    temperature: float = Field(0.8, ge=0)
    """Applied after top-k and top-p. 0 always takes the likeliest choice."""
    top_p: float = Field(0.95, gt=0, le=1)
    unit_top_k: int | None = Field(5, ge=1)
    """Sample among this many of the likeliest units."""
    text_on_units: float = Field(1.5, ge=0)
    """Classifier-free guidance of the units by the instruction. 1 is none."""
    text_on_codes: float = Field(3.0, ge=0)
    """Classifier-free guidance of the first codebook by the instruction. 1 is none."""
    units_on_codes: float = Field(1.5, ge=0)
    """Classifier-free guidance of the first codebook by the units. 1 is none."""
    nar_passes: int = Field(8, ge=1, le=1024)
    """Decoding passes for each codebook after the first."""
    nar_central: bool = True
    """With the builtin codec, take the code nearest to the expected sound. Other codecs take the likeliest code."""
    vocos: str | None = None
    """A hub id or folder of Vocos, to decode EnCodec's codes with."""


class VoxInstructSettings(SpeechSettings):
    stage: Literal["ar", "nar"] | None = None
    """Train only this one. The other is carried over from `model.base`, if that has it."""
    text: TokenTextConfig = TokenTextConfig()
    model: ModelConfig = ModelConfig()
    text_encoder: TextEncoderConfig = TextEncoderConfig()
    lora: LoraConfig = LoraConfig()
    units: UnitsConfig = UnitsConfig()
    drop: DropConfig = DropConfig()
    mask: MaskConfig = MaskConfig()
    generate: Annotated[InstructSpeakConfig, MayChangeOnResume] = InstructSpeakConfig()
    """Saved with the model as its defaults."""


DEFAULTS: Overrides = {
    "model": {"stack": PUBLISHED_STACK.model_dump()},
    "lora": {"rank": 16, "alpha": 16, "dropout": 0.1},
    "train": {
        "epochs": 10,
        "lr": 1e-4,
        "schedule": "inverse_sqrt",
        "betas": [0.9, 0.999],
        "weight_decay": 0.1,
        "max_grad_norm": 5.0,
    },
}

PRESETS: dict[str, Overrides] = {
    "tiny": {
        "model": {"stack": {"layers": 3, "width": 128, "heads": 4, "ffn": 384}},
        "text_encoder": {"base": None, "layers": 1, "width": 96},
        "units": {"base": None, "count": 100},
        "builtin": {"frame_rate": 25},
        "data": {"trim_silence": True, "normalize_loudness": True},
        "train": {
            "epochs": 30,
            "lr": 2e-3,
            "schedule": "cosine",
            "betas": [0.9, 0.95],
            "max_grad_norm": 1.0,
            "tokens_per_step": 1024,
        },
        "generate": {"text_on_codes": 2.0, "nar_passes": 4},
    },
    "reader": merge(
        READER,
        {
            "model": {"stack": {"layers": 6, "width": 128, "heads": 4, "ffn": 256}},
            "text_encoder": {"base": None, "layers": 1, "width": 96},
            "units": {"base": None, "count": 100},
            "generate": {"text_on_codes": 2.0, "nar_passes": 4},
        },
    ),
}
