"""Fitting a run to the machine: choosing what the user left open, or refusing before anything costly is done."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from vocable.console import note, warn
from vocable.data.cache import cache_folder
from vocable.devices import pick_device, pick_dtype
from vocable.engine.footprint import Footprint, Need, run_disk, training_memory
from vocable.engine.step import default_capacity
from vocable.errors import UserError
from vocable.nn.host_memory import crowds_ram, ram_bytes, swap_bytes
from vocable.settings import TrainConfig

GPU, RAM, DISK = "GPU memory", "RAM", "disk"
SAMPLES = "samples"
"""Among the choices, beside the keys of `train`: 0 turns off the samples of each evaluation."""

_PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_PROCESS_BYTES = {"cpu": 0.6e9, "mps": 0.6e9, "cuda": 2.5e9}
"""Python with torch, transformers and the device's libraries."""
_WORKSPACE_BYTES = 0.3e9
_SLACK = 1.05
"""What an allocator cannot hand out again."""
_WORTH_A_LINE = 50_000_000
"""Weights. A smaller run that fits is not told its needs."""
_ONLY_AT_THE_END = 10**9


class Room(NamedTuple):
    free: float
    """What a run can count on."""
    most: float | None
    """What it cannot pass, if there is such a limit: macOS swaps at will, and Windows lends RAM to the GPU."""


@dataclass(frozen=True)
class Machine:
    device: str
    precision: str
    batch: int
    """The positions of a batch when nothing is short."""
    rooms: dict[str, Room]
    """Without what cannot be told."""
    ranks: int = 1
    local_ranks: int = 1
    run_folder: Path | None = None


def _existing(path: Path) -> Path:
    path = Path(os.path.realpath(path))
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _same_disk(first: Path | None, second: Path) -> bool:
    return first is not None and _existing(first).stat().st_dev == _existing(second).stat().st_dev


def _disk_room(path: Path) -> Room | None:
    with suppress(OSError):
        usage = shutil.disk_usage(_existing(path))
        return Room(usage.free, usage.free) if usage.total else None  # Some network file systems report nothing.
    return None


def this_machine(config: TrainConfig, checkpoints: Path, ranks: int) -> Machine:
    device, rooms = pick_device(config.device), {}
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        rooms[GPU] = Room(free + torch.cuda.memory_reserved(device), None if os.name == "nt" else total)
    if ram := ram_bytes():
        rooms[RAM] = Room(ram, None if (swap := swap_bytes()) is None else ram + swap)
    if disk := _disk_room(checkpoints):
        rooms[DISK] = disk
    precision = _PRECISIONS[pick_dtype(config.precision, device)]
    batch = default_capacity(device, 2**30 if config.rows_per_step else config.tokens_per_step, ranks)
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return Machine(device.type, precision, batch, rooms, ranks, local, checkpoints)


def needs(model: Footprint, config: TrainConfig, machine: Machine, choices: dict[str, Any]) -> dict[str, Need]:
    """Return the bytes that the run needs of each resource, by its name."""
    samples = bool(model.sampler) and SAMPLES not in choices
    config = config.model_copy(update={key: value for key, value in choices.items() if key != SAMPLES})
    on_gpu = machine.device == "cuda"
    shards = machine.ranks if config.parallel == "fsdp" else 1
    batch = config.tokens_per_batch or machine.batch
    tensors = training_memory(model, config, batch, machine.precision, on_gpu, shards, samples)
    usual = _SLACK * tensors.usual + model.codec_bytes
    process = _PROCESS_BYTES[machine.device]
    loaded = 4 * (model.weights - model.guessed)
    in_file = model.loads_to_file and RAM in machine.rooms and crowds_ram(loaded, machine.rooms[RAM].free)
    disk = run_disk(model, config)
    if model.download and _same_disk(machine.run_folder, model.download[0]):
        disk = Need(disk.usual + 2 * model.download[1], disk.least + model.download[1])
    if in_file and _same_disk(machine.run_folder, cache_folder("weights")):
        disk = Need(disk.usual + loaded, disk.least)
    if not on_gpu:
        least = machine.local_ranks * (tensors.least - in_file * loaded / shards)
        return {RAM: Need(machine.local_ranks * (usual + process), least), DISK: disk}
    held = Need(8 * model.tables, 0) if in_file else Need(4 * model.weights, loaded)
    ram = Need(held.usual + model.codec_bytes + machine.local_ranks * process, held.least)
    return {GPU: Need(usual + _WORKSPACE_BYTES, tensors.least), RAM: ram, DISK: disk}


def _leaner(model: Footprint, config: TrainConfig, machine: Machine, keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """The ways to set `keys`, from the one that gives up least. A smaller batch costs only a little speed."""
    batch, smaller = config.tokens_per_batch or machine.batch, []
    while batch > model.long_row:
        batch = max(batch // 2, model.long_row)
        smaller.append(batch)
    steps: dict[str, list[Any]] = {
        SAMPLES: [0] if model.sampler else [],
        "optimizer_state": ["bf16"] if config.optimizer_state == "fp32" else [],
        "activation_checkpointing": [] if config.activation_checkpointing else [True],
        "tokens_per_batch": smaller,
        "keep": [1] if config.keep != 1 else [],
    }
    steps = {key: [None, *values] for key, values in steps.items() if key in keys}
    for values in product(*steps.values()):
        yield {key: value for key, value in zip(steps, values, strict=True) if value is not None}


def _best(model: Footprint, config: TrainConfig, machine: Machine, keys: Collection[str]) -> dict[str, Any]:
    """The first choice that fits; or else, the first that comes nearly as close as any."""
    options = [(choices, needs(model, config, machine, choices)) for choices in _leaner(model, config, machine, keys)]
    options = [option for option in options if not _impossible(option[1], machine)] or options
    for name in [name for name in (GPU, RAM, DISK) if name in machine.rooms and name in options[0][1]]:
        lowest = min(option_needs[name].usual for _, option_needs in options)
        free = machine.rooms[name].free
        if name == DISK and lowest > free:  # Its usual figure is the worst case, not worth more than checkpoints.
            options = [option for option in options if "keep" in option[0]] or options
            continue
        enough = free if lowest <= free else lowest * _SLACK
        options = [option for option in options if option[1][name].usual <= enough]
    return options[0][0]


def _impossible(device_needs: dict[str, Need], machine: Machine) -> list[str]:
    limits = {name: room.most for name, room in machine.rooms.items() if room.most is not None}
    return [name for name, need in device_needs.items() if name in limits and need.least > limits[name]]


def _tight(device_needs: dict[str, Need], machine: Machine) -> list[str]:
    return [
        name for name, need in device_needs.items() if name in machine.rooms and need.usual > machine.rooms[name].free
    ]


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _words(choices: dict[str, Any]) -> str:
    return " ".join(f"{'' if key == SAMPLES else 'train.'}{key}={str(value).lower()}" for key, value in choices.items())


def _what_would_fit(
    model: Footprint, adapted: Footprint | None, config: TrainConfig, machine: Machine, user_keys: Collection[str]
) -> str:
    """Each way is checked by the same estimate. Only settings that the user gave are named, as the rest are chosen."""
    usual = needs(model, config, machine, {})
    short = _tight(usual, machine)
    every = (SAMPLES, *TrainConfig.model_fields)
    ways: list[tuple[str, Footprint, dict[str, Any], Machine]] = [("", model, {}, machine)]
    if adapted is not None:
        ways.append(("lora.rank=16 (it trains adapters, not every weight)", adapted, {}, machine))
    if DISK in short:
        once = {"eval_every": _ONLY_AT_THE_END, "save_every": _ONLY_AT_THE_END, "steps": _ONLY_AT_THE_END}
        words = _words({key: once[key] for key in ("eval_every", "save_every")})
        ways.append((f"{words} (one checkpoint, at the end)", model, once, machine))
    if GPU in short:
        for count in (count for count in (2, 4, 8) if count > machine.ranks or config.parallel == "ddp"):
            larger = replace(machine, ranks=count, local_ranks=count, rooms={GPU: machine.rooms[GPU]})
            ways.append((f"--nproc {count} train.parallel=fsdp, with such GPUs", model, {"parallel": "fsdp"}, larger))
    lines: list[str] = []
    for text, other, changes, place in ways:
        changed = config.model_copy(update=changes)
        choices = _best(other, changed, place, every)
        words = f"{_words({key: value for key, value in choices.items() if key in user_keys})} {text}".strip()
        repeats = "parallel" in changes and any("--nproc" in line for line in lines)
        if words and not repeats and not _tight(needs(other, changed, place, choices), place):
            lines.append(words)
    lean = needs(model, config, machine, _best(model, config, machine, set(every) - set(user_keys)))
    for name in _tight(lean, machine):
        where = "another --out, with" if name == DISK else "a machine with"
        lines.append(f"{where} {_size(min(lean[name].usual, usual[name].usual))} of {name}")
    return "What would fit:" + "".join(f"\n  {line}" for line in [*lines, "a smaller model"])


def fit_to_machine(
    model: Footprint,
    config: TrainConfig,
    machine: Machine,
    user_keys: Collection[str],
    adapted: Callable[[], Footprint | None] = lambda: None,
) -> dict[str, Any]:
    """Choices for a new run, among the keys of `train` and `SAMPLES` that are not `user_keys`. They are printed.

    `adapted` gives the same model with LoRA, which may be named in a refusal but is never chosen.
    """
    if model.download and (room := _disk_room(model.download[0])) and room.free < model.download[1]:
        raise UserError(
            f"The base model takes at least {_size(model.download[1])}, and {model.download[0]} has "
            f"{_size(room.free)} free. Make room there, or set HF_HOME to a folder on another disk."
        )
    choices = _best(model, config, machine, {SAMPLES, *TrainConfig.model_fields} - set(user_keys))
    device_needs = needs(model, config, machine, choices)
    if names := _impossible(device_needs, machine):
        lacks = (
            f"at least {_size(device_needs[n].least)} of {n}, and there is {_size(machine.rooms[n].most or 0)}"
            for n in names
        )
        raise UserError(
            f"This run does not fit, so it was not started. It needs {'; and '.join(lacks)}.\n"
            + _what_would_fit(model, adapted(), config, machine, user_keys)
        )
    tight = _tight(device_needs, machine)
    if choices or tight or model.weights >= _WORTH_A_LINE:
        has = {name: f" (of {_size(room.free)})" for name, room in machine.rooms.items()}
        parts = [f"{_size(need.usual)} of {name}{has.get(name, '')}" for name, need in device_needs.items()]
        note(f"This run needs about {', '.join(parts[:-1])} and {parts[-1]}.")
    if choices:
        note(f"To fit, it uses {_words(choices)}.")
    if tight:
        advice = _what_would_fit(model, adapted(), config, machine, user_keys)
        warn(f"The run may run out of {' and '.join(tight)}, which depends on its data. {advice}")
    return choices


def warn_if_tight(model: Footprint, config: TrainConfig, machine: Machine) -> None:
    """For a run that resumes, which is never altered or refused. Its checkpoints already have their place on disk."""
    machine = replace(machine, rooms={name: room for name, room in machine.rooms.items() if name != DISK})
    if tight := _tight(needs(model, config, machine, {}), machine):
        choices = _best(model, config, machine, (SAMPLES, *TrainConfig.model_fields))
        advice = f" It needs less with {_words(choices)}." if choices else ""
        warn(f"The run may run out of {' and '.join(tight)} on this machine.{advice}")
