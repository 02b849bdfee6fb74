"""Dropout that is quick on a CPU, where torch's own spends a quarter of a small model's step on drawing masks."""

import torch
from torch import nn
from torch.nn import functional

_LEVELS = 2**16


def is_drawn_here(values: torch.Tensor, rate: float) -> bool:
    return values.device.type == "cpu" and 0 < round(rate * _LEVELS) < _LEVELS and not torch.compiler.is_compiling()


def drop(values: torch.Tensor, rate: float, training: bool = True) -> torch.Tensor:
    """Each 64-bit random number decides four values, so `rate` is rounded to a multiple of 1/65,536."""
    if not training or not is_drawn_here(values, rate):
        return functional.dropout(values, rate, training)
    dropped, count = round(rate * _LEVELS), values.numel()
    draws = torch.empty(-(-count // 4), dtype=torch.int64, device="cpu").random_(-(2**63), None)
    kept = draws.view(torch.int16)[:count].view(values.shape).ge_(dropped - _LEVELS // 2)
    return values * kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))


class _Dropout(nn.Dropout):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return drop(values, self.p, self.training)


def replace_dropout(model: nn.Module) -> None:
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, _Dropout(child.p).train(child.training))
