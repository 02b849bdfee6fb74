"""From aligned turns to rows of samples, and from rows to one packed sequence with crops for the vocoder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from vocable.corpus.prepared import StoredTurn
from vocable.engine.stage import Batch, Rows
from vocable.recipes.aligned.alignments import AlignedTurn
from vocable.recipes.aligned.pitch import BANDWIDTH, ENERGY, PITCH, VOICING
from vocable.recipes.aligned.rows import EDGE_HOPS, AlignedRows, joined
from vocable.recipes.aligned.vocoder.model import STEP_HOPS
from vocable.recipes.aligned.vocoder.room import quietest_spectrum, room_noise, room_spectrum, silent_hops
from vocable.recipes.aligned.vocoder.sequences import group_symbols
from vocable.recipes.aligned.vocoder.source_filter import HOP
from vocable.text.symbols import Alphabet, Symbol, spelling

LEAST_EDGE_HOPS = 2
"""A clip that is cut more tightly gets this much silence at each end, so that the voice learns to begin and end."""
_CROP_HOPS, _HOPS_PER_CROP = 56, 110
"""The vocoder learns more from short crops of many clips than from a few whole ones."""
_GAP_SYMBOLS, _GAP_HOPS = 3, 2 * STEP_HOPS
"""Half of the widest kernels, so that rows do not see each other."""
_SYMBOL_BLOCK = 256
_ROOM_ROWS = 16
"""So many neighbouring rows of one speaker are taken to share a room."""
_PREDICTED_SHARE = 0.6
_SPECTRAL_STEPS, _RAMP_STEPS = 200, 200
"""The critics have no say in a new vocoder's first steps, and gain it over the next."""


class Row(NamedTuple):
    symbols: list[Symbol]
    speaker: str
    durations: np.ndarray
    """[symbols, states], in hops. They add up to whole steps of the decoder, and to a crop at least."""
    features: np.ndarray
    """[hops, ...]: the `acoustic_features`."""
    samples: np.ndarray
    """[hops, HOP]"""
    room: np.ndarray | None
    """The power spectrum of the steady noise, if the room was noisy."""
    silent: np.ndarray
    """[hops]: where the samples are only that noise."""


def _trimmed(durations: np.ndarray) -> np.ndarray:
    """Return the durations with as much silence at each end as training keeps."""
    kept = durations.copy()
    kept[[0, -1], 0] = kept[[0, -1], 0].clip(LEAST_EDGE_HOPS, EDGE_HOPS)
    kept[-1, 0] += max(_CROP_HOPS - kept.sum(), -kept.sum() % STEP_HOPS)
    return kept


class SampleRows(AlignedRows):
    def cost(self, turn: StoredTurn, aligned: AlignedTurn) -> int:
        return int(_trimmed(aligned.durations).sum()) + _GAP_HOPS

    def _recording(self, turn: StoredTurn, aligned: AlignedTurn) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples [hops, HOP], and which hops are pauses."""
        is_pause = np.repeat(self.alignments.aligner.inventory.pauses[aligned.symbols[:, 0]], aligned.durations.sum(1))
        return self.alignments.codec.decode(self.corpus.codes(turn)).reshape(-1, HOP), is_pause

    @cached_property
    def _rooms(self) -> dict[int, np.ndarray | None]:
        """By row, as far as they have been asked for."""
        return {}

    def room(self, row: int) -> np.ndarray | None:
        if row not in self._rooms:
            own = np.flatnonzero(self.speakers == self.speakers[row])
            groups = np.array_split(own, max(len(own) // _ROOM_ROWS, 1))
            neighbours = next(group for group in groups if group[-1] >= row).tolist()
            spectra = (quietest_spectrum(*self._recording(*self.aligned(one))) for one in neighbours)
            self._rooms.update(dict.fromkeys(neighbours, room_spectrum([one for one in spectra if one is not None])))
        return self._rooms[row]

    def row(self, row: int) -> Row:
        turn, aligned = self.aligned(row)
        samples, is_pause = self._recording(turn, aligned)
        features, room = aligned.acoustic_features.copy(), self.room(row)
        silent = np.zeros(len(samples), bool) if room is None else silent_hops(samples, is_pause, room)
        if room is not None:  # Hum is no voice.
            features[is_pause, VOICING] = 0
            voiced = np.flatnonzero(features[:, VOICING] >= features[:, VOICING].max())
            features[:, PITCH] = np.interp(np.arange(len(features)), voiced, features[voiced, PITCH])

        durations, names = _trimmed(aligned.durations), self.alignments.aligner.inventory.names
        hops = np.arange(durations.sum()) + aligned.durations[0, 0] - durations[0, 0]
        inside = hops.clip(0, turn.frames - 1)
        samples, features, added = samples[inside], features[inside], hops != inside
        samples[added] = features[added, VOICING] = 0
        features[added, ENERGY] = aligned.acoustic_features[:, ENERGY].min()
        if room is not None and added.any():
            samples[added] = room_noise(room, added.sum() * HOP, np.random.default_rng(row)).reshape(-1, HOP)
        symbols = [Symbol(names[number], stress) for number, stress in aligned.symbols.tolist()]
        return Row(symbols, turn.speaker, durations, features, samples, room, silent[inside])


class Packer:
    """Makes the model's inputs. A speaker whom only the validation data has is scored as the first."""

    def __init__(self, alphabet: Alphabet, kinds: np.ndarray, speakers: Mapping[str, int]) -> None:
        self._alphabet, self._kinds, self._speakers = alphabet, torch.from_numpy(kinds), speakers

    def _symbols(self, row: Row) -> np.ndarray:
        ids = torch.tensor(self._alphabet.encode("".join(map(spelling, row.symbols))))
        return group_symbols(ids, self._kinds)[0].numpy()

    def sequence(self, rows: Sequence[Row], size: int | None = None) -> dict[str, torch.Tensor]:
        """With `size` it has at least that many hops, and one of a few numbers of symbols."""
        count = sum(len(row.symbols) + _GAP_SYMBOLS for row in rows)
        count = -(-count // _SYMBOL_BLOCK) * _SYMBOL_BLOCK if size else count
        features = joined([row.features for row in rows], _GAP_HOPS, (size or 0) // STEP_HOPS * STEP_HOPS)
        durations = joined([row.durations for row in rows], _GAP_SYMBOLS, count)
        durations[np.cumsum([len(row.symbols) + _GAP_SYMBOLS for row in rows]) - 1, 0] = _GAP_HOPS
        durations[-1, 0] += len(features) - durations.sum()
        speakers = [np.full(len(row.symbols), self._speakers.get(row.speaker, 0)) for row in rows]
        return {
            "symbols": joined([self._symbols(row) for row in rows], _GAP_SYMBOLS, count),
            "speakers": joined(speakers, _GAP_SYMBOLS, count),
            "durations": durations,
            "features": features,
        }

    def batch(self, source: SampleRows, chosen: Rows, is_adapted: bool) -> Batch:
        rows = [source.row(index) for index in chosen.indices]
        inputs = self.sequence(rows, chosen.size)
        crops: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        predicted, offset = [], 0
        for row, index in zip(rows, chosen.indices, strict=True):
            random, hops = chosen.random(index), len(row.features)
            predicted.append(np.full(len(row.symbols), chosen.training and random.random() < _PREDICTED_SHARE))
            # Drawn past the ends too, or a clip's first and last sounds would seldom be in a crop.
            starts = random.integers(-_CROP_HOPS // 3, hops - 2 * _CROP_HOPS // 3, max(round(hops / _HOPS_PER_CROP), 1))
            for start in starts.clip(0, hops - _CROP_HOPS) // STEP_HOPS * STEP_HOPS:
                samples = row.samples[start : start + _CROP_HOPS].ravel()
                noise = np.zeros_like(samples) if row.room is None else room_noise(row.room, len(samples), random)
                crops["crops"].append(offset + start + np.arange(_CROP_HOPS))
                crops["waveforms"].append(samples)
                crops["room_noise"].append(noise)
                crops["silent"].append(row.silent[start : start + _CROP_HOPS])
                crops["bandwidths"].append(row.features[0, BANDWIDTH])
                crops["seeds"].append(random.integers(2**31, size=()))
            offset += hops + _GAP_HOPS
        share = (
            1.0
            if chosen.step is None
            else np.clip((chosen.step - _SPECTRAL_STEPS * (not is_adapted)) / _RAMP_STEPS, 0, 1)
        )
        inputs |= {name: torch.from_numpy(np.stack(values)) for name, values in crops.items()}
        inputs["predicted_levels"] = joined(predicted, _GAP_SYMBOLS, len(inputs["symbols"]))
        inputs["adversarial_share"] = torch.tensor(share, dtype=torch.float32)
        states = sum(int((row.durations > 0).sum()) for row in rows)
        counts = {
            **dict.fromkeys(("spectral_loss", "adversarial_loss", "critic_loss"), len(crops["crops"])),
            **dict.fromkeys(("duration_loss", "pitch_loss", "energy_loss"), states),
            "pause_loss": sum(symbol.is_pause for row in rows for symbol in row.symbols),
            "mel_loss": sum(len(row.features) for row in rows) // 2,
        }
        return Batch(inputs, counts)
