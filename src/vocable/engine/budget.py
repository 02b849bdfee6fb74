"""Turning a budget in steps, epochs or minutes into the steps of each stage."""

import gc
import math
import time
from collections.abc import Sequence

from vocable.console import note
from vocable.engine.evaluation import evaluate
from vocable.engine.stage import Stage
from vocable.engine.step import Trainer, memory_advice, plan_of
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.settings import EVALUATIONS, TrainConfig, log_spaced

_TIMING_SHARE = 0.03
_MOST_TIMING_SECONDS = 20.0


def evaluation_interval(stage: Stage, config: TrainConfig, steps: int) -> int:
    """Return the steps between evaluations, or their mean where they vary."""
    if config.eval_every == "log":
        return math.ceil(steps / log_spaced(steps))
    if config.eval_every == "epoch":
        return plan_of(stage, config).steps_for(1)
    return config.eval_every or math.ceil(steps / EVALUATIONS)


def time_stage(trainer: Trainer, seconds: float) -> tuple[float, float]:
    """The seconds that a step takes, timed for about `seconds`, and those that an evaluation takes."""
    step_seconds = trainer.seconds_per_step(seconds)
    began = time.perf_counter()
    evaluate(trainer)
    evaluation_seconds = time.perf_counter() - began
    return trainer.ranks.first(lambda: (step_seconds, evaluation_seconds))


def _steps_in(seconds: float, stage: Stage, config: TrainConfig, ranks: Ranks) -> int:
    with memory_advice(stage, config, ranks):
        trainer = Trainer(stage, config, ranks)
        trainer.compile_if_it_pays(seconds=seconds)
        began = time.perf_counter()
        step, evaluation = time_stage(trainer, min(seconds * _TIMING_SHARE, _MOST_TIMING_SECONDS))
    del trainer
    gc.collect()  # Checkpointed, compiled and hooked modules are in cycles, and would stay beside the next model.
    left = ranks.first(lambda: seconds - (time.perf_counter() - began)) - stage.evaluate_first * evaluation
    if config.eval_every == "log":
        steps = (left - log_spaced(max(1, int(left / step))) * evaluation) / step
    elif config.eval_every:
        steps = (left - evaluation) / (step + evaluation / evaluation_interval(stage, config, 1))
    else:
        steps = (left - EVALUATIONS * evaluation) / step
    steps = max(1, int(steps), int(seconds / 4 / step))  # However slow evaluations are, some time goes to training.
    note(f"A step takes {step:.3f} s and an evaluation {evaluation:.1f} s: {steps} steps fit in {seconds / 60:g} min.")
    return config.skip_steps + steps


def _divide(steps: int, shares: dict[str, float]) -> dict[str, int]:
    if steps < len(shares):
        raise UserError(f"train.steps={steps} is too few: each of the {len(shares)} stages needs a step.")
    spare, total = steps - len(shares), sum(shares.values())
    parts = {name: 1 + int(spare * share / total) for name, share in shares.items()}
    parts[next(iter(parts))] += steps - sum(parts.values())
    return parts


def stage_steps(
    stages: Sequence[Stage], config: TrainConfig, earlier: TrainConfig | None, ranks: Ranks
) -> dict[str, int]:
    """`earlier` is the resolved config of the run that is being resumed; a timing is never repeated."""
    names = [stage.name for stage in stages]

    def resolved(config: TrainConfig | None) -> dict[str, int] | None:
        if config is None or (config.steps is None and not config.stage_steps):
            return None
        if not config.stage_steps:
            return _divide(config.steps or 0, {stage.name: stage.share for stage in stages})
        if set(config.stage_steps) != set(names) or min(config.stage_steps.values()) < 1:
            raise UserError(f"train.stage_steps needs at least one step for each of: {', '.join(names)}.")
        if config.steps in (None, sum(config.stage_steps.values())):
            return config.stage_steps
        return _divide(config.steps or 0, dict(config.stage_steps))

    before = resolved(earlier)
    if before and config.steps == sum(before.values()) and not config.stage_steps:
        return before
    if budgets := resolved(config):
        return budgets
    if config.minutes is not None:
        if before and earlier and earlier.minutes:
            skipped, scale = config.skip_steps, config.minutes / earlier.minutes
            return {name: skipped + max(1, round((steps - skipped) * scale)) for name, steps in before.items()}
        seconds = config.minutes * 60 / sum(stage.share for stage in stages)
        return {stage.name: _steps_in(seconds * stage.share, stage, config, ranks) for stage in stages}
    if config.epochs is not None:
        least = config.min_steps or 1
        return {stage.name: max(least, plan_of(stage, config).steps_for(config.epochs)) for stage in stages}
    return {stage.name: stage.default_steps or plan_of(stage, config).steps_for(1) for stage in stages}
