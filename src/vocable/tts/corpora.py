"""Choosing a run's codec, and bringing all of its speech data into stores that agree with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.audio.waveform import AudioPreprocessing
from vocable.console import note
from vocable.corpus.joining import join_stores, reuse_cached_codes
from vocable.corpus.prepare import fit_builtin, prepare_speech, training_records, usable_records
from vocable.corpus.prepared import KIND, SpeechCorpus
from vocable.corpus.scanned import ScannedRecords
from vocable.corpus.splits import Split, check_validation, split_of, split_of_run, without_held_out, write_summary
from vocable.data.config import MAIN, VALID, SpeechDataConfig
from vocable.data.sources import check_mix_names
from vocable.data.store import Store, is_store
from vocable.devices import pick_device
from vocable.errors import UserError
from vocable.files import remove
from vocable.models import model_folder
from vocable.ranks import Ranks
from vocable.speech.codecs.base import Codec, codec_class, open_codec, saved_codec
from vocable.tts.config import SpeechSettings
from vocable.tts.inheritance import run_of, stores_of
from vocable.tts.transcripts import as_spoken, training_front_end

_BUILTIN_CODEBOOKS = 8

Records = ScannedRecords | None
"""None for data that is a store already."""


@dataclass(frozen=True)
class CodecChoice:
    default: str
    default_codebooks: dict[str, int] = field(default_factory=dict)
    """By codec, where the recipe does not want all of them."""
    inherit: Callable[[torch.device], Codec] | None = None
    """Opens the base model's codec."""


@dataclass(frozen=True)
class Corpora:
    codec: Codec
    train: SpeechCorpus
    valid: SpeechCorpus | None
    mix: dict[str, SpeechCorpus]
    parts: dict[str, SpeechCorpus] = field(default_factory=dict)
    """The whole of each data set that `train` is made of, by its path."""


def read_records(
    data: str, config: SpeechDataConfig, ranks: Ranks | None = None, reads_phonemes: bool = False
) -> Records:
    """With `ranks` the data is for training, and is screened. Data to score or to speak from is taken as it is."""
    if is_store(data):
        return None
    return usable_records(data, config) if ranks is None else training_records(data, config, ranks, reads_phonemes)


def _base(settings: Any) -> str | None:
    return settings.model.base


def _has_trained(stores: Path) -> bool:
    return any(stores.parent.glob("checkpoints/step-*")) or (stores.parent / "model").is_dir()


def _agreeing(codec: Codec, settings: SpeechSettings, owner: object) -> Codec:
    for key, value in (("codec", codec.name), ("codebooks", codec.codebooks)):
        if getattr(settings, key) not in (None, value):
            raise UserError(f"{key}={getattr(settings, key)}, but {owner} has {key}={value}. Leave the setting out.")
    return codec


def existing_codec(settings: SpeechSettings, choice: CodecChoice, *folders: Path | None) -> Codec | None:
    """The base model's codec, else the one in `codec_path`, else the first that one of `folders` holds."""
    device = pick_device(settings.train.device)
    if choice.inherit is not None:
        return _agreeing(choice.inherit(device), settings, "model.base")
    named = model_folder(Path(settings.codec_path)) if settings.codec_path else None
    for folder in (named, *folders):
        if folder is not None and saved_codec(folder):
            return _agreeing(open_codec(folder, device), settings, folder)
    return None


def choose_codec(
    settings: SpeechSettings, choice: CodecChoice, records: Records, store: Path | None, ranks: Ranks
) -> Codec:
    """A codec that already exists wins: the base model's, the one named, the data's, then that of `store`."""
    data_paths = (Path(str(data)) for data in (settings.data.train, *settings.data.more))
    if codec := existing_codec(settings, choice, *data_paths, store):
        return codec
    if records is None:
        raise UserError(f"{settings.data.train} was not prepared to the end. Run the same `vocable prepare` again.")
    name = settings.codec or choice.default
    codebooks = settings.codebooks or choice.default_codebooks.get(name)
    if name != "builtin":
        return codec_class(name).pretrained(settings.codec_path, codebooks, pick_device(settings.train.device))
    if settings.codec_path:
        raise UserError(f"codec_path={settings.codec_path} is not a store or model that holds a builtin codec.")
    shape = {"codebooks": codebooks or _BUILTIN_CODEBOOKS, **settings.builtin.model_dump()}
    return ranks.first(lambda: fit_builtin(records, AudioPreprocessing.of(settings.data), **shape))


def corpus_of(
    data: str,
    records: Records,
    store: Path,
    codec: Codec,
    preprocessing: AudioPreprocessing,
    skip_bad: bool,
    ranks: Ranks,
    cache_dirs: Sequence[Path] = (),
) -> SpeechCorpus:
    """`data` in `codec`'s codes: itself if it is a store, else prepared in `store`, with any codes of `cache_dirs`."""
    if records is not None:
        ranks.first(lambda: reuse_cached_codes(records, store, codec, preprocessing, cache_dirs))
        return prepare_speech(records, store, codec, preprocessing, skip_bad=skip_bad, ranks=ranks)
    corpus = SpeechCorpus(Path(data).expanduser())
    if corpus.codec_identity != codec.identity:
        raise UserError(
            f"The store {data} holds codes of another codec ({corpus.codec_identity}, not {codec.identity}). "
            "Give its audio instead, or prepare it again with codec_path set to the training store or the model."
        )
    return corpus


def prepare_store(
    settings: SpeechSettings, choice: CodecChoice, store: Path, ranks: Ranks, reads_phonemes: bool = False
) -> tuple[SpeechCorpus, Codec]:
    data, config = str(settings.data.train), settings.data
    if config.more:
        raise UserError("`vocable prepare` takes one data set. Prepare each, and give `vocable train` all the stores.")
    records = read_records(data, config, ranks, reads_phonemes)
    ranks.first(lambda: Store(store, KIND).claim())
    codec = choose_codec(settings, choice, records, store, ranks)
    saved = ranks.first(lambda: saved_codec(store))
    if saved and saved["identity"] != codec.identity:
        raise UserError(f"{store} holds codes of another codec. Choose another --out.")
    cache_dirs = stores_of(_base(settings))
    corpus = corpus_of(data, records, store, codec, AudioPreprocessing.of(config), config.skip_bad, ranks, cache_dirs)
    return corpus, codec


def _forget_unused_codec(settings: SpeechSettings, stores: Path) -> None:
    """Until a run has a checkpoint its settings may change, and a codec chosen under other ones must not stay."""
    keys = settings.model_dump(mode="json", include={"codec", "codec_path", "codebooks", "builtin"})
    origin = {**keys, "data": settings.data.train, **vars(AudioPreprocessing.of(settings.data))}
    origin |= {"more": list(settings.data.more)} if settings.data.more else {}
    store = Store(stores / "train", KIND)
    if store.metadata.get("origin") != origin and not _has_trained(stores):
        remove(store.folder / "codec")
        store.claim()
        store.update({"origin": origin, "codec": None})


def _stored_preprocessing(config: SpeechDataConfig, data_paths: Sequence[str]) -> AudioPreprocessing:
    """Return the preprocessing of the stores `data_paths`, or that of the settings if there are none."""

    def described(preprocessing: AudioPreprocessing) -> str:
        return ", ".join(f"data.{key}={str(value).lower()}" for key, value in preprocessing.settings().items())

    first, *rest = [SpeechCorpus(Path(data)).preprocessing for data in data_paths] or [AudioPreprocessing.of(config)]
    for data, other in zip(data_paths[1:], rest, strict=True):
        if other != first:
            raise UserError(
                f"{data_paths[0]} was prepared with {described(first)}, and {data} with {described(other)}. "
                "Give the audio of one of them in place of its store."
            )
    if first != AudioPreprocessing.of(config):
        note(f"The store was prepared with {described(first)}, so this run uses those.")
    return first


def _as_one(parts: Sequence[ScannedRecords]) -> ScannedRecords:
    if len(parts) == 1:
        return parts[0]
    whole = ScannedRecords()
    for record in chain(*parts):
        whole.append(record)
    return whole


def _joined(parts: Sequence[SpeechCorpus], store: Path, codec: Codec, ranks: Ranks) -> SpeechCorpus:
    repeated = ranks.first(lambda: join_stores(parts, store, codec))
    whole = SpeechCorpus(store)
    sizes = " + ".join(str(len(part)) for part in parts)
    once = f", as {repeated} are in more than one" if repeated else ""
    note(f"Joining {len(parts)} data sets of {sizes} records gives {len(whole)}{once}.")
    return whole


def _with_validation(corpora: Corpora, settings: SpeechSettings, stores: Path, ranks: Ranks) -> Corpora:
    """Hold records out, unless there is validation data, and record what the run trains and validates on."""
    config, whole, valid, mix = settings.data, corpora.train, corpora.valid, corpora.mix
    base_run = run_of(_base(settings))
    base = split_of_run(base_run) if base_run else None
    saved = ranks.first(lambda: Split.read(stores) if _has_trained(stores) else None)
    split, train = split_of(whole, config, saved, base), whole
    if split.held.any():
        train, valid = whole.select(np.flatnonzero(~split.held)), whole.select(np.flatnonzero(split.held))
        note(f"Holding out {len(valid)} of {len(whole)} records for validation.")
        if config.hold_out == "text":
            mix = {name: without_held_out(name, source, valid, split) for name, source in mix.items()}
    elif valid is None and config.valid_fraction:
        note("There are too few records to hold any out, so this run has no validation.")
    sources = {MAIN: train, **mix}

    def record() -> None:
        validation = check_validation(valid, sources, base) if valid is not None else None
        if not _has_trained(stores):  # Otherwise this data may yet be refused, as not the run's.
            split.save(stores)
            write_summary(stores, sources | ({VALID: valid} if valid else {}), validation, corpora.codec.frame_rate)

    ranks.first(record)
    return replace(corpora, train=train, valid=valid, mix=mix)


def prepare_corpora(
    settings: SpeechSettings,
    choose: Callable[[], CodecChoice],
    stores: Path,
    ranks: Ranks,
    mixed: bool,
    check: Callable[[ScannedRecords], None] | None = None,
    reads_phonemes: bool = False,
) -> Corpora:
    """All data is read and shown to `check` before `choose` is called, as that may download a model."""
    config, train_store = settings.data, stores / "train"
    check_mix_names(config)
    data_paths = [str(config.train), *config.more]
    parts = (
        {f"part-{number}": data for number, data in enumerate(data_paths, 1)}
        if config.more
        else {"train": data_paths[0]}
    )
    if config.more and train_store.resolve() in (Path(data).resolve() for data in data_paths):
        raise UserError(f"A run cannot add to its own data. Choose another --out, and set model.base={stores.parent}.")
    mix = {f"mix-{name}": source.path for name, source in config.mix.items() if mixed}
    paths = parts | ({"valid": config.valid} if config.valid else {}) | mix
    records = {name: read_records(path, config, ranks, reads_phonemes) for name, path in paths.items()}
    stored = [data for name, data in parts.items() if records[name] is None]
    whole = None if stored else _as_one([read for name in parts if (read := records[name])])
    if check and whole:
        check(whole)
    preprocessing = _stored_preprocessing(config, stored)
    if whole:
        ranks.first(lambda: _forget_unused_codec(settings, stores))
    codec = choose_codec(settings, choose(), whole, train_store, ranks)
    cache_dirs = stores_of(_base(settings))
    if config.more:
        cache_dirs += [*map(Path, stored), train_store, *(stores / name for name in parts)]
    corpora = {
        name: corpus_of(path, records[name], stores / name, codec, preprocessing, config.skip_bad, ranks, cache_dirs)
        for name, path in paths.items()
    }
    train = _joined([corpora[name] for name in parts], train_store, codec, ranks) if config.more else corpora["train"]
    sources = {name.removeprefix("mix-"): corpora[name] for name in mix}
    prepared = Corpora(
        codec, train, corpora.get("valid"), sources, {data: corpora[name] for name, data in parts.items()}
    )
    return _as_spoken(_with_validation(prepared, settings, stores, ranks), settings, reads_phonemes)


def _as_spoken(corpora: Corpora, settings: SpeechSettings, reads_phonemes: bool) -> Corpora:
    front_end = training_front_end(settings, corpora.train, reads_phonemes)
    valid = None if corpora.valid is None else as_spoken(corpora.valid, front_end)
    mix = {name: as_spoken(corpus, front_end) for name, corpus in corpora.mix.items()}
    return replace(corpora, train=as_spoken(corpora.train, front_end), valid=valid, mix=mix)
