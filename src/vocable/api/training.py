"""Training."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import fspath
from typing import TYPE_CHECKING, Any

from vocable.api.arguments import AnyPath, SettingsArgument, as_path
from vocable.config import merge, nest, plain
from vocable.data.in_memory import Data, data_path
from vocable.data.sources import find_store
from vocable.errors import UserError
from vocable.recipes import get_recipe

if TYPE_CHECKING:
    from vocable.training.start import Request

DEMO_RECIPE = "aligned"
_MAIN_SETTINGS = (
    *("model.base", "data.language", "data.phonemize", "data.script", "data.transcribe", "text.lexicon"),
    *("test_sentences", "train.minutes", "train.steps", "lora.rank", "train.device"),
)
"""The settings that most users need, where a recipe has them."""


def _data_sets(data: Data | Sequence[Data] | None) -> list[str]:
    """A list of dicts is one data set, and a list of anything else is several."""
    several = isinstance(data, list | tuple) and data and not any(isinstance(item, Mapping) for item in data)
    sets: Any = [] if data is None else data if several else [data]
    return list(map(data_path, sets))


def _request(
    recipe: AnyPath | None,
    out: AnyPath | None,
    sets: Sequence[str],
    held_out: Sequence[str],
    settings: Mapping[str, Any],
    nproc: int,
    resume: AnyPath | None = None,
    dry_run: bool = False,
) -> "Request":
    from vocable.migration.recognition import training_request

    source, out, resume = (None if path is None else fspath(path) for path in (recipe, out, resume))
    if len(held_out) > 1:
        raise UserError("A run validates on one data set. Give --valid once.")
    settings = {**settings, **({"data.more": sets[1:]} if sets[1:] else {})}
    first, valid = (next(iter(paths), None) for paths in (sets, held_out))
    request = training_request(source, out, first, valid, resume, dry_run, settings, nproc)
    if sets:  # They take the place of all the sets that a file names, or that the run has saved.
        request = replace(request, overrides=merge({"data": {"more": []}}, request.overrides))
    return request


def train(
    recipe: AnyPath | None = None,
    *,
    out: AnyPath | None = None,
    data: Data | Sequence[Data] | None = None,
    valid: Data | None = None,
    nproc: int = 1,
    resume: AnyPath | None = None,
    dry_run: bool = False,
    settings: SettingsArgument = None,
) -> dict[str, Any]:
    """Train a recipe, given by name or as a YAML file, in the run folder `out`. A run that exists is resumed.

    `data` is a path, a hub id, a list of dicts, a `datasets.Dataset` or a DataFrame; a list of those is joined.

    The file may be another project's, and `settings` may hold its flags, such as `"--train_file"`. Those can stand in
    for `recipe` and `out`.

    Returns `run`, `model`, `step`, `finished` (false if a signal stopped it) and each of its `stages`' results.
    """
    from vocable.training.start import start_training

    sets = _data_sets(data)
    held_out = _data_sets(valid)
    return start_training(_request(recipe, out, sets, held_out, settings or {}, nproc, resume, dry_run), nproc)


def sweep(
    recipe: AnyPath,
    *,
    out: AnyPath,
    grid: Mapping[str, Iterable[Any]] | None = None,
    data: Data | Sequence[Data] | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    nproc: int = 1,
    settings: SettingsArgument = None,
) -> dict[str, Any]:
    """Train a run in `out` for each combination of the values in `grid`, such as `{"train.seed": [0, 1, 2]}`.

    `settings` hold for every run. Each model is scored on `test`, with those settings that begin with `test.`. Called
    again, it does only what is left. A run that fails raises nothing, and does not stop the others.

    Returns `finished` (false if a signal stopped it), the names of the `failed` runs, the printed `table`, the
    rows of results.csv as `runs` and those of summary.csv as `means`, and the paths of `results`, `summary`, `curves`
    and `report`.
    """
    from vocable.config import flatten
    from vocable.sweeps.grid import combinations, label
    from vocable.sweeps.running import TEST, Combination, Test, run_sweep

    fixed = flatten(settings or {})
    chosen = combinations(grid or {})
    twice = [key for key in chosen[0] if plain(key) in map(plain, fixed)]
    if twice:
        raise UserError(f"{twice[0]} is in both `grid` and `settings`. Leave one out.")
    varied = [key for key in chosen[0] if key.partition(".")[0] == TEST]
    if varied:
        raise UserError(f"{varied[0]} has several values, and all runs are scored alike. Give one, or a list in [].")
    scoring = nest({key: fixed.pop(key) for key in list(fixed) if key.partition(".")[0] == TEST}).get(TEST, {})
    if not isinstance(scoring, dict) or (scoring and test is None):
        raise UserError(f"Settings that begin with `{TEST}.` are for scoring each model. Give its data with --test.")
    sets = _data_sets(data)
    held_out = _data_sets(valid)
    runs = [
        Combination(
            {key: label(value) for key, value in values.items()},
            _request(recipe, out, sets, held_out, fixed | values, nproc),
        )
        for values in chosen
    ]
    return run_sweep(runs, as_path(out), None if test is None else Test(find_store(data_path(test)), scoring), nproc)


def list_settings(recipe: str) -> dict[str, Any]:
    """A recipe's `settings`, each with its `key`, `default`, `meaning` and `choices`, and what its `presets` set.

    `main` names the few that most users need, and these come first.
    """
    from vocable.recipes.base import describe_settings

    listed = describe_settings(get_recipe(recipe))
    by_key = {item["key"]: item for item in listed["settings"]}
    main = [key for key in _MAIN_SETTINGS if key in by_key]
    return listed | {"main": main, "settings": [by_key[key] for key in dict.fromkeys([*main, *by_key])]}


def demo(
    recipe: str = DEMO_RECIPE, *, out: AnyPath = "vocable-demo", settings: SettingsArgument = None
) -> dict[str, Any]:
    """Prepare, train and generate on a little bundled data, on the CPU. It works with no download."""
    from vocable.training.start import train_demo

    return get_recipe(recipe).demo(as_path(out), nest(settings or {}), train_demo)
