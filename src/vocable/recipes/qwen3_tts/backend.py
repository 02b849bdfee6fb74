"""From a request to the model's input: one of its own voices, or one that is cloned from a clip, and a language."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.records import DEFAULT_SPEAKER, Clip, speaker_name
from vocable.errors import UserError
from vocable.recipes.qwen3_tts.config import DEFAULT_BASE, Qwen3SpeakConfig
from vocable.recipes.qwen3_tts.generation import CodeGenerator, ModelInput
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel
from vocable.recipes.qwen3_tts.saved_model import ModelMetadata
from vocable.recipes.qwen3_tts.voices import voice_vectors
from vocable.speaking.backend import ContextTurn, Prompt
from vocable.speech.codecs.base import Codec
from vocable.speech.codecs.qwen3 import Qwen3Codec
from vocable.tts.frame_backend import FrameBackend, FrameLimit

_VOICE_DESIGN = "voice_design"


@dataclass(frozen=True)
class Reference(ContextTurn):
    """A recording to clone."""

    vector: np.ndarray | None = None


@dataclass(frozen=True)
class RecordPrompt(Prompt):
    """In place of a record of a corpus, which may state its language and have a speaker that the model lacks."""

    language: str | None = None
    speaker_embedding: np.ndarray | None = field(default=None, compare=False)


class Qwen3Backend(FrameBackend):
    def __init__(self, model: Qwen3TtsModel, description: ModelMetadata, codec: Codec, device: torch.device) -> None:
        super().__init__(
            codec, description.preprocessing, sorted(description.speakers) or None, description.generate, device
        )
        self.model, self.description = model, description
        # Every part of a long text continues the same clip.
        self._primed = lru_cache(2)(lambda codes: _after(codec, codes))

    def build_generator(self, dtype: torch.dtype) -> CodeGenerator:
        """The depth decoder overflows fp16, so a GPU without bf16 decodes in fp32."""
        return CodeGenerator(self.model, self.device, torch.float32 if dtype == torch.float16 else dtype)

    def config(self, settings: Mapping[str, Any]) -> Any:
        config = super().config(settings)
        if config.language is not None:
            chosen_language(self.description, config.language, "language")
        kind, size = (self.description.config.get(key) for key in ("tts_model_type", "tts_model_size"))
        if config.instruct and (kind not in (_VOICE_DESIGN, "custom_voice") or size == "0b6"):
            raise UserError("Only VoiceDesign and the 1.7B CustomVoice model heed instruct. Leave it out.")
        return config

    def request(self, choice: Any, text: str, source: Any, seed: int) -> Prompt:
        if self.speakers is None and not source and speaker_name(choice) != DEFAULT_SPEAKER:
            raise UserError("This model has no named voices. Clone one with --voice, or fine-tune it on one.")
        return super().request(choice, text, source, seed)

    def served_request(self, text: str, voice: str | None, manner: str | None, seed: int) -> Prompt:
        return super().served_request(text, voice if self.speakers else None, manner, seed)

    def read_source(self, context: Any) -> Any:
        if context is not None and context != []:
            raise UserError("This model does not follow a conversation. To clone a voice, give --voice instead.")
        return []

    def read_voice(self, path: Path, text: str) -> Any:
        if self.description.encoder is None:
            raise UserError(
                "This model has no speaker encoder, so it cannot clone a voice. Choose one of its voices with "
                f"--speaker, or use {DEFAULT_BASE} or a fine-tune of it."
            )
        waveform = self.preprocessing.load(Clip(path), self.codec.sample_rate)
        [codes] = self.codec.encode([waveform])
        vector = self.description.encoder(waveform)
        return [Reference(DEFAULT_SPEAKER, text, codes, cloned=True, vector=vector)]

    def prompts(self, corpus: SpeechCorpus, count: int | None, seed: int) -> tuple[list[Prompt], list[StoredTurn]]:
        prompts, turns = super().prompts(corpus, count, seed)
        names = sorted({turn.speaker for turn in turns} - self.description.speakers.keys())
        speaker_embeddings = dict(zip(names, voice_vectors(names, [corpus], self.description, self.codec), strict=True))
        return [
            RecordPrompt(
                prompt.text, turn.speaker, prompt.seed, (), turn.language, speaker_embeddings.get(turn.speaker)
            )
            for prompt, turn in zip(prompts, turns, strict=True)
        ], turns

    def _language(self, prompt: Prompt, config: Qwen3SpeakConfig) -> str | None:
        if isinstance(prompt, RecordPrompt) and prompt.language:
            return self.description.layout.language(prompt.language)
        if config.language is not None:
            return chosen_language(self.description, config.language, "language")
        return None if prompt.context else self.description.speakers.get(prompt.speaker or DEFAULT_SPEAKER)

    def model_input(self, prompt: Prompt, config: Qwen3SpeakConfig) -> tuple[ModelInput, FrameLimit]:
        description, language = self.description, self._language(prompt, config)
        layout = description.layout
        names = list(description.speakers)
        speaker = prompt.speaker or DEFAULT_SPEAKER
        positions = layout.architecture.max_positions
        if prompt.context:  # The voice to clone, or the first part of a text whose voice was left to chance.
            clip = prompt.context[-1]
            vector = clip.vector if isinstance(clip, Reference) else None
            voice = None if vector is None else len(names)
            line = clip.text, clip.codes, prompt.text, language, voice
            start, left_over = (
                layout.streaming_continuation(*line) if config.streaming_layout else (layout.continuation(*line), [])
            )
            inputs = ModelInput(layout.instructed(config.instruct, start), left_over, vector)
            turn = len(clip.codes)
            dropped, limit = self.fit_context(prompt, config, [turn], len(inputs.prompt.text) - turn, positions)
            return self.model_input(replace(prompt, context=()), config) if dropped else (inputs, limit)
        speaker_embedding = prompt.speaker_embedding if isinstance(prompt, RecordPrompt) else None
        voice = names.index(speaker) if speaker in names else None if speaker_embedding is None else len(names)
        if voice is None and not config.instruct and description.config.get("tts_model_type") == _VOICE_DESIGN:
            raise UserError('A VoiceDesign model has no voice of its own. Describe one, as in instruct="A calm woman".')
        start = layout.instructed(config.instruct, layout.prompt(prompt.text, language, voice))
        inputs = ModelInput(start, (), speaker_embedding)
        return inputs, self.fit_context(prompt, config, [], len(inputs.prompt.text), positions)[1]

    def codec_for(self, prompt: Prompt) -> Codec:
        """Speech that continues a clip is decoded after it."""
        return self._primed(prompt.context[-1].codes.astype(np.int64).tobytes()) if prompt.context else self.codec


def _after(codec: Codec, codes: bytes) -> Codec:
    frames = np.frombuffer(codes, np.int64).reshape(-1, codec.codebooks)
    return codec.after(frames) if isinstance(codec, Qwen3Codec) else codec


def chosen_language(description: ModelMetadata, name: str, setting: str) -> str | None:
    """The model's name for the language that a user asks for."""
    language = description.layout.language(name)
    if language is None and name.lower() != "auto":
        known = ", ".join(sorted(description.architecture.languages))
        raise UserError(f"{setting}={name} is not a language of this model. Choose auto, or one of: {known}.")
    return language
