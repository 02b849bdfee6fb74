"""The `vocable` command."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import vocable
from vocable.errors import VocableError, is_light_install, missing_library, needs_full_install

COMMANDS = {
    "studio": "studio",
    "demo": "training",
    "check": "data",
    "prepare": "data",
    "train": "training",
    "sweep": "training",
    "settings": "training",
    "evaluate": "evaluation",
    "generate": "generation",
    "export": "publishing",
    "segment": "evaluation",
    "report": "publishing",
    "serve": "serving",
}
"""Each is the function of its name, in that module of this package."""
_LIGHT_COMMANDS = ("generate", "serve")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"vocable {vocable.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command."""


def application(words: Sequence[str]) -> typer.Typer:
    """Return the program for a command line. Only the command that it names is imported."""
    summary = "Train, evaluate and run text-to-speech voices, and language models over speech, music and phonemes."
    names = [word for word in words[:1] if word in COMMANDS]
    if not names and is_light_install():
        names = list(_LIGHT_COMMANDS)
        summary = f"Speak with a trained voice.\n\n{needs_full_install('Any other command')}"
    elif names and names[0] not in _LIGHT_COMMANDS and is_light_install():
        raise needs_full_install(f"vocable {names[0]}")
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    for name in names or COMMANDS:
        function = getattr(import_module(f"vocable.cli.{COMMANDS[name]}"), name)
        app.command(context_settings={"ignore_unknown_options": name == "train"})(function)
    return app


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    encoding = "utf-8" if sys.platform == "win32" else None  # A pipe's code page has no phonemes, nor most names.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            words = sys.argv[1:]  # Unless it is given them, typer expands * and %NAME% in a text on Windows.
            application(words)(words, prog_name="vocable")
        except ModuleNotFoundError as error:
            raise missing_library(error, "This model or option") from None
    except VocableError as error:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
