import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

import vocable
from tests.corpus.forms import ROWS, TEXTS, conversation, lines, put, put_audio
from vocable.corpus.quality import speaking_rate_warning
from vocable.corpus.readers import read_speech

RATE = 16000


def hiss(seconds=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, int(RATE * seconds))


def manifest_of(folder, clips, name="train.jsonl"):
    """`clips` are (samples, text)."""
    for number, (samples, _) in enumerate(clips):
        soundfile.write(folder / f"{name}{number}.wav", samples, RATE, "FLOAT")
    return put(folder / name, lines({"audio": f"{name}{n}.wav", "text": text} for n, (_, text) in enumerate(clips)))


def test_the_summary_counts_records_time_speakers_rates_and_lengths(cli, tmp_path):
    manifest = put(put_audio(tmp_path) / "m.csv", TEXTS["csv"])
    result = cli("check", "csm", manifest, "--json")
    assert result.code == 0
    assert {name: result.json[name] for name in ("records", "seconds", "speakers", "sample_rates", "problems")} == {
        "records": 6,
        "seconds": 4.5,
        "speakers": {"3": 3, "7": 3},
        "sample_rates": {"8000": 4, "16000": 1, "44100": 1},
        "problems": [],
    }
    assert list(result.json["lengths"].values()) == [6, 0, 0, 0, 0, 0, 0]
    assert "6 ####" in cli("check", "csm", manifest).out


DOUBTFUL = {
    "is silent": (np.zeros(RATE), "Hello there."),
    "4.0 s of silence": (np.concatenate([hiss(), np.zeros(4 * RATE), hiss()]), "Hello there."),
    "is clipped": (np.clip(hiss() * 10, -1, 1), "Hello there."),
    "turned down": (hiss() * 32768, "Hello there."),
    "upsampled from 8000 Hz": (soxr.resample(hiss(0.5), 8000, RATE), "Hello there."),
    "too much text": (hiss(), "Hello there. " * 5),
    "too little text": (hiss(8), "Hello."),
    "a duplicate": (hiss(seed=1), "Hello there."),
    "with another text": (hiss(seed=1), "Goodbye now."),
}


@pytest.mark.parametrize("message", DOUBTFUL)
def test_a_doubtful_clip_gets_one_warning_and_stays_usable(cli, tmp_path, message):
    manifest = manifest_of(tmp_path, [(hiss(seed=1), "Hello there."), DOUBTFUL[message]])
    result = cli("check", "csm", manifest, "--json")
    (problem,) = result.json["problems"]
    assert (result.code, result.json["records"]) == (0, 2)
    assert problem == {"severity": "warning", "where": f"{manifest}:2", "message": problem["message"]}
    assert message in problem["message"]


PACES = [
    ("ذَهَبَ الطَّالِبُ إِلَى المَدْرَسَةِ مُبَكِّرًا فِي الصَّبَاحِ", 2.4),
    ("今天天气很好，我们去公园。", 2.0),
    ("ዛሬ የአየሩ ሁኔታ በጣም ጥሩ ነው", 2.2),
    ("आज मौसम बहुत अच्छा है और हम बाहर जा रहे हैं", 2.4),
    ("วันนี้อากาศดีมากเราไปเที่ยวกัน", 1.8),
    ("오늘은 날씨가 아주 좋습니다", 1.8),
]


@pytest.mark.parametrize(("text", "seconds"), PACES, ids=range(len(PACES)))
def test_the_limits_on_speaking_rate_suit_the_script(text, seconds):
    """`seconds` is a brisk pace. Somewhat faster or slower is speech too; several times that is not."""
    text, seconds = text * 4, seconds * 4
    found = [speaking_rate_warning(text, seconds * scale, seconds * scale) for scale in (0.7, 1.5, 0.25, 12)]
    assert found[:2] == [None, None] and "too much" in found[2] and "too little" in found[3]


def test_check_and_prepare_show_the_layout_the_first_records_and_their_progress(cli, tmp_path, tones_store):
    manifest = put(put_audio(tmp_path) / "m.csv", "wav,spk_id,text,mood\n3/a.wav,ann,Hi there.,sad\n")
    report = cli("check", "csm", manifest, "--json").json
    assert (report["layout"], report["unused_columns"]) == ("delimited text", ["mood"])
    assert report["columns"] == {"audio": "wav", "text": "text", "speaker": "spk_id"}
    assert [(turn["speaker"], turn["text"], turn["seconds"]) for turn in report["first_records"]] == [
        ("ann", "Hi there.", 0.75)
    ]
    checked = cli("check", "csm", manifest)
    prepared = cli("prepare", "csm", manifest, f"codec_path={tones_store}", "--out", tmp_path / "store")
    for shown in (checked.out, prepared.err):
        assert all(part in shown for part in ("layout: delimited text", "not used: mood", 'speaker ann: "Hi there."'))
    assert "Checking records 1/1" in checked.err


def test_speakers_that_differ_only_in_spelling_are_named(tmp_path):
    manifest = put(put_audio(tmp_path) / "m.csv", "audio,text,speaker\n3/a.wav,Hi,ann\n3/b.wav,Hi,Ann\n")
    (problem,) = vocable.check("csm", manifest)["problems"]
    assert '"ann" and "Ann"' in problem["message"]


def test_audio_in_both_training_and_validation_is_named_by_check_and_by_train(cli, tmp_path):
    train = manifest_of(tmp_path, [(hiss(seed=n), "Hello.") for n in (0, 1)])
    valid = manifest_of(tmp_path, [(hiss(seed=n), "Hello.") for n in (2, 3)], "valid.jsonl")
    shutil.copy(tmp_path / "train.jsonl0.wav", tmp_path / "valid.jsonl1.wav")
    (problem,) = vocable.check("csm", train, settings={"data.valid": valid})["problems"]
    assert problem["where"] == f"{valid}:2"
    assert f"overlaps training: the same audio is in {train}:1" in problem["message"]
    settings = ["preset=tiny", "codebooks=2", "train.steps=1", "samples=0"]
    trained = cli("train", "csm", *settings, "--data", train, "--valid", valid, "--out", tmp_path / "run")
    assert (trained.code, problem["message"] in trained.err) == (0, True)


def test_train_refuses_with_the_errors_that_check_lists(cli, tmp_path):
    clips = [(hiss(), "Fine."), (hiss(31), "Long."), (hiss() * np.nan, "NaN."), (hiss(), ""), (hiss(0.005), "Short.")]
    manifest = manifest_of(tmp_path, [*clips, (hiss(), "Gone.")])
    (tmp_path / "train.jsonl5.wav").unlink()
    checked = cli("check", "csm", manifest, "--json")
    trained = cli("train", "csm", "preset=tiny", "--data", manifest, "--out", tmp_path / "run")
    assert (checked.code, trained.code, checked.json["records"]) == (2, 2, 1)
    listed = [f"{problem['where']}: {problem['message']}" for problem in checked.json["problems"]]
    assert [line for line in trained.err.splitlines() if line.startswith(str(manifest))] == listed
    assert len(listed) == 5


def test_a_written_manifest_keeps_conversations_whole(tmp_path):
    talk = {**conversation(ROWS[:3], "speaker_", "url"), "training_mask": [False, True, True], "language": "en"}
    talk["messages"][1]["content"].append({"type": "audio", "url": "7/d.wav", "offset": 0.25, "duration": 0.25})
    talk["messages"][2]["content"].pop()
    source = put(put_audio(tmp_path) / "talk.jsonl", lines([talk]))
    vocable.check("csm", source, manifest=tmp_path / "out" / "clean.jsonl")
    (before,), (after,) = (read_speech(str(path)) for path in (source, tmp_path / "out" / "clean.jsonl"))
    assert after.turns == before.turns


def test_a_manifest_is_written_again_only_while_nobody_has_changed_it(cli, tmp_path):
    source, clean = put(put_audio(tmp_path) / "m.csv", TEXTS["csv"]), tmp_path / "clean.jsonl"
    assert [cli("check", "csm", tmp_path, "--manifest", clean).code for _ in range(2)] == [0, 0]
    assert list(json.loads(clean.read_text().splitlines()[0])) == ["audio", "text", "speaker"]
    clean.write_text(corrected := clean.read_text().replace("morning", "evening"))
    assert [cli("check", "csm", source, "--manifest", path).code for path in (clean, source)] == [2, 2]
    assert (clean.read_text(), source.read_text()) == (corrected, TEXTS["csv"])


def test_a_store_is_summarised_and_its_damage_found(tones, tones_store, tmp_path):
    source, stored = vocable.check("csm", tones), vocable.check("csm", tones_store)
    assert [stored[name] for name in ("records", "speakers", "codec", "problems")] == [
        24,
        source["speakers"],
        "builtin",
        [],
    ]
    assert stored["seconds"] == pytest.approx(source["seconds"], abs=24 / 25)
    for shard in (shutil.copytree(tones_store, tmp_path / "copy") / "shards").iterdir():
        shard.write_bytes(b"")
    assert len(vocable.check("csm", tmp_path / "copy")["problems"]) == 24
    assert shard.exists()


def test_check_imports_no_torch(tones, tones_store):
    script = "import sys, vocable.cli.main; [vocable.check('csm', data) for data in sys.argv[1:]]; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, tones, tones_store], capture_output=True, check=True).stdout
    assert {b"torch", b"transformers", b"soundfile"} & set(modules.split()) == {b"soundfile"}


def test_round_trips_resemble_their_originals(tones, tones_store, tmp_path):
    settings = {"preset": "tiny", "codec_path": tones_store, "check.round_trips": tmp_path}
    paths = vocable.check("csm", tones, settings=settings)["round_trips"]
    assert len(paths) == 8
    for original, decoded in zip(paths[::2], paths[1::2], strict=True):
        waves = [soundfile.read(path)[0] for path in (original, decoded)]
        powers = [np.abs(np.fft.rfft(wave, 8000))[:4000].reshape(-1, 100).sum(1) for wave in waves]
        assert np.corrcoef(powers)[0, 1] > 0.9


@pytest.mark.parametrize("corpus", ["digits", "arctic-slt", "arctic-bdl"])
def test_clean_real_corpora_get_no_warning(real_data, corpus):
    assert vocable.check("csm", real_data / "speech" / corpus / "valid.jsonl")["problems"] == []
