"""The studio."""

from pathlib import Path
from typing import Annotated

import typer

from vocable.cli.options import Settings
from vocable.config import parse_assignments


def studio(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the recordings and the voice are kept.")],
    settings: Settings = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8400,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Record, train and use a voice of your own, in the browser. Settings are those of `train aligned`."""
    from vocable.studio.server import run_studio

    run_studio(folder, port, browser, parse_assignments(settings or []))
