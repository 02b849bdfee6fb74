"""What listens to the takes. It shares no code with Vocable, and nothing is trained against it. Clips are at 16 kHz."""

from functools import cached_property

import torch

from benchmarks import likeness, sentences

WAV2VEC2 = "facebook/wav2vec2-base-960h"


class Judges:
    """Whisper base hears only the test sentences. Settings are chosen on the others, by wav2vec2."""

    def __init__(self, split):
        self._split = split

    @cached_property
    def _recogniser(self):
        if self._split == "test":
            return sentences.Judges().transcribe
        from transformers import pipeline

        recognise = pipeline("automatic-speech-recognition", WAV2VEC2, device="cpu")
        return lambda clips: [recognise(clip)["text"] for clip in clips]

    @cached_property
    def _encoder(self):
        return likeness.SpeakerEncoder()

    def transcribe(self, clips):
        return self._recogniser(clips)

    def embed(self, clips) -> torch.Tensor:
        """Resemblyzer's unit vector for the voice of all the clips."""
        return self._encoder(clips)
