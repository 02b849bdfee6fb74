import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import vocable
from tests.recipes.voxinstruct import recorded
from tests.support.old_trainers import needs_old_trainers, run_reference
from tests.support.voxinstruct import SMALL

pytestmark = pytest.mark.models

STEP = SMALL | {"train.steps": 2, "train.lr": 0.002, "samples": 0}


@pytest.fixture(scope="module")
def from_scratch(upstream, parts, tmp_path_factory):
    """With no units, and an encoder over bytes."""
    run = tmp_path_factory.mktemp("scratch")
    settings = {
        "model.pad_text": True,
        "model.max_text_tokens": 48,
        "codec": "encodec",
        "codec_path": parts / "encodec",
    }
    vocable.train("voxinstruct", data=upstream / "data", out=run, settings=STEP | settings)
    return run


@pytest.fixture(scope="module")
def fine_tuned(upstream, tmp_path_factory):
    run = tmp_path_factory.mktemp("fine-tuned")
    settings = STEP | {"model.base": upstream / "pretrained"}
    vocable.train("voxinstruct", data=upstream / "data", out=run, settings=settings)
    return run


@pytest.mark.parametrize("stage", ["ar", "nar"])
def test_an_export_has_the_names_shapes_and_settings_that_upstream_saved(upstream, tmp_path, stage):
    vocable.export(upstream / "pretrained", out=tmp_path)
    ours = torch.load(tmp_path / f"{stage}.pyt", weights_only=True)["model"]
    theirs = recorded.read_checkpoint(upstream, stage)["model"]
    assert ours.keys() == theirs.keys()
    unused = ("model.embed_tokens.weight", "model.model.embed_tokens.weight")
    for name, tensor in theirs.items():
        assert ".lora_" in name or ours[name].shape == tensor.shape
        assert ".lora_" in name or ".base_layer." in name or name in unused or torch.equal(ours[name], tensor)
    settings, saved = (
        yaml.safe_load((folder / f"train_{stage}.yaml").read_text())["hparams"]
        for folder in (tmp_path, upstream / "pretrained")
    )
    assert {key for key in settings if settings[key] != saved[key]} == {"mt5_path", "lora_r"}


def test_vocable_speaks_an_export_as_it_does_the_run(from_scratch, tmp_path, tmp_path_factory):
    assert vocable.export(from_scratch, out=tmp_path)["logit_difference"] < 1e-5
    request = {"instruction": '"Tea?"', "seed": 0, "max_seconds": 0.05}
    exported, trained = (vocable.generate(model, **request) for model in (tmp_path, from_scratch))
    np.testing.assert_array_equal(exported.audio, trained.audio)
    tensors = torch.load(tmp_path / "nar.pyt", weights_only=True)["model"]
    assert not any(tensors[f"all_embed_tokens.{codebook}.weight"][0].any() for codebook in range(8))
    local = tmp_path_factory.getbasetemp().name.encode()
    assert not any(local in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_one_stage_exports_in_bf16(upstream, tmp_path, capsys):
    source = shutil.copytree(upstream / "pretrained", tmp_path / "one", ignore=shutil.ignore_patterns("nar*"))
    vocable.export(source, out=tmp_path / "out", dtype="bf16")
    assert "no nar stage" in capsys.readouterr().err
    tensors = torch.load(tmp_path / "out" / "ar.pyt", weights_only=True)["model"]
    assert {tensor.dtype for tensor in tensors.values()} == {torch.bfloat16}


def test_a_model_that_upstream_cannot_build_is_refused_with_what_it_lacks(small_run, from_scratch, tmp_path):
    with pytest.raises(vocable.UserError, match=r"with model\.pad_text=true and codec=encodec\. "):
        vocable.export(small_run, out=tmp_path / "out")
    config = Path(shutil.copytree(from_scratch / "model", tmp_path / "model"), "config.json")
    shapes = json.loads(config.read_text())
    shapes["stack"]["rope"]["rope_theta"] = 5e5
    config.write_text(json.dumps(shapes))
    with pytest.raises(vocable.UserError, match="norm_eps and rope"):
        vocable.export(config.parent, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@needs_old_trainers
@pytest.mark.parametrize("run", ["fine_tuned", "from_scratch"])
def test_upstreams_code_makes_of_an_export_what_we_make_of_the_run(run, request, upstream, tmp_path):
    run, metadata = request.getfixturevalue(run), upstream / "data" / "metadata.json"
    vocable.export(run, out=tmp_path / "export")
    run_reference("voxinstruct", tmp_path / "export", metadata, tmp_path / "theirs.npz")
    comparison = recorded.Comparison(run, metadata, tmp_path / "theirs.npz", tmp_path / "store")
    for check in recorded.CHECKS:
        getattr(comparison, check)()
