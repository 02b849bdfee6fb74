"""A fine-tune knows its base by content, and any checkpoint is a model."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vocable
from tests.contract.case import all_cases
from tests.support.commands import assert_same_run, curve
from tests.support.toy import tree
from vocable import UserError
from vocable.api.generation import opened

PLAIN = {"preset": "tiny", "samples": 0, "train.tokens_per_step": 60, "train.schedule": "constant"}
PLAIN |= {"train.warmup_steps": 0, "train.steps": 2, "train.eval_every": 2}


def weights_in(folder):
    files = sorted(Path(folder).rglob("*.safetensors"))
    return {f"{path.relative_to(folder)}:{name}": item for path in files for name, item in load_file(path).items()}


@pytest.mark.parametrize("has_digest", [True, False])
def test_lora_resumes_after_its_project_is_renamed_and_its_base_extended(
    speech_runs, tones_store, tmp_path, has_digest
):
    def lora(project, name, steps, base="base"):
        settings = PLAIN | {"model.base": project / base, "lora.rank": 2, "train.steps": steps}
        vocable.train("csm", data=tones_store, out=project / name, settings=settings)
        return project / name

    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(speech_runs("csm"), old / "base")
    lora(old, "unbroken", 4), lora(old, "lora", 2)
    for path in () if has_digest else [old / "lora" / "run.json", *(old / "lora").glob("checkpoints/*/state.json")]:
        path.write_text(
            json.dumps({key: item for key, item in json.loads(path.read_text()).items() if key != "origin"})
        )
    at_two = weights_in(old / "lora" / "model")
    old.rename(new)
    vocable.train("csm", data=tones_store, out=new / "base", settings={"train.steps": 4})
    with opened(str(new / "lora" / "checkpoints" / "step-00000002")) as model:
        torch.testing.assert_close(weights_in(model), at_two, rtol=0, atol=0)
    assert_same_run(lora(new, "lora", 4), new / "unbroken")
    shutil.copytree(new / "base" / "model", new / "other")
    with pytest.raises(UserError, match=r"model\.base: was"):
        lora(new, "lora", 6, "other")


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.recipe)
def test_a_checkpoint_is_the_model_of_its_step_even_if_it_holds_none(case, request, tmp_path):
    settings = case.settings | {
        key: item for key, item in PLAIN.items() if key not in ("samples", "train.tokens_per_step")
    }
    data, run = request.getfixturevalue(case.data), tmp_path / "run"
    vocable.train(case.recipe, data=data, out=run, settings=settings | {"train.select": None, "train.keep": None})
    expected, checkpoint = weights_in(run / "model"), max((run / "checkpoints").iterdir())
    alone = shutil.copytree(checkpoint, tmp_path / "alone")
    loaded, maps = vocable.load(alone, device="cpu"), Path("/proc/self/maps")
    assert loaded.generate(**case.request, seed=0).summary()
    assert not maps.exists() or str(alone) not in maps.read_text()  # Copying over a mapped file would be a SIGBUS.
    with opened(str(alone)) as model:
        torch.testing.assert_close(weights_in(model), expected, rtol=0, atol=0)

    shutil.rmtree(checkpoint / "model")  # As the first release wrote it.
    before = tree(run)
    with opened(str(checkpoint)) as model:
        torch.testing.assert_close(weights_in(model), expected, rtol=0, atol=0)
    assert tree(run) == before and not Path(model).exists()


def test_an_early_lora_checkpoint_is_the_model_of_its_step_after_the_audio_is_gone(speech_runs, tones, tmp_path):
    data = shutil.copytree(tones.parent, tmp_path / "data") / tones.name
    settings = PLAIN | {"model.base": speech_runs("orpheus"), "lora.rank": 2, "train.steps": 4, "train.lr": 0.01}
    vocable.train("orpheus", data=data, out=tmp_path / "run", settings=settings)
    vocable.train("orpheus", data=data, out=tmp_path / "short", settings=settings | {"train.steps": 2})
    shutil.rmtree(data.parent)
    checkpoint = tmp_path / "run" / "checkpoints" / "step-00000002"
    assert not (checkpoint / "model").exists() and curve(tmp_path / "short") == curve(tmp_path / "run")[:2]
    with opened(str(checkpoint)) as model:
        torch.testing.assert_close(weights_in(model), weights_in(tmp_path / "short" / "model"), rtol=0, atol=0)
    shutil.rmtree(tmp_path / "run" / "store")
    with pytest.raises(UserError, match="needs its run's data"):
        vocable.load(checkpoint)
