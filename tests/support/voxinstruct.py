"""Tiny random stand-ins, in the published layouts, for the pretrained parts of voxinstruct."""

import json

import numpy as np
import torch

from vocable.recipes.voxinstruct.config import Architecture, TextEncoderConfig
from vocable.recipes.voxinstruct.layout import Layout
from vocable.recipes.voxinstruct.model import MODELS
from vocable.recipes.voxinstruct.text_encoder import describe_encoder

SMALL = {
    "preset": "tiny",
    "model.stack": {"layers": 1, "width": 32, "heads": 2, "ffn": 32},
    "text_encoder.width": 32,
    "train.steps": 4,
    "train.eval_every": 2,
    "train.device": "cpu",
    "samples": 1,
    "generate.max_seconds": 0.2,
    "generate.nar_passes": 2,
}
TINY_MT5 = {"vocab_size": 260, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}


def tiny_layout(**shapes):
    encoder, tokenizer = describe_encoder(TextEncoderConfig(base=None, layers=1, width=32))
    stack = {"layers": 2, "width": 32, "heads": 2, "ffn": 48}
    fields = {"stack": stack, "text_encoder": encoder, "units": 6, "codebooks": 3, "codebook_size": 12, **shapes}
    return Layout(Architecture(**fields), tokenizer)


def lively_model(stage, layout):
    """Weights large enough for every input to move the logits."""
    torch.manual_seed(0)
    model = MODELS[stage](layout.shapes).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1 and not name.startswith("text_encoder"):
                parameter *= 10
    return model


def save_tiny_mt5(folder):
    """With its decoder, as it is published, and a tokenizer over bytes."""
    from transformers import MT5Config, MT5ForConditionalGeneration

    torch.manual_seed(0)
    MT5ForConditionalGeneration(MT5Config(**TINY_MT5)).save_pretrained(folder)
    tiny_layout().tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def tiny_hubert(kind="Hubert", **options):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    convolutions = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes | convolutions | options)
    return getattr(transformers, f"{kind}ForCTC")(config).eval()


def tiny_encodec():
    """At the published rates and codebook size. Codebooks start at zero, so they are drawn to fit the encoder."""
    from transformers import EncodecConfig, EncodecModel

    torch.manual_seed(0)
    model = EncodecModel(EncodecConfig(hidden_size=16, num_filters=4, target_bandwidths=[1.5, 3.0, 6.0, 12.0])).eval()
    with torch.no_grad():
        states = model.encoder(torch.randn(1, 1, 9600) * 0.2)[0].T
        for number, layer in enumerate(model.quantizer.layers):
            layer.codebook.embed.normal_().mul_(states.std(0)).add_(states.mean(0) * (number == 0))
    return model


def vocos_weights():
    """The published names, at tiny widths."""
    shapes = {"feature_extractor.codebook_weights": (16 * 1024, 4), "backbone.embed.weight": (6, 4, 7)}
    shapes |= {"backbone.embed.bias": (6,), "head.out.weight": (1282, 6), "head.out.bias": (1282,)}
    shapes |= {f"backbone.final_layer_norm.{part}": (6,) for part in ("weight", "bias")}
    for block in ("backbone", "backbone.convnext.0", "backbone.convnext.1"):
        shapes |= {f"{block}.norm.{part}.weight": (4, 6) for part in ("scale", "shift")}
        if block != "backbone":
            layers = {"dwconv": (6, 1, 7), "pwconv1": (10, 6), "pwconv2": (6, 10)}
            shapes |= {f"{block}.{name}.weight": shape for name, shape in layers.items()}
            shapes |= {f"{block}.{name}.bias": shape[:1] for name, shape in layers.items()} | {f"{block}.gamma": (6,)}
    random = np.random.RandomState(0)  # Its stream never changes.
    weights = {name: torch.tensor(random.normal(0, 0.8, shape)).float() for name, shape in shapes.items()}
    return {**weights, "head.istft.window": torch.hann_window(1280)}


def write_metadata(folder, count=6):
    """Upstream's form. Returns the JSON file, and each key's units and codes."""
    random, entries, arrays = np.random.default_rng(0), {}, {}
    for name in ("hubert", "acoustic"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        key = f"u{number}" + ".wav" * (number % 2)
        entries[key] = {"transcript": f"Good night {number}.", "language": ["en", "zh"][number % 2]}
        if number % 3:
            entries[key]["instruction"] = [
                f'A tired man says: "Good night {number}."',
                f"Softly, “good night {number}”",
            ]
        arrays[key] = random.integers(500, size=5).repeat(2), random.integers(1024, size=(8, 15 + number))
        for name, array in zip(("hubert", "acoustic"), arrays[key], strict=True):
            np.save(folder / name / f"u{number}.npy", array)
    (folder / "metadata.json").write_text(json.dumps(entries, ensure_ascii=False, indent=1), encoding="utf-8")
    return folder / "metadata.json", arrays
