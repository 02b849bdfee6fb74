"""benchmarks/bootstrap in miniature: two teachers of tones, a few phrases, two steps, and judges with no download."""

import json
import math
from itertools import permutations

import numpy as np
import pytest
import torch

import vocable
from benchmarks.bootstrap import __main__ as bootstrap
from benchmarks.bootstrap.mixing import kept_share
from benchmarks.bootstrap.scores import pace_of
from benchmarks.bootstrap.texts import choose_phrases, read_sentences
from tests.support.language_models import save_lm
from tests.support.phonemes import needs_espeak
from tests.support.speech import SPEAKERS, read_jsonl, write_jsonl

TEACHER = {"preset": "tiny", "model.base": "null", "model.units": "letters", "model.width": 32, "samples": 0}
TEACHER |= {"train.steps": 1, "train.tokens_per_step": 256, "data.valid_fraction": 0}
HELD_OUT = {"valid": ["Level up.", "Down level."], "test": ["Up and down.", "High and level."]}


class Judges:
    """They hear the first test sentence in every clip, and tell voices by their spectra."""

    calls = 0

    def transcribe(self, clips):
        self.calls += 1
        return ["UP AND DOWN"] * len(clips)

    def embed(self, clips):
        self.calls += 1
        spectrum = sum(np.abs(np.fft.rfft(clip, 512)) for clip in clips) + 1e-6
        return torch.from_numpy(spectrum / np.linalg.norm(spectrum))


@pytest.fixture(scope="module")
def folder(tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bootstrap")
    for speaker in SPEAKERS:
        rows = [row for row in read_jsonl(tones) if row["speaker"] == speaker]
        (folder / speaker).mkdir()
        write_jsonl(folder / speaker / "train.jsonl", rows)
        for split, texts in HELD_OUT.items():
            write_jsonl(folder / speaker / f"{split}.jsonl", [{**rows[0], "text": text} for text in texts])
    (folder / "text.txt").write_text("\n".join(map(" ".join, permutations(["up", "and", "down", "level"], 3))))
    return folder


def benchmark(folder, recipe, judges, *more):
    words = [recipe, folder / recipe, "--data", folder / "data", "--text", folder / "text.txt", "--phrases", 8]
    words += ["--corpus", folder / "ann", "--corpus", folder / "bob", "--unheard", folder / "bob"]
    words += [f"teacher.{key}={value}" for key, value in TEACHER.items()]
    words += ["codebooks=4", "train.steps=2", "train.eval_every=2", "generate.max_seconds=0.2", *more]
    return bootstrap.run(bootstrap.parse(list(map(str, words))), judges)


@needs_espeak
@pytest.mark.parametrize("recipe", ["csm", "orpheus", "voxinstruct"])
def test_it_leaves_a_model_and_its_figures_and_repeats_no_work(folder, recipe):
    figures = benchmark(folder, recipe, Judges())
    # Of the six words, "high" and "level" are heard as others.
    assert figures["reading"]["wer"] == figures["floor"]["wer"] == pytest.approx(2 / 6)
    assert figures.keys() - {"run", "reading", "floor"} == {
        "csm": {"context"},
        "voxinstruct": {"instructions"},
    }.get(recipe, set())
    if recipe == "voxinstruct":
        assert figures["instructions"]["teachers"]["pace"] == 1
    run = folder / recipe / "run"
    assert json.loads((run / "model" / "training.json").read_text())["synthetic"]
    takes = vocable.load(run).generate(text=HELD_OUT["test"], speaker="ann", seed=0, max_seconds=0.2, part_length=None)
    assert figures["reading"]["ended"] == np.mean([take.stop_reason == "end" for take in takes])

    judges, made = Judges(), {path: path.stat().st_mtime_ns for path in (folder / "data").rglob("*.wav")}
    assert benchmark(folder, recipe, judges) == figures and not judges.calls
    assert made == {path: path.stat().st_mtime_ns for path in (folder / "data").rglob("*.wav")}
    with pytest.raises(SystemExit, match="another --text or --phrases"):
        benchmark(folder, recipe, judges, "--phrases", 6)


def test_mixing_trains_twice_and_gives_perplexities_before_and_after(folder, tmp_path):
    figures = benchmark(folder, "mixing", None, f"model.base={save_lm(tmp_path, 'llama')}", "train.steps=4")
    before, without, mixed = (figures[name]["perplexity"] for name in ("before", "speech_only", "mixed"))
    assert len({before["phrases"], without["phrases"], mixed["phrases"]}) == 3
    assert mixed["phrases_among_text"] < mixed["phrases"]
    assert figures["mixed"]["steps"] == figures["speech_only"]["steps"] == {"main": 4}
    logs = [(folder / "mixing" / run / "metrics.jsonl").read_text() for run in ("run", "speech-only")]
    assert ["loss/text" in log for log in logs] == [True, False]


def test_no_phrase_shares_its_text_with_a_held_out_sentence(tmp_path):
    (tmp_path / "book.txt").write_text(
        "The old porter locked\nthe gate. He walked home! He walked home. Then the last train had left us. "
        "It cost $5. The station. A porter's lamp, put out?"
    )
    held_out = ["When the last train had left the station, he slept.", "The old porter locked the gate"]
    phrases = choose_phrases(["it rained"], read_sentences(tmp_path / "book.txt"), held_out)
    assert [phrase[:-1] for phrase in sorted(phrases)] == ["A porter's lamp, put out", "He walked home", "It rained"]


def test_a_pace_is_followed_only_past_half_of_the_way_to_it():
    assert [pace_of(seconds, 3.0) for seconds in (2.5, 2.7, 3.4, 3.6)] == ["fast", "usual", "usual", "slow"]


def test_the_share_that_mixing_keeps_is_one_of_the_loss():
    assert kept_share(math.exp(3), math.exp(7), math.exp(4)) == pytest.approx(0.75)
    assert kept_share(20, 19, 18) is None
