"""A corpus's symbols, durations and prosody, in a store beside its codes. A row is keyed by its clips, its text, the
codec and the aligner."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vocable.audio.waveform import resample
from vocable.console import note, note_once, progress
from vocable.corpus.aligner.features import HOP, HOPS_PER_SECOND, SAMPLE_RATE, log_mel, mfcc
from vocable.corpus.aligner.hmm import PASSES, STATES, Aligner, Utterance
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.store import Store, is_store
from vocable.errors import UserError
from vocable.files import remove
from vocable.recipes.aligned import phase, pitch
from vocable.recipes.aligned.phase import ACOUSTIC_FEATURES
from vocable.speaking.onnx_backend import warn_of_unknown
from vocable.speech.codecs.base import Codec
from vocable.text.symbols import Inventory, Symbol, Units, split_sounds, to_symbols

_KIND = "alignment"
_TRAINING_SECONDS = 3600
"""The aligner learns from at most about this much."""
_SHARD_TURNS, _ENCODED_TURNS = 128, 8
_SAME_AUDIO_ERROR = 0.02
"""The mean difference in acoustic features that another decoder or processor may cause."""
_LEAST_SHIFTED_HOPS = 8
"""A frame this long holds a whole sound, and its latent depends on where that falls. So a second encoding, half a
frame later, teaches nearly as much as more speech would."""


class AlignedTurn(NamedTuple):
    symbols: np.ndarray
    """[symbols, 2]: id and stress."""
    durations: np.ndarray
    """The hops of each symbol. For the vocoder, of each of its states: [symbols, states]."""
    acoustic_features: np.ndarray
    """[hops, ACOUSTIC_FEATURES]"""
    score: float
    shifted: np.ndarray
    """The codes of the recording without half a frame at each end, flattened. It may be empty."""

    def flat(self) -> np.ndarray:
        head = [len(self.symbols), self.shifted.size, self.score]
        parts = head, self.symbols.ravel(), self.durations.ravel(), self.shifted, self.acoustic_features.ravel()
        return np.concatenate(parts, dtype=np.float32)

    @classmethod
    def of(cls, flat: np.ndarray, states: int | None) -> "AlignedTurn":
        count, codes = flat[:2].astype(int)
        *whole, rest = np.split(flat[3:], np.cumsum([2 * count, count * (states or 1), codes]))
        symbols, durations, shifted = (part.astype(int) for part in whole)
        durations = durations.reshape(count, states) if states else durations
        return cls(symbols.reshape(-1, 2), durations, rest.reshape(-1, ACOUSTIC_FEATURES), float(flat[2]), shifted)


class _Measured(NamedTuple):
    mfcc: np.ndarray
    acoustic_features: np.ndarray
    shifted: np.ndarray


def frame_hops(codec: Codec) -> int:
    return round(HOPS_PER_SECOND / codec.frame_rate)


def trained_turns(corpus: SpeechCorpus) -> Iterator[StoredTurn]:
    return (turn for record in corpus for turn in record.turns if turn.target and turn.frames)


def language_of(turn: StoredTurn, corpus: SpeechCorpus) -> str:
    """A record that says only `en` keeps the corpus's `en-gb`."""
    usual = corpus.front_end.language
    return usual if turn.language is None or usual.lower().startswith(f"{turn.language.lower()}-") else turn.language


def _symbols(turn: StoredTurn, corpus: SpeechCorpus, units: Units, codec: Codec) -> list[Symbol]:
    symbols = to_symbols(turn.text, units, language_of(turn, corpus))
    return split_sounds(symbols, units)[0] if codec.is_lossless else symbols


def _recording(turn: StoredTurn, corpus: SpeechCorpus, codec: Codec) -> np.ndarray:
    """What the codec was given, sample for sample, filled to whole frames."""
    if codec.is_lossless:
        return codec.decode(corpus.codes(turn))
    frame = round(codec.sample_rate / codec.frame_rate)
    try:
        clips = [corpus.preprocessing.load(clip, codec.sample_rate) for clip in turn.recordings()]
    except UserError:
        clips = []
    clips = [np.pad(clip, (0, -len(clip) % frame), mode="reflect") for clip in clips]
    if sum(map(len, clips)) != turn.frames * frame:
        note_once("Some recordings are gone or changed, so their codes are decoded to align them, which is slower.")
        clips = [codec.decode(corpus.codes(turn))]
    return np.concatenate(clips)


def _for_aligner(recording: np.ndarray, turn: StoredTurn, codec: Codec) -> np.ndarray:
    waveform, size = resample(recording, codec.sample_rate, SAMPLE_RATE), turn.frames * frame_hops(codec)
    return np.pad(waveform, (0, max(size * HOP - len(waveform), 0)))[: size * HOP]


def _shifted_codes(recordings: Sequence[np.ndarray], codec: Codec) -> list[np.ndarray]:
    half = round(codec.sample_rate / codec.frame_rate / 2)
    return [codes.ravel() for codes in codec.encode([recording[half:-half] for recording in recordings])]


def train_aligner(corpora: Sequence[SpeechCorpus], codec: Codec, units: Units, base: Aligner | None) -> Aligner:
    """One that knows all the symbols of `corpora`, after those of `base`."""
    start = base or Aligner.untrained(units, Inventory())
    texts = (_symbols(turn, corpus, units, codec) for corpus in corpora for turn in trained_turns(corpus))
    start = replace(start, inventory=start.inventory.extended(texts))
    every = max(1, round(sum(corpus.frames() for corpus in corpora) / codec.frame_rate / _TRAINING_SECONDS))
    sample = [(turn, corpus) for corpus in corpora for turn in islice(trained_turns(corpus), 0, None, every)]
    utterances, skip_reason = [], None
    with progress("Analysing clips", len(sample)) as report:
        for done, (turn, corpus) in enumerate(sample, 1):
            ids = start.inventory.encode(start.inventory.known(_symbols(turn, corpus, units, codec))[0])[:, 0]
            if not (skip_reason := start.skip_reason(ids, turn.frames * frame_hops(codec))):
                utterances.append(
                    Utterance(ids, mfcc(log_mel(_for_aligner(_recording(turn, corpus, codec), turn, codec))))
                )
            report(done)
    if not utterances:
        raise UserError(f"No clip can be aligned with its text. In the last, {skip_reason}")
    with progress("Training the aligner", PASSES) as report:
        return start.trained(utterances, report)


def saved_aligner(folder: Path, origin: object) -> Aligner | None:
    """The aligner of the store `folder`, if it was made from `origin`."""
    return Aligner.read(folder) if Store(folder, _KIND).metadata.get("origin") == _digest(origin).hex() else None


def save_aligner(aligner: Aligner, folder: Path, origin: object) -> None:
    """What another aligner left in the store goes."""
    if is_store(folder):
        remove(folder / "shards")
    store = Store(folder, _KIND)
    store.claim()
    store.update({"origin": None})
    aligner.save(folder)
    store.update({"origin": _digest(origin).hex()})


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()[:16]


class Alignments:
    """Those that `folders` hold. New ones are added to the first."""

    def __init__(self, aligner: Aligner, codec: Codec, folders: Sequence[Path]) -> None:
        self.aligner, self.codec = aligner, codec
        self._stores = [Store(folder, _KIND) for folder in folders]
        self._places: dict[bytes, tuple[Store, str, int]] = {}
        self.refresh()

    def refresh(self) -> None:
        self._places = {key: (store, shard, row) for store in self._stores for key, shard, row, _ in store.entries()}

    def _key(self, turn: StoredTurn, corpus: SpeechCorpus) -> bytes:
        clips = [clip["key"].hex() for clip in turn.clips]
        return _digest([self.aligner.identity, self.codec.identity, clips, turn.text, language_of(turn, corpus)])

    def _known(self, turn: StoredTurn, corpus: SpeechCorpus) -> tuple[np.ndarray, dict[str, str]]:
        symbols, _, replaced = self.aligner.inventory.known(_symbols(turn, corpus, self.aligner.units, self.codec))
        return self.aligner.inventory.encode(symbols), replaced

    def skip_reason(self, turn: StoredTurn, corpus: SpeechCorpus) -> str | None:
        return self.aligner.skip_reason(self._known(turn, corpus)[0][:, 0], turn.frames * frame_hops(self.codec))

    def get(self, turn: StoredTurn, corpus: SpeechCorpus) -> AlignedTurn | None:
        """None for a turn that has a `skip_reason`."""
        if (place := self._places.get(self._key(turn, corpus))) is None:
            return None
        return self._stored(*place)

    def _stored(self, store: Store, shard: str, row: int) -> AlignedTurn:
        return AlignedTurn.of(store.values(shard, row), STATES[self.aligner.units] if self.codec.is_lossless else None)

    def reclaim(self, corpora: Sequence[SpeechCorpus]) -> None:
        """Keep what an earlier release aligned, where today's normaliser reads a turn's text in another way.

        The stores must hold only this aligner's work on these corpora. A key cannot be made again without the old
        normaliser, so a row that no turn claims goes to the turn whose audio has its acoustic features.
        """
        turns = [(self._key(turn, corpus), turn, corpus) for corpus in corpora for turn in trained_turns(corpus)]
        absent = [entry for entry in turns if entry[0] not in self._places]
        unclaimed = defaultdict(list)
        for key in self._places.keys() - {key for key, _, _ in turns} if absent else ():
            aligned = self._stored(*self._places[key])
            unclaimed[len(aligned.acoustic_features)].append(aligned)
        keys, rows = [], []
        for key, turn, corpus in absent:
            if candidates := unclaimed.get(turn.frames * frame_hops(self.codec)):
                [measured] = self._measure([turn], corpus, shift=False)
                errors = [np.abs(row.acoustic_features - measured.acoustic_features).mean() for row in candidates]
                if min(errors) < _SAME_AUDIO_ERROR:
                    keys.append(key)
                    rows.append(candidates.pop(int(np.argmin(errors))).flat())
        if keys:
            note(f"{len(keys)} clips keep the alignments that an earlier release made from its reading of their text.")
            self._stores[0].claim()
            self._stores[0].add(keys, rows)

    def _missing(self, corpus: SpeechCorpus) -> Iterator[StoredTurn]:
        absent = (turn for turn in trained_turns(corpus) if self._key(turn, corpus) not in self._places)
        return (turn for turn in absent if not self.skip_reason(turn, corpus))

    def _measure(self, turns: Sequence[StoredTurn], corpus: SpeechCorpus, shift: bool) -> Iterator[_Measured]:
        codec = self.codec
        for start in range(0, len(turns), _ENCODED_TURNS):
            some = turns[start : start + _ENCODED_TURNS]
            recordings, shifted = [_recording(turn, corpus, codec) for turn in some], [np.zeros(0)] * len(some)
            if shift and frame_hops(codec) >= _LEAST_SHIFTED_HOPS:
                shifted = _shifted_codes(recordings, codec)
            for turn, recording, codes in zip(some, recordings, shifted, strict=True):
                waveform = _for_aligner(recording, turn, codec)
                mel = log_mel(waveform)
                if codec.is_lossless:
                    features = pitch.acoustic_features(
                        waveform, mel, pitch.measure_bandwidth(recording, codec.sample_rate)
                    )
                else:
                    features = phase.acoustic_features(waveform, mel)
                yield _Measured(mfcc(mel), features, codes)

    def add(self, corpus: SpeechCorpus, shift: bool = True) -> None:
        """Align the turns that are not here yet. `refresh` then finds them. Only training needs the `shift`."""
        if not (total := sum(1 for _ in self._missing(corpus))):
            return
        store, missing, done, unknown = self._stores[0], self._missing(corpus), 0, dict[str, str]()
        store.claim()
        with progress("Aligning clips", total) as report:
            while turns := list(islice(missing, _SHARD_TURNS)):
                known = [self._known(turn, corpus) for turn in turns]
                measured = list(self._measure(turns, corpus, shift))
                fits = self.aligner.align(
                    [Utterance(ids[:, 0], one.mfcc) for (ids, _), one in zip(known, measured, strict=True)]
                )
                rows = []
                for (ids, replaced), fit, one in zip(known, fits, measured, strict=True):
                    durations = fit.state_durations if self.codec.is_lossless else fit.durations
                    rows.append(AlignedTurn(ids, durations, one.acoustic_features, fit.score, one.shifted).flat())
                    unknown |= replaced
                store.add([self._key(turn, corpus) for turn in turns], rows)
                report(done := done + len(turns))
        warn_of_unknown(unknown, self.aligner.units)
