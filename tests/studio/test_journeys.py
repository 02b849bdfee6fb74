"""From an empty folder to a download, in Chromium, whose microphone is a WAV file.

Piper itself speaks the download under `make test-runtimes`. Elsewhere ONNX Runtime does, from Piper's two files.
"""

import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import requests
import soundfile

import vocable
from tests.serving.test_page import CHROMIUM, LISTEN, MARKUP
from tests.support.commands import curve
from tests.support.serving import wait_until
from tests.support.speech import read_jsonl
from tests.support.studio import RATE, TEXTS, StudioProcess, said, wav
from vocable.audio.waveform import load
from vocable.data.records import Clip
from vocable.models import onnx_runtime
from vocable.studio.wording import LEFT_OUT_OF_TRAINING

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

LONGEST = sorted(TEXTS, key=len, reverse=True)
FEW_STEPS = {"train.steps": 2, "train.warmup_steps": 1, "train.optimizer": "adamw", "train.eval_every": 1000}
LEAD_SECONDS = 2


@pytest.fixture(scope="module")
def microphone(tmp_path_factory):
    """Chromium plays this file once, each time that the page opens the microphone."""
    path = tmp_path_factory.mktemp("microphone") / "sound.wav"
    path.write_bytes(wav(said(pause=10)))
    return path


@pytest.fixture(scope="module")
def browser(microphone):
    expect.set_options(timeout=240_000)
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={microphone}%noloop"]
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=[*flags, "--disable-gpu"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(permissions=["microphone"], reduced_motion="reduce"), []
    page.set_default_timeout(240_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    page.add_init_script(LISTEN)
    yield page
    page.close()
    assert not errors


@pytest.fixture
def new_voice(page, tmp_path):
    with ExitStack() as stack:

        def start(name, settings):
            studio = StudioProcess(tmp_path / "my voice", settings)
            stack.callback(studio.kill)
            page.goto(studio.url)
            expect(page.get_by_text("one whose owner agrees")).to_be_visible()
            page.get_by_label("Name of the voice").fill(name)
            press(page, "New voice")
            expect(page.get_by_role("heading", name="Read aloud")).to_be_visible()
            return studio

        yield start


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go_to(page, step):
    page.get_by_role("navigation").get_by_role("link", name=step).click()


def get_ready(page, texts):
    page.get_by_text("Read a text of your own").click()
    page.get_by_label("Paste a story").fill("\n".join(texts))
    press(page, "Add these sentences")
    expect(page.get_by_text(f"Sentences added: {len(texts)}.")).to_be_visible()
    press(page, "Turn on the microphone")


def read_prompt(page, microphone, before_stopping=lambda: None):
    """By keyboard. The microphone is off while another step shows, so coming back plays the file from its start."""
    expect(page.locator("#prompt")).to_be_visible()
    text = page.locator("#prompt").inner_text()
    microphone.write_bytes(wav(sound := said(text, pause=LEAD_SECONDS)))
    go_to(page, "Train")
    go_to(page, "Record")
    expect(page.locator("#take")).to_be_focused()
    page.keyboard.press("Space")
    page.wait_for_timeout(1000 * (len(sound) / RATE - LEAD_SECONDS / 2))
    before_stopping()
    page.keyboard.press("Space")
    return text


def wait_for_next_prompt(page, text):
    """A busy machine may break the sound up, and the studio then doubts the take."""
    keep = page.get_by_role("button", name="Keep it anyway")
    expect(page.get_by_text(f"Saved: “{text}”").or_(keep)).to_be_visible()
    if keep.is_visible():
        keep.click()
    expect(page.locator("#prompt")).not_to_have_text(text)


def download(page, program):
    page.locator("summary", has_text=program).click()
    with page.expect_download() as saving:
        page.get_by_role("link", name=f"Download for {program}").click()
    return saving.value.path()


def train_and_download(page, folder):
    go_to(page, "Train")
    press(page, "Train my voice")
    expect(page.get_by_role("link", name="Use the voice").or_(page.get_by_text("did not finish"))).to_be_visible()
    assert page.get_by_text("Your voice is ready").is_visible(), page.locator("#training").text_content()
    page.get_by_role("link", name="Use the voice").click()
    zipfile.ZipFile(download(page, "Home Assistant")).extractall(folder)
    [graph] = folder.glob("*.onnx")
    return graph


def assert_speaks(graph):
    if runtimes := os.environ.get("VOCABLE_TEST_RUNTIMES"):
        out = graph.with_suffix(".wav")
        command = [Path(runtimes, "bin", "python"), "-m", "piper", "-m", graph, "-f", out, "--", "She keeps bees."]
        subprocess.run(command, check=True)
        samples, _ = soundfile.read(out)
    else:
        id_map = json.loads(Path(f"{graph}.json").read_bytes())["phoneme_id_map"]
        ids = np.array([[number for point in "_".join("^ʃiː kˈiːps bˈiːz.$") for number in id_map[point]]])
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0.667, 1, 0.8], np.float32)}
        samples = onnx_runtime().InferenceSession(graph).run(["output"], inputs)[0].ravel()
    assert 0.6 < len(samples) / RATE < 3 and samples.std() > 0.01


def test_reading_aloud_ends_in_a_download_that_speaks(page, new_voice, microphone, tmp_path):
    studio = new_voice(MARKUP, FEW_STEPS)
    get_ready(page, LONGEST[:12])
    press(page, "Check the room")
    expect(page.get_by_text("The room is quiet.")).to_be_visible()
    press(page, "Start reading")
    texts = []
    while not page.get_by_role("link", name="Go on to review").is_visible():
        texts.append(read_prompt(page, microphone))
        wait_for_next_prompt(page, texts[-1])
        assert [row["text"] for row in read_jsonl(studio.folder / "studio.jsonl")] == texts

    # The browser has not changed the level. A busy machine may have dropped a part of a take.
    takes = [load(Clip(path), RATE) for path in sorted((studio.folder / "takes").glob("*.wav"))]
    gains = [np.abs(take).max() / np.abs(said(text)).max() for take, text in zip(takes, texts, strict=True)]
    assert max(gains) == pytest.approx(1, abs=0.05)

    assert_speaks(train_and_download(page, tmp_path / "piper"))
    assert "tokens.txt" in zipfile.ZipFile(download(page, "Android")).namelist()
    with tarfile.open(download(page, "NVDA")) as archive:
        assert "MODEL_CARD" in archive.getnames()

    def samples_heard():
        page.wait_for_function("() => heard.length && heard.every(sound => sound.ended)")
        return page.evaluate("heard.splice(0).reduce((total, sound) => total + sound.samples, 0)")

    page.get_by_label("Type something to say").fill("Bo")
    page.keyboard.press("Enter")
    usual = samples_heard()
    press(page, "Keep as a phrase")
    page.get_by_text("Fix how a word is said").click()
    page.get_by_label("The word").fill("Bo")
    page.get_by_label("Spelt as it sounds").fill("bow wow wow wow wow")
    press(page, "Save and listen")
    samples_heard()
    page.reload()
    press(page, "Bo")
    assert samples_heard() > 1.5 * usual
    expect(page.locator("#voice-name")).to_have_text(MARKUP)
    assert vocable.check("aligned", studio.folder)["speakers"] == {MARKUP: len(texts)}

    # A copy stands in for a second training.
    shutil.copyfile(studio.folder / "runs/voice-1.jsonl", studio.folder / "runs/voice-2.jsonl")
    for kind in ("runs", "exports"):
        shutil.copytree(studio.folder / kind / "voice-1", studio.folder / kind / "voice-2")
    go_to(page, "Train")
    page.get_by_label("One sentence, in each voice").fill("Hi")
    for number in (1, 2):
        with page.expect_request(f"**/voices/{number}/speech"):
            page.get_by_role("button", name=f"Voice {number}").click()
        assert samples_heard() > 0.1 * RATE


@pytest.mark.pretrained
def test_two_memos_and_a_script_end_in_a_download_that_speaks(page, new_voice, tmp_path):
    studio = new_voice("Ann", FEW_STEPS | {"data.transcribe": "openai/whisper-tiny"})
    texts = [text for text in LONGEST if "," not in text][:5]
    files = {"monday.flac": said(*texts[:3], pause=1), "tuesday.ogg": said(*texts[3:], pause=1)}
    for name, sound in files.items():
        soundfile.write(tmp_path / name, sound, RATE)
    (tmp_path / "script.txt").write_text("\r\n".join([*texts, "Nobody read this line."]), encoding="utf-16")
    originals = {path: path.read_bytes() for path in (tmp_path / name for name in (*files, "script.txt"))}

    page.get_by_role("link", name="Or bring recordings").click()
    page.locator("#files").set_input_files(list(originals))
    press(page, "Add recordings")
    expect(page.locator("#brought-text")).not_to_be_empty()
    assert "Added 5 clips" in page.locator("#brought").text_content()
    assert "Nobody read this line." in page.locator("#brought-notes").text_content()

    def in_use():
        return sorted(row["text"] for row in read_jsonl(studio.folder / "studio.jsonl"))

    page.route("**/api/check", lambda route: route.fulfill(json={}))  # It has a test of its own.
    page.get_by_role("link", name="Review the clips").click()
    press(page, f"Correct the text: {texts[0]}")
    page.get_by_role("textbox", name="What is said in the clip").fill(MARKUP)
    press(page, "Save")
    press(page, f"Leave out: {texts[1]}")
    expect(page.get_by_text("4 clips in use, and 1 left out.")).to_be_visible()
    expect(page.get_by_text(MARKUP)).to_be_visible()
    assert in_use() == sorted([MARKUP, *texts[2:]])
    press(page, f"Undo: {MARKUP}")
    press(page, f"Put back: {texts[1]}")
    wait_until(lambda: in_use() == sorted(texts))

    assert_speaks(train_and_download(page, tmp_path / "piper"))
    for path, content in originals.items():
        assert path.read_bytes() == content == (studio.folder / "originals" / "upload-1" / path.name).read_bytes()


def test_a_studio_that_is_killed_loses_no_take_and_resumes_training(page, new_voice, microphone):
    steps = 14
    studio = new_voice("Ann", FEW_STEPS | {"train.steps": steps})
    for text in LONGEST[:4]:
        requests.post(f"{studio.url}/api/takes", wav(said(text)), params={"text": text}).raise_for_status()
    get_ready(page, LONGEST[4:5])
    press(page, "Start reading")
    text = read_prompt(page, microphone, studio.kill)
    expect(page.get_by_text("The studio has stopped.")).to_be_visible()
    expect(page.get_by_text("This take is not saved yet.")).to_be_visible()
    expect(page.locator("#prompt")).to_have_text(text)
    studio.start()
    wait_for_next_prompt(page, text)
    rows = read_jsonl(studio.folder / "studio.jsonl")
    assert [row["text"] for row in rows] == LONGEST[:5]
    assert np.square(load(Clip(Path(rows[-1]["audio"])), RATE)).sum() > 0.1 * np.square(said(text)).sum()

    too_short = rows[0] | {"audio": f"takes/{Path(rows[0]['audio']).name}", "offset": 1, "duration": 0.5}
    with (studio.folder / "studio.jsonl").open("a") as manifest:
        manifest.write(json.dumps(too_short) + "\n")
    go_to(page, "Train")
    press(page, "Train my voice")
    run = studio.folder / "runs" / "voice-1"
    expect(page.get_by_role("heading", name="Getting ready")).to_be_visible()
    wait_until(lambda: (run / "metrics.jsonl").exists() and '"lr"' in (run / "metrics.jsonl").read_text(), 240)
    studio.kill()
    expect(page.get_by_text("The studio has stopped.")).to_be_visible()
    studio.start()
    expect(page.get_by_text("Your voice is ready")).to_be_visible()
    saved = sorted(int(path.name.removeprefix("step-")) for path in (run / "checkpoints").glob("step-*"))
    assert saved[0] < saved[-1] == steps
    assert [step for step, _ in curve(run)] == list(range(1, steps + 1))
    *whole, doubted = read_jsonl(studio.folder / "studio.jsonl")
    assert whole == rows and doubted["doubts"] == [LEFT_OUT_OF_TRAINING]
