"""A model on disk: one description, and a file of weights for each stage; or upstream's checkpoints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from vocable import hub
from vocable.audio.waveform import AudioPreprocessing
from vocable.config import validate
from vocable.errors import UserError
from vocable.files import read_json
from vocable.models import ModelFiles
from vocable.nn.stack import restore_rotary
from vocable.nn.tokenizer import read_tokenizer
from vocable.nn.weights import assign_weights, read_tensors, write_tensors
from vocable.recipes.voxinstruct.config import (
    CHECKPOINT_PATTERNS,
    HUBERT,
    MT5,
    STAGES,
    Architecture,
    InstructSpeakConfig,
    MaskConfig,
)
from vocable.recipes.voxinstruct.convert import Weights, read_stages
from vocable.recipes.voxinstruct.layout import Layout
from vocable.recipes.voxinstruct.model import MODELS, ArModel, NarModel
from vocable.recipes.voxinstruct.text_encoder import TOKENIZER_FILES, read_t5_tokenizer
from vocable.recipes.voxinstruct.units.centroids import read_centroids
from vocable.recipes.voxinstruct.units.extractor import Units, open_units
from vocable.recipes.voxinstruct.units.runs import UNITS_FOLDER
from vocable.speech.codecs.base import CODEC_FOLDER, Codec, open_codec
from vocable.speech.codecs.encodec import EncodecCodec
from vocable.tts.saved_model import read_speech_model, write_speech_model

_HUBERT_LAYER = 9


@dataclass(frozen=True)
class ModelMetadata:
    """All of a model but its two networks."""

    layout: Layout
    codec: Codec
    units: Units | None
    preprocessing: AudioPreprocessing
    generate: InstructSpeakConfig
    mask: MaskConfig = field(default_factory=MaskConfig)


@dataclass(frozen=True)
class SavedModel:
    path: Path
    description: ModelMetadata
    weights: Mapping[str, Callable[[], Weights]]
    """Reads the weights of each stage that it has."""

    def load_stage(self, stage: str, attention_dropout: float = 0.0) -> ArModel | NarModel:
        """In fp32 on the CPU."""
        with torch.device("meta"):
            model = MODELS[stage](self.description.layout.shapes, attention_dropout)
        model.to_empty(device="cpu")
        restore_rotary(model.stack)
        assign_weights(model, self.weights[stage](), self.path)
        return model


def write_folder(folder: Path, description: ModelMetadata, weights: Mapping[str, Weights]) -> None:
    layout = description.layout
    for stage, tensors in weights.items():
        write_tensors(folder / f"{stage}.safetensors", tensors)
    (folder / "config.json").write_text(layout.shapes.model_dump_json(indent=1), encoding="utf-8")
    layout.tokenizer.save(str(folder / "tokenizer.json"))
    if description.units is not None:
        description.units.save(folder / UNITS_FOLDER / CODEC_FOLDER)
    entries = {"speakers": list(layout.speakers), "mask": description.mask.model_dump()}
    write_speech_model(
        folder, "voxinstruct", description.codec, description.preprocessing, description.generate, **entries
    )


def _read_folder(name: str, device: torch.device) -> SavedModel | None:
    """A run, a model folder or a hub id of ours; None if it was not written by Vocable."""
    source = ModelFiles(name, "voxinstruct")
    path, saved = source.path, source.metadata
    if saved is None:
        return None
    shapes = validate(Architecture, read_json(path / "config.json"))
    description = ModelMetadata(
        Layout(shapes, read_tokenizer(path), saved["speakers"]),
        open_codec(path, device),
        open_units(path, device) if shapes.units else None,
        mask=validate(MaskConfig, saved.get("mask", {})),
        **read_speech_model(saved, InstructSpeakConfig),
    )
    files = {stage: file for stage in STAGES if (file := path / f"{stage}.safetensors").is_file()}
    if files:
        return SavedModel(path, description, {stage: partial(read_tensors, file) for stage, file in files.items()})
    if exported := sorted(source.fetch("*.pyt", "*.yaml").glob("*.pyt")):
        return SavedModel(path, description, read_stages(exported, path)[1])
    raise UserError(f"{path} has neither ar.safetensors nor nar.safetensors. Restore them from a copy.")


def _beside(root: Path, *names: str) -> Path | None:
    """A file in the folder, or in one of its folders."""
    return next((path for name in names for path in sorted([*root.glob(name), *root.glob(f"*/{name}")])), None)


def _read_published(name: str, device: torch.device) -> SavedModel:
    """One of upstream's checkpoints, or a folder with those of either stage or of both."""
    if (single := Path(name).expanduser()).is_file():
        root = single.parent.parent if single.parent.name == "checkpoints" else single.parent
        checkpoints = [single]
    else:
        root = hub.fetch(name, CHECKPOINT_PATTERNS)
        checkpoints = [path for pattern in CHECKPOINT_PATTERNS for path in sorted(root.glob(pattern))]
    if not checkpoints:
        raise UserError(f"{name} is neither a voxinstruct run or model, nor a folder of upstream's .pyt checkpoints.")
    shapes, weights = read_stages(checkpoints, root)
    if (file := _beside(root, "tokenizer.json", "spiece.model")) is not None:
        tokenizer = read_t5_tokenizer(file.parent)
    else:
        tokenizer = read_t5_tokenizer(hub.fetch(MT5, TOKENIZER_FILES, hint=f"Or copy its tokenizer into {root}."))
    if tokenizer.get_vocab_size() > shapes.text_encoder["vocab_size"]:
        raise UserError(f"The tokenizer has more tokens than the checkpoints in {root}. Copy their own there.")
    k_means_file = _beside(root, "*_km*.bin")
    centroids = read_centroids(k_means_file) if k_means_file else None
    local = {kind: str(root / kind) for kind in ("encodec", "hubert") if (root / kind / "config.json").is_file()}
    description = ModelMetadata(
        Layout(shapes, tokenizer),
        EncodecCodec.pretrained(local.get("encodec"), shapes.codebooks, device),
        Units(local.get("hubert", HUBERT), _HUBERT_LAYER, shapes.units, centroids, device) if shapes.units else None,
        AudioPreprocessing(),
        InstructSpeakConfig(),
    )
    return SavedModel(root, description, weights)


def open_model(name: str, device: torch.device) -> SavedModel:
    is_checkpoint = name.endswith(".pyt")
    return (None if is_checkpoint else _read_folder(name, device)) or _read_published(name, device)
