"""Checking a sweep's runs, then training and scoring those that are left."""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from vocable.config import Overrides, flatten, plain
from vocable.console import note, warn
from vocable.data.locate import local_data, locate
from vocable.data.sources import find_store
from vocable.engine.run.folder import RunFolder
from vocable.engine.run.signals import stop_requests
from vocable.errors import UserError
from vocable.files import read_metadata, write_metadata
from vocable.recipes.base import Recipe
from vocable.reporting.sweep import FAILED, FINISHED, SweepRun, write_sweep
from vocable.sweeps.folder import ASKED_FILE, TEST_FILE, Identity, SweepFolder, differing, is_same
from vocable.sweeps.worker import Worker
from vocable.training.resolving import resolve_settings
from vocable.training.start import Request

TEST = "test"
"""Before the settings of `evaluate`, and before its scores."""


@dataclass(frozen=True)
class Combination:
    labels: dict[str, str]
    """The values of the settings that vary."""
    request: Request

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.labels.items()) or "the only run"


@dataclass(frozen=True)
class Test:
    """What each model is scored on."""

    data: str
    settings: Overrides


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_absolute, value))
    is_path = isinstance(value, str) and local_data(value)[0] is not None
    return os.path.abspath(os.path.expanduser(value)) if is_path else value


def _numbers(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in result.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif type(value) in (int, float):
            yield prefix + name, value


class _Member:
    """One run of the sweep."""

    def __init__(self, combination: Combination, test: Test | None, folder: SweepFolder) -> None:
        request = combination.request
        self.combination, self.test = combination, test
        self.recipe: Recipe
        self.recipe, self.settings = resolve_settings(
            request.source, request.overrides, data=request.data, valid=request.valid
        )
        data = self.settings.data
        if data.train is None:
            raise UserError("No data to train on. Give it with --data.")
        for name in filter(None, (data.train, data.valid, test.data if test else None)):
            locate(find_store(name))
        self.identity: Identity = folder.identity(self.settings)
        self._scored_on: dict[str, Any] = {}
        if test:
            try:
                self.recipe.check_evaluation(test.data, test.settings, None, overwrite=False)
            except UserError as error:
                raise UserError(f"In the settings after `{TEST}.`: {error}") from None
            described = {"data": test.data, **flatten(test.settings)}
            self._scored_on = folder.by_content({key: _absolute(value) for key, value in described.items()})
        self.run = RunFolder(folder.runs)
        self.failure: Mapping[str, Any] = {}

    def _is_trained(self) -> bool:
        return self.run.exists() and self.run.record()["finished"] and self.run.has_model()

    def _test_inputs(self) -> Any:
        steps = [[stage["steps"], stage["model_step"]] for stage in self.run.record()["stages"].values()]
        return json.loads(json.dumps({"settings": self._scored_on, "steps": steps}, default=str))

    def _test_result(self) -> dict[str, Any] | None:
        """None if the test is still to be done."""
        if self.test is None:
            return {}
        with suppress(UserError):
            saved = read_metadata(self.run.path / TEST_FILE)
            if is_same(self._test_inputs(), saved["inputs"]):
                return saved["result"]
        return None

    def is_done(self) -> bool:
        return self._is_trained() and self._test_result() is not None

    def _ask(self, worker: Worker, job: Mapping[str, Any], stop: threading.Event) -> dict[str, Any] | None:
        reply = worker.do(job, stop)
        if "error" in reply and not stop.is_set():
            self.failure = reply
            warn(f"{self.run.path} has failed. {reply['error']}")
        return reply.get("result")

    def finish(self, worker: Worker, processes: int, stop: threading.Event) -> None:
        path = self.run.path
        if not self._is_trained():
            write_metadata(path / ASKED_FILE, {"settings": self.identity})
            request = asdict(replace(self.combination.request, out=os.fspath(path)))
            result = self._ask(worker, {"request": request, "processes": processes}, stop)
            if list(path.iterdir()) == [path / ASKED_FILE]:
                (path / ASKED_FILE).unlink()
                path.rmdir()
            if result is None:
                return
            if not result["finished"]:
                stop.set()
        if self.test and not stop.is_set():
            job = {"model": os.fspath(path), "device": self.settings.train.device, **asdict(self.test)}
            if (result := self._ask(worker, job, stop)) is not None:
                write_metadata(path / TEST_FILE, {"inputs": self._test_inputs(), "result": result})

    def row(self) -> SweepRun:
        labels, error = self.combination.labels, self.failure.get("error", "")
        if not self.is_done() or error:
            status = FAILED if error else "stopped" if self.run.has_trained() else "waiting"
            return SweepRun(self.run.path, labels, status, error)
        scores = dict(_numbers(self._test_result() or {}))
        patterns = self.recipe.main_scores
        main = [name for name, value in scores.items() if "/" not in name and isinstance(value, float)]
        main = [name for pattern in patterns for name in scores if fnmatchcase(name, pattern)] or main
        named = {f"{TEST}/{name}": value for name, value in scores.items()}
        return SweepRun.read(self.run.path, labels, named, [f"{TEST}/{name}" for name in main])


def _check_distinct(members: Sequence[_Member]) -> None:
    varied = list(map(plain, members[0].combination.labels))
    for number, member in enumerate(members):
        for other in members[:number]:
            if not differing(member.identity, other.identity, varied):
                raise UserError(
                    f"These two would be the same run: {other.combination}, and {member.combination}. Give each value "
                    "once, and leave out --data if data.train varies."
                )
    repositories = [repo for member in members if (repo := member.settings.train.push.repo)]
    if len(set(repositories)) < len(repositories):
        raise UserError(
            f"Each run would replace the last in {repositories[0]}. Leave train.push.repo out, and push the run that "
            "you choose with `vocable export --push`."
        )


def run_sweep(combinations: Sequence[Combination], out: Path, test: Test | None, processes: int) -> dict[str, Any]:
    if processes < 1:
        raise UserError(f"--nproc is {processes}; it must be at least 1.")
    if "WORLD_SIZE" in os.environ:
        raise UserError("A sweep starts processes itself. Run it without torchrun, and give --nproc.")
    folder = SweepFolder(out)
    members = [_Member(combination, test, folder) for combination in combinations]
    _check_distinct(members)
    with folder.claimed(), closing(Worker()) as worker, stop_requests(announce=False) as stop:
        paths = folder.place([item.identity for item in members], [item.labels for item in combinations])
        for member, path in zip(members, paths, strict=True):
            member.run = RunFolder(path)
        rows = [member.row() for member in members]
        if done := sum(row.status == FINISHED for row in rows):
            note(f"{done} of the {len(rows)} runs are finished already.")
        for number, member in enumerate(members):
            if rows[number].status != FINISHED and not stop.is_set():
                note(f"\nRun {number + 1} of {len(members)}, in {member.run.path}: {member.combination}")
                member.finish(worker, processes, stop)
                rows[number] = member.row()
                if rows[number].status == FINISHED:
                    write_sweep(out, rows)
        if all(member.failure.get("mistake") and not member.run.has_trained() for member in members):
            raise UserError(f"No run could start. {members[0].failure['error']}")
        if stopped := any(row.status not in (FINISHED, FAILED) for row in rows):
            note("The sweep has stopped. Run the same command again to resume.")
        failed = [row.path.name for row in rows if row.status == FAILED]
        return {"finished": not stopped, "failed": failed, **write_sweep(out, rows)}
