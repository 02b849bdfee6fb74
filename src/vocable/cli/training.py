"""Training."""

import textwrap
from typing import Annotated

import typer

import vocable
from vocable.api.training import DEMO_RECIPE
from vocable.cli.options import Json, Recipe, Settings
from vocable.cli.output import print_result, print_sweep
from vocable.cli.words import split_words
from vocable.config import as_word, parse_assignments
from vocable.errors import RunError
from vocable.sweeps.grid import read_grid

TrainingData = Annotated[
    list[str] | None, typer.Option(help="Training data: a file, a folder or a store. Repeat it to join several.")
]
ValidationData = Annotated[list[str] | None, typer.Option(help="Validation data. By default, a part is held out.")]
Processes = Annotated[int, typer.Option(help="Processes to train with, one per GPU.")]


def demo(
    recipe: Recipe = DEMO_RECIPE,
    settings: Settings = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="Where to put the run and its output.")] = "vocable-demo",
    as_json: Json = False,
) -> None:
    """Run the whole pipeline on a little bundled data, on the CPU. It works with no download."""
    if "=" in recipe:
        settings = [recipe, *(settings or [])]
        recipe = DEMO_RECIPE
    print_result(vocable.demo(recipe, out=out, settings=parse_assignments(settings or [])), as_json)


def train(
    first: Annotated[str, typer.Argument(metavar="RECIPE|CONFIG", help="A recipe's name, or a YAML file.")],
    settings: Settings = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run's folder. Given again, the run resumes.")
    ] = None,
    data: TrainingData = None,
    valid: ValidationData = None,
    nproc: Processes = 1,
    resume: Annotated[str | None, typer.Option(metavar="CHECKPOINT", help="Resume from this checkpoint.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Dry run: try a few steps, and print peak memory and time.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train or fine-tune a model.

    It also takes the configs and flags of csm-hf, VyvoTTS, Orpheus, VoxInstruct, PhonemeTransformers and aria-style
    MIDI trainers, and prints what they become.
    """
    recipe, overrides = split_words([first, *(settings or [])])
    result = vocable.train(
        recipe,
        out=out,
        data=data or None,
        valid=valid or None,
        nproc=nproc,
        resume=resume,
        dry_run=dry_run,
        settings=overrides,
    )
    print_result(result, as_json)


def sweep(
    first: Annotated[str, typer.Argument(metavar="RECIPE|CONFIG", help="A recipe's name, or a YAML file.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The sweep's folder. Given again, the sweep resumes.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=A,B]...", help="Settings. Commas part the values to try.", show_default=False),
    ] = None,
    data: TrainingData = None,
    valid: ValidationData = None,
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="Evaluate each model on it, with settings as test.KEY=VALUE.")
    ] = None,
    nproc: Processes = 1,
    as_json: Json = False,
) -> None:
    """Train a run for each combination of settings, and tabulate means over seeds.

    For example: train.lr=0.001,0.003 train.seed=0,1,2. Commas inside brackets or quotes do not split.
    """
    values = read_grid(settings or [])
    grid = {key: choices for key, choices in values.items() if choices[1:]}
    fixed = {key: choices[0] for key, choices in values.items() if key not in grid}
    result = vocable.sweep(
        first, out=out, grid=grid, data=data or None, valid=valid or None, test=test, nproc=nproc, settings=fixed
    )
    print_sweep(result, as_json)
    if failed := result["failed"]:
        raise RunError(
            f"{len(failed)} of the {len(result['runs'])} runs failed, and {result['results']} says why: "
            f"{', '.join(failed)}. The same command tries them again."
        )


def settings(recipe: Recipe, as_json: Json = False) -> None:
    """List a recipe's settings, the main ones first, with their defaults and meanings, and what presets change."""
    listed = vocable.list_settings(recipe)
    if as_json:
        print_result(listed, as_json)
        return

    def indented(text: str) -> str:
        return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ", break_long_words=False)

    headings = {0: "# The main settings", len(listed["main"]): "\n# The others, which most runs leave as they are"}
    for number, item in enumerate(listed["settings"]):
        if number in headings:
            print(headings[number])
        choices = f" Choices: {', '.join(map(str, item['choices']))}." if item["choices"] else ""
        print(f"{item['key']}={as_word(item['default'])}\n{indented(item['meaning'] + choices)}")
    if listed["default_base"]:
        print(f"\nWith neither preset nor model.base, the base is {listed['default_base']}.")
    for name, changes in listed["presets"].items():
        words = " ".join(f"{key}={as_word(value)}" for key, value in changes.items())
        print(f"\npreset={name} sets:\n{indented(words or 'nothing')}")
