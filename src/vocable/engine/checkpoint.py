"""Checkpoints: the full state of a stage, readable at any number of ranks, with no pickle.

    step-N/state.json          progress, data position, and each file's checksum
    step-N/config.yaml         the run's settings
    step-N/rank-R.safetensors  trained weights and optimizer state; under FSDP2, that rank's rows of each
    step-N/model/              the model at this step, unless most of its weights are frozen

Frozen weights are left out: the stage builds them again. Random state follows from the seed and the step.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from vocable.engine.optimizer import MOMENTS, moment_dtype
from vocable.engine.parallel import frozen_mark, is_sharded, local_part
from vocable.engine.soap import PRECONDITIONER
from vocable.engine.step import Trainer
from vocable.engine.upgrades import read_checkpoint_state
from vocable.errors import UserError
from vocable.files import checksum, commit, partial_path, remove, write_errors, write_metadata
from vocable.nn.weights import write_tensors
from vocable.ranks import Ranks

STATE = "state.json"
CONFIG = "config.yaml"


def _model_tensors(model: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from ((name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad)
    persistent = model.state_dict().keys()
    yield from ((name, buffer) for name, buffer in model.named_buffers() if name in persistent)


def _is_mostly_frozen(model: nn.Module) -> bool:
    return sum(item.numel() * (-1 if item.requires_grad else 1) for item in model.parameters()) > 0


def save_checkpoint(
    trainer: Trainer, folder: Path, state: dict[str, Any], config: str, write_model: Callable[[Any, Path], None]
) -> None:
    """Every rank writes its part aside; the folder gets its name once all have. `write_model` fills a folder."""
    ranks, partial = trainer.ranks, partial_path(folder)
    tensors = {}
    for name, tensor in _model_tensors(trainer.model):
        tensors[f"model/{name}"] = tensor
        tensors.update({f"{key}/{name}": value for key, value in trainer.optimizer.state.get(tensor, {}).items()})
    shards = {name: local_part(item.detach()) for name, item in tensors.items() if ranks.is_first or is_sharded(item)}

    def write() -> dict[str, int]:
        if not shards:
            return {}
        with write_errors(folder):
            partial.mkdir(parents=True, exist_ok=True)
            path = partial / f"rank-{ranks.rank:05}.safetensors"
            write_tensors(path, shards)
            return {path.name: checksum(path)}

    def add_model(model: Any) -> None:
        with write_errors(folder), torch.no_grad():
            (partial / "model").mkdir()
            write_model(model, partial / "model")

    def finish(files: dict[str, int]) -> None:
        with write_errors(folder):
            (partial / CONFIG).write_text(config, encoding="utf-8")
            ours = {"scaler": trainer.scaler.state_dict(), "frozen": trainer.placement.frozen_mark, "files": files}
            write_metadata(partial / STATE, {**state, **ours})
            commit(partial, folder)

    ranks.first(lambda: remove(partial))
    try:
        files = {name: crc for part in ranks.each(write) for name, crc in part.items()}
        if not _is_mostly_frozen(trainer.model):
            with trainer.placement.unsharded(torch.device("cpu")) as model:
                ranks.first(lambda: add_model(model))
        ranks.first(lambda: finish(files))
    finally:
        if ranks.is_first:
            remove(partial)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        state = read_checkpoint_state(folder / STATE)
        if not {"files", "frozen", "scaler", "step", "stage", "progress"} <= state.keys():
            raise UserError(f"{folder / STATE} is damaged.")
        return cls(folder, state)

    @property
    def stage(self) -> str:
        return self.state["stage"]

    def verify(self) -> None:
        for name, crc in self.state["files"].items():
            path = self.folder / name
            if not path.is_file() or checksum(path) != crc:
                raise UserError(f"{path} is missing or damaged.")

    @contextmanager
    def _reading(self, mark: int | None, ranks: Ranks) -> Iterator["_Reader"]:
        if ranks.is_first and self.state["frozen"] != mark:
            raise UserError(f"The base model's weights have changed since {self.folder} was saved. Put them back.")
        with ExitStack() as stack, torch.no_grad():
            paths = [self.folder / name for name in sorted(self.state["files"])]
            yield _Reader(self.folder, [stack.enter_context(safe_open(path, "pt")) for path in paths], ranks)

    def load_weights(self, model: nn.Module) -> None:
        """Into a model as its stage builds it, outside training."""
        with self._reading(frozen_mark(model), Ranks()) as reader:
            for name, tensor in _model_tensors(model):
                reader.read(f"model/{name}", tensor)

    def load(self, trainer: Trainer) -> None:
        with self._reading(trainer.placement.frozen_mark, trainer.ranks) as reader:
            trainer.clear_optimizer()
            dtype = moment_dtype(trainer.config)
            for name, tensor in _model_tensors(trainer.model):
                reader.read(f"model/{name}", tensor)
                if f"step/{name}" in reader.names[0]:
                    state = {
                        key: reader.read(f"{key}/{name}", torch.zeros_like(tensor, dtype=dtype)) for key in MOMENTS
                    }
                    state["step"] = reader.files[0].get_tensor(f"step/{name}").to(trainer.device, copy=True)
                    for key in PRECONDITIONER:
                        if f"{key}/{name}" in reader.names[0]:
                            state[key] = reader.files[0].get_tensor(f"{key}/{name}").to(trainer.device, copy=True)
                    trainer.optimizer.state[tensor] = state
        if self.state["scaler"] and trainer.scaler.is_enabled():
            trainer.scaler.load_state_dict(self.state["scaler"])


class _Reader:
    """A checkpoint's open files. Each rank reads only the rows that it holds."""

    def __init__(self, folder: Path, files: list[Any], ranks: Ranks) -> None:
        self._folder, self.files, self._ranks = folder, files, ranks
        self.names = [set(file.keys()) for file in files]

    def read(self, name: str, target: torch.Tensor) -> torch.Tensor:
        parts = [file.get_slice(name) for file, known in zip(self.files, self.names, strict=True) if name in known]
        if parts and not target.ndim:
            return target.copy_(self.files[0].get_tensor(name))
        shapes = [part.get_shape() for part in parts]
        if not parts or [sum(shape[0] for shape in shapes), *shapes[0][1:]] != list(target.shape):
            raise UserError(f"{self._folder} does not fit this model: {name} is missing or has another shape.")
        local = local_part(target)
        start = -(-len(target) // self._ranks.size) * self._ranks.rank if is_sharded(target) else 0
        offset = 0
        for part, shape in zip(parts, shapes, strict=True):
            first, last = max(start, offset), min(start + len(local), offset + shape[0])
            if first < last:
                local[first - start : last - start].copy_(part[first - offset : last - offset])
            offset += shape[0]
        return target
