"""Whether a command resumes the run that it names, or would alter it."""

import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from vocable.config import differences
from vocable.console import note
from vocable.engine.run.folder import RunFolder
from vocable.errors import UserError
from vocable.files import read_metadata
from vocable.settings import Settings
from vocable.training.moved_inputs import content_digest, find_base, is_local, is_same_input, origin_of
from vocable.training.saved_settings import read_saved, saved_recipe

_BASE = "model.base"
_NOTHING_FROZEN = zlib.crc32(b"[]")


class Continuation(NamedTuple):
    settings: Settings
    """Their `model.base` leads to the very weights that the run began with."""
    earlier: Settings | None
    """The settings of the run that resumes, if any."""
    origin: dict[str, Any]
    """What `origin_of` will give."""


def _value(settings: Settings, key: str) -> Any:
    def step(item: Any, name: str) -> Any:
        return item.get(name) if isinstance(item, dict) else None

    return reduce(step, key.split("."), settings.model_dump(mode="json"))


def _changes(config: Path, settings: Settings, same_base: bool) -> list[str]:
    """How `settings` would alter the run of `config`. Another path to the same files does not."""
    if (recipe := saved_recipe(config)) != settings.recipe:
        return [f"recipe: was {recipe}, now {settings.recipe}"]
    saved, changes = read_saved(type(settings), config), []
    for line in differences(saved, settings):
        key = line.partition(": was ")[0]
        if key == _BASE and origin_of(config.parent).get("base"):
            is_same = same_base
        else:
            is_same = is_same_input(_value(saved, key), _value(settings, key))
        if not is_same:
            changes.append(line)
    return changes


def _needs_base_weights(run: RunFolder, resume: Path | None) -> bool:
    """A checkpoint leaves out frozen weights."""
    for folder in [resume] if resume else run.checkpoint_folders():
        with suppress(UserError):
            return read_metadata(folder / "state.json").get("frozen") != _NOTHING_FROZEN
    return False


def continuation(settings: Settings, run: RunFolder, resume: Path | None) -> Continuation:
    """Refuses what would alter the run. Until its first checkpoint, a run may change freely."""
    binding = [folder for folder in (resume, run.path if run.has_trained() else None) if folder is not None]
    binding = [folder for folder in binding if (folder / "config.yaml").is_file()]
    base = _value(settings, _BASE)
    digest = origin_of(binding[0]).get("base") if binding else None
    located = find_base(base, digest) if binding and is_local(base) else None
    for folder in binding:
        if changes := _changes(folder / "config.yaml", settings, same_base=located is not None):
            raise UserError(
                f"These settings would alter the run in {folder}:\n  " + "\n  ".join(changes) + "\nChoose another "
                "--out for a new run, or leave them out to resume with the run's own."
            )
    if binding and is_local(base) and located is None and _needs_base_weights(run, resume):
        raise UserError(
            f"The base model's weights have changed since {binding[0]} was trained on them. Put them back in {base}, "
            "or set model.base to a copy of them."
        )
    if located not in (None, base):
        note(f"{base} has been trained further since this run began, so it resumes with {located}.")
        layer = settings.model_dump(mode="json")
        settings = settings.model_validate(layer | {"model": layer["model"] | {"base": located}})
    if is_local(base) and not (located and digest):
        digest = content_digest(Path(located or base))
    origin = {"run": str(run.path.resolve()), "base": digest if is_local(base) else None}
    if binding:
        return Continuation(settings, read_saved(type(settings), binding[-1] / "config.yaml"), origin)
    with suppress(UserError):  # A run that was stopped before its first checkpoint need not be timed again.
        if run.config.is_file() and not _changes(run.config, settings, same_base=False):
            saved = read_saved(type(settings), run.config)
            return Continuation(settings, saved if saved.data.train == settings.data.train else None, origin)
    return Continuation(settings, None, origin)
