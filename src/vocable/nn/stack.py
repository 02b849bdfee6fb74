"""A stack of Llama layers that takes embeddings, for recipes that bring their own inputs and heads."""

from typing import Any

from pydantic import Field, field_validator, model_validator

from vocable.config import Config

_ROPE_KEYS = {
    **dict.fromkeys(("default", "proportional"), ()),
    **dict.fromkeys(("linear", "dynamic", "yarn"), ("factor",)),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
"""What each type of rotary scaling cannot do without."""


class StackConfig(Config):
    layers: int = Field(ge=1)
    """The number of transformer layers."""
    width: int = Field(ge=2)
    """The hidden size."""
    heads: int = Field(ge=1)
    """The number of attention heads."""
    kv_heads: int | None = Field(None, ge=1)
    """The number of key and value heads. By default, as many as `heads`."""
    ffn: int = Field(ge=1)
    """The inner size of the feed-forward layers."""
    head_width: int | None = Field(None, ge=2, multiple_of=2)
    """The size of one attention head. By default, the width over the heads."""
    norm_eps: float = Field(1e-5, gt=0)
    """RMSNorm's epsilon."""
    rope: dict[str, int | float | str] = {"rope_type": "default", "rope_theta": 10000.0}
    """transformers' `rope_parameters`."""

    @model_validator(mode="before")
    @classmethod
    def _read_rope_numbers(cls, fields: Any) -> Any:
        """Files and the command line give every value as text."""
        if not isinstance(fields, dict) or not isinstance(fields.get("rope"), dict):
            return fields
        rope = {
            key: value if key == "rope_type" else int(value) if key.endswith("embeddings") else float(value)
            for key, value in fields["rope"].items()
            if isinstance(value, str | int | float)
        }
        return {**fields, "rope": {"rope_type": "default", **rope}}

    @field_validator("rope")
    @classmethod
    def _check_rope(cls, rope: dict[str, Any]) -> dict[str, Any]:
        if (kind := rope["rope_type"]) not in _ROPE_KEYS:
            raise ValueError(f"rope_type is {kind}. Choose from: {', '.join(_ROPE_KEYS)}")
        if missing := [key for key in _ROPE_KEYS[kind] if key not in rope]:
            raise ValueError(f"rope_type {kind} also needs {', '.join(missing)}")
        return rope

    @model_validator(mode="after")
    def _check_heads(self) -> "StackConfig":
        if self.head_width is None and self.width % (2 * self.heads):
            raise ValueError(f"width ({self.width}) must be a multiple of twice the heads ({self.heads})")
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError(f"heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads})")
        return self


def llama_fields(config: StackConfig, max_positions: int) -> dict[str, Any]:
    """`config` under transformers' names."""
    return {
        "num_hidden_layers": config.layers,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads or config.heads,
        "intermediate_size": config.ffn,
        "head_dim": config.head_width or config.width // config.heads,
        "rms_norm_eps": config.norm_eps,
        "rope_parameters": dict(config.rope),
        "max_position_embeddings": max_positions,
    }


def build_stack(config: StackConfig, max_positions: int, model_type: str = "llama") -> Any:
    """transformers' model, with our attention and no token table. Call it with `inputs_embeds` and `position_ids`."""
    from transformers import AutoConfig, AutoModel

    from vocable.nn.attention import register_attention

    unused = {"vocab_size": 1, "bos_token_id": None, "eos_token_id": None, "use_cache": False}
    model_config = AutoConfig.for_model(model_type, **llama_fields(config, max_positions), **unused)
    stack = AutoModel.from_config(model_config, attn_implementation=register_attention())
    stack.embed_tokens = None
    return stack


def restore_rotary(stack: Any) -> None:
    """Compute again the rotary frequencies, which no checkpoint holds, of a stack built on the meta device."""
    stack.rotary_emb = type(stack.rotary_emb)(config=stack.config)
