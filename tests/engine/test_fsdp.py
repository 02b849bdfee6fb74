"""FSDP2 over NCCL, for `make gpu-check`. The same test runs on the CPU over gloo, so that it cannot go stale."""

import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import vocable
from tests.support.commands import curve, model_weights
from tests.support.processes import start_process
from tests.support.ranks import free_port
from vocable.engine.parallel import Placement, is_sharded

SETTINGS = {
    "preset": "tiny",
    "model.backbone.layers": 1,
    "samples": 1,
    "generate.max_seconds": 0.1,
    "train.steps": 4,
    "train.lr": 3e-4,
    "train.schedule": "constant",
    "train.warmup_steps": 0,
    "train.tokens_per_step": 120,
    "train.tokens_per_batch": 120,
    "train.precision": "fp32",
    "train.cuda_graphs": False,
}


def train_sharded(store, root, device, environment):
    """NCCL takes a card for each rank. A run of one rank shards nothing, so here it is made to, over a group of one."""
    os.environ.update(environment)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
    place = Placement.__init__

    def place_sharded(self, stage, config, device, dtype, ranks):
        place(self, stage, config, device, dtype, ranks)
        if ranks.size == 1:
            self.sharded = True
            self._shard(dtype)
        assert all(is_sharded(weight) and weight.device == device for weight in self.model.parameters())

    settings = SETTINGS | {"train.device": device, "train.parallel": "fsdp"}
    runs = [("resumed", {"train.steps": 2}), ("resumed", {})]
    runs.append(("half", {"train.precision": "auto" if device == "cuda" else "bf16"}))
    with mock.patch.object(Placement, "__init__", place_sharded):
        for name, changes in runs:
            vocable.train("csm", data=store, out=root / name, settings=settings | changes)
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("device", "size"),
    [("cpu", 1), *(pytest.param("cuda", size, marks=pytest.mark.gpu) for size in (1, 2))],
)
def test_a_sharded_run_resumes_and_equals_a_plain_one(device, size, tones_store, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < size:
        pytest.skip(f"needs {size} CUDA devices")
    shared = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environments = [{**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]
    workers = [start_process(train_sharded, tones_store, tmp_path, device, variables) for variables in environments]
    try:
        for worker in workers:
            worker.join(600)
        assert [worker.exitcode for worker in workers] == [0] * size
    finally:
        for worker in workers:
            worker.kill()
    plain = tmp_path / "plain"
    vocable.train("csm", data=tones_store, out=plain, settings=SETTINGS | {"train.device": device})
    for name, tolerance in (("resumed", 1e-3), ("half", 5e-2)):
        for key in ("loss", "grad_norm"):
            torch.testing.assert_close(curve(tmp_path / name, key), curve(plain, key), rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(model_weights(tmp_path / "resumed"), model_weights(plain), rtol=1e-3, atol=3e-4)
