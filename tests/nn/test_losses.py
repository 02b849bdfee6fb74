import pytest
import torch
from torch.nn import functional

from vocable.nn.losses import Head, chunked_cross_entropy, score_chunk

POSITIONS, IDS, WIDTH = 23, 37, 8


def problem():
    torch.manual_seed(0)
    hidden, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((POSITIONS, WIDTH), (IDS, WIDTH), IDS))
    return hidden, weight, bias, torch.randint(IDS, (POSITIONS,)), torch.rand(POSITIONS).round(decimals=1)


@pytest.mark.parametrize("alignment", [1, 16])
@pytest.mark.parametrize("softcap", [None, 3.0])
@pytest.mark.parametrize("frozen", [0, 20])
@pytest.mark.parametrize("compiled_form", [False, True])
def test_loss_and_gradients_equal_plain_cross_entropy(alignment, softcap, frozen, compiled_form, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: compiled_form)
    hidden, weight, bias, labels, weights = problem()
    logits = 0.5 * (hidden @ weight.T + bias)
    plain = functional.cross_entropy(
        softcap * (logits / softcap).tanh() if softcap else logits, labels, reduction="none"
    )
    expected = list(torch.autograd.grad(3 * plain @ weights, [hidden, weight, bias]))
    expected[1] = expected[1][frozen:]

    trained = weight[frozen:].detach().requires_grad_()
    stale = torch.cat([weight[:frozen].detach(), torch.zeros_like(trained)])
    head = Head(stale, bias, 0.5, softcap, trained) if frozen else Head(trained, bias, 0.5, softcap)
    total, losses = chunked_cross_entropy(hidden, head, labels, weights, chunk=5, alignment=alignment)
    torch.testing.assert_close([total, losses], [plain @ weights, plain])
    torch.testing.assert_close(list(torch.autograd.grad(3 * total, [hidden, trained, bias])), expected)


def test_autocast_gives_close_gradients_in_the_weights_own_type():
    hidden, weight, _, labels, weights = problem()
    exact = torch.autograd.grad(chunked_cross_entropy(hidden, Head(weight), labels, weights)[0], [hidden, weight])
    with torch.autocast("cpu", torch.bfloat16):
        total, _ = chunked_cross_entropy(hidden, Head(weight), labels, weights, chunk=8)
    torch.testing.assert_close(torch.autograd.grad(total, [hidden, weight]), exact, atol=0.1, rtol=0.05)


def test_no_logits_outlive_their_chunk():
    hidden, weight, _, labels, weights = problem()
    scored, kept = [], []

    def score(states, *rest):
        scored.append(len(states))
        return score_chunk(states, *rest)

    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tuple(tensor.shape)), lambda _: None):
        chunked_cross_entropy(hidden, Head(weight), labels, weights, chunk=10, score=score)
    assert scored == [10, 10, 3]
    assert kept == [(POSITIONS, WIDTH), (IDS, WIDTH)]


def test_a_batch_without_targets_gives_zero_gradients():
    hidden, weight, _, labels, weights = problem()
    chunked_cross_entropy(hidden[:0], Head(weight), labels[:0], weights[:0])[0].backward()
    assert not weight.grad.any() and not hidden.grad.any()
