"""CSM as the engine sees it, put together from `model.base` or from scratch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vocable.corpus.prepared import SpeechCorpus
from vocable.corpus.sampling import reference_turns
from vocable.data.config import MAIN, VALID, DataConfig
from vocable.data.records import DEFAULT_SPEAKER
from vocable.engine.stage import Batch, Rows
from vocable.errors import UserError
from vocable.nn.lora import LLAMA_PROJECTIONS, add_lora
from vocable.nn.tokenizer import byte_tokenizer
from vocable.recipes.csm.batches import CsmRows
from vocable.recipes.csm.config import Architecture, CsmSettings
from vocable.recipes.csm.generation import CsmBackend
from vocable.recipes.csm.layout import Layout, with_speakers
from vocable.recipes.csm.model import CsmModel
from vocable.recipes.csm.references import replace_references
from vocable.recipes.csm.saved_model import ModelFolder, ModelMetadata, fetch_tokenizer, write_folder
from vocable.speech.codecs.base import Codec
from vocable.tts.code_embeddings import CodeEmbeddings
from vocable.tts.corpora import Corpora
from vocable.tts.depth import collate
from vocable.tts.rows import add_speaker_context, note_splits
from vocable.tts.samples import Samples
from vocable.tts.stage import SpeechStage, check_rows
from vocable.tts.token_alignment import Span

_MIMI_SPARE_IDS = 3
"""Published models have 2051 ids for Mimi's 2048 codes, and so do ours, to share their shapes."""


class CsmStage(SpeechStage):
    terms = {"backbone_loss": 1.0, "decoder_loss": 1.0}

    def __init__(
        self,
        description: ModelMetadata,
        codec: Codec,
        train: Mapping[str, SpeechCorpus],
        valid: SpeechCorpus | None,
        data: DataConfig,
        *,
        decoder_fraction: float = 1 / 16,
        history_noise: float = 0.0,
        speaker_context: bool = False,
        samples: Samples | None = None,
        load_base: Callable[[], CsmModel] | None = None,
    ) -> None:
        limit = description.architecture.max_positions
        corpora = {**train, **({VALID: valid} if valid is not None else {})}
        speakers = with_speakers(description.layout.speakers, [DEFAULT_SPEAKER] * speaker_context)
        # A speaker met only in validation is scored under a spare id, and is not saved as a voice.
        speakers = with_speakers(speakers, valid.speakers() if valid is not None else ())
        layout = replace(description.layout, speakers=speakers)
        rows = {name: CsmRows(corpus, layout, limit) for name, corpus in corpora.items()}
        check_rows(rows, data.skip_bad)
        note_splits(rows, limit)
        if speaker_context:
            add_speaker_context(rows)
        super().__init__(rows, data, samples)
        knows_context = description.knows_context or any(rows[name].has_context for name in train)
        self._description = replace(description, knows_context=knows_context)
        self._codec, self._load_base = codec, load_base
        self._fraction, self._noise = decoder_fraction, history_noise

    def build_model(self, weights: bool) -> CsmModel:
        model = self._load_base() if weights and self._load_base else CsmModel(self._description.architecture)
        add_lora(model, self._description.lora, LLAMA_PROJECTIONS)
        return model

    def collate(self, rows: Rows) -> Batch:
        shapes = self._description.architecture
        source = self.rows[rows.source.name]
        batch = collate(source, rows, self._fraction, self._noise, shapes.audio_vocab_size, shapes.max_positions)
        return self.with_guide(batch, (self.spans(source, index) for index in rows.indices))

    def spans(self, source: CsmRows, row: int) -> Iterable[Span]:
        return source.spans(row, self._description.layout.span)

    def backend(self, model: Any, device: torch.device) -> CsmBackend:
        return CsmBackend(model, self._description, self._codec, device)

    def save_model(self, model: Any, folder: Path) -> None:
        super().save_model(model, folder)
        write_folder(folder, model, self._description, self._codec)

    def replace_recordings(self, folder: Path, speak: bool) -> None:
        replace_references(folder, speak)


def _from_scratch(settings: CsmSettings, codec: Codec) -> ModelMetadata:
    config = settings.model
    assert config.backbone is not None and config.decoder is not None, "every preset has both"
    if codec.codebooks < 2:
        raise UserError("CSM needs at least 2 codebooks: one for the backbone and the rest for the depth decoder.")
    tokenizer = fetch_tokenizer(config.tokenizer) if config.tokenizer else byte_tokenizer()
    tokenizer.add_tokens([] if config.tokenizer else settings.text.added_tokens())
    offset, spare = (0, _MIMI_SPARE_IDS) if codec.name == "mimi" else (1, 1)
    architecture = Architecture(
        backbone=config.backbone,
        decoder=config.decoder,
        text_vocab_size=tokenizer.get_vocab_size(),
        audio_vocab_size=codec.codebook_size + spare,
        codebooks=codec.codebooks,
        max_positions=config.max_positions,
    )
    return ModelMetadata(architecture, Layout(tokenizer, {}, codec.codebooks, offset), knows_context=False)


def _from_codec(shapes: Architecture, codes: CodeEmbeddings) -> CsmModel:
    return CsmModel(shapes).init_from(codes)


def build_stage(settings: CsmSettings, corpora: Corpora, base: ModelFolder | None) -> CsmStage:
    codec = corpora.codec
    start = base.describe(settings.model.tokenizer) if base else _from_scratch(settings, codec)
    shapes = start.architecture
    if codec.codebooks != shapes.codebooks or codec.codebook_size + start.layout.code_offset > shapes.audio_vocab_size:
        raise UserError(
            f"The codec has {codec.codebooks} codebooks of {codec.codebook_size}, and model.base {shapes.codebooks} "
            f"of {shapes.audio_vocab_size}. Set codec_path to the codec that it was trained with."
        )
    train = {MAIN: corpora.train, **corpora.mix}
    speakers = with_speakers(start.layout.speakers, (name for corpus in train.values() for name in corpus.speakers()))
    references = dict(start.references)
    for corpus in reversed(train.values()):
        references |= reference_turns(corpus, codec.frame_rate)
    description = replace(
        start,
        layout=replace(start.layout, speakers=speakers),
        preprocessing=corpora.train.preprocessing,
        references=references,
        generate=settings.generate,
        lora=settings.lora,
    )
    first_weights = base.load_model if base else None
    if base is None and settings.model.init_from_codec:
        first_weights = partial(_from_codec, shapes, CodeEmbeddings(codec))
    stage = CsmStage(
        description,
        codec,
        train,
        corpora.valid,
        settings.data,
        decoder_fraction=settings.model.decoder_fraction,
        history_noise=settings.model.history_noise,
        speaker_context=settings.data.speaker_context,
        samples=Samples(settings),
        load_base=first_weights,
    )
    stage.guide_attention(settings.model.guided_attention, codec.codebook_size)
    return stage
