"""Training the acoustic model, its vocoder and their critics together."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from vocable.data.config import VALID
from vocable.engine.stage import Batch, Rows
from vocable.recipes.aligned.config import VocoderArchitecture
from vocable.recipes.aligned.pitch import BANDWIDTH, PITCH, VOICING
from vocable.recipes.aligned.saved_model import ModelFolder, ModelMetadata
from vocable.recipes.aligned.stage import LEAST_PITCH_DEVIATION, AlignedStage
from vocable.recipes.aligned.vocoder.batches import Packer, Row, SampleRows
from vocable.recipes.aligned.vocoder.model import TERMS, VocoderModel
from vocable.recipes.aligned.vocoder.sequences import BEGIN, END, describe, id_kinds, regulate_length
from vocable.recipes.aligned.vocoder.synthesis import Calibration, Synthesis, expected_hops, substitutes
from vocable.speaking.backend import Prompt, Take
from vocable.speaking.onnx_backend import GRAPH_FILE, AlignedSpeakConfig, GraphBackend
from vocable.speech.codecs.pcm import PcmCodec
from vocable.text.symbols import FEWEST_MARKS, Alphabet
from vocable.tts.codec_backend import CodecBackend

_MEASURED_ROWS = 120
"""For each speaker's statistics and calibration."""
_AMPLE_HOPS = 360_000
"""An hour of speech has every sound in enough contexts, so nothing of a base needs to be kept."""
_PITCH_SCALES, _TEMPOS = (1.0, 2.0), (0.5, 2.0)
"""The bounds of a calibration. An untrained melody is flat, and would be scaled without end."""
_WIDEST_SEMITONES = 9
"""Pitch that is further from the median, such as creak, widens the measured spread as if it were this far."""


class ScoredBackend(CodecBackend):
    """A graph, with what training's samples and `evaluate` need besides: a way to read recordings."""

    supports = GraphBackend.supports

    def __init__(
        self, graph: GraphBackend, model: VocoderModel, description: ModelMetadata, device: torch.device
    ) -> None:
        super().__init__(PcmCodec(), description.preprocessing, graph.speakers, graph.defaults, device)
        self._graph, self.model, self.description = graph, model, description

    def synthesize(self, prompts: Sequence[Prompt], config: AlignedSpeakConfig) -> list[Take]:
        return self._graph.synthesize(prompts, config)


def _pitch_statistics(rows: Sequence[Row]) -> list[float]:
    """Return the median and a robust deviation, which creak and octave errors do not widen."""
    features = np.concatenate([row.features[:, : VOICING + 1] for row in rows])
    pitch = features[features[:, VOICING] >= features[:, VOICING].max(), PITCH]
    low, median, high = np.quantile(pitch, [0.16, 0.5, 0.84]).tolist()
    return [median, max((high - low) / 2, LEAST_PITCH_DEVIATION)]


class VocoderStage(AlignedStage):
    terms = TERMS
    auxiliary = ("adversarial_loss", "critic_loss")
    rows_class = SampleRows

    @property
    def _shapes(self) -> VocoderArchitecture:
        return cast(VocoderArchitecture, self.description.architecture)

    @cached_property
    def _packer(self) -> Packer:
        alphabet = Alphabet(self._shapes.alphabet)
        return Packer(alphabet, id_kinds(alphabet, self._shapes.units), self.description.speakers)

    @staticmethod
    def open_model(folder: ModelFolder) -> VocoderModel:
        return folder.load_model(VocoderModel)

    def _inherit(self, model: VocoderModel, base: ModelFolder) -> None:
        """A code point that the base never met starts as the nearest that it did."""
        weights = self.open_model(base).state_dict() | {
            "pitch_statistics": model.pitch_statistics,
            "kinds": model.kinds,
        }
        nearest = torch.from_numpy(
            substitutes(Alphabet(self._shapes.alphabet), self._shapes.units, base.description.aligner.inventory)[0]
        )
        for name, fresh in model.state_dict().items():
            if name.endswith("speakers.weight"):
                weights[name] = self.inherited_speakers(weights[name])
            elif name.endswith(("points.weight", "next_mark.weight")):
                known = torch.cat([weights[name], fresh[len(weights[name]) :]])
                weights[name] = torch.where(nearest[:, None] > 0, known[nearest], known)
        model.load_state_dict(weights)

    def build_model(self, weights: bool) -> VocoderModel:
        hops = sum(int(rows.costs.sum()) for name, rows in self.rows.items() if name != VALID)
        plasticity = min(hops / _AMPLE_HOPS, 1) ** 0.5
        model = VocoderModel(self._shapes, self.dropout, plasticity if self.base else None)
        if weights:
            statistics = [
                _pitch_statistics(list(self.rows_of(name, _MEASURED_ROWS))) for name in self.description.speakers
            ]
            model.pitch_statistics.copy_(torch.tensor(statistics))
            if self.base is not None:
                self._inherit(model, self.base)
        return model

    def collate(self, rows: Rows) -> Batch:
        return self._packer.batch(self.rows[rows.source.name], rows, is_adapted=self.base is not None)

    @cached_property
    def _marks(self) -> Counter[tuple[str, str]]:
        """How often each speaker recorded each punctuation mark that the model has a symbol for."""
        counts: Counter[tuple[str, str]] = Counter()
        names = self.description.aligner.inventory.names
        for rows in (rows for name, rows in self.rows.items() if name != VALID):
            for turn, aligned in map(rows.aligned, range(len(rows))):
                counts.update((turn.speaker, names[number][0]) for number in aligned.symbols[:, 0].tolist())
        return counts

    def _calibrate(self, model: VocoderModel, speaker: str) -> tuple[float, float, float, bool, bool]:
        """Compare the predicted prosody with that of some recordings, and return a row of `Calibration`."""
        rows = list(self.rows_of(speaker, _MEASURED_ROWS))
        symbols, speakers, durations, features = self._packer.sequence(rows).values()
        text, timeline = describe(symbols, speakers, model.kinds), regulate_length(durations, len(features))
        prosody = model.prosody(text)
        deviation = model.pitch_statistics[speakers[0], 1]
        widest = _WIDEST_SEMITONES * np.log(2) / 12 / deviation
        recorded = model.deviations(features[:, PITCH], speakers[:1]).clamp(-widest, widest)
        predicted = prosody.features[..., PITCH].flatten()[timeline.states]
        sizes = [len(row.features) for row in rows]
        spoken = text.mask[timeline.symbols, 0] > 0
        weights = features[spoken, VOICING].add(1e-6).split(sizes)

        def spread(pitch: torch.Tensor) -> float:
            pairs = zip(pitch[spoken].split(sizes), weights, strict=True)
            return sum(float(hops.cov(correction=0, aweights=weight).sqrt()) for hops, weight in pairs)

        inner = (text.mask[:, 0] > 0) & (symbols[:, 0] != BEGIN) & (symbols[:, 2] != END)
        tempo = durations[inner].sum() / expected_hops(text, prosody, torch.zeros(1, 2))[inner].sum()
        return (
            np.nan_to_num(spread(recorded) / max(spread(predicted), 1e-6)).clip(*_PITCH_SCALES),
            np.nan_to_num(float(tempo)).clip(*_TEMPOS),
            np.quantile([row.features[0, BANDWIDTH] for row in rows], 0.75),
            self._marks[speaker, "?"] >= FEWEST_MARKS,
            self._marks[speaker, "!"] >= FEWEST_MARKS,
        )

    def saved_weights(self, model: Any) -> dict[str, torch.Tensor]:
        """The matrices are rounded to fp16, which halves a voice's size."""
        return model.state_dict() | {
            name: weight.detach().half() for name, weight in model.named_parameters() if weight.ndim > 1
        }

    @torch.no_grad()
    def synthesis(self, model: VocoderModel) -> Synthesis:
        """Return the voice as it is saved: a copy on the CPU, rounded and calibrated."""
        with torch.random.fork_rng([]):
            copy = VocoderModel(self._shapes).eval()
        copy.load_state_dict(self.saved_weights(model))
        with torch.autocast("cpu", enabled=False):
            speakers = [self._calibrate(copy, name) for name in self.description.speakers]
        calibration = Calibration(*map(np.array, zip(*speakers, strict=True)))
        languages = list(self.description.languages.values())
        return Synthesis(copy, self.description.aligner.inventory, calibration, languages).eval()

    def backend(self, model: Any, device: torch.device) -> ScoredBackend:
        description = self.description
        graph = GraphBackend(
            self.synthesis(model).run, description.transcriber(), Alphabet(self._shapes.alphabet), description.generate
        )
        return ScoredBackend(graph, model, description, device)

    def save_model(self, model: Any, folder: Path) -> None:
        super().save_model(model, folder)
        self.synthesis(model).save(folder / GRAPH_FILE)
