"""The voxinstruct recipe: a free-form instruction, into speech."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.console import warn
from vocable.errors import UserError
from vocable.exporting.exporter import Exporter, Target
from vocable.ranks import Ranks
from vocable.recipes.speech import SpeechRecipe
from vocable.recipes.voxinstruct.config import CHECKPOINT_PATTERNS, CODEBOOKS, DEFAULTS, PRESETS, VoxInstructSettings
from vocable.recipes.voxinstruct.request import InstructedVoice
from vocable.speaking.backend import Backend

if TYPE_CHECKING:
    from vocable.engine.stage import Stage
    from vocable.tts.corpora import CodecChoice
    from vocable.tts.evaluation import Losses


class VoxInstructRecipe(SpeechRecipe[VoxInstructSettings]):
    name = "voxinstruct"
    settings = VoxInstructSettings
    voice_class = InstructedVoice
    defaults = DEFAULTS
    presets = PRESETS
    default_codec = "encodec"
    from_base = (
        "model.stack",
        "model.max_positions",
        "model.max_text_tokens",
        "model.pad_text",
        "text_encoder",
        "units",
    )
    export_formats = ("voxinstruct",)
    demo_settings = {"train": {"minutes": 2.5}}

    def complete(self, settings: VoxInstructSettings) -> VoxInstructSettings:
        from vocable.recipes.voxinstruct.metadata import find_metadata

        # Ready-made codes decide the codec, whatever the preset.
        return settings if find_metadata(settings.data.train or "") else super().complete(settings)

    def codec_choice(self, settings: VoxInstructSettings) -> "CodecChoice":
        from vocable.recipes.voxinstruct.build import Builder

        return Builder(settings, Ranks()).codec_choice

    def check(self, data: str, settings: VoxInstructSettings, manifest: Path | None) -> dict[str, Any]:
        from vocable.recipes.voxinstruct.metadata import Expected, check_metadata, find_metadata

        if (metadata := find_metadata(data)) is None:
            return super().check(data, settings, manifest)
        if manifest is not None:
            raise UserError(f"{metadata} has codes and no audio, so there is no manifest to write. Drop --manifest.")
        units = settings.units.count if settings.units.base else None
        return check_metadata(
            metadata,
            Expected(settings.data.max_seconds, units, settings.codebooks or CODEBOOKS),
            settings.data.encoding,
        )

    def prepare(self, settings: VoxInstructSettings, store: Path, ranks: Ranks) -> dict[str, Any]:
        from vocable.recipes.voxinstruct.build import Builder

        return Builder(settings, ranks).prepare(store)

    def stages(self, settings: VoxInstructSettings, stores: Path, ranks: Ranks) -> Sequence["Stage"]:
        from vocable.recipes.voxinstruct.build import Builder

        return Builder(settings, ranks).stages(stores)

    def recognizes(self, folder: Path, config: Mapping[str, Any]) -> bool:
        return any(any(folder.glob(pattern)) for pattern in CHECKPOINT_PATTERNS)

    def backend(self, name: str, device: str) -> Backend:
        from vocable.devices import pick_device
        from vocable.recipes.voxinstruct.backend import InstructedBackend
        from vocable.recipes.voxinstruct.saved_model import open_model

        torch_device = pick_device(device)
        saved = open_model(name, torch_device)
        models = {stage: saved.load_stage(stage).to(torch_device).eval() for stage in saved.weights}
        if "nar" not in models:
            warn(
                f"{name} has only the ar stage, so its speech is the first codebook alone. "
                "Train with stage=nar and model.base set to it."
            )
        return InstructedBackend(models.get("ar"), models.get("nar"), saved.description, torch_device)

    def losses(self, backend: Any) -> "Losses":
        from vocable.recipes.voxinstruct.stage import model_losses

        return partial(model_losses, backend)

    def exporter(self, name: str, target: Target) -> Exporter:
        from vocable.recipes.voxinstruct.export import VoxInstructExporter

        return VoxInstructExporter(name, target)

    def demo_request(self, text: str, speaker: str) -> dict[str, Any]:
        from vocable.recipes.voxinstruct.layout import says

        return {"instruction": says(speaker, text)}
