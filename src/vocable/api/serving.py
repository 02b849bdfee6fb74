"""The speech server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import fspath
from pathlib import Path
from typing import Any, cast

from vocable.api.arguments import AnyPath, SettingsArgument
from vocable.api.generation import load, opened
from vocable.config import Config, validate, without_section
from vocable.errors import UserError
from vocable.models import find_model, saved_metadata
from vocable.serving.config import ServeConfig
from vocable.speaking.model_text import ModelText
from vocable.speaking.onnx_backend import AlignedSpeakConfig, is_onnx_voice
from vocable.speaking.request import check_settings, choose_speaker
from vocable.speaking.voice import Voice


def _generate_config(name: str, folder: Path) -> type[Config]:
    if is_onnx_voice(folder):
        return AlignedSpeakConfig

    from vocable.recipes import recipe_of
    from vocable.recipes.speech import SpeechRecipe

    recipe = recipe_of(folder)
    if not isinstance(recipe, SpeechRecipe):
        raise UserError(f"{name} is not a speech model, and only those are served. Use `vocable generate`.")
    return recipe.generate_config


@contextmanager
def _checked_voice(name: str, config: ServeConfig, settings: Mapping[str, Any]) -> Iterator[Voice]:
    """Load the model, once all that its metadata can refuse has been refused."""
    with opened(name) as place:
        folder = find_model(place)
        options = check_settings(_generate_config(name, folder), settings)
        ModelText.read(folder).with_options(options)
        speakers = saved_metadata(folder).get("speakers")
        for speaker in (config.speaker, *config.aliases.values()):
            if speaker is not None:
                choose_speaker(speaker, speakers or None)
        yield cast(Voice, load(place, device=config.device))


def serve(
    model: AnyPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    wyoming: int | None = None,
    api_key: str | None = None,
    allow_origin: str | Sequence[str] = (),
    speaker: str | None = None,
    aliases: Mapping[str, str] | None = None,
    max_chars: int = 4096,
    max_queue: int = 64,
    max_batch: int = 16,
    device: str = "auto",
    settings: SettingsArgument = None,
) -> None:
    """Offer a speech model through OpenAI's speech API, until interrupted. `settings` are those of `generate`.

    `allow_origin` has the addresses of other sites whose pages may call it, and `speaker` is the default voice.
    `aliases` gives speakers other names, as in `{"alloy": "ann"}`. `wyoming` is a second port, for Home Assistant.
    """
    from vocable.serving.server import run_server

    options = {
        "host": host,
        "port": port,
        "wyoming": wyoming,
        "allow_origin": [allow_origin] if isinstance(allow_origin, str) else allow_origin,
        "speaker": speaker,
        "aliases": aliases or {},
        "max_chars": max_chars,
        "max_queue": max_queue,
        "max_batch": max_batch,
        "device": device,
    }
    config = validate(ServeConfig, options)
    name = fspath(model)
    settings = without_section(settings, "generate")
    run_server(name, config, api_key, settings, _checked_voice(name, config, settings))
