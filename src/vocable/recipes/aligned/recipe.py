"""The aligned recipe: text into speech, learnt from minutes of recordings on a CPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable import hub
from vocable.config import Overrides, flatten, merge
from vocable.console import warn
from vocable.data.config import MAIN
from vocable.data.problems import Problem
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.recipes.aligned.config import (
    ADAPTING_DEFAULTS,
    BUILTIN_FOLDER,
    DEFAULTS,
    LATENT_DEFAULTS,
    PRESETS,
    SUPPORTS,
    AlignedSettings,
    check_amount,
    needed_seconds,
)
from vocable.recipes.base import TrainDemo
from vocable.recipes.speech import SpeechRecipe, store_summary
from vocable.settings import BUILTIN_BASE
from vocable.speaking.backend import Backend
from vocable.speaking.onnx_backend import ALIGNER_FOLDER, VoiceFolder
from vocable.speech.codecs.base import saved_codec
from vocable.text import espeak

if TYPE_CHECKING:
    from vocable.corpus.scanned import ScannedRecords
    from vocable.engine.stage import Stage
    from vocable.exporting.exporter import Exporter, Target
    from vocable.recipes.aligned.saved_model import ModelFolder
    from vocable.tts.corpora import CodecChoice
    from vocable.tts.evaluation import Losses

_NO_ESPEAK = (
    f"A voice learns to read phonemes, which needs espeak-ng. {espeak.INSTALL_HINT} Or set model.units=letters, which "
    "trains from scratch, needs far more speech, and mispronounces words that are not spelt as they sound."
)


def _open_base(settings: AlignedSettings) -> "ModelFolder | None":
    from vocable.recipes.aligned.saved_model import ModelFolder

    base = settings.model.base
    return None if base is None else ModelFolder(str(BUILTIN_FOLDER) if base == BUILTIN_BASE else base)


def _lacks_espeak(settings: AlignedSettings) -> bool:
    return settings.model.units == "phonemes" and not espeak.is_available()


def _check_units(settings: AlignedSettings) -> None:
    if _lacks_espeak(settings):
        raise UserError(_NO_ESPEAK)
    if settings.model.units == "phonemes":
        espeak.voice_for(settings.data.language or "en")
    elif settings.model.base is None and not espeak.is_available():
        warn(
            "espeak-ng is missing, so the model reads letters and not phonemes. It will mispronounce many words where "
            f"spelling is irregular, as in English, and cannot read Chinese or Japanese. {espeak.INSTALL_HINT}"
        )


def _codec_of(given: Mapping[str, Any]) -> str:
    """Return the codec that these dotted settings lead to. With `pcm` the voice has its own vocoder."""
    if given.get("codec"):
        return str(given["codec"]).lower()
    more = given.get("data.more")
    places = [given.get(key) for key in ("model.base", "codec_path", "data.train")]
    for place in [*places, *(more if isinstance(more, list | tuple) else ())]:
        folders = (Path(place).expanduser(), Path(place).expanduser() / "model") if isinstance(place, str) else ()
        for saved in filter(None, map(saved_codec, folders)):
            return saved["name"]
    return "mimi" if given.get("codec_path") or given.get("model.vocoder_layers", True) is None else "pcm"


class AlignedRecipe(SpeechRecipe[AlignedSettings]):
    name = "aligned"
    settings = AlignedSettings
    defaults = DEFAULTS
    presets = PRESETS
    default_codec = "pcm"
    supports = SUPPORTS
    from_base = ("model.width", "model.encoder_layers", "model.decoder_layers", "model.vocoder_layers")
    export_formats = ("piper",)

    def implied(self, preset: Overrides, overrides: Overrides) -> Overrides:
        """A run starts from the builtin base, unless a setting asks for a model that the base is not."""
        given, kept = flatten(overrides), super().implied(preset, overrides)
        if _codec_of(given) != "pcm":
            return merge(LATENT_DEFAULTS, kept)
        is_other = (
            preset or given.get("codec") or given.get("model.units") == "letters" or given.keys() & self.from_base
        )
        base = given.get("model.base", None if is_other or not espeak.is_available() else BUILTIN_BASE)
        return merge({"model": {"base": base}}, ADAPTING_DEFAULTS if base else {}, kept)

    def complete(self, settings: AlignedSettings) -> AlignedSettings:
        model = settings.model
        if settings.codec not in (None, "pcm", "mimi", "builtin"):
            raise UserError(
                f"codec={settings.codec} gives no latents to predict. Leave it out, or use mimi or builtin."
            )
        if model.base is not None:
            return settings
        codec = _codec_of(flatten(settings.model_dump()))
        if codec == "pcm" and model.vocoder_layers is None:
            raise UserError("codec=pcm needs a vocoder. Leave model.vocoder_layers out.")
        if codec == "pcm" and settings.codebooks is not None:
            raise UserError(
                "The vocoder learns from samples, which have no codebooks. Leave that out, or add codec=mimi."
            )
        usual_units = "letters" if settings.preset and not espeak.is_available() else "phonemes"
        model = model.model_copy(update={"units": model.units or usual_units})
        if model.vocoder_layers is None:  # As a run of format 1 has saved them.
            return super().complete(settings.model_copy(update={"model": model}))
        return settings.model_copy(update={"model": model, "codec": codec})

    def codec_choice(self, settings: AlignedSettings) -> "CodecChoice":
        from vocable.tts.corpora import CodecChoice

        if (base := _open_base(settings)) is None:
            return CodecChoice(self.default_codec if settings.model.vocoder_layers else "mimi")
        if settings.model.units not in (None, units := base.description.aligner.units):
            raise UserError(f"model.units={settings.model.units}, but model.base reads {units}. Leave the setting out.")
        return CodecChoice(self.default_codec, inherit=base.load_codec)

    def reads_phonemes(self, settings: AlignedSettings) -> bool:
        units, base = settings.model.units, settings.model.base
        if units is None and base not in (None, BUILTIN_BASE):
            units = VoiceFolder(str(hub.fetch(str(base), ["*.json"]))).units  # Its weights can wait.
        return units != "letters" and espeak.is_available()

    def needed_seconds(self, settings: AlignedSettings) -> tuple[float, float]:
        return needed_seconds(settings)

    def check(self, data: str, settings: AlignedSettings, manifest: Path | None) -> dict[str, Any]:
        report = super().check(data, settings, manifest)
        if _lacks_espeak(settings):
            report["problems"].append(Problem("error", "model.units", _NO_ESPEAK).summary())
        return report

    def check_records(self, settings: AlignedSettings, records: "ScannedRecords") -> None:
        if not settings.data.mix:
            check_amount(sum(clip.seconds for scanned in records for _, clip in scanned.targets()), settings)

    def prepare(self, settings: AlignedSettings, store: Path, ranks: Ranks) -> dict[str, Any]:
        _check_units(settings)

        from vocable.recipes.aligned.build import align_corpora, stage_class
        from vocable.tts.corpora import prepare_store
        from vocable.tts.transcripts import as_spoken, training_front_end

        reads_phonemes = self.reads_phonemes(settings)
        corpus, codec = prepare_store(settings, self.codec_choice(settings), store, ranks, reads_phonemes)
        spoken = as_spoken(corpus, training_front_end(settings, corpus, reads_phonemes))
        alignments = align_corpora({MAIN: spoken}, codec, settings, _open_base(settings), store / ALIGNER_FOLDER, ranks)
        rows = stage_class(codec).rows_class(spoken, alignments, settings.data.keep)
        return {**store_summary(corpus, codec), "aligned": len(rows.usable())}

    def stages(self, settings: AlignedSettings, stores: Path, ranks: Ranks) -> Sequence["Stage"]:
        _check_units(settings)

        from vocable.recipes.aligned.build import build_stage

        corpora = self.corpora(settings, stores, ranks)
        return [build_stage(settings, corpora, _open_base(settings), stores, ranks)]

    def backend(self, name: str, device: str) -> Backend:
        from vocable.devices import pick_device
        from vocable.recipes.aligned.saved_model import ModelFolder

        torch_device = pick_device(device)
        saved = ModelFolder(name)
        if saved.has_vocoder:
            from vocable.recipes.aligned.vocoder.model import VocoderModel
            from vocable.recipes.aligned.vocoder.stage import ScoredBackend

            network = saved.load_model(VocoderModel).to(torch_device)
            return ScoredBackend(saved.graph_backend(), network, saved.description, torch_device)

        from vocable.recipes.aligned.latents.generation import LatentBackend
        from vocable.recipes.aligned.latents.model import LatentModel

        model = saved.load_model(LatentModel).to(torch_device).eval()
        return LatentBackend(model, saved.description, saved.load_codec(torch_device), torch_device)

    def losses(self, backend: Any) -> "Losses":
        from vocable.recipes.aligned.build import model_losses

        return lambda corpus, data, _: model_losses(backend.model, backend.description, backend.codec, corpus, data)

    def exporter(self, name: str, target: "Target") -> "Exporter":
        from vocable.recipes.aligned.vocoder.piper import PiperExporter

        return PiperExporter(name, target)

    def demo(self, out: Path, overrides: Overrides, train_demo: TrainDemo) -> dict[str, Any]:
        from vocable.recipes.aligned.demo import aligned_demo

        return aligned_demo(self, out, overrides, train_demo)
