"""All that the engine knows of a recipe: one or more stages, trained in order."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from vocable.data.config import VALID, DataConfig
from vocable.engine.batch_plan import Source


@dataclass(frozen=True)
class Rows:
    """The rows of one micro-batch, all of one source, longest first."""

    source: Source
    indices: Sequence[int]
    seed: int
    step: int | None
    """None in validation, whose random choices never change."""
    size: int | None = None
    """When set, a packed batch must be filled to exactly this many positions, so that nothing recompiles."""
    epoch: int = 0
    """The epoch of the source, for a stage that lays its rows out anew in each."""

    @property
    def training(self) -> bool:
        return self.step is not None

    def random(self, index: int) -> np.random.Generator:
        """The source of every random choice for one row, the same however rows are split into batches."""
        when = [self.seed, self.step + 1] if self.step is not None else [0, 0]
        return np.random.default_rng([*when, zlib.crc32(self.source.name.encode()), index])


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    """The model's keyword arguments. Each that has a `to` method is moved to the device."""
    counts: Mapping[str, float]
    """The number of targets of each term."""


class Model(nn.Module, ABC):
    """`forward(**batch.inputs)` returns each term's sum over its targets.

    Every trainable parameter must get a gradient in every micro-batch, if only a zero one, and each block must be
    called equally often whatever the batch holds. Otherwise ranks would wait for one another for ever.
    """

    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]:
        """The repeated layers: the units of sharding, compiling and activation checkpointing."""

    def compile_extras(self) -> None:
        """Compile whatever else pays, such as embedding sums and losses."""

    def is_thread_safe(self) -> bool:
        """Whether two training passes may run at once: they must draw no random number and change no state."""
        return False

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimizer's groups. `lr_scale` multiplies the schedule. By default, gains and biases are not decayed."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]


@dataclass(frozen=True)
class Sound:
    waveform: np.ndarray
    sample_rate: int


Media = Sound | str | bytes


@dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, float] = field(default_factory=dict)
    media: Mapping[str, Media] = field(default_factory=dict)
    """By file name, with its extension. docs/reference/architecture.md says how the report shows each."""


class Stage(ABC):
    name: str = "main"
    terms: Mapping[str, float]
    """The loss is the sum of each term's mean times its weight. One of weight 0 (an accuracy, say) is only logged."""
    auxiliary: Sequence[str] = ()
    """Terms that train, but do not fall as the model improves, such as a GAN's. The reported `loss` leaves them out."""
    train: Sequence[Source]
    """The main source first."""
    valid: Source | None = None
    scores: Sequence[str] = ()
    """The names that `evaluate` reports."""
    maximized: Sequence[str] = ()
    """The terms and scores of which more is better."""
    share: float = 1.0
    """Its part of a budget in steps or minutes, relative to the other stages'."""
    default_steps: int | None = None
    """Its length when no budget is set, by the user or by the recipe's defaults. Without either, it is one epoch."""
    padded: bool = False
    """Whether batches are padded to their longest row instead of packed."""
    evaluate_first: bool = False
    """Whether to evaluate before the first step too."""
    has_final_scores: bool = False
    """Whether `final_scores` is called when the stage has finished."""

    def set_sources(self, rows: Mapping[str, Any], config: DataConfig) -> None:
        """Set `train` and `valid` from each source's rows, by its name. They have `costs` and `fingerprint()`."""
        sources = {}
        for name, source in rows.items():
            mixed = config.mix.get(name)
            weights = (mixed.weight, mixed.final_weight) if mixed else (1.0, None)
            sources[name] = Source(name, source.costs, source.fingerprint(), *weights)
        self.valid = sources.pop(VALID, None)
        self.train = list(sources.values())

    def fingerprints(self) -> dict[str, str]:
        sources = {source.name: source for source in self.train}
        if self.valid is not None:
            sources["validation"] = self.valid
        return {name: f"{item.fingerprint}-{len(item.costs)}-{item.costs.sum()}" for name, item in sources.items()}

    @abstractmethod
    def build_model(self, weights: bool) -> Model:
        """The model before its first step, in fp32 on the CPU. The global random state is seeded.

        Without `weights` it is called on the meta device, and must read none: they come from another rank.
        """

    @abstractmethod
    def collate(self, rows: Rows) -> Batch:
        """Runs in a background thread, so it must not use torch's global random state."""

    def evaluate(self, model: Any, losses: Mapping[str, float], device: torch.device) -> Evaluation:
        """Scores and media besides the validation `losses`. Runs on one rank, with an unsharded model."""
        return Evaluation()

    def final_scores(self, model: Any, device: torch.device) -> Mapping[str, float]:
        """A closer look at the weights that are kept, too slow to take at each evaluation. Runs as `evaluate` does."""
        return {}

    @abstractmethod
    def save_model(self, model: Any, folder: Path) -> None:
        """Write all that generation needs. The stages of a recipe write into one folder."""

    def replace_recordings(self, folder: Path, speak: bool) -> None:  # noqa: B027
        """In a copy of the saved model that is to be pushed: drop any recording.

        With `speak`, put the model's own speech in its place. The files are hard links, so write them anew.
        """
