from itertools import pairwise

import pytest
import torch

from vocable.nn import attention
from vocable.nn.cache import KeyValueCache
from vocable.nn.packing import Packing

LENGTHS = [150, 3, 1, 60, 70, 9]


def plain_attention(query, key, value, causal=True, window=None):
    """One sequence [1, heads, length, width], from the definition."""
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    distance = torch.arange(query.shape[2])[:, None] - torch.arange(query.shape[2])
    hidden = (distance < 0) & causal | (distance.abs() >= (window or 10**6))
    scores = (query @ key.transpose(2, 3) * 0.3).masked_fill(hidden, -torch.inf)
    return (scores.softmax(-1) @ value).transpose(1, 2)


def plain_varlen(query, key, value, bounds, _, longest, __, *, scale, window_size, enable_gqa=False):
    """Stands in for the CUDA kernel, and holds its caller to that kernel's rules."""
    assert bounds.dtype == torch.int32 and bounds[-1] == len(query) and bounds.diff().max() <= longest and scale == 0.3
    assert enable_gqa == attention._VARLEN_HAS_GQA
    window = window_size[0] + 1 or None
    parts = [[item[a:b].transpose(0, 1)[None] for item in (query, key, value)] for a, b in pairwise(bounds.tolist())]
    return torch.cat([plain_attention(*part, window_size[1] == 0, window)[0] for part in parts])


def random_inputs(size):
    torch.manual_seed(0)
    return [torch.randn(1, heads, size, 8, requires_grad=True) for heads in (4, 2, 2)]


@pytest.mark.parametrize("kernel", ["portable", "varlen", "varlen 2.11", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("causal", "window", "size"), [(True, None, None), (True, 5, 700), (False, None, 700), (False, 5, None)]
)
def test_packed_sequences_equal_separate_ones_with_their_gradients(monkeypatch, kernel, causal, window, size):
    if kernel.startswith("varlen"):
        monkeypatch.setattr(attention, "_has_varlen_kernel", lambda *_: True)
        monkeypatch.setattr(attention, "_VARLEN_HAS_GQA", kernel == "varlen")
        monkeypatch.setattr(attention, "varlen_attn", plain_varlen)
    packing = Packing.of(LENGTHS, size, 200)
    inputs, real = random_inputs(packing.size), sum(LENGTHS)
    given = [item.to("cuda", torch.bfloat16) for item in inputs] if kernel == "cuda" else inputs
    options = {"packing": packing.to(given[0].device), "bidirectional": not causal, "sliding_window": window}
    ours = attention.attend(None, *given, scaling=0.3, **options)[0][:, :real].float().cpu()
    parts = zip(*(item[:, :, :real].split(LENGTHS, 2) for item in inputs), strict=True)
    expected = torch.cat([plain_attention(*part, causal, window) for part in parts], 1)
    tolerance = dict.fromkeys(("rtol", "atol"), 0.1 if kernel == "cuda" else 1e-4)
    torch.testing.assert_close(ours, expected, **tolerance)
    gradients = [torch.autograd.grad(output.square().sum(), inputs) for output in (ours, expected)]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize("padding", [0, 2])
def test_cached_attention_equals_a_full_pass(window, padding):
    inputs, cache, outputs = random_inputs(12), KeyValueCache(12, [padding], torch.device("cpu")), []
    with torch.no_grad():
        for part in zip(*(item.split([5, 1, 4, 1, 1], 2) for item in inputs), strict=True):
            positions = cache.advance(part[0].shape[2])
            outputs.append(attention.attend(None, *part, scaling=0.3, kv_cache=cache, sliding_window=window)[0])
    assert positions.tolist() == [[11 - padding]]
    expected = plain_attention(*(item[:, :, padding:] for item in inputs), window=window)
    torch.testing.assert_close(torch.cat(outputs, 1)[:, padding:], expected)


@pytest.mark.parametrize("lengths", [None, [20, 12]])
@pytest.mark.parametrize(("causal", "window"), [(True, None), (True, 5), (False, None)])
def test_dropout_zeroes_some_attention_weights_and_scales_up_the_others(lengths, causal, window):
    query, key, _ = random_inputs(32)
    inputs = query, key, torch.eye(32).expand(1, 2, 32, 32)  # So the output is the weights themselves.
    options = {"packing": lengths and Packing.of(lengths), "bidirectional": not causal, "sliding_window": window}
    ours = attention.attend(None, *inputs, scaling=0.3, dropout=0.25, **options)[0]
    parts = zip(*(item.split(lengths or 32, 2) for item in inputs), strict=True)
    weights = torch.cat([plain_attention(*part, causal, window) for part in parts], 1)
    torch.testing.assert_close(ours, weights * (ours != 0) / 0.75)
    assert (ours[weights > 0] == 0).float().mean() == pytest.approx(0.25, abs=0.05)
