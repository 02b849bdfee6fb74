"""A run's folder: who may write to it, and which of its checkpoints count."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vocable.console import note, warn
from vocable.engine.checkpoint import Checkpoint
from vocable.errors import UserError
from vocable.files import (
    PARTIAL,
    NewerFormatError,
    atomic,
    commit,
    partial_path,
    read_metadata,
    remove,
    write_errors,
    write_metadata,
)
from vocable.reporting import REPORT_FILE

RUN_FILE = "run.json"
_OUR_NAMES = ("config.yaml", "metrics.jsonl", "checkpoints", "model", "samples", "store", "tensorboard", REPORT_FILE)


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.store = path / "store"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this process. The system frees the lock if it dies."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. --out takes a folder.")
        if not (self.path / RUN_FILE).exists():
            for name in _OUR_NAMES:
                if (self.path / name).exists():
                    raise UserError(
                        f"{self.path} is not a run, and its {name} would be replaced. Choose another --out."
                    )
        lock = FileLock(self.path / ".lock")
        with write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise UserError(
                    f"Another process is training in {self.path}. Stop it, or choose another --out."
                ) from None
        try:
            if not (self.path / RUN_FILE).exists():
                self.write_results({})
            for leftover in [*self.path.glob(f".*{PARTIAL}"), *self.checkpoints.glob(f".*{PARTIAL}")]:
                remove(leftover)
            yield
        finally:
            lock.release()

    def read_results(self) -> dict[str, Any]:
        """For each stage that has finished, how it ended."""
        return read_metadata(self.path / RUN_FILE)["stages"]

    def write_results(self, stages: dict[str, Any]) -> None:
        write_metadata(self.path / RUN_FILE, {"stages": stages})

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08}"

    def checkpoint_folders(self) -> list[Path]:
        """Newest first."""
        return sorted(self.checkpoints.glob("step-*"), reverse=True)

    def has_trained(self) -> bool:
        return bool(self.checkpoint_folders()) or self.model.is_dir()

    def _set_aside(self, paths: Sequence[Path], reason: str) -> Path:
        """Move checkpoints out of the way. They are never deleted: that is for the user."""
        parent = self.path / "set-aside"
        with write_errors(parent):
            parent.mkdir(exist_ok=True)
            target = next(path for n in range(1, 10**6) if not (path := parent / f"{reason}-{n}").exists())
            target.mkdir()
            for path in paths:
                path.rename(target / path.name)
        return target

    def latest(self) -> dict[str, Checkpoint]:
        """Each stage's newest sound checkpoint. Damaged ones that are newer are set aside, with a warning."""
        found: dict[str, Checkpoint] = {}
        damaged: dict[Path, UserError] = {}
        for folder in self.checkpoint_folders():
            try:
                checkpoint = Checkpoint.open(folder)
                if checkpoint.state["stage"] not in found:
                    checkpoint.verify()
                    found[checkpoint.state["stage"]] = checkpoint
            except NewerFormatError:
                raise
            except UserError as error:
                damaged[folder] = error
        if damaged:
            target = self._set_aside(list(damaged), "damaged")
            then = "Falling back to the checkpoint before" if found else "No sound checkpoint is left"
            warn("\n".join([*map(str, damaged.values()), f"{then}. The damaged files are now in {target}."]))
        return found

    def rewind(self, chosen: Checkpoint) -> None:
        """Make `chosen` the newest checkpoint. It may be another run's, whose earlier stages and best come along."""
        inside = chosen.folder.resolve().parent == self.checkpoints.resolve()
        later = [
            path
            for path in self.checkpoint_folders()
            if not inside or path > self.checkpoint_path(chosen.state["step"])
        ]
        self.write_results({})
        if later:
            target = self._set_aside(later, "superseded")
            if self.metrics.exists():
                shutil.copyfile(self.metrics, target / self.metrics.name)
            note(f"{len(later)} checkpoint(s) of this run do not lead to the chosen one, and are now in {target}.")
        if not inside:
            names = [self.checkpoint_path(step).name for step in chosen.state["needs"]]
            copies = {self.checkpoints / name: chosen.folder.with_name(name) for name in names}
            for target, source in {**copies, self.checkpoint_path(chosen.state["step"]): chosen.folder}.items():
                if source.is_dir():
                    with atomic(target) as partial:
                        shutil.copytree(source, partial, copy_function=link_or_copy)

    def prune(self, stage: str, keep: int | None, spared: Collection[int]) -> None:
        """Delete the stage's checkpoints, but for the `keep` newest and the `spared` steps."""
        if keep is None:
            return
        own = []
        for folder in self.checkpoint_folders():
            try:
                state = Checkpoint.open(folder).state
            except UserError:
                continue
            if state["stage"] == stage:
                own.append((folder, state["step"]))
        for folder, step in own[keep:]:
            if step not in spared:
                remove(folder.rename(partial_path(folder)))  # Half deleted, it must not look like a checkpoint.

    def cut_metrics(self, step: int | None) -> None:
        """Drop what was logged after `step` (all, if None), and a line that a crash left unfinished."""
        if not self.metrics.exists():
            return
        with atomic(self.metrics) as partial, self.metrics.open("rb") as old, partial.open("wb") as new:
            for line in old if step is not None else ():
                try:
                    if line.endswith(b"\n") and json.loads(line)["step"] <= step:
                        new.write(line)
                except (ValueError, KeyError, TypeError):
                    continue

    @contextmanager
    def new_model_files(self) -> Iterator[Path]:
        """Yield an empty folder; its files then join, or replace, those of the model all at once."""
        partial = partial_path(self.model)
        with write_errors(self.model):
            remove(partial)
            partial.mkdir(parents=True)
            try:
                yield partial
                for old in self.model.rglob("*"):
                    new = partial / old.relative_to(self.model)
                    if old.is_file() and not new.exists():
                        new.parent.mkdir(parents=True, exist_ok=True)
                        link_or_copy(str(old), str(new))
                commit(partial, self.model)
            finally:
                remove(partial)
