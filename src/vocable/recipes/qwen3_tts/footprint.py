"""The size of a fine-tuning run, from its settings and its base's config.json."""

from dataclasses import replace

from vocable import hub
from vocable.engine.footprint import Footprint, Layers, pending_download
from vocable.files import read_json
from vocable.models import model_folder
from vocable.recipes.qwen3_tts.architecture import read_architecture
from vocable.recipes.qwen3_tts.config import MODEL_TYPE, Qwen3Settings

_CODEC_BYTES = 700_000_000
_LONG_ROW = 512
"""Positions: half a minute of speech, and its text."""


def footprint(settings: Qwen3Settings, base: str) -> Footprint | None:
    folder = model_folder(hub.fetch(base, ["*config.json", "run.json"]))
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    if config.get("model_type") != MODEL_TYPE:
        return None
    shapes = read_architecture(config, base)
    width, depth_width = shapes.backbone.width, shapes.decoder.width
    depth_ids = (shapes.codebooks - 1) * shapes.codebook_size
    fraction = settings.model.decoder_fraction
    plain = Layers.of(shapes.backbone), Layers.of(shapes.decoder, shapes.codebooks * fraction)
    stacks = tuple(replace(stack, head_norms=True) for stack in plain)
    text = shapes.text_vocab_size * shapes.text_width
    tables = text + 2 * shapes.vocab_size * width + depth_ids * (width + depth_width)
    projections = shapes.text_width * (shapes.text_width + width) + width * depth_width * (width != depth_width)
    weights = tables + projections + sum(stack.weights() for stack in stacks)
    adapters = sum(stack.adapter_weights(settings.lora) for stack in stacks)
    trained = (adapters or weights - text) + text * settings.model.train_text_table
    return Footprint(
        trained=trained,
        frozen=weights + adapters - trained,
        tables=tables,
        stacks=stacks,
        logits=shapes.vocab_size + depth_ids * fraction,
        long_row=min(shapes.max_positions, _LONG_ROW),
        sampler=weights - text if settings.samples or settings.test_sentences else 0,
        codec_bytes=_CODEC_BYTES if shapes.codebook_size >= 2048 else 0,
        download=pending_download(folder, weights),
    )
