"""Choosing a run's semantic units, and keeping them beside the codes, as a second store in STORE/units."""

from pathlib import Path

import numpy as np
import torch

from vocable.console import note
from vocable.data.config import SpeechDataConfig
from vocable.data.corpus import SpeechCorpus
from vocable.data.prepare import prepare_speech, usable_records
from vocable.data.store import INDEX, is_store
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.recipes.base import model_folder
from vocable.recipes.voxinstruct.config import UnitsConfig, VoxInstructSettings
from vocable.tokens.centroids import read_centroids
from vocable.tokens.codec import saved_codec
from vocable.tokens.unit_runs import UNITS_FOLDER
from vocable.tokens.units import Units, open_units

_FIT_SECONDS = 1200.0


def configured_units(config: UnitsConfig, device: torch.device) -> Units | None:
    """As far as the settings alone define them: with no `units.centroids`, they cannot read audio yet."""
    if config.base is None:
        return None
    centroids = read_centroids(Path(config.centroids)) if config.centroids else None
    return Units(config.base, config.layer, config.count if centroids is None else len(centroids), centroids, device)


def _fit(units: Units, data: str, corpus: SpeechCorpus, config: SpeechDataConfig) -> torch.Tensor:
    """On up to 20 minutes of the corpus, drawn by content so that order does not matter."""
    wanted = set(SpeechCorpus(corpus.folder).digests().tolist())  # Held-out records too, as `prepare` has them.
    records = (record for record in usable_records(data, config) if record.digest() in wanted)
    waveforms, seconds = [], 0.0
    for _, clip in sorted({clip.content: clip for record in records for clip in record.all_clips()}.items()):
        waveforms.append(corpus.conditioning.load(clip.clip, units.sample_rate))
        if (seconds := seconds + clip.seconds) >= _FIT_SECONDS:
            break
    note(f"Fitting {units.codebook_size} units on layer {units.layer} of {units.source}, {seconds / 60:.1f} minutes.")
    return units.fit(waveforms)


def choose_units(
    settings: VoxInstructSettings, data: str, corpus: SpeechCorpus, device: torch.device, ranks: Ranks
) -> Units | None:
    """Units that exist win: those of a store given as data or as `codec_path`, then those fitted here before."""
    wanted = configured_units(settings.units, device)
    if wanted is None:
        if is_store(data) and saved_codec(corpus.folder / UNITS_FOLDER):
            note("The data has semantic units, which go unused as units.base is null.")
        return None
    if is_store(data):
        if not saved_codec(corpus.folder / UNITS_FOLDER):
            raise UserError(f"{data} was prepared without semantic units. Prepare it again, or set units.base=null.")
        stored = open_units(corpus.folder, device)
        if stored.recipe != wanted.recipe:
            note(f"The store has {stored.codebook_size} units of layer {stored.layer} of {stored.source}; using those.")
        return stored
    if wanted.centroids is not None:
        return wanted
    if settings.codec_path and saved_codec((named := model_folder(Path(settings.codec_path))) / UNITS_FOLDER):
        return open_units(named, device)
    if ranks.first(lambda: saved_codec(corpus.folder / UNITS_FOLDER)):
        stored = open_units(corpus.folder, device)
        if stored.recipe == wanted.recipe and stored.centroids is not None:
            return stored
    return wanted.with_centroids(ranks.first(lambda: _fit(wanted, data, corpus, settings.data)))


def add_units(data: str, corpus: SpeechCorpus, units: Units, config: SpeechDataConfig, ranks: Ranks) -> None:
    """See to it that the store of `corpus`, which was made from `data`, has `units` for each of its records."""
    folder = corpus.folder / UNITS_FOLDER

    def is_complete() -> bool:
        if not (folder / INDEX).is_file():
            return False
        stored = SpeechCorpus(folder)
        same = (stored.codec_identity, stored.conditioning) == (units.identity, corpus.conditioning)
        return same and bool(np.isin(corpus.digests(), stored.digests()).all())

    if ranks.first(is_complete):
        return
    if is_store(data):
        raise UserError(
            f"The store {data} does not hold this model's semantic units. Give its audio instead, "
            "or prepare it again with codec_path set to the training store or the model."
        )
    records = usable_records(data, config)
    prepare_speech(records, folder, units, corpus.conditioning, skip_bad=config.skip_bad, ranks=ranks)
