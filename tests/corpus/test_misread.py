"""Lists, subtitles and stores that once gave wrong records with no message."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import vocable
from tests.corpus.forms import ROWS, lines, put, read
from tests.support.speech import RATE, read_jsonl, tone, write_jsonl
from vocable.corpus.prepared import SpeechCorpus
from vocable.corpus.splits import SUMMARY_FILE, write_summary
from vocable.data import undo
from vocable.sweeps.folder import SweepFolder, is_same


def spoken(folder, name, content, files=("a.wav", "b.wav")):
    for file, row in zip(files, ROWS, strict=False):
        put(folder / file, row.wav)
    records, problems = read(put(folder / name, content))
    return [record[:2] for record in records], [problem.message for problem in problems]


def test_a_column_of_text_lengths_is_no_speaker(tmp_path):
    assert spoken(tmp_path, "m.txt", "a.wav|Tea is ready.|13\nb.wav|Come in.|8\n") == (
        [("0", "Tea is ready."), ("0", "Come in.")],
        [],
    )


def test_the_text_may_come_before_a_file_that_is_named_after_it(tmp_path):
    assert spoken(tmp_path, "m.csv", "a|a.wav\nb|b.wav\n") == ([("0", "a"), ("0", "b")], [])


@pytest.mark.parametrize("mark", ",;\t")
def test_sentences_may_come_before_their_files_with_any_delimiter(tmp_path, mark):
    content = f"Yes.{mark}a.wav\nCome in.{mark}b.wav\n"
    assert spoken(tmp_path, "m.csv", content) == ([("0", "Yes."), ("0", "Come in.")], [])


def test_aishell3_is_read_without_its_pinyin(tmp_path):
    content, files = "SSB00070001.wav\t山 shan1 水 shui3\n", ["wav/SSB0007/SSB00070001.wav"]
    assert spoken(tmp_path, "content.txt", content, files) == ([("SSB0007", "山水")], [])


@pytest.mark.parametrize("rows", ["a.wav,Hi,ann\nb.wav,Bye,\n", "a.wav,Hi, Ann\nb.wav,Bye\n"])
def test_an_empty_speaker_beside_named_ones_is_an_error(tmp_path, rows):
    (message,) = spoken(tmp_path, "m.csv", "audio,text,speaker\n" + rows)[1]
    assert "the speaker is empty, though line 2 has" in message


def test_a_time_of_infinity_is_refused_in_json_too(tmp_path):
    (message,) = spoken(tmp_path, "m.jsonl", '{"audio": "a.wav", "text": "Hi", "start": Infinity, "end": 0.5}')[1]
    assert "the start is 'Infinity'" in message


def test_an_address_is_found_by_its_name_in_the_audio_cache(tmp_path):
    put(tmp_path / "cache" / "a.wav", ROWS[0].wav)
    manifest = put(tmp_path / "m.jsonl", lines([{"audio": "https://example.invalid/x/a.wav?v=1", "text": "Hi"}]))
    assert [len(found) for found in read(manifest, audio_cache=str(tmp_path / "cache"))] == [1, 0]


CUES = {
    "digits last": (["Call\n911", "42"], [("0", "Call 911"), ("0", "42")]),
    "ruby": (["<ruby>山<rt>やま</rt></ruby>です", "はい"], [("0", "山です"), ("0", "はい")]),
    "names": (["Ann Lee: Tea?", "Bob: Yes: now."], [("Ann Lee", "Tea?"), ("Bob", "Yes: now.")]),
    "no name": (["Remember: tea.", "Yes."], [("0", "Remember: tea."), ("0", "Yes.")]),
    "two voices": (["<v Ann>Tea?</v>\n<v Bob>Yes.</v>", "<v Ann>Good."], [("Ann", "Good.")]),
}


@pytest.mark.parametrize("kind", ["vtt", "srt"])
@pytest.mark.parametrize("case", CUES)
def test_a_cue_gives_what_is_said_and_by_whom(tmp_path, case, kind):
    (first, second), wanted = CUES[case]
    cues = [f"00:00:00.000 --> 00:00:00.300\n{first}\n", f"00:00:00.300 --> 00:00:00.600\n{second}\n"]
    content = "\n".join(["WEBVTT\n", *cues] if kind == "vtt" else [f"{n}\n{cue}" for n, cue in enumerate(cues, 1)])
    records, messages = spoken(tmp_path, f"a.{kind}", content)
    assert records == wanted
    assert sum("two people speak" in message for message in messages) == 2 - len(wanted)


def test_generated_takes_are_data_and_the_summary_counts_them_as_synthetic(tmp_path, tones_store, capsys):
    takes = [("a", "up", {}), ("gone", "up", {}), ("b", "level", {"unusable": "cut off"}), ("a", "down", {})]
    for name in ("a", "b", "c.partial-1"):
        put(tmp_path / "takes" / f"{name}.wav", ROWS[0].wav)
    rows = [
        {"take": n, "audio": f"{n}.wav", "text": text, "synthetic": True, "seed": 1, **more} for n, text, more in takes
    ]
    put(tmp_path / "takes" / "takes.jsonl", lines(rows))
    vocable.prepare("csm", tmp_path / "takes", out=tmp_path / "store", settings={"codec_path": tones_store})
    said, corpus = capsys.readouterr().err, SpeechCorpus(tmp_path / "store")
    assert [record.turns[0].text for record in corpus] == ["down"]
    assert "gone.wav was deleted" in said and "cut off" in said and "seed" not in said
    write_summary(tmp_path, {"main": corpus, "real": SpeechCorpus(tones_store)}, None, 50)
    sources = json.loads((tmp_path / SUMMARY_FILE).read_text())["sources"]
    assert (sources["main"]["synthetic"], "synthetic" in sources["real"]) == (1, False)


def test_audio_that_was_replaced_by_another_of_its_length_is_not_paired_with_the_old_codes(
    tmp_path, tones, tones_store
):
    data = shutil.copytree(tones.parent, tmp_path / "audio")
    vocable.prepare("csm", data, out=tmp_path / "store", settings={"codec_path": tones_store})
    turn = SpeechCorpus(tmp_path / "store")[0].turns[0]
    (clip,) = turn.recordings()
    soundfile.write(clip.path, soundfile.read(clip.path)[0][::-1], RATE)
    assert turn.recordings() == []


def test_codes_of_only_the_start_of_an_mp3_are_found_and_made_again(tmp_path, tones_store, monkeypatch):
    soundfile.write(tmp_path / "a.mp3", np.tile(tone("up", "ann"), 6), RATE)
    manifest, store = write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.mp3", "text": "up up up"}]), tmp_path / "store"
    with monkeypatch.context() as patch:
        patch.setattr("vocable.audio.waveform.load", lambda clip, rate: np.full(rate // 2, 0.1, np.float32))
        vocable.prepare("csm", manifest, out=store, settings={"codec_path": tones_store})
    (problem,) = vocable.check("csm", store)["problems"]
    assert (problem["severity"], "hold only 0.5 s of the 1.4 s" in problem["message"]) == ("error", True)
    assert vocable.prepare("csm", manifest, out=store)["seconds"] == pytest.approx(1.44, abs=0.05)
    assert vocable.check("csm", store)["problems"] == []


def test_a_sweep_tells_a_manifest_whose_audio_was_replaced_from_what_it_was(tmp_path, tones):
    manifest = shutil.copytree(tones.parent, tmp_path / "audio") / tones.name
    before, again = (SweepFolder(tmp_path / "sweep").by_content(str(manifest)) for _ in range(2))
    soundfile.write(read_jsonl(manifest)[3]["audio"], tone("up", "bob", 99), RATE)
    assert is_same(again, before)
    assert not is_same(SweepFolder(tmp_path / "sweep").by_content(str(manifest)), before)


def test_a_file_that_cannot_be_deleted_does_not_take_the_place_of_a_refusal(tmp_path, monkeypatch, capsys):
    def remove(path, real=undo.remove):
        if path.name == "mapped":
            raise PermissionError(13, "The file is in use")
        real(path)

    monkeypatch.setattr(undo, "remove", remove)
    snapshot = undo.Snapshot(tmp_path)
    for name in ("mapped", "free"):
        put(tmp_path / name, "new")
    snapshot.restore()
    assert [path.name for path in tmp_path.iterdir()] == ["mapped"] and "in use" in capsys.readouterr().err


def test_the_page_of_a_few_clips_says_that_it_compared_none(tmp_path, tones):
    vocable.check("csm", write_jsonl(tmp_path / "m.jsonl", read_jsonl(tones)[:4]), report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Too few clips to compare" in page and "No clip has a warning" not in page
