import io
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from vocable.config import parse_assignments
from vocable.recipes import RECIPES
from vocable.training.resolving import resolve_settings


def test_help_and_settings_load_no_torch():
    script = (
        "import sys; from vocable.cli.main import application; from vocable.recipes import RECIPES, get_recipe;"
        "list(map(get_recipe, RECIPES)); application([])(['--help'], standalone_mode=False);"
        "sys.exit('torch' in sys.modules)"
    )
    assert (
        "generate" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def test_precedence_is_defaults_preset_file_command_line(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text("recipe: csm\npreset: tiny\ntrain:\n  lr: 3e-4\n  seed: 5\n  steps: 9\nlora:\n")
    _, settings = resolve_settings(str(path), parse_assignments(["train.seed=6", "train.max_grad_norm=null"]))
    train = settings.train
    assert (train.schedule, train.tokens_per_step, train.lr, train.seed) == ("cosine", 512, 3e-4, 6)
    assert (train.steps, train.epochs, train.max_grad_norm) == (9, None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["csn"], "neither a recipe"),
        (["csm", "preset=huge"], "Choose from: tiny"),
        (["csm", "train.stepz=3"], "Unknown setting train.stepz. Did you mean train.steps?"),
        (["csm", "lr=3"], "Did you mean train.lr?"),
        (["csm", "train.steps=many"], "Setting train.steps='many'"),
        (["csm", "train.lr=nan"], "finite"),
        (["csm", "tiny"], "key=value"),
        (["csm", "preset=tiny", "model.backbone.heads=5"], "multiple of twice the heads"),
        (["csm", "preset=tiny", "model.backbone.head_width=7"], "multiple of 2"),
        (["csm", "preset=tiny", "model.backbone.rope.rope_type=lama3"], "model.backbone.rope"),
        (["orpheus", "preset=tiny", "model.backbone.rope.rope_type=llama3"], "model.backbone.rope"),
        (["csm", "preset=tiny", "lora.rank=2"], "LoRA adapts a trained model"),
        (["csm", "codec=builtin"], "add preset=tiny"),
        (["csm", "--nproc", "0"], "at least 1"),
    ],
)
def test_a_mistake_exits_2_with_a_message(cli, tones, tmp_path, arguments, message):
    outcome = cli("train", *arguments, "--data", tones, "--out", tmp_path)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("recipe", "setting", "named"),
    [
        ("csm", "model.backbone.layers=2", "model.backbone"),
        ("orpheus", "model.max_positions=999", "model.max_positions"),
        ("voxinstruct", "units.count=7", "units"),
    ],
)
def test_a_setting_that_the_base_overrules_is_named(cli, speech_runs, tmp_path, recipe, setting, named):
    (tmp_path / "empty.jsonl").touch()
    command = ["train", recipe, "--data", tmp_path / "empty.jsonl", "--out", tmp_path / "run"]
    base = f"model.base={speech_runs(recipe)}"
    assert f"brings its own: {named}." in cli(*command, base, setting).err
    assert "No effect" not in cli(*command, base).err + cli(*command, "preset=tiny", setting).err


@pytest.mark.parametrize("recipe", ["csm", "orpheus"])
def test_lora_without_its_extra_is_refused_before_any_work(cli, tones, tmp_path, monkeypatch, no_hub, recipe):
    monkeypatch.setitem(sys.modules, "peft", None)
    outcome = cli("train", recipe, "--data", tones, "--out", tmp_path, "lora.rank=2")
    assert outcome.code == 2 and "'lora' extra" in outcome.err and not (tmp_path / "store").exists()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_store_is_not_prepared_again(cli, tones_store, tmp_path, recipe):
    outcome = cli("prepare", recipe, tones_store, "--out", tmp_path)
    assert outcome.code == 2 and "is a store already" in outcome.err


def test_on_windows_a_pipe_gets_utf_8(cli, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    windows = {"platform": "win32", "stderr": pipe, "argv": ["vocable", "settings", "голос"]}
    monkeypatch.setattr("vocable.cli.main.sys", SimpleNamespace(**vars(sys) | windows))
    assert cli("settings", "голос").code == 2 and "голос" in pipe.buffer.getvalue().decode()


@pytest.mark.parametrize("word", ["*", "$PATH"])
def test_on_windows_a_word_is_not_expanded_as_a_pattern_or_a_variable(cli, monkeypatch, word):
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert word in cli("settings", word).err
