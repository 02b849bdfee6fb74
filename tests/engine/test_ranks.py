import json
import os
import subprocess
import sys
import time

import pytest
import torch

import vocable
from tests.support.commands import assert_close_runs, assert_same_run, assignments, curve, logged, model_weights
from tests.support.ranks import free_port, train_on_two_ranks
from tests.support.toy import write_lengths
from vocable.engine.run.launch import launch


def test_ddp_and_fsdp_equal_one_process(toy):
    """With uneven micro-batches, steps of a single row, tied weights, a mix, two stages and the best weights."""
    text = write_lengths(toy.root / "text.txt", 1, 2)
    settings = {"data.mix.text.path": text, "model.stages": 2, "train.tokens_per_batch": 14, "train.select": "loss"}
    exact = {"model.dropout": 0.2, "train.parallel": "fsdp", "train.schedule": "constant"}
    jobs = [
        toy.job("ddp", settings, steps=24),
        toy.job("fsdp", settings, steps=24, parallel="fsdp", activation_checkpointing=True),
        toy.job("bf16", settings, steps=24, parallel="fsdp", precision="bf16"),
        toy.job("half", settings, steps=24, parallel="fsdp", optimizer_state="bf16"),
        toy.job("unbroken", exact, steps=12),
        toy.job("resumed", exact, steps=4),
        toy.job("resumed", exact, steps=12),
        toy.job("timed", minutes=0.005, parallel="fsdp"),
        {**toy.job("dry", parallel="fsdp"), "dry_run": True},
    ]
    train_on_two_ranks(jobs)
    reference = toy("one", settings, steps=24)
    for name in ("ddp", "fsdp"):
        assert_close_runs(toy.root / name, reference)
        torch.testing.assert_close(model_weights(toy.root / name), model_weights(reference), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(curve(toy.root / "bf16"), curve(reference), rtol=0.1, atol=0.1)
    assert_close_runs(toy.root / "half", reference, 5e-2)
    assert_same_run(toy.root / "resumed", toy.root / "unbroken")
    assert curve(toy.root / "timed")
    files = {path.name for path in (toy.root / "fsdp" / "checkpoints" / "step-00000024").glob("rank-*")}
    assert files == {"rank-00000.safetensors", "rank-00001.safetensors"}


def test_two_torchrun_nodes_prepare_and_train_together(tones, tmp_path):
    settings = {"preset": "tiny", "codebooks": 2, "samples": 1, "train.steps": 3, "train.tokens_per_step": 120}
    settings["generate.max_seconds"] = 0.2
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    train = ["-m", "vocable", "train", "csm", "--data", tones, "--out", tmp_path / "two", *assignments(settings)]
    nodes = [subprocess.Popen([*torchrun, f"--node-rank={node}", *train]) for node in (0, 1)]
    try:
        assert [node.wait(timeout=240) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    vocable.train("csm", data=tones, out=tmp_path / "one", settings=settings)
    assert_close_runs(tmp_path / "two", tmp_path / "one")
    assert len(list((tmp_path / "two" / "store" / "train" / "shards").iterdir())) >= 2


def test_nproc_passes_a_signal_on_and_the_run_resumes_in_one_process(tones_store, tmp_path):
    settings = {"preset": "tiny", "samples": 0, "train.steps": 100_000, "train.tokens_per_step": 120}
    command = [sys.executable, "-m", "vocable", "train", "csm", "--data", tones_store, "--out", tmp_path, "--json"]
    with subprocess.Popen([*command, "--nproc", "2", *assignments(settings)], stdout=subprocess.PIPE) as process:
        try:
            while process.poll() is None and not (tmp_path / "metrics.jsonl").exists():
                time.sleep(0.05)
            process.terminate()
            result = json.loads(process.communicate(timeout=120)[0])
        finally:
            process.kill()
    assert (process.returncode, result["finished"]) == (0, False)
    vocable.train("csm", data=tones_store, out=tmp_path, settings=settings | {"train.steps": result["step"] + 2})
    assert [line["step"] for line in logged(tmp_path)] == list(range(1, result["step"] + 3))


def test_nproc_reports_a_mistake_as_one(tmp_path):
    with pytest.raises(vocable.UserError, match=r"absent\.jsonl"):
        vocable.train("csm", data=tmp_path / "absent.jsonl", out=tmp_path / "run", nproc=2, settings={"preset": "tiny"})


def test_the_processes_of_nproc_share_the_cores_that_decode_audio(tmp_path, monkeypatch):
    (tmp_path / "cores.py").write_text(
        "import os; os.sched_getaffinity = lambda _: range(8)\n"
        "from vocable.ranks import worker_count; from vocable.engine.run.launch import serve_request\n"
        "serve_request(lambda _: {'workers': worker_count()})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert launch("cores", {}, 2) == {"workers": 4}


def test_nproc_asks_for_a_save_without_a_signal_between_processes(tmp_path, monkeypatch):
    """On Windows, such a signal kills at once."""
    (tmp_path / "saves.py").write_text(
        "import os, signal\n"
        "from vocable.engine.run.launch import serve_request; from vocable.engine.run.signals import stop_requests\n"
        "def work(_):\n"
        "    with stop_requests() as stop:\n"
        "        os.kill(os.getppid(), signal.SIGINT)\n"
        "        while not stop.wait(0.05): pass\n"
        "    return {'saved': True}\n"
        "serve_request(work)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda self, _: self.poll() is None and os.kill(self.pid, 9))
    assert launch("saves", {}, 1) == {"saved": True}


def test_the_processes_of_nproc_end_with_their_launcher(tmp_path):
    (tmp_path / "waits.py").write_text(
        "import time; from vocable.engine.run.launch import serve_request\n"
        "serve_request(lambda _: print('started', flush=True) or time.sleep(600))"
    )
    code = "from vocable.engine.run.launch import launch; launch('waits', {}, 1)"
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment) as launcher:
        assert launcher.stdout.readline() == b"started\n"
        launcher.kill()
        assert launcher.communicate(timeout=120)[0] == b""  # The pipe closes only when the worker has ended too.
