"""The two stages as the engine sees them."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.console import warn
from vocable.corpus.prepared import SpeechCorpus
from vocable.corpus.sampling import spread_evenly
from vocable.data.config import MAIN, VALID, DataConfig
from vocable.engine.stage import Batch, Evaluation, Rows
from vocable.errors import UserError
from vocable.nn.lora import add_lora
from vocable.nn.weights import assign_weights
from vocable.recipes.voxinstruct.backend import InstructedBackend
from vocable.recipes.voxinstruct.batches import ACCURACIES, NO_DROPS, Row, ar_row, nar_batch, nar_row, scored_batch
from vocable.recipes.voxinstruct.config import STAGES, VoxInstructSettings
from vocable.recipes.voxinstruct.layout import Layout
from vocable.recipes.voxinstruct.model import MODELS, InstructedModel
from vocable.recipes.voxinstruct.saved_model import ModelMetadata, SavedModel, write_folder
from vocable.recipes.voxinstruct.text_encoder import ADAPTED_LAYERS, fold_adapters, pretrained_encoder_weights
from vocable.recipes.voxinstruct.utterances import Utterances
from vocable.tts.code_embeddings import CodeEmbeddings
from vocable.tts.samples import MAXIMIZED, Attempt, Samples
from vocable.tts.stage import SpeechStage, check_rows
from vocable.tts.token_alignment import Span


def usable_utterances(corpora: Mapping[str, SpeechCorpus], layout: Layout, config: DataConfig) -> dict[str, Utterances]:
    by_name = {name: Utterances(corpus, layout) for name, corpus in corpora.items()}
    check_rows(by_name, config.skip_bad)
    return by_name


class InstructedStage(SpeechStage):
    maximized = (*ACCURACIES, *MAXIMIZED)

    def __init__(
        self,
        description: ModelMetadata,
        utterances: Mapping[str, Utterances],
        settings: VoxInstructSettings,
        base: SavedModel | None = None,
        samples: Samples | None = None,
    ) -> None:
        super().__init__(utterances, settings.data, samples)
        self._description, self._layout, self._settings, self._base = description, description.layout, settings, base
        shapes = self._layout.shapes
        self.guide_attention(settings.model.guided_attention, shapes.units or shapes.codebook_size)
        if self.name == "nar":
            self.scores = self.samples.listening_scores

    def build_model(self, weights: bool) -> InstructedModel:
        shapes, dropout = self._layout.shapes, self._settings.model.attention_dropout
        source = shapes.text_encoder_base
        if weights and self._base is not None and self.name in self._base.weights:
            model = self._base.load_stage(self.name, dropout)
        else:
            model = MODELS[self.name](shapes, dropout)
            if weights and self._settings.model.init_from_codec:
                model.init_from(CodeEmbeddings(self._description.codec))
            if weights and source:
                tensors = pretrained_encoder_weights(source, shapes.text_encoder)
                assign_weights(model.text_encoder, tensors, Path(source))
        if source:
            model.text_encoder.requires_grad_(False)
            add_lora(model.text_encoder, self._settings.lora, ADAPTED_LAYERS, others=("k", "o"))
        return model

    def spans(self, source: Utterances, row: int) -> Iterable[Span]:
        return ar_row(source[row], self._layout, NO_DROPS, np.random.default_rng(row)).spans(self._layout)

    def backend(self, model: Any, device: torch.device) -> InstructedBackend:
        ar, nar = (model if self.name == name else None for name in STAGES)
        return InstructedBackend(ar, nar, self._description, device)

    def final_scores(self, model: Any, device: torch.device) -> Mapping[str, float]:
        """There are none, as neither stage is the whole model."""
        return {}

    @abstractmethod
    def _speak(self, backend: InstructedBackend, utterances: Utterances) -> Evaluation: ...

    def evaluate(self, model: Any, losses: Mapping[str, float], device: torch.device) -> Evaluation:
        if not self.samples.count:
            return Evaluation()
        try:
            backend = self.backend(model, device)
            backend.text = self.text
            return self._speak(backend, self.rows.get(VALID) or self.rows[MAIN])
        except UserError as error:  # Codes that came ready-made train without the codec's weights.
            warn(f"The {self.name} stage continues without audio samples. {error}")
            self.samples = Samples()
            return Evaluation()

    def save_model(self, model: Any, folder: Path) -> None:
        super().save_model(model, folder)
        lora = self._settings.lora
        rank = lora.rank or 1
        scale = (lora.alpha or 2 * rank) / (rank**0.5 if lora.rank_stabilized else rank)
        weights: dict[str, Any] = {self.name: fold_adapters(model.state_dict(), scale)}
        if self._settings.stage is not None and self._base is not None:
            others = (stage for stage in STAGES if stage != self.name and stage in self._base.weights)
            weights |= {stage: self._base.weights[stage]() for stage in others}
        write_folder(folder, self._description, weights)


class ArStage(InstructedStage):
    name = "ar"
    terms = {"cross_entropy": 1.0, **dict.fromkeys(ACCURACIES, 0.0)}

    def collate(self, rows: Rows) -> Batch:
        utterances, drop = self.rows[rows.source.name], self._settings.drop if rows.training else NO_DROPS
        made = [ar_row(utterances[index], self._layout, drop, rows.random(index)) for index in rows.indices]
        batch = scored_batch(made, self._layout.shapes, rows.size)
        return self.with_guide(batch, (row.spans(self._layout) for row in made))

    def _speak(self, backend: InstructedBackend, utterances: Utterances) -> Evaluation:
        """Decoded from the first codebook alone."""
        return self.samples.speak(backend, utterances.usable())


class NarStage(InstructedStage):
    name = "nar"
    terms = {**ArStage.terms, "mask_ratio": 0.0}

    def collate(self, rows: Rows) -> Batch:
        utterances, drop = self.rows[rows.source.name], self._settings.drop if rows.training else NO_DROPS
        mask = self._settings.mask
        made = [nar_row(utterances[index], self._layout, drop, mask, rows.random(index)) for index in rows.indices]
        made.sort(key=lambda row: row.codebook)  # As in the pack.
        batch = nar_batch(made, self._layout.shapes, rows.size)
        return self.with_guide(batch, (row.spans(self._layout) for row in made))

    def _speak(self, backend: InstructedBackend, utterances: Utterances) -> Evaluation:
        """Real units and first codebooks, with the other codebooks filled in."""
        count, codec = min(self.samples.count, len(utterances)), self._description.codec
        chosen = spread_evenly((utterances.turn(row).speaker for row in range(len(utterances))), count)
        items = [utterances[row] for row in chosen]
        texts = self._layout.text_tokens([item.instructions[0] for item in items])
        rows = [Row(text, item.tokens, item.first_frame) for text, item in zip(texts, items, strict=True)]
        filled = backend.fill(rows, [0] * count, self._description.generate)
        attempts = [
            Attempt(turn, self._layout.instructions(turn)[0], codec.decode(codes))
            for turn, codes in zip(map(utterances.turn, chosen), filled, strict=True)
        ]
        return self.samples.compare("filled", attempts, utterances.corpus, backend)


STAGE_CLASSES: dict[str, type[ArStage] | type[NarStage]] = {"ar": ArStage, "nar": NarStage}


def model_losses(
    backend: InstructedBackend, corpus: SpeechCorpus, config: DataConfig, dtype: torch.dtype
) -> dict[str, float]:
    """Each stage's terms under its name, and `loss`, the sum of the stages'."""
    description, scores = backend.description, {"loss": 0.0}
    utterances = usable_utterances({VALID: corpus}, description.layout, config)
    settings = VoxInstructSettings(recipe="voxinstruct", mask=description.mask)
    for name, model in {"ar": backend.ar and backend.ar_in(dtype), "nar": backend.nar}.items():
        if model is not None:
            stage = STAGE_CLASSES[name](description, utterances, settings)
            terms = stage.losses(model, backend.device)
            scores["loss"] += terms["loss"]
            scores |= {f"{name}_{term}": value for term, value in terms.items() if term != "cross_entropy"}
    return scores
