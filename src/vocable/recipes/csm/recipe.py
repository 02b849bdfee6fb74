"""The csm recipe: a conversation and a next line, into speech."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.exporting.exporter import Exporter, Target
from vocable.ranks import Ranks
from vocable.recipes.csm.config import DEFAULTS, PRESETS, CsmSettings
from vocable.recipes.speech import SpeechRecipe
from vocable.speaking.backend import Backend

if TYPE_CHECKING:
    from vocable.corpus.scanned import ScannedRecords
    from vocable.engine.footprint import Footprint
    from vocable.engine.stage import Stage
    from vocable.tts.corpora import CodecChoice
    from vocable.tts.evaluation import Losses


class CsmRecipe(SpeechRecipe[CsmSettings]):
    name = "csm"
    settings = CsmSettings
    defaults = DEFAULTS
    presets = PRESETS
    default_codec = "mimi"
    default_base = "sesame/csm-1b"
    from_base = ("model.backbone", "model.decoder", "model.max_positions")
    export_formats = ("transformers", "sesame", "csm-hf")
    demo_settings = {"train": {"minutes": 1.5}}

    def codec_choice(self, settings: CsmSettings) -> "CodecChoice":
        from vocable.recipes.csm.saved_model import ModelFolder
        from vocable.tts.corpora import CodecChoice

        if settings.model.base is None:
            return CodecChoice(self.default_codec)
        base = ModelFolder(settings.model.base)
        return CodecChoice(self.default_codec, inherit=lambda device: base.load_codec(device, settings.codec_path))

    def check_records(self, settings: CsmSettings, records: "ScannedRecords") -> None:
        """A base or a tokenizer that cannot work is refused now, before the corpus is encoded."""
        from vocable.recipes.csm.layout import text_markers
        from vocable.recipes.csm.saved_model import ModelFolder, fetch_tokenizer

        if settings.model.base is not None:
            ModelFolder(settings.model.base).check(settings.model.tokenizer)
        elif settings.model.tokenizer is not None:
            text_markers(fetch_tokenizer(settings.model.tokenizer))

    def footprint(self, settings: CsmSettings) -> "Footprint | None":
        from vocable.recipes.csm.footprint import footprint

        return footprint(settings, self.base_of(settings))

    def stages(self, settings: CsmSettings, stores: Path, ranks: Ranks) -> Sequence["Stage"]:
        from vocable.recipes.csm.saved_model import ModelFolder
        from vocable.recipes.csm.stage import build_stage

        base = self.choose_base(settings)
        settings = settings.model_copy(update={"model": settings.model.model_copy(update={"base": base})})
        corpora = self.corpora(settings, stores, ranks)
        return [build_stage(settings, corpora, ModelFolder(base) if base else None)]

    def recognizes(self, folder: Path, config: Mapping[str, Any]) -> bool:
        from vocable.recipes.csm.published_layouts import layout_of

        return layout_of(config) is not None

    def backend(self, name: str, device: str) -> Backend:
        from vocable.devices import pick_device
        from vocable.recipes.csm.generation import CsmBackend
        from vocable.recipes.csm.saved_model import ModelFolder

        torch_device = pick_device(device)
        folder = ModelFolder(name)
        description = folder.describe()
        codec = folder.load_codec(torch_device)
        return CsmBackend(folder.load_model().eval(), description, codec, torch_device)

    def losses(self, backend: Any) -> "Losses":
        from vocable.recipes.csm.stage import CsmStage
        from vocable.tts.evaluation import stage_losses

        return stage_losses(backend, partial(CsmStage, backend.description, backend.codec, {}))

    def exporter(self, name: str, target: Target) -> Exporter:
        from vocable.recipes.csm.export import CsmExporter

        return CsmExporter(name, target)
