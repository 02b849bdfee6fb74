import pytest
import torch

from vocable.nn.config import SamplingConfig
from vocable.nn.sampling import sample

SHARES = torch.tensor([0.1, 0.5, 0.0, 0.25, 0.15])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3}, [0, 0.5, 0, 0.25, 0.15]),
        ({"top_p": 0.7}, [0, 0.5, 0, 0.25, 0]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
    ],
)
def test_ids_are_drawn_in_the_stated_proportions(settings, weights):
    uniforms = torch.linspace(0, 1 - 2**-24, 2000)
    config = SamplingConfig(**{"temperature": 1.0, "top_k": None, **settings})
    drawn = torch.bincount(sample(SHARES.log().expand(2000, -1), uniforms, config), minlength=5) / 2000
    weights = torch.as_tensor(weights).float()
    torch.testing.assert_close(drawn, weights / weights.sum(), rtol=0, atol=1e-3)
    assert not drawn[weights == 0].any()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [5, 2048, 4097])
@pytest.mark.parametrize(("top_k", "top_p"), [(None, 1.0), (1, 1.0), (50, 1.0), (None, 0.9), (50, 0.5)])
def test_the_kernel_draws_the_ids_that_plain_operations_draw(size, top_k, top_p):
    torch.manual_seed(0)
    logits, uniforms = 3 * torch.randn(400, size), torch.linspace(0, 1 - 2**-24, 400)
    logits[:, 1::3] = -torch.inf
    config = SamplingConfig(temperature=0.8, top_k=top_k, top_p=top_p)
    found = sample(logits.cuda(), uniforms.cuda(), config).cpu()
    assert (found % 3 != 1).all()
    assert (found != sample(logits, uniforms, config)).sum() <= 2  # Draws within rounding of an edge.


@pytest.mark.gpu
def test_the_kernel_shares_equal_logits_evenly_among_exactly_top_k_ids():
    uniforms = (torch.arange(300, device="cuda") + 0.5) / 300
    found = sample(uniforms.new_zeros(300, 9).bfloat16(), uniforms, SamplingConfig(top_k=3))
    assert found.bincount().tolist() == [100] * 3
