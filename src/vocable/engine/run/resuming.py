"""Finding the checkpoints that a run resumes from. Nothing on disk changes until the command is known to be valid."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vocable.console import note, warn
from vocable.engine.checkpoint import Checkpoint
from vocable.engine.evaluation import Best, evaluate, metrics_of
from vocable.engine.run.folder import RunFolder
from vocable.engine.step import Trainer
from vocable.errors import UserError
from vocable.files import NewerFormatError, atomic, link_or_copy


@dataclass(frozen=True)
class ResumePoint:
    starts: dict[str, Checkpoint]
    """Each stage's newest valid checkpoint."""
    damaged: dict[Path, str]
    """Newer ones of the run that cannot be used, and why."""
    superseded: list[Path]
    """The run's checkpoints that do not lead to the one chosen with --resume."""
    borrowed: dict[Path, Path]
    """For each place in the run, the checkpoint of another run that comes there."""

    @classmethod
    def find(cls, run: RunFolder, chosen: Path | None) -> "ResumePoint":
        """`chosen` may be another run's, whose earlier stages and best come along."""
        folders, superseded, borrowed = run.checkpoint_folders(), [], {}
        if chosen is not None:
            checkpoint = Checkpoint.open(chosen)
            checkpoint.verify()
            place = run.checkpoint_path(checkpoint.state["step"])
            if place in folders and place.resolve() == chosen.resolve():
                superseded, folders = folders[: folders.index(place)], folders[folders.index(place) :]
            else:
                places = map(run.checkpoint_path, checkpoint.state["needs"])
                borrowed = {path: other for path in places if (other := chosen.resolve().with_name(path.name)).is_dir()}
                borrowed[place] = chosen
                superseded, folders = folders, [borrowed[path] for path in sorted(borrowed, reverse=True)]
        starts, damaged = {}, {}
        for folder in folders:
            try:
                checkpoint = Checkpoint.open(folder)
                if checkpoint.state["stage"] not in starts:
                    checkpoint.verify()
                    starts[checkpoint.state["stage"]] = checkpoint
            except NewerFormatError:
                raise
            except UserError as error:
                if borrowed and checkpoint.state["stage"] not in starts:
                    raise
                damaged[folder] = str(error)
        return cls(starts, {} if borrowed else damaged, superseded, borrowed)

    def apply(self, run: RunFolder) -> None:
        """Make the `starts` the newest checkpoints of the run."""
        moved = {}
        if self.superseded:
            sources = [path.resolve() for path in self.superseded]
            target = run.set_aside(self.superseded, "superseded")
            moved = {path: target / path.name for path in sources}
            if run.metrics.exists():
                shutil.copyfile(run.metrics, target / run.metrics.name)
            count = len(self.superseded)
            note(f"{count} checkpoint(s) of this run do not lead to the chosen one, and are now in {target}.")
        for place, source in sorted(self.borrowed.items()):
            with atomic(place) as partial:
                shutil.copytree(moved.get(source, source), partial, copy_function=link_or_copy)
        if self.damaged:
            target = run.set_aside(list(self.damaged), "damaged")
            then = "Falling back to the checkpoint before" if self.starts else "No valid checkpoint is left"
            warn("\n".join([*self.damaged.values(), f"{then}. The damaged files are now in {target}."]))


def changed_sources(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the sources whose records differ. A fingerprint ends in a count of tokens, which a release may alter."""
    records = [{name: value.rpartition("-")[0] for name, value in each.items()} for each in (before, now)]
    return sorted(name for name in {*before, *now} if records[0].get(name) != records[1].get(name))


def _logged_scores(run: RunFolder, stage: str) -> dict[int, dict[str, float]]:
    by_step: dict[int, dict[str, float]] = {}
    for _, line in run.logged():
        names = [name for name in line if name.startswith(("valid/", "sample/")) and line[name] is not None]
        if names and line.get("stage", stage) == stage and line["step"]:
            by_step[line["step"]] = {name.partition("/")[2]: line[name] for name in names}
    return by_step


def _kept(run: RunFolder, stage: str) -> list[Checkpoint]:
    kept = []
    for folder in reversed(run.checkpoint_folders()):
        try:
            checkpoint = Checkpoint.open(folder)
            if checkpoint.stage == stage:
                checkpoint.verify()
                kept.append(checkpoint)
        except UserError:
            continue
    return kept


def best_of_kept(trainer: Trainer, run: RunFolder, metric: str) -> Best:
    """Among the checkpoints that are left. Those that were not scored by `metric` are now, which loads them."""
    stage, ranks = trainer.stage, trainer.ranks
    if metric not in metrics_of(stage):
        return Best()
    logged, kept = ranks.first(lambda: (_logged_scores(run, stage.name), _kept(run, stage.name)))
    best, maximize = Best(), metric in stage.maximized
    for checkpoint in [item for item in kept if item.state["step"] in logged] or kept:
        step = checkpoint.state["step"]
        scores: Mapping[str, float] = logged.get(step, {})
        if metric not in scores:
            ranks.each(lambda: checkpoint.load(trainer))  # noqa: B023
            scores = evaluate(trainer).scores
            note(f"step {step}, scored now: {metric} {scores.get(metric, math.nan):.4g}")
        best = best.after(step, scores.get(metric), maximize, scores.get("loss"))
    ever = best
    for step, scores in logged.items():
        ever = ever.after(step, scores.get(metric), maximize, None)
    if ever.step != best.step:
        note(
            f"Step {ever.step} had the best {metric} ({ever.value:.4g}), but its checkpoint is gone. "
            "In a new run, set train.select from the start, or train.keep=null."
        )
    return best
