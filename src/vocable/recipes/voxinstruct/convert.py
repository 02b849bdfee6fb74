"""Upstream's `.pyt` checkpoints, read without running any of their code. Shapes come from the weights themselves."""

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.config import Config, read_yaml, validate
from vocable.console import note
from vocable.errors import UserError
from vocable.recipes.voxinstruct.config import MT5, Architecture
from vocable.recipes.voxinstruct.text_encoder import fold_adapters

Weights = Mapping[str, torch.Tensor]

_HEAD_WIDTH = 64
_RENAMED = (
    (r"t5_model\.(base_model\.model\.)?encoder\.", "text_encoder."),
    (r"prompt_fc\.", "text_projection."),
    (r"embed_segments\.", "segments."),
    (r"embed_tokens\.", "tokens."),
    (r"embed_res\.", "targets."),
    (r"model\.lm_head\.", "head."),
    (r"model\.(model\.)?(?=layers\.|norm\.)", "stack."),
)
_UNUSED = re.compile(r"model\.(model\.)?embed_tokens\.weight|t5_model\..*shared\.weight|.*\.rotary_emb\.inv_freq")


class _Hyperparameters(Config):
    """The settings that weights do not show, with the values of the released models."""

    num_heads: int | None = None
    lora_alpha: float = 16
    lang_mapping: dict[str, int] = {"en": 0, "zh": 1}
    st_token_num: int = 500
    at_token_num: int = 1024
    at_res_num: int = 8
    max_text_len: int = 512
    max_len: int = 2048
    without_st: bool = False
    ffn_act_func: str = "silu"


@dataclass(frozen=True)
class _Checkpoint:
    path: Path
    steps: int
    tensors: Mapping[str, torch.Tensor]

    @property
    def stage(self) -> str:
        return "nar" if "embed_res.weight" in self.tensors else "ar"


def read_checkpoint(path: Path) -> _Checkpoint:
    """The scheduler's state holds NumPy scalars, under NumPy 1's name or 2's. Nothing else is let in."""
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8"))]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise UserError(
            f"{path} is damaged, or holds more than weights and numbers, so it is not loaded. Download it again."
        ) from error
    tensors = content.get("model") if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or "prompt_fc.weight" not in tensors:
        raise UserError(f"{path} is not a VoxInstruct checkpoint. Move it out of {path.parent}.")
    return _Checkpoint(path, int(content.get("steps", 0)), tensors)


def _hyperparameters(checkpoint: _Checkpoint, root: Path) -> _Hyperparameters:
    folder, name = checkpoint.path.parent, f"train_{checkpoint.stage}.yaml"
    files = [folder / name, root / name, folder / "config.yaml", folder.parent / "config.yaml"]
    saved: Any = next((content for file in files if file.is_file() and (content := read_yaml(file).get("hparams"))), {})
    return validate(_Hyperparameters, {key: saved[key] for key in _Hyperparameters.model_fields if key in saved})


def _renamed(tensors: Weights) -> dict[str, torch.Tensor]:
    def rename(name: str) -> str:
        return next((new + name[match.end() :] for old, new in _RENAMED if (match := re.match(old, name))), name)

    return {rename(name): tensor for name, tensor in tensors.items() if not _UNUSED.fullmatch(name)}


def _own_weights(checkpoint: _Checkpoint, settings: _Hyperparameters) -> Weights:
    tensors = _renamed(checkpoint.tensors)
    rank = next((len(tensor) for name, tensor in tensors.items() if ".lora_A." in name), 1)
    tensors = fold_adapters(tensors, settings.lora_alpha / rank)
    if settings.without_st:  # Its vocabulary has room for units all the same, and ours has none.
        first, count = 1 + len(settings.lang_mapping), settings.st_token_num
        for table in [name for name in tensors if name.startswith(("tokens.", "head.", "all_embed_tokens."))]:
            tensors[table] = torch.cat([tensors[table][:first], tensors[table][first + count :]])
    for old, new, combine in (("all_embed_tokens", "tokens.weight", torch.cat), ("out_proj", "heads", torch.stack)):
        parts: list[torch.Tensor] = []
        while (name := f"{old}.{len(parts)}.weight") in tensors:
            parts.append(tensors.pop(name))
        if parts:
            tensors[new] = combine(parts)
    return tensors


def _architecture(checkpoint: _Checkpoint, settings: _Hyperparameters) -> Architecture:
    tensors = _renamed(checkpoint.tensors)

    def shape(name: str) -> torch.Size:
        if name not in tensors:
            raise UserError(f"{checkpoint.path} has no weight for {name}. Use a complete checkpoint.")
        return tensors[name].shape

    def count(prefix: str) -> int:
        return len({name.removeprefix(prefix).split(".")[0] for name in tensors if name.startswith(prefix)})

    if settings.ffn_act_func != "silu":
        raise UserError(f"{checkpoint.path} has ffn_act_func: {settings.ffn_act_func}, and only silu is supported.")
    block = "text_encoder.block.0.layer"
    vocabulary, text_width = shape("text_encoder.embed_tokens.weight")
    buckets, text_heads = shape(f"{block}.0.SelfAttention.relative_attention_bias.weight")
    encoder = {
        "model_type": "mt5",
        "vocab_size": vocabulary,
        "d_model": text_width,
        "d_kv": shape(f"{block}.0.SelfAttention.k.weight")[0] // text_heads,
        "d_ff": shape(f"{block}.1.DenseReluDense.wo.weight")[1],
        "num_layers": count("text_encoder.block."),
        "num_heads": text_heads,
        "relative_attention_num_buckets": buckets,
    }
    ffn, width = shape("stack.layers.0.mlp.up_proj.weight")
    heads = settings.num_heads or max(1, width // _HEAD_WIDTH)
    fields = {
        "stack": {"layers": count("stack.layers."), "width": width, "heads": heads, "ffn": ffn, "norm_eps": 1e-6},
        "text_encoder": encoder,
        "text_encoder_base": MT5,
        "text_slots": settings.max_text_len,
        "languages": sorted(settings.lang_mapping, key=settings.lang_mapping.__getitem__),
        "units": 0 if settings.without_st else settings.st_token_num,
        "codebooks": settings.at_res_num,
        "codebook_size": settings.at_token_num,
        "max_text_tokens": settings.max_text_len,
        "max_positions": settings.max_len,
    }
    return validate(Architecture, fields)


def read_stages(paths: Sequence[Path], root: Path) -> tuple[Architecture, dict[str, Callable[[], Weights]]]:
    """The checkpoints' shapes, and a reader of each stage's weights. Of several for a stage, the latest is taken."""
    checkpoints = sorted(map(read_checkpoint, paths), key=lambda checkpoint: checkpoint.steps)
    latest = {checkpoint.stage: checkpoint for checkpoint in checkpoints}
    if len(checkpoints) > len(latest):
        note(f"Using the latest checkpoints: {', '.join(str(item.path) for item in latest.values())}")
    settings = {stage: _hyperparameters(checkpoint, root) for stage, checkpoint in latest.items()}
    shapes, *others = (_architecture(checkpoint, settings[stage]) for stage, checkpoint in latest.items())
    if others and others[0] != shapes:
        raise UserError(f"The ar and nar checkpoints in {root} differ in their sizes. Use a pair that agrees.")
    return shapes, {stage: partial(_own_weights, checkpoint, settings[stage]) for stage, checkpoint in latest.items()}
