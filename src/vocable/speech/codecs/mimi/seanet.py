"""Mimi's convolutional halves (SEANet), as matrix products over activations [steps, channels].

Every convolution is causal, and keeps the end of its input in a `State`. A sequence therefore gives the same result
in pieces as whole, which serves streaming, bounds memory, and lets the layers work on blocks that fit the cache.

Activations are held multiplied by log2(e). ELU then needs only `exp2`, which takes a quarter of the time of `expm1`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from vocable.speech.codecs.mimi.checkpoint import Architecture, Weights
from vocable.speech.codecs.mimi.linear import Linear
from vocable.speech.codecs.mimi.winograd import TILE, Winograd

State = dict[object, Any]
"""What each layer remembers of one sequence. A sequence starts with an empty one."""
Layer = Callable[[torch.Tensor, State], torch.Tensor]

_LOG2_E = math.log2(math.e)
_ZERO, _ELU_FLOOR = torch.tensor(0.0), torch.tensor(-_LOG2_E)
_BLOCK_VALUES = 2**18
"""Activations in a block, which the next layer should still find in the cache."""
_LEAST_BLOCK_STEPS = 1024
"""With fewer, the time goes to reading weights."""
_LEAST_WINOGRAD_STEPS, _LEAST_WINOGRAD_CHANNELS = 256, 64
"""Below these, its transforms cost more than it saves."""


def _elu(x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """ELU is the lesser of max(x, 0) and exp(x) - 1."""
    if not x.is_cpu:
        return out.copy_(functional.celu(x, _LOG2_E))
    torch.add(_ELU_FLOOR, torch.exp2(x, out=out), alpha=_LOG2_E, out=out)
    return torch.clamp(x, _ZERO, out, out=out)


class _Conv:
    """Output step t is `bias` plus the sum over k of input step `t - len(taps) + 1 + k` times `taps[k]`.

    A strided convolution is this with the steps of a stride side by side in the input, and a transposed one has them
    side by side in the output. `channels` is the width of one step of the output.
    """

    def __init__(
        self, taps: torch.Tensor, bias: torch.Tensor, channels: int, elu: bool, linear: type[Linear] | None = None
    ) -> None:
        """`linear` is for the layers at the slowest rates, whose steps are too few for Winograd's method to pay."""
        self._bias, self._channels, self._elu = bias, channels, elu
        self._history, self._inputs = len(taps) - 1, taps.shape[1]
        self._prepare(taps, linear)

    def _prepare(self, taps: torch.Tensor, linear: type[Linear] | None) -> None:
        self._taps = [(linear or Linear)(tap) for tap in taps]
        pays = taps.is_cpu and len(taps) in (2, 3) and min(taps.shape[1:]) >= _LEAST_WINOGRAD_CHANNELS and not linear
        self._winograd = Winograd(taps, self._bias) if pays else None

    def __call__(self, x: torch.Tensor, state: State) -> torch.Tensor:
        x = x.reshape(-1, self._inputs)
        start, end = self._history, self._history + len(x)
        padded = x.new_empty(end + -len(x) % TILE, self._inputs)
        padded[:start], padded[end:] = state.get(self, 0.0), 0.0
        if self._elu:
            _elu(x, padded[start:end])
        else:
            padded[start:end] = x
        state[self] = padded[len(x) : end].clone()
        return self._convolve(padded, len(x)).view(-1, self._channels)

    def _convolve(self, x: torch.Tensor, steps: int) -> torch.Tensor:
        if self._winograd and steps >= _LEAST_WINOGRAD_STEPS:
            return self._winograd(x)[:steps]
        out = x.new_empty(steps, len(self._bias))
        for k, tap in enumerate(self._taps):
            tap(x[k : k + steps], out if k else self._bias, out)
        return out


class _FromWaveform(_Conv):
    """With one input channel, all taps make one product."""

    def _prepare(self, taps: torch.Tensor, linear: type[Linear] | None) -> None:
        self._kernel = Linear(taps[:, 0])

    def _convolve(self, x: torch.Tensor, steps: int) -> torch.Tensor:
        return self._kernel(x[: self._history + steps, 0].unfold(0, steps, 1).contiguous().T, self._bias)


class _ToWaveform(_Conv):
    """With one output channel, all taps make one product, whose rows are then shifted and added."""

    def _prepare(self, taps: torch.Tensor, linear: type[Linear] | None) -> None:
        self._kernel = taps[:, :, 0].contiguous()

    def _convolve(self, x: torch.Tensor, steps: int) -> torch.Tensor:
        return sum((row[k : k + steps] for k, row in enumerate(self._kernel @ x.T)), self._bias)


class _Residual:
    """Adds to its input in place."""

    def __init__(self, first: _Conv, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self._first, self._second, self._bias = first, Linear(weight), bias

    def __call__(self, x: torch.Tensor, state: State) -> torch.Tensor:
        hidden = self._first(x, state)
        return self._second(_elu(hidden, torch.empty_like(hidden)), x.add_(self._bias), x)


def chain(*layers: Layer, block_steps: int | None = None) -> Layer:
    """The layers in turn. On a CPU, all of them see one block of the input before any sees the next."""

    def run(x: torch.Tensor, state: State) -> torch.Tensor:
        outputs = []
        for block in x.split(block_steps) if block_steps and x.is_cpu else [x]:
            for layer in layers:
                block = layer(block, state)
            outputs.append(block)
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    return run


class _Builder:
    """Layers from the weights of `half`, by their published numbers."""

    def __init__(self, weights: Weights, half: str, device: torch.device) -> None:
        self._weights, self._half, self._device = weights, half, device

    def read(self, number: int | str) -> tuple[torch.Tensor, torch.Tensor]:
        weight, bias = (self._weights[f"{self._half}.layers.{number}.conv.{part}"] for part in ("weight", "bias"))
        return weight.to(self._device, torch.float32), bias.to(self._device, torch.float32) * _LOG2_E

    def entry(self, kind: type[_Conv]) -> _Conv:
        weight, bias = self.read(0)
        return kind(weight.permute(2, 1, 0).contiguous() * _LOG2_E, bias, len(bias), elu=False)

    def exit(self, number: int, kind: type[_Conv], linear: type[Linear] | None = None) -> _Conv:
        weight, bias = self.read(number)
        return kind(weight.permute(2, 1, 0).contiguous() / _LOG2_E, bias / _LOG2_E, len(bias), elu=True, linear=linear)

    def residual(self, number: int) -> _Residual:
        weight, bias = self.read(f"{number}.block.1")
        first = _Conv(weight.permute(2, 1, 0).contiguous(), bias, len(bias), elu=True)
        weight, bias = self.read(f"{number}.block.3")
        return _Residual(first, weight[:, :, 0].T, bias)

    def strided(self, number: int, linear: type[Linear] | None = None) -> _Conv:
        weight, bias = self.read(number)  # [outputs, inputs, 2 * stride]
        return _Conv(weight.permute(2, 1, 0).reshape(2, -1, len(bias)), bias, len(bias), elu=True, linear=linear)

    def transposed(self, number: int, linear: type[Linear] | None = None) -> _Conv:
        weight, bias = self.read(number)  # [inputs, outputs, 2 * stride]
        taps = torch.stack([half.mT for half in reversed(weight.chunk(2, 2))])
        return _Conv(taps.flatten(2), bias.repeat(taps.shape[2]), len(bias), elu=True, linear=linear)


def _block_steps(stride: int, channels: int) -> int:
    """Steps in a block, on the slow side of a stage that has `channels` on its fast side."""
    return max(_BLOCK_VALUES // (stride * channels) // TILE * TILE, _LEAST_BLOCK_STEPS)


def encoder_layers(
    config: Architecture, weights: Weights, device: torch.device, linear: type[Linear]
) -> tuple[Layer, Layer]:
    """From samples [steps, 1] to the transformer's input, cut in two before the last stage."""
    build = _Builder(weights, "encoder", device)
    *strides, _ = reversed(config.upsampling_ratios)
    early: Layer = build.entry(_FromWaveform)
    for stage, stride in enumerate(strides):
        samples = _block_steps(stride, config.num_filters << stage) * math.prod(strides[: stage + 1])
        early = chain(early, build.residual(3 * stage + 1), build.strided(3 * stage + 3), block_steps=samples)
    number = 3 * len(strides)
    return early, chain(
        build.residual(number + 1), build.strided(number + 3, linear), build.exit(number + 5, _Conv, linear)
    )


def encoder_reach(config: Architecture) -> tuple[int, int]:
    """Return the reach of the early layers.

    That is the samples before its own that an output step depends on, and the samples in a step.
    """
    reach, hop = config.kernel_size - 1, 1
    for stride in reversed(config.upsampling_ratios[1:]):
        reach += (config.residual_kernel_size - 1 + stride) * hop
        hop *= stride
    return reach, hop


def decoder_layers(config: Architecture, weights: Weights, device: torch.device) -> tuple[Layer, Layer]:
    """From the transformer's output to samples [steps, 1], cut in two after the first upsampling."""
    build = _Builder(weights, "decoder", device)
    _, *strides = config.upsampling_ratios
    late: Layer = build.exit(3 * len(strides) + 5, _ToWaveform)
    for depth, stride in enumerate(reversed(strides)):
        number = 3 * (len(strides) - depth) + 2
        steps = _block_steps(stride, config.num_filters << depth)
        late = chain(build.transposed(number), build.residual(number + 1), late, block_steps=steps)
    return chain(build.entry(_Conv), build.transposed(2, Linear)), chain(build.residual(3), late)


def decoder_reach(config: Architecture) -> int:
    """Return how many earlier input steps of the late layers a sample depends on."""
    reach = config.last_kernel_size - 1
    for stride in reversed(config.upsampling_ratios[1:]):
        reach = math.ceil((reach + config.residual_kernel_size - 1) / stride) + 1
    return reach + config.residual_kernel_size - 1
