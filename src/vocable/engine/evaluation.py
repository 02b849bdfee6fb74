"""Evaluating a stage in training, and keeping track of its best result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from vocable.devices import autocast
from vocable.engine.config import TrainConfig
from vocable.engine.stage import Evaluation, Stage
from vocable.engine.trainer import Trainer
from vocable.errors import UserError


def evaluate(trainer: Trainer) -> Evaluation:
    """Validation losses and the stage's own scores, on every rank; its media, on the first."""
    stage = trainer.stage
    losses = trainer.validate(stage.valid) if stage.valid is not None else {}
    media: dict = {}
    with trainer.placement.unsharded(trainer.device) as model:

        def work() -> Mapping[str, float]:
            with torch.no_grad(), trainer.eager(), autocast(trainer.device, trainer.dtype):
                torch.manual_seed(0)
                result = stage.evaluate(model, losses, trainer.device)
            media.update(result.media)
            return {name: float(score) for name, score in result.scores.items()}

        scores = trainer.ranks.first(work)
    return Evaluation({**losses, **scores}, media)


def watched_metric(config: TrainConfig) -> str:
    return (config.select or "loss").removeprefix("valid/")


def check_selection(stage: Stage, config: TrainConfig) -> None:
    if config.select is None and config.patience is None:
        return
    known = [*(("loss", *stage.terms) if stage.valid is not None else ()), *stage.scores]
    if stage.valid is None and watched_metric(config) not in known:
        raise UserError("train.select and train.patience need validation data. Give --valid, or set them to null.")
    if watched_metric(config) not in known:
        raise UserError(f"train.select={config.select} is not a metric of this run. Choose from: {', '.join(known)}.")


@dataclass(frozen=True)
class Best:
    """The best value of the watched metric so far."""

    step: int | None = None
    value: float | None = None
    evaluations_since: int = 0

    def after(self, step: int, value: float | None, maximize: bool) -> "Best":
        if value is None:
            return self
        if math.isfinite(value) and (self.value is None or (value > self.value if maximize else value < self.value)):
            return Best(step, value)
        return Best(self.step, self.value, self.evaluations_since + 1)
