"""PhonemeTransformers' config groups and overrides."""

import os
import random
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from vocable.errors import UserError
from vocable.migration.hydra import Composer, Keys, interpolate
from vocable.migration.resuming import resume_trainer
from vocable.migration.trainer_arguments import DEFAULTS
from vocable.migration.translation import LOGGING, Translation
from vocable.recipes import get_recipe

GROUPS = ("experiment", "dataset", "tokenizer", "model")
MARKS = ("defaults", "experiment", "dataset", "tokenizer", "data_preprocessing", "trainer")
OLD_MODEL_KEYS = re.compile(r"model(\.name|\.model_kwargs(\..*)?)?")

_KWARGS = "model.model_kwargs."
_SHAPES = {"n_layer": "layers", "n_head": "heads", "n_embd": "width", "n_inner": "ffn", "n_positions": "max_positions"}
_COPIED = {
    "experiment.seed": ("train.seed", int),
    "experiment.evaluate_segmentation": ("evaluate.segmentation", bool),
    "experiment.segmentation_subsample": ("evaluate.segmentation_subsample", PositiveInt),
    "dataset.text_column": ("data.column", str),
    "dataset.valid_size": ("data.valid_size", NonNegativeInt),
    "data_preprocessing.max_input_length": ("data.length", PositiveInt),
    "data_preprocessing.remove_word_boundaries": ("data.remove_word_boundaries", bool),
    "data_preprocessing.subsample": ("data.subsample", PositiveInt),
    "data_preprocessing.subsample_type": ("data.subsample_type", str),
    "trainer.lr": ("train.lr", NonNegativeFloat),
    "trainer.max_training_steps": ("train.steps", PositiveInt),
    "trainer.num_warmup_steps": ("train.warmup_steps", NonNegativeInt),
    "trainer.eval_steps": ("train.eval_every", PositiveInt),
    "trainer.save_steps": ("train.save_every", PositiveInt),
}
_NULLABLE = {
    "dataset.max_age": ("data.max_age", NonNegativeFloat, None),
    "dataset.remove_child_utterances": ("data.remove_child_utterances", bool, False),
    "data_preprocessing.join_utts": ("data.join", str, "none"),
}
_DRY_RUN = {"train.steps": 100, "train.warmup_steps": 10, "train.eval_every": 50, "train.save_every": 50}
_DRY_RUN_STRIDE = 10
_PAIRS = Path("evaluation_data")


def compose(config: Path | None, overrides: Mapping[str, Any]) -> Keys:
    """With no `config`, groups are looked for in ./conf, and the GPT-2 sizes need no file."""
    built_in: dict[str, Keys] = {"base_config": {}, "experiment/base_experiment": {}}
    for name, preset in get_recipe("phoneme").presets.items():
        if name != "tiny":
            sizes = {_KWARGS + key: preset["model"][own] for key, own in _SHAPES.items() if own in preset["model"]}
            built_in[f"model/gpt2_{name}"] = {"model.name": "gpt2_lm", **sizes}
    root = config.parent if config else Path("conf")
    if config and root.name in GROUPS:  # One experiment's file stands for experiment=NAME.
        overrides, root, config = {root.name: config.stem, **overrides}, root.parent, None
    if config is None and (root / "config.yaml").is_file():
        config = root / "config.yaml"
    keys = Composer(root, {key: overrides[key] for key in GROUPS if key in overrides}, built_in).compose(config)
    return interpolate(keys | {key: value for key, value in overrides.items() if key not in GROUPS})


def _data(old: Translation) -> None:
    if name := old.get("dataset.name"):
        part, path = old.get("dataset.subconfig"), Path(name).expanduser()
        if part and not path.is_file():
            old.set("data.train", f"{name.rstrip('/')}/{part}", "dataset.name", "dataset.subconfig")
        else:
            old.set("data.train", name, "dataset.name")
            old.ignore("dataset.name is one file", "dataset.subconfig")
        if not old.overridden("data.train") and not path.is_file():  # They suit IPA-CHILDES, and few other files.
            old.assume({"data.max_age": 120, "data.valid_size": 10_000})
    else:
        old.ignore("there is no dataset.name", "dataset.subconfig")
    for key, (setting, kind, off) in _NULLABLE.items():
        if old.has(key) or old.is_null(key):
            old.set(setting, off if old.get(key, Any) == "None" else old.get(key, kind, off), key)
    if not old.get("dataset.is_phonemes", bool, True) and "character" not in old.get("dataset.text_column", str, ""):
        old.set("data.format", "text", "dataset.is_phonemes")


def _model(old: Translation) -> None:
    old.copy({f"{_KWARGS}name_or_path": ("model.base", str)})
    kwargs = [key for key in old.under(_KWARGS) if key != f"{_KWARGS}name_or_path"]
    if old.value("model.base"):
        old.ignore("the model that the run starts from brings its own", "model.name", "tokenizer.name", *kwargs)
        return
    old.copy({"tokenizer.name": ("model.tokenizer", str)})
    if old.has("model.name"):
        old.set("model.architecture", old.get("model.name").removesuffix("_lm"), "model.name")
    dropouts = {"resid_pdrop": "dropout", "attn_pdrop": "attention_dropout"}
    for key in kwargs:
        name = key.removeprefix(_KWARGS)
        own = {**_SHAPES, **dropouts}.get(name, f"options.{name}")
        old.copy({key: (f"model.{own}", int if name in _SHAPES else float if name.endswith("_pdrop") else Any)})
    if old.has(f"{_KWARGS}resid_pdrop"):  # Ours would be the others' default too.
        old.assume({"model.attention_dropout": 0.1, "model.options.embd_pdrop": 0.1})


def _pairs(old: Translation) -> None:
    tasks = {"babyslm": "experiment.evaluate_babyslm"} if old.get("experiment.evaluate_babyslm", bool) else {}
    listed = re.findall(r"[\w-]+", str(old.get("experiment.blimp_tasks", Any, "")))
    tasks |= dict.fromkeys(listed, "experiment.blimp_tasks")
    found = []
    for task, key in tasks.items():
        folders = sorted(path for path in _PAIRS.rglob(task) if path.is_dir())
        folders = [path for path in folders if re.search("phon|ipa", str(path))] or folders
        if not folders and not old.overridden("evaluate.pairs"):
            raise old.refusal(key, f"there is no folder {task} in ./{_PAIRS}. Give its path as evaluate.pairs.")
        found += [str(path.resolve()) for path in folders[:1]]
    if tasks:
        old.set("evaluate.pairs", found, *tasks.values())


def _folder(old: Translation) -> None:
    keys = "experiment.group", "experiment.name"
    if old.out is not None:
        old.ignore("--out takes its place", *keys)
        return
    parent, name = Path("checkpoints", old.get(keys[0], str, "")), old.get(keys[1])
    if name is None:
        if "WORLD_SIZE" in os.environ or old.has("experiment.resume_run_id"):
            raise UserError("This run needs its name. Give experiment.name=NAME, or --out.")
        language = old.get("dataset.subconfig", str, "run")
        names = (f"{language}-{number:04}" for number in random.SystemRandom().sample(range(10_000), 10_000))
        name = next(name for name in names if not (parent / name).exists())
    old.out = str(parent / name)


def translate(old: Translation) -> None:
    old.assume(DEFAULTS)
    old.assume({"train.steps": 200_000, "train.warmup_fraction": 0.3})
    old.copy(_COPIED)
    old.set("train.rows_per_step", old.get("trainer.batch_size", PositiveInt, 32) * old.ranks, "trainer.batch_size")
    _folder(old)
    _data(old)
    if old.get("experiment.dry_run", bool):
        for setting, value in {**_DRY_RUN, "data.every_nth": _DRY_RUN_STRIDE}.items():
            old.set(setting, value, "experiment.dry_run")
        if subsample := old.get(key := "data_preprocessing.subsample", int):
            old.set("data.subsample", max(1, subsample // _DRY_RUN_STRIDE), key)
    if steps := old.value("train.steps", int):
        old.assume(dict.fromkeys(("train.eval_every", "train.save_every"), max(1, steps // 10)))
    path_key, id_key = "experiment.resume_checkpoint_path", "experiment.resume_run_id"
    if old.get(path_key):
        resume_trainer(old, path_key, old.get(path_key))
        old.ignore("resume_checkpoint_path says where to go on from", id_key)
    elif old.get(id_key):
        resume_trainer(old, id_key, None)
    _model(old)
    _pairs(old)
    old.ignore("a run is offline unless train.wandb.project or train.push.repo is set", "experiment.offline_run")
    old.ignore(LOGGING, "trainer.logging_steps")
