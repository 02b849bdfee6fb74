"""What all saved and loaded models share: their folders, their methods, and a call of `generate`."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from vocable import hub
from vocable.errors import UserError
from vocable.files import checksum, read_metadata, replaced_path, write_metadata

if TYPE_CHECKING:
    import numpy as np

    from vocable.data.in_memory import Data

Device = Literal["auto", "cpu", "cuda", "mps"]

MODEL_FILE = "vocable.json"
"""Every model folder that we write has it, with `format_version`, `recipe`, and the recipe's token layout."""
CHECKSUMS_FILE = "checksums.json"
"""The CRC-32 of each file of weights in a model folder. The text files are left out, as users may edit them."""
_WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".data", ".npy", ".npz", ".bin", ".pyt")


class Result(Protocol):
    """What a model makes: speech, a performance or text. Each kind has its own fields besides."""

    def save(self, path: str | PathLike[str], /, *, overwrite: bool = False) -> object: ...

    def summary(self) -> dict[str, Any]:
        """What the command prints."""


class Stream(Protocol):
    """Chunks of mono float32 samples, made as they are asked for."""

    sample_rate: int
    seed: int
    stop_reason: str | None

    def __iter__(self) -> Self: ...

    def __next__(self) -> "np.ndarray": ...

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *raised: object) -> None: ...


class LoadedModel(ABC):
    @abstractmethod
    def generate(self, *arguments: Any, **request: Any) -> Result: ...

    def stream(self, *arguments: Any, **request: Any) -> Stream:
        """`generate`, with the audio given as it is made."""
        raise UserError("Only a speech model streams. Call `generate` instead.")

    @abstractmethod
    def evaluate(
        self,
        data: str | PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
        per_record: str | PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Losses and scores on a file, a folder or a store."""

    def surprisal(self, data: "Data", *, settings: Mapping[str, Any] | None = None) -> Any:
        """The result has `records`, `words`, `phonemes`, `pairs` and `save(path)`."""
        raise UserError("Only a phoneme model gives surprisal. For speech, give `evaluate` a per_record file.")

    def segment(
        self,
        data: "Data",
        *,
        out: str | PathLike[str] | None = None,
        overwrite: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> Any:
        """The result has `lines`, `save(path)` and `summary()`."""
        raise UserError("Only a model of the phoneme recipe finds words. Train one with `vocable train phoneme`.")


def is_checkpoint(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "config.yaml").is_file()


def model_folder(folder: Path) -> Path:
    """`folder` itself, or its model if it is a run or a checkpoint. `vocable.load` opens any checkpoint."""
    model = folder / "model"
    if is_checkpoint(folder):
        if not model.is_dir():
            raise UserError(
                f"The checkpoint {folder} holds no whole model to start from. Give its run's folder, or resume from it "
                "with --resume."
            )
        return model
    if not (folder / "run.json").is_file():
        return folder
    for place in (model, replaced_path(model)):
        if place.is_dir() and any(place.iterdir()):
            return place
    advice = "Run its training command again to finish it"
    if checkpoints := sorted(folder.glob("checkpoints/step-*")):
        advice += f", or give a checkpoint, such as {checkpoints[-1]}"
    raise UserError(f"The run {folder} has no model yet. {advice}.")


def find_model(name: str, patterns: Sequence[str] = ("*.json",)) -> Path:
    """Return the model folder of a run, a folder or a hub id. By default, only its metadata is downloaded."""
    folder = Path(name).expanduser()
    return model_folder(folder if folder.is_dir() else hub.fetch(name, patterns))


def write_checksums(folder: Path) -> None:
    """Record the weights of a finished model folder."""
    names = [name for name in hub.files_of(folder) if name.endswith(_WEIGHT_SUFFIXES)]
    write_metadata(folder / CHECKSUMS_FILE, {"crc32": {name: checksum(folder / name) for name in names}})


@lru_cache(256)
def _cached_checksum(path: Path, *version: int) -> int:
    return checksum(path)


def verify_checksums(folder: Path) -> None:
    """Refuse weights that have changed since they were saved. A process reads each version of a file once.

    A file that is absent is left to its reader: it may be one that is downloaded only when needed.
    """
    record = folder / CHECKSUMS_FILE
    if not record.is_file():
        return
    for name, expected in read_metadata(record).get("crc32", {}).items():
        path = folder / name
        if not (path.is_file() and os.access(path, os.R_OK)):
            continue
        status = path.stat()
        if _cached_checksum(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns) != expected:
            raise UserError(
                f"{path} is damaged: its checksum is not the one that it was saved with. Copy or download it again, "
                f"or give one of its run's checkpoints instead. If you changed it on purpose, delete {record}."
            )


def saved_metadata(folder: Path) -> dict[str, Any]:
    """Return the content of the `MODEL_FILE`. A published model has none."""
    return read_metadata(folder / MODEL_FILE) if (folder / MODEL_FILE).is_file() else {}


def read_model_file(folder: Path, recipe: str) -> dict[str, Any] | None:
    """The `MODEL_FILE` of a model of `recipe`, or None for a folder that Vocable did not write."""
    if not (folder / MODEL_FILE).is_file():
        return None
    saved = read_metadata(folder / MODEL_FILE)
    if saved.get("recipe") != recipe:
        raise UserError(f"{folder} is a model of the {saved.get('recipe')} recipe, not of {recipe}.")
    verify_checksums(folder)
    return saved


class ModelFiles:
    """The files of a run's model, a model folder or a hub id. Weights are downloaded only when they are asked for."""

    def __init__(self, name: str, recipe: str, patterns: Sequence[str] = hub.MODEL_FILES, hint: str = "") -> None:
        """`patterns` name the files that are needed at once. `hint` says what to do if they cannot be had."""
        self.name = name
        self.path = model_folder(hub.fetch(name, patterns, hint=hint))
        self.metadata = read_model_file(self.path, recipe)
        """The `MODEL_FILE`, or None for a published model."""

    def fetch(self, *patterns: str) -> Path:
        """Return the folder, once it has the files that match, from the same commit as the rest."""
        if not Path(self.name).expanduser().is_dir():
            hub.fetch(self.name, patterns, revision=hub.revision_of(self.path))
            verify_checksums(self.path)
        return self.path


def onnx_runtime() -> ModuleType:
    """Import ONNX Runtime, with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime reports its use to Microsoft.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def pick_seed(seed: object) -> int:
    """The seed of a generation: the user's, checked, or a new one that they can give again."""
    if seed is None:
        return secrets.randbelow(2**31)
    if not str(seed).isdecimal() or int(str(seed)) >= 2**63:
        raise UserError(f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    return int(str(seed))


STDOUT = "-"

OPTIONS = (
    *("text", "speaker", "instruction", "language", "prompt", "context", "voice", "voice_text", "requests"),
    *("subtitles", "score", "soundfont"),
)
"""The options of the command, for one recipe or another. Whatever else a request holds is its seed, or a setting."""


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


@dataclass(frozen=True)
class GenerateCall:
    """The arguments of one `generate`. A recipe checks them before torch is imported or a weight is read."""

    model: str
    """The model as the user names it."""
    folder: Path
    """It holds the model's metadata, and perhaps no weights yet."""
    options: Mapping[str, Any]
    """The `OPTIONS` that the user set, and `play`."""
    seed: Any
    settings: Mapping[str, Any]
    out: str | None
    overwrite: bool = False
    """Whether `out` may replace a file that Vocable did not generate."""

    @classmethod
    def of(cls, model: str, folder: Path, request: Mapping[str, Any], out: str | PathLike[str] | None) -> Self:
        options = {name: value for name, value in request.items() if name in OPTIONS and value is not None}
        if request.get("play"):
            options["play"] = True
        not_settings = (*OPTIONS, "seed", "overwrite", "play")
        settings = {name: value for name, value in request.items() if name not in not_settings}
        out = None if out is None else fspath(out)
        return cls(model, folder, options, request.get("seed"), settings, out, bool(request.get("overwrite")))

    def check_options(self, accepted: Sequence[str]) -> None:
        refused = [name for name in self.options if name not in accepted]
        if refused:
            advice = f"It takes: {', '.join(map(flag, accepted))}." if accepted else "Leave it out."
            raise UserError(f"{self.model} does not take {flag(refused[0])}. {advice}")

    def refuse_stdout(self) -> None:
        if self.out == STDOUT:
            raise UserError("Only speech goes to stdout. Give --out a file name.")

    def input_files(self, roles: Mapping[str, str]) -> dict[Path, str]:
        """Return the files that the options or settings in `roles` name, each with its role, for messages."""
        named = ((self.options.get(name, self.settings.get(name)), role) for name, role in roles.items())
        return {Path(path).expanduser(): role for path, role in named if isinstance(path, str | PathLike)}
