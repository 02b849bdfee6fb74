"""Training in two real processes on gloo. Several runs share one start, as importing torch takes longest."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_together(commands, environments, timeout=240):
    """Run the commands at once, from the repository's root, and require each to succeed."""
    options = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(list(map(str, command)), env={**os.environ, **extra}, **options)
        for command, extra in zip(commands, environments, strict=True)
    ]
    try:
        errors = [worker.communicate(timeout=timeout)[1] for worker in workers]
        assert [worker.returncode for worker in workers] == [0] * len(workers), "\n".join(errors)
    finally:
        for worker in workers:
            worker.kill()


def train_on_two_ranks(jobs, scratch):
    """Each job holds the arguments of `vocable.train`."""
    (scratch / "jobs.json").write_text(json.dumps(jobs, default=str))
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [sys.executable, "-m", "tests.support.ranks", scratch / "jobs.json"]
    run_together([command] * 2, [{**shared, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"])


if __name__ == "__main__":
    import torch.distributed as dist

    import vocable
    from tests.support.toy import RECIPES, REGISTRATION

    RECIPES.update(REGISTRATION)
    dist.init_process_group("gloo")
    for job in json.loads(Path(sys.argv[1]).read_text()):
        vocable.train(job.pop("recipe"), **job)
    dist.destroy_process_group()
