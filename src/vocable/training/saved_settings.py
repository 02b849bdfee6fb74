"""The settings that a run has saved. They take the place of the defaults, so that no later release alters the run.

A run's config.yaml states every setting that existed when it was written. One that it lacks gets its field's default,
unless the field's class names the value that earlier releases behaved as:

    class DataConfig(Config):
        when_absent: ClassVar[Overrides] = {"hold_out": "record"}
        hold_out: Literal["record", "text"] = "text"
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from vocable.config import MayChangeOnResume, Overrides, read_yaml, validate
from vocable.recipes.base import S
from vocable.settings import Settings

_OF_ONE_COMMAND = ("device", "push", "wandb")
"""Keys of `train`: where a run trains, and where it sends things, is said anew each time."""


def _filled(kind: Any, value: Any) -> Any:
    """`value`, saved as a `kind`, with the settings that were added since."""
    if not isinstance(value, Mapping):
        return value
    if get_origin(kind) is dict:
        return {key: _filled(get_args(kind)[1], item) for key, item in value.items()}
    options = get_args(kind) or (kind,)
    section = next((item for item in options if isinstance(item, type) and issubclass(item, BaseModel)), None)
    if section is None:
        return value
    layer = {key: item for base in section.__mro__[::-1] for key, item in vars(base).get("when_absent", {}).items()}
    layer |= value
    for name, field in section.model_fields.items():
        if name in layer:
            layer[name] = _filled(field.annotation, layer[name])
        elif isinstance(field.default, BaseModel) and (added := _filled(field.annotation, {})):
            layer[name] = {**field.default.model_dump(mode="json"), **added}
    return layer


def saved_recipe(path: Path) -> str:
    return str(read_yaml(path).get("recipe"))


def read_saved(kind: type[S], path: Path) -> S:
    """The settings of a run or a checkpoint, from its config.yaml, whichever release wrote that."""
    return validate(kind, _filled(kind, read_yaml(path)))


def kept_on_resume(saved: Settings, overrides: Overrides) -> Overrides:
    """What a run that resumes keeps, unless the command's own settings, `overrides`, say otherwise."""
    layer = saved.model_dump(mode="json")
    layer["train"] = {key: value for key, value in layer["train"].items() if key not in _OF_ONE_COMMAND}
    if isinstance(overrides.get("train"), dict) and overrides["train"].get("select") not in (None, saved.train.select):
        for name, field in type(saved).model_fields.items():  # A new metric may need a scorer that was left off.
            if MayChangeOnResume in field.metadata and isinstance(layer[name], dict):
                layer[name] = {key: value for key, value in layer[name].items() if value is not None}
    return layer
