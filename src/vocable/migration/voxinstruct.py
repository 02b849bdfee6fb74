"""VoxInstruct's `hparams`, and the flags of its two trainers."""

import math
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from vocable.migration.resuming import resume_ours, take_over
from vocable.migration.translation import LOADING, LOGGING, Translation

_TRAINING = {
    "max_step": ("train.steps", PositiveInt),
    "ckpt_step": ("train.save_every", PositiveInt),
    "weight_decay": ("train.weight_decay", NonNegativeFloat),
    "attn_dropout_p": ("model.attention_dropout", float),
    "description_free_g_ratio": ("drop.description", float),
    "st_free_g_ratio": ("drop.units", float),
    "at_free_g_ratio": ("drop.prompt", float),
    "mask_strategy": ("mask.schedule", str),
    "lora_r": ("lora.rank", PositiveInt),
    "lora_alpha": ("lora.alpha", float),
}
_DOUBLING_STEPS = 1_000_000
_SHAPES = {
    "num_layers": ("model.stack.layers", PositiveInt),
    "num_heads": ("model.stack.heads", PositiveInt),
    "hidden_dim": ("model.stack.width", PositiveInt),
    "ffn_inner_dim": ("model.stack.ffn", PositiveInt),
    "max_len": ("model.max_positions", PositiveInt),
    "max_text_len": ("model.max_text_tokens", PositiveInt),
    "at_res_num": ("codebooks", PositiveInt),
    "st_token_num": ("units.count", PositiveInt),
    "mt5_path": ("text_encoder.base", str),
}


def _paths(old: Translation, key: str) -> list[str]:
    return old.get(key, list[str]) if isinstance(old.get(key, Any), list) else [old.get(key)] * old.has(key)


def _utterances(old: Translation, path: str) -> int:
    from vocable.recipes.voxinstruct.metadata import find_metadata, read_pairs

    if (metadata := find_metadata(path)) is None or not (count := len(read_pairs(metadata))):
        raise old.refusal("train_path", f"{path} is missing or is no metadata file. Mend the path, or give --data.")
    return count


def _data(old: Translation) -> None:
    """Several training files become a mix, weighted by their sizes."""
    paths = _paths(old, "train_path")
    if paths:
        old.set("data.train", paths[0], "train_path")
    if len(paths) > 1 and not old.overridden("data.train"):
        sizes = [_utterances(old, path) for path in paths]
        for number, (path, size) in enumerate(zip(paths[1:], sizes[1:], strict=True), 2):
            old.set(f"data.mix.file{number}.path", path, "train_path")
            old.set(f"data.mix.file{number}.weight", size / sizes[0], "train_path")
    paths = _paths(old, "val_path")
    if old.get("val_step", int, -1) < 1:
        old.ignore("val_step turns validation off", "val_path")
        return
    old.copy({"val_step": ("train.eval_every", int)})
    if len(paths) > 1 and not old.overridden("data.valid"):
        raise old.refusal("val_path", "Vocable validates on one file. Choose it with --valid.")
    if paths:
        old.set("data.valid", paths[0], "val_path")


def _folder(old: Translation, key: str, setting: str, mark: str) -> None:
    """Upstream's folders hold other formats than those that Vocable reads."""
    if old.has(key) and (Path(old.get(key)).expanduser() / mark).is_file():
        old.set(setting, str(Path(old.get(key)).expanduser().resolve()), key)
    else:
        old.ignore(f"it has no {mark}, so the default of {setting} is used", key)


def _new_model(old: Translation) -> None:
    old.copy(_SHAPES)
    old.assume({"model.pad_text": old.saved().get("model.pad_text", not old.saved())})  # A stopped run keeps its own.
    _folder(old, "encodec_path", "codec_path", "config.json")
    if old.get("without_st", bool):
        old.set("units.base", None, "without_st")
        old.ignore("without_st turns the units off", "hubert_path", "st_token_num")
        return
    hubert = Path(old.get("hubert_path", str, "")).expanduser()
    centroids = sorted(hubert.glob("*_km*.bin")) if old.has("hubert_path") else []
    if centroids:
        old.set("units.centroids", str(centroids[0]), "hubert_path")
    if not centroids or (hubert / "config.json").is_file():
        _folder(old, "hubert_path", "units.base", "config.json")


def _restore(old: Translation) -> None:
    path = Path(old.get("restore_path")).expanduser()
    if old.resume is not None:
        old.ignore("--resume takes its place", "restore_path")
    elif path.is_file():
        from vocable.recipes.voxinstruct.convert import read_checkpoint

        checkpoint = read_checkpoint(path)
        if checkpoint.stage != old.value("stage"):
            raise old.refusal("restore_path", f"it holds the {checkpoint.stage} stage. Give that stage's config.")
        take_over(old, "restore_path", path, checkpoint.steps)
    elif not resume_ours(old, "restore_path", path):
        raise old.refusal("restore_path", "that is neither a .pyt file nor a checkpoint of Vocable's.")


def _doublings(old: Translation, peak: float) -> None:
    """Upstream doubles the rate every million steps. A restored run gets the rate that it had reached."""
    doublings = (old.value("train.skip_steps", int) or 0) // _DOUBLING_STEPS
    if doublings and old.saved().get("train.lr") != peak:
        old.set("train.lr", peak * 2**doublings, "learning_rate", "warmup_step", "restore_path")
    if (old.value("train.steps", int) or 0) > (step := (doublings + 1) * _DOUBLING_STEPS):
        old.differs(f"The old trainer would double the learning rate at step {step:,}, and this run does not")


def translate(old: Translation) -> None:
    old.assume({"train": {"steps": 2_000_000, "save_every": 50_000, "keep": None}, "data.valid_fraction": 0})
    stage = old.our_settings.get("stage") or ("nar" if old.has("mask_strategy") or old.has("at_free_g_ratio") else "ar")
    old.set("stage", stage)
    old.place("save_path")
    _data(old)
    old.copy({**_TRAINING, "text_free_g_ratio": ("drop.nar_text" if stage == "nar" else "drop.ar_text", float)})
    warmup = old.get("warmup_step", NonNegativeInt, 10_000)
    old.set("train.warmup_steps", warmup, "warmup_step")
    peak = old.get("learning_rate", NonNegativeFloat, 0.01) / math.sqrt(max(warmup, 1))
    old.set("train.lr", peak, "learning_rate", "warmup_step")
    old.set("train.schedule", "inverse_sqrt", "learning_rate", "warmup_step")
    rows = old.get("batch_size", PositiveInt, 8) * old.get("grad_accum_every", PositiveInt, 2)
    old.set("train.rows_per_step", rows * old.ranks, "batch_size", "grad_accum_every")
    if old.has("max_grad_norm") or old.is_null("max_grad_norm"):
        old.set("train.max_grad_norm", old.get("max_grad_norm", NonNegativeFloat) or None, "max_grad_norm")
    if not old.get("apply_lora", bool, True):
        old.set("lora.rank", None, "apply_lora")
        old.ignore("apply_lora is off", "lora_r", "lora_alpha")
    old.choice("ffn_act_func", {"silu": None, "swish": None})
    if old.get("restore_path"):
        _restore(old)
    _doublings(old, peak)
    if old.value("model.base"):
        old.ignore("the model that is restored brings its own", *_SHAPES, "without_st", "hubert_path", "encodec_path")
    else:
        _new_model(old)
    _folder(old, "vocos_path", "generate.vocos", "config.yaml")
    ids = ("lang_num", "lang_mapping", *old.under("lang_mapping."), "at_token_num", "bos_id", "eos_id", "mt5_out_dim")
    old.ignore("ids and sizes follow from the data, the codec and the text encoder", *ids)
    old.ignore("VoxInstruct's trainer does not use it either", "opt_type", "num_attn_head_dim")
    old.ignore("the run's folder is its name", "name")
    old.ignore(LOADING, "num_workers")
    old.ignore(LOGGING, "log_step")
