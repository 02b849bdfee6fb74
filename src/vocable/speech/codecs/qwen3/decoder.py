"""The decoder of Qwen3-TTS's codec: codebooks, a windowed transformer, ConvNeXt upsampling and Snake convolutions.

Activations are [channels, steps]. Every layer is causal and keeps the end of its input in a `State`, so a sequence
gives the same samples in pieces as whole. Nothing in a state is changed in place, so a shallow copy forks it.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import BaseModel, Field, PositiveInt
from torch.nn import functional

from vocable.speech.codecs.mimi.seanet import Layer, State, chain
from vocable.speech.codecs.mimi.transformer import Transformer

_DILATIONS = (1, 3, 9)
_LEAST_USAGE = 1e-5


class DecoderConfig(BaseModel):
    """The fields that the weights' shapes do not give, with the makers' defaults."""

    codebook_size: PositiveInt = 2048
    num_quantizers: PositiveInt = 16
    num_hidden_layers: PositiveInt = 8
    num_attention_heads: PositiveInt = 16
    num_key_value_heads: PositiveInt = 16
    sliding_window: PositiveInt = 72
    rope_base: float = Field(10000.0, alias="rope_theta")
    norm_eps: float = Field(1e-5, alias="rms_norm_eps")
    upsampling_ratios: list[PositiveInt] = [2, 2]
    upsample_rates: list[PositiveInt] = [8, 5, 4, 3]
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    rope_scaling: None = None


def _with_history(x: torch.Tensor, state: State, key: str, steps: int) -> torch.Tensor:
    """`x` after the last `steps` of what came before it, which are zeros at the start."""
    if steps:
        x = torch.cat([state[key], x], 1) if key in state else functional.pad(x, (steps, 0))
        state[key] = x[:, -steps:].clone()
    return x


class Decoder:
    """A missing weight is a `KeyError` when it is built."""

    def __init__(self, config: DecoderConfig, weights: Mapping[str, torch.Tensor], device: torch.device) -> None:
        self._weights = {name: tensor.to(device) for name, tensor in weights.items()}
        rest = range(config.num_quantizers - 1)
        self._books = [self._book("first", 0), *(self._book("rest", number) for number in rest)]
        layers = [self._conv("pre_conv"), self._transformer("pre_transformer", config, device)]
        for stage, ratio in enumerate(config.upsampling_ratios):
            layers += [self._transposed(f"upsample.{stage}.0", ratio), self._convnext(f"upsample.{stage}.1")]
        layers.append(self._conv("decoder.0"))
        for stage, rate in enumerate(config.upsample_rates, 1):
            block = f"decoder.{stage}.block"
            layers += [self._snake(f"{block}.0"), self._transposed(f"{block}.1", rate)]
            layers += [self._residual(f"{block}.{number}", dilation) for number, dilation in enumerate(_DILATIONS, 2)]
        last = len(config.upsample_rates) + 1
        self._layers = chain(*layers, self._snake(f"decoder.{last}"), self._conv(f"decoder.{last + 1}"))
        del self._weights  # The transformer holds its own copies.

    def __call__(self, codes: torch.Tensor, state: State) -> torch.Tensor:
        """The samples of the next frames [frames, codebooks] of the sequence that `state` belongs to."""
        latents = torch.stack([book[column] for book, column in zip(self._books, codes.T, strict=False)]).sum(0)
        return self._layers(latents.T, state)[0].clamp(-1, 1)

    def _read(self, prefix: str, *names: str) -> list[torch.Tensor]:
        return [self._weights[f"{prefix}.{name}"] for name in names or ("weight", "bias")]

    def _book(self, quantizer: str, number: int) -> torch.Tensor:
        """With its quantizer's output projection applied."""
        prefix = f"quantizer.rvq_{quantizer}"
        sums, usage = self._read(f"{prefix}.vq.layers.{number}._codebook", "embedding_sum", "cluster_usage")
        return sums / usage.clamp(_LEAST_USAGE)[:, None] @ self._weights[f"{prefix}.output_proj.weight"][:, :, 0].T

    def _conv(self, name: str, dilation: int = 1) -> Layer:
        weight, bias = self._read(f"{name}.conv")

        def run(x: torch.Tensor, state: State) -> torch.Tensor:
            x = _with_history(x, state, name, (weight.shape[2] - 1) * dilation)
            return functional.conv1d(x, weight, bias, dilation=dilation, groups=len(x) // weight.shape[1])

        return run

    def _transposed(self, name: str, stride: int) -> Layer:
        weight, bias = self._read(f"{name}.conv")
        history = weight.shape[2] // stride - 1

        def run(x: torch.Tensor, state: State) -> torch.Tensor:
            x = _with_history(x, state, name, history)
            return functional.conv_transpose1d(x, weight, bias, stride, padding=history * stride)

        return run

    def _snake(self, name: str) -> Layer:
        frequency, size = (item.exp()[:, None] for item in self._read(name, "alpha", "beta"))
        gain = 1 / (size + 1e-9)
        return lambda x, _: torch.addcmul(x, (x * frequency).sin_().square_(), gain)

    def _residual(self, name: str, dilation: int) -> Layer:
        first = self._snake(f"{name}.act1"), self._conv(f"{name}.conv1", dilation)
        inner = chain(*first, self._snake(f"{name}.act2"), self._conv(f"{name}.conv2"))
        return lambda x, state: inner(x, state).add_(x)

    def _convnext(self, name: str) -> Layer:
        depthwise, [gain] = self._conv(f"{name}.dwconv"), self._read(name, "gamma")
        norm, up, down = (self._read(f"{name}.{part}") for part in ("norm", "pwconv1", "pwconv2"))

        def run(x: torch.Tensor, state: State) -> torch.Tensor:
            inner = functional.layer_norm(depthwise(x, state).T, gain.shape, norm[0], norm[1], 1e-6)
            return x + (gain * functional.linear(functional.gelu(functional.linear(inner, *up)), *down)).T

        return run

    def _transformer(self, name: str, config: DecoderConfig, device: torch.device) -> Layer:
        blocks = Transformer(config, self._weights, name, device, llama=True)
        into, out = self._read(f"{name}.input_proj"), self._read(f"{name}.output_proj")
        [gain] = self._read(name, "norm.weight")

        def run(x: torch.Tensor, state: State) -> torch.Tensor:
            hidden = blocks(functional.linear(x.T, *into), state)
            return functional.linear(functional.rms_norm(hidden, gain.shape, gain, config.norm_eps), *out).T

        return run
