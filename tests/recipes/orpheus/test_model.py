import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import vocable
from tests.support.commands import assert_close_runs, logged
from tests.support.language_models import TEXT_TOKENS, published_row, tiny_tokenizer
from tests.support.ranks import train_on_two_ranks
from tests.support.speech import read_jsonl, write_jsonl
from vocable.corpus.prepared import SpeechCorpus
from vocable.engine.stage import Rows
from vocable.recipes.orpheus.saved_model import ModelFolder

pytestmark = pytest.mark.models

ROWS = [3, 1, 4]
QUICK = {"train.steps": 4, "train.lr": 0.01, "train.tokens_per_step": 200, "train.eval_every": 4, "samples": 0}
QUICK["listen.asr"] = None


def reference_batch(store, rows, tokenizer, prompt_loss, base=TEXT_TOKENS):
    """Right-padded, for transformers."""
    corpus, ids, labels = SpeechCorpus(store), [], []
    for turn in (corpus[row].turns[0] for row in rows):
        text = tokenizer.encode(f"{turn.speaker}: {turn.text}")
        ids.append(torch.tensor(published_row(text, corpus.codes(turn), base, 256, tokenizer.eos_token_id)))
        labels.append(ids[-1].clone())
        labels[-1][: 0 if prompt_loss else len(text) + 3] = -100
    padded = pad_sequence(ids, True, base + 7)
    return {"input_ids": padded, "attention_mask": padded != base + 7, "labels": pad_sequence(labels, True, -100)}


def stock_model(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder)


def mean_loss(stage, model, rows, size=None):
    batch = stage.collate(Rows(stage.train[0], rows, 0, 0, size))
    return model(**batch.inputs)["token_loss"] / batch.counts["token_loss"]


@pytest.mark.parametrize("kind", ["llama", "qwen3", "lfm2", "gemma2", "gpt2"])
def test_loss_and_gradients_equal_transformers_own(kind, bases, tones_store, stage_of, tmp_path, capsys):
    prompt_loss = kind == "qwen3"
    stage = stage_of(tones_store, {"model.base": bases[kind], "loss.prompt": prompt_loss})
    assert stage.padded == (kind in ("lfm2", "gemma2")) == ("padded batches" in capsys.readouterr().err)
    model = stage.build_model(True).eval()
    stage.save_model(model, tmp_path / "model")
    stock = stock_model(tmp_path / "model")
    expected = stock(**reference_batch(tones_store, ROWS, tiny_tokenizer(), prompt_loss)).loss
    loss = mean_loss(stage, model, ROWS, None if stage.padded else 700)
    torch.testing.assert_close(loss, expected)
    gradients = [
        torch.autograd.grad(value, list(owner.parameters())) for value, owner in ((loss, model), (expected, stock))
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_lfm2_rows_do_not_see_each_other_although_they_would_if_packed(bases, tones_store, stage_of):
    stage = stage_of(tones_store, {"model.base": bases["lfm2"], "loss.prompt": True})
    model = stage.build_model(True).eval()

    def leak():
        batches = [stage.collate(Rows(stage.train[0], rows, 0, 0)) for rows in (ROWS, *([row] for row in ROWS))]
        together, *alone = (model(**batch.inputs)["token_loss"].item() for batch in batches)
        return abs(together - sum(alone)) / together

    assert leak() < 1e-6
    stage.padded = False
    assert leak() > 1e-4


def test_codebook_weights_scale_each_codebooks_losses(bases, tones_store, stage_of, tmp_path):
    stage = stage_of(tones_store, {"model.base": bases["llama"], "loss.codebook_weights": [3, 1, 0.5, 0]})
    model, batch = stage.build_model(True), reference_batch(tones_store, ROWS, tiny_tokenizer(), False)
    stage.save_model(model, tmp_path / "model")
    logits, labels = stock_model(tmp_path / "model")(**batch).logits[:, :-1], batch["labels"][:, 1:]
    weights = torch.tensor([1] * (TEXT_TOKENS + 10) + np.repeat([3, 1, 0.5, 0], 256).tolist() + [1])
    expected = functional.cross_entropy(logits.transpose(1, 2), labels, weights)
    torch.testing.assert_close(mean_loss(stage, model, ROWS), expected)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma2", "gpt2"])
def test_lora_trains_adapters_and_new_rows_and_merges_to_the_same_model(kind, bases, tones_store, tmp_path):
    pytest.importorskip("peft")
    settings = QUICK | {"model.base": bases[kind], "lora.rank": 2}
    for name, lr in (("run", 0.01), ("untrained", 0)):
        result = vocable.train(
            "orpheus", data=tones_store, valid=tones_store, out=tmp_path / name, settings=settings | {"train.lr": lr}
        )
    saved, start = stock_model(tmp_path / "run/model"), stock_model(tmp_path / "untrained/model").state_dict()
    adapters = load_file(tmp_path / "run/model/merged_adapter/adapter_model.safetensors")
    for name, weight in saved.state_dict().items():
        if f"base_model.model.{name.removesuffix('.weight')}.lora_A.weight" in adapters:
            assert torch.linalg.matrix_rank(weight - start[name], rtol=1e-3) == 2
            continue
        kept = TEXT_TOKENS if len(weight) == saved.config.vocab_size else len(weight)
        assert torch.equal(weight[:kept], start[name][:kept])
        assert kept == len(weight) or not torch.equal(weight[kept:], start[name][kept:])

    vocable.export(tmp_path / "run", out=tmp_path / "merged")
    batch, trained = (
        reference_batch(tones_store, range(24), tiny_tokenizer(), False),
        logged(tmp_path / "run", "valid/loss"),
    )
    assert trained[-1]["valid/loss"] < result["stages"]["main"]["valid"]["loss"]
    for model in (saved, stock_model(tmp_path / "merged")):
        assert model(**batch).loss.item() == pytest.approx(trained[-1]["valid/loss"], rel=1e-5)

    # As the last release saved it: the base's weights, and the adapter apart.
    old = shutil.copytree(tmp_path / "run/model", tmp_path / "old")
    frozen = {name: item for name, item in start.items() if len(item) != saved.config.vocab_size}
    saved.save_pretrained(old, state_dict=saved.state_dict() | frozen)
    (old / "merged_adapter").rename(old / "adapter")
    (old / "checksums.json").unlink()
    metadata = json.loads((old / "vocable.json").read_text())
    del metadata["lora_merged"]
    (old / "vocable.json").write_text(json.dumps(metadata))
    for folder in (old, tmp_path / "run"):
        loss = ModelFolder(str(folder)).load_lm().eval()(**batch).loss.item()
        assert loss == pytest.approx(trained[-1]["valid/loss"], rel=1e-5)


def test_pretrained_bases_train_alike_on_two_ranks(bases, tones_store, tmp_path):
    pytest.importorskip("peft")
    text = write_jsonl(tmp_path / "qa.jsonl", [{"question": f"{n} + 1?", "answer": n + 1} for n in range(30)])
    cases = {
        "tied-fsdp": {"model.base": bases["llama"], "train.parallel": "fsdp", "train.activation_checkpointing": True},
        "lora-fsdp": {"model.base": bases["qwen3"], "train.parallel": "fsdp", "lora.rank": 2, "samples": 1},
        "padded-ddp": {"model.base": bases["lfm2"], "lora.rank": 2, "data.mix.text.path": text},
    }
    jobs = [
        {"recipe": "orpheus", "data": tones_store, "out": tmp_path / name, "settings": QUICK | settings}
        for name, settings in cases.items()
    ]
    for job in jobs:
        job["settings"]["generate.max_seconds"] = 0.1
    train_on_two_ranks(jobs)
    for job in jobs:
        alone = job["out"].with_suffix(".alone")
        vocable.train("orpheus", data=tones_store, out=alone, settings=job["settings"])
        assert_close_runs(job["out"], alone)
        losses = [vocable.evaluate(run, text)["loss"] for run in (job["out"], alone)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.pretrained
def test_smollm2s_loss_on_real_speech_equals_transformers_own(real_data, stage_of, tmp_path):
    from transformers import AutoTokenizer

    pytest.importorskip("peft")
    data = write_jsonl(tmp_path / "few.jsonl", read_jsonl(real_data / "speech/arctic-slt/train.jsonl")[:2])
    settings = {"model.base": "HuggingFaceTB/SmolLM2-135M", "codec": "builtin", "codebooks": 1, "lora.rank": 4}
    stage = stage_of(data, settings | {"text.normalizer": None})  # The reference reads the text as it is written.
    assert not stage.padded
    model = stage.build_model(True).eval()
    stage.save_model(model, tmp_path / "model")
    batch = reference_batch(
        tmp_path / "stores/train", [0, 1], AutoTokenizer.from_pretrained(tmp_path / "model"), False, 49152
    )
    with torch.no_grad():
        torch.testing.assert_close(mean_loss(stage, model, [0, 1]), stock_model(tmp_path / "model")(**batch).loss)
