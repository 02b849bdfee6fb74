"""The studio's routes, on a server that each test has started on loopback."""

import errno
import http.client
import io
import json
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import requests
import soundfile

import vocable
from tests.support.serving import wait_until
from tests.support.speech import read_jsonl, write_jsonl
from tests.support.studio import RATE, TEXTS, said, wav
from vocable.serving.access import url_of
from vocable.studio import tasks
from vocable.studio.app import MAX_UPLOAD_BYTES
from vocable.studio.clips import Row
from vocable.studio.folder import StudioFolder
from vocable.studio.recording import add_brought
from vocable.studio.server import prepared_studio
from vocable.studio.wording import DOUBTS, FULL_DISK
from vocable.text.lexicon import read_lexicon


class Client:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    def post(self, route, **fields):
        return requests.post(f"{self.url}/api/{route}", json=fields)

    def get(self, route, **query):
        return requests.get(f"{self.url}/api/{route}", query).json()

    def take(self, text, sound=None, **query):
        content = wav(said(text) if sound is None else sound)
        return requests.post(f"{self.url}/api/takes", content, params={"text": text, **query})

    def upload(self, number, name, content):
        return requests.put(f"{self.url}/api/uploads/{number}", content, params={"name": name})

    def in_use(self):
        return [row["text"] for row in read_jsonl(self.folder / "studio.jsonl")]

    def outcome(self, job):
        wait_until(lambda: self.get("state")["jobs"][job]["state"] != "running", 240)
        return self.get("state")["jobs"][job]


@pytest.fixture
def open_studio(tmp_path, monkeypatch):
    """Opening it again closes the last one. The prompts keep their order, as ordering them takes a second."""
    monkeypatch.setattr("vocable.studio.folder.order_by_coverage", lambda prompts, _: prompts)
    with ExitStack() as stack:

        def start(language="en-us", **settings):
            stack.close()
            server, listener = stack.enter_context(prepared_studio(tmp_path / "voice", 0, settings))
            client = Client(tmp_path / "voice", url_of(listener))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            if client.get("state")["name"] is None:
                client.post("voice", name="Ann", language=language).raise_for_status()
            return client

        yield start


@pytest.fixture
def studio(open_studio):
    return open_studio()


def message(response):
    return response.json()["error"]["message"]


def test_a_take_is_saved_whole_and_once_and_its_speech_is_listed(studio):
    sound = said(TEXTS[0], pause=2)
    take = studio.take(TEXTS[0], sound).json()
    assert studio.take(TEXTS[0], sound).json() == take and take["doubts"] == []
    [row] = read_jsonl(studio.folder / "studio.jsonl")
    assert Path(row["audio"]).read_bytes() == wav(sound)
    assert row["offset"] == pytest.approx(1.8, abs=0.2) and row["duration"] < len(sound) / RATE - 3.4
    played, _ = soundfile.read(io.BytesIO(requests.get(f"{studio.url}/api/clips/{take['key']}/audio").content))
    np.testing.assert_allclose(played, sound[round(row["offset"] * RATE) :][: len(played)], atol=1e-4)
    assert vocable.check("aligned", studio.folder)["seconds"] == pytest.approx(studio.get("state")["meter"]["seconds"])


def test_doubtful_clips_come_first_and_a_new_take_can_be_undone(studio):
    wrong = studio.take(TEXTS[0], said(TEXTS[1])).json()
    studio.take(TEXTS[2])
    assert [clip["doubts"] for clip in studio.get("clips")["clips"]] == [[DOUBTS["text"]], []]
    studio.take(TEXTS[0], said(pause=1), replaces=wrong["key"])  # Silence replaces nothing.
    assert studio.in_use() == [TEXTS[0], TEXTS[2]]
    second = studio.take(TEXTS[0], said(TEXTS[0], pause=1), replaces=wrong["key"]).json()
    right = studio.take(TEXTS[0], replaces=second["key"]).json()

    def keys_in_use():
        return [clip["key"] for clip in studio.get("clips", search=TEXTS[0].upper())["clips"] if not clip["left_out"]]

    assert keys_in_use() == [right["key"]]
    studio.post(f"clips/{wrong['key']}", reviewed=True, left_out=False)
    assert keys_in_use() == [wrong["key"]]


def test_prompts_phrases_words_and_decisions_survive_a_restart(open_studio):
    studio = open_studio()
    first = studio.get("state")["prompt"]
    studio.post("prompts", text=f"{TEXTS[0]} {TEXTS[1]}\n\nGood night\nSee you")
    key = studio.take(TEXTS[0]).json()["key"]
    studio.post(f"clips/{key}", reviewed=True, left_out=True, text="Other words.")
    studio.post("prompts/skip", text=TEXTS[1])
    studio.post("phrases", text="Tea, please.", kept=True)
    words = {"C#": "see sharp", 'a, "b"; c = d': "/eɪ/", "word": "pronunciation"}
    for written, spoken in words.items():
        studio.post("words", written=written, spoken=spoken).raise_for_status()

    studio = open_studio()
    unread = StudioFolder(studio.folder).unread_prompts()
    assert (unread[:3], unread[-1]) == (["Good night", "See you", first], TEXTS[1])
    assert studio.get("state")["phrases"] == ["Tea, please."]
    assert read_lexicon(studio.folder / "studio-lexicon.txt") == words
    [clip] = studio.get("clips")["clips"]
    assert (clip["text"], clip["original_text"], clip["left_out"]) == ("Other words.", TEXTS[0], True)


def test_another_language_has_no_prompts_until_a_text_is_given(open_studio):
    studio = open_studio("nl")
    assert studio.get("state")["prompt"] is None
    assert "Left out" in studio.post("prompts", text="Het is 3 uur. Привет, мир.").json()["message"]
    assert studio.get("state")["prompt"] == "Het is 3 uur."


def test_a_manifest_that_is_edited_by_hand_is_followed(studio):
    key = studio.take(TEXTS[0]).json()["key"]
    manifest = studio.folder / "studio.jsonl"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"text": "Mine.", "mood": "calm"}), "utf-8-sig")
    studio.post(f"clips/{key}", reviewed=True).raise_for_status()
    assert [(row["text"], row["mood"]) for row in read_jsonl(manifest)] == [("Mine.", "calm")]
    manifest.write_text("{broken")
    assert "studio.jsonl:1" in message(studio.take(TEXTS[1])) and manifest.read_text() == "{broken"


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://example.com"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Host": "example.com"}],
)
def test_other_sites_are_refused(studio, headers):
    assert requests.get(f"{studio.url}/api/state", headers=headers).status_code == 403
    assert requests.post(f"{studio.url}/api/uploads", headers=headers).status_code == 403
    assert not (studio.folder / "originals").exists()


def test_an_upload_over_the_limit_is_refused_before_it_is_sent(studio):
    studio.post("uploads")
    with closing(http.client.HTTPConnection(studio.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("PUT", "/api/uploads/1?name=a.wav", headers={"Content-Length": MAX_UPLOAD_BYTES + 1})
        response = connection.getresponse()
        assert response.status == 413 and b"1,000 MB" in response.read()


def test_no_file_outside_the_folder_is_written_or_read(studio, tmp_path):
    (outside := tmp_path / "outside.wav").write_bytes(wav(said(TEXTS[0])))
    studio.post("uploads")
    for name in ("../../../a.wav", "..\\..\\b.wav", "C:c.wav", "nul.wav"):
        studio.upload(1, name, b"sound").raise_for_status()
    upload = studio.folder / "originals" / "upload-1"
    assert {path.parent for path in tmp_path.rglob("*.wav")} == {tmp_path, upload} and len(list(upload.iterdir())) == 4
    assert "Two files" in message(studio.upload(1, "NUL.wav", b"")) and studio.upload(1, "a.py", b"").status_code == 400

    write_jsonl(upload / "metadata.jsonl", [{"audio": str(outside), "text": TEXTS[0]}])
    with pytest.raises(vocable.UserError, match="outside the studio's folder"):
        tasks.bring(StudioFolder(studio.folder), "originals/upload-1", {})
    write_jsonl(studio.folder / "studio.jsonl", [{"audio": "../outside.wav", "text": TEXTS[0]}])
    [clip] = studio.get("clips")["clips"]
    assert requests.get(f"{studio.url}/api/clips/{clip['key']}/audio").status_code == 404


def test_a_full_disk_is_named_and_the_take_can_be_sent_again(studio, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "full")

    studio.take(TEXTS[0])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fail)
        assert message(studio.take(TEXTS[1])) == FULL_DISK
    assert studio.get("state")["meter"]["clips"] == 1
    studio.take(TEXTS[1])
    assert studio.in_use() == TEXTS[:2] and len(list((studio.folder / "takes").iterdir())) == 2


def test_a_folder_of_clips_is_taken_in_unchanged_and_compared(open_studio, tmp_path):
    (folder := tmp_path / "voice").mkdir()
    rows = [{"audio": f"{number}.wav", "text": text} for number, text in enumerate(TEXTS[:12])]
    for row in rows:
        sound = said(row["text"], pause=0.1)
        (folder / row["audio"]).write_bytes(wav(np.convolve(sound, np.ones(9) / 9) if row is rows[5] else sound))
    before = write_jsonl(folder / "metadata.jsonl", rows).read_bytes()
    studio = open_studio()
    assert studio.outcome("bring")["added"] == 12
    again = tasks.bring(StudioFolder(folder), ".", {})["rows"]
    assert len(again) == 12 and not add_brought(StudioFolder(folder), [Row(**row) for row in again])

    pytest.importorskip("speechmos")
    studio.post("check")
    assert studio.outcome("check")["advice"] == "Record 3 more minutes."
    [doubts] = [clip["doubts"] for clip in studio.get("clips", count=3)["clips"] if clip["text"] == TEXTS[5]]
    assert 'The voice is unlike the other clips of speaker "Ann".' in doubts  # It is muffled.
    studio.post(f"clips/{studio.get('clips')['clips'][0]['key']}", reviewed=True, left_out=True)
    assert vocable.check("aligned", folder)["speakers"] == {"Ann": 11}
    assert (folder / "metadata.jsonl").read_bytes() == before


def test_a_misread_sentence_waits_for_review(studio, monkeypatch):
    heard = iter([*TEXTS[:3], "Please put the yellow boxes over there by the old garden gate."])
    monkeypatch.setattr(
        "vocable.corpus.transcription.whisper.open_whisper", lambda *_: lambda waves, *_: [next(heard) for _ in waves]
    )
    monkeypatch.setattr("vocable.corpus.transcription.recordings.split_in_two", lambda clip: [clip])
    monkeypatch.setattr("vocable.corpus.transcription.split._SENTENCE_PAUSE", 90)
    studio.post("uploads")
    studio.upload(1, "memo.wav", wav(said(*TEXTS[:3], TEXTS[2], pause=1.5)))
    studio.upload(1, "script.txt", "\n".join(TEXTS[:3]).encode())
    *read, misread = tasks.bring(StudioFolder(studio.folder), "originals/upload-1", {})["rows"]
    assert [(row["text"], row["left_out"]) for row in read] == [(text, False) for text in TEXTS[:3]]
    assert misread["left_out"] and misread["text"] == TEXTS[2] and "old garden gate" in misread["doubts"][0]


def test_a_training_that_fails_says_why_and_can_be_tried_again(open_studio):
    studio = open_studio(**{"model.base": "no/such/folder"})
    assert "at least 15 seconds" in message(studio.post("train"))
    for text in TEXTS[:5]:
        studio.take(text)
    studio.post("train")
    outcome = studio.outcome("train")
    assert outcome["state"] == "failed" and "no/such/folder" in outcome["message"]
    studio.post("train").raise_for_status()
    studio.post("jobs/train/cancel")
    state = open_studio().get("state")
    assert (state["jobs"]["train"], state["run"]["number"], state["voices"]) == ({"state": "idle"}, 1, [])


def test_a_second_studio_on_a_folder_is_refused(studio, cli):
    outcome = cli("studio", studio.folder, "--port", 0, "--no-browser")
    assert outcome.code == 2 and "open on" in outcome.err
