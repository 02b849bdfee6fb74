"""Evaluating a stage in training, and keeping track of its best result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from vocable.console import note
from vocable.devices import autocast
from vocable.engine.stage import Evaluation, Stage
from vocable.engine.step import Trainer
from vocable.errors import UserError
from vocable.settings import TrainConfig


def evaluate(trainer: Trainer) -> Evaluation:
    """Validation losses and the stage's own scores, on every rank; its media, on the first."""
    stage = trainer.stage
    losses = trainer.validate(stage.valid) if stage.valid is not None else {}
    if not math.isfinite(losses.get("loss", 0.0)):  # Sampling from such a model would only fail.
        return Evaluation(losses)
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


def final_scores(trainer: Trainer) -> dict[str, float]:
    """Return the scores of the weights that the trainer holds, on every rank."""
    with trainer.placement.unsharded(trainer.device) as model:

        def work() -> dict[str, float]:
            with torch.no_grad(), trainer.eager(), autocast(trainer.device, trainer.dtype):
                return {name: float(score) for name, score in trainer.stage.final_scores(model, trainer.device).items()}

        return trainer.ranks.first(work)


def metrics_of(stage: Stage) -> list[str]:
    return [*(("loss", *stage.terms) if stage.valid is not None else ()), *stage.scores]


def watched_metric(stage: Stage, config: TrainConfig) -> str:
    """A stage that does not report the selected metric goes by its loss."""
    return config.selected if config.selected and config.selected in metrics_of(stage) else "loss"


def check_selection(stages: Sequence[Stage], config: TrainConfig) -> None:
    if config.select is None and config.patience is None:
        return
    metric = config.selected or "loss"
    known = dict.fromkeys(name for stage in stages for name in metrics_of(stage))
    if metric not in known and any(stage.valid is None for stage in stages):
        raise UserError("train.select and train.patience need validation data. Give --valid, or set them to null.")
    if metric not in known:
        raise UserError(f"train.select={config.select} is not a metric of this run. Choose from: {', '.join(known)}.")
    for stage in stages:
        if metric not in metrics_of(stage):
            instead = "goes by its validation loss" if stage.valid is not None else "keeps its last weights"
            note(f"The {stage.name} stage reports no {metric}, so it {instead}.")


@dataclass(frozen=True)
class Best:
    """The best value of the watched metric so far."""

    step: int | None = None
    value: float | None = None
    evaluations_since: int = 0
    loss: float | None = None
    """The validation loss at `step`. It settles ties, which are common in a rate over a few samples."""

    def after(self, step: int, value: float | None, maximize: bool, loss: float | None) -> "Best":
        if value is None:
            return self
        if self.value is None or value == self.value:
            better = self.value is None or (loss is not None and self.loss is not None and loss < self.loss)
        else:
            better = (value > self.value) == maximize
        if better and math.isfinite(value):
            return Best(step, value, 0, loss)
        return replace(self, evaluations_since=self.evaluations_since + 1)
