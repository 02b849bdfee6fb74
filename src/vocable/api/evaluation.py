"""Scoring a model, and segmenting with one."""

from os import fspath
from pathlib import Path
from typing import Any

from vocable.api.arguments import AnyPath, SettingsArgument
from vocable.api.generation import load, opened
from vocable.data.in_memory import Data, data_path
from vocable.data.record_table import check_table
from vocable.data.sources import find_store
from vocable.models import find_model
from vocable.recipes import recipe_of
from vocable.speaking.outputs import check_replaceable


def evaluate(
    model: AnyPath,
    data: Data,
    *,
    per_record: AnyPath | None = None,
    overwrite: bool = False,
    device: str = "auto",
    settings: SettingsArgument = None,
) -> dict[str, Any]:
    """The model's losses and scores on `data`: a path, a list of dicts, a `datasets.Dataset` or a DataFrame.

    `per_record` names a CSV file, which gets each record's own columns and its scores. A result replaces a file
    that Vocable did not generate only with `overwrite`.
    """
    path = find_store(data_path(data))
    table = None if per_record is None else Path(per_record).expanduser()
    with opened(fspath(model)) as name:
        recipe_of(find_model(name)).check_evaluation(path, settings or {}, table, overwrite)
        if table:
            check_table(table, path)
            check_replaceable(table, overwrite)
        return load(name, device=device).evaluate(path, settings=settings, per_record=table, overwrite=overwrite)


def surprisal(model: AnyPath, data: Data, *, device: str = "auto", settings: SettingsArgument = None) -> Any:
    """A phoneme model's surprisal at each item of `data`, which may also be a list of strings.

    The result's `records`, `words`, `phonemes` and `pairs` are the tables of `--per-record`, as lists of dicts.
    """
    return load(model, device=device).surprisal(data, settings=settings)


def segment(
    model: AnyPath,
    data: Data,
    *,
    out: AnyPath | None = None,
    overwrite: bool = False,
    device: str = "auto",
    settings: SettingsArgument = None,
) -> Any:
    """Cut each utterance of `data` into words, with a phoneme model. The result has `lines` and `summary()`."""
    return load(model, device=device).segment(data, out=out, overwrite=overwrite, settings=settings)
