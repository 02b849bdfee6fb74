from pathlib import Path

import pytest

import vocable
from tests.support.phonemes import SMALL, sentences, write_lines


@pytest.fixture(scope="session")
def phoneme_demo(tmp_path_factory):
    """The demo's result, with a smaller network. Do not change its files."""
    settings = {**SMALL, "model.width": 48, "train.steps": 300, "train.lr": 0.01, "train.eval_every": 150}
    return vocable.demo("phoneme", out=tmp_path_factory.mktemp("phoneme"), settings=settings)


@pytest.fixture(scope="session")
def phoneme_run(phoneme_demo):
    return Path(phoneme_demo["run"])


@pytest.fixture(scope="session")
def few_sentences(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("sentences") / "few.txt", sentences(120))
