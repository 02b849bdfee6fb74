"""Putting a run together: its aligner, its aligned rows, and a model from `model.base` or from scratch."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch

from vocable.console import note, warn
from vocable.corpus.aligner.hmm import Aligner
from vocable.corpus.prepared import SpeechCorpus
from vocable.data.config import MAIN, VALID, DataConfig
from vocable.data.store import is_store
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.recipes.aligned.alignments import (
    Alignments,
    frame_hops,
    language_of,
    save_aligner,
    saved_aligner,
    train_aligner,
    trained_turns,
)
from vocable.recipes.aligned.config import (
    AlignedSettings,
    LatentArchitecture,
    Shapes,
    VocoderArchitecture,
    check_amount,
    default_steps,
)
from vocable.recipes.aligned.latents.stage import LatentStage
from vocable.recipes.aligned.rows import AlignedRows
from vocable.recipes.aligned.saved_model import ModelFolder, ModelMetadata
from vocable.recipes.aligned.stage import AlignedStage
from vocable.recipes.aligned.vocoder.stage import VocoderStage
from vocable.speaking.onnx_backend import ALIGNER_FOLDER
from vocable.speech.codecs.base import Codec
from vocable.text import espeak
from vocable.text.symbols import Alphabet
from vocable.tts.corpora import Corpora
from vocable.tts.samples import Samples


def align_corpora(
    corpora: Mapping[str, SpeechCorpus],
    codec: Codec,
    settings: AlignedSettings,
    base: ModelFolder | None,
    folder: Path,
    ranks: Ranks,
) -> Alignments:
    """Kept in `folder`. A store that `prepare` has aligned in the same way brings its aligner and its alignments."""
    if codec.latent_size is None and not codec.is_lossless:
        raise UserError(
            f"The aligned recipe cannot learn from this store of {codec.name}'s codes. Give its recordings."
        )
    start, main = base.description.aligner if base else None, corpora[MAIN]
    units = start.units if start else settings.model.units
    assert units is not None, "the recipe completes its settings"
    if units == "phonemes" and settings.data.language is None:
        voice = espeak.voice_for(main.front_end.language)
        note(f"Reading the text as {voice}.")
    train = [corpus for name, corpus in corpora.items() if name != VALID]
    method = [units, main.front_end.saved(), start and start.identity]
    prepared = main.folder / ALIGNER_FOLDER

    def work() -> Aligner:
        whole, own = (
            [*method, SpeechCorpus(main.folder).fingerprint()],
            [*method, *map(SpeechCorpus.fingerprint, train)],
        )
        origin = whole if folder == prepared else own
        if aligner := saved_aligner(folder, origin):
            Alignments(aligner, codec, [folder]).reclaim(list(corpora.values()))
        elif len(train) == 1 and (aligner := saved_aligner(prepared, whole)):
            Alignments(aligner, codec, [folder, prepared]).reclaim(list(corpora.values()))
        else:
            save_aligner(aligner := train_aligner(train, codec, units, start), folder, origin)
        for corpus in corpora.values():
            Alignments(aligner, codec, [folder, corpus.folder / ALIGNER_FOLDER]).add(corpus)
        return aligner

    aligner = ranks.first(work)
    return Alignments(aligner, codec, [folder, *(corpus.folder / ALIGNER_FOLDER for corpus in corpora.values())])


def _languages(rows: Mapping[str, AlignedRows]) -> dict[str, str]:
    """Each trained speaker's commonest."""
    counts: Counter[tuple[str, str]] = Counter()
    for name, source in rows.items():
        turns = trained_turns(corpus := source.usable()) if name != VALID else ()
        counts.update((turn.speaker, language_of(turn, corpus)) for turn in turns if turn.speaker in source.speakers)
    return dict(sorted(dict(reversed([pair for pair, _ in counts.most_common()])).items()))


def stage_class(codec: Codec) -> type[AlignedStage]:
    return VocoderStage if codec.is_lossless else LatentStage


def _architecture(
    settings: AlignedSettings, base: ModelFolder | None, codec: Codec, aligner: Aligner, speakers: int
) -> VocoderArchitecture | LatentArchitecture:
    given = base.shapes if base else settings.model.model_dump()
    shapes = {"speakers": speakers, **{name: given[name] for name in Shapes.model_fields}}
    if codec.is_lossless:
        alphabet = (Alphabet(given["alphabet"]) if base else Alphabet()).extended(aligner.inventory.names)
        return VocoderArchitecture(
            **shapes, vocoder_layers=given["vocoder_layers"], units=aligner.units, alphabet=alphabet.points
        )
    return LatentArchitecture(
        **shapes,
        symbols=len(aligner.inventory.names),
        frame_hops=frame_hops(codec),
        latent_size=codec.latent_size,
        has_phase=codec.code_vectors() is None,
    )


def build_stage(
    settings: AlignedSettings, corpora: Corpora, base: ModelFolder | None, stores: Path, ranks: Ranks
) -> AlignedStage:
    codec, valid = corpora.codec, {VALID: corpora.valid} if corpora.valid else {}
    train = {MAIN: corpora.train, **corpora.mix}
    seconds = sum(corpus.frames() for corpus in train.values()) / codec.frame_rate
    if is_store(str(settings.data.train)) or corpora.mix:  # Else it was checked before encoding.
        check_amount(seconds, settings)
    alignments = align_corpora(train | valid, codec, settings, base, stores / ALIGNER_FOLDER, ranks)
    rows = {
        name: stage_class(codec).rows_class(corpus, alignments, settings.data.keep)
        for name, corpus in (train | valid).items()
    }
    if valid and not len(rows[VALID]):
        warn("No validation record aligns, so this run has no validation.")
        del rows[VALID]
    languages = _languages(rows)
    if base and (lost := [name for name in base.description.languages if name not in languages]):
        note(f"Training would spoil the base's other voices ({', '.join(lost)}), so the model will not have them.")
    architecture = _architecture(settings, base, codec, alignments.aligner, max(len(languages), 1))
    description = ModelMetadata(
        architecture, alignments.aligner, languages, corpora.train.preprocessing, settings.generate
    )
    stage = stage_class(codec)(
        description, codec, rows, settings.data, dropout=settings.model.dropout, samples=Samples(settings), base=base
    )
    stage.default_steps = default_steps(seconds, codec.is_lossless, base is not None)
    return stage


def model_losses(
    model: torch.nn.Module, description: ModelMetadata, codec: Codec, corpus: SpeechCorpus, data: DataConfig
) -> dict[str, float]:
    """Measure with the durations that the model's own aligner finds. A clip that fits its text badly counts too."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        alignments = Alignments(description.aligner, codec, [Path(scratch), corpus.folder / ALIGNER_FOLDER])
        alignments.add(corpus, shift=False)
        alignments.refresh()
        kind = stage_class(codec)
        stage = kind(description, codec, {VALID: kind.rows_class(corpus, alignments, keep=None)}, data)
        return stage.losses(model, next(model.parameters()).device)
