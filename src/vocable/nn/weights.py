"""Reading and loading weights strictly: a missing or unexpected one is an error, and no file runs code."""

import pickle
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from vocable.errors import UserError
from vocable.files import read_json

WEIGHTS_FILE = "model.safetensors"


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A safetensors file, an index of such shards, or a torch file that holds nothing but tensors."""
    if path.name.endswith(".index.json"):
        shards = sorted(set(read_json(path).get("weight_map", {}).values()))
        return {name: tensor for shard in shards for name, tensor in read_tensors(path.parent / shard).items()}
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        reason = (str(error).splitlines() or ["it is empty"])[0]
        raise UserError(f"{path} cannot be read as plain weights ({reason}). Download or copy it again.") from error


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})


def _refuse(source: Path, **faults: Collection[Any]) -> None:
    lines = [
        f"{len(names)} {kind}: {', '.join(sorted(map(str, names))[:5])}{', ...' if len(names) > 5 else ''}"
        for kind, names in faults.items()
        if names
    ]
    if lines:
        raise UserError(
            f"The weights in {source} do not fit the model.\n" + "\n".join(lines) + "\nUse a complete checkpoint."
        )


def assign_weights(model: nn.Module, tensors: Mapping[str, torch.Tensor], source: Path) -> None:
    """Copy `tensors` into `model`, whose own types are kept: half-precision files give fp32 master weights."""
    own = model.state_dict()
    _refuse(
        source,
        missing=own.keys() - tensors.keys(),
        unexpected=tensors.keys() - own.keys(),
        misshapen=[
            f"{name} is {list(tensors[name].shape)}, not {list(own[name].shape)}"
            for name in own.keys() & tensors.keys()
            if own[name].shape != tensors[name].shape
        ],
    )
    model.load_state_dict(tensors)


def load_pretrained(kind: Any, folder: Path, *, allow_unexpected: bool = False, **options: Any) -> Any:
    """`kind.from_pretrained` in fp32. Left alone, transformers would fill a missing weight at random."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model, info = kind.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **{"dtype": torch.float32, **options}
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{folder} cannot be loaded as {kind.__name__}: {error}") from error
    _refuse(folder, missing=info["missing_keys"], unexpected=() if allow_unexpected else info["unexpected_keys"])
    return model
