"""From a text to speech in one pass. It cannot skip, repeat or fail to stop, and it knows when each word is said."""

import math
from collections.abc import Callable, Generator, Sequence

import numpy as np
import torch

from vocable.corpus.aligner.features import HOPS_PER_SECOND
from vocable.corpus.aligner.hmm import STATES
from vocable.recipes.aligned.config import SUPPORTS
from vocable.recipes.aligned.latents.batches import text_inputs, time_inputs
from vocable.recipes.aligned.latents.model import LatentModel, sharpen_voicing
from vocable.recipes.aligned.phase import PITCH, VOICING
from vocable.recipes.aligned.rows import EDGE_HOPS, LEAST_MARK_HOPS
from vocable.recipes.aligned.saved_model import ModelMetadata
from vocable.speaking.backend import END, Prompt, Take
from vocable.speaking.onnx_backend import AlignedSpeakConfig, Transcription
from vocable.speech.codecs.base import Codec
from vocable.tts.codec_backend import CodecBackend

_SHORTEST_PAUSE_HOPS = 2
"""A pause that is predicted to be shorter is the mean of none and of one that is rare."""
_LONGEST_HOPS = 200
_VARIANCE_SCALE = 1.1
"""Regression shrinks its predictions toward the mean. This much undoes that."""
_TIMING_NOISE, _PITCH_NOISE = 0.15, 0.5
"""At a temperature of 1: in log duration, and in the speaker's deviations."""
_PITCH_NOISE_HOPS = 30


class LatentBackend(CodecBackend):
    supports = SUPPORTS

    def __init__(self, model: LatentModel, description: ModelMetadata, codec: Codec, device: torch.device) -> None:
        super().__init__(codec, description.preprocessing, list(description.languages), description.generate, device)
        self.model, self.description = model, description
        self.transcriber = description.transcriber()

    def check(self, prompt: Prompt, config: AlignedSpeakConfig) -> None:
        self.transcriber.transcribe(prompt)

    def phonemes(self, prompt: Prompt) -> str | None:
        return self.transcriber.phonemes(prompt)

    def _durations(self, text: Transcription, log_durations: np.ndarray, speed: float) -> np.ndarray:
        """In hops, adding up to whole frames. Ends are rounded and not lengths, so that no error builds up."""
        hops, is_pause = np.expm1(log_durations.clip(0, np.log1p(_LONGEST_HOPS))), [one.is_pause for one in text.known]
        pauses = np.where(hops > _SHORTEST_PAUSE_HOPS, hops, 0)
        for place, (symbol, origin) in enumerate(zip(text.known, text.origins, strict=True)):
            if (mark := text.symbols[origin].name) != symbol.name:
                pauses[place] = max(pauses[place], LEAST_MARK_HOPS.get(mark, 0))
        hops = np.where(is_pause, pauses, np.maximum(hops, STATES[self.description.aligner.units])) / speed
        hops[0] = min(hops[0], EDGE_HOPS[0])  # The least that training saw, so that a stream is heard soon.
        ends = np.maximum(hops, np.logical_not(is_pause)).cumsum().round().astype(int)
        ends[-1] += -ends[-1] % self.model.architecture.frame_hops
        return np.diff(ends, prepend=0)

    @torch.no_grad()
    def _latents(
        self, prompt: Prompt, text: Transcription, config: AlignedSpeakConfig
    ) -> tuple[np.ndarray, np.ndarray]:
        """[frames, latent_size], and the hops of each known symbol."""
        model, random, count = self.model, np.random.default_rng(prompt.seed), len(text.known)
        speaker, frame_hops = self.transcriber.speaker(prompt), model.architecture.frame_hops
        inputs = text_inputs([self.description.aligner.inventory.encode(text.known)], [speaker])
        states, log_durations = model.encode(**{name: item.to(self.device) for name, item in inputs.items()})
        noise = random.normal(0, _TIMING_NOISE * config.temperature, count)
        durations = self._durations(text, log_durations[:count, 0].float().cpu().numpy() + noise, config.speed)
        times = {name: item.to(self.device) for name, item in time_inputs([durations], frame_hops).items()}
        steps, predicted = model.regulate_length(states, **times)

        predicted[:, VOICING] = sharpen_voicing(predicted[:, VOICING])
        prosody = predicted.cpu().double().numpy()
        knots = random.normal(0, _PITCH_NOISE * config.temperature, len(prosody) // _PITCH_NOISE_HOPS + 2)
        prosody[:, PITCH] += np.interp(np.arange(len(prosody)) / _PITCH_NOISE_HOPS, np.arange(len(knots)), knots)
        mean, deviation = model.pitch_statistics[speaker].tolist()
        pitch = mean + deviation * prosody[:, PITCH, None].clip(-4, 4) + config.pitch * math.log(2) / 12
        periods = np.exp(pitch) / HOPS_PER_SECOND
        phase = 2 * np.pi * ((periods.cumsum(0) - periods / 2) % 1)
        acoustic_features = torch.from_numpy(np.concatenate([prosody, pitch, phase], 1)).float().to(self.device)
        components, _ = model.decode(
            steps, acoustic_features[:, :3], acoustic_features[:, 3:4], acoustic_features[:, 4:], times["hop_mask"]
        )
        return model.latents_of(components[: durations.sum() // frame_hops] * _VARIANCE_SCALE).cpu().numpy(), durations

    def _plan(self, prompt: Prompt, config: AlignedSpeakConfig) -> tuple[np.ndarray, Callable[[np.ndarray], Take]]:
        """The latents to decode, and what makes a take of their audio."""
        latents, durations = self._latents(prompt, text := self.transcriber.transcribe(prompt), config)
        kept = (
            latents if config.max_seconds is None else latents[: math.ceil(config.max_seconds * self.codec.frame_rate)]
        )

        def take(audio: np.ndarray) -> Take:
            words = self.transcriber.words(prompt, text, durations, len(audio) / self.sample_rate)
            return Take(audio, END if len(kept) == len(latents) else "max_seconds", words=words)

        return kept, take

    def synthesize(self, prompts: Sequence[Prompt], config: AlignedSpeakConfig) -> list[Take]:
        plans = (self._plan(prompt, config) for prompt in prompts)
        return [take(self.codec.decode_latents(latents) * config.volume) for latents, take in plans]

    def stream(self, prompt: Prompt, config: AlignedSpeakConfig) -> Generator[np.ndarray, None, Take]:
        (latents, take), sounds = self._plan(prompt, config), []
        for sound in self.codec.decode_latent_stream([latents]):
            sounds.append(sound * config.volume)
            yield sounds[-1].copy()  # The caller may change it.
        return take(np.concatenate(sounds))
