import shutil

import numpy as np
import pytest

import vocable
from tests.recipes.voxinstruct import recorded
from tests.support.voxinstruct import SMALL, save_tiny_mt5, tiny_encodec, tiny_hubert


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """A folder of tiny pretrained parts: `mt5`, `hubert` and `encodec`."""
    folder = tmp_path_factory.mktemp("parts")
    save_tiny_mt5(folder / "mt5")
    tiny_hubert(num_hidden_layers=9).save_pretrained(folder / "hubert")
    tiny_encodec().save_pretrained(folder / "encodec")
    return folder


@pytest.fixture(scope="session")
def small_run(tones_store, tmp_path_factory):
    run = tmp_path_factory.mktemp("voxinstruct") / "run"
    vocable.train("voxinstruct", data=tones_store, out=run, settings=SMALL)
    return run


@pytest.fixture(scope="session")
def upstream(parts, tmp_path_factory):
    """What upstream's code saved and recorded. Its `pretrained` folder also gets a codec, a HuBERT and centroids."""
    root = recorded.unpack(tmp_path_factory.mktemp("upstream"))
    for name in ("encodec", "hubert"):
        shutil.copytree(parts / name, root / "pretrained" / name)
    with (root / "pretrained" / "hubert" / "hubert_base_ls960_L9_km500.bin").open("wb") as file:
        np.save(file, np.random.default_rng(0).normal(size=(500, 16)))
    return root
