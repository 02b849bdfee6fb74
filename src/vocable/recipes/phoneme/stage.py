"""The phoneme recipe as the engine sees it."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from vocable.data.config import DataConfig
from vocable.data.phonemes.corpus import PhonemeCorpus
from vocable.engine.stage import Batch, Evaluation, Rows, Stage
from vocable.nn.backbone import random_lm
from vocable.recipes.phoneme.batches import StreamRows
from vocable.recipes.phoneme.folder import Description, write_folder
from vocable.recipes.phoneme.model import PhonemeModel
from vocable.recipes.sources import VALID, make_source


class PhonemeStage(Stage):
    terms = {"token_loss": 1.0}
    evaluate_first = True
    gold_scores = ()
    scores = ("perplexity",)

    def __init__(
        self,
        description: Description,
        lm_config: Any,
        train: Mapping[str, StreamRows],
        valid: PhonemeCorpus | None,
        data: DataConfig,
        *,
        our_attention: bool = True,
        load_base: Callable[[], Any] | None = None,
    ) -> None:
        layout = description.layout
        self._description, self._lm_config = description, lm_config
        self._our_attention, self._load_base = our_attention, load_base
        self.padded = not layout.joined
        self._rows = dict(train)
        if valid is not None:
            self._rows[VALID] = StreamRows(layout.stream(valid), layout.length, "static" if layout.joined else "none")
        sources = {name: make_source(name, rows.costs, rows.fingerprint(), data) for name, rows in self._rows.items()}
        self.valid = sources.pop(VALID, None)
        self.train = list(sources.values())

    def build_model(self, weights: bool) -> PhonemeModel:
        lm = self._load_base() if weights and self._load_base else random_lm(self._lm_config)
        return PhonemeModel(lm, self._our_attention)

    def collate(self, rows: Rows) -> Batch:
        return self._rows[rows.source.name].collate(rows.indices, rows.seed, rows.epoch, rows.size)

    def evaluate(self, model: Any, losses: Mapping[str, float], device: torch.device) -> Evaluation:
        return Evaluation({"perplexity": math.exp(losses["loss"])})

    def save_model(self, model: Any, folder: Path) -> None:
        write_folder(folder, model.lm, self._description)
