"""What a run needs of memory and disk, worked out from its model's shapes before any weight is read.

Each need has two figures. The `usual` one guides the choice of settings. The `least` one counts only what is certain
to be held at once whatever the data, so that a run which is refused for it could not have finished.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vocable import hub
from vocable.nn.config import LoraConfig
from vocable.nn.stack import StackConfig
from vocable.settings import EVALUATIONS, TrainConfig, log_spaced

_GOOD_CHECKPOINTS = 2


@dataclass(frozen=True)
class Layers:
    """A stack of transformer layers, whose activations are taken to be a Llama's."""

    count: int
    width: int
    query_width: int
    key_width: int
    ffn: int
    head_norms: bool = False
    positions: float = 1.0
    """The positions that it sees for each position of a batch."""

    @classmethod
    def of(cls, stack: StackConfig, positions: float = 1.0) -> "Layers":
        head = stack.head_width or stack.width // stack.heads
        keys = (stack.kv_heads or stack.heads) * head
        return cls(stack.layers, stack.width, stack.heads * head, keys, stack.ffn, positions=positions)

    def _projections(self) -> dict[str, tuple[int, int]]:
        inner = {"q": self.query_width, "k": self.key_width, "v": self.key_width, "o": self.query_width}
        inner |= dict.fromkeys(("gate", "up", "down"), self.ffn)
        return {f"{name}_proj": (self.width, size) for name, size in inner.items()}

    def weights(self) -> int:
        """Return the number of weights in its matrices."""
        return self.count * sum(rows * columns for rows, columns in self._projections().values())

    def adapter_weights(self, lora: LoraConfig) -> int:
        shapes = self._projections()
        return (lora.rank or 0) * self.count * sum(sum(shapes.get(name, ())) for name in lora.target_modules or shapes)

    def activation_bytes(self, itemsize: int, checkpointed: bool) -> float:
        """Return the bytes for a position of a batch. The residual stream and the norms always stay in fp32."""
        layer = (16 + 10 * (itemsize == 2)) * self.width + itemsize * (2 * self.query_width + 2 * self.key_width)
        layer += 4 * itemsize * self.ffn + self.head_norms * (4 + itemsize) * (self.query_width + self.key_width)
        return self.positions * (4 * self.width * self.count + layer if checkpointed else layer * self.count)


@dataclass(frozen=True)
class Footprint:
    """A recipe's description of its model. Sizes are numbers of weights, unless they say bytes."""

    trained: int
    frozen: int
    tables: int
    """The weights outside linear layers: embeddings, and a head that is tied to them."""
    stacks: tuple[Layers, ...]
    logits: float
    """The logits that are held at once, for each position of a batch."""
    long_row: int
    """The positions of a long row. Rows are never cut, so a smaller batch would save nothing."""
    guessed: int = 0
    """The trained weights whose number depends on a codec or a tokenizer that has not been opened."""
    head: int = 0
    """The size of an output layer that the loss copies."""
    head_trained: int = 0
    sampler: int = 0
    """The weights that are copied to make the samples of an evaluation."""
    codec_bytes: int = 0
    loads_to_file: bool = False
    """Whether a base that is too large for the RAM is held in a temporary file."""
    download: tuple[Path, int] | None = None
    """The folder that the base's weights are still to come to, and the least that they take."""

    @property
    def weights(self) -> int:
        return self.trained + self.frozen


class Need(NamedTuple):
    usual: float
    least: float


def _moment_bytes(config: TrainConfig) -> int:
    return 4 if config.optimizer_state == "bf16" else 8


def training_memory(
    model: Footprint, config: TrainConfig, positions: int, precision: str, on_gpu: bool, shards: int, samples: bool
) -> Need:
    """The bytes of one process's tensors at their peak, in batches of `positions`, with nothing compiled."""
    itemsize = 4 if precision == "fp32" else 2
    halved, adapts = 0, model.frozen > model.trained
    if on_gpu and shards == 1 and model.frozen and precision != "fp32":
        halved = model.frozen if precision == "bf16" else max(model.frozen - model.tables, 0)
    frozen = 4 * model.frozen - 2 * halved
    per_trained = 4 + _moment_bytes(config)
    resting = (frozen + per_trained * model.trained) / shards
    gradients = 4 * model.trained / shards

    positions = max(positions, model.long_row)
    checkpointed = config.activation_checkpointing
    activations = positions * sum(stack.activation_bytes(itemsize, checkpointed) for stack in model.stacks)
    # Autograd keeps the 16-bit cast of each fp32 matrix until the backward pass has used it.
    keeps_casts = itemsize == 2 and not (halved and adapts) and not checkpointed and shards == 1
    casts = 2 * (model.weights - model.tables) * keeps_casts
    loss = 10 * model.logits * positions + 2 * itemsize * model.head + 4 * model.head_trained
    # The gradient of a table is made whole before it is added to that of earlier batches.
    ending = 4 * model.tables * (not adapts)
    step = gradients + max(activations + casts + loss, ending + 4 * model.head_trained)
    sampling = samples * ((2 if on_gpu else 4) * model.sampler + 4 * model.head + 4 * model.weights * (shards > 1))
    least = (frozen + (per_trained + 4) * (model.trained - model.guessed)) / shards
    return Need(resting + max(step, sampling), least)


def _saves(config: TrainConfig) -> Need:
    """How many checkpoints the run writes. Unless its steps are given, the data decides."""
    every = config.save_every or config.eval_every
    if config.steps is not None:
        steps = max(config.steps - config.skip_steps, 1)
        if every == "epoch":
            return Need(steps, 1)
        if every == "log":
            return Need(log_spaced(steps), 1)
        count = math.ceil(steps / (every or math.ceil(config.steps / EVALUATIONS)))
        return Need(count, 1 if config.patience else count)
    # An epoch has at least a step, and a run of three steps or more is saved at least three times by default.
    certain = every is None and not (config.patience or config.minutes or config.skip_steps)
    return Need(EVALUATIONS, min(max(int(config.epochs or 1), 1), 3) if certain else 1)


def run_disk(model: Footprint, config: TrainConfig) -> Need:
    """The bytes of the checkpoints and the model, when there are most. A new checkpoint is written before any goes."""

    def total(trained: int, saves: float, besides: int) -> float:
        whole = 4 * (model.frozen + trained)
        one = (4 + _moment_bytes(config)) * trained + whole * (trained >= model.frozen)
        during = min(saves, max(config.keep or saves, _GOOD_CHECKPOINTS) + besides + 1)
        return max(during * one, min(saves, (config.keep or saves) + besides) * one + whole)

    saves = _saves(config)
    return Need(total(model.trained, saves.usual, 1), total(model.trained - model.guessed, saves.least, 0))


def pending_download(folder: Path, weights: int) -> tuple[Path, int] | None:
    """`Footprint.download`, for a base whose description is in `folder`. No base is published in under 16 bits."""
    if hub.revision_of(folder) is None or any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
        return None
    begun = sum(path.stat().st_size for path in folder.parents[1].glob("blobs/*") if path.is_file())
    return folder, max(2 * weights - begun, 0)
