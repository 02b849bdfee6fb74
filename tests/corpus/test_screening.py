"""The speech here is a buzz that says words of vowels."""

import json
from functools import cache
from importlib.resources import files

import numpy as np
import pytest
import soundfile

import vocable
from tests.support.speech import write_jsonl
from vocable import UserError
from vocable.corpus.check import check_speech
from vocable.corpus.language import corpus_language
from vocable.corpus.prepare import training_records
from vocable.data.config import SpeechDataConfig
from vocable.data.records import Turn
from vocable.ranks import Ranks
from vocable.text import espeak

RATE, CLIPS = 8000, 36
FORMANTS = {"a": (750, 1200), "e": (480, 1900), "i": (290, 2300), "o": (480, 850), "u": (310, 750), "y": (300, 1650)}
needs_espeak = pytest.mark.skipif(not espeak.is_available(), reason="needs espeak-ng")


@cache
def sentence(seed):
    random = np.random.default_rng(seed)
    text = " ".join("".join(random.permutation(list(FORMANTS))[:3]) for _ in range(random.integers(7, 16)))
    parts = [np.zeros(800)]
    for letter in text.replace(" ", ""):
        harmonics = random.uniform(100, 140) * np.arange(1, 28)
        gains = (1 / (1 + ((harmonics - np.array(FORMANTS[letter])[:, None]) / 90) ** 2)).sum(0)
        seconds = np.arange(int(RATE * random.uniform(0.04, 0.06))) / RATE
        parts.append(0.05 * gains @ np.sin(2 * np.pi * harmonics[:, None] * seconds))
    waveform = np.concatenate([*parts, np.zeros(800)])
    return text, waveform + random.normal(0, 3e-4, len(waveform))


TEXTS = [sentence(seed)[0] for seed in range(CLIPS)]


def music(seed, size):
    random, seconds = np.random.default_rng(seed), np.arange(RATE // 2) / RATE
    pitches = 220 * 2 ** (random.integers(0, 20, (size // len(seconds) + 1, 3, 1)) / 12)
    chords = sum(np.sin(2 * np.pi * pitches * partial * seconds) / partial for partial in (1, 2, 3)).sum(1)
    return 0.1 * (chords * np.exp(-6 * seconds)).ravel()[:size]


NOT_SPEECH = {
    "music": music,
    "hiss": lambda seed, size: np.random.default_rng(seed).normal(0, 0.05, size),
    "silen": lambda seed, size: np.zeros(size),
}


def corpus(folder, texts=TEXTS, sounds=None, **columns):
    """`sounds` replaces some clips, by their numbers, with other sounds of the same length."""
    rows = []
    for number, text in enumerate(texts):
        waveform = sentence(number)[1]
        if number in (sounds or {}):
            waveform = NOT_SPEECH[sounds[number]](number, len(waveform))
        soundfile.write(folder / f"{number}.wav", waveform, RATE)
        rows.append({"audio": f"{number}.wav", "text": text, **columns})
    return write_jsonl(folder / "train.jsonl", rows)


def kept(manifest, reads_phonemes=False, **settings):
    records = training_records(str(manifest), SpeechDataConfig(**settings), Ranks(), reads_phonemes)
    return [int(scanned.record.turns[0].clips[0].path.stem) for scanned in records]


def exchanged(numbers):
    others = dict(zip(numbers, np.roll(numbers, 1).tolist(), strict=True))
    return [TEXTS[others.get(number, number)] for number in range(CLIPS)]


def test_right_data_is_kept_whole(tmp_path):
    assert kept(corpus(tmp_path)) == list(range(CLIPS))


@pytest.mark.parametrize(("start", "offset"), [(0, 1), (14, 1), (12, -1), (10, 2)])
def test_shifted_transcripts_are_refused_at_the_line_where_the_shift_starts(tmp_path, start, offset):
    texts = [
        sentence(number - offset * (number >= start) + 99 * (number < offset > start))[0] for number in range(CLIPS)
    ]
    with pytest.raises(UserError, match=f"shifted from here on.*{'below' if offset > 0 else 'above'}") as refusal:
        kept(corpus(tmp_path, texts), skip_bad=True)
    assert 0 <= int(str(refusal.value).split(":")[1]) - (start + 1) <= (offset < 0)


def test_a_shift_that_is_too_short_to_show_in_the_lengths_is_heard(tmp_path):
    texts = [sentence(number + (20 <= number < 26))[0] for number in range(CLIPS)]
    with pytest.raises(UserError, match=r"jsonl:2[12]: the transcripts are shifted.*1 line above"):
        kept(corpus(tmp_path, texts))


def test_wrong_texts_in_a_row_are_not_taken_for_a_shift(tmp_path):
    texts = [sentence(number + 100 * (20 <= number < 25))[0] for number in range(CLIPS)]
    assert set(range(CLIPS)) - set(kept(corpus(tmp_path, texts))) == set(range(20, 25))


@needs_espeak
def test_clips_too_few_to_learn_from_are_judged_by_the_fixed_aligner(tmp_path):
    folder = files("vocable") / "demo_data" / "sentences"
    rows = [json.loads(line) for line in (folder / "train.jsonl").read_text(encoding="utf-8").splitlines()]

    def screened(*numbers):
        clips = [
            {"audio": str(folder / rows[clip]["audio"]), "text": rows[n]["text"]} for clip, n in enumerate(numbers)
        ]
        return kept(write_jsonl(tmp_path / "train.jsonl", clips))

    assert screened(*range(12)) == list(range(12))
    assert screened(*range(11), 40) == list(range(11))
    with pytest.raises(UserError, match=r"jsonl:3: the transcripts are shifted"):
        screened(0, 1, *range(3, 9))
    others = sorted(range(20, len(rows)), key=lambda number: len(rows[number]["text"]))
    with pytest.raises(UserError, match="do not seem to say their texts"):
        screened(*others[:6], *others[-6:])


def test_a_few_wrong_clips_are_left_out_by_name_unless_they_are_kept(tmp_path, capsys):
    manifest = corpus(tmp_path, exchanged([3, 20]), {8: "hiss", 30: "music"})
    assert set(range(CLIPS)) - set(kept(manifest)) == {3, 8, 20, 30}
    said = capsys.readouterr().err
    assert f"{manifest}:9: left out, as it holds no speech" in said and "data.keep=20.wav" in said
    assert set(range(CLIPS)) - set(kept(manifest, keep="20.wav,8.wav")) == {3, 30}
    assert vocable.check("csm", manifest)["left_out"] == 4


def test_many_wrong_texts_are_refused_unless_they_may_be_skipped(tmp_path):
    wrong = [*range(1, CLIPS, 4), 2, 18]
    manifest = corpus(tmp_path, exchanged(wrong))
    with pytest.raises(UserError, match="of the 36 clips are wrong"):
        kept(manifest)
    left_out = set(range(CLIPS)) - set(kept(manifest, skip_bad=True))
    assert left_out <= set(wrong) and len(left_out) >= len(wrong) - 2


def test_the_texts_of_other_recordings_are_refused(tmp_path):
    manifest = corpus(tmp_path, [sentence(100 + seed)[0] for seed in range(CLIPS)])
    with pytest.raises(UserError, match="do not seem to say their texts"):
        kept(manifest)
    assert len(kept(manifest, screen=False)) == CLIPS


@pytest.mark.parametrize(("kind", "recipe"), [("music", "csm"), ("hiss", "orpheus"), ("silen", "aligned")])
def test_data_that_is_no_speech_is_refused_by_check_and_by_train(tmp_path, cli, kind, recipe):
    manifest = corpus(tmp_path, sounds=dict.fromkeys(range(CLIPS), kind), language="it")
    checked = cli("check", recipe, manifest, "--json")
    (error,) = [problem["message"] for problem in checked.json["problems"] if problem["severity"] == "error"]
    trained = cli("train", recipe, "preset=tiny", "--data", manifest, "--out", tmp_path / "run")
    assert (checked.code, trained.code, kind in error, error in trained.err) == (2, 2, True, True)
    assert not (tmp_path / "run").exists()


SPANISH = ["El tren sale de la estación a las nueve.", "Mañana iremos al mercado con los niños."]
LANGUAGES = {
    "es": SPANISH,
    "ru": ["Поезд уходит со станции в девять часов.", "Завтра мы пойдём на рынок."],
    "zh": ["火车九点从车站出发。", "明天我们去市场买菜。"],
    "en": ["zero", "one", "two", "nine"],
}


@pytest.mark.parametrize("code", LANGUAGES)
def test_the_language_is_found_from_the_text_unless_it_is_given_or_the_run_is_older(code):
    turns = [Turn("ann", text, ()) for text in LANGUAGES[code]]
    found = corpus_language(turns, SpeechDataConfig())
    assert (found.code, "data.language" in found.note) == (code, True)
    assert corpus_language(turns, SpeechDataConfig(language="de")).code == "de"
    assert corpus_language(turns, SpeechDataConfig(detect_language=False)).code == "en"


@needs_espeak
@pytest.mark.parametrize(
    ("texts", "language", "cause"),
    [(LANGUAGES["zh"], "en", "not English"), (["電車は九時に出ます。", "明日は市場へ行きます。"], "ja", "kanji")],
)
def test_text_that_espeak_cannot_read_is_refused_only_where_phonemes_are_read(tmp_path, texts, language, cause):
    manifest = corpus(tmp_path, texts, language=language)
    with pytest.raises(UserError, match=f"{cause}.*model.units=letters"):
        kept(manifest, reads_phonemes=True)
    assert kept(manifest) == [0, 1]


@needs_espeak
def test_a_clip_with_a_foreign_word_is_left_out_and_the_word_is_named(tmp_path, capsys):
    manifest = corpus(tmp_path, ["We took the train.", "We went to 東京 by train.", "It was late."], language="en")
    assert kept(manifest, reads_phonemes=True) == [0, 2]
    assert "cannot read 東京" in capsys.readouterr().err


@needs_espeak
def test_check_says_what_is_missing_and_what_would_help_most(tmp_path):
    manifest = corpus(tmp_path, ["Is the cat on the mat?"] * 4)

    def enough(*needed):
        return check_speech(str(manifest), SpeechDataConfig(), None, reads_phonemes=True, needed_seconds=needed)[
            "enough"
        ]

    little, plenty = enough(60, 180), enough(1, 2)
    assert little["noise_dbfs"] == pytest.approx(20 * np.log10(3e-4), abs=2)
    assert 'ʃ as in "shoe"' in little["missing_sounds"] and 'm as in "man"' not in little["missing_sounds"]
    assert little["missing_sentences"] == ["short replies", "long sentences", "exclamations"]
    assert ("too little" in little["expect"], little["most_helpful"]) == (True, "Record 3 more minute(s).")
    assert "missing sound" in plenty["most_helpful"]
