"""Weights under their published names and under ours, which stack the depth decoder's tables and heads."""

from collections.abc import Iterator, Mapping

import torch

from vocable.nn.lora import merged_weight
from vocable.recipes.qwen3_tts.architecture import Architecture
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel

FIRST_TABLE = "talker.model.codec_embedding.weight"
VOICES = "voices"
"""Only in a run's model. A published one has its voices in spare rows of `FIRST_TABLE`."""

_STACKED = {
    "depth_tables": "talker.code_predictor.model.codec_embedding.{}.weight",
    "depth_heads": "talker.code_predictor.lm_head.{}.weight",
}
_PREFIXES = {
    "text_table": "talker.model.text_embedding.weight",
    "first_table": FIRST_TABLE,
    "first_head": "talker.codec_head.weight",
    "text_projection.0.": "talker.text_projection.linear_fc1.",
    "text_projection.2.": "talker.text_projection.linear_fc2.",
    "projection.": "talker.code_predictor.small_to_mtp_projection.",
    "backbone.": "talker.model.",
    "decoder.": "talker.code_predictor.model.",
    VOICES: VOICES,
}


def _merged(model: Qwen3TtsModel) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in model.state_dict().items():
        layer, adapted, _ = name.partition(".base_layer.")
        if adapted:
            yield f"{layer}.weight", merged_weight(model.get_submodule(layer)).detach().cpu()
        elif ".lora_" not in name:
            yield name, tensor


def published_weights(model: Qwen3TtsModel) -> dict[str, torch.Tensor]:
    """Return the weights under their published names, with any adapters merged. The model stays as it is."""
    renamed: dict[str, torch.Tensor] = {}
    for name, tensor in _merged(model):
        if name in _STACKED:
            renamed |= {_STACKED[name].format(number): part.clone() for number, part in enumerate(tensor)}
        else:
            ours = next(prefix for prefix in _PREFIXES if name.startswith(prefix))
            renamed[_PREFIXES[ours] + name.removeprefix(ours)] = tensor
    return renamed


def published_shapes(architecture: Architecture, voices: int) -> dict[str, torch.Size]:
    with torch.device("meta"):
        model = Qwen3TtsModel(architecture, voices)
    return {name: tensor.shape for name, tensor in published_weights(model).items()}


def own_weights(tensors: Mapping[str, torch.Tensor], architecture: Architecture) -> dict[str, torch.Tensor]:
    """Return the weights under our names, from tensors that have `published_shapes`."""
    rest, numbers = dict(tensors), range(architecture.codebooks - 1)
    renamed = {ours: torch.stack([rest.pop(theirs.format(n)) for n in numbers]) for ours, theirs in _STACKED.items()}
    for name, tensor in rest.items():
        ours, theirs = next(pair for pair in _PREFIXES.items() if name.startswith(pair[1]))
        renamed[ours + name.removeprefix(theirs)] = tensor
    return renamed
