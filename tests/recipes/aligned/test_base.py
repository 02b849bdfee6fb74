"""Starting from the builtin base, and recordings from a noisy room."""

from importlib.resources import files

import numpy as np
import pytest
import soundfile

import vocable
from tests.contract.cases.aligned import CASE
from tests.support.speech import RATE, read_jsonl, write_jsonl
from vocable.config import nest
from vocable.nn.weights import read_tensors
from vocable.recipes.aligned.config import BUILTIN_FOLDER
from vocable.text import espeak
from vocable.text.symbols import Alphabet
from vocable.training.resolving import resolve_settings

needs_espeak = pytest.mark.skipif(not espeak.is_available(), reason="needs espeak-ng")


def base_of(settings, **options):
    return resolve_settings("aligned", nest(settings), **options)[1].model.base


@needs_espeak
def test_a_run_starts_from_the_base_unless_it_asks_for_another_kind_of_model(tones_store, monkeypatch):
    assert base_of({}) == base_of({"train.steps": 5, "model.units": "phonemes"}) == "builtin"
    others = {"model.base": None, "preset": "tiny", "codec": "mimi", "model.units": "letters", "model.width": 64}
    assert [base_of({key: value}) for key, value in others.items()] == [None] * len(others)
    assert base_of({}, data=str(tones_store)) is None
    monkeypatch.setattr(espeak, "is_available", lambda: False)
    assert base_of({}) is None


def test_the_base_is_small_and_holds_one_speaker_embedding():
    assert sum(path.stat().st_size for path in BUILTIN_FOLDER.rglob("*")) < 15e6
    weights = read_tensors(BUILTIN_FOLDER / "model.safetensors")
    assert [len(rows) for name, rows in weights.items() if "speakers" in name] == [1, 1, 1]


@needs_espeak
def test_a_voice_from_the_base_keeps_the_sounds_that_its_data_lacks_and_credits_it(tmp_path, no_hub, capsys):
    rows = read_jsonl(files("vocable") / "demo_data/sentences/train.jsonl")[:8]
    settings = {"train.steps": 3, "samples": 0}
    vocable.train("aligned", data=write_jsonl(tmp_path / "data.jsonl", rows), out=tmp_path / "run", settings=settings)
    name, [rolled, schwa] = "acoustic.embedding.points.weight", Alphabet().encode("rə")
    before, after = (
        read_tensors(folder / "model.safetensors")[name] for folder in (BUILTIN_FOLDER, tmp_path / "run/model")
    )
    assert np.array_equal(before[rolled], after[rolled]) and not np.array_equal(before[schwa], after[schwa])
    capsys.readouterr()
    assert vocable.generate(tmp_path / "run", text="Goedemorgen.", language="nl").seconds > 0.4
    assert "never saw" not in capsys.readouterr().err
    vocable.export(tmp_path / "run", out=tmp_path / "piper")
    card = (tmp_path / "piper/README.md").read_text()
    assert "LibriSpeech" in card and "base_model" not in card


def test_a_rooms_hum_and_hiss_stay_out_of_the_voice(tones, tmp_path):
    rows, random = read_jsonl(tones), np.random.default_rng(0)
    for number, row in enumerate(rows):
        clip = np.pad(soundfile.read(row["audio"])[0], RATE // 6)
        noise = 0.01 * np.sin(2 * np.pi * 120 * np.arange(len(clip)) / RATE) + random.normal(0, 0.01, len(clip))
        row["audio"] = str(tmp_path / f"{number}.wav")
        soundfile.write(row["audio"], clip + noise, RATE)
    settings = {"preset": "tiny", **CASE.settings, **CASE.memorize, "train.steps": 150}
    vocable.train("aligned", data=write_jsonl(tmp_path / "data.jsonl", rows), out=tmp_path / "run", settings=settings)
    audio = vocable.generate(tmp_path / "run", text="level", speaker="ann", temperature=0).audio
    speech, pause = (10 * np.log10(np.mean(part**2)) for part in (audio, audio[-1500:-300]))
    assert speech > -28 and speech - pause > 38  # The recordings' noise is 22 dB below their speech.
