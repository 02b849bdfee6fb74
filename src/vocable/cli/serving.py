"""The speech server."""

from typing import Annotated

import typer

import vocable
from vocable.cli.options import Device, Model, Settings
from vocable.config import parse_assignments
from vocable.errors import UserError


def _aliases(words: list[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for word in words:
        alias, _, speaker = (part.strip() for part in word.partition("="))
        if not (alias and speaker):
            raise UserError(f"--alias takes a name and a speaker, such as alloy=ann, and not {word!r}.")
        if aliases.setdefault(alias.casefold(), speaker) != speaker:
            raise UserError(f"--alias gives {alias} to two speakers. Keep one.")
    return aliases


def serve(
    model: Model,
    settings: Settings = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8000,
    wyoming: Annotated[
        int | None, typer.Option(metavar="PORT", help="Also answer Home Assistant on this port, by custom 10200.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(help="Clients must send it. Also read from VOCABLE_API_KEY.")] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="A site whose pages may call the server. Repeat for several."),
    ] = None,
    speaker: Annotated[str | None, typer.Option(help="The default voice. Without it, the model's first.")] = None,
    alias: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SPEAKER", help="Another name for a speaker, such as alloy=ann. Repeat for several."),
    ] = None,
    max_chars: Annotated[int, typer.Option(help="The longest text of a request.")] = 4096,
    max_queue: Annotated[int, typer.Option(help="Requests in hand beside the first. More get a 429.")] = 64,
    max_batch: Annotated[int, typer.Option(help="Requests that are spoken at once.")] = 16,
    device: Device = "auto",
) -> None:
    """Serve a speech model through OpenAI's speech API, with a page to try it."""
    vocable.serve(
        model,
        host=host,
        port=port,
        wyoming=wyoming,
        api_key=api_key,
        allow_origin=allow_origin or (),
        speaker=speaker,
        aliases=_aliases(alias or []),
        max_chars=max_chars,
        max_queue=max_queue,
        max_batch=max_batch,
        device=device,
        settings=parse_assignments(settings or []),
    )
