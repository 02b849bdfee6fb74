"""Settings of the shared network parts. Apart from them, so that reading settings imports no torch."""

from pydantic import Field

from vocable.config import Config


class SamplingConfig(Config):
    temperature: float = Field(0.9, ge=0)
    """0 always takes the likeliest choice."""
    top_k: int | None = Field(50, ge=1)
    top_p: float = Field(1.0, gt=0, le=1)


class LoraConfig(Config):
    rank: int | None = Field(None, ge=1)
    """Set it to train low-rank adapters in place of the weights."""
    alpha: float | None = Field(None, gt=0)
    """By default, twice the rank."""
    dropout: float = Field(0.0, ge=0, lt=1)
    rank_stabilized: bool = False
    """Scale by alpha over the rank's square root (rsLoRA)."""
