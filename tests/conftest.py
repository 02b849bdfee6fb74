import functools
import gc
import json
import os
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and their models are too small for threads.

# What Vocable caches goes to a folder of the test run's own. Downloaded models stay where they are.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface"))
_CACHE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["XDG_CACHE_HOME"] = _CACHE.name


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="module", autouse=True)
def _freeze_imports():
    """Spares each garbage collection the millions of objects that torch and transformers hold."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora."""
    folder = Path(os.environ.get("VOCABLE_TEST_DATA", "absent"))
    if not folder.is_dir():
        pytest.skip("VOCABLE_TEST_DATA does not name the folder of real corpora")
    return folder


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """A manifest of 24 short clips: two speakers, four words, three takes. Do not change its files."""
    from tests.support.speech import write_tones

    return write_tones(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def tones_store(tones, tmp_path_factory):
    """`tones` prepared with a builtin codec of 4 codebooks."""
    import vocable

    store = tmp_path_factory.mktemp("stores") / "tones"
    vocable.prepare("csm", tones, out=store, settings={"preset": "tiny", "codebooks": 4})
    return store


@pytest.fixture(scope="session")
def speech_runs(tones_store, tmp_path_factory):
    """Gives a speech recipe's run of a few steps on `tones`, whose speech stops at 0.4 s. Do not change its files."""
    import vocable

    @functools.cache
    def train(recipe):
        settings = {"train.steps": 2, "train.tokens_per_step": 200, "samples": 0, "generate.max_seconds": 0.4}
        run = tmp_path_factory.mktemp(recipe)
        vocable.train(recipe, data=tones_store, out=run, settings={"preset": "tiny", **settings})
        return run

    return train


@pytest.fixture(scope="session")
def piano_pairs(tmp_path_factory):
    """A list of 6 synthetic pieces of 8 bars, each played twice, with their alignments. Do not change its files."""
    from tests.support.piano import write_pairs

    return write_pairs(tmp_path_factory.mktemp("piano"))


@pytest.fixture(scope="session")
def rhyme(tmp_path_factory):
    """Four utterances in br-phono's notation, said 160 times in all. Do not change the file."""
    from tests.support.phonemes import write_rhyme

    return write_rhyme(tmp_path_factory.mktemp("rhyme") / "rhyme.txt")


@pytest.fixture(scope="session")
def mimi_folder(tmp_path_factory):
    """A tiny random Mimi in the published layout, with 4 codebooks of 64."""
    from tests.support.speech import tiny_mimi

    folder = tmp_path_factory.mktemp("mimi")
    tiny_mimi().save_pretrained(folder)
    return folder


@pytest.fixture
def no_hub(monkeypatch):
    def refuse(name, **_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)


@pytest.fixture
def hub(monkeypatch):
    """Where pushes go."""
    from tests.support.hub import mock_hub

    with mock_hub(monkeypatch) as server:
        yield server


@pytest.fixture
def sweep_in_process(monkeypatch):
    """Spares a sweep's tests the start of a second interpreter."""
    from vocable.sweeps.worker import Worker, perform

    monkeypatch.setattr(Worker, "do", lambda self, job, stop: json.loads(json.dumps(perform(job))))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process. The result has `code`, `out`, `err` and `json`."""
    from tests.support.commands import Outcome
    from vocable.cli.main import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["vocable", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run
