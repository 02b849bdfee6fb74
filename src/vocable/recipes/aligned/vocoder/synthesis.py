"""The one function from phoneme ids to samples and durations. Training's samples run it in torch, and a saved model
holds it as ONNX. `speaking/onnx_backend.py` describes its inputs.

Shapes: T ids, S symbols, K states of a symbol, H hops.
"""

import io
import math
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vocable.models import onnx_runtime
from vocable.recipes.aligned.pitch import ENERGY, PITCH, VOICING
from vocable.recipes.aligned.rows import EDGE_HOPS, LEAST_MARK_HOPS
from vocable.recipes.aligned.vocoder.batches import LEAST_EDGE_HOPS
from vocable.recipes.aligned.vocoder.intonation import Intonation
from vocable.recipes.aligned.vocoder.model import LEAST_PAUSE_HOPS, STEP_HOPS, Prosody, VocoderModel
from vocable.recipes.aligned.vocoder.sequences import (
    BEGIN,
    END,
    PAD,
    Text,
    Timeline,
    describe,
    group_symbols,
    positions,
    regulate_length,
)
from vocable.recipes.aligned.vocoder.source_filter import HOP, table, upsample
from vocable.speaking.onnx_backend import DURATION_UNIT, LOG_GAIN, LOG_LENGTH, PAUSE_HOPS, SEMITONES, USUAL_SCALES
from vocable.text import symbols as signs
from vocable.text.symbols import FINAL, GAP, Alphabet, Inventory, Symbol, Units, is_modifier

_OPSET = 15
"""The oldest runtime in use, ONNX Runtime 1.14, has this."""
_DURATION_CONTRAST = 1.15
"""Variance scaling: regression shrinks long and short sounds toward the mean, and this power undoes that."""
_ENERGY_CONTRAST, _VOICING_OFFSET = 1.1, -0.15
"""Predicted levels are too even, and a smooth F0 makes more of the speech periodic than the speaker does."""
_LONGEST_HOPS = 200
_USUAL_SOUND_HOPS, _MOST_SOUND_HASTE, _PAUSE_HASTE = 8, 1.5, 2.0
"""In fast speech a long sound or a pause shrinks by up to this power of the factor that a usual sound shrinks by."""
_TIMING_NOISE, _PAUSE_NOISE, _PITCH_NOISE = 0.06, 0.3, 0.2
"""At the usual temperature: in log duration, in a pause's logit, and in the speaker's deviations."""
_PITCH_SMOOTHING_HOPS, _GAIN_SMOOTHING_HOPS = 9, 5
_QUIET_AFTER_HOPS = 20
"""A pause fades to silence this far from the speech on either side, as longer ones were seldom recorded."""
_FADE_SAMPLES = HOP
_LOWEST_HERTZ, _HIGHEST_HERTZ = 40, 900

_traces: dict[tuple[torch.Size, ...], bytes] = {}
"""By the shapes of the weights. Tracing takes seconds, and each checkpoint saves a graph."""


class Calibration(NamedTuple):
    """What is fitted to each speaker's recordings after training. Each is [speakers]."""

    pitch_scale: np.ndarray
    """Variance scaling of the melody, which regression flattens."""
    tempo: np.ndarray
    """The recordings' length over the predicted one."""
    bandwidth: np.ndarray
    asks: np.ndarray
    """Whether the speaker recorded enough questions to have a manner of their own."""
    exclaims: np.ndarray


def substitutes(alphabet: Alphabet, units: Units, inventory: Inventory) -> np.ndarray:
    """Return [3, ids]: a trained id for each sound, for each pause inside a text, and for each at its end."""
    trained = {
        point
        for name, is_pause in zip(inventory.names, inventory.pauses, strict=True)
        if not is_pause
        for point in name
    }
    table = np.tile(np.arange(len(alphabet.points)), (3, 1))
    for point, number in alphabet.ids.items():
        if point in signs.MARKS + signs.END + signs.SPACE:
            mark = point if point in signs.MARKS else "."
            for row, name in ((1, GAP if point == signs.SPACE else mark), (2, mark + FINAL)):
                [nearest] = inventory.known([Symbol(name)])[0]
                table[row, number] = alphabet.ids[signs.spelling(nearest)[0]]
        elif point not in trained and point not in signs.STRESS_MARKS + signs.BEGIN:
            alike = [] if is_modifier(point, units) else inventory.known([Symbol(point)])[0]
            table[0, number] = alphabet.ids[alike[0].name[0]] if alike else PAD
    return table


def _smoothed(values: Tensor, hops: int) -> Tensor:
    window = np.hanning(hops + 2)[1:-1]
    padded = functional.pad(values[None, None], (hops // 2, hops // 2), mode="replicate")
    return functional.conv1d(padded, torch.tensor(window / window.sum(), dtype=torch.float32)[None, None]).flatten()


def _folded(graph: bytes) -> bytes:
    """Fold a trace's constants, which halves the time that it takes to open. The operators stay standard ones."""
    runtime = onnx_runtime()
    with tempfile.TemporaryDirectory() as scratch:
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{scratch}/folded.onnx"
        runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return Path(options.optimized_model_filepath).read_bytes()


def expected_hops(text: Text, prosody: Prosody, noise: Tensor) -> Tensor:
    """Return [S, K], unrounded and before the speaker's tempo. `noise` [S, 2] is for the lengths and the pauses."""
    sounds = (_DURATION_CONTRAST * prosody.log_hops + _TIMING_NOISE * noise[:, :1]).exp().clamp(1, _LONGEST_HOPS)
    pauses = prosody.log_hops[:, :1].exp().clamp(LEAST_PAUSE_HOPS, _LONGEST_HOPS)
    pauses = pauses * (prosody.pause_logits[:, None] + _PAUSE_NOISE * noise[:, 1:] > 0).float()
    return torch.where(text.is_pause[:, None], functional.pad(pauses, (0, sounds.shape[1] - 1)), sounds)


def _restored_levels(text: Text, prosody: Prosody) -> Tensor:
    """Return the voicing and energy [S * K, 2] that the acoustic model is given."""
    energy, sounds = prosody.features[..., ENERGY], (~text.is_pause).float()
    mean = (energy.mean(1) * sounds).sum() / sounds.sum().clamp(min=1)
    voicing = (prosody.features[..., VOICING] + _VOICING_OFFSET).clamp(0, 1)
    return torch.stack([voicing, mean + _ENERGY_CONTRAST * (energy - mean)], -1).flatten(0, 1)


def _hurried(text: Text, hops: Tensor, factors: Tensor) -> Tensor:
    """Return `factors` [S, 1] with those under 1 shared out anew, so that short sounds survive. The sum stays."""
    lengths, is_pause, is_fast = hops.sum(1, keepdim=True), text.is_pause[:, None], factors < 1
    haste = (lengths / _USUAL_SOUND_HOPS).sqrt().clamp(max=_MOST_SOUND_HASTE).masked_fill(is_pause, _PAUSE_HASTE)
    uneven = factors**haste
    is_inner = (text.symbols[:, :1] != BEGIN) & (text.symbols[:, 2:3] != END)
    weights = lengths * (is_fast & is_inner).float() + 1e-6
    return torch.where(is_fast, uneven * (weights * factors).sum() / (weights * uneven).sum(), factors)


def _compressed(values: Tensor, durations: Tensor, shorter: Tensor, timeline: Timeline) -> Tensor:
    """Interpolate `values` [H, ...], in which the symbols last `durations`, onto the `timeline` of `shorter` ones."""
    lengths, new_lengths = durations.sum(1), shorter.sum(1)
    since = positions(timeline.symbols) - (new_lengths.cumsum(0) - new_lengths)[timeline.symbols]
    ratios = lengths.float() / new_lengths.float().clamp(min=1)
    offsets = ((since.float() + 0.5) * ratios[timeline.symbols] - 0.5).clamp(min=0)
    before = (lengths.cumsum(0) - lengths)[timeline.symbols] + offsets.long()
    padded = torch.cat([values, values[-1:]])
    return padded[before] + (offsets - offsets.floor())[:, None] * (padded[before + 1] - padded[before])


class Synthesis(nn.Module):
    def __init__(
        self, model: VocoderModel, inventory: Inventory, calibration: Calibration, languages: Sequence[str]
    ) -> None:
        super().__init__()
        shapes = model.architecture
        alphabet = Alphabet(shapes.alphabet)
        self.model = model
        self.intonation = Intonation(alphabet, shapes.units, languages, calibration.asks, calibration.exclaims)
        self.substitutes = table(substitutes(alphabet, shapes.units, inventory))
        least = [0 if point in inventory.ids else LEAST_MARK_HOPS.get(point, 0) for point in alphabet.points]
        self.least_hops = table(np.array(least, float))
        self.calibration = table(np.column_stack([calibration.pitch_scale, calibration.tempo, calibration.bandwidth]))

    def _read(self, ids: Tensor, length: Tensor, speaker: Tensor) -> tuple[Text, Tensor, Tensor]:
        """Return the text, each symbol's id as it was written, and its position among `ids` with one more in front."""
        usable = (positions(ids) < length) & (ids >= 0) & (ids < self.substitutes.shape[1])
        ids = self.substitutes[0][ids * usable.long()]
        ids = functional.pad(functional.pad(ids, (1, 0), value=BEGIN), (0, 1), value=END)
        kept = (ids != PAD).nonzero()[:, 0]
        symbols, starts = group_symbols(ids[kept], self.model.kinds)
        written = symbols[:, 0]
        plain = self.intonation.plain_marks(written, speaker)
        bases = torch.where(symbols[:, 2] == END, self.substitutes[2][plain], self.substitutes[1][plain])
        symbols = torch.cat([bases[:, None], symbols[:, 1:]], 1)
        return describe(symbols, speaker.expand_as(bases), self.model.kinds), written, kept[starts]

    def _durations(
        self, text: Text, written: Tensor, hops: Tensor, factors: Tensor, controls: Tensor, added: Tensor
    ) -> Tensor:
        """Return [S, K] in whole hops, which add up to whole steps. Ends are rounded, so that no error builds up."""
        first_state = (torch.arange(hops.shape[1]) == 0).float()
        hops = torch.maximum(hops, self.least_hops[written][:, None] * first_state) * factors
        hops = hops / hops.sum(1, keepdim=True).clamp(1e-3, 1)  # However fast, each sound gets a hop.
        asked = controls[:, PAUSE_HOPS, None]
        hops = torch.where((asked > 0) & text.is_pause[:, None], (asked - 1) * first_state, hops)
        lead, tail = (positions(hops) == 0)[:, None], text.symbols[:, 2:3] == END
        hops = torch.where(lead, hops.clamp(LEAST_EDGE_HOPS + 1, EDGE_HOPS[0]) * first_state, hops)
        hops = torch.where(tail, (hops.clamp(*EDGE_HOPS) + added) * first_state, hops)
        ends = (hops.flatten().cumsum(0) + 0.5).long()
        durations = (ends - functional.pad(ends[:-1], (1, 0))).reshape_as(hops)
        return durations + (STEP_HOPS - ends[-1] % STEP_HOPS) % STEP_HOPS * (tail.float() * first_state).long()

    @staticmethod
    def _gain(text: Text, timeline: Timeline, durations: Tensor, controls: Tensor) -> Tensor:
        """Return [H * HOP]. It rises from silence and falls to it, so that nothing clicks."""
        lengths = durations.sum(1)
        until = lengths.cumsum(0)[timeline.symbols] - positions(timeline.symbols)
        depth = torch.minimum(until.float(), (lengths[timeline.symbols] - until).float())
        audible = 1 - (depth / _QUIET_AFTER_HOPS - 1).clamp(0, 1) * text.is_pause[timeline.symbols].float()
        gain = upsample(_smoothed(controls[:, LOG_GAIN].exp()[timeline.symbols] * audible, _GAIN_SMOOTHING_HOPS), HOP)
        fade = (positions(gain).float() / _FADE_SAMPLES).clamp(max=1)
        return gain * fade * fade.flip(0)

    def forward(
        self, ids: Tensor, length: Tensor, scales: Tensor, speaker: Tensor, seed: Tensor, controls: Tensor, tail: Tensor
    ) -> tuple[Tensor, Tensor]:
        model, ids = self.model, ids[0]
        speaker = speaker.float().clamp(0, len(self.calibration) - 1).long()
        text, written, origins = self._read(ids, length, speaker)
        pitch_scale, tempo, bandwidth = self.calibration[speaker][0].unbind()
        length_scale = scales[1].clamp(0.05, 20)
        controls = controls[torch.minimum((origins - 1).clamp(min=0), positions(controls)[-1])]
        lengths = length_scale * controls[:, LOG_LENGTH, None].exp()
        # Piper's runtimes have no seed, and each text should get its own noise.
        seed = seed[0] + 1009 * positions(written)[-1]
        noise = model.vocoder.source_filter.noise(seed + 2, written.shape[0], 3)

        prosody = model.prosody(text)
        hops = expected_hops(text, prosody, noise[:, :2] * scales[2] / USUAL_SCALES[2])
        # The networks never met sounds shorter than the speaker's own, so fast speech is made from their output.
        durations, final_durations = (
            self._durations(text, written, hops, tempo * factors, controls, tail.float() * length_scale)
            for factors in (lengths.clamp(min=1), _hurried(text, hops, lengths))
        )
        timeline = regulate_length(durations, durations.sum())  # type: ignore[arg-type]
        final_timeline = regulate_length(final_durations, final_durations.sum())  # type: ignore[arg-type]

        # A pause has no voice, so that its length never moves the melody around it.
        voicing = prosody.features[..., VOICING].clamp(0, 1) * (~text.is_pause[:, None]).float()
        drift = _PITCH_NOISE * noise[:, 2:] * scales[0] / USUAL_SCALES[0]
        median, deviation = model.pitch_statistics[speaker][0].unbind()
        melody = self.intonation(
            text, written, prosody.features[..., PITCH], voicing * durations, pitch_scale, deviation
        )
        deviations = _smoothed((melody + drift).flatten()[timeline.states], _PITCH_SMOOTHING_HOPS)
        levels = _restored_levels(text, prosody)
        encoded = model.acoustic(text, timeline, levels, median + deviation * deviations, deviations)

        # Only the pulses follow a shift of pitch. The networks keep to the range that they know.
        shift = _smoothed(controls[:, SEMITONES][timeline.symbols], _PITCH_SMOOTHING_HOPS) * (math.log(2) / 12)
        log_pitch = (encoded.log_pitch + shift).clamp(math.log(_LOWEST_HERTZ), math.log(_HIGHEST_HERTZ))
        drive = torch.cat([log_pitch[:, None], model.vocoder.controls(encoded, seed)], 1)
        drive = _compressed(drive, durations, final_durations, final_timeline)
        samples = model.vocoder.source_filter(drive[:, 1:], drive[:, 0], bandwidth, seed)
        samples = samples * self._gain(text, final_timeline, final_durations, controls) * (~text.is_pause).float().max()

        by_id = functional.pad(torch.zeros_like(ids), (1, 1)).scatter(0, origins, final_durations.sum(1)).float()
        # What fell to the two added ids goes to their neighbours.
        place = positions(ids)
        by_id = by_id[1:-1] + by_id[0] * (place == 0).float() + by_id[-1] * (place.flip(0) == 0).float()
        return samples.clamp(-1, 1)[None, None], by_id[None] * (HOP / DURATION_UNIT)

    @torch.no_grad()
    def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Do what a session of the saved graph does."""
        with torch.autocast("cpu", enabled=False):
            return [output.numpy() for output in self(*map(torch.from_numpy, inputs.values()))]

    def _trace(self) -> bytes:
        """Return the graph, with the weights as further inputs."""
        inputs = {
            "input": torch.tensor([Alphabet().encode("^a, b?$")]),
            "input_lengths": torch.tensor([7]),
            "scales": torch.tensor(USUAL_SCALES),
            "sid": torch.tensor([0]),
            "seed": torch.tensor([0]),
            "controls": torch.zeros(7, 4),
            "tail": torch.tensor([1]),
        }
        axes = {"input": {1: "ids"}, "controls": {0: "controlled"}, "output": {2: "samples"}, "durations": {1: "ids"}}
        traced = io.BytesIO()
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                self,
                tuple(inputs.values()),
                traced,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=["output", "durations"],
                dynamic_axes=axes,
                opset_version=_OPSET,
                export_params=False,
                keep_initializers_as_inputs=True,
                do_constant_folding=False,
                dynamo=False,  # The newer exporter cannot write so old an opset.
            )
        return _folded(traced.getvalue())

    def save(self, path: Path) -> None:
        """Write the graph, with its weight matrices in fp16. A runtime widens them as it loads."""
        import onnx

        weights = self.state_dict()
        shapes = tuple(weight.shape for weight in weights.values())
        if shapes not in _traces:
            _traces[shapes] = self._trace()
        saved = onnx.load_from_string(_traces[shapes])
        graph, matrices = saved.graph, {name for name, weight in self.named_parameters() if weight.ndim > 1}
        for item in [item for item in graph.input if item.name in weights]:
            name, values = item.name, weights[item.name].numpy()
            graph.input.remove(item)
            if name in matrices:
                graph.node.insert(0, onnx.helper.make_node("Cast", [f"{name}.half"], [name], to=onnx.TensorProto.FLOAT))
                name, values = f"{name}.half", values.astype(np.float16)
            graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        del saved.opset_import[:]  # Folding lists every domain that its runtime knows.
        saved.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
        path.write_bytes(saved.SerializeToString())
