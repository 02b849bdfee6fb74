import shutil

import numpy as np
import pytest
import torch
import yaml

import vocable
from tests.recipes.voxinstruct import recorded
from tests.support.voxinstruct import SMALL, write_metadata
from vocable.recipes.voxinstruct.batches import Row, scored_batch

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def released(upstream):
    return upstream / "pretrained"


@pytest.fixture(scope="module")
def comparison(upstream, released, tmp_path_factory):
    metadata = upstream / "data" / "metadata.json"
    return recorded.Comparison(released, metadata, upstream / "outputs.npz", tmp_path_factory.mktemp("store"))


@pytest.mark.parametrize("check", recorded.CHECKS)
def test_checkpoints_give_what_upstreams_code_recorded(comparison, check):
    getattr(comparison, check)()


def test_a_checkpoint_trained_without_units_loses_only_their_rows(released, tmp_path):
    shutil.copytree(released / "mt5", tmp_path / "mt5")
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(released / "checkpoint" / "ar_1800k.pyt", tmp_path / "checkpoints" / "1800k_ckpt.pyt")
    (tmp_path / "config.yaml").write_text(yaml.dump({"hparams": {"num_heads": 2, "without_st": True}}))

    def logits(folder):
        saved = recorded.opened(folder)
        layout = saved.description.layout
        tokens, first = layout.sequence(2, np.zeros(0, int), np.array([[0], [5], [9], [1023]]))
        every = np.arange(len(tokens))
        inputs = scored_batch([Row([7, 1], tokens, first, every, every)], layout.shapes).inputs
        del inputs["labels"]
        return saved.load_stage("ar").logits(**inputs)

    torch.testing.assert_close(logits(tmp_path), logits(released)[:, [0, 1, 2, *range(503, 1530)]])


def test_checkpoints_speak_and_fine_tune(released, tmp_path):
    import soundfile

    soundfile.write(tmp_path / "prompt.wav", np.random.default_rng(0).normal(0, 0.1, 16000), 16000)
    request = {"max_seconds": 0.04, "nar_passes": 1, "seed": 0}
    speech = vocable.generate(released, instruction='"Hi."', prompt=tmp_path / "prompt.wav", **request)
    assert (speech.sample_rate, len(speech.audio)) == (24000, 3 * 320)

    data, _ = write_metadata(tmp_path / "data", 3)
    settings = SMALL | {"model.base": released, "stage": "nar", "train.steps": 1, "samples": 0}
    vocable.train("voxinstruct", data=data, out=tmp_path / "run", settings=settings)
    before, after = map(recorded.opened, (released, tmp_path / "run"))
    assert after.description.layout.shapes == before.description.layout.shapes
    torch.testing.assert_close(after.weights["ar"](), before.weights["ar"]())
    assert not torch.equal(after.weights["nar"]()["heads"], before.weights["nar"]()["heads"])


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    torch.save({"model": {}, "scheduler": Touches(tmp_path / "touched")}, tmp_path / "ar_1k.pyt")
    with pytest.raises(vocable.UserError, match="more than weights"):
        vocable.load(tmp_path)
    assert not (tmp_path / "touched").exists()


def test_a_missing_weight_is_an_error(upstream, released, tmp_path):
    shutil.copytree(released / "mt5", tmp_path / "mt5")
    tensors = recorded.read_checkpoint(upstream, "ar")["model"]
    del tensors["model.model.norm.weight"]
    torch.save({"model": tensors}, tmp_path / "ar.pyt")
    with pytest.raises(vocable.UserError, match=r"1 missing: stack\.norm\.weight"):
        vocable.load(tmp_path)
