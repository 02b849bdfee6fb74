"""Running `vocable studio` on loopback, and real sentences to give it."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

import vocable
from tests.support.commands import assignments
from tests.support.speech import read_jsonl
from vocable.audio.waveform import load
from vocable.data.records import Clip

RATE = 24000
SENTENCES = {
    row["text"]: Path(row["audio"])
    for row in read_jsonl(Path(vocable.__file__).parent / "demo_data" / "sentences" / "train.jsonl")
}
TEXTS = list(SENTENCES)


def said(*texts, pause=0.6, noise=2e-4):
    """The sentences in a quiet room, with a pause before, between and after them."""
    silence = np.zeros(round(pause * RATE))
    parts = [part for text in texts for part in (0.5 * load(Clip(SENTENCES[text]), RATE), silence)]
    speech = np.concatenate([silence, *parts])
    return (speech + np.random.default_rng(0).normal(0, noise, len(speech))).astype(np.float32)


def wav(samples):
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), RATE, format="WAV", subtype="PCM_16")
    return file.getvalue()


class StudioProcess:
    """The command itself. Started again, it keeps its port."""

    def __init__(self, folder, settings):
        self.folder, self.settings, self.port = folder, settings, 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "vocable", "studio", self.folder, "--port", str(self.port), "--no-browser"]
        self.process = subprocess.Popen([*command, *assignments(self.settings)], stderr=subprocess.PIPE, text=True)
        lines = []
        for line in self.process.stderr:
            lines.append(line)
            if address := re.search(r"http://127.0.0.1:(\d+)", line):
                self.url, self.port = address[0], int(address[1])
                return
        raise AssertionError("".join(lines))

    def kill(self):
        self.process.kill()
        assert "Traceback" not in self.process.communicate()[1]
