"""Putting a run together: its data, and a model from `model.base` or from scratch."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vocable.console import note
from vocable.corpus.joining import join_stores
from vocable.corpus.prepared import SpeechCorpus
from vocable.corpus.scanned import ScannedRecords
from vocable.data.config import MAIN, VALID
from vocable.data.records import DEFAULT_SPEAKER
from vocable.data.sources import check_mix_names
from vocable.data.store import is_store
from vocable.devices import pick_device
from vocable.errors import UserError, require
from vocable.ranks import Ranks
from vocable.recipes.speech import store_summary
from vocable.recipes.voxinstruct.config import CODEBOOKS, STAGES, Architecture, VoxInstructSettings
from vocable.recipes.voxinstruct.layout import Layout, language_code
from vocable.recipes.voxinstruct.metadata import find_metadata, import_metadata
from vocable.recipes.voxinstruct.saved_model import ModelMetadata, open_model
from vocable.recipes.voxinstruct.stage import STAGE_CLASSES, InstructedStage, usable_utterances
from vocable.recipes.voxinstruct.text_encoder import describe_encoder
from vocable.recipes.voxinstruct.units.extractor import Units
from vocable.recipes.voxinstruct.units.runs import UNITS_FOLDER
from vocable.recipes.voxinstruct.units.stores import UnitStores, configured_units
from vocable.speech.codecs.base import Codec, saved_codec
from vocable.tts.corpora import CodecChoice, Corpora, choose_codec, prepare_corpora, prepare_store
from vocable.tts.inheritance import stores_of
from vocable.tts.samples import Samples

_CODEBOOKS = {"encodec": CODEBOOKS, "mimi": CODEBOOKS}


class Builder:
    def __init__(self, settings: VoxInstructSettings, ranks: Ranks) -> None:
        self._settings, self._ranks = settings, ranks
        self._device = pick_device(settings.train.device)
        self._base = base = open_model(settings.model.base, self._device) if settings.model.base else None
        self._unit_stores = UnitStores(settings.data, ranks, stores_of(settings.model.base))
        self.codec_choice = CodecChoice("encodec", _CODEBOOKS, (lambda _: base.description.codec) if base else None)

    def _import(self, metadata: Path, store: Path, replace_codec: bool = True) -> Codec:
        """Make upstream's metadata and arrays a store. They do not say what made them, so the settings do."""
        settings, ranks = self._settings, self._ranks
        if settings.codec == "builtin" and not (settings.codec_path or self._base):
            raise UserError(f"{metadata} holds codes, and the builtin codec is fitted on audio. Set codec=encodec.")
        codec = choose_codec(settings, self.codec_choice, ScannedRecords(), None, ranks)
        saved = ranks.first(lambda: saved_codec(store))
        if saved and saved["identity"] != codec.identity and not replace_codec:
            raise UserError(f"{store} holds codes of another codec. Choose another --out.")
        units = self._base.description.units if self._base else configured_units(settings.units, self._device)
        ranks.first(lambda: len(import_metadata(metadata, store, codec, units, settings.data)))
        return codec

    def _units(self, data: str, corpus: SpeechCorpus) -> Units | None:
        if self._base is not None:
            return self._base.description.units
        return self._unit_stores.choose(self._settings, data, corpus, self._device)

    def prepare(self, store: Path) -> dict[str, Any]:
        data = str(self._settings.data.train)
        if (metadata := find_metadata(data)) is not None:
            codec, data = self._import(metadata, store, replace_codec=False), str(store)
            corpus = SpeechCorpus(store)
        else:
            corpus, codec = prepare_store(self._settings, self.codec_choice, store, self._ranks)
        if (units := self._units(data, corpus)) is not None:
            self._unit_stores.add(data, corpus, units)
        return {**store_summary(corpus, codec), "units": units.codebook_size if units else None}

    def _corpora(self, stores: Path) -> tuple[Corpora, Units | None]:
        def readable(path: str | None, name: str) -> str | None:
            if path is None or (metadata := find_metadata(path)) is None:
                return path
            self._import(metadata, stores / f"imported-{name}")
            return str(stores / f"imported-{name}")

        data = self._settings.data
        check_mix_names(data)
        mix = {name: item.model_copy(update={"path": readable(item.path, name)}) for name, item in data.mix.items()}
        paths = {"train": readable(data.train, MAIN), "valid": readable(data.valid, VALID), "mix": mix}
        joined = tuple(readable(path, f"part-{number}") for number, path in enumerate(data.more, 2))
        data = data.model_copy(update={**paths, "more": joined})
        settings = self._settings.model_copy(update={"data": data})
        corpora = prepare_corpora(
            settings, lambda: self.codec_choice, stores, self._ranks, True, None, settings.text.g2p
        )
        parts = sorted(corpora.parts.items(), key=lambda part: not is_store(part[0]))  # A store brings its units.
        units = self._units(*parts[0])
        if units is None:
            return corpora, None
        sources = [*parts, *((data.mix[name].path, corpus) for name, corpus in corpora.mix.items())]
        for path, corpus in sources + ([(data.valid, corpora.valid)] if data.valid and corpora.valid else []):
            self._unit_stores.add(path, corpus, units)
        if data.more:
            of_parts = [SpeechCorpus(corpus.folder / UNITS_FOLDER) for _, corpus in parts]
            self._ranks.first(lambda: join_stores(of_parts, corpora.train.folder / UNITS_FOLDER, units))
        return corpora, units

    def _new_layout(self, codec: Codec, units: Units | None, languages: Iterable[str]) -> Layout:
        settings = self._settings
        if codec.codebooks < 2:
            raise UserError("VoxInstruct needs at least 2 codebooks: one for the ar stage and the rest for nar.")
        encoder, tokenizer = describe_encoder(settings.text_encoder)
        if settings.text_encoder.base is None:
            encoder["vocab_size"] += tokenizer.add_tokens(settings.text.added_tokens())
        shapes = Architecture(
            stack=settings.model.stack,
            text_encoder=encoder,
            text_encoder_base=settings.text_encoder.base,
            text_slots=settings.model.max_text_tokens if settings.model.pad_text else None,
            languages=tuple(dict.fromkeys(["en", "zh", *sorted(languages)])),
            units=units.codebook_size if units else 0,
            codebooks=codec.codebooks,
            codebook_size=codec.codebook_size,
            max_text_tokens=settings.model.max_text_tokens,
            max_positions=settings.model.max_positions,
        )
        return Layout(shapes, tokenizer)

    def stages(self, stores: Path) -> list[InstructedStage]:
        settings, base = self._settings, self._base
        pretrained = base.description.layout.shapes.text_encoder_base if base else settings.text_encoder.base
        if pretrained and settings.lora.rank:  # Said now, and not after hours of preparation.
            require("peft", "voxinstruct", "Adapting a pretrained text encoder (lora.rank=null leaves it frozen)")
        corpora, units = self._corpora(stores)
        named = {MAIN: corpora.train, **corpora.mix, **({VALID: corpora.valid} if corpora.valid else {})}
        languages, speakers = set(), set()
        for name, corpus in named.items():
            for turn in (turn for record in corpus for turn in record.turns):
                languages.add(language_code(turn.language))
                if name != VALID and not turn.instructions:
                    speakers.add(turn.speaker)
        if speakers == {DEFAULT_SPEAKER}:  # The data names nobody.
            speakers.clear()
        layout = base.description.layout if base else self._new_layout(corpora.codec, units, languages)
        layout = replace(layout, speakers=sorted({*layout.speakers, *speakers}))
        # A nar stage that is only carried over keeps the masks that it was trained with.
        mask = base.description.mask if base and settings.stage == "ar" else settings.mask
        description = ModelMetadata(layout, corpora.codec, units, corpora.train.preprocessing, settings.generate, mask)
        utterances = usable_utterances(named, layout, settings.data)
        names = [settings.stage] if settings.stage else STAGES
        for absent in (name for name in STAGES if not (base and name in base.weights)):
            if absent not in names:
                note(f"The model will lack its {absent} stage. Add it later with stage={absent} model.base=THIS_RUN.")
            elif base is not None:
                note(f"{base.path} has no {absent} stage, so that one is trained from scratch.")
        samples = Samples(settings)
        return [STAGE_CLASSES[name](description, utterances, settings, base, samples) for name in names]
