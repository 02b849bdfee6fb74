"""What the training benchmarks share: the workload, the baselines' batches and step, and the clock."""

import gc
import time
from contextlib import nullcontext

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from vocable.data.plan import Position
from vocable.devices import autocast, pick_dtype, synchronize
from vocable.engine.config import TrainConfig
from vocable.engine.trainer import Trainer
from vocable.ranks import Ranks

BATCH_ROWS = 8
LEARNING_RATE = 1e-5


def workload_lengths(rows, median, longest):
    """Log-normal with sigma 0.6, as speech corpora roughly are."""
    return np.random.default_rng(0).lognormal(np.log(median), 0.6, rows).round().clip(16, longest).astype(int)


def baseline_batches(lengths, grouped):
    """Row indices in batches of 8: in random order, or as transformers' `group_by_length` draws them."""
    from transformers.trainer_pt_utils import get_length_grouped_indices

    generator = torch.Generator().manual_seed(0)
    if grouped:
        order = get_length_grouped_indices(lengths.tolist(), BATCH_ROWS, mega_batch_mult=50, generator=generator)
    else:
        order = torch.randperm(len(lengths), generator=generator).tolist()
    return [order[start : start + BATCH_ROWS] for start in range(0, len(order), BATCH_ROWS)]


def our_epoch(stage, device, tokens_per_step):
    """A function that trains `stage` for one epoch, through the engine's own loader and step."""
    config = TrainConfig(device=device.type, tokens_per_step=tokens_per_step, compile=device.type == "cuda")
    trainer = Trainer(stage, config, Ranks())
    trainer.compile_if_it_pays()
    steps = trainer.plan.steps_for(1)

    def epoch():
        for step, work in trainer.steps(Position(), steps):
            trainer.step(work, step.after.step, LEARNING_RATE)

    return epoch


def baseline_epoch(model, batches, loss_of, device):
    """A function that trains `model` on `batches`: forward, backward, clipping and fused AdamW.

    The batches are collated and on the device beforehand, which favours the baseline.
    """
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)
    # cuDNN attention plans again for every new shape, which halves the speed of padded batches.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

    def epoch():
        for batch in batches:
            with sdpa_kernel(backends) if device.type == "cuda" else nullcontext():
                with autocast(device, pick_dtype("auto", device)):
                    loss = loss_of(model, batch)
                loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return epoch


def rates(builders, positions, device, rounds=3):
    """Real positions a second for each of `builders`, which make a function that runs an epoch. The best round counts.

    On the CPU the contestants take turns, so that a busy moment slows all alike. A GPU holds one at a time.
    """

    def seconds(epoch):
        synchronize(device)
        began = time.perf_counter()
        epoch()
        synchronize(device)
        return time.perf_counter() - began

    times = {}
    for names in [[name] for name in builders] if device.type == "cuda" else [list(builders)]:
        epochs = {name: builders[name]() for name in names}
        for _ in range(1 + rounds):
            for name in names:
                times.setdefault(name, []).append(seconds(epochs[name]))
        del epochs
        gc.collect()
        if device.type == "cuda":
            torch.cuda.empty_cache()
    return {name: positions / min(found[1:]) for name, found in times.items()}  # The first round warms up.
