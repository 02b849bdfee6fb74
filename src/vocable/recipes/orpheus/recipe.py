"""The orpheus recipe: text into speech, as codec tokens in any causal language model."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.errors import UserError
from vocable.exporting.exporter import Exporter, Target
from vocable.ranks import Ranks
from vocable.recipes.orpheus.config import DEFAULT_CODEBOOKS, DEFAULTS, PRESETS, OrpheusSettings
from vocable.recipes.orpheus.convert import is_published
from vocable.recipes.orpheus.pretokenized.reader import holds_tokens
from vocable.recipes.speech import SpeechRecipe
from vocable.speaking.backend import Backend
from vocable.tts.config import BUILTIN_CODEC_PRESETS

if TYPE_CHECKING:
    import torch

    from vocable.engine.footprint import Footprint
    from vocable.engine.stage import Stage
    from vocable.recipes.orpheus.saved_model import ModelFolder
    from vocable.tts.corpora import CodecChoice
    from vocable.tts.evaluation import Losses


def _open_base(name: str | None, settings: OrpheusSettings) -> "ModelFolder | None":
    from vocable.recipes.orpheus.saved_model import ModelFolder

    return ModelFolder(name, settings.model.tokenizer) if name else None


class OrpheusRecipe(SpeechRecipe[OrpheusSettings]):
    name = "orpheus"
    settings = OrpheusSettings
    defaults = DEFAULTS
    presets = PRESETS
    default_codec = "snac"
    default_base = "canopylabs/orpheus-3b-0.1-pretrained"
    from_base = ("model.backbone", "model.max_positions")
    export_formats = ("transformers",)
    demo_settings = {"train": {"minutes": 2}}

    def _choice(self, settings: OrpheusSettings, base: "ModelFolder | None") -> "CodecChoice":
        from vocable.tts.corpora import CodecChoice

        default = "builtin" if settings.preset in BUILTIN_CODEC_PRESETS else self.default_codec
        if base is None or not base.speaks:
            return CodecChoice(default, DEFAULT_CODEBOOKS)
        return CodecChoice(default, inherit=lambda device: base.load_codec(device, settings.codec, settings.codec_path))

    def codec_choice(self, settings: OrpheusSettings) -> "CodecChoice":
        return self._choice(settings, _open_base(settings.model.base, settings))

    def check(self, data: str, settings: OrpheusSettings, manifest: Path | None) -> dict[str, Any]:
        if not holds_tokens(data):
            return super().check(data, settings, manifest)
        if manifest is not None:
            raise UserError(f"{data} holds text or tokens and no audio, so there is no manifest to write.")
        from vocable.recipes.orpheus.inspection import check_tokens

        return check_tokens(data, settings)

    def prepare(self, settings: OrpheusSettings, store: Path, ranks: Ranks) -> dict[str, Any]:
        if not holds_tokens(str(settings.data.train)):
            return super().prepare(settings, store, ranks)
        from vocable.recipes.orpheus.inspection import prepare_token_store

        return ranks.first(lambda: prepare_token_store(settings, store))

    def footprint(self, settings: OrpheusSettings) -> "Footprint | None":
        from vocable.recipes.orpheus.footprint import footprint

        return footprint(settings, self.base_of(settings))

    def stages(self, settings: OrpheusSettings, stores: Path, ranks: Ranks) -> Sequence["Stage"]:
        from vocable.recipes.orpheus.sources import Sources
        from vocable.recipes.orpheus.stage import build_stage, tokenizer_of

        name = self.choose_base(settings)
        base = cache(lambda: _open_base(name, settings))
        sources = Sources(
            settings,
            lambda: self._choice(settings, base()),
            lambda: tokenizer_of(settings, base()).length,
            stores,
            ranks,
        )
        return [build_stage(settings, sources, base(), ranks)]

    def recognizes(self, folder: Path, config: Mapping[str, Any]) -> bool:
        return is_published(folder, config)

    def backend(self, name: str, device: str) -> Backend:
        from vocable.devices import pick_device
        from vocable.nn.probe import probe
        from vocable.recipes.orpheus.generation import OrpheusBackend
        from vocable.recipes.orpheus.model import OrpheusModel
        from vocable.recipes.orpheus.saved_model import ModelFolder

        torch_device = pick_device(device)
        folder = ModelFolder(name)
        codec = folder.load_codec(torch_device)
        description = folder.describe(codec)
        lm = folder.load_lm()
        model = OrpheusModel(lm, description.vocabulary.text_tokens, packs=probe(lm) is None)
        return OrpheusBackend(model.eval(), description, codec, torch_device)

    def losses(self, backend: Any) -> "Losses":
        from vocable.nn.precision import by_dtype
        from vocable.recipes.orpheus.stage import OrpheusStage

        model = backend.model
        models = by_dtype(model)

        def measure(corpus: Any, data: Any, dtype: "torch.dtype") -> dict[str, float]:
            stage = OrpheusStage(backend.description, backend.codec, model.lm.config, model.packs, {}, corpus, data)
            return stage.losses(models(dtype), backend.device)

        return measure

    def exporter(self, name: str, target: Target) -> Exporter:
        from vocable.recipes.orpheus.export import OrpheusExporter

        return OrpheusExporter(name, target)
