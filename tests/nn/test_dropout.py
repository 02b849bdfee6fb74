import pytest
import torch
from torch import nn

from vocable.nn.dropout import drop, replace_dropout


@pytest.mark.parametrize("rate", [0.01, 0.25, 0.9])
def test_values_are_dropped_independently_at_the_rate_and_the_rest_keep_the_mean(rate):
    torch.manual_seed(0)
    values = torch.ones(200_001, 4, requires_grad=True)
    result = drop(values[:, :3], rate)
    assert result.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    dropped = (drop(values, rate) == 0).float()  # Each column has its own quarter of the random numbers.
    assert dropped.mean(0).tolist() == pytest.approx([rate] * 4, abs=0.004)
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4), rtol=0, atol=0.01)
    assert torch.equal(torch.autograd.grad(result.sum(), values)[0][:, :3], result)


def test_the_seed_decides_the_mask():
    masks = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        masks.append(drop(torch.ones(99), 0.5))
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])


def test_replaced_layers_keep_their_rate_and_drop_only_in_training():
    model, values = nn.Sequential(nn.Sequential(nn.Dropout(0.5)), nn.Dropout(0.0)).eval(), torch.ones(99)
    replace_dropout(model)
    assert torch.equal(model(values), values)
    assert model.train()(values).unique().tolist() == [0, 2]
