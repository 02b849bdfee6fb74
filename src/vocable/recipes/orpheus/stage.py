"""Orpheus as the engine sees it, put together from a model that speaks, any language model, or from scratch."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vocable.console import note
from vocable.corpus.prepared import SpeechCorpus
from vocable.data.config import MAIN, VALID, DataConfig
from vocable.engine.stage import Batch, Rows
from vocable.errors import UserError
from vocable.nn.backbone import context_length, extend_vocabulary, random_lm
from vocable.nn.probe import probe
from vocable.nn.stack import llama_fields
from vocable.ranks import Ranks
from vocable.recipes.orpheus.batches import SpeechRows, collate, with_history_noise
from vocable.recipes.orpheus.config import OrpheusSettings
from vocable.recipes.orpheus.generation import OrpheusBackend
from vocable.recipes.orpheus.layout import Vocabulary
from vocable.recipes.orpheus.model import OrpheusModel
from vocable.recipes.orpheus.pretokenized.corpus import TokenCorpus
from vocable.recipes.orpheus.pretokenized.rows import TokenRows
from vocable.recipes.orpheus.saved_model import ModelFolder, ModelMetadata, write_folder
from vocable.recipes.orpheus.sources import Corpus, Sources
from vocable.recipes.orpheus.text import TextTokenizer
from vocable.speech.codecs.base import Codec
from vocable.tts.code_embeddings import TEXT_STD, CodeEmbeddings
from vocable.tts.rows import add_speaker_context, note_splits
from vocable.tts.samples import Samples
from vocable.tts.stage import SpeechStage, check_rows
from vocable.tts.token_alignment import Span


class OrpheusStage(SpeechStage):
    terms = {"token_loss": 1.0, "audio_loss": 0.0}

    def __init__(
        self,
        description: ModelMetadata,
        codec: Codec,
        lm_config: Any,
        packs: bool,
        train: Mapping[str, SpeechCorpus | TokenCorpus],
        valid: SpeechCorpus | TokenCorpus | None,
        data: DataConfig,
        *,
        history_noise: float = 0.0,
        speaker_context: bool = False,
        samples: Samples | None = None,
        load_base: Callable[[], Any] | None = None,
    ) -> None:
        """`load_base` gives the language model to start from, with all of the vocabulary."""
        self._description, self._codec, self._lm_config = description, codec, lm_config
        self._noise, self._load_base, self._limit = history_noise, load_base, context_length(lm_config)
        self.padded = not packs
        rows: dict[str, SpeechRows | TokenRows] = {}
        for name, corpus in {**train, **({VALID: valid} if valid is not None else {})}.items():
            kind: Any = SpeechRows if isinstance(corpus, SpeechCorpus) else TokenRows
            rows[name] = kind(corpus, description.layout, self._limit, description.loss.prompt)
        check_rows(rows, data.skip_bad)
        note_splits(rows, self._limit)
        if description.dedupe:
            speech = [source for source in rows.values() if isinstance(source, SpeechRows)]
            rest = "" if len(speech) == len(rows) else " Pre-tokenised rows stay as they are."
            note(f"De-duplication drops {sum(source.dropped_frames for source in speech)} frame(s).{rest}")
        if speaker_context:
            add_speaker_context(rows)
        if any(isinstance(source, SpeechRows) and source.has_context for source in map(rows.get, train)):
            self._description = replace(description, knows_context=True)
        super().__init__(rows, data, samples)

    def build_model(self, weights: bool) -> OrpheusModel:
        lm = self._load_base() if weights and self._load_base else random_lm(self._lm_config)
        return OrpheusModel(lm, self._description.vocabulary.text_tokens, not self.padded, self._description.lora)

    def collate(self, rows: Rows) -> Batch:
        source, vocabulary = self.rows[rows.source.name], self._description.vocabulary
        made = [source[index] for index in rows.indices]
        noisy_ids = None
        if self._noise and rows.training:
            pairs = zip(made, map(rows.random, rows.indices), strict=True)
            noisy_ids = [with_history_noise(row.ids, vocabulary, self._noise, random) for row, random in pairs]
        batch = collate(
            made,
            vocabulary,
            self._description.loss.codebook_weights,
            noisy_ids=noisy_ids,
            padded=self.padded,
            size=rows.size,
            max_length=self._limit,
        )
        return self.with_guide(batch, (self.spans(source, index) for index in rows.indices))

    def spans(self, source: SpeechRows | TokenRows, row: int) -> Iterable[Span]:
        return source.spans(row, self._description.layout.span) if isinstance(source, SpeechRows) else ()

    def backend(self, model: Any, device: torch.device) -> OrpheusBackend:
        return OrpheusBackend(model, self._description, self._codec, device)

    def sampled_records(self) -> Any:
        rows = self.rows[VALID if VALID in self.rows and self.rows[VALID].has_speech else MAIN]
        return rows.usable() if isinstance(rows, SpeechRows) else rows.requests(self.samples.count)

    def save_model(self, model: Any, folder: Path) -> None:
        super().save_model(model, folder)
        write_folder(folder, model, self._description, self._codec)


def tokenizer_of(settings: OrpheusSettings, base: ModelFolder | None) -> TextTokenizer:
    if base is not None:
        return base.tokenizer
    if settings.model.tokenizer:
        return TextTokenizer.read(settings.model.tokenizer)
    with_tags = TextTokenizer.of_bytes().original
    with_tags.add_tokens(settings.text.added_tokens())
    return TextTokenizer.of(with_tags)


def _lm_config(settings: OrpheusSettings, base: ModelFolder | None, description: ModelMetadata) -> Any:
    from transformers import LlamaConfig

    if base is not None:
        config = copy.deepcopy(base.config)
        config.vocab_size = max(description.vocabulary.size, config.vocab_size if base.speaks else 0)
        return config
    assert settings.model.backbone is not None, "every preset has one"
    return LlamaConfig(
        **llama_fields(settings.model.backbone, settings.model.max_positions),
        vocab_size=description.vocabulary.size,
        bos_token_id=description.tokenizer.original.bos_token_id,
        eos_token_id=description.tokenizer.end_of_text,
    )


def _speakers(known: list[str] | None, train: dict[str, Corpus]) -> list[str] | None:
    """Pre-tokenised speech lists none, so with it any name may be one that the model knows."""
    names = set(known or ())
    for corpus in train.values():
        if isinstance(corpus, SpeechCorpus):
            names.update(corpus.speakers())
        elif corpus.frames().any():
            return None
    return sorted(names)


class _Base:
    """The base's network. Only the first rank reads it, and the copy that was probed is the first to be trained."""

    def __init__(self, folder: ModelFolder, text_tokens: int, vocab_size: int) -> None:
        self._folder, self._text_tokens, self._vocab_size = folder, text_tokens, vocab_size
        self._probed: Any = None

    def packing_fault(self) -> str | None:
        self._probed = self._folder.load_lm()
        return probe(self._probed)

    def load(self) -> Any:
        lm, self._probed = self._probed, None
        with torch.random.fork_rng([]):  # New rows are the same whether or not the network is read again.
            lm = self._folder.load_lm() if lm is None else lm
        if not self._folder.speaks:
            extend_vocabulary(lm, self._text_tokens, self._vocab_size)
        elif lm.config.vocab_size < self._vocab_size:
            extend_vocabulary(lm, lm.config.vocab_size, self._vocab_size)
        return lm


@torch.no_grad()
def _from_codec(config: Any, vocabulary: Vocabulary, codes: CodeEmbeddings) -> Any:
    lm, audio = random_lm(config), slice(vocabulary.audio.start, vocabulary.audio.stop)
    embeddings = lm.get_input_embeddings().weight
    embeddings[: audio.start].normal_(std=TEXT_STD)
    embeddings[audio] += codes.inputs(config.hidden_size).flatten(0, 1)
    lm.get_output_embeddings().weight[audio] += codes.heads(config.hidden_size).flatten(0, 1)
    return lm


def build_stage(settings: OrpheusSettings, sources: Sources, base: ModelFolder | None, ranks: Ranks) -> OrpheusStage:
    codec, weights = sources.codec, settings.loss.codebook_weights
    if weights is not None and len(weights) != codec.codebooks:
        raise UserError(f"loss.codebook_weights has {len(weights)} weights. Give one for each of {codec.codebooks}.")
    if base is not None:
        start = base.describe(codec)
    else:
        tokenizer = tokenizer_of(settings, None)
        start = ModelMetadata(tokenizer, Vocabulary(tokenizer.length, codec.codebooks, codec.codebook_size))
    description = replace(
        start,
        dedupe=settings.data.dedupe,
        preprocessing=sources.preprocessing,
        loss=settings.loss,
        generate=settings.generate,
        lora=settings.lora,
    )
    config = _lm_config(settings, base, description)
    train, valid = sources.corpora(description.layout, context_length(config))
    speakers = _speakers(start.speakers, train)
    # Pre-tokenised speech, which leaves the speakers unknown, may hold conversations too.
    knows_context = speakers is None or (base is not None and base.speaks and start.knows_context)
    description = replace(description, speakers=speakers, knows_context=knows_context)
    network = _Base(base, description.vocabulary.text_tokens, config.vocab_size) if base else None
    fault = ranks.first(network.packing_fault) if network else None
    if fault and settings.model.guided_attention:
        raise UserError(f"This {config.model_type} model's attention cannot be guided. Set model.guided_attention=0.")
    if fault:
        note(f"This {config.model_type} model trains in padded batches of similar lengths, which is slower: {fault}.")
    first_weights = network.load if network else None
    if base is None and settings.model.init_from_codec:
        first_weights = partial(_from_codec, config, description.vocabulary, CodeEmbeddings(codec))
    stage = OrpheusStage(
        description,
        codec,
        config,
        fault is None,
        train,
        valid,
        settings.data,
        history_noise=settings.model.history_noise,
        speaker_context=settings.data.speaker_context,
        samples=Samples(settings),
        load_base=first_weights,
    )
    stage.guide_attention(settings.model.guided_attention, codec.codebook_size)
    return stage
