"""A run's folder: who may write to it, what it records, and how its model is replaced."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, filterfalse
from pathlib import Path
from typing import Any

from vocable import hub
from vocable.console import note
from vocable.data.locate import AUDIO_SUFFIXES, local_data, walk
from vocable.data.undo import Snapshot
from vocable.engine.upgrades import read_run_record
from vocable.errors import UserError
from vocable.files import (
    PARTIAL,
    NewerFormatError,
    atomic,
    commit,
    link_or_copy,
    locked,
    partial_path,
    read_metadata,
    recover,
    remove,
    write_errors,
    write_metadata,
)
from vocable.models import write_checksums
from vocable.reporting import REPORT_FILE

RUN_FILE = "run.json"
_OUR_FILES = (RUN_FILE, "config.yaml", "metrics.jsonl", "stages.json", "loss.csv", "epoch.csv", REPORT_FILE)
_OUR_FOLDERS = ("checkpoints", "model", "earlier", "samples", "store", "tensorboard", "set-aside")
_SCRATCH = ("push", "dry-run")


def _is_filled(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _unused_name(folder: Path, stem: str) -> Path:
    return next(filterfalse(Path.exists, (folder / f"{stem}-{number}" for number in count(1))))


def files_in(folder: Path) -> list[Path]:
    """At any depth, relative to `folder`."""
    return sorted(map(Path, hub.files_of(folder)))


def add_missing(source: Path, target: Path) -> None:
    """Give `target` the files of `source` that it lacks."""
    for path in files_in(source):
        if not (target / path).exists():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(source / path, target / path)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.store = path / "store"
        self._store_before: Snapshot | None = None

    def exists(self) -> bool:
        """Other tools write a run.json too."""
        try:
            return (self.path / RUN_FILE).is_file() and isinstance(
                read_metadata(self.path / RUN_FILE).get("stages"), dict
            )
        except NewerFormatError:
            raise
        except UserError:
            if self.config.is_file() and self.checkpoint_folders():
                raise
            return False

    def _check_unused(self, data: Sequence[str]) -> None:
        real = Path(os.path.realpath(self.path))
        for mark, kind in (("vocable.json", "a model"), ("store.json", "a store")):
            if (real / mark).is_file():
                raise UserError(f"{self.path} is {kind}, not a run. Choose another --out.")
        for name in (*_OUR_FILES, *_OUR_FOLDERS):
            place = self.path / name
            if _is_filled(place) if place.is_symlink() else place.exists():  # A link may lead to room on another disk.
                raise UserError(f"{self.path} is not a run, and its {name} would be replaced. Choose another --out.")
        for path in (local_path.resolve() for name in data if (local_path := local_data(name)[0])):
            near = real.is_relative_to(path) or (path.is_file() and real == path.parent)
            names = (name for _, names in walk(real) for name in names) if near and real.is_dir() else ()
            if real == path or any(name.lower().endswith(AUDIO_SUFFIXES) for name in names):
                raise UserError(
                    f"{self.path} holds the data, and a run's files must not mix with it. "
                    "Give --out a folder of its own."
                )

    @contextmanager
    def claimed(self, data: Sequence[str] = ()) -> Iterator[None]:
        """Hold the folder for this process. Until `begin` is called, a refusal leaves it as it was."""
        if os.path.isfile(self.path):
            raise UserError(f"{self.path} is a file. --out takes a folder.")
        with locked(self.path, f"Another process is training in {self.path}. Stop it, or choose another --out."):
            is_new = not self.exists()
            if is_new:
                self._check_unused(data)
                write_metadata(self.path / RUN_FILE, {"stages": {}})
            with write_errors(self.model):
                recover(self.model)
            before = self._store_before = Snapshot(self.store)
            try:
                yield
            except UserError:
                self.undo_preparation()
                if is_new and not any(_is_filled(self.path / name) for name in (*_OUR_FOLDERS, "config.yaml")):
                    remove(self.path / RUN_FILE)
                raise
            finally:
                before.drop()

    def undo_preparation(self) -> None:
        """Once the run has trained, its store must stay the one that its checkpoints were trained on."""
        if self._store_before is not None and self.has_trained():
            self._store_before.restore()
        elif self._store_before is not None:
            self._store_before.restore_unless_costly()

    def store_has_changed(self) -> bool:
        """Whether this command has put other records in it."""
        return self._store_before is not None and self._store_before.has_other_records()

    def begin(self) -> None:
        """The command has passed every check. Clear what a killed one left half written."""
        if self._store_before is not None:
            self._store_before.drop()
        with write_errors(self.path):
            leftovers = [partial_path(self.path / name) for name in (*_OUR_FILES, "model", *_SCRATCH)]
            leftovers += [*self.checkpoints.glob(f".step-*{PARTIAL}"), *self.path.glob(f"earlier/.model-*{PARTIAL}")]
            for leftover in leftovers:
                remove(leftover)
            for name in _OUR_FOLDERS:
                if (self.path / name).is_symlink() and name != "model":
                    (self.path / name).resolve().mkdir(parents=True, exist_ok=True)

    def record(self) -> dict[str, Any]:
        return read_run_record(self.path / RUN_FILE)

    def update_record(self, **changes: Any) -> None:
        write_metadata(self.path / RUN_FILE, {**read_metadata(self.path / RUN_FILE), **changes})

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08}"

    def checkpoint_folders(self) -> list[Path]:
        """Newest first."""
        return sorted(self.checkpoints.glob("step-*"), key=lambda path: (len(path.name), path.name), reverse=True)

    def has_model(self) -> bool:
        return _is_filled(self.model)

    def has_trained(self) -> bool:
        return bool(self.checkpoint_folders()) or self.has_model()

    def set_aside(self, paths: Sequence[Path], reason: str) -> Path:
        """Move checkpoints out of the way. They are never deleted: that is for the user."""
        parent = self.path / "set-aside"
        with write_errors(parent):
            parent.mkdir(exist_ok=True)
            target = _unused_name(parent, reason)
            target.mkdir()
            for path in paths:
                shutil.move(path, target / path.name)
        return target

    def prune(self, stage: str, keep: int | None, spared: Collection[int]) -> None:
        """Delete the stage's checkpoints, but for the `keep` newest and the `spared` steps."""
        if keep is None:
            return
        stage_checkpoints = []
        for folder in self.checkpoint_folders():
            try:
                state = read_metadata(folder / "state.json")
            except UserError:
                continue
            if state.get("stage") == stage:
                stage_checkpoints.append((folder, state.get("step")))
        for folder, step in stage_checkpoints[keep:]:
            if step not in spared and not folder.is_symlink():
                remove(folder.rename(partial_path(folder)))  # Half deleted, it must not look like a checkpoint.

    def logged(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        """The lines of metrics.jsonl, as they are and parsed, without one that a crash left unfinished."""
        if not self.metrics.exists():
            return
        with self.metrics.open("rb") as file:
            for text in file:
                try:
                    line = json.loads(text)
                except ValueError:
                    continue
                if text.endswith(b"\n") and isinstance(line, dict) and isinstance(line.get("step"), int):
                    yield text, line

    def cut_metrics(self, step: int | None, stages: Collection[str] = ()) -> None:
        """Drop what was logged after `step` (all, if None), and all of the `stages` that start again."""
        if self.metrics.exists():
            with atomic(self.metrics) as partial, partial.open("wb") as new:
                for text, line in self.logged() if step is not None else ():
                    if line["step"] <= step and line.get("stage") not in stages:
                        new.write(text)

    def earlier_models(self) -> list[Path]:
        """Return the models that the run had finished with before it resumed, oldest first."""
        return sorted(self.path.glob("earlier/model-*"), key=lambda path: (len(path.name), path.name))

    def keep_model(self) -> None:
        """Before a finished model is replaced. It may be the better one, and other runs may be built on it."""
        names = files_in(self.model)
        for kept in self.earlier_models():
            if files_in(kept) == names and all(filecmp.cmp(kept / name, self.model / name) for name in names):
                break
        else:
            kept = _unused_name(self.path / "earlier", "model")
            with atomic(kept) as partial:
                add_missing(self.model, partial)
        note(f"The model that this run had finished with is kept as {kept}.")

    @contextmanager
    def new_model_files(self) -> Iterator[Path]:
        """Yield an empty folder; its files then join, or replace, those of the model all at once."""
        partial = partial_path(self.model)
        with write_errors(self.model):
            remove(partial)
            partial.mkdir(parents=True)
            try:
                yield partial
                add_missing(self.model, partial)
                write_checksums(partial)
                commit(partial, self.model)
            finally:
                remove(partial)
