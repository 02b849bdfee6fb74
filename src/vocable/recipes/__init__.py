"""The recipes, by name, and finding the one that opens a model."""

import importlib
from pathlib import Path

from vocable import hub
from vocable.errors import UserError
from vocable.files import read_json, read_metadata
from vocable.recipes.base import MODEL_FILE, LoadedModel, Recipe, model_folder

RECIPES = {
    "csm": "vocable.recipes.csm.recipe:CsmRecipe",
    "orpheus": "vocable.recipes.orpheus.recipe:OrpheusRecipe",
    "voxinstruct": "vocable.recipes.voxinstruct.recipe:VoxInstructRecipe",
    "performance": "vocable.recipes.performance.recipe:PerformanceRecipe",
    "phoneme": "vocable.recipes.phoneme.recipe:PhonemeRecipe",
}


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise UserError(f"There is no recipe '{name}'. Choose from: {', '.join(RECIPES)}.")
    module, _, kind = RECIPES[name].partition(":")
    return getattr(importlib.import_module(module), kind)()


def recipe_of(folder: Path) -> Recipe:
    if (folder / MODEL_FILE).is_file():
        return get_recipe(read_metadata(folder / MODEL_FILE)["recipe"])
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    for recipe in map(get_recipe, RECIPES):
        if recipe.recognizes(folder, config):
            return recipe
    raise UserError(f"{folder} is not a run, nor a model that a recipe can open.")


def load_model(name: str, device: str) -> LoadedModel:
    # Only the descriptions are fetched here; the recipe knows which weights it needs.
    recipe = recipe_of(model_folder(hub.fetch(name, ["*.json"])))

    from vocable.devices import pick_device

    return recipe.load(name, pick_device(device))
