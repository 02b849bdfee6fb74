"""The encoder of instructions: any T5-family model, or a small one over bytes that is trained from scratch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, processors

from vocable import hub
from vocable.errors import UserError, require
from vocable.files import read_json
from vocable.nn.tokenizer import END_OF_TEXT, byte_tokenizer, read_tokenizer
from vocable.nn.weights import load_pretrained
from vocable.recipes.voxinstruct.config import NO_DOWNLOAD_HINT, TextEncoderConfig

ADAPTED_LAYERS = ("q", "v")
TOKENIZER_FILES = ("*.json", "spiece.model")

_CLASSES = {"t5": "T5EncoderModel", "mt5": "MT5EncoderModel", "umt5": "UMT5EncoderModel"}
SHAPE_KEYS = (
    "model_type",
    "vocab_size",
    "d_model",
    "d_kv",
    "d_ff",
    "num_layers",
    "num_heads",
    "feed_forward_proj",
    "layer_norm_epsilon",
    "relative_attention_num_buckets",
    "relative_attention_max_distance",
)
_HEAD_WIDTH = 32


def read_t5_tokenizer(folder: Path) -> Tokenizer:
    """mT5 is published with a SentencePiece file alone, which transformers converts."""
    if (folder / "tokenizer.json").is_file():
        return read_tokenizer(folder)
    if not (folder / "spiece.model").is_file():
        raise UserError(f"{folder} has neither tokenizer.json nor spiece.model. Copy the model's tokenizer there.")
    require("sentencepiece", "voxinstruct", f"Reading {folder / 'spiece.model'}")
    from transformers import T5Tokenizer

    tokenizer = T5Tokenizer.from_pretrained(folder, extra_ids=0).backend_tokenizer
    tokenizer.encode_special_tokens = True
    return tokenizer


def describe_encoder(config: TextEncoderConfig) -> tuple[dict[str, Any], Tokenizer]:
    """The encoder's shapes, and its tokenizer, which ends each text with a marker. No weights are read."""
    if config.base is None:
        tokenizer = byte_tokenizer()
        marker = [(END_OF_TEXT, tokenizer.token_to_id(END_OF_TEXT))]
        tokenizer.post_processor = processors.TemplateProcessing(f"$A {END_OF_TEXT}", special_tokens=marker)
        sizes = {"vocab_size": tokenizer.get_vocab_size(), "d_model": config.width, "d_ff": 2 * config.width}
        heads = {"d_kv": _HEAD_WIDTH, "num_heads": config.width // _HEAD_WIDTH}
        return {"model_type": "t5", "num_layers": config.layers, **sizes, **heads}, tokenizer
    folder = hub.fetch(config.base, TOKENIZER_FILES, hint=NO_DOWNLOAD_HINT)
    saved = read_json(folder / "config.json")
    if saved.get("model_type") not in _CLASSES:
        raise UserError(
            f"text_encoder.base={config.base} is a {saved.get('model_type')} model. "
            f"Choose one of the T5 family ({', '.join(_CLASSES)})."
        )
    return {key: saved[key] for key in SHAPE_KEYS if key in saved}, read_t5_tokenizer(folder)


def _model_class(shapes: Mapping[str, Any]) -> Any:
    import transformers

    return getattr(transformers, _CLASSES[shapes["model_type"]])


def build_encoder(shapes: Mapping[str, Any]) -> Any:
    """The bare stack, with random weights and no dropout. It takes `input_ids` and `attention_mask`."""
    kind = _model_class(shapes)
    fields = {key: value for key, value in shapes.items() if key != "model_type"}
    return kind(kind.config_class(**fields, dropout_rate=0.0)).encoder


def pretrained_encoder_weights(name: str, shapes: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    folder = hub.fetch_weights(name, hint=NO_DOWNLOAD_HINT)
    return load_pretrained(_model_class(shapes), folder, allow_unexpected=True).encoder.state_dict()


def fold_adapters(tensors: Mapping[str, torch.Tensor], scale: float) -> dict[str, torch.Tensor]:
    """The weights of a plain model from those of one with peft's adapters, so that generation needs no peft."""
    folded = {}
    for name, tensor in tensors.items():
        layer = name.removesuffix(".base_layer.weight")
        down, up = (tensors.get(f"{layer}.lora_{side}.default.weight") for side in "AB")
        if down is not None and up is not None:
            folded[f"{layer}.weight"] = tensor.float() + scale * up.float() @ down.float()
        elif ".lora_" not in name:
            folded[name] = tensor
    return folded
