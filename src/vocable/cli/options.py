"""Arguments and options that several commands take."""

from typing import Annotated

import typer

Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="The recipe's name, such as csm.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file or folder of data, or a store.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, a model folder or a hub id.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]
