"""One optimizer step, and one pass over the validation data."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from vocable.console import note
from vocable.devices import (
    autocast,
    can_compile,
    pick_device,
    pick_dtype,
    seed_randomness,
    synchronize,
    unplanned_attention,
)
from vocable.engine.batch_plan import Plan, Position, Source, Step, micro_batches, tightest_size
from vocable.engine.cuda_graphs import CannotReplay, StepGraphs
from vocable.engine.optimizer import build_optimizer
from vocable.engine.parallel import Placement, local_part, whole
from vocable.engine.parallel_microbatches import backward_pair, pairs_pay
from vocable.engine.stage import Batch, Model, Rows, Stage
from vocable.errors import RunError
from vocable.ranks import Ranks
from vocable.settings import TrainConfig

_COMPILE_PAYS_FROM = 10_000_000
"""Positions per device: a few minutes of GPU work, against half a minute of compiling."""
_GRAPHS_PAY_UP_TO = 10**12
"""Weights times positions. A larger step keeps a GPU busy for longer than Python takes to launch it."""


@dataclass(frozen=True)
class Work:
    """One rank's part of a step, collated. A batch that is not `counted` only keeps the ranks in step."""

    batches: list[Batch]
    counted: list[bool]
    positions: int
    """The number of positions in the whole step, over all ranks."""


def plan_of(stage: Stage, config: TrainConfig) -> Plan:
    return Plan(stage.train, config.seed, config.tokens_per_step, config.rows_per_step)


def default_capacity(device: torch.device, tokens_per_step: int, ranks: int) -> int:
    """Positions per forward pass. On a GPU, what leaves room for training a model of a billion weights."""
    capacity = 1024 if device.type == "cpu" else 2048  # More would fall out of a CPU's caches.
    if device.type == "cuda":
        gibibytes = torch.cuda.get_device_properties(device).total_memory / 2**30
        capacity = 16384 if gibibytes > 70 else 8192 if gibibytes > 44 else 4096 if gibibytes > 36 else 2048
    return min(capacity, -(-tokens_per_step // ranks))


def _on(device: torch.device, inputs: dict[str, Any]) -> dict[str, Any]:
    ahead = device.type == "cuda"  # MPS may read a source that has been freed by then.
    return {name: item.to(device, non_blocking=ahead) if hasattr(item, "to") else item for name, item in inputs.items()}


def _pinned(batch: Batch) -> Batch:
    inputs = {name: item.pin_memory() if hasattr(item, "pin_memory") else item for name, item in batch.inputs.items()}
    return Batch(inputs, batch.counts)


def means(stage: Stage, sums: Sequence[float], counts: Sequence[float]) -> dict[str, float]:
    """`loss`, and the mean of each term that had targets."""
    averages = {name: total / count for name, total, count in zip(stage.terms, sums, counts, strict=True) if count}
    scored = [name for name in averages if stage.terms[name] and name not in stage.auxiliary]
    return {"loss": sum(stage.terms[name] * averages[name] for name in scored), **averages}


@torch.no_grad()
def _totals(stage: Stage, model: Any, work: Iterator[tuple[Batch, bool]], device: torch.device) -> torch.Tensor:
    """[2, terms] on the CPU: the sums and the counts."""
    totals = torch.zeros(2, len(stage.terms), dtype=torch.float64)
    sums = []
    for batch, counted in work:
        terms = model(**_on(device, batch.inputs))
        if counted:
            sums.append(torch.stack([terms[name].float() for name in stage.terms]))
            totals[1] += torch.tensor([batch.counts[name] for name in stage.terms])
    if sums:
        totals[0] = torch.stack(sums).cpu().double().sum(0)
    return totals


def _validation_batches(stage: Stage, source: Source, capacity: int, ranks: Ranks) -> Iterator[tuple[Batch, bool]]:
    for start in range(0, len(source.costs), 4096):
        costs = source.costs[start : start + 4096]
        for pack in micro_batches(costs, capacity, ranks.size, padded=stage.padded)[ranks.rank]:
            rows = [start + row for row in pack or [int(costs.argmin())]]
            yield stage.collate(Rows(source, rows, 0, None)), bool(pack)


def measure(stage: Stage, model: Model, source: Source, device: torch.device) -> dict[str, float]:
    """The loss and each term's mean over all of `source`, for a model outside training."""
    work = _validation_batches(stage, source, default_capacity(device, 2**30, 1), Ranks())
    with autocast(device, pick_dtype("auto", device)):
        return means(stage, *_totals(stage, model.to(device).eval(), work, device).tolist())


class Trainer:
    def __init__(self, stage: Stage, config: TrainConfig, ranks: Ranks) -> None:
        self.stage, self.config, self.ranks = stage, config, ranks
        self.device = pick_device(config.device)
        self.dtype = pick_dtype(config.precision, self.device)
        self.plan = plan_of(stage, config)
        self.longest_row = max(int(source.costs.max()) for source in stage.train)
        capacity = config.tokens_per_batch or default_capacity(self.device, self.plan.tokens_per_step, ranks.size)
        self.capacity = max(capacity, self.longest_row)
        self.compiled = False
        self.placement = Placement(stage, config, self.device, self.dtype, ranks)
        self.model = self.placement.model.train()
        self.graphs = StepGraphs(self.device) if self._graphs_pay() else None
        alone_on_cpu = self.device.type == "cpu" and self.dtype == torch.float32 and ranks.size == 1
        self.pairs = alone_on_cpu and pairs_pay(self.model, config)
        self.optimizer = build_optimizer(self.model.parameter_groups(), config, self.graphs is not None)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self._weights = torch.tensor(list(stage.terms.values()), dtype=torch.float32, device=self.device)

    def _graphs_pay(self) -> bool:
        config = self.config
        if self.device.type != "cuda" or self.ranks.size > 1 or self.dtype == torch.float16:
            return False
        if (
            config.activation_checkpointing
            or (config.optimizer, config.optimizer_state) != ("adamw", "fp32")
            or self.capacity < self.plan.tokens_per_step
        ):
            return False
        small = sum(parameter.numel() for parameter in self.model.parameters()) * self.capacity <= _GRAPHS_PAY_UP_TO
        return small if config.cuda_graphs is None else config.cuda_graphs

    def clear_optimizer(self) -> None:
        """Graphs go too, as they would keep updating the old state."""
        self.optimizer.state.clear()
        self.graphs = None if self.graphs is None else StepGraphs(self.device)

    def compile_if_it_pays(self, steps: int | None = None, seconds: float = 0.0) -> None:
        """Decide from the work ahead, given in steps or as a time budget."""
        long = seconds >= 300 or (steps or 0) * self.plan.tokens_per_step / self.ranks.size >= _COMPILE_PAYS_FROM
        compiles = self.config.compile
        if compiles is None:
            compiles = long and self.device.type == "cuda" and not self.stage.padded and can_compile(self.device)
        if compiles and not self.compiled:
            self.compiled, self.pairs = True, False
            if self.graphs is None and not self.stage.padded:
                most = self.config.tokens_per_batch or default_capacity(self.device, self.plan.tokens_per_step, 1)
                self.capacity = tightest_size(self.plan, self.ranks.size, self.longest_row, max(most, self.longest_row))
            self.placement.compile()

    def eager(self) -> AbstractContextManager[Any]:
        """Evaluation has shapes of its own, each of which would compile again."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def collate(self, source: Source, rows: np.ndarray, step: int, epoch: int = 0) -> Work:
        costs = source.costs[rows]
        packs = micro_batches(costs, self.capacity, self.ranks.size, padded=self.stage.padded)[self.ranks.rank]
        size = self.capacity if (self.compiled or self.graphs is not None) and not self.stage.padded else None
        chosen = [rows[pack or [costs.argmin()]].tolist() for pack in packs]
        batches = [self.stage.collate(Rows(source, part, self.config.seed, step, size, epoch)) for part in chosen]
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):  # This thread would otherwise open a context on the first GPU.
                batches = [_pinned(batch) for batch in batches]
        return Work(batches, [bool(pack) for pack in packs], int(costs.sum()))

    def steps(self, position: Position, steps: int) -> Iterator[tuple[Step, Work]]:
        """The steps from `position` on. Each is collated in the background while the one before it trains."""

        def prepare(position: Position) -> tuple[Step, Work]:
            step = self.plan.next_step(position, steps)
            epoch = position.cursors.get(step.source.name, (0, 0))[0]
            return step, self.collate(step.source, step.rows, position.step, epoch)

        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(prepare, position) if position.step < steps else None
            while ahead is not None:
                step, work = ahead.result()
                ahead = pool.submit(prepare, step.after) if step.after.step < steps else None
                yield step, work

    def _over_ranks(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.ranks.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def step(self, work: Work, number: int, lr: float, stop: bool = False) -> torch.Tensor:
        """Update the weights once, without waiting for the device.

        Returns [sums..., counts..., gradient norm, how many ranks asked to `stop`], equal on all ranks.
        """
        # Dropout's random state follows from the step, so a checkpoint need not store it.
        seed = int(np.random.SeedSequence([self.config.seed, number, self.ranks.rank]).generate_state(1)[0])
        seed_randomness(seed, self.device)
        real = [batch for batch, counted in zip(work.batches, work.counted, strict=True) if counted]
        rank_counts = [sum(batch.counts[name] for batch in real) for name in self.stage.terms]
        on_cuda = self.device.type == "cuda"
        numbers = torch.tensor([*rank_counts, stop, lr], dtype=torch.float32, pin_memory=on_cuda)
        if self.graphs is not None and len(work.batches) == 1:
            try:
                result = self.graphs.run(self._whole_step, {**work.batches[0].inputs, "": numbers})
                if result is not None:
                    return result
            except CannotReplay:
                note("This model's steps cannot be replayed as a CUDA graph, so they are launched from Python.")
                self.graphs = None
                self.optimizer.zero_grad()
                seed_randomness(seed, self.device)
        batches = [_on(self.device, batch.inputs) for batch in work.batches]
        return self._update(batches, work.counted, numbers.to(self.device, non_blocking=on_cuda)[:-1], lr)

    def _whole_step(self, inputs: dict[str, Any]) -> torch.Tensor:
        """A step of one batch, with all that changes between steps in tensors. The numbers have no name."""
        batch = {name: item for name, item in inputs.items() if name}
        numbers = inputs[""]
        return self._update([batch], [True], numbers[:-1], numbers[-1])

    def _update(
        self, batches: Sequence[dict[str, Any]], real: Sequence[bool], numbers: torch.Tensor, lr: float | torch.Tensor
    ) -> torch.Tensor:
        counts, stops = self._over_ranks(numbers).split([len(self.stage.terms), 1])
        # Ranks average their gradients, so undo that to get a mean over targets.
        scales = self._weights * self.ranks.size / torch.where(counts > 0, counts, 1)
        sums = torch.zeros_like(counts)
        trained = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

        def forward(inputs: dict[str, Any], counted: bool) -> tuple[torch.Tensor, torch.Tensor]:
            with autocast(self.device, self.dtype, keep_casts=False):
                terms = self.placement.forward(**inputs)
            values = torch.stack([terms[name].float() for name in self.stage.terms]) * counted
            return (values * scales).sum(), values.detach()

        passes = [partial(forward, inputs, counted) for inputs, counted in zip(batches, real, strict=True)]
        at_once = 2 if self.pairs else 1
        for start in range(0, len(passes), at_once):
            # Checkpointed blocks run again in the backward pass, and must choose the same attention kernel there.
            with self.placement.micro_batch(last=start + at_once >= len(passes)), unplanned_attention():
                if self.pairs and start + 1 < len(passes):
                    sums += torch.add(*backward_pair(trained, passes[start : start + 2]))
                else:
                    loss, values = passes[start]()
                    self.scaler.scale(loss).backward()
                    sums += values

        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.get_total_norm([item.grad for item in trained if item.grad is not None])
        if self.config.max_grad_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(trained, self.config.max_grad_norm, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return torch.cat([self._over_ranks(sums), counts, whole(norm).reshape(1), stops])

    def weights_are_finite(self) -> bool:
        trained = (parameter for group in self.optimizer.param_groups for parameter in group["params"])
        return bool(torch.stack([local_part(parameter.detach()).isfinite().all() for parameter in trained]).all())

    def validate(self, source: Source) -> dict[str, float]:
        self.model.eval()
        work = _validation_batches(self.stage, source, self.capacity, self.ranks)
        with self.eager(), autocast(self.device, self.dtype):
            totals = _totals(self.stage, self.model, work, self.device)
        self.placement.reshard()
        self.model.train()
        return means(self.stage, *torch.stack(self.ranks.each(lambda: totals)).sum(0).tolist())

    def seconds_per_step(self, seconds: float) -> float:
        """Time real steps for about `seconds`. At a learning rate of zero they leave the weights as they were."""
        elapsed, count, began = 0.0, 0, time.perf_counter()
        for step, work in self.steps(Position(), 2**40):
            stop = self.step(work, step.after.step, 0.0, elapsed >= seconds)[-1].item()
            if step.after.step <= 2:  # Warming up, and compiling.
                began = time.perf_counter()
                continue
            elapsed, count = time.perf_counter() - began, count + 1
            if stop:
                break
        synchronize(self.device)
        self.clear_optimizer()
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.scaler.is_enabled())
        return elapsed / count


@contextmanager
def memory_advice(stage: Stage, config: TrainConfig, ranks: Ranks) -> Iterator[None]:
    """Turn running out of memory into the settings that would fit."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        words = ("out of memory", "can't allocate memory", "not enough memory")
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not any(w in str(error) for w in words):
            raise
        device = pick_device(config.device)
        capacity = config.tokens_per_batch or default_capacity(
            device, plan_of(stage, config).tokens_per_step, ranks.size
        )
        longest = max(int(source.costs.max()) for source in stage.train)
        options = [
            (capacity > longest, f"train.tokens_per_batch={max(capacity // 2, longest)} (now {capacity}; same result)"),
            (not config.activation_checkpointing, "train.activation_checkpointing=true (same result, slower)"),
            (config.optimizer_state == "fp32", "train.optimizer_state=bf16 (nearly the same result, slower)"),
            (ranks.size == 1 or config.parallel == "ddp", "train.parallel=fsdp, with --nproc 2 or more"),
            (True, "a smaller model, or LoRA (lora.rank=16) where the recipe has it; these start a new run"),
        ]
        advice = "".join(f"\n  {text}" for applies, text in options if applies)
        raise RunError(f"Out of memory on {device}. Saved checkpoints are unharmed. Run again with:{advice}") from error
