"""Against what csm-hf's own code made of a tiny random model: see scripts/csm_hf_reference.py."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import vocable
from tests.support.old_trainers import needs_old_trainers, run_reference
from tests.support.speech import TINY_MIMI, randomize_codebooks
from vocable.corpus.prepared import SpeechCorpus
from vocable.recipes.csm.batches import CsmRows
from vocable.recipes.csm.generation import CodeGenerator
from vocable.recipes.csm.layout import with_speakers
from vocable.recipes.csm.saved_model import ModelFolder
from vocable.speech.codecs.mimi import MimiCodec
from vocable.tts import depth

pytestmark = pytest.mark.models

CODES, FRAME = 16, 1920
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The archive's files, and a `store` of its conversations, whose clips have the codes that csm-hf was given."""
    from transformers import MimiConfig, MimiModel

    root = tmp_path_factory.mktemp("csm-hf")
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "csm-hf.zip", root)
    mimi = MimiModel(MimiConfig(**TINY_MIMI | {"num_quantizers": 32, "codebook_size": CODES}))
    randomize_codebooks(mimi)
    mimi.save_pretrained(root / "mimi")
    by_length = {}
    for name, codes in np.load(root / "codes.npz").items():
        soundfile.write(root / name, np.random.default_rng(0).normal(0, 0.1, len(codes) * FRAME), 24000)
        by_length[len(codes) * FRAME] = codes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MimiCodec, "encode", lambda _, waveforms: [by_length[len(samples)] for samples in waveforms])
        settings = {"model.base": root / "model", "codec_path": root / "mimi"}
        vocable.prepare("csm", root / "conversations.jsonl", out=root / "store", settings=settings)
    return root


class Comparison:
    def __init__(self, root, model, outputs):
        source, corpus = ModelFolder(str(model)), SpeechCorpus(root / "store")
        self.theirs, self.codes = dict(np.load(outputs)), np.load(root / "codes.npz")
        self.description, self.model = source.describe(), source.load_model().eval()
        self.layout = replace(self.description.layout, speakers=with_speakers({}, corpus.speakers()))
        rows = CsmRows(corpus, self.layout, 2048)
        self.rows = [rows[index] for index in range(len(rows.costs))]
        assert [len(row.text) for row in self.rows] == rows.costs.tolist()
        self.is_real = self.theirs["attention_mask"].any(2)

    def positions(self):
        """Ids, masks and targets, and how many frames train the depth decoder."""
        ours = depth.join(self.rows)
        ids, mask, labels = (self.theirs[name][self.is_real] for name in ("input_ids", "attention_mask", "labels"))
        assert [len(row.text) for row in self.rows] == self.is_real.sum(1).tolist()
        np.testing.assert_array_equal(np.c_[ours.codes, ours.text], ids)
        np.testing.assert_array_equal(np.c_[ours.is_audio[:, None].repeat(32, 1), ~ours.is_audio], mask)
        np.testing.assert_array_equal(np.where(ours.is_target, ours.codes[:, 0], -100), labels[:, 0])
        fraction, random = 1 / self.theirs["amortization"], np.random.default_rng(0)
        counts = [len(depth.choose_frames(row, fraction, random)) for row in self.rows]
        assert counts == (self.theirs["labels"][..., 1] != -100).sum(1).tolist()

    @torch.no_grad()
    def scores(self):
        """Logits and losses, on the frames that csm-hf drew."""
        theirs, model = self.theirs, self.model
        drawn = (np.flatnonzero(row[real, 1] != -100) for row, real in zip(theirs["labels"], self.is_real, strict=True))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(depth, "choose_frames", lambda *_: next(drawn))
            batch = depth.pack(self.rows, None, 1.0)
        inputs, packing = batch.inputs, batch.inputs["packing"]
        embeddings = model.embed(inputs["text"], inputs["codes"], inputs["is_audio"])
        hidden = model.run_backbone(embeddings[None], packing.positions, packing=packing)[0]
        np.testing.assert_allclose(model.codebook0_head(hidden), theirs["logits"][self.is_real], **CLOSE)
        states = model.decoder_states(hidden[inputs["frames"] - 1], inputs["frame_codes"])
        np.testing.assert_allclose((states @ model.audio_head).transpose(0, 1), theirs["decoder_logits"], **CLOSE)
        losses = {name: total.item() / batch.counts[name] for name, total in model(**inputs).items()}
        losses["loss"] = sum(losses.values())
        assert losses == pytest.approx({name: theirs[name].item() for name in losses}, rel=1e-5)

    def generation(self):
        prompt = depth.join([self.layout.turn("0", "Tea?", self.codes["a.wav"]), self.layout.turn("1", "Sí.")])
        greedy, theirs = self.description.generate.model_copy(update={"temperature": 0}), self.theirs["greedy"]
        # With the ids that Mimi lacks, as csm-hf may draw those too.
        ids = self.description.architecture.audio_vocab_size
        generator = CodeGenerator(self.model, ids, 0, torch.device("cpu"), torch.float32)
        [(ours, _)] = generator.generate([prompt], [len(theirs)], [0], greedy)
        assert len(theirs) and ours.tolist() == theirs.tolist()


CHECKS = ("positions", "scores", "generation")


@pytest.mark.parametrize("check", CHECKS)
def test_a_checkpoint_gives_what_csm_hf_recorded(root, check):
    getattr(Comparison(root, root / "model", root / "outputs.npz"), check)()


def test_an_export_has_the_weights_and_the_config_that_csm_hf_saved(root, tmp_path, monkeypatch):
    monkeypatch.setattr(MimiCodec, "default_source", str(root / "mimi"))
    vocable.export(root / "model", out=tmp_path, format="csm-hf", dtype="bf16")
    folders = tmp_path, root / "model"
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in folders), rtol=0, atol=0)
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in folders)
    for stack in ("backbone_config", "decoder_config"):
        stated, saved = ours.pop(stack), {"max_position_embeddings": 2048, **theirs[stack]}  # It omits Llama's default.
        del stated["rope_parameters"], saved["rope_scaling"]["type"]  # transformers 5's name, and an older alias.
        assert stated.items() <= saved.items()
    assert ours.items() <= theirs.items()


@needs_old_trainers
def test_csm_hfs_code_makes_of_an_export_what_we_make_of_the_run(root, tmp_path):
    settings = {"model.base": root / "model", "codec_path": root / "mimi", "lora.rank": 2, "samples": 0}
    settings |= {"train.steps": 2, "train.lr": 0.01, "data.valid_fraction": 0}
    vocable.train("csm", data=root / "store", out=tmp_path / "run", settings=settings)
    vocable.export(tmp_path / "run", out=tmp_path / "export", format="csm-hf", with_recordings=True)
    run_reference("csm_hf", tmp_path / "export", root / "conversations.jsonl", root / "codes.npz", tmp_path / "out.npz")
    comparison = Comparison(root, tmp_path / "run", tmp_path / "out.npz")
    for check in CHECKS:
        getattr(comparison, check)()
