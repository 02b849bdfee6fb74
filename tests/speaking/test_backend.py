"""A backend that is only numpy speaks through every entrance, and nothing on the way imports the training side."""

import json
import subprocess
import sys

import soundfile

PROGRAM = """
import sys

import numpy as np
import uvicorn

import vocable
from vocable.cli.main import application
from vocable.recipes.aligned.config import SUPPORTS
from vocable.speaking.onnx_backend import AlignedSpeakConfig
from vocable.recipes.aligned.recipe import AlignedRecipe
from vocable.speaking.backend import END, Backend, Take, Word
from vocable.speaking.retries import RetryingReading
from vocable.speaking.scheduler import Scheduler


class Hum(Backend[AlignedSpeakConfig]):
    supports = SUPPORTS
    sample_rate = 8000
    speakers = ["ann"]
    defaults = AlignedSpeakConfig()

    def synthesize(self, prompts, config):
        takes = []
        for prompt in prompts:
            words = [Word(word, n / 10, (n + 1) / 10) for n, word in enumerate(prompt.text.split())]
            takes.append(Take(np.full(800 * len(words), 0.25, np.float32), END, words=words))
        return takes


AlignedRecipe.backend = lambda self, name, device: Hum()
RetryingReading.judge = None  # A model that always ends is never tried again.
add, Scheduler.add = Scheduler.add, None  # Only the server shares it among requests.
uvicorn.Server.run = lambda self, sockets: None  # The server has spoken by then, to warm up.

voice = vocable.load("model")
speech = voice.generate("One two. It is 3.")
assert [word.text for word in speech.words] == ["One", "two.", "It", "is", "3."]
assert np.array_equal(np.concatenate(list(voice.stream("One two. It is 3."))), speech.audio)
Scheduler.add = add
for arguments in (
    ["generate", "model", "--text", "One two.", "--out", "one.flac", "--subtitles", "one.srt"],
    ["generate", "model", "--requests", "list.txt", "--out", "takes"],
    ["generate", "model", "--requests", "list.txt", "--out", "takes"],
    ["serve", "model", "--port", "0"],
):
    application(arguments)(arguments, standalone_mode=False)
print(*sys.modules)
"""
TRAINING_SIDE = {"torch", "transformers", "pyarrow", "vocable.engine", "vocable.corpus", "vocable.metrics"}


def test_a_plain_backend_speaks_without_the_training_side(tmp_path):
    (tmp_path / "model").mkdir()
    metadata = {"format_version": 1, "recipe": "aligned", "speakers": ["ann"]}
    (tmp_path / "model" / "vocable.json").write_text(json.dumps(metadata))
    (tmp_path / "list.txt").write_text("Good morning.\nGood night.\n")
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not TRAINING_SIDE & set(done.stdout.splitlines()[-1].split())
    assert soundfile.info(tmp_path / "one.flac").frames == 1600
    assert "One two." in (tmp_path / "one.srt").read_text()
    assert (tmp_path / "takes" / "0002.wav").is_file()
