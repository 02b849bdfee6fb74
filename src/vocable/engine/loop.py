"""The training loop of one stage: steps, logging, evaluation, checkpoints and the final model."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vocable.console import note, progress, warn
from vocable.engine.batch_plan import Position, Step
from vocable.engine.budget import evaluation_interval
from vocable.engine.checkpoint import Checkpoint, save_checkpoint
from vocable.engine.divergence import LossWatch, not_finite
from vocable.engine.evaluation import Best, evaluate, watched_metric
from vocable.engine.optimizer import learning_rate
from vocable.engine.run.folder import RunFolder, add_missing
from vocable.engine.run.pushing import Pusher
from vocable.engine.run.resuming import best_of_kept
from vocable.engine.run.trackers import Tracker
from vocable.engine.step import Trainer, means
from vocable.errors import UserError
from vocable.files import write_metadata
from vocable.models import write_checksums
from vocable.reporting.loss_tables import write_loss_tables
from vocable.settings import ORIGIN_FILE, Interval

_BATCHES_PER_READING = 8
"""On an accelerator, results are read back after about this many micro-batches, so that it never runs dry."""
_REPLAYS_PER_READING = 64


@dataclass
class Session:
    """What the stages of one invocation share. Steps are numbered through the whole run."""

    run: RunFolder
    config_text: str
    lineage: Mapping[str, Any]
    """Recorded with the model."""
    origin: dict[str, Any]
    """Recorded in each checkpoint."""
    stop: threading.Event
    step: int
    needs: dict[str, list[int]]
    """For each stage, the checkpoints that the run depends on: its newest, its best and its last good one."""
    several_stages: bool
    tracker: Tracker | None = None
    pusher: Pusher | None = None


class StageLoop:
    def __init__(self, trainer: Trainer, session: Session, steps: int, start: Checkpoint | None) -> None:
        self.trainer, self.session, self.steps = trainer, session, steps
        self.stage, self.config = trainer.stage, trainer.config
        self.position = Position(self.config.skip_steps)
        self.best = Best()
        self.metric = watched_metric(self.stage, self.config)
        self.scores: dict[str, float] = {}
        self.loss: float | None = None
        self.warmup = self.config.warmup_steps
        self.watch = LossWatch()
        self._scored = "sample" if self.stage.valid is None else "valid"
        self.saved: int | None = None
        self.gave_up = False
        self._start = start
        if start:
            self._restore(start)
            self.gave_up = self._out_of_patience() and steps <= start.state["progress"]["steps"]
        self._pending: list[tuple[dict[str, Any], int, torch.Tensor]] = []
        self._read_at = time.perf_counter()

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.trainer.ranks.each(lambda: checkpoint.load(self.trainer))
        self.saved = checkpoint.state["step"]
        state = checkpoint.state["progress"]
        self.position = Position(**state["position"])
        self.best = Best(**state["best"])
        self.watch = LossWatch(**state["watch"])
        self.scores, self.loss, self.warmup = state["scores"], state["loss"], state["warmup"]

    def _reselect(self, start: Checkpoint) -> None:
        """If the run watched another metric until now."""
        if start.state["progress"]["metric"] != self.metric:
            self.best = best_of_kept(self.trainer, self.session.run, self.metric)
            self.trainer.ranks.each(lambda: start.load(self.trainer))

    def _out_of_patience(self) -> bool:
        return self.config.patience is not None and self.best.evaluations_since >= self.config.patience

    def _heading(self) -> dict[str, Any]:
        return {"step": self.session.step, **({"stage": self.stage.name} if self.session.several_stages else {})}

    def _track(self, write: Callable[[Tracker], object]) -> None:
        tracker = self.session.tracker
        self.trainer.ranks.first(lambda: write(tracker) if tracker else None)

    def _read_results(self) -> tuple[bool, str]:
        """Log the steps taken since the last reading. Returns whether a rank asked to stop, and a status line."""
        results = torch.stack([result for _, _, result in self._pending]).tolist()
        rate = sum(positions for _, positions, _ in self._pending) / (time.perf_counter() - self._read_at)
        count = len(self.stage.terms)
        lines, failure = [], None
        for (line, _, _), result in zip(self._pending, results, strict=True):
            losses, norm = means(self.stage, result[:count], result[count:-2]), result[-2]
            # With loss scaling, a gradient that overflows is ordinary: its step is skipped.
            if not math.isfinite(losses["loss"]) or not (math.isfinite(norm) or self.trainer.scaler.is_enabled()):
                failure = not_finite(line["step"])
                break
            by_source = {f"loss/{line['source']}": losses["loss"]} if "source" in line else {}
            lines.append({**line, **losses, **by_source, "grad_norm": norm, "tokens_per_second": rate})
            if len(losses) > 1:  # A step without targets says nothing.
                self.watch.add(line.get("source", ""), losses["loss"])
            if self.watch.has_exploded:
                failure = self.watch.failure(line["step"])
                break
        self._track(lambda tracker: tracker.log(lines))
        if failure:
            raise failure
        self.loss = lines[-1]["loss"]
        self._pending.clear()
        self._read_at = time.perf_counter()
        return any(result[-1] for result in results), f"loss {self.loss:.3f}  {rate:,.0f} tokens/s"

    def _evaluate(self) -> None:
        step = self.session.step
        result = evaluate(self.trainer)
        self.scores = dict(result.scores)
        if not math.isfinite(self.scores.get("loss", 0.0)):
            raise not_finite(step)
        if self.position.step > self.config.skip_steps:
            value = self.scores.get(self.metric)
            maximize = self.metric in self.stage.maximized
            if value is None and self.metric == self.config.selected:
                warn(f"Step {step} has no {self.metric}, so train.select cannot judge it.")
            if value is not None and self.watch.is_worse:
                value = math.nan
            self.best = self.best.after(step, value, maximize, self.scores.get("loss"))
        line = {**self._heading(), **{f"{self._scored}/{name}": score for name, score in self.scores.items()}}
        self._track(lambda tracker: tracker.media(step, result.media))
        if self.scores:
            self._track(lambda tracker: tracker.log([line]))
            title = f"step {step} validation: " if self.stage.valid else f"step {step}, on training records: "
            note(title + "  ".join(f"{name} {score:.4g}" for name, score in self.scores.items()))
        self._track(Tracker.refresh_report)
        if self.config.csv:
            self._track(lambda _: write_loss_tables(self.session.run.path))

    def _save(self) -> None:
        session, step = self.session, self.session.step
        if not all(self.trainer.ranks.each(self.trainer.weights_are_finite)):
            raise not_finite(step)
        self.watch.add_checkpoint(step)
        # The last step's checkpoint needs none to fall back on.
        good = self.watch.good_steps if self.position.step < self.steps else []
        session.needs[self.stage.name] = [n for n in (step, self.best.step, *good) if n is not None]
        needs = sorted({step for steps in session.needs.values() for step in steps})
        state = {
            "step": step,
            "stage": self.stage.name,
            "data": self.stage.fingerprints(),
            "needs": needs,
            "origin": session.origin,
            "progress": {
                "position": asdict(self.position),
                "best": asdict(self.best),
                "metric": self.metric,
                "watch": asdict(self.watch),
                "scores": self.scores,
                "loss": self.loss,
                "warmup": self.warmup,
                "steps": self.steps,
            },
        }

        def write_model(model: Any, folder: Path) -> None:
            self._write_files(model, folder)
            if session.several_stages:
                add_missing(session.run.model, folder)
            write_checksums(folder)

        save_checkpoint(self.trainer, session.run.checkpoint_path(step), state, session.config_text, write_model)
        self.saved = step
        self.trainer.ranks.first(lambda: session.run.prune(self.stage.name, self.config.keep, needs))

    def _write_files(self, model: Any, folder: Path) -> None:
        self.stage.save_model(model, folder)
        write_metadata(folder / ORIGIN_FILE, self.session.lineage)

    def _push(self) -> None:
        pusher, step, ranks = self.session.pusher, self.session.step, self.trainer.ranks
        if ranks.first(lambda: pusher and pusher.is_ready(step)):
            with self.trainer.placement.unsharded(torch.device("cpu")) as model:
                ranks.first(lambda: pusher.push_snapshot(step, partial(self._write_files, model)) if pusher else None)

    def _is_due(self, step: Step, every: Interval) -> bool:
        if step.after.step == self.steps:
            return True
        if every == "epoch":
            return step.source is self.stage.train[0] and step.after.cursors[step.source.name][1] == 0
        if every == "log":
            return step.after.step.bit_count() == 1
        return step.after.step % every == 0

    def train(self) -> bool:
        """Take the steps that are left. Returns False if a signal stopped them."""
        trainer, config, session = self.trainer, self.config, self.session
        if self._start:
            self._reselect(self._start)
        if self.gave_up or self.position.step >= self.steps:
            return True
        if self.warmup is None:
            self.warmup = int(self.steps * config.warmup_fraction)
        if self.warmup > self.steps:
            warn(f"The warm-up of {self.warmup} steps outlasts the run's {self.steps}. See train.warmup_steps.")
        if self.stage.evaluate_first and self.position.step == config.skip_steps:
            self._evaluate()
        eval_every = config.eval_every or evaluation_interval(self.stage, config, self.steps)
        unread = 0
        self._read_at = time.perf_counter()
        title = f"Training {self.stage.name}" if session.several_stages else "Training"
        with progress(title, self.steps, self.position.step) as update:
            for step, work in trainer.steps(self.position, self.steps):
                number = step.after.step
                lr = learning_rate(config, number, self.steps, self.warmup)
                result = trainer.step(work, number, lr, session.stop.is_set())
                self.position = step.after
                session.step += 1
                epoch, row = step.after.cursors[step.source.name]
                line = {**self._heading(), "lr": lr, "epoch": epoch + row / len(step.source.costs)}
                if len(self.stage.train) > 1:
                    line["source"] = step.source.name
                self._pending.append((line, work.positions, result))

                evaluating, saving = (
                    self._is_due(step, every) for every in (eval_every, config.save_every or eval_every)
                )
                saving |= evaluating and eval_every in ("epoch", "log")
                unread += len(work.batches)
                due = unread >= (_REPLAYS_PER_READING if trainer.graphs else _BATCHES_PER_READING)
                if not (evaluating or saving or trainer.device.type == "cpu" or due):
                    continue
                unread = 0
                stopping, status = self._read_results()
                update(number, status)
                if evaluating and not (number == self.steps and self.watch.is_worse):
                    self._evaluate()
                    self.gave_up = self._out_of_patience() and number < self.steps
                if (number == self.steps or self.gave_up) and self.watch.is_worse:
                    raise self.watch.failure(session.step)
                if saving or stopping or self.gave_up or self.best.step == session.step:
                    self._save()
                if config.push.every_save and saving and not (stopping or self.gave_up or number == self.steps):
                    self._push()
                self._read_at = time.perf_counter()
                if self.gave_up:
                    note(f"Stopping early: {self.metric} has not improved since step {self.best.step}.")
                    return True
                if stopping and number < self.steps:
                    return False
        return True

    def _valid_checkpoint(self, step: int) -> Checkpoint:
        def verified() -> Checkpoint:
            checkpoint = Checkpoint.open(self.session.run.checkpoint_path(step))
            checkpoint.verify()
            return checkpoint

        return self.trainer.ranks.first(verified)

    def fall_back(self) -> bool:
        """After the run has diverged: go back to the last good checkpoint, if there is one."""
        if not self.watch.good_steps:
            return False
        try:
            checkpoint = self._valid_checkpoint(self.watch.good_steps[-1])
        except UserError as error:
            warn(f"The last good checkpoint cannot be used. {error}")
            return False
        best = self.best
        self._restore(checkpoint)
        self.gave_up = False
        if checkpoint.state["progress"]["metric"] != self.metric:
            self.best = best
        return True

    def _load_best(self) -> int | None:
        """Go back to the best weights, if the run selects them. Returns the step of the weights now held."""
        best = self.best.step
        if self.config.select is None or best is None or best == self.saved:
            return self.saved
        try:
            checkpoint = self._valid_checkpoint(best)
        except UserError as error:
            warn(f"The best checkpoint cannot be used, so the model has the last weights. {error}")
            return self.saved
        self.trainer.ranks.each(lambda: checkpoint.load(self.trainer))
        return best

    def write_model(self) -> dict[str, Any]:
        """Write the stage's part of RUN/model, and describe it."""
        model_step = self._load_best()
        with self.trainer.placement.unsharded(torch.device("cpu")) as model:

            def write() -> None:
                with self.session.run.new_model_files() as folder:
                    self._write_files(model, folder)

            self.trainer.ranks.first(write)
        best = {"metric": self.metric, "value": self.best.value, "step": self.best.step}
        return {
            "steps": self.position.step,
            "budget": self.steps,
            "stopped_early": self.gave_up,
            "checkpoint": self.saved,
            "model_step": model_step,
            "loss": self.loss,
            "valid": {},
            self._scored: self.scores,
            "select": self.config.selected,
            "best": best if self.best.step is not None and (self.config.select or self.config.patience) else None,
        }
