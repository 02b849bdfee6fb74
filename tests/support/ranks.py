"""Training in two real processes on gloo."""

import os
import socket
import time

from tests.support.processes import start_process


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _train(jobs, environment):
    import torch.distributed as dist

    import vocable
    from tests.support.toy import RECIPES, REGISTRATION

    os.environ.update(environment)
    RECIPES.update(REGISTRATION)
    dist.init_process_group("gloo")
    for job in jobs:
        vocable.train(job.pop("recipe"), **job)
    dist.destroy_process_group()


def train_on_two_ranks(jobs, timeout=240):
    """Each job holds the arguments of `vocable.train`."""
    shared = {**os.environ, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    workers = [start_process(_train, jobs, {**shared, "RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    deadline = time.monotonic() + timeout
    try:
        for worker in workers:
            worker.join(deadline - time.monotonic())
        assert [worker.exitcode for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
