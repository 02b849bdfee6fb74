"""What every recipe promises."""

import json
import math
import shutil

import pytest
import torch
import yaml

import vocable
from tests.contract.case import all_cases
from tests.support.commands import assert_close_runs, assert_same_run, assignments, curve, logged
from tests.support.ranks import train_on_two_ranks
from vocable.config import nest
from vocable.engine.stage import Rows
from vocable.ranks import Ranks
from vocable.training.resolving import resolve_settings

STEPS = 8
BASE = {"preset": "tiny", "train.steps": STEPS, "train.save_every": 2, "train.eval_every": 4, "train.keep": None}


class Subject:
    """A recipe, its data, and an unbroken run to compare with."""

    def __init__(self, case, data, folder):
        self.case, self.data, self.run = case, data, folder / "reference"
        self.settings = {**BASE, "train.device": "cpu", **case.settings}
        self.train(self.run)

    def train(self, out, more=None, **options):
        return vocable.train(
            self.case.recipe, data=self.data, out=out, settings=self.settings | (more or {}), **options
        )

    def copy_until(self, out, step):
        """The run as a kill would have left it, some time after the checkpoint at `step`."""
        shutil.copytree(self.run, out, ignore=shutil.ignore_patterns("model"))
        for checkpoint in (out / "checkpoints").iterdir():
            if int(checkpoint.name.removeprefix("step-")) > step:
                shutil.rmtree(checkpoint)


@pytest.fixture(scope="module", params=all_cases(), ids=lambda case: case.recipe + case.variant)
def subject(request, tmp_path_factory):
    return Subject(request.param, request.getfixturevalue(request.param.data), tmp_path_factory.mktemp("contract"))


def test_a_run_leaves_the_promised_files(subject):
    run = subject.run
    assert [step for step, _ in curve(run)] == list(range(1, STEPS + 1))
    assert yaml.safe_load((run / "config.yaml").read_text())["train"]["steps"] == STEPS
    assert list((run / "tensorboard").iterdir())
    for path in (run / "model" / "vocable.json", run / "checkpoints" / f"step-{STEPS:08}" / "state.json"):
        assert json.loads(path.read_text())["format_version"] == 2
    kinds = {path.suffix for path in (run / "model").rglob("*") if path.is_file()}
    assert ".safetensors" in kinds
    assert not kinds & {".bin", ".pt", ".pth", ".pkl", ".pyt"}


def test_the_saved_config_repeats_the_run(subject, tmp_path):
    vocable.train(subject.run / "config.yaml", out=tmp_path)
    assert_same_run(tmp_path, subject.run)


@pytest.mark.parametrize("step", [2, 6])
def test_a_resumed_run_equals_an_unbroken_one(subject, tmp_path, step):
    subject.copy_until(tmp_path / "run", step)
    subject.train(tmp_path / "run")
    assert_same_run(tmp_path / "run", subject.run)


def test_accumulation_equals_one_big_batch(subject, tmp_path):
    subject.train(tmp_path, {"train.tokens_per_batch": 1})
    assert_close_runs(tmp_path, subject.run)


@pytest.mark.models
@pytest.mark.parametrize("fixed_size", [False, True])
def test_packed_rows_equal_separate_ones(subject, tmp_path, fixed_size):
    recipe, settings = resolve_settings(subject.case.recipe, nest(subject.settings), data=str(subject.data))
    for stage in recipe.stages(settings, tmp_path, Ranks()):
        model, source = stage.build_model(True).eval(), stage.train[0]
        rows = sorted(range(min(6, len(source.costs))), key=lambda row: -source.costs[row])
        size = int(source.costs[rows].sum()) + 37 if fixed_size and not stage.padded else None
        together = stage.collate(Rows(source, rows, 0, 3, size))
        alone = [stage.collate(Rows(source, [row], 0, 3)) for row in rows]
        with torch.no_grad():
            sums, separate = model(**together.inputs), [model(**batch.inputs) for batch in alone]
        for term in stage.terms:
            assert together.counts[term] == pytest.approx(sum(batch.counts[term] for batch in alone))
            assert float(sums[term]) == pytest.approx(sum(float(part[term]) for part in separate), rel=1e-5)


def test_two_ranks_equal_one_and_runs_move_between_them(subject, tmp_path):
    def job(name, parallel):
        settings = subject.settings | {"train.parallel": parallel}
        return {"recipe": subject.case.recipe, "data": subject.data, "out": tmp_path / name, "settings": settings}

    subject.copy_until(tmp_path / "one-then-two", 2)
    train_on_two_ranks([job("ddp", "ddp"), job("fsdp", "fsdp"), job("one-then-two", "fsdp")])
    subject.train(tmp_path / "two-then-one", resume=tmp_path / "fsdp" / "checkpoints" / "step-00000002")
    for name in ("ddp", "fsdp", "one-then-two"):
        assert_close_runs(tmp_path / name, subject.run)
    torch.testing.assert_close(curve(tmp_path / "two-then-one"), curve(subject.run)[2:], rtol=2e-4, atol=2e-4)
    scores = [
        vocable.evaluate(run, subject.data, settings=subject.case.evaluate)["loss"]
        for run in (tmp_path / "fsdp", subject.run)
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_a_dry_run_trains_nothing_and_projects_the_time(subject, tmp_path, monkeypatch):
    monkeypatch.setattr("vocable.engine.dry_run._TIMING_SECONDS", 0.0)
    result = subject.train(tmp_path, dry_run=True)
    assert all(stage["projected_seconds"] > 0 and stage["peak_memory_bytes"] > 0 for stage in result["stages"].values())
    assert not {"checkpoints", "model", "metrics.jsonl", "config.yaml"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.models
def test_a_moved_model_generates_the_same_for_the_same_seed(subject, tmp_path, cli):
    shutil.copytree(subject.run / "model", tmp_path / "moved")
    flags = [word for name, value in subject.case.request.items() for word in (f"--{name}", value)]

    def generate(model, seed):
        path = tmp_path / f"out{subject.case.suffix}"
        outcome = cli("generate", model, *flags, "--seed", seed, "--out", path)
        assert outcome.code == 0, outcome.err
        return path.read_bytes()

    assert generate(subject.run, 1) == generate(tmp_path / "moved", 1) != generate(subject.run, 2)


def test_evaluation_is_repeatable_and_prints_one_object(subject, cli):
    command = ["evaluate", subject.run, "--data", subject.data, "--json", *assignments(subject.case.evaluate)]
    first = cli(*command).json
    assert math.isfinite(first["loss"])
    assert cli(*command).json == first


def test_int8_costs_little_or_is_refused_with_the_reason(subject, tmp_path, cli):
    flags = [word for name, value in subject.case.request.items() for word in (f"--{name}", value)]
    speaking = ["generate", subject.run, *flags, "--out", tmp_path / f"out{subject.case.suffix}"]
    scoring = ["evaluate", subject.run, "--data", subject.data, "--json", *assignments(subject.case.evaluate)]
    spoken, scored = (cli(*command, "--device", "cpu", "precision=int8") for command in (speaking, scoring))
    if subject.case.recipe not in ("csm", "orpheus", "qwen3-tts", "voxinstruct"):
        assert all(outcome.code == 2 and "decode step by step" in outcome.err for outcome in (spoken, scored))
        return
    assert spoken.code == 0, spoken.err
    assert scored.json["precision"] == "int8"
    assert 0 < abs(scored.json["loss"] - cli(*scoring, "--device", "cpu").json["loss"]) < 0.01


def test_it_memorizes_a_few_examples_through_the_command(subject, tmp_path, cli):
    settings = subject.settings | {"train.save_every": None} | subject.case.memorize
    outcome = cli("train", subject.case.recipe, "--data", subject.data, "--out", tmp_path, *assignments(settings))
    assert outcome.code == 0, outcome.err
    for stage in {line.get("stage") for line in logged(tmp_path)}:
        losses = [line["loss"] for line in logged(tmp_path) if line.get("stage") == stage]
        assert sum(losses[-3:]) < sum(losses[:3]) / 2
    if subject.case.check_memorized:
        subject.case.check_memorized(tmp_path)
