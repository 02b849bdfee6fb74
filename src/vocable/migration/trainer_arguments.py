"""transformers' TrainingArguments, which csm-hf takes as flags and VyvoTTS as keys."""

import math
import os
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from vocable.config import plain
from vocable.migration.resuming import resume_trainer
from vocable.migration.translation import LOADING, LOGGING, Translation

DEFAULTS = {
    "train.seed": 42,
    "train.schedule": "linear",
    "train.warmup_steps": 0,
    "train.betas": [0.9, 0.999],
    "train.weight_decay": 0.0,
    "train.keep": None,
}
_COPIED = {
    "learning_rate": ("train.lr", NonNegativeFloat),
    "num_train_epochs": ("train.epochs", PositiveFloat),
    "adam_epsilon": ("train.eps", PositiveFloat),
    "weight_decay": ("train.weight_decay", NonNegativeFloat),
    "seed": ("train.seed", int),
    "gradient_checkpointing": ("train.activation_checkpointing", bool),
    "activation_checkpointing": ("train.activation_checkpointing", bool),
    "torch_compile": ("train.compile", bool),
}
_SCHEDULES = {
    "linear": "linear",
    "cosine": "cosine",
    "cosine_with_min_lr": "cosine",
    "constant": "constant",
    "constant_with_warmup": "constant",
    "inverse_sqrt": "inverse_sqrt",
}
_STRATEGIES = {"no": "no", "steps": "steps", "epoch": "epoch", "best": "best"}
_NEVER = 10**9
"""As an interval, it leaves only the last step."""
_USUAL_INTERVAL = 500


def _is_on(old: Translation, key: str, also_off: tuple[str, ...] = ()) -> bool:
    return old.has(key) and plain(old.get(key, Any)) not in ("", "0", "0.0", "false", "no", "none", "[]", *also_off)


def _optimizer(old: Translation) -> None:
    for key in ("label_smoothing_factor", "neftune_noise_alpha", "optim_args"):
        if _is_on(old, key):
            raise old.refusal(key, "Vocable has no equivalent, and the run would differ. Leave it out.")
    if "adamw" not in plain(old.get("optim", str, "adamw")):
        raise old.refusal("optim", "Vocable trains with AdamW alone. Leave it out.")
    if "bit" in old.get("optim", str, ""):
        old.set("train.optimizer_state", "bf16", "optim")
    else:
        old.ignore("the optimizer is AdamW", "optim")
    betas = [old.get("adam_beta1", float, 0.9), old.get("adam_beta2", float, 0.999)]
    old.set("train.betas", betas, "adam_beta1", "adam_beta2")
    old.set("train.max_grad_norm", old.get("max_grad_norm", NonNegativeFloat, 1.0) or None, "max_grad_norm")


def _schedule(old: Translation) -> None:
    if old.get("max_steps", int, -1) > 0:
        old.set("train.steps", old.get("max_steps", int), "max_steps")
    if schedule := old.choice("lr_scheduler_type", _SCHEDULES):
        old.set("train.schedule", schedule, "lr_scheduler_type")
    warmup = old.get("warmup_steps", NonNegativeFloat, 0)
    if plain(old.get("lr_scheduler_type")) == "constant":
        old.ignore("the constant schedule has no warm-up", "warmup_steps", "warmup_ratio")
    elif warmup >= 1:
        old.set("train.warmup_steps", int(warmup), "warmup_steps")
        old.ignore("warmup_steps wins", "warmup_ratio")
    elif share := warmup or old.get("warmup_ratio", NonNegativeFloat):
        old.set("train.warmup_fraction", share, "warmup_steps", "warmup_ratio")
    else:
        old.set("train.warmup_steps", 0, "warmup_steps", "warmup_ratio")
    rate, least = "lr_scheduler_kwargs.min_lr_rate", "lr_scheduler_kwargs.min_lr"
    old.copy({rate: ("train.final_lr_fraction", NonNegativeFloat)})
    if old.has(least) and (peak := old.value("train.lr", float)):
        old.set("train.final_lr_fraction", old.get(least, NonNegativeFloat) / peak, least)
    for key in set(old.under("lr_scheduler_kwargs.")) - {rate, least}:
        raise old.refusal(key, "Vocable's schedules have no such option. Leave it out.")


def _interval(old: Translation, setting: str, strategy_key: str, steps_key: str) -> None:
    """A number of steps that comes without its strategy is still meant."""
    strategy = old.choice(strategy_key, _STRATEGIES, "steps" if old.has(steps_key) else None)
    if strategy == "steps":
        steps = old.get(steps_key, PositiveFloat, _USUAL_INTERVAL)
        if steps < 1 and old.value("train.steps") is None:
            raise old.refusal(steps_key, "a share of the run needs max_steps. Give it, or a number of steps.")
        steps = steps if steps >= 1 else steps * old.value("train.steps", int)
        old.set(setting, math.ceil(steps), strategy_key, steps_key)
    elif strategy is not None:
        old.set(setting, {"no": _NEVER, "epoch": "epoch", "best": None}[strategy], strategy_key)
        old.ignore(f"{strategy_key} is {strategy}", steps_key)


def _checkpoints(old: Translation) -> None:
    _interval(old, "train.save_every", "save_strategy", "save_steps")
    strategy_key = "evaluation_strategy" if old.has("evaluation_strategy") else "eval_strategy"
    _interval(old, "train.eval_every", strategy_key, "eval_steps")
    if old.has("save_total_limit"):
        old.set("train.keep", max(old.get("save_total_limit", int), 0) or None, "save_total_limit")
    if old.get("load_best_model_at_end", bool):
        metric = old.get("metric_for_best_model", str, "loss").removeprefix("eval_")
        old.set("train.select", metric, "load_best_model_at_end", "metric_for_best_model")
    else:
        old.ignore("load_best_model_at_end is off", "metric_for_best_model")
    if _is_on(old, key := "resume_from_checkpoint"):
        name = str(old.get(key, Any))
        resume_trainer(old, key, None if name.lower() in ("true", "latest") else name)


def _machine(old: Translation) -> None:
    for precision in ("fp16", "bf16"):
        if old.get(precision, bool):
            old.set("train.precision", precision, precision)
    for key in ("use_cpu", "no_cuda"):
        if old.get(key, bool):
            old.set("train.device", "cpu", key)
    for key in ("fsdp", "deepspeed"):
        if _is_on(old, key, ("no_shard",)):
            old.set("train.parallel", "fsdp", key)


def _services(old: Translation) -> None:
    """Both are opt-in, so a name alone turns neither on."""
    if "wandb" in str(old.get("report_to", Any, "")):
        project = old.get("project_name") or os.environ.get("WANDB_PROJECT", "huggingface")
        old.set("train.wandb.project", project, "report_to", "project_name")
        old.copy({"run_name": ("train.wandb.name", str)})
    else:
        old.ignore("to log to W&B, set train.wandb.project and train.wandb.name", "project_name", "run_name")
        old.ignore(LOGGING, "report_to")
    if not old.get("push_to_hub", bool):
        old.ignore("push_to_hub is off", "hub_model_id", "hub_strategy")
    elif not old.has("hub_model_id") and not old.overridden("train.push.repo"):
        raise old.refusal("push_to_hub", "name the repository with hub_model_id, as OWNER/NAME.")
    else:
        old.set("train.push.repo", old.get("hub_model_id"), "push_to_hub", "hub_model_id")
        old.set("train.push.every_save", plain(old.get("hub_strategy")) != "end", "push_to_hub", "hub_strategy")


def translate_arguments(old: Translation, batch_key: str, batch: int, accumulation: int) -> None:
    """`batch` and `accumulation` are the project's defaults."""
    old.copy(_COPIED)
    keys = batch_key, "gradient_accumulation_steps"
    rows = old.get(keys[0], PositiveInt, batch) * old.get(keys[1], PositiveInt, accumulation)
    old.set("train.rows_per_step", rows * old.ranks, *keys)
    for part in (_optimizer, _schedule, _checkpoints, _machine, _services):
        part(old)
    old.ignore(LOADING, *old.under("dataloader_"), "remove_unused_columns")
    old.ignore("every row is trained on, once in an epoch", "dataloader_drop_last")
    old.ignore(LOGGING, *old.under("logging_"), *old.under("log_"))
    old.ignore("rows are batched by their lengths", "per_device_eval_batch_size", "group_by_length")
    old.ignore("the seed also orders the data", "data_seed")
    old.ignore("a run that exists is resumed, and never overwritten", "overwrite_output_dir")
    old.ignore("Vocable has no such setting", "do_train", "do_eval", "do_predict", "eval_accumulation_steps")
    old.ignore(
        "Vocable has no such setting", *old.under("gradient_checkpointing_"), *old.under("activation_checkpointing_")
    )
