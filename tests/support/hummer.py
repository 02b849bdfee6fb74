"""A speech model of numpy alone. Each word is a tone, and each part starts and ends with silence, as real ones do."""

import json
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from vocable.recipes.aligned.config import SUPPORTS
from vocable.recipes.aligned.recipe import AlignedRecipe
from vocable.speaking.backend import END, Backend, Delivery, Take, Word
from vocable.speaking.model_text import Lengths, ModelText
from vocable.speaking.onnx_backend import AlignedSpeakConfig
from vocable.text.front_end import FrontEnd

RATE = 8000
WORD_SECONDS = 0.1


class Hummer(Backend[AlignedSpeakConfig]):
    sample_rate = RATE
    defaults = AlignedSpeakConfig()

    def __init__(self):
        self.speakers = ["ann"]
        self.supports = replace(SUPPORTS, delivery=False)
        self.prompts = []
        self.edges = (0.15, 0.25)
        """Seconds of faint noise before and after the words."""
        self.level = 0.5
        self.reads_phonemes = False

    @property
    def texts(self):
        return [prompt.text for prompt in self.prompts]

    def phonemes(self, prompt):
        return f"{prompt.language}:{prompt.text}" if self.reads_phonemes else None

    def _take(self, prompt):
        self.prompts.append(prompt)
        before, after = self.edges
        tone = self.level * np.cos(np.arange(round(WORD_SECONDS * RATE)) * 2 * np.pi * 400 / RATE)
        audio, times = np.zeros(round(before * RATE)), []
        for word, delivery in zip_longest(prompt.text.split(), prompt.delivery, fillvalue=Delivery()):
            times.append(Word(word, len(audio) / RATE, len(audio) / RATE + WORD_SECONDS))
            breath = np.full(round((delivery.pause or 0) * RATE), 0.1)
            audio = np.concatenate([audio, tone, breath])
        audio = np.pad(audio, (0, round(after * RATE)))
        audio += np.random.default_rng(prompt.seed).normal(0, 0.001, len(audio))
        return Take(audio.astype(np.float32), END, words=times)

    def synthesize(self, prompts, config):
        return list(map(self._take, prompts))

    def stream(self, prompt, config):
        take = self._take(prompt)
        yield from np.split(take.audio.copy(), [7, 25, 300])
        return take

    def install(self, folder, monkeypatch):
        """Make `folder` a model that this speaks for."""
        folder.mkdir(exist_ok=True)
        metadata = {"format_version": 1, "recipe": "aligned", "speakers": self.speakers}
        (folder / "vocable.json").write_text(json.dumps(metadata))
        ModelText(FrontEnd(normalizer="v1"), Lengths(median=1, longest=100)).write(folder)
        monkeypatch.setattr(AlignedRecipe, "backend", lambda *_: self)


def silences(audio):
    """The seconds of each stretch of over 20 ms in which no tone sounds."""
    loud = np.flatnonzero(np.abs(np.concatenate([[1], audio, [1]])) > 0.05)
    return [gap / RATE for gap in np.diff(loud).tolist() if gap > 0.02 * RATE]
