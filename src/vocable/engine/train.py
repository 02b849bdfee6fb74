"""Training a recipe's stages in order, from wherever the run stands."""

import gc
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vocable.console import note, warn
from vocable.engine.budget import stage_steps
from vocable.engine.checkpoint import Checkpoint
from vocable.engine.divergence import Diverged, advice
from vocable.engine.evaluation import check_selection, final_scores
from vocable.engine.loop import Session, StageLoop
from vocable.engine.run.folder import RunFolder
from vocable.engine.run.pushing import Pusher
from vocable.engine.run.resuming import ResumePoint, changed_sources
from vocable.engine.run.signals import stop_requests
from vocable.engine.run.trackers import Tracker
from vocable.engine.stage import Stage
from vocable.engine.step import Trainer, memory_advice, plan_of
from vocable.errors import RunError, UserError
from vocable.files import write_text
from vocable.ranks import Ranks
from vocable.reporting.loss_tables import write_loss_tables
from vocable.settings import TrainConfig


def _changed_data(sources: Sequence[str], trained: Path) -> UserError:
    return UserError(
        f"The data ({', '.join(sources)}) is not what {trained} was trained with. Put it back to resume; "
        "or, to continue with the new data, choose another --out and set model.base to this run."
    )


def _check_data(stage: Stage, before: Mapping[str, str], trained: Path) -> None:
    if changed := changed_sources(before, stage.fingerprints()):
        raise _changed_data(changed, trained)
    if stage.fingerprints() != before:
        note("The same records now make another number of tokens, as this release reads some text better.")


def _taken(checkpoint: Checkpoint | None) -> int:
    return checkpoint.state["progress"]["position"]["step"] if checkpoint else 0


def _describe(trainer: Trainer, steps: int, taken: int) -> None:
    counts = [(parameter.numel(), parameter.requires_grad) for parameter in trainer.model.parameters()]
    total, trained = sum(count for count, _ in counts), sum(count for count, trains in counts if trains)
    size = f"{total / 1e6:,.1f}M parameters" + (f" ({trained / 1e6:,.2f}M trained)" if trained < total else "")
    where = f"{trainer.ranks.size} x {trainer.device.type}" if trainer.ranks.size > 1 else trainer.device.type
    when = f"Resuming at step {taken} of {steps}" if taken else f"Training for {steps} steps"
    note(f"{when}: {size} on {where}, {str(trainer.dtype).removeprefix('torch.')}{', compiled' * trainer.compiled}.")
    if trainer.config.tokens_per_batch and trainer.capacity > trainer.config.tokens_per_batch:
        note(f"train.tokens_per_batch is raised to {trainer.capacity}, the longest row: rows are never cut.")


def _budgets(
    stages: Sequence[Stage], config: TrainConfig, earlier: TrainConfig | None, point: ResumePoint, ranks: Ranks
) -> dict[str, int]:
    budgets = stage_steps(stages, config, earlier, ranks)
    for stage in stages:
        taken = _taken(point.starts.get(stage.name))
        if budgets[stage.name] < taken:
            raise UserError(
                f"The run has already taken {taken} steps, more than the {budgets[stage.name]} now asked for. "
                "Raise the budget, pick an earlier checkpoint with --resume, or choose another --out."
            )
        plan_of(stage, config).check_mix(budgets[stage.name])
    if config.skip_steps and len(stages) > 1:
        raise UserError("train.skip_steps is for a run of one stage. Train the stages apart, or leave it out.")
    budget = sum(budgets.values())
    if config.skip_steps >= budget:
        raise UserError(
            f"model.base has already taken {config.skip_steps} steps, and the budget is {budget}. "
            "Raise that, or set train.skip_steps=0 to start the schedule again."
        )
    return budgets


def _is_done(result: Mapping[str, Any] | None, start: Checkpoint | None, budget: int, config: TrainConfig) -> bool:
    """Whether the run's model has what this command asks of a stage."""
    if not result or (start and result["checkpoint"] != start.state["step"]):
        return False
    gave_up = result["stopped_early"] and config.patience is not None
    return result["select"] == config.selected and budget <= (result["budget"] if gave_up else result["steps"])


def _check_can_resume(
    left: Sequence[Stage], results: Mapping[str, Any], point: ResumePoint, step: int, run: RunFolder
) -> None:
    if any(stage.name in results and stage.name not in point.starts for stage in left):
        raise UserError(
            "".join(f"{reason}\n" for reason in point.damaged.values())
            + f"{run.path} has a model but no valid checkpoint to resume from or to select, and starting again would "
            f"replace it. Choose another --out, with model.base={run.path} to start from its weights."
        )
    for start in point.starts.values() if left else ():
        if start.state["step"] > step:
            needed = ", ".join(run.checkpoint_path(other).name for other in start.state["needs"])
            raise UserError(
                f"{start.folder.name} builds on another stage's checkpoint, which is missing. "
                f"Keep these together: {needed}; or pick an earlier checkpoint with --resume."
            )


def fit(
    stages: Sequence[Stage],
    config: TrainConfig,
    run: RunFolder,
    ranks: Ranks,
    *,
    render: Callable[[TrainConfig], str],
    origin: dict[str, Any],
    lineage: Mapping[str, Any],
    card: Callable[[str, Path], str],
    earlier: TrainConfig | None = None,
    resume: Path | None = None,
) -> dict[str, Any]:
    """Train what is left of the run, and say how it stands. The folder changes only once every check has passed.

    `render` gives the text of config.yaml for the resolved `config`; `earlier` is the one that the run has saved.
    `origin` is recorded with the run and its checkpoints, and `lineage` with the model. `card` gives the model card
    for a repository's name and a model folder.
    """
    check_selection(stages, config)
    point, record, has_model = ranks.first(lambda: (ResumePoint.find(run, resume), run.record(), run.has_model()))
    starts = point.starts
    results = dict(record["stages"]) if has_model and resume is None else {}
    for stage in stages:
        if stage.name in starts:
            _check_data(stage, starts[stage.name].state["data"], starts[stage.name].folder)
        elif stage.name in results and stage.name in record["data"]:
            _check_data(stage, record["data"][stage.name], run.path)
        elif stage.name in results:  # Its fingerprints were only in its checkpoints.
            if ranks.first(run.store_has_changed):
                raise _changed_data(["its records"], run.path)
            warn(f"{run.path} has no checkpoint left, so it is not certain that it was trained with this very data.")
    budgets = _budgets(stages, config, earlier, point, ranks)
    several = len(stages) > 1
    config = config.model_copy(update={"steps": sum(budgets.values()), "stage_steps": budgets if several else None})
    left = [
        stage
        for stage in stages
        if not _is_done(results.get(stage.name), starts.get(stage.name), budgets[stage.name], config)
    ]
    step = sum(_taken(starts[name]) if name in starts else results.get(name, {}).get("steps", 0) for name in budgets)
    _check_can_resume(left, results, point, step, run)
    text = render(config)
    finished = True

    def begin() -> None:
        run.begin()
        if left and has_model and record["finished"]:
            run.keep_model()
        data = {stage.name: stage.fingerprints() for stage in stages}
        run.update_record(stages=results, finished=not left, data=data, origin=origin)
        point.apply(run)
        write_text(run.config, text)
        session.pusher = Pusher(run, config.push, stages[-1].replace_recordings, card) if config.push.repo else None
        if left:
            if several:  # A stage's evaluation before its first step has the number of the last step before it.
                run.cut_metrics(session.step, [stage.name for stage in left if stage.name not in starts])
            session.tracker = Tracker(run, session.step if starts else None, config.wandb, config.skip_steps > 0)
            session.tracker.describe(stages)

    needs = {name: start.state["needs"] for name, start in starts.items()}
    with stop_requests() as stop:
        session = Session(run, text, lineage, origin, stop, step or config.skip_steps, needs, several)
        if not left:
            ranks.first(begin)
            note(f"{run.path} is finished. To train further, raise train.steps, train.epochs or train.minutes.")
        try:
            for stage in left:
                if stage is not left[0]:
                    gc.collect()  # The last stage's model may be held by cycles.
                with memory_advice(stage, config, ranks):
                    loop = _loop_of(stage, config, ranks, session, budgets[stage.name], starts.get(stage.name))
                    if stage is left[0]:  # Loading the checkpoint was the last check.
                        ranks.first(begin)
                    finished = _train_stage(loop, results, is_last=stage is left[-1])
                del loop
                if not finished:
                    note(f"Stopped and saved at step {session.step}. Run the same command again to resume.")
                    break
        finally:
            if session.tracker:
                session.tracker.close()
    if config.csv:
        ranks.first(lambda: write_loss_tables(run.path))
    summary = {"run": os.fspath(run.path), "model": os.fspath(run.model), "finished": finished, "step": session.step}
    if config.push.repo and finished:
        summary["pushed"] = ranks.first(lambda: session.pusher and session.pusher.push_model(session.step))
    return {**summary, "stages": results}


def _loop_of(
    stage: Stage, config: TrainConfig, ranks: Ranks, session: Session, steps: int, start: Checkpoint | None
) -> StageLoop:
    trainer = Trainer(stage, config, ranks)
    taken = _taken(start) or config.skip_steps
    trainer.compile_if_it_pays(steps - taken)
    loop = StageLoop(trainer, session, steps, start)
    if taken < steps:
        _describe(trainer, steps, taken)
    return loop


def _counts(loop: StageLoop) -> dict[str, int]:
    stage, parameters = loop.stage, list(loop.trainer.model.parameters())
    counts = {
        "num_params": sum(item.numel() for item in parameters),
        "num_trained_params": sum(item.numel() for item in parameters if item.requires_grad),
    }
    for split, sources in (("train", stage.train), ("val", [stage.valid] if stage.valid else [])):
        counts[f"num_{split}_examples"] = sum(len(source.costs) for source in sources)
        counts[f"num_{split}_tokens"] = sum(int(source.costs.sum()) for source in sources)
    return {f"{stage.name}/" * loop.session.several_stages + name: count for name, count in counts.items()}


def _train_stage(loop: StageLoop, results: dict[str, Any], is_last: bool) -> bool:
    """Train, write the model and record the result. Returns False if a signal stopped the stage."""
    run, ranks = loop.session.run, loop.trainer.ranks

    def publish(values: Mapping[str, float]) -> None:
        prefix = f"{loop.stage.name}/" * loop.session.several_stages
        tracker = loop.session.tracker
        ranks.first(lambda: tracker.summarize({prefix + name: values[name] for name in values}) if tracker else None)

    def record(finished: bool, **facts: bool) -> int:
        result = results[loop.stage.name] = loop.write_model() | facts
        scores = final_scores(loop.trainer) if finished and loop.stage.has_final_scores else {}
        if scores:
            result["final"] = scores
            note(f"step {result['model_step']}, final: " + "  ".join(f"{name} {scores[name]:.4g}" for name in scores))
            publish({f"final/{name}": score for name, score in scores.items()})
        ranks.first(lambda: run.update_record(stages=results, finished=finished and is_last))
        return result["model_step"]

    ranks.first(lambda: loop.session.tracker.count(_counts(loop)) if loop.session.tracker else None)
    try:
        finished = loop.train()
    except Diverged as error:
        kept = "No good checkpoint had been saved, so no model was written."
        if loop.fall_back():
            step = record(False, diverged=True)
            kept = f"{run.model} has the last good weights that were saved, those of step {step}."
        raise RunError(f"{error} {kept}\n{advice(loop.config, loop.trainer.scaler.is_enabled())}") from None
    step = record(finished)
    if loop.config.select and step == loop.best.step:
        note(f"{run.model} has the weights of step {step}, whose {loop.metric} is the best: {loop.best.value:.4g}.")
    return finished
