"""Training a Qwen3-TTS model: its voices and languages, its batches, and what it starts from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vocable.console import note
from vocable.corpus.prepared import SpeechCorpus
from vocable.data.config import MAIN, VALID, SpeechDataConfig
from vocable.engine.stage import Batch, Rows
from vocable.errors import UserError
from vocable.nn.lora import LLAMA_PROJECTIONS, add_lora
from vocable.recipes.qwen3_tts.architecture import read_architecture, scratch_config, scratch_tokenizer
from vocable.recipes.qwen3_tts.backend import Qwen3Backend, chosen_language
from vocable.recipes.qwen3_tts.batches import Qwen3Rows
from vocable.recipes.qwen3_tts.config import ModelConfig, Qwen3Settings
from vocable.recipes.qwen3_tts.convert import published_weights
from vocable.recipes.qwen3_tts.layout import Layout
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel
from vocable.recipes.qwen3_tts.saved_model import ModelFolder, ModelMetadata, write_folder
from vocable.recipes.qwen3_tts.voices import voice_vectors
from vocable.speech.codecs.base import Codec
from vocable.speech.codecs.qwen3 import Qwen3Codec
from vocable.tts.corpora import Corpora
from vocable.tts.depth import collate
from vocable.tts.samples import Samples
from vocable.tts.stage import SpeechStage, check_rows


def _with_trained_speakers(start: ModelMetadata, rows: Mapping[str, Qwen3Rows]) -> ModelMetadata:
    """New speakers go after the model's own. Each that is trained gets the language that it speaks most."""
    spoken: Counter[tuple[str, str | None]] = Counter()
    unknown: Counter[str] = Counter()
    for source in rows.values():
        for (speaker, stated), count in source.languages.items():
            language = start.layout.language(stated)
            spoken[speaker, language] += count
            if stated and language is None and stated.lower() != "auto":
                unknown[stated] += count
    if unknown:
        names = ", ".join(sorted(unknown))
        note(f"The model has no id for {names}, so {unknown.total()} turn(s) are trained with no language named.")
    usual = {speaker: language for (speaker, language), _ in reversed(spoken.most_common())}
    return replace(start, speakers={**start.speakers, **dict(sorted(usual.items()))})


class Qwen3Stage(SpeechStage):
    terms = {"backbone_loss": 1.0, "decoder_loss": 0.3}

    def __init__(
        self,
        start: ModelMetadata,
        codec: Codec,
        train: Mapping[str, SpeechCorpus],
        valid: SpeechCorpus | None,
        data: SpeechDataConfig,
        config: ModelConfig | None = None,
        samples: Samples | None = None,
        base: ModelFolder | None = None,
    ) -> None:
        rows = {name: Qwen3Rows(corpus, start.layout, data.language) for name, corpus in train.items()}
        self._description = description = _with_trained_speakers(start, rows)
        unseen_speakers = []
        if valid is not None:
            rows[VALID] = Qwen3Rows(valid, start.layout, data.language, description.speakers)
            unseen_speakers = sorted({speaker for speaker, _ in rows[VALID].languages} - description.speakers.keys())
        check_rows(rows, data.skip_bad)
        for source in rows.values():
            source.number_voices([*description.speakers, *unseen_speakers])
        super().__init__(rows, data, samples)
        # A speaker met only in validation is scored with the encoder's vector, and is not saved as a voice.
        self._speaker_embeddings = torch.from_numpy(
            voice_vectors(unseen_speakers, filter(None, [valid]), description, codec)
        )
        self._new_speakers = list(description.speakers)[len(start.speakers) :]
        self._corpora = list(train.values())
        self._codec, self._config, self._base = codec, config or ModelConfig(), base

    def build_model(self, weights: bool) -> Qwen3TtsModel:
        description = self._description
        if weights and self._base:
            vectors = voice_vectors(self._new_speakers, self._corpora, description, self._codec)
            model = self._base.load_model(torch.from_numpy(vectors))
        else:
            model = Qwen3TtsModel(description.architecture, len(description.speakers))
        add_lora(model, description.lora, LLAMA_PROJECTIONS)
        model.text_table.requires_grad_(self._base is None or self._config.train_text_table)
        model.voices.requires_grad_(True)
        return model

    def collate(self, rows: Rows) -> Batch:
        shapes, config = self._description.architecture, self._config
        source = self.rows[rows.source.name]
        batch = collate(
            source, rows, config.decoder_fraction, config.history_noise, shapes.codebook_size, shapes.max_positions
        )
        return Batch({**batch.inputs, "speaker_embeddings": self._speaker_embeddings}, batch.counts)

    def backend(self, model: Any, device: torch.device) -> Qwen3Backend:
        return Qwen3Backend(model, self._description, self._codec, device)

    def save_model(self, model: Any, folder: Path) -> None:
        super().save_model(model, folder)
        write_folder(folder, published_weights(model), self._description, self._codec)


def _from_scratch(settings: Qwen3Settings, codec: Codec) -> ModelMetadata:
    if codec.codebooks < 2:
        raise UserError("Qwen3-TTS needs at least 2 codebooks: one for the backbone, the rest for the depth decoder.")
    tokenizer, exportable = scratch_tokenizer(settings.text.tags), isinstance(codec, Qwen3Codec)
    config = scratch_config(settings.model, tokenizer, codec.codebooks, codec.codebook_size, exportable)
    return ModelMetadata(config, Layout(read_architecture(config, "The model"), tokenizer))


def build_stage(settings: Qwen3Settings, corpora: Corpora, base: ModelFolder | None) -> Qwen3Stage:
    codec = corpora.codec
    start = base.description if base else _from_scratch(settings, codec)
    if settings.generate.language is not None:
        chosen_language(start, settings.generate.language, "generate.language")
    start = replace(start, preprocessing=corpora.train.preprocessing, generate=settings.generate, lora=settings.lora)
    train = {MAIN: corpora.train, **corpora.mix}
    return Qwen3Stage(start, codec, train, corpora.valid, settings.data, settings.model, Samples(settings), base)
