import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor, CsmConfig, CsmForConditionalGeneration

import vocable
from tests.recipes.csm import published_models as models
from tests.support.exports import run_card
from tests.support.generated import faded_in
from vocable import UserError
from vocable.recipes.csm import convert as layouts
from vocable.recipes.csm.generation import CodeGenerator
from vocable.recipes.csm.saved_model import ModelFolder
from vocable.tts.depth import join

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def adapted(published, tones, tmp_path_factory):
    run = tmp_path_factory.mktemp("adapted")
    settings = {"model.base": published, "lora.rank": 2, "train.lr": 0.01, "train.steps": 2, "samples": 0}
    settings |= {"train.tokens_per_step": 60, "generate.temperature": 0, "generate.max_seconds": 0.4}
    vocable.train("csm", data=tones, out=run, settings=settings)
    return run


def test_a_sesame_export_has_the_published_names_and_row_order(reference, published, tmp_path):
    vocable.export(published, out=tmp_path / "ours", format="sesame")
    ours, theirs = tmp_path / "ours", models.write_sesame_layout(reference, tmp_path / "theirs")
    torch.testing.assert_close(*(load_file(path / "model.safetensors") for path in (ours, theirs)), rtol=0, atol=0)
    assert json.loads((ours / "config.json").read_text()).items() >= models.SIZES.items()


def test_csm_1b_gets_sesames_own_flavors_however_its_rope_is_stated(tmp_path):
    config = CsmConfig().to_dict()
    shapes = layouts.read_architecture(tmp_path, config, {})
    assert layouts.flavor_of(shapes.backbone) is None  # By default, it has no RoPE scaling.
    for stack, numbers in ((config, (0.125, 0.5, 1024)), (config["depth_decoder_config"], (1 / 512, 1 / 128, 16))):
        keys = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        stack["rope_parameters"] |= models.SCALING | dict(zip(keys, numbers, strict=True))
    shapes = layouts.read_architecture(tmp_path, config, {})
    assert list(map(layouts.flavor_of, (shapes.backbone, shapes.decoder))) == ["llama-1B", "llama-100M"]


@pytest.mark.parametrize("adapter", [False, True])
def test_the_cards_code_speaks_as_vocable_does(adapter, adapted, published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = vocable.export(adapted, out="voice", adapter=adapter)
    assert result["lora"] == ("adapter" if adapter else "merged") and result["logit_difference"] < 1e-4
    assert (tmp_path / "voice/model.safetensors").exists() != adapter
    (tmp_path / "base").symlink_to(published)
    run_card(tmp_path / "voice")
    ours = vocable.generate(adapted, text="Hello there.", speaker="ann", reference=False).audio
    theirs, rate = soundfile.read("hello.wav")
    full_scale = faded_in(np.ones(len(ours)), rate)  # Their file was clipped before the fade.
    np.testing.assert_allclose(faded_in(theirs, rate), ours.clip(-full_scale, full_scale), atol=1e-3)


def test_transformers_continues_a_conversation_with_fewer_codebooks_than_mimi(mimi_folder, tones, tmp_path):
    settings = {"preset": "tiny", "codec": "mimi", "codec_path": mimi_folder, "codebooks": 3, "samples": 0}
    vocable.train("csm", data=tones, out=tmp_path / "run", settings=settings | {"train.steps": 1})
    vocable.export(tmp_path / "run", out=tmp_path / "out")
    source, clip = ModelFolder(str(tmp_path / "run")), np.random.default_rng(0).normal(0, 0.3, 3840).astype("f")
    description, codec = source.describe(), source.load_codec(torch.device("cpu"))
    layout, cpu = description.layout, torch.device("cpu")
    prompt = join([layout.turn("ann", "Tea?", codec.encode([clip])[0]), layout.turn("bob", "Sí.")])
    greedy = description.generate.model_copy(update={"temperature": 0})
    [(ours, _)] = CodeGenerator(source.load_model(), 64, 0, cpu, torch.float32).generate([prompt], [4], [0], greedy)

    turns = [
        {"role": "0", "content": [{"type": "text", "text": "Tea?"}, {"type": "audio", "path": clip}]},
        {"role": "1", "content": [{"type": "text", "text": "Sí."}]},
    ]
    inputs = AutoProcessor.from_pretrained(tmp_path / "out").apply_chat_template(
        turns, tokenize=True, return_dict=True, return_tensors="pt"
    )
    model = CsmForConditionalGeneration.from_pretrained(tmp_path / "out")
    theirs = model.generate(**inputs, max_new_tokens=4, do_sample=False, depth_decoder_do_sample=False)
    assert theirs[0].tolist() == ours.tolist()


@pytest.mark.parametrize("format", ["transformers", "sesame", "csm-hf"])
def test_vocable_opens_an_export_with_its_speakers_and_codec(format, speech_runs, tmp_path, cli):
    run = speech_runs("csm")
    outcome = cli("export", run, "--format", format, "--out", tmp_path, "--json")
    assert outcome.json["logit_difference"] < 1e-4
    assert "codes of the builtin codec" in outcome.err
    assert ("FLAVORS" in outcome.err) == (format == "sesame")
    assert "`ann` is 0, `bob` is 1" in (tmp_path / "README.md").read_text()
    exported, trained = (vocable.generate(model, text="up", speaker="bob", seed=1) for model in (tmp_path, run))
    np.testing.assert_array_equal(exported.audio, trained.audio)


def test_an_adapter_needs_its_own_base_in_transformers_layout(adapted, reference, tmp_path, monkeypatch):
    sesame = models.write_sesame_layout(reference, tmp_path / "a")
    with pytest.raises(UserError, match="needs the base in transformers' layout"):
        vocable.export(adapted, out=tmp_path / "out", adapter=True, base=sesame)
    vocable.export(adapted, out=tmp_path / "merged")
    with pytest.raises(UserError, match="not the weights that it was trained on"):
        vocable.export(adapted, out=tmp_path / "out", adapter=True, base=tmp_path / "merged")
    assert not (tmp_path / "out").exists()
    reference.codec_model.save_pretrained(tmp_path / "mimi")
    monkeypatch.setattr("vocable.speech.codecs.mimi.MimiCodec.default_source", str(tmp_path / "mimi"))
    vocable.export(sesame, out=tmp_path / "b")
    assert vocable.export(adapted, out=tmp_path / "out", adapter=True, base=tmp_path / "b")["logit_difference"] < 1e-4


def test_an_adapter_trained_on_linear_layers_in_fp16_still_fits_its_base(adapted, tmp_path, monkeypatch, capsys):
    path = shutil.copytree(adapted, tmp_path / "run") / "model/model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    linear = [name for name in weights if name.endswith(("base_layer.weight", "projection.weight", "_head.weight"))]
    save_file(weights | {name: weights[name].half().float() for name in linear}, path)
    path.with_name("checksums.json").unlink()
    monkeypatch.setattr("vocable.api.exporting._TOLERANCE", 1e-4)  # A deep model gathers more error than this one.
    vocable.export(tmp_path / "run", out=tmp_path / "out", adapter=True)
    assert "rounded to fp16" in capsys.readouterr().err


def test_an_adapter_trained_on_frozen_weights_in_bf16_still_fits_its_base(adapted, tmp_path):
    path = shutil.copytree(adapted, tmp_path / "run") / "model/model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    rounded = {name: item.bfloat16().float() for name, item in weights.items() if item.ndim > 1 and "lora_" not in name}
    save_file(weights | rounded, path)
    path.with_name("checksums.json").unlink()
    assert 0.01 < vocable.export(tmp_path / "run", out=tmp_path / "out", adapter=True)["logit_difference"] < 1
