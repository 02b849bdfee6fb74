"""The qwen3-tts recipe: text, a voice and a language, into speech."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.config import Overrides, flatten, merge
from vocable.exporting.exporter import TRANSFORMERS, Exporter, Target
from vocable.models import model_folder
from vocable.ranks import Ranks
from vocable.recipes.qwen3_tts.config import DEFAULT_BASE, DEFAULTS, MODEL_TYPE, PRESETS, RECIPE, Qwen3Settings
from vocable.recipes.speech import SpeechRecipe
from vocable.speaking.backend import Backend
from vocable.speaking.model_text import ModelText

if TYPE_CHECKING:
    from vocable.corpus.scanned import ScannedRecords
    from vocable.engine.footprint import Footprint
    from vocable.engine.stage import Stage
    from vocable.tts.corpora import CodecChoice
    from vocable.tts.evaluation import Losses


class Qwen3TtsRecipe(SpeechRecipe[Qwen3Settings]):
    name = RECIPE
    settings = Qwen3Settings
    defaults = DEFAULTS
    presets = PRESETS
    default_codec = "qwen3"
    default_base = DEFAULT_BASE
    from_base = ("model.backbone", "model.decoder", "model.max_positions")
    export_formats = (TRANSFORMERS,)
    demo_settings = {"train": {"minutes": 1.5}}

    def implied(self, preset: Overrides, overrides: Overrides) -> Overrides:
        """Text is not normalised here by default, so a base that was trained on normalised text has to say so."""
        implied, base = super().implied(preset, overrides), flatten(overrides).get("model.base")
        if not isinstance(base, str) or not (folder := Path(base).expanduser()).is_dir():
            return implied
        return merge(implied, {"text": {"normalizer": ModelText.read(model_folder(folder)).front_end.normalizer}})

    def codec_choice(self, settings: Qwen3Settings) -> "CodecChoice":
        from vocable.recipes.qwen3_tts.saved_model import ModelFolder
        from vocable.tts.corpora import CodecChoice

        if settings.model.base is None:
            return CodecChoice(self.default_codec)
        base = ModelFolder(settings.model.base)
        return CodecChoice(self.default_codec, inherit=lambda device: base.load_codec(device, settings.codec_path))

    def check_records(self, settings: Qwen3Settings, records: "ScannedRecords") -> None:
        """A base that cannot work is refused now, before the corpus is encoded."""
        from vocable.recipes.qwen3_tts.saved_model import ModelFolder

        if settings.model.base is not None:
            _ = ModelFolder(settings.model.base).description

    def footprint(self, settings: Qwen3Settings) -> "Footprint | None":
        from vocable.recipes.qwen3_tts.footprint import footprint

        return None if (base := self.base_of(settings)) is None else footprint(settings, base)

    def stages(self, settings: Qwen3Settings, stores: Path, ranks: Ranks) -> Sequence["Stage"]:
        from vocable.recipes.qwen3_tts.saved_model import ModelFolder
        from vocable.recipes.qwen3_tts.stage import build_stage

        base = self.choose_base(settings)
        settings = settings.model_copy(update={"model": settings.model.model_copy(update={"base": base})})
        corpora = self.corpora(settings, stores, ranks)
        return [build_stage(settings, corpora, ModelFolder(base) if base else None)]

    def recognizes(self, folder: Path, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == MODEL_TYPE

    def backend(self, name: str, device: str) -> Backend:
        from vocable.devices import pick_device
        from vocable.recipes.qwen3_tts.backend import Qwen3Backend
        from vocable.recipes.qwen3_tts.saved_model import ModelFolder

        torch_device = pick_device(device)
        folder = ModelFolder(name)
        description = folder.description
        codec = folder.load_codec(torch_device)
        return Qwen3Backend(folder.load_model().eval(), description, codec, torch_device)

    def losses(self, backend: Any) -> "Losses":
        from vocable.recipes.qwen3_tts.stage import Qwen3Stage
        from vocable.tts.evaluation import stage_losses

        return stage_losses(backend, partial(Qwen3Stage, backend.description, backend.codec, {}))

    def exporter(self, name: str, target: Target) -> Exporter:
        from vocable.recipes.qwen3_tts.export import Qwen3Exporter

        return Qwen3Exporter(name, target)
