"""Opening a model of any recipe, from a run, a folder, a checkpoint or the hub, and generating from it.

An ONNX voice is opened by `speaking` alone. Any other model is opened by its recipe, in torch.
"""

import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from os import fspath
from pathlib import Path
from typing import Any, Literal, get_args, overload

from vocable.api.arguments import AnyPath, SettingsArgument
from vocable.config import without_section
from vocable.errors import UserError, missing_library
from vocable.models import Device, GenerateCall, LoadedModel, Result, find_model, is_checkpoint
from vocable.speaking.command import SpeechCommand
from vocable.speaking.onnx_backend import AlignedSpeakConfig, GraphBackend, VoiceFolder, is_onnx_voice
from vocable.speaking.reading import Asr
from vocable.speaking.request import SpeechRequest
from vocable.speaking.voice import Voice

_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".pt", ".pyt")


@contextmanager
def opened(name: str) -> Iterator[str]:
    """Yield `name`; or, if it is a checkpoint, a model folder with its weights, which lasts as long as the block."""
    folder = Path(name).expanduser()
    try:
        if is_checkpoint(folder):
            yield from _checkpoint_as_model(folder)
        else:
            yield name
    except ModuleNotFoundError as error:
        if folder.is_dir() and not any(path.suffix in _MODEL_SUFFIXES for path in folder.iterdir()):
            raise UserError(f"{name} holds no model. Give a run's folder, or the `model` folder in it.") from None
        raise missing_library(error, f"The model {name}") from None


def _checkpoint_as_model(folder: Path) -> Iterator[str]:
    from vocable.recipes import get_recipe
    from vocable.training.checkpoint_model import rebuild, with_other_stages
    from vocable.training.saved_settings import saved_recipe

    with tempfile.TemporaryDirectory(prefix="vocable-", ignore_cleanup_errors=True) as scratch:
        model = folder / "model"
        if not model.is_dir():
            model = rebuild(get_recipe(saved_recipe(folder / "config.yaml")), folder, Path(scratch))
        yield str(with_other_stages(model, folder, Path(scratch)))


def _load_by_recipe(name: str, folder: Path, device: str) -> LoadedModel:
    from vocable.recipes import recipe_of

    return recipe_of(folder).load(name, device)


def _load_onnx_voice(name: str, device: str) -> Voice:
    """It speaks on the CPU. `device` is for the check by ASR and for `evaluate`, which import torch when called."""
    if device not in get_args(Device):
        raise UserError(f"There is no device '{device}'. Choose from: {', '.join(get_args(Device))}.")

    folder = VoiceFolder(name)

    def open_asr(model: str, language: str | None) -> Asr:
        from vocable.recipes import speech

        return speech.open_asr(device, model, language)

    def evaluate(data: Any, **options: Any) -> dict[str, Any]:
        return _load_by_recipe(name, folder.path, device).evaluate(data, **options)

    return Voice(folder.graph_backend(), folder.path, open_asr, evaluate)


def load(model: AnyPath, *, device: str = "auto") -> LoadedModel:
    """Open a run folder, a model folder, a checkpoint or a hub id. The result has `generate` and `evaluate`."""
    with ExitStack() as stack:
        name = stack.enter_context(opened(fspath(model)))
        folder = find_model(name)
        loaded = _load_onnx_voice(name, device) if is_onnx_voice(folder) else _load_by_recipe(name, folder, device)
        weakref.finalize(loaded, stack.pop_all().close)  # A model may read some of its files only when it needs them.
        return loaded


def run_generate(
    model: AnyPath, request: Mapping[str, Any], out: AnyPath | None, device: str, *, dry_run: bool, keep_audio: bool
) -> Any:
    """Check a call, and then load the model and carry it out. A checkpoint is opened once for both."""
    if dry_run:
        request = {**request, "play": False}
    with opened(fspath(model)) as name:
        call = GenerateCall.of(fspath(model), find_model(name), request, None if dry_run else out)
        load_model = partial(load, name, device="cpu" if dry_run else device)
        if is_onnx_voice(call.folder):
            command: object = SpeechCommand(call, SpeechRequest, GraphBackend.supports, AlignedSpeakConfig)
        else:
            from vocable.recipes import recipe_of

            recipe = recipe_of(call.folder)
            if not dry_run:
                return recipe.generate(call, load_model, keep_audio)
            command = recipe.check_generation(call)
        if not isinstance(command, SpeechCommand):
            raise UserError(f"--dry-run shows how a text would be spoken, and {call.model} is not a speech model.")
        return command.dry_run(load_model) if dry_run else command.run(load_model, keep_audio)


@overload
def generate(model: AnyPath, *, dry_run: Literal[True], **request: Any) -> dict[str, Any]: ...


@overload
def generate(model: AnyPath, *, dry_run: Literal[False] = False, **request: Any) -> Result: ...


def generate(
    model: AnyPath,
    *,
    out: AnyPath | None = None,
    settings: SettingsArgument = None,
    dry_run: bool = False,
    device: str = "auto",
    **request: Any,
) -> Any:
    """`load(model).generate(**request)`, written to `out` as the command writes it, if that is given.

    `overwrite=True` lets `out` replace a file that Vocable did not generate, and `play=True` says speech aloud.
    `dry_run` speaks nothing, and gives the `parts` in which a speech model would say the text.
    """
    request = without_section(settings, "generate") | request
    return run_generate(model, request, out, device, dry_run=dry_run, keep_audio=True)
