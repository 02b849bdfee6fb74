"""A run's inputs are known by what they hold, so that it resumes after folders were moved or its base was extended."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vocable.config import read_yaml
from vocable.console import note_once
from vocable.engine.run.folder import RunFolder, files_in
from vocable.engine.upgrades import read_checkpoint_state
from vocable.errors import UserError
from vocable.files import checksum
from vocable.models import MODEL_FILE, is_checkpoint, model_folder

_WEIGHTS = ((".safetensors",), (".bin", ".pt", ".pyt"))


def is_local(name: object) -> bool:
    """Settings hold the absolute path of whatever is on this machine."""
    return isinstance(name, str) and os.path.isabs(name) and os.path.exists(name)


def files_digest(folder: Path, names: Iterable[Path]) -> str:
    """Return a digest of these files of `folder`, by their names and their contents."""
    sums = [(name.as_posix(), checksum(folder / name)) for name in names]
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """Return a digest of a file; or of a folder's weights, and of all its files if it has none."""
    if path.is_file():
        return f"{checksum(path):08x}"
    with suppress(UserError):
        path = model_folder(path)
    names = [name for name in files_in(path) if not any(part.startswith(".") for part in name.parts)]
    on_top = names if (path / MODEL_FILE).is_file() else [name for name in names if len(name.parts) == 1]
    choices = ([name for name in among if name.suffix in kinds] for among in (on_top, names) for kinds in _WEIGHTS)
    return files_digest(path, next(filter(None, choices), names))


def origin_of(folder: Path) -> dict[str, Any]:
    """Return the origin of a run or a checkpoint, as `read_run_record` describes it."""
    state = read_checkpoint_state(folder / "state.json") if is_checkpoint(folder) else RunFolder(folder).record()
    return state["origin"]


def follow_move(value: Any, folder: Path) -> Any:
    """`value`, from the settings of a run or checkpoint, with the new place of each path that moved with the run."""
    then = origin_of(folder).get("run")
    now = folder.resolve().parents[1] if is_checkpoint(folder) else folder.resolve()

    def follow(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: follow(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [follow(inner) for inner in item]
        if isinstance(item, str) and os.path.isabs(item) and not os.path.exists(item):
            with suppress(ValueError):  # Another drive.
                # With no recorded place, look beside the run. Its checkpoints refuse other data or another base.
                way = os.path.relpath(item, then) if then else os.path.join(os.pardir, os.path.basename(item))
                if os.path.exists(moved := os.path.normpath(now / way)):
                    note_once(f"{item} is gone, so {moved} is taken for it.")
                    return moved
        return item

    return follow(value)


def is_same_input(old: object, new: object) -> bool:
    """Whether two paths may be taken for one. If the old one is gone, the checkpoint's own checks must tell."""
    if not (isinstance(old, str) and os.path.isabs(old) and is_local(new)):
        return False
    return not os.path.exists(old) or content_digest(Path(old)) == content_digest(Path(str(new)))


def find_base(name: str, digest: str | None) -> str | None:
    """The model with this `digest`: `name` itself, or one that the run `name` had before it was extended.

    A run that has no digest is older than every model kept so, and was therefore built on the first of them.
    """
    path = Path(name)
    earlier = RunFolder(path.parent if path.name == "model" else path).earlier_models()
    if digest is None:
        return str(earlier[0]) if earlier else name
    return next((str(model) for model in (path, *earlier) if content_digest(model) == digest), None)


def base_of_run(folder: Path) -> str | None:
    """Where the `model.base` of a run or checkpoint is now, with the weights that it had then if they are to be had."""
    base = follow_move(read_yaml(folder / "config.yaml").get("model", {}).get("base"), folder)
    return (find_base(base, origin_of(folder).get("base")) or base) if is_local(base) else base
