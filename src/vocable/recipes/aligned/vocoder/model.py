"""The networks: a prosody predictor, a FastPitch-like acoustic model, and the vocoder that drives the filters.

Shapes: S symbols, K states of a symbol (the aligner's), H hops, B crops. Rows lie end to end, and masks blank the gaps.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vocable.corpus.aligner.features import MEL_BANDS
from vocable.corpus.aligner.hmm import STATES
from vocable.engine.stage import Model
from vocable.nn.dropout import drop
from vocable.recipes.aligned.config import VocoderArchitecture
from vocable.recipes.aligned.layers import ConvNeXt, ConvNeXtBlock
from vocable.recipes.aligned.pitch import ENERGY, MEL, PITCH, VOICING
from vocable.recipes.aligned.vocoder.critics import Critics
from vocable.recipes.aligned.vocoder.sequences import (
    PLACE_FEATURES,
    TIMING_FEATURES,
    Text,
    Timeline,
    describe,
    id_kinds,
    regulate_length,
)
from vocable.recipes.aligned.vocoder.source_filter import CONTROLS, HOP, SourceFilter, constant, control_priors, table
from vocable.text.symbols import Alphabet

TERMS = {
    "spectral_loss": 1.0,
    "mel_loss": 0.5,
    "duration_loss": 1.0,
    "pause_loss": 1.0,
    "pitch_loss": 1.0,
    "energy_loss": 1.0,
    "adversarial_loss": 0.3,
    "critic_loss": 0.3,
}
STEP_HOPS = 4
"""The decoder takes a step for each so many hops."""
LEAST_PAUSE_HOPS = 3
"""A shorter silence between two words counts as no pause."""
MOST_DEVIATIONS = 3
"""Pitch that is further from the speaker's median, such as creak, is predicted as this far."""

_F0_BINS, _LOWEST_HERTZ, _HIGHEST_HERTZ = 32, 55, 550
_NOISE_INPUTS = 8
_CROP_EDGE = 2 * HOP
"""Samples at each end of a crop that are not judged, as the vocoder had no context there."""
_PROSODY_DECAY = 0.5
"""Weight decay. With less, the predictor learns each sentence by heart."""
_CRITIC_LR_SCALE = 0.5
_ADAPTED_PROSODY_LR_SCALE, _ADAPTED_SPEAKER_LR_SCALE = 0.25, 3.0
_PAUSE_POWER, _PAUSE_WEIGHT = 8e-8, 0.2
"""A voice from a noisy room gets pauses of about -71 dBFS. Digital silence would sound like a noise gate."""


class Prosody(NamedTuple):
    log_hops: Tensor
    """[S, K]: the log of each state's expected length. That of a pause, if there is one, is in its first state."""
    pause_logits: Tensor
    """[S]: whether there is a pause at all. The mean of a pause and none would be neither."""
    features: Tensor
    """[S, K, 3]: pitch in deviations from the speaker's median, voicing and energy."""


class _Embedding(nn.Module):
    """A symbol is the sum of its code points, its place and its speaker."""

    def __init__(self, shapes: VocoderArchitecture, width: int) -> None:
        super().__init__()
        self.points = nn.Embedding(len(shapes.alphabet), width)
        self.speakers = nn.Embedding(shapes.speakers, width)
        self.places = nn.Linear(PLACE_FEATURES, width)
        nn.init.normal_(self.points.weight, std=0.6)
        nn.init.normal_(self.speakers.weight, std=0.3)

    def forward(self, text: Text) -> Tensor:
        points = self.points(text.symbols) * (text.symbols > 0)[..., None]
        return points.sum(1) + self.speakers(text.speakers) + 2 * self.places(text.places.to(points.dtype))


class ProsodyPredictor(nn.Module):
    """A small network of its own: from the acoustic model's states it would learn each sentence by heart."""

    def __init__(self, shapes: VocoderArchitecture, dropout: float) -> None:
        super().__init__()
        width, self._states, self._dropout = round(0.4 * shapes.width), STATES[shapes.units], dropout
        self.embedding = _Embedding(shapes, width)
        self.next_mark = nn.Embedding(len(shapes.alphabet), width)
        self.stack = ConvNeXt(4, width, 7, 2 * dropout)
        self.head = nn.Linear(width, 4 * self._states + 1)
        nn.init.zeros_(self.next_mark.weight)
        nn.init.normal_(self.head.weight, std=0.1 / width**0.5)

    def forward(self, text: Text) -> Prosody:
        inputs = drop(self.embedding(text) + self.next_mark(text.next_mark), self._dropout, self.training)
        outputs = self.head(self.stack(inputs, text.mask.to(inputs.dtype))).float()
        log_hops, pause_logits, features = outputs.split([self._states, 1, 3 * self._states], 1)
        return Prosody(log_hops + 1, pause_logits[:, 0], features.reshape(-1, self._states, 3))


class Encoded(NamedTuple):
    """What the vocoder reads. In training each has an axis of crops first."""

    steps: Tensor
    """[H / STEP_HOPS, width]: the decoder's states."""
    hops: Tensor
    """[H, hop_width]: the decoder's inputs, whose edges are sharp."""
    levels: Tensor
    """[H, 2]: voicing and energy."""
    log_pitch: Tensor
    """[H]"""


class AcousticModel(nn.Module):
    def __init__(self, shapes: VocoderArchitecture, dropout: float) -> None:
        super().__init__()
        width, self.hop_width = shapes.width, round(0.6 * shapes.width)
        self.embedding = _Embedding(shapes, width)
        self.encoder = ConvNeXt(shapes.encoder_layers, width, 5, 4 / 3 * dropout)
        self.states = nn.Linear(width, STATES[shapes.units] * self.hop_width)
        self.speakers = nn.Embedding(shapes.speakers, self.hop_width)
        self.conditions = nn.Linear(TIMING_FEATURES + 3 + _F0_BINS, self.hop_width)
        self.decoder_input = nn.Linear(STEP_HOPS * self.hop_width, width)
        self.decoder = ConvNeXt(shapes.decoder_layers, width, 5, 2 / 3 * dropout)
        self.f0_bins = constant(np.linspace(math.log(_LOWEST_HERTZ), math.log(_HIGHEST_HERTZ), _F0_BINS))
        nn.init.normal_(self.speakers.weight, std=0.3)

    def forward(self, text: Text, timeline: Timeline, levels: Tensor, log_pitch: Tensor, deviations: Tensor) -> Encoded:
        """`levels` is [S * K, 2]. `deviations` [H] is the pitch again, relative to the speaker's."""
        inputs = self.embedding(text)
        states = self.states(self.encoder(inputs, text.mask.to(inputs.dtype))).reshape(-1, self.hop_width)
        spacing = math.log(_HIGHEST_HERTZ / _LOWEST_HERTZ) / (_F0_BINS - 1)
        f0_embedding = (-((log_pitch[:, None] - self.f0_bins) / spacing).square().clamp(max=30)).exp()
        levels, mask = levels[timeline.states], text.mask[timeline.symbols].to(inputs.dtype)
        conditions = torch.cat([timeline.timing, levels, deviations[:, None].clamp(-4, 4) / 2, f0_embedding], 1)
        hops = states.index_select(0, timeline.states) + self.speakers(text.speakers[timeline.symbols])
        hops = (hops + 2 * self.conditions(conditions.to(inputs.dtype))) * mask
        steps = self.decoder(self.decoder_input(hops.reshape(-1, STEP_HOPS * self.hop_width)), mask[::STEP_HOPS])
        return Encoded(steps, hops, levels, log_pitch)


class Vocoder(nn.Module):
    def __init__(self, shapes: VocoderArchitecture, hop_width: int) -> None:
        super().__init__()
        self._width = shapes.width
        self.steps = nn.Linear(shapes.width, STEP_HOPS * self._width)
        self.hops = nn.Linear(hop_width + _NOISE_INPUTS, self._width)
        self.stack = ConvNeXt(shapes.vocoder_layers, self._width, 7, 0)
        self.head = nn.Linear(self._width, sum(CONTROLS))
        self.priors = constant(control_priors())
        self.source_filter = SourceFilter()
        nn.init.normal_(self.head.weight, std=0.1 / self._width**0.5)
        nn.init.zeros_(self.head.bias)

    def controls(self, encoded: Encoded, seed: Tensor) -> Tensor:
        """Return what drives the filters, [..., H, sum(CONTROLS)], in fp32."""
        noise = self.source_filter.noise(seed + 1, encoded.hops.shape[-2], _NOISE_INPUTS) / 2
        states = self.hops(torch.cat([encoded.hops, noise.to(encoded.hops.dtype)], -1))
        controls = self.head(self.stack(states + self.steps(encoded.steps).reshape_as(states)))
        with torch.autocast(controls.device.type, enabled=False):
            return controls.float() + self.priors[0] + encoded.levels @ self.priors[1:]

    def forward(self, encoded: Encoded, bandwidth: Tensor, seed: Tensor) -> Tensor:
        """Return the samples, [..., H * HOP]."""
        controls = self.controls(encoded, seed)
        with torch.autocast(controls.device.type, enabled=False):
            return self.source_filter(controls, encoded.log_pitch, bandwidth, seed)


class VocoderModel(Model):
    pitch_statistics: Tensor
    """[speakers, 2]: the median and the deviation of log pitch."""

    def __init__(self, shapes: VocoderArchitecture, dropout: float = 0.0, plasticity: float | None = None) -> None:
        """One that starts from a base has a `plasticity`, from 0 to 1: how far it may move from there."""
        super().__init__()
        self.architecture = shapes
        self._plasticity = plasticity
        self.prosody = ProsodyPredictor(shapes, dropout)
        self.acoustic = AcousticModel(shapes, dropout)
        self.vocoder = Vocoder(shapes, self.acoustic.hop_width)
        self.mel_head = nn.Linear(shapes.width, STEP_HOPS // 2 * MEL_BANDS)
        self.critics = Critics(round(0.3 * shapes.width))
        self.kinds = table(id_kinds(Alphabet(shapes.alphabet), shapes.units))
        self.register_buffer("pitch_statistics", torch.ones(shapes.speakers, 2))

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.modules() if isinstance(module, ConvNeXtBlock)]

    def _lr_scale(self, name: str) -> float:
        """With little speech a model keeps most of what its base knew, above all in the layers that read the text."""
        if name.startswith("critics."):
            return _CRITIC_LR_SCALE
        if self._plasticity is None:
            return 1.0
        if name.endswith("speakers.weight"):
            return _ADAPTED_SPEAKER_LR_SCALE
        if name.startswith("prosody."):
            return _ADAPTED_PROSODY_LR_SCALE
        if name.startswith(("acoustic.embedding.", "acoustic.encoder.", "acoustic.states.")):
            return self._plasticity
        return 1.0 if name.endswith("bias") else self._plasticity**0.5

    def parameter_groups(self) -> list[dict]:
        groups: dict[tuple[float, ...], dict] = {}
        for name, weight in self.named_parameters():
            options = {"lr_scale": self._lr_scale(name)}
            if weight.ndim <= 1:
                options["weight_decay"] = 0.0
            elif name.startswith("prosody.") and self._plasticity is None:
                options["weight_decay"] = _PROSODY_DECAY
            groups.setdefault(tuple(options.values()), {**options, "params": []})["params"].append(weight)
        return list(groups.values())

    def deviations(self, log_pitch: Tensor, speakers: Tensor) -> Tensor:
        statistics = self.pitch_statistics[speakers]
        return (log_pitch - statistics[:, 0]) / statistics[:, 1]

    def targets(self, text: Text, timeline: Timeline, durations: Tensor, features: Tensor) -> Tensor:
        """Return what `Prosody.features` should be: each state's means of a recording's `features`."""
        pitch = self.deviations(features[:, PITCH], text.speakers[timeline.symbols])
        hops = torch.stack(
            [pitch.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS), features[:, VOICING], features[:, ENERGY]], 1
        )
        sums = hops.new_zeros(durations.numel(), 3).index_add(0, timeline.states, hops)
        return sums.view(*durations.shape, 3) / durations.clamp(min=1)[..., None]

    def forward(
        self,
        symbols: Tensor,
        speakers: Tensor,
        durations: Tensor,
        features: Tensor,
        predicted_levels: Tensor,
        crops: Tensor,
        waveforms: Tensor,
        room_noise: Tensor,
        silent: Tensor,
        bandwidths: Tensor,
        seeds: Tensor,
        adversarial_share: Tensor,
    ) -> dict[str, Tensor]:
        """The vocoder runs only on the `crops` [B, hops], of which `waveforms` are the recordings.

        Where `predicted_levels` [S] is set, the decoder gets the predicted voicing and energy, as it will when it
        speaks (scheduled sampling). The pitch is always the recording's, so that the harmonics meet.
        """
        text, timeline = describe(symbols, speakers, self.kinds), regulate_length(durations, len(features))
        prosody, targets = self.prosody(text), self.targets(text, timeline, durations, features)
        levels = torch.where(predicted_levels[:, None, None] > 0, prosody.features.detach(), targets)[..., VOICING:]
        deviations = self.deviations(features[:, PITCH], speakers[timeline.symbols])
        encoded = self.acoustic(text, timeline, levels.flatten(0, 1), features[:, PITCH], deviations)

        def cropped(values: Tensor, places: Tensor) -> Tensor:
            return values.index_select(0, places.flatten()).unflatten(0, places.shape)

        steps = cropped(encoded.steps, crops[:, ::STEP_HOPS] // STEP_HOPS)
        made = self.vocoder(Encoded(steps, *(cropped(values, crops) for values in encoded[1:])), bandwidths, seeds)
        judged = slice(_CROP_EDGE, -_CROP_EDGE)
        terms = self.critics((made + room_noise)[:, judged], waveforms[:, judged], bandwidths)
        # The room's noise would hide any that the voice made in a pause.
        hidden = (made.unflatten(1, (-1, HOP)).square().mean(2) / _PAUSE_POWER + 1e-3).log().abs() * silent
        terms["spectral_loss"] = terms["spectral_loss"] + _PAUSE_WEIGHT * hidden.mean(1).sum()
        terms["adversarial_loss"] = terms["adversarial_loss"] * adversarial_share
        mel_errors = self.mel_head(encoded.steps).view(-1, MEL_BANDS) - features[:, MEL].unflatten(0, (-1, 2)).mean(1)
        terms["mel_loss"] = (mel_errors.float().abs().mean(1, keepdim=True) * text.mask[timeline.symbols[::2]]).sum()
        return terms | _prosody_losses(text, prosody, durations, targets)


def _prosody_losses(text: Text, prosody: Prosody, durations: Tensor, targets: Tensor) -> dict[str, Tensor]:
    hops = durations * text.mask
    lasts, pauses = hops > 0, (hops[:, 0] >= LEAST_PAUSE_HOPS).float()
    log_ratio = hops.clamp(min=1).log() - prosody.log_hops
    pause_errors = functional.binary_cross_entropy_with_logits(prosody.pause_logits, pauses, reduction="none")
    pitch_errors = functional.smooth_l1_loss(prosody.features[..., PITCH], targets[..., PITCH], reduction="none")
    return {
        # The gamma deviance: its minimum is at the mean length, where that of squared logs would speak too fast.
        "duration_loss": ((log_ratio.exp() - log_ratio - 1) * lasts).sum(),
        "pause_loss": (pause_errors * text.is_pause).sum(),
        "pitch_loss": (pitch_errors * (hops / 3).sqrt() * (0.1 + targets[..., VOICING])).sum(),
        "energy_loss": ((prosody.features - targets)[..., VOICING:].square().sum(-1) * lasts).sum(),
    }
