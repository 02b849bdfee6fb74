"""Mimi's transformer: causal, with rotary positions and a sliding window, whose KV cache holds only that window.

The decoder of Qwen3-TTS's codec has it too, with Llama's norms and feed-forward layers.
"""

from typing import Protocol

import torch
from torch.nn import functional

from vocable.speech.codecs.mimi.checkpoint import Weights
from vocable.speech.codecs.mimi.linear import Linear
from vocable.speech.codecs.mimi.seanet import State


class _Config(Protocol):
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    sliding_window: int
    norm_eps: float

    @property
    def rope_base(self) -> float: ...


class _Block:
    def __init__(
        self, config: _Config, weights: Weights, prefix: str, device: torch.device, linear: type[Linear], llama: bool
    ) -> None:
        def read(name: str) -> torch.Tensor:
            return weights[f"{prefix}.{name}"].to(device, torch.float32)

        def in_pairs(weight: torch.Tensor) -> torch.Tensor:
            """Puts the two channels that rotate together side by side, to be read as one complex number."""
            return weight.unflatten(0, (-1, 2, self.head_size // 2)).transpose(1, 2).flatten(0, 2)

        self._config, self._llama = config, llama
        self._norms = [
            (read(f"{norm}_layernorm.weight"), None if llama else read(f"{norm}_layernorm.bias"))
            for norm in ("input", "post_attention")
        ]
        query, key, value, output = (read(f"self_attn.{name}_proj.weight") for name in "qkvo")
        self.head_size = len(query) // config.num_attention_heads
        self._qkv = linear(torch.cat([in_pairs(query), in_pairs(key), value]).T)
        self._output = linear(output.T * read("self_attn_layer_scale.scale"))
        up, down = (("gate_proj", "up_proj"), "down_proj") if llama else (("fc1",), "fc2")
        self._up = linear(torch.cat([read(f"mlp.{name}.weight") for name in up]).T)
        self._down = linear(read(f"mlp.{down}.weight").T * read("mlp_layer_scale.scale"))

    def _norm(self, x: torch.Tensor, number: int) -> torch.Tensor:
        gain, bias = self._norms[number]
        if self._llama:
            return functional.rms_norm(x, gain.shape, gain, self._config.norm_eps)
        return functional.layer_norm(x, gain.shape, gain, bias, self._config.norm_eps)

    def _activation(self, x: torch.Tensor) -> torch.Tensor:
        if self._llama:
            gate, up = x.chunk(2, 1)
            return functional.silu(gate) * up
        return functional.gelu(x)

    def __call__(self, x: torch.Tensor, state: State, rotation: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        heads, kv_heads = self._config.num_attention_heads, self._config.num_key_value_heads
        qkv = self._qkv(self._norm(x, 0)).view(len(x), heads + 2 * kv_heads, -1)
        torch.view_as_complex(qkv[:, : heads + kv_heads].unflatten(2, (-1, 2))).mul_(rotation)
        query, cache = qkv.transpose(0, 1)[None].split([heads, 2 * kv_heads], 1)  # [1, heads, steps, head size]
        if self in state:
            cache = torch.cat([state[self], cache], 2)
        state[self] = cache[:, :, max(0, cache.shape[2] - self._config.sliding_window + 1) :]
        key, value = cache.chunk(2, 1)
        attended = functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=heads != kv_heads)
        x = self._output(attended[0].transpose(0, 1).flatten(1), x)
        return self._down(self._activation(self._up(self._norm(x, 1))), x, x)


class Transformer:
    """A `Layer` over [steps, width]. With `llama`, it has RMSNorm and SwiGLU in place of LayerNorm and GELU."""

    def __init__(
        self,
        config: _Config,
        weights: Weights,
        name: str,
        device: torch.device,
        linear: type[Linear] = Linear,
        llama: bool = False,
    ) -> None:
        self._window = config.sliding_window
        prefixes = (f"{name}.layers.{number}" for number in range(config.num_hidden_layers))
        self._blocks = [_Block(config, weights, prefix, device, linear, llama) for prefix in prefixes]
        head_size = self._blocks[0].head_size
        exponents = torch.arange(0, head_size, 2) / head_size
        self._frequencies = (1 / config.rope_base**exponents).to(device)

    def __call__(self, x: torch.Tensor, state: State) -> torch.Tensor:
        start = state.get(self, 0)
        end = state[self] = start + len(x)
        seen = torch.arange(max(0, start - self._window + 1), end, device=x.device)
        positions = seen[-len(x) :, None]
        mask = torch.where((seen <= positions) & (seen > positions - self._window), 0.0, -torch.inf)
        angles = (positions * self._frequencies)[:, None]
        rotation = torch.complex(angles.cos(), angles.sin())
        for block in self._blocks:
            x = block(x, state, rotation, mask)
        return x
