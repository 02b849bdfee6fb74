import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import vocable
from tests.recipes.voxinstruct import recorded
from tests.support.commands import curve, logged
from tests.support.migration import assert_has, idle_keys, saved_steps
from tests.support.voxinstruct import write_metadata

HPARAMS = {
    **{"name": "mine", "opt_type": "AdamW", "learning_rate": 0.02, "warmup_step": 4, "weight_decay": 0.05},
    **{"max_step": 9, "ckpt_step": 4, "log_step": 10, "val_step": 3, "max_grad_norm": None},
    **{"batch_size": 1, "grad_accum_every": 2, "num_workers": 4},
    **{"lang_num": 2, "lang_mapping": {"en": 0, "zh": 1}, "bos_id": 1527, "eos_id": 1528},
    **{"st_token_num": 500, "at_token_num": 1024, "at_res_num": 8, "without_st": False},
    **{"text_free_g_ratio": 0.2, "description_free_g_ratio": 0.3},
    **{"train_path": ["a/metadata.json", "b/metadata.json"], "val_path": ["b/metadata.json"]},
    **{"mt5_path": "parts/mt5", "hubert_path": "parts/hubert", "encodec_path": "parts/encodec", "vocos_path": "vocos"},
    **{"mt5_out_dim": 16, "apply_lora": True, "lora_r": 2, "lora_alpha": 4, "max_text_len": 100, "max_len": 200},
    **{"num_layers": 1, "num_heads": 2, "hidden_dim": 16, "num_attn_head_dim": 64, "ffn_inner_dim": 24},
    **{"ffn_act_func": "silu", "attn_dropout_p": 0.1},
}
AR, NAR = {"st_free_g_ratio": 0.4}, {"at_free_g_ratio": 0.5, "mask_strategy": "full"}


@pytest.fixture(autouse=True)
def project(parts, in_tmp_path):
    shutil.copytree(parts, "parts")
    with Path("parts/hubert/hubert_base_ls960_L9_km500.bin").open("wb") as file:
        np.save(file, np.random.default_rng(0).normal(size=(500, 16)))
    write_metadata(Path("a"), 6)
    write_metadata(Path("b"), 3)
    for name, own in (("ar", AR), ("nar", NAR)):
        Path(f"train_{name}.yaml").write_text(yaml.dump({"hparams": HPARAMS | own}))


def upstream_weights():
    """Those of the ar stage, whose tokenizer takes the place of the project's."""
    root = recorded.unpack(Path("upstream"))
    shutil.copy(root / "pretrained/mt5/tokenizer.json", "parts/mt5")
    return recorded.read_checkpoint(root, "ar")["model"]


def test_each_stages_keys_take_effect_or_are_named(translated, refused):
    settings, printed = translated("-c train_ar.yaml --save_path run")
    expected = {"stage": "ar", "drop.ar_text": 0.2, "drop.units": 0.4, "drop.description": 0.3, "lora.alpha": 4}
    expected |= {"train.max_grad_norm": None, "train.weight_decay": 0.05, "model.attention_dropout": 0.1}
    assert_has(settings, expected | {"data.mix.file2.weight": 0.5})
    assert settings["model.pad_text"] and settings["units.centroids"].endswith("km500.bin")
    idle = "name opt_type log_step num_workers lang_num lang_mapping.en lang_mapping.zh bos_id eos_id at_token_num"
    assert idle_keys(printed) == {*idle.split(), "mt5_out_dim", "num_attn_head_dim", "vocos_path"}
    settings, printed = translated("train_nar.yaml --out run hparams.val_step=-1 without_st=true apply_lora=False")
    expected = {"stage": "nar", "drop.nar_text": 0.2, "drop.prompt": 0.5, "mask.schedule": "full", "lora.rank": None}
    assert_has(settings, expected | {"data.valid": None, "units.base": None})
    assert {"val_path", "lora_r", "hubert_path"} < idle_keys(printed)
    assert "ffn_act_func is gelu" in refused("train_ar.yaml --out run ffn_act_func=gelu")
    assert "c.json is missing" in refused("train_ar.yaml --out run train_path=[a/metadata.json,c.json]")


def test_a_run_that_began_without_padded_text_resumes_without_it(translated):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("recipe: voxinstruct\n")
    assert not translated("-c train_ar.yaml --save_path run")[0]["model.pad_text"]


def test_the_two_configs_train_a_model_that_speaks(train):
    train("voxinstruct -c train_ar.yaml --save_path ar samples=0")
    run = Path("ar")
    rates = [0.02 * min(step**-0.5, step * 4**-1.5) for step in range(1, 10)]
    assert [lr for _, lr in curve(run, "lr")] == pytest.approx(rates)
    assert [line["source"] for line in logged(run)].count("file2") == 3
    losses = dict(curve(run, "valid/loss"))
    assert list(losses) == [3, 6, 9] and losses[9] < losses[3] and {4, 8, 9} <= set(saved_steps(run))
    shapes = json.loads((run / "model/config.json").read_text())
    assert (shapes["stack"]["width"], shapes["max_text_tokens"], shapes["max_positions"]) == (16, 100, 200)
    train("-c train_ar.yaml --save_path again --restore_path ar/checkpoints/step-00000008 samples=0")
    assert curve(Path("again")) == curve(run)[8:]
    train("-c train_nar.yaml --save_path both model.base=ar samples=0 max_step=2")
    assert vocable.export("both", out="export")["format"] == "voxinstruct"
    assert (
        vocable.generate("both", instruction='"Hi"', max_seconds=0.1, nar_passes=1, device="cpu").sample_rate == 24000
    )


def test_a_pyt_checkpoint_goes_on_from_its_step(train, refused):
    Path("parts/checkpoints").mkdir()
    shutil.copy("train_ar.yaml", "parts/config.yaml")
    weights = upstream_weights()
    for steps in (7, 8):
        torch.save({"model": weights, "steps": steps}, f"parts/checkpoints/{steps}_ckpt.pyt")
    restore = "--save_path run --restore_path parts/checkpoints/7_ckpt.pyt samples=0"
    assert "it holds the ar stage" in refused(f"-c train_nar.yaml {restore}")
    assert "num_layers" in idle_keys(train(f"-c train_ar.yaml {restore}").err)
    assert dict(curve(Path("run"), "lr")) == pytest.approx({8: 0.02 * 8**-0.5, 9: 0.02 / 3})
    assert json.loads(Path("run/model/config.json").read_text())["stack"]["layers"] == 2


def test_a_run_that_is_restored_past_a_million_steps_has_the_doubled_rate(translated):
    Path("parts/checkpoints").mkdir()
    shutil.copy("train_ar.yaml", "parts/config.yaml")
    weights = upstream_weights()
    torch.save({"model": weights, "steps": 1_800_000}, "parts/checkpoints/late.pyt")
    command = "-c train_ar.yaml --save_path run --restore_path parts/checkpoints/late.pyt"
    settings, printed = translated(f"{command} max_step=2500000")
    assert settings["train.lr"] == pytest.approx(2 * 0.02 / 4**0.5) and "at step 2,000,000" in printed
