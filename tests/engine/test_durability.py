import errno
import json
import os
import random
import shutil
import signal
import time

import pytest
import torch

from tests.support.commands import assert_same_run, curve, model_weights
from tests.support.processes import start_process
from tests.support.toy import RECIPES, REGISTRATION, Toy, ToyModel, at_step
from vocable import RunError, UserError
from vocable.engine import checkpoint
from vocable.engine.run.folder import RunFolder
from vocable.engine.step import Trainer

DROPOUT = {"model.dropout": 0.2}


def snapshot(run):
    return {path: path.read_bytes() for name in ("checkpoints", "model") for path in (run / name).rglob("*.*")}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops_and_the_same_command_goes_on(toy, monkeypatch, number):
    at_step(monkeypatch, 5, lambda _: signal.raise_signal(number))
    run = toy("run", DROPOUT)
    assert (toy.result["finished"], toy.result["step"]) == (False, 6)
    assert (run / "checkpoints" / "step-00000006").is_dir()
    assert_same_run(toy("run", DROPOUT), toy("unbroken", DROPOUT))


KILLED = {"model.dropout": 0.2, "model.stages": 2, "train.steps": 60, "train.save_every": 2, "train.keep": 2}


def train_until_killed(root, in_save):
    RECIPES.update(REGISTRATION)
    if in_save:
        real, calls = checkpoint.write_tensors, iter(range(3))

        def write_half(path, tensors):
            real(path, tensors)
            if next(calls) == 2:
                os.truncate(path, path.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)

        checkpoint.write_tensors = write_half
    Toy(root)("run", KILLED)


def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(toy):
    moments, metrics, kills = random.Random(0), toy.root / "run" / "metrics.jsonl", 0

    def lines():
        return metrics.read_text().count("\n") if metrics.exists() else 0

    for attempt in range(8):
        goal = lines() + moments.randint(1, 6)
        process = start_process(train_until_killed, toy.root, attempt % 4 == 0)
        while process.is_alive() and (attempt % 4 == 0 or lines() < goal):
            time.sleep(0.001)
        time.sleep(moments.random() * 0.01)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
    assert kills >= 2
    assert_same_run(toy("run", KILLED), toy("unbroken", KILLED))
    assert not (toy.root / "run" / "set-aside").exists()


def test_a_finished_run_only_reports_and_a_larger_budget_extends_it(toy, monkeypatch):
    settings = {"schedule": "constant", "warmup_steps": 2}
    run = toy("run", DROPOUT, steps=8, **settings)
    result, before = toy.result, snapshot(run)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "__init__", None)
        toy("run", DROPOUT, steps=8, **settings)
    assert (toy.result, snapshot(run)) == (result, before)
    assert_same_run(toy("run", DROPOUT, steps=16, **settings), toy("unbroken", DROPOUT, steps=16, **settings))
    with pytest.raises(UserError, match="already taken 16 steps"):
        toy("run", DROPOUT, steps=8, **settings)


def test_changes_that_would_alter_the_run_are_named_and_refused(toy):
    run = toy("run")
    config = (run / "config.yaml").read_text()
    with pytest.raises(UserError, match=r"train.seed: was 0, now 1\n  train.lr: was 0.05, now 0.1\n"):
        toy("run", lr=0.1, seed=1, eval_every=3, steps=20)
    toy.data.write_text(toy.data.read_text() + "\n3")
    with pytest.raises(UserError, match=r"The data \(main\) is not what"):
        toy("run", steps=20)
    assert (run / "config.yaml").read_text() == config


def test_resuming_from_a_chosen_checkpoint_keeps_the_later_ones_aside(toy):
    run, reference = toy("run", DROPOUT), toy("unbroken", DROPOUT)
    assert_same_run(toy("run", DROPOUT, resume="step-00000004"), reference)
    kept = {path.name for path in (run / "set-aside" / "superseded-1").iterdir()}
    assert kept == {"step-00000008", "step-00000012", "metrics.jsonl"}
    fork = toy("fork", DROPOUT, resume=run / "checkpoints" / "step-00000008")
    assert curve(fork) == curve(reference)[8:]
    with pytest.raises(UserError, match="step-00000004, step-00000008, step-00000012"):
        toy("run", DROPOUT, resume="step-7")


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "missing", "state"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(toy, capsys, damage):
    newest = toy("run", DROPOUT) / "checkpoints" / "step-00000012"
    path = newest / ("state.json" if damage == "state" else "rank-00000.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]) if damage == "flipped bit" else content[:50])
    if damage == "missing":
        path.unlink()
    capsys.readouterr()
    run = toy("run", DROPOUT)
    messages = capsys.readouterr().err
    assert "Falling back" in messages and "Resuming at step 8" in messages
    assert_same_run(run, toy("unbroken", DROPOUT))


def test_a_checkpoint_of_a_later_format_is_not_taken_for_a_damaged_one(toy):
    path = toy("run") / "checkpoints" / "step-00000012" / "state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="Upgrade Vocable"):
        toy("run")
    assert path.exists()


def test_a_model_is_not_replaced_once_its_checkpoints_are_deleted(toy):
    run = toy("run")
    result = toy.result
    shutil.rmtree(run / "checkpoints")
    before = snapshot(run), curve(run)
    toy("run")
    assert toy.result == result
    for change in ({"steps": 20}, {"lr": 0.1}):
        with pytest.raises(UserError, match="another --out"):
            toy("run", **change)
    assert (snapshot(run), curve(run)) == before


def test_a_full_disk_harms_no_saved_state(toy, monkeypatch):
    settings = {"schedule": "constant", "warmup_steps": 0, "keep": 1, "steps": 12}
    run = toy("run", **{**settings, "steps": 4})
    before = snapshot(run)

    def write_some(path, tensors):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"No space left.*\n.*Free some disk space"):
        patch.setattr(checkpoint, "write_tensors", write_some)
        toy("run", **settings)
    assert snapshot(run) == before
    assert_same_run(toy("run", **settings), toy("unbroken", **settings))


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(toy, monkeypatch):
    at_step(monkeypatch, 8, lambda trainer: trainer.model.gain.data.fill_(torch.nan))
    with pytest.raises(RunError, match="not finite at step 8"):
        toy("run")
    assert [path.name for path in (toy.root / "run" / "checkpoints").iterdir()] == ["step-00000004"]
    assert all(weight.isfinite().all() for weight in model_weights(toy("run")).values())


def test_a_second_process_is_turned_away(toy):
    run = toy("run", steps=4)
    before = snapshot(run)
    with RunFolder(run).claimed(), pytest.raises(UserError, match="Another process is training"):
        toy("run")
    assert snapshot(run) == before


def test_a_folder_of_someone_elses_files_is_not_overwritten(toy):
    (toy.root / "mine" / "model").mkdir(parents=True)
    with pytest.raises(UserError, match="is not a run"):
        toy("mine")


def test_running_out_of_memory_names_settings_that_fit(toy, monkeypatch):
    real = ToyModel.forward

    def forward(self, tokens, **rest):
        if len(tokens) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, tokens, **rest)

    monkeypatch.setattr(ToyModel, "forward", forward)
    with pytest.raises(RunError, match=r"train.tokens_per_batch=20 .*\n.*activation_checkpointing=true"):
        toy("run")
    assert len(curve(toy("run", tokens_per_batch=20))) == 12


def test_a_later_stages_checkpoint_is_refused_without_the_earlier_stages(toy):
    run = toy("run", {"model.stages": 2}, steps=8, save_every=2, keep=None)
    alone = shutil.copytree(run / "checkpoints" / "step-00000006", toy.root / "step-00000006")
    with pytest.raises(UserError, match=r"Keep these together: .*step-00000004"):
        toy("other", {"model.stages": 2}, steps=8, resume=alone)
