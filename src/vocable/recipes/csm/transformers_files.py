"""The files of transformers' CsmForConditionalGeneration and CsmProcessor."""

import json
import math
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, processors
from torch.nn import functional

from vocable.nn.stack import llama_fields
from vocable.nn.weights import WEIGHTS_FILE, read_tensors, write_tensors
from vocable.recipes import hub_layout
from vocable.recipes.csm import published
from vocable.recipes.csm.folder import Description
from vocable.recipes.exporting import write_json
from vocable.tokens.codec import Codec
from vocable.tokens.mimi import MimiCodec
from vocable.tokens.text import BEGIN_OF_TEXT, END_OF_TEXT

_FRAME, _END_FRAME = "<|AUDIO|>", "<|audio_eos|>"
_RESERVED = {"<|reserved_special_token_0|>": _FRAME, "<|reserved_special_token_1|>": _END_FRAME}
"""In Llama 3's tokenizer, ids 128002 and 128003."""
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ bos_token + '[' ~ message['role'] ~ ']' }}"
    "{{ message['content'] | selectattr('type', 'equalto', 'text') | map(attribute='text') | join(' ') + eos_token }}"
    "{% if message['content'] | selectattr('type', 'equalto', 'audio') | list %}" + _FRAME + _END_FRAME + "{% endif %}"
    "{% endfor %}"
)
_PLACEHOLDER_MIMI = {
    **dict.fromkeys(("hidden_size", "intermediate_size", "upsample_groups", "head_dim"), 2),
    **dict.fromkeys(("num_filters", "codebook_dim", "vector_quantization_hidden_dimension"), 2),
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1),
}


def _with_frame_tokens(plain: Tokenizer) -> Tokenizer:
    """The processor writes a token for each frame. The model never reads their embeddings."""
    content = json.loads(plain.to_str())
    if plain.token_to_id(_FRAME) is None:
        for token in content["added_tokens"]:
            token["content"] = _RESERVED.get(token["content"], token["content"])
    tokenizer = Tokenizer.from_str(json.dumps(content))
    tokenizer.add_special_tokens([_FRAME, _END_FRAME])
    markers = [(marker, tokenizer.token_to_id(marker)) for marker in (BEGIN_OF_TEXT, END_OF_TEXT)]
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{BEGIN_OF_TEXT} $A {END_OF_TEXT}", special_tokens=markers
    )
    return tokenizer


def write_processor(folder: Path, description: Description, codec: Codec) -> Tokenizer:
    """The tokenizer, the feature extractor, the chat template and the generation config."""
    tokenizer = _with_frame_tokens(description.layout.tokenizer)
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    shared = {"processor_class": "CsmProcessor"}
    roles = {"bos_token": BEGIN_OF_TEXT, "eos_token": END_OF_TEXT, "pad_token": END_OF_TEXT}
    roles |= {"tokenizer_class": "PreTrainedTokenizerFast"}
    write_json(
        folder / "tokenizer_config.json", {**shared, **roles, "model_input_names": ["input_ids", "attention_mask"]}
    )
    audio = {"feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1, "sampling_rate": 24000}
    write_json(folder / "preprocessor_config.json", shared | audio)
    (folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE, encoding="utf-8")
    write_json(folder / "generation_config.json", generation_config(description, codec))
    return tokenizer


def generation_config(description: Description, codec: Codec) -> dict[str, Any]:
    speak, shapes = description.generate, description.architecture
    frames = math.ceil((speak.max_seconds or hub_layout.MOST_SECONDS) * codec.frame_rate)
    generation: dict[str, Any] = {"max_new_tokens": min(frames, shapes.max_positions * 7 // 8)}
    undecodable = list(range(codec.codebook_size + description.layout.code_offset, shapes.audio_vocab_size))
    for prefix in ("", "depth_decoder_"):
        generation |= hub_layout.sampling_fields(speak, prefix) | {f"{prefix}suppress_tokens": undecodable or None}
    return generation


def _mimi(codec: Codec) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Its config and weights, with the model's codebooks alone. transformers loads no CSM without one."""
    if isinstance(codec, MimiCodec):
        config, tensors = codec.published()
        acoustic = codec.codebooks - config.get("num_semantic_quantizers", 1)

        def is_used(name: str) -> bool:
            layer = re.search(r"acoustic_residual_vector_quantizer\.layers\.(\d+)\.", name)
            return layer is None or int(layer[1]) < acoustic

        return config | {"num_quantizers": codec.codebooks}, {name: tensors[name] for name in filter(is_used, tensors)}
    from transformers import MimiConfig, MimiModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    sizes = {"num_quantizers": codec.codebooks, "codebook_size": 1 << codec.codebook_size.bit_length()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        MimiModel(MimiConfig(**_PLACEHOLDER_MIMI, **sizes)).save_pretrained(scratch)
        tensors = {name: torch.zeros_like(item) for name, item in read_tensors(Path(scratch, WEIGHTS_FILE)).items()}
    return {"model_type": "mimi", **_PLACEHOLDER_MIMI, **sizes}, tensors


def write_model(
    folder: Path, weights: Mapping[str, torch.Tensor], description: Description, codec: Codec, dtype: str
) -> None:
    tokenizer, shapes = write_processor(folder, description, codec), description.architecture
    added = max(tokenizer.get_vocab_size() - shapes.text_vocab_size, 0)
    text = functional.pad(weights["text_embeddings.weight"], (0, 0, 0, added))
    mimi_config, mimi = _mimi(codec)
    tensors = published.transformers_weights({**weights, "text_embeddings.weight": text})
    write_tensors(folder / WEIGHTS_FILE, tensors | {published.CODEC_PREFIX + name: item for name, item in mimi.items()})
    audio = {"num_codebooks": shapes.codebooks, "vocab_size": shapes.audio_vocab_size}
    decoder = {**llama_fields(shapes.decoder, shapes.codebooks + 1), "backbone_hidden_size": shapes.backbone.width}
    config = {
        "architectures": ["CsmForConditionalGeneration"],
        "model_type": "csm",
        "dtype": dtype,
        **llama_fields(shapes.backbone, shapes.max_positions),
        **audio,
        "text_vocab_size": len(text),
        "bos_token_id": tokenizer.token_to_id(BEGIN_OF_TEXT),
        "pad_token_id": tokenizer.token_to_id(_FRAME),
        "audio_token_id": tokenizer.token_to_id(_FRAME),
        "audio_eos_token_id": tokenizer.token_to_id(_END_FRAME),
        "codebook_eos_token_id": 0,
        "codebook_pad_token_id": shapes.audio_vocab_size - 1,
        "tie_codebooks_embeddings": True,
        "depth_decoder_config": hub_layout.with_old_keys(decoder | audio),
        "codec_config": mimi_config,
    }
    write_json(folder / "config.json", hub_layout.with_old_keys(config))
