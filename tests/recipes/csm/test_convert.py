import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import vocable
from tests.recipes.csm import published_models as models
from tests.support.commands import curve
from vocable import UserError
from vocable.recipes.csm.saved_model import ModelFolder
from vocable.tts.depth import pack

pytestmark = pytest.mark.models

WRITERS = [models.write_transformers_layout, models.write_csm_hf_layout, models.write_sesame_layout]
QUICK = {"train.steps": 2, "train.tokens_per_step": 60, "samples": 0, "train.device": "cpu"}


def edit_weights(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("write", [models.write_transformers_layout, models.write_sesame_layout])
@torch.no_grad()
def test_transformers_and_sesames_layouts_load_to_transformers_logits(reference, tmp_path, write):
    model, row = (
        ModelFolder(str(write(reference, tmp_path))).load_model(),
        models.conversation(0, (6, False), (40, True)),
    )
    inputs, theirs = pack([row], None, 1.0).inputs, models.reference_output(reference, [row])
    embeddings = model.embed(inputs["text"], inputs["codes"], inputs["is_audio"])
    hidden = model.run_backbone(embeddings[None], inputs["packing"].positions)[0]
    depth = model.decoder_states(hidden[inputs["frames"] - 1], inputs["codes"][inputs["frames"]]) @ model.audio_head
    torch.testing.assert_close(model.codebook0_head(hidden), theirs.logits[0], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(depth.transpose(0, 1), theirs.depth_decoder_logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("write", WRITERS)
def test_a_missing_or_unexpected_weight_is_an_error(reference, tmp_path, write):
    write(reference, tmp_path)
    edit_weights(
        tmp_path, lambda tensors: tensors.update(extra=tensors.pop(next(n for n in tensors if "project" in n)))
    )
    with pytest.raises(UserError, match=r"1 missing: projection\.weight\n1 unexpected: extra"):
        ModelFolder(str(tmp_path)).load_model()


@pytest.mark.parametrize("kept", [(0,), (1,), (0, 1)])
def test_the_tied_audio_table_is_found_under_either_name(reference, published, tmp_path, kept):
    table = reference.state_dict()[models.AUDIO_TABLES[0]]

    def rename(tensors):
        for name in models.AUDIO_TABLES:
            tensors.pop(name, None)
        tensors.update({models.AUDIO_TABLES[index]: table.clone() for index in kept})

    edit_weights(shutil.copytree(published, tmp_path / "copy"), rename)
    assert torch.equal(ModelFolder(str(tmp_path / "copy")).load_model().audio_embeddings.weight, table)


def test_a_folder_with_two_layouts_and_shards_loads(reference, published, tmp_path):
    reference.save_pretrained(tmp_path, max_shard_size="1MB")
    (tmp_path / "model.safetensors.index.json").rename(tmp_path / "transformers.safetensors.index.json")
    (tmp_path / "model.safetensors").write_text("another layout's")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps({**config, "transformers_weights": "transformers.safetensors.index.json"})
    )
    sharded, whole = (ModelFolder(str(folder)).load_model().state_dict() for folder in (tmp_path, published))
    torch.testing.assert_close(sharded, whole, rtol=0, atol=0)


def test_half_precision_files_give_fp32_master_weights(reference, tmp_path):
    model = ModelFolder(str(models.write_csm_hf_layout(reference, tmp_path, torch.bfloat16))).load_model()
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("write", WRITERS)
def test_fine_tuning_starts_from_the_base_and_needs_it_no_more(reference, tones, mimi_folder, tmp_path, write):
    base = write(reference, tmp_path / "base")
    codec = {} if write is models.write_transformers_layout else {"codec_path": mimi_folder}
    vocable.train(
        "csm", data=tones, out=tmp_path / "run", settings={**QUICK, **codec, "model.base": base, "train.lr": 0}
    )
    shutil.rmtree(base)
    saved = load_file(tmp_path / "run" / "model" / "model.safetensors")
    torch.testing.assert_close(saved, models.csm_hf_names(reference.state_dict()), rtol=0, atol=0)
    speech = vocable.generate(tmp_path / "run", text="up", speaker="bob", max_seconds=0.4, device="cpu")
    assert (speech.sample_rate, len(speech.audio), speech.stop_reason) == (24000, 5 * 1920, "max_seconds")


def test_a_published_model_speaks_as_it_is(published):
    assert vocable.load(published).generate("Tea?", speaker=1, max_seconds=0.16).seconds == 0.16


def test_lora_trains_only_adapters_and_loads_merged_to_the_same_loss(reference, published, tones, tmp_path):
    settings = {**QUICK, "model.base": published, "lora.rank": 2, "train.lr": 0.01, "train.steps": 4}
    vocable.train("csm", data=tones, valid=tones, out=tmp_path, settings=settings)
    saved = load_file(tmp_path / "model" / "model.safetensors")
    frozen = {name.replace(".base_layer", ""): tensor for name, tensor in saved.items() if "lora_" not in name}
    torch.testing.assert_close(frozen, models.csm_hf_names(reference.state_dict()), rtol=0, atol=0)
    assert all("lora_" in name for name in load_file(tmp_path / "checkpoints/step-00000004/rank-00000.safetensors"))
    losses = [loss for _, loss in curve(tmp_path, "valid/loss")]
    assert losses[-1] < losses[0]
    assert vocable.evaluate(tmp_path, tones, settings={"prompts": 0})["loss"] == pytest.approx(losses[-1], rel=1e-4)


def test_a_store_of_the_separate_mimi_serves_a_base_with_the_same_mimi_inside(reference, published, tones, tmp_path):
    reference.codec_model.save_pretrained(tmp_path / "mimi")
    vocable.prepare("csm", tones, out=tmp_path / "store", settings={"codec_path": tmp_path / "mimi"})
    vocable.train("csm", data=tmp_path / "store", out=tmp_path / "run", settings={**QUICK, "model.base": published})
    assert len(curve(tmp_path / "run")) == 2


def test_lora_does_not_resume_on_another_base(published, tones, tmp_path):
    settings = {**QUICK, "model.base": shutil.copytree(published, tmp_path / "base"), "lora.rank": 2}
    vocable.train("csm", data=tones, out=tmp_path / "run", settings=settings)
    edit_weights(tmp_path / "base", lambda tensors: tensors["lm_head.weight"].mul_(2))
    with pytest.raises(UserError, match="base model's weights have changed"):
        vocable.train("csm", data=tones, out=tmp_path / "run", settings=settings | {"train.steps": 3})
